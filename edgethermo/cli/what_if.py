from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgethermo.cli.reading import reads_data
from edgethermo.cli.run import Settings, parse_settings
from edgethermo_export.cli.verbs import Answer

if TYPE_CHECKING:
    from edgethermo.data import ReadOptions


@reads_data
def command(
    model: Annotated[Path, typer.Argument(help="The folder of a model that has a --load.")],
    history: Annotated[list[str], typer.Argument(help="Files or patterns with the readings up to now.")],
    reading: "ReadOptions",
    load: Annotated[float | None, typer.Option(help="A steady load, in the unit of its column.")] = None,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="How long it lasts.")
    ] = None,
    plan: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A table of times and loads, or other inputs, in its place."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder for a table and a plot.")
    ] = None,
    settings: Settings = None,
    config: Annotated[
        Path | None, typer.Option(help="A TOML file whose data table says how to read.")
    ] = None,
) -> Answer:
    """Work out a proposed load: the temperatures, the time to each limit and the life spent."""
    from edgethermo.running.what_if import what_if

    found = what_if(
        model,
        history,
        load=load,
        duration=duration,
        plan=plan,
        output=output,
        settings=parse_settings(settings),
        config=config,
        reading=reading,
    )
    return Answer(str(found), {name: value for name, value in vars(found).items() if name != "rows"})
