from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from edgethermo_export.cli.verbs import Answer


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
) -> Answer:
    """Simulate a transformer, then train, export, verify and time a model, and watch it catch a fault."""
    import rich

    if fleet:
        from edgethermo.fleet_demonstration import fleet_demo

        return Answer(None, asdict(fleet_demo(output or "edgethermo-fleet-demo", show=rich.print)))
    from edgethermo.demonstration import demo

    shown = demo(output or "edgethermo-demo", show=rich.print)
    return Answer(None, {"path": shown.path, "caught_after_s": shown.caught_after.total_seconds()})
