from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from edgethermo_export.cli.verbs import Answer


def command(
    fleet: Annotated[Path, typer.Argument(metavar="FLEET.toml", help="Shared defaults, and the assets.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Where the assets' folders go.")
    ] = None,
    sign: Annotated[
        Path | None, typer.Option(metavar="KEY", help="An OpenSSH private key. It stays on this machine.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Assets in hand at once. Default: one per core.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Build on the Dask cluster with this scheduler.")
    ] = None,
    rebuild: Annotated[
        list[str] | None,
        typer.Option(metavar="ASSET", help="Build it even if unchanged; '*' for all. Repeats."),
    ] = None,
) -> Answer:
    """Train, export, verify and sign a bundle for each asset that has changed."""
    from edgethermo.fleet.build import build_fleet

    overview = build_fleet(
        fleet, output, sign=sign, workers=workers, scheduler=scheduler, rebuild=rebuild or ()
    )
    document = {"path": overview.folder, "assets": [asdict(outcome) for outcome in overview.outcomes]}
    return Answer(overview, document, [f"The overview is {overview.page}."], overview.require)
