from typing import Annotated

import typer

from edgethermo_export.cli.verbs import Answer


def command(
    name: Annotated[
        str | None, typer.Argument(help="Print this target's file, as a start for a board of your own.")
    ] = None,
) -> Answer:
    """List the hardware that `export --target` builds for."""
    from edgethermo_export.build.targets import built_in_targets, describe_targets, load_target, target_file

    if name is not None:
        return Answer(target_file(name).read_text("utf-8").rstrip(), load_target(name).model_dump())
    targets = built_in_targets()
    listed = [target.model_dump() | {"name": own} for own, target in targets.items() if target]
    return Answer(describe_targets(targets), {"targets": listed})
