"""Fetches what each device has recorded since last time, over ssh or from a USB stick."""

import gzip
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from pydantic import ValidationError

from edgethermo.fleet.collect.collected import FILE_ROWS, Collected, Message
from edgethermo.fleet.file import Fleet
from edgethermo.fleet.gateways.device import Device, Unreachable, devices_of
from edgethermo.fleet.gateways.rounds import Visit, Visits, open_fleet, side_by_side
from edgethermo.fleet.gateways.ssh import printable
from edgethermo.progress import track
from edgethermo_runtime.errors import BadInput, CheckFailed, EdgethermoError

MAX_LINE_BYTES = 1 << 20


def collect(
    fleet: str | Path,
    *,
    assets: Sequence[str] = (),
    folder: str | Path | None = None,
    ssh_config: str | Path | None = None,
    ssh_options: Sequence[str] = (),
    jobs: int = 8,
    timeout_s: float = 1800,
) -> Visits:
    """Adds each device's new samples, results and alarms to the fleet's Parquet files.

    `folder` holds files from `edgethermo-device record --folder`, and is read in place of the hosts.
    An asset that fails stops no other and raises nothing: see `Visits.failures` and `Visits.require`.
    """
    plan = open_fleet(fleet, ssh_config, ssh_options, jobs)
    if folder is not None:
        if assets:
            raise BadInput("--folder takes every asset that it finds. Leave out --asset.")
        return Visits(_from_folder(plan, Path(folder)))
    return Visits(
        side_by_side(partial(_fetch, plan, timeout_s), devices_of(plan, assets), jobs, "Collecting")
    )


class _Intake:
    """Passes one asset's messages to its files, each once."""

    def __init__(self, collected: Collected, identity: str) -> None:
        self.collected, self.identity = collected, identity
        self.reached, self.counts = collected.reached(), Counter[str]()
        self._batch: list[Message] = []

    def take(self, message: Message) -> None:
        last = self.reached.get(message.origin, 0)
        if message.sequence <= last:
            return
        self.reached[message.origin] = message.sequence
        self.counts["missing"] += message.sequence - last - 1
        # A gateway that has moved still holds what it recorded of another asset.
        if message.asset in (None, self.identity):
            self.counts["result" if message.kind == "result" else "event"] += 1
            self._batch.append(message)
        if len(self._batch) >= FILE_ROWS:
            self.flush()

    def flush(self) -> None:
        batch, self._batch = self._batch, []
        if batch:
            self.collected.add(batch)

    def __str__(self) -> str:
        counts = self.counts
        missing = f" {counts['missing']:,} messages were no longer there." if counts["missing"] else ""
        return f"{counts['result']:,} results and {counts['event']:,} alarm events are new.{missing}"


@contextmanager
def _intake(collected: Collected, identity: str) -> Iterator[_Intake]:
    """What has arrived is kept, however the transfer ends."""
    with collected.locked():
        intake = _Intake(collected, identity)
        try:
            yield intake
        finally:
            intake.flush()


def _messages(stream: IO[bytes] | gzip.GzipFile) -> Iterator[Message]:
    while line := stream.readline(MAX_LINE_BYTES):
        if not line.endswith(b"\n") and len(line) < MAX_LINE_BYTES:
            return  # The transfer was cut here, which its exit status will tell.
        if line.startswith(b"{"):  # Anything else is a login script's.
            try:
                yield Message.model_validate_json(line)
            except ValidationError as error:
                fault = error.errors()[0]
                where = printable(" ".join([*map(str, fault["loc"]), fault["msg"]]))
                raise CheckFailed(f"It holds a message that cannot be read ({where:.200}).") from None


def _fetch(fleet: Fleet, timeout_s: float, device: Device) -> Visit:
    asset, collected = device.asset, Collected(fleet.collected / device.asset.name)
    try:
        try:
            collected.heard(status := device.status())
            with _intake(collected, asset.identity) as intake:
                script = device.script("record", f"--after={intake.reached.get(status.origin or '', 0)}")
                with device.stream(script, timeout_s) as stream:
                    for message in _messages(stream):
                        if message.origin != status.origin:
                            raise CheckFailed("Its state was replaced during the transfer.")
                        intake.take(message)
        except CheckFailed as error:
            collected.remember(failure=str(error))
            raise
    except (EdgethermoError, OSError) as error:
        return Visit(
            asset.name, device.host, "unreachable" if isinstance(error, Unreachable) else "failed", str(error)
        )
    return Visit(asset.name, device.host, "collected", str(intake))


def _from_folder(fleet: Fleet, folder: Path) -> list[Visit]:
    fleet.check()
    if not (paths := sorted(folder.rglob("*.jsonl.gz"))):
        raise BadInput(f"{folder} has no files from `edgethermo-device record --folder`.")
    names, visits = {asset.identity: asset.name for asset in fleet.assets}, []
    for path in track(paths, "Collecting"):
        intakes, strangers = dict[str, _Intake](), set[str]()
        try:
            with ExitStack() as stack:
                for message in _messages(stack.enter_context(gzip.open(path))):
                    if (identity := message.asset or "") not in names:
                        strangers.add(printable(identity) or "an unnamed asset")
                        continue
                    if identity not in intakes:
                        collected = Collected(fleet.collected / names[identity])
                        intakes[identity] = stack.enter_context(_intake(collected, identity))
                    intakes[identity].take(message)
            if strangers:
                raise CheckFailed(f"It holds messages of {min(strangers):.80}, which is not in this fleet.")
        except (EdgethermoError, OSError, EOFError, zlib.error) as error:
            visits.append(Visit(printable(path.name), str(folder), "failed", str(error)))
        visits += [Visit(names[key], str(path), "collected", str(intake)) for key, intake in intakes.items()]
    return visits
