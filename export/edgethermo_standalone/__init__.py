"""The distribution `edgethermo-export` keeps its copies of the export, runtime and targets packages in here.

`edgethermo` and `edgethermo-runtime` install packages of the same names. Were the files shared, pip would
mix two versions, and removing one distribution would break the other. edgethermo_standalone.pth lets scripts
import these copies where no others are installed.
"""

import sys


def main() -> None:
    """The command runs its own copies, whatever else is installed."""
    sys.path[:0] = __path__
    from edgethermo_export import cli

    cli.main()
