from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgethermo.cli.reading import reads_data
from edgethermo_export.cli.verbs import Answer

if TYPE_CHECKING:
    from edgethermo.data import ReadOptions


@reads_data
def command(
    path: Annotated[list[str], typer.Argument(help="Data files or patterns, a model folder, or a bundle.")],
    reading: "ReadOptions",
    write_config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Write a starting configuration for `train`.")
    ] = None,
) -> Answer:
    """Show how data is read and what to know before training, or what a model or bundle holds."""
    from edgethermo.inspection import inspect
    from edgethermo.inspection.display import display
    from edgethermo.inspection.starter import write_starter

    found = inspect(path, reading)
    if write_config:
        write_starter(found, reading, write_config)
    return Answer(display(found), found, [f"Wrote {write_config}."] if write_config else [])
