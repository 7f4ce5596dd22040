"""One bundle for any number of hosts, or for a USB stick."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgethermo.data.durations import parse_duration
from edgethermo.fleet.deploy.installers import SCRIPT, Installer, Shipment, priming_rows, signers_of
from edgethermo.fleet.deploy.rollout import Rollout, Stage, Verdict, require_service_root, surveyed
from edgethermo.fleet.deploy.zipapp import libraries_for
from edgethermo.fleet.gateways.gateway import Gateway, Unreachable
from edgethermo.fleet.gateways.rounds import require_jobs, side_by_side
from edgethermo.fleet.gateways.ssh import Ssh, host_name, require_host
from edgethermo_runtime import DEFAULT_ROOT
from edgethermo_runtime.agent.protocols import every_protocol
from edgethermo_runtime.agent.section import HOST_FIELD, read_toml
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.install.installer import InstallOptions

if TYPE_CHECKING:
    from edgethermo.data import Data, ReadOptions


@dataclass(frozen=True)
class HostOutcome:
    """What happened at one host, or in the folder for a USB stick."""

    host: str
    succeeded: bool
    message: str


def deploy(
    bundle: str | Path,
    hosts: Sequence[str] = (),
    *,
    folder: str | Path | None = None,
    root: str = DEFAULT_ROOT,
    trust: Sequence[str | Path] = (),
    sign: str | Path | None = None,
    site: str | Path | None = None,
    libraries: str | Path | None = None,
    service: bool = False,
    history: "Data | None" = None,
    reading: "ReadOptions | None" = None,
    asset: str | None = None,
    formerly: Sequence[str] = (),
    allow_downgrade: bool = False,
    allow_other_asset: bool = False,
    patience: str | None = None,
    sudo: bool = False,
    python: str = "python3",
    ssh_config: str | Path | None = None,
    ssh_options: Sequence[str] = (),
    jobs: int = 8,
    timeout_s: float = 1800,
) -> list[HostOutcome]:
    """Installs a bundle and the runtime under `root` on each host. `folder` gets the installer too.

    `trust` names public keys for a device that trusts none yet, and `sign` a key for the folder. `history`
    primes the model. In `site`, `{host}` becomes each host's name. `asset` places a bundle that names none,
    and `formerly` gives the names that the asset had. `libraries` is a folder of wheels for the site's
    protocols, in place of the packages installed here.
    An agent that was healthy has to be so again within `patience`, or the host is rolled back.
    A host that fails stops no other and raises nothing: look at each outcome.
    """
    if isinstance(hosts, str) or (not hosts and folder is None):
        raise BadInput("Name one or more hosts, or a folder for a USB stick with --folder.")
    for host in hosts:
        require_host(host)
    require_jobs(jobs)
    if service:
        require_service_root(root)
    patience_s = parse_duration(patience) if patience else None
    release = Shipment.checked(Path(bundle), signers := signers_of(trust))
    if history is not None:
        release = replace(release, history=priming_rows(Bundle(bundle).manifest, history, reading))
    keys = read_toml(Path(site)) if site else None
    if site and len(set(hosts)) > 1:
        _require_distinct(Path(site))
    installer = Installer(
        [release],
        signers,
        Path(site).read_bytes() if site else None,
        libraries_for(keys, Path(libraries) if libraries else None),
        service,
        InstallOptions(
            allow_downgrade, allow_other_asset, asset, [formerly] if isinstance(formerly, str) else formerly
        ),
    )

    outcomes = []
    if folder is not None:
        installer.write(Path(folder), root, python, Path(sign) if sign else None)
        advice = f"Copy it to the gateway, and run `sudo sh {SCRIPT}` in it."
        unsigned = " Without --sign, a gateway that has another runtime refuses it." * (not sign)
        outcomes.append(HostOutcome(str(folder), True, advice + unsigned))
    ssh, is_replay = Ssh(ssh_config, ssh_options), bool(keys and keys.flag("replay", False))
    gateways = [Gateway(host, root, ssh, sudo, python, is_replay) for host in dict.fromkeys(hosts)]
    stages, verdicts = [], {}
    for gateway, before in zip(gateways, side_by_side(surveyed, gateways, jobs, "Asking"), strict=True):
        if isinstance(before, Unreachable):
            verdicts[gateway] = Verdict("unreachable", str(before))
        else:
            own = installer.site and installer.site.replace(
                HOST_FIELD.encode(), host_name(gateway.host).encode()
            )
            stages.append(Stage(gateway, replace(installer, site=own), before, patience_s))
    verdicts |= zip([stage.gateway for stage in stages], Rollout(jobs, timeout_s).run(stages), strict=True)
    return outcomes + [_outcome(gateway.host, verdicts[gateway]) for gateway in gateways]


def _outcome(host: str, verdict: Verdict) -> HostOutcome:
    ending = " Its agent is healthy." * verdict.is_proven + " It was rolled back." * (
        verdict.status == "rolled back"
    )
    return HostOutcome(host, verdict.status == "installed", verdict.message + ending)


def _require_distinct(site: Path) -> None:
    """Gateways with one topic would overwrite each other's alarms."""
    one, other = (read_toml(site, host=host) for host in ("one", "other"))
    for kind in every_protocol():
        keys = one.table(kind.tables[0])
        for key in kind.host_keys:
            if key in keys and keys.text(key) == other.table(kind.tables[0]).text(key):
                raise keys.error(
                    key, f"would be the same on every host. Put {HOST_FIELD} in it, for the host's name"
                )
