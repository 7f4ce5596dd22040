"""Installs on each gateway what differs from the fleet's bundles and site files, canaries first."""

import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from edgethermo.data.durations import parse_duration
from edgethermo.fleet.build.folder import AssetFolder
from edgethermo.fleet.collect.collected import Collected, Pending
from edgethermo.fleet.deploy.installer import deploy
from edgethermo.fleet.file import Fleet
from edgethermo.fleet.gateways.device import Device, DeviceStatus, Unreachable, devices_of
from edgethermo.fleet.gateways.rounds import Status, Visit, Visits, open_fleet, side_by_side
from edgethermo.progress import note
from edgethermo_runtime.agent.protocols import every_protocol
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.errors import BadInput, CheckFailed, EdgethermoError
from edgethermo_runtime.version import __version__

POLL_S = 1.0


def deploy_fleet(
    fleet: str | Path,
    *,
    assets: Sequence[str] = (),
    trust: Sequence[str | Path] = (),
    allow_downgrade: bool = False,
    ssh_config: str | Path | None = None,
    ssh_options: Sequence[str] = (),
    jobs: int = 8,
    timeout_s: float = 1800,
) -> Visits:
    """Brings each asset's gateway to the bundle that `build_fleet` made, and waits for its agent.

    An agent that does not become healthy is rolled back, and no further install starts. A host that is
    unreachable fails alone. Neither raises: see `Visits.failures` and `Visits.require`.
    """
    plan = open_fleet(fleet, ssh_config, ssh_options, jobs)
    devices = devices_of(plan, assets)
    _require_deployable(plan, devices)
    rollout = _Rollout(plan, [Path(key) for key in trust] or _trusted_keys(plan), allow_downgrade, timeout_s)
    found = side_by_side(rollout.survey, devices, jobs, "Asking")
    visits = [one for one in found if isinstance(one, Visit)]
    due = sorted((one for one in found if isinstance(one, _Due)), key=lambda one: not one.device.keys.canary)
    # One at a time, until every canary has had its turn and some install has worked.
    is_proven = False
    while due and (due[0].device.keys.canary or not is_proven):
        visits.append(visit := rollout.install(due.pop(0), alone=True))
        is_proven |= visit.status == "installed"
    gateways: dict[tuple[str, str], list[_Due]] = {}
    for one in due:
        gateways.setdefault(one.device.gateway, []).append(one)
    rounds = side_by_side(lambda own: [*map(rollout.install, own)], [*gateways.values()], jobs, "Deploying")
    by_name = {visit.asset: visit for each in (visits, *rounds) for visit in each}
    return Visits([by_name[device.asset.name] for device in devices])


class _Due(NamedTuple):
    device: Device
    bundle: Path
    pending: Pending
    is_installed: bool
    """An earlier run was stopped while it waited for the agent."""


@dataclass(frozen=True)
class _Rollout:
    fleet: Fleet
    trust: Sequence[Path]
    allow_downgrade: bool
    timeout_s: float
    stopped: threading.Event = field(default_factory=threading.Event)

    def survey(self, device: Device) -> Visit | _Due:
        """What the gateway needs, or else how it is."""
        path, collected = AssetFolder(self.fleet.output, device.asset.name).bundle, self._collected(device)
        try:
            if not path.is_file():
                raise BadInput("It has no bundle. `edgethermo fleet` builds one.")
            identity, status = Bundle(path).identity, self._status(device)
            site = device.installed_site() if device.site else None
            pending = collected.contact().pending
        except (EdgethermoError, OSError) as error:
            return _visit(device, "unreachable" if isinstance(error, Unreachable) else "failed", str(error))
        is_installed = (status.identity, status.runtime, site) == (identity, __version__, device.site)
        if pending and pending.identity == identity == status.identity:
            return _Due(device, path, pending, is_installed)
        if not is_installed:
            pending = Pending(identity=identity, earlier_identity=status.identity, earlier_site=site)
            return _Due(device, path, pending, False)
        if status.healthy:
            return _visit(device, "current", f"Release {status.release} is running.")
        is_awaited = not (
            status.running or status.last_tick or status.previous_release or device.keys.service
        )
        return _visit(
            device,
            "current" if is_awaited else "failed",
            f"Release {status.release} is installed. {status.trouble}",
        )

    def install(self, due: _Due, alone: bool = False) -> Visit:
        if self.stopped.is_set():
            return _visit(due.device, "waiting", "The rollout was stopped before its turn.")
        try:
            visit = self._install(due)
        except (EdgethermoError, OSError) as error:
            visit = _visit(
                due.device, "unreachable" if isinstance(error, Unreachable) else "failed", str(error)
            )
        if alone and visit.status == "failed":
            self.stopped.set()
        note(f"{visit.asset}: {visit.status}")
        return visit

    def _install(self, due: _Due) -> Visit:
        device, pending, collected = due.device, due.pending, self._collected(due.device)
        collected.remember(pending=pending)
        refusal = None if due.is_installed else self._send(due)
        if refusal and self._status(device).identity != pending.identity:
            raise CheckFailed(refusal)
        status = DeviceStatus(problems=[refusal]) if refusal else self._await(device, pending)
        if status.healthy:
            is_unread = pending.earlier_site != device.site and not device.keys.service
            reminder = " Restart its agent for the new site file." * is_unread
            visit = _visit(device, "installed", f"Release {status.release} is running.{reminder}")
        elif status.identity == pending.identity and _needs_starting(device, pending, status):
            visit = _visit(device, "installed", f"Release {status.release} is installed. Start its agent.")
        else:
            self.stopped.set()
            visit = self._roll_back(device, pending, status.trouble)
        collected.remember(pending=None)
        return visit

    def _send(self, due: _Due) -> str | None:
        """Gives the reason if the install failed."""
        device, keys = due.device, due.device.keys
        with tempfile.TemporaryDirectory() as folder:
            site = Path(folder) / "site.toml"
            site.write_bytes((device.site or "").encode())
            (outcome,) = deploy(
                due.bundle,
                [device.host],
                root=keys.root,
                trust=self.trust,
                site=site if device.site else None,
                libraries=keys.libraries and self.fleet.folder / keys.libraries,
                service=keys.service,
                allow_downgrade=self.allow_downgrade,
                sudo=keys.sudo,
                python=keys.python,
                ssh_config=self.fleet.ssh_config,
                ssh_options=self.fleet.ssh_options,
                timeout_s=self.timeout_s,
            )
        return None if outcome.succeeded else outcome.message

    def _await(self, device: Device, pending: Pending) -> DeviceStatus:
        """Healthy only if it is so twice running, since an agent may start and then fall over."""
        deadline, was_healthy = time.monotonic() + parse_duration(device.keys.patience), False
        while True:
            try:
                status = self._status(device)
            except Unreachable as error:
                status = DeviceStatus(problems=[str(error)])
            if status.identity not in (None, pending.identity):
                return DeviceStatus(problems=["The agent refused it.", *status.problems])
            if status.healthy and was_healthy:
                return status
            if status.identity and _needs_starting(device, pending, status):
                return status
            if not status.healthy and time.monotonic() > deadline:
                return status
            was_healthy = status.healthy
            time.sleep(POLL_S)

    def _roll_back(self, device: Device, pending: Pending, trouble: str) -> Visit:
        told = f"Its agent did not become healthy. {trouble}"
        if pending.earlier_identity is None:
            return _visit(device, "failed", f"{told} There is no release to go back to.")
        if self._status(device).identity == pending.identity != pending.earlier_identity:
            device.ask(device.script("rollback"), timeout_s=self.timeout_s)
        if pending.earlier_site not in (None, device.site):
            device.restore_site(pending.earlier_site or "")
        return _visit(device, "rolled back", f"{told} It is back on release {self._status(device).release}.")

    def _status(self, device: Device) -> DeviceStatus:
        """Empty for a gateway that has nothing of this asset yet."""
        try:
            status = device.status()
        except Unreachable as error:
            self._collected(device).remember(failure=str(error))
            raise
        except CheckFailed as error:
            return DeviceStatus(problems=[str(error)])
        self._collected(device).heard(status)
        return status

    def _collected(self, device: Device) -> Collected:
        return Collected(self.fleet.collected / device.asset.name)


def _visit(device: Device, status: Status, message: str) -> Visit:
    return Visit(device.asset.name, device.host, status, message)


def _needs_starting(device: Device, pending: Pending, status: DeviceStatus) -> bool:
    """After a first install without the service, there is no agent to wait for."""
    return pending.earlier_identity is None and not device.keys.service and status.running is False


def _trusted_keys(fleet: Fleet) -> list[Path]:
    """By default a new device trusts the key that signs."""
    for key in (key for key in fleet.trust if not key.is_file()):
        raise BadInput(f"{fleet.path}: trust: There is no file {key}.")
    public = Path(f"{str(fleet.sign).removesuffix('.pub')}.pub")
    return fleet.trust or ([public] if fleet.sign and public.is_file() else [])


def _require_deployable(fleet: Fleet, devices: Sequence[Device]) -> None:
    if not fleet.output.is_dir():
        raise BadInput(
            f"There are no bundles in {fleet.output}. Run `edgethermo fleet` first, or set `output`."
        )
    distinct = [(kind.tables[0], key) for kind in every_protocol() for key in kind.host_keys]
    taken: dict[tuple[str, str, str], Device] = {}
    for device in devices:
        if device.keys.libraries and not (fleet.folder / device.keys.libraries).is_dir():
            raise fleet.error(device.asset, "libraries", f"There is no folder {device.keys.libraries}.")
        # Gateways with one topic would overwrite each other's alarms.
        for table, key in distinct:
            if isinstance(keys := device.site_keys.get(table), dict) and key in keys:
                other = taken.setdefault((table, key, str(keys[key])), device)
                if other.gateway != device.gateway:
                    message = f"Its {table}.{key} is the same as {other.asset.name}'s. Put {{asset}} in it."
                    raise fleet.error(device.asset, "site", message)
