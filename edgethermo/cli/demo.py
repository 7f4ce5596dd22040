from pathlib import Path
from typing import Annotated

import typer


def command(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for everything that it makes.")
    ] = Path("edgethermo-demo"),
) -> None:
    """Simulate a transformer, then train, export, verify and time a model, and watch it catch a fault."""
    import rich

    from edgethermo.demonstration import demo

    demo(output, show=rich.print)
