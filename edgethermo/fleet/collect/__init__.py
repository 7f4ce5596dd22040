"""Fetches what each device has recorded since last time, over ssh or from a USB stick."""

import gzip
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO, cast

from edgethermo.fleet.collect.messages import Batch, End, TransferHead, from_lines, from_packed, head_of
from edgethermo.fleet.collect.receiver import Receiver
from edgethermo.fleet.file import Fleet
from edgethermo.fleet.gateways.devices import Device, by_gateway, devices_of
from edgethermo.fleet.gateways.rounds import DeviceOutcome, DeviceOutcomes, failure, open_fleet, side_by_side
from edgethermo.fleet.gateways.ssh import printable
from edgethermo.fleet.gateways.survey import Survey
from edgethermo.progress import track
from edgethermo_runtime.agent.storage.transfer import LINES, PACKED
from edgethermo_runtime.errors import BadInput, CheckFailed, EdgethermoError

EMPTY = "It holds no messages. Its gateway's agent had recorded nothing."


def collect(
    fleet: str | Path,
    *,
    assets: Sequence[str] = (),
    folder: str | Path | None = None,
    ssh_config: str | Path | None = None,
    ssh_options: Sequence[str] = (),
    jobs: int = 8,
    timeout_s: float = 1800,
) -> DeviceOutcomes:
    """Adds each device's new samples, results and alarms to the fleet's Parquet files.

    `folder` holds files from `edgethermo-device record --folder`, and is read in place of the hosts.
    An asset that fails stops no other and raises nothing: see `Outcomes.failures` and `Outcomes.require`.
    """
    plan = open_fleet(fleet, ssh_config, ssh_options, jobs)
    if folder is not None:
        if assets:
            raise BadInput("--folder takes every asset that it finds. Leave out --asset.")
        return DeviceOutcomes(_from_folder(plan, Path(folder)))
    devices = devices_of(plan, assets)
    plan.follow_renames()
    fetch = partial(_fetch, plan, timeout_s, not assets)
    return DeviceOutcomes.in_order(side_by_side(fetch, by_gateway(devices), jobs, "Collecting"), devices)


def _fetch(fleet: Fleet, timeout_s: float, takes_all: bool, devices: Sequence[Device]) -> list[DeviceOutcome]:
    """One pass over a gateway's record serves all its assets."""
    gateway, own = devices[0].gateway, [device.asset for device in devices]
    receiver = Receiver(fleet, own, with_former=takes_all)
    try:
        try:
            receiver.hear(survey := gateway.survey())
            if survey.is_old and any(each.release and not each.identity for each in survey.assets.values()):
                raise CheckFailed("Its runtime keeps no record. `edgethermo deploy` upgrades it.")
            if after := receiver.wanted():
                script = gateway.script("record", *gateway.replay, *_options(survey, after))
                with receiver, gateway.stream(script, timeout_s) as stream:
                    is_whole = (
                        _take_lines(receiver, stream) if survey.is_old else _take_packed(receiver, stream)
                    )
                _require(is_whole)
            receiver.settle()
        except CheckFailed as error:
            receiver.fail(str(error))
            raise
    except (EdgethermoError, OSError) as error:
        return [failure(asset.name, gateway.host, error) for asset in own]
    return [receiver.outcome(asset, gateway.host) for asset in own]


def _options(survey: Survey, after: dict[str, int]) -> list[str]:
    if not survey.is_old:
        return ["--packed", *(f"--after={origin}={number}" for origin, number in after.items())]
    return [f"--after={key}={after[own.origin]}" for key, own in survey.assets.items() if own.origin in after]


def _take_lines(receiver: Receiver, stream: IO[bytes]) -> bool:
    for batch in from_lines(stream):
        receiver.take(batch)
    return True


def _take_packed(receiver: Receiver, stream: IO[bytes], is_late: bool = False) -> bool:
    """Says whether it came to its end."""
    part = None
    for part in from_packed(stream):
        if isinstance(part, Batch):
            receiver.take(part)
        elif isinstance(part, TransferHead) and is_late:
            receiver.hear_late(part)
    return isinstance(part, End)


def _take_file(receiver: Receiver, path: Path) -> None:
    if path.suffix == PACKED:
        with path.open("rb") as stream:
            _require(_take_packed(receiver, stream, is_late=True))
        return
    if preamble := head_of(path):
        receiver.hear_late(preamble)
    with gzip.open(path) as text:
        _take_lines(receiver, cast(IO[bytes], text))


def _require(is_whole: bool) -> None:
    if not is_whole:
        raise CheckFailed("It is cut short. What came before the cut was collected.")


def _from_folder(fleet: Fleet, folder: Path) -> list[DeviceOutcome]:
    fleet.check()
    if not (paths := sorted(path for suffix in (LINES, PACKED) for path in folder.rglob(f"*{suffix}"))):
        raise BadInput(f"{folder} has no files from `edgethermo-device record --folder`.")
    fleet.follow_renames()
    outcomes = []
    for path in track(paths, "Collecting"):
        receiver = Receiver(fleet, fleet.assets)
        try:
            with receiver:
                _take_file(receiver, path)
            receiver.settle()
            if receiver.strangers:
                raise CheckFailed(
                    f"It holds messages of {min(receiver.strangers):.80}, which is not in this fleet."
                )
        except (EdgethermoError, OSError, EOFError, zlib.error) as error:
            outcomes.append(DeviceOutcome(printable(path.name), str(folder), "failed", str(error)))
        else:
            if not receiver.met:
                outcomes.append(DeviceOutcome(printable(path.name), str(folder), "collected", EMPTY))
        outcomes += [receiver.outcome(asset, str(path)) for asset in receiver.met]
    return outcomes
