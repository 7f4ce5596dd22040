from pathlib import Path
from typing import Annotated

import typer

from edgethermo_export.cli.verbs import Answer


def command(
    bundle: Annotated[Path, typer.Argument(help="A bundle that `export` wrote.")],
    against: Annotated[
        Path | None,
        typer.Option(
            metavar="BUNDLE", help="An earlier bundle. Exit with 1 if the new one is slower or larger."
        ),
    ] = None,
    threshold: Annotated[float, typer.Option(help="The slowdown that --against allows, in per cent.")] = 10,
    size_threshold: Annotated[
        float | None,
        typer.Option(help="The growth of flash, RAM or stack that it allows.", show_default="--threshold"),
    ] = None,
    seconds: Annotated[float, typer.Option(help="How long to time each bundle.")] = 1,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the result as JUnit XML.")
    ] = None,
) -> Answer:
    """Time a bundle's step, or count its instructions under emulation if it is for another CPU."""
    from edgethermo_export.verify.benchmarking import bench

    result = bench(
        bundle, against, threshold=threshold, size_threshold=size_threshold, seconds=seconds, junit=junit
    )
    return Answer(str(result), result.to_json(), result.notices, result.require)
