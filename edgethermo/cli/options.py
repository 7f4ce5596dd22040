"""Options that several commands have."""

from pathlib import Path
from typing import Annotated

import typer

SshConfig = Annotated[Path | None, typer.Option(help="A configuration file for ssh.")]
SshOptions = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="An option for ssh. Repeats.")
]
