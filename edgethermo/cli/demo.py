from pathlib import Path
from typing import Annotated

import typer


def command(
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="DIR",
            help="The folder for everything that it makes.",
            show_default="edgethermo-demo or edgethermo-fleet-demo",
        ),
    ] = None,
    fleet: Annotated[
        bool, typer.Option("--fleet", help="The second demo: review and retrain three transformers.")
    ] = False,
) -> None:
    """Simulate a transformer, then train, export, verify and time a model, and watch it catch a fault."""
    import rich

    if fleet:
        from edgethermo.fleet_demonstration import fleet_demo

        fleet_demo(output or "edgethermo-fleet-demo", show=rich.print)
    else:
        from edgethermo.demonstration import demo

        demo(output or "edgethermo-demo", show=rich.print)
