import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgethermo.cli.options import SshConfig, SshOptions
from edgethermo.cli.reading import reads_data
from edgethermo_export.cli.verbs import Answer
from edgethermo_runtime import DEFAULT_ROOT
from edgethermo_runtime.errors import BadInput, CheckFailed

if TYPE_CHECKING:
    from edgethermo.data import ReadOptions


@reads_data
def command(
    reading: "ReadOptions",
    bundle: Annotated[
        Path, typer.Argument(metavar="BUNDLE | FLEET.toml", help="A signed bundle, or a fleet's file.")
    ],
    hosts: Annotated[
        list[str] | None, typer.Argument(help="HOST, USER@HOST or ssh://USER@HOST:PORT.", show_default=False)
    ] = None,
    folder: Annotated[Path | None, typer.Option(help="Write the same files here, for a USB stick.")] = None,
    root: Annotated[str, typer.Option(help="The device's folder.")] = DEFAULT_ROOT,
    trust: Annotated[
        list[Path] | None, typer.Option(help="A public key, for a device that trusts none yet. Repeats.")
    ] = None,
    sign: Annotated[
        Path | None, typer.Option(metavar="KEY", help="Sign the folder, so that a gateway takes its runtime.")
    ] = None,
    site: Annotated[Path | None, typer.Option(help="The agent's site file.")] = None,
    libraries: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Wheels for the site's protocols, built for the gateway."),
    ] = None,
    service: Annotated[bool, typer.Option("--service", help="Set up and start the systemd unit.")] = False,
    history: Annotated[
        list[str] | None, typer.Option(help="Recent data to prime the model with. Repeats.")
    ] = None,
    allow_downgrade: Annotated[
        bool, typer.Option("--allow-downgrade", help="Accept a release older than the installed one.")
    ] = False,
    allow_other_asset: Annotated[
        bool, typer.Option("--allow-other-asset", help="Accept a bundle for another asset than the device's.")
    ] = False,
    asset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Which of a gateway's or a fleet's assets.", show_default="the bundle's"
        ),
    ] = None,
    formerly: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The asset's name before it was renamed. Repeats."),
    ] = None,
    patience: Annotated[
        str | None, typer.Option(help="How long a healthy agent has to become so again.", show_default="2min")
    ] = None,
    sudo: Annotated[bool, typer.Option("--sudo", help="Become root there, without a password.")] = False,
    python: Annotated[str, typer.Option(help="The device's Python, 3.10 or later.")] = "python3",
    ssh_config: SshConfig = None,
    ssh_option: SshOptions = None,
    jobs: Annotated[int, typer.Option(help="Hosts to serve at once.")] = 8,
    timeout: Annotated[float, typer.Option(min=1, help="Seconds to allow each host.")] = 1800,
) -> Answer:
    """Install a signed bundle on gateways, or each of a fleet's on its own, canaries first."""
    from edgethermo.fleet.deploy.hosts import deploy

    if bundle.suffix.lower() == ".toml":
        from edgethermo.fleet.deploy.assets import deploy_fleet

        own: dict[str, object] = {
            "HOST": hosts,
            "--folder": folder,
            "--site": site,
            "--libraries": libraries,
            "--sudo": sudo,
        }
        own |= {"--service": service, "--history": history, "--root": root != DEFAULT_ROOT}
        own |= {
            "--python": python != "python3",
            "--sign": sign,
            "--formerly": formerly,
            "--patience": patience,
        }
        for option in (option for option, given in own.items() if given):
            raise BadInput(f"{option} is for one bundle. A fleet's file has a key for what each asset needs.")
        done = deploy_fleet(
            bundle,
            assets=[asset] if asset else (),
            trust=trust or (),
            allow_downgrade=allow_downgrade,
            allow_other_asset=allow_other_asset,
            ssh_config=ssh_config,
            ssh_options=ssh_option or (),
            jobs=jobs,
            timeout_s=timeout,
        )
        return Answer(str(done), json.loads(done.json), require=done.require)
    outcomes = deploy(
        bundle,
        hosts or (),
        folder=folder,
        root=root,
        trust=trust or (),
        sign=sign,
        site=site,
        libraries=libraries,
        service=service,
        history=history or None,
        reading=reading,
        allow_downgrade=allow_downgrade,
        allow_other_asset=allow_other_asset,
        asset=asset,
        formerly=formerly or (),
        patience=patience,
        sudo=sudo,
        python=python,
        ssh_config=ssh_config,
        ssh_options=ssh_option or (),
        jobs=jobs,
        timeout_s=timeout,
    )

    def require() -> None:
        if failed := [outcome.host for outcome in outcomes if not outcome.succeeded]:
            raise CheckFailed(f"{len(failed)} of {len(outcomes)} failed: {', '.join(failed)}.")

    width = max(len(outcome.host) for outcome in outcomes)
    lines = [f"{o.host:{width}}  {'ok    ' if o.succeeded else 'FAILED'}  {o.message}" for o in outcomes]
    return Answer("\n".join(lines), [asdict(outcome) for outcome in outcomes], require=require)
