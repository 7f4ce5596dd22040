"""Makes a command of verbs. Each verb gives an `Answer`, which is printed here as text or as JSON."""

import atexit
import functools
import gc
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from typing import Annotated, Any, NamedTuple

import typer
import typer.core

from edgethermo_runtime.document import Document
from edgethermo_runtime.errors import BadInput, EdgethermoError, Failure
from edgethermo_runtime.version import __version__

_DOCUMENT = "edgethermo.document"
_Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, even on failure.")]


class Answer(NamedTuple):
    shown: object
    """For people: a string, something that rich can print, or None."""
    document: Any
    """For `--json`. It may hold paths and NaN."""
    notes: Sequence[str] = ()
    """For standard error, either way."""
    require: Callable[[], None] = lambda: None
    """Raises CheckFailed if the answer is a failure. It is printed all the same."""


Verb = Callable[..., Answer]


def command_of(name: str, about: str, panels: Mapping[str | None, Mapping[str, Verb]]) -> typer.Typer:
    """`panels` are the headings in `--help`, each with its verbs by name."""
    app = typer.Typer(cls=_Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    def show_version(asked: bool) -> None:
        if asked:
            print(f"{name} {__version__}")
            raise typer.Exit

    option = typer.Option("--version", help="Show the version and exit.", callback=show_version)

    @app.callback(help=about)
    def options(version: Annotated[bool, option] = False) -> None:
        pass

    for panel, verbs in panels.items():
        for word, verb in verbs.items():
            app.command(word, rich_help_panel=panel)(_answering(verb))
    return app


def run_command(app: typer.Typer) -> None:
    # The libraries and the compiler make millions of objects that live on, and searching those takes a tenth
    # of a verb's time. At exit there is no need to.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Threads here call libraries for microseconds at a time, and would wait 5 ms for Python after each.
    sys.setswitchinterval(1e-4)
    try:
        app()
    except (EdgethermoError, OSError) as error:
        message, status = Failure.of(error)
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(status)


class _Group(typer.core.TyperGroup):
    """A verb's options are parsed inside `invoke`, so a wrong one also ends in a document."""

    def invoke(self, ctx: Any) -> None:
        asked = "--json" in ctx.args
        document = ctx.meta[_DOCUMENT] = Document()
        try:
            super().invoke(ctx)
        except typer.Exit:
            raise
        except Exception as error:
            # Typer has its own copy of Click in some versions, so a usage error has no one class.
            usage = getattr(error, "format_message", None)
            if asked:
                document.close(Failure.of(BadInput(usage()) if usage else error))
            raise


def _answering(verb: Verb) -> Callable[..., None]:
    @functools.wraps(verb)
    def answer(context: typer.Context, as_json: bool, **arguments: Any) -> None:
        document: Document = context.meta[_DOCUMENT]
        # Whatever a library or a user's own family prints must stay out of the document.
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            shown, document.content, notes, require = verb(**arguments)
        if shown is not None and not as_json:
            _show(shown)
        for note in notes:
            print(note, file=sys.stderr)
        require()
        if as_json:
            document.close()

    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    parameters = [
        *inspect.signature(verb).parameters.values(),
        keyword("context", annotation=typer.Context),
        keyword("as_json", annotation=_Json, default=False),
    ]
    answer.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    answer.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return answer


def _show(shown: object) -> None:
    if isinstance(shown, str):
        print(shown, flush=True)
    else:
        import rich

        rich.print(shown)
