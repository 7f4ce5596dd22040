from pathlib import Path
from typing import Annotated

import typer

from edgethermo_export.cli.verbs import Answer


def command(
    bundle: Annotated[Path, typer.Argument(help="A bundle that `export` wrote.")],
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the result as JUnit XML.")
    ] = None,
) -> Answer:
    """Check a bundle's hashes, and run its machine code on the golden trace, natively or under qemu."""
    from edgethermo_export.verify.verification import verify

    verification = verify(bundle, junit)
    return Answer(str(verification), verification.to_json(), require=verification.require)
