from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgethermo.cli.reading import reads_data

if TYPE_CHECKING:
    from edgethermo.data import ReadOptions


@reads_data
def command(
    path: Annotated[list[str], typer.Argument(help="Data files or patterns, a model folder, or a bundle.")],
    reading: "ReadOptions",
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    write_config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Write a starting configuration for `train`.")
    ] = None,
) -> None:
    """Show how data is read and what to know before training, or what a model or bundle holds."""
    import json

    import rich

    from edgethermo.inspection import inspect
    from edgethermo.inspection.display import display
    from edgethermo.inspection.starter import write_starter
    from edgethermo.progress import note

    found = inspect(path, reading)
    if write_config:
        write_starter(found, reading, write_config)
        note(f"Wrote {write_config}.")
    if as_json:
        print(json.dumps(found, indent=1))
    else:
        rich.print(display(found))
