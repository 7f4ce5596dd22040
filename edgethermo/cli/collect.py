import json
from pathlib import Path
from typing import Annotated

import typer

from edgethermo.cli.options import SshConfig, SshOptions
from edgethermo_export.cli.verbs import Answer


def command(
    fleet: Annotated[Path, typer.Argument(metavar="FLEET.toml", help="The assets and their hosts.")],
    asset: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this asset. Repeats.")] = None,
    folder: Annotated[
        Path | None, typer.Option(help="Read a USB stick from `edgethermo-device record`, and no host.")
    ] = None,
    ssh_config: SshConfig = None,
    ssh_option: SshOptions = None,
    jobs: Annotated[int, typer.Option(help="Gateways to serve at once.")] = 8,
    timeout: Annotated[float, typer.Option(min=1, help="Seconds to allow each transfer.")] = 1800,
) -> Answer:
    """Fetch each device's new samples, results and alarms into Parquet."""
    from edgethermo.fleet.collect import collect

    done = collect(
        fleet,
        assets=asset or (),
        folder=folder,
        ssh_config=ssh_config,
        ssh_options=ssh_option or (),
        jobs=jobs,
        timeout_s=timeout,
    )
    return Answer(str(done), json.loads(done.json), require=done.require)
