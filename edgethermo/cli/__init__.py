"""The `edgethermo` command."""

from importlib import import_module

from edgethermo_export.cli import VERBS
from edgethermo_export.cli.verbs import Verb, command_of, run_command


def _verbs(*modules: str) -> dict[str, Verb]:
    return {
        name.rstrip("_").replace("_", "-"): import_module(f"edgethermo.cli.{name}").command
        for name in modules
    }


# In the order of a job.
app = command_of(
    "edgethermo",
    "From a history of measurements to a temperature model running on a field device.",
    {
        "Try it": _verbs("demo", "simulate"),
        "Model": _verbs("inspect", "train", "import_", "evaluate", "run", "what_if"),
        "Compile": VERBS,
        "Roll out": _verbs("fleet", "deploy", "collect", "review"),
    },
)


def main() -> None:
    run_command(app)
