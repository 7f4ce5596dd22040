"""The `edgethermo-export` command. `edgethermo` has the same verbs among its own."""

from edgethermo_export.cli import bench, export, targets, verify
from edgethermo_export.cli.verbs import Verb, command_of, run_command

VERBS: dict[str, Verb] = {
    "targets": targets.command,
    "export": export.command,
    "verify": verify.command,
    "bench": bench.command,
}

app = command_of("edgethermo-export", "Compile a trained model for a device, and check it.", {None: VERBS})


def main() -> None:
    run_command(app)
