"""The `edgethermo` command."""

import sys
from importlib import import_module
from typing import Annotated

import typer

from edgethermo.progress import note
from edgethermo_runtime.errors import EdgethermoError
from edgethermo_runtime.version import __version__

# Each name is a module in this folder, listed in the order of a job.
COMMANDS = {
    "Try it": ("demo", "simulate"),
    "Model": ("inspect", "train", "import_", "evaluate", "run", "what_if"),
    "Compile": ("targets", "export", "verify", "bench"),
    "Roll out": ("fleet", "deploy", "collect", "review"),
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"edgethermo {__version__}")
        raise typer.Exit


@app.callback()
def edgethermo(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_show_version)
    ] = False,
) -> None:
    """From a history of measurements to a temperature model running on a field device."""


for panel, names in COMMANDS.items():
    for name in names:
        command = import_module(f"edgethermo.cli.{name}").command
        app.command(name.rstrip("_").replace("_", "-"), rich_help_panel=panel)(command)


def main() -> None:
    try:
        app()
    except EdgethermoError as error:
        note(f"Error: {error}")
        sys.exit(error.exit_status)
    except OSError as error:
        note(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
        sys.exit(2)
