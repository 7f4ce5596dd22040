from typing import Annotated

import typer


def command(
    name: Annotated[
        str | None, typer.Argument(help="Print this target's file, as a start for a board of your own.")
    ] = None,
) -> None:
    """List the hardware that `export --target` builds for."""
    from edgethermo_export.build.targets import describe_targets, target_file

    print(describe_targets() if name is None else target_file(name).read_text("utf-8").rstrip())
