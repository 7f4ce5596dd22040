import json
from pathlib import Path
from typing import Annotated

import typer

from edgethermo_export.cli.verbs import Answer


def command(
    fleet: Annotated[Path, typer.Argument(metavar="FLEET.toml", help="Shared defaults, and the assets.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="DIR",
            help="Where the page and the JSON go.",
            show_default="FLEET-review",
        ),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Assets in hand at once. Default: one per core, up to 4.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Work on the Dask cluster with this scheduler.")
    ] = None,
) -> Answer:
    """Rank the assets by their need of attention, in one page. It touches no host."""
    from edgethermo.fleet.review import review

    found = review(fleet, output, workers=workers, scheduler=scheduler)
    return Answer(str(found), json.loads(found.json), [f"The review is {found.page}."])
