"""The `edgethermo` command."""

import importlib
import pkgutil
import sys

import typer

from edgethermo import commands
from edgethermo.progress import note
from edgethermo_runtime.errors import EdgethermoError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def edgethermo() -> None:
    """From a history of measurements to a temperature model running on a field device."""


for found in pkgutil.iter_modules(commands.__path__):
    module = importlib.import_module(f"edgethermo.commands.{found.name}")
    if hasattr(module, "command"):
        app.command(found.name.rstrip("_"))(module.command)


def main() -> None:
    try:
        app()
    except EdgethermoError as error:
        note(f"Error: {error}")
        sys.exit(error.exit_status)
    except OSError as error:
        note(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
        sys.exit(2)
