"""Brings each gateway of a fleet to its assets' bundles, its site file and this runtime."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgethermo.data.durations import parse_duration
from edgethermo.fleet.build.folder import AssetFolder
from edgethermo.fleet.collect.collected import Collected
from edgethermo.fleet.collect.receiver import Receiver, record_warning
from edgethermo.fleet.deploy.installers import Installer, Shipment, signers_of
from edgethermo.fleet.deploy.rollout import Rollout, Stage, Verdict, require_service_root, surveyed
from edgethermo.fleet.deploy.zipapp import libraries_for
from edgethermo.fleet.file import Fleet
from edgethermo.fleet.gateways.devices import Device, by_gateway, devices_of
from edgethermo.fleet.gateways.gateway import Unreachable
from edgethermo.fleet.gateways.rounds import (
    DeviceOutcome,
    DeviceOutcomes,
    Status,
    failure,
    open_fleet,
    side_by_side,
)
from edgethermo.fleet.gateways.survey import DeviceStatus, Survey
from edgethermo.progress import note
from edgethermo_runtime.agent.protocols import every_protocol
from edgethermo_runtime.agent.section import Section
from edgethermo_runtime.errors import BadInput, EdgethermoError
from edgethermo_runtime.install.installer import InstallOptions
from edgethermo_runtime.version import __version__


def deploy_fleet(
    fleet: str | Path,
    *,
    assets: Sequence[str] = (),
    trust: Sequence[str | Path] = (),
    allow_downgrade: bool = False,
    allow_other_asset: bool = False,
    ssh_config: str | Path | None = None,
    ssh_options: Sequence[str] = (),
    jobs: int = 8,
    timeout_s: float = 1800,
) -> DeviceOutcomes:
    """Brings each asset's gateway to the bundle that `build_fleet` made, and waits for its agent.

    A gateway whose agent does not become healthy is rolled back, and no further install starts. A host that
    is unreachable fails alone. Neither raises: see `Outcomes.failures` and `Outcomes.require`.
    """
    plan = open_fleet(fleet, ssh_config, ssh_options, jobs)
    devices = devices_of(plan, assets)
    _require_deployable(plan, devices)
    plan.follow_renames()
    usual = Installer(
        [],
        signers_of(trust or _trusted_keys(plan)),
        choices=InstallOptions(allow_downgrade, allow_other_asset),
    )
    planner = _Planner(
        plan, usual, {device.asset.identity: device for device in devices}, is_named=bool(assets)
    )
    stages = [
        stage for own in side_by_side(planner.stages, by_gateway(devices), jobs, "Asking") for stage in own
    ]
    rollout = Rollout(jobs, timeout_s, is_staged=True, on_verdict=planner.remember)
    if planner.is_canary_ailing:
        rollout.stopped.set()
    outcomes = [
        planner.outcomes_of(stage, verdict)
        for stage, verdict in zip(stages, rollout.run(stages), strict=True)
    ]
    return DeviceOutcomes.in_order([planner.settled, *outcomes], devices)


@dataclass
class _Planner:
    fleet: Fleet
    usual: Installer
    devices: dict[str, Device]
    is_named: bool
    """Whether the user has named the assets, and so wants even a release that was rolled back."""
    settled: list[DeviceOutcome] = field(default_factory=list)
    """Of the assets that get no install."""
    is_canary_ailing: bool = False

    def stages(self, devices: Sequence[Device]) -> list[Stage]:
        """What one gateway needs. Its canaries go ahead, unless all its assets share the change."""
        gateway, keys, site = devices[0].gateway, devices[0].keys, devices[0].site
        receiver = Receiver(self.fleet, [device.asset for device in devices])
        try:
            if isinstance(before := surveyed(gateway), Unreachable):
                receiver.fail(str(before))
                raise before
            if before:
                receiver.hear(before)
            digest = site and hashlib.sha256(site.encode()).hexdigest()
            is_shared = not before or before.runtime != __version__ or digest not in (None, before.site)
            due = [
                (device, release) for device in devices if (release := self._due(device, before, is_shared))
            ]
            wheels = self.fleet.folder / keys.libraries if keys.libraries else None
            libraries = (
                libraries_for(Section(devices[0].site_keys, Path(keys.site or "")), wheels) if due else {}
            )
        except (EdgethermoError, OSError) as error:
            self.settled += [failure(device.asset.name, gateway.host, error) for device in devices]
            return []
        installer = replace(
            self.usual, site=site.encode() if site else None, libraries=libraries, service=keys.service
        )
        is_sent = not is_shared and all(_is_there(release, before) for _, release in due)
        groups = (
            [due]
            if is_shared or is_sent
            else [[each for each in due if each[0].keys.canary == way] for way in (True, False)]
        )
        return [
            Stage(
                gateway,
                replace(installer, releases=[release for _, release in group]),
                before,
                max((parse_duration(d.keys.patience) for d, _ in group if d.keys.patience), default=None),
                [release.asset for device, release in group if device.keys.canary],
                is_sent,
            )
            for group in groups
            if group
        ]

    def remember(self, stage: Stage, verdict: Verdict) -> None:
        devices = self._devices(stage)
        with suppress(EdgethermoError, OSError):
            if verdict.after:
                Receiver(self.fleet, [device.asset for device in devices]).hear(verdict.after)
                for device, release in zip(devices, stage.installer.releases, strict=True):
                    with self._collected(device).changing() as contact:
                        is_back = (
                            verdict.status == "rolled back"
                            and stage.status(verdict.after, release).identity != release.identity
                        )
                        contact.undone = release.number if is_back else None
        note(f"{', '.join(device.asset.name for device in devices)}: {verdict.status}")

    def outcomes_of(self, stage: Stage, verdict: Verdict) -> list[DeviceOutcome]:
        outcomes = []
        for device, release in zip(self._devices(stage), stage.installer.releases, strict=True):
            status, sentences = stage.status(verdict.after, release), [verdict.message]
            ending = verdict.status
            if verdict.status == "installed" and status.running and not status.healthy:
                ending, sentences = "failed", [f"Release {status.release} is installed.", status.trouble]
            elif verdict.status == "installed":
                state = "running." if status.healthy else "installed. Start its agent."
                is_carried = release.life_used is not None and "Life used goes on" in verdict.message
                sentences = [f"Release {status.release} is {state}", *record_warning(status)]
                sentences += [
                    f"Life used goes on from {release.life_used or 0:,.7g} h, as collected."
                ] * is_carried
                sentences += ["Its agent was restarted on the new runtime."] * (
                    "was restarted" in verdict.message
                )
            elif verdict.status == "rolled back":
                sentences += [f"It is back on release {status.release}."] * (status.release is not None)
            outcomes.append(_outcome(device, ending, " ".join(sentences)))
        return outcomes

    def _due(self, device: Device, before: Survey | None, is_shared: bool) -> Shipment | None:
        """The release to install. Without one, the asset is settled."""
        asset, path = device.asset, AssetFolder(self.fleet.output, device.asset.name).bundle
        try:
            if not path.is_file():
                raise BadInput("It has no bundle. `edgethermo fleet` builds one.")
            release, contact = Shipment.checked(path, b""), self._collected(device).contact()
            if release.asset not in (None, asset.identity):
                raise BadInput(f"Its bundle is for {release.asset!r}. `edgethermo fleet` builds its own.")
        except (EdgethermoError, OSError) as error:
            self.settled.append(failure(asset.name, device.gateway.host, error))
            return None
        status = (before and before.status_of(*asset.identities)) or DeviceStatus()
        is_short = before and not device.gateway.is_replay and (contact.life_short or not contact.present)
        life_used = (contact.life_used(is_replay=False) or None) if is_short else None
        release = replace(release, asset=asset.identity, formerly=asset.identities[1:], life_used=life_used)
        if status.rolled_back_from == release.number and not self.is_named:
            advice = f"Build a new one, or put it back with --asset {asset.name}."
            outcome = _outcome(
                device, "rolled back", f"Release {release.number} was rolled back on the gateway. {advice}"
            )
        elif is_shared or not _is_there(release, before) or (before and before.is_on_trial):
            return release
        elif status.healthy:
            outcome = _outcome(
                device,
                "current",
                " ".join([f"Release {status.release} is running.", *record_warning(status)]),
            )
        else:
            is_awaited = not (status.running or status.last_tick or device.keys.service)
            outcome = _outcome(
                device,
                "current" if is_awaited else "failed",
                f"Release {status.release} is installed. {status.trouble}",
            )
        self.is_canary_ailing |= device.keys.canary and not outcome.succeeded
        self.settled.append(outcome)
        return None

    def _devices(self, stage: Stage) -> list[Device]:
        return [self.devices[release.asset or ""] for release in stage.installer.releases]

    def _collected(self, device: Device) -> Collected:
        return Collected(self.fleet.collected / device.asset.name)


def _is_there(release: Shipment, survey: Survey | None) -> bool:
    status = survey and survey.status_of(release.asset)
    return bool(status and status.identity == release.identity and release.life_used is None)


def _outcome(device: Device, status: Status, message: str) -> DeviceOutcome:
    return DeviceOutcome(device.asset.name, device.gateway.host, status, message)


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
        if device.keys.service:
            try:
                require_service_root(device.keys.root)
            except BadInput as error:
                raise fleet.error(device.asset, "root", str(error)) from None
        # Gateways with one topic would overwrite each other's alarms.
        for table, key in distinct:
            if isinstance(keys := device.site_keys.get(table), dict) and key in keys:
                other = taken.setdefault((table, key, str(keys[key])), device)
                if other.gateway != device.gateway:
                    message = f"Its {table}.{key} is the same as {other.asset.name}'s. Put {{asset}} in it."
                    raise fleet.error(device.asset, "site", message)
