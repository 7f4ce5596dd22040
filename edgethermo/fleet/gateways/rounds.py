"""How a round of the fleet's gateways went, asset by asset."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal, TypeVar

from edgethermo.fleet.file import Fleet, read_fleet
from edgethermo.fleet.gateways.devices import Device
from edgethermo.fleet.gateways.gateway import Unreachable
from edgethermo.progress import track
from edgethermo_runtime.errors import BadInput, CheckFailed

Item = TypeVar("Item")
Answer = TypeVar("Answer")

Status = Literal["installed", "current", "collected", "unreachable", "failed", "rolled back", "waiting"]


@dataclass(frozen=True)
class DeviceOutcome:
    asset: str
    host: str
    status: Status
    message: str
    missing: int = 0
    """After a collection: all the asset's messages that are known to have been said, and have not come."""

    @property
    def succeeded(self) -> bool:
        return self.status in ("installed", "current", "collected")


@dataclass(frozen=True)
class DeviceOutcomes:
    outcomes: Sequence[DeviceOutcome]

    @staticmethod
    def in_order(groups: Sequence[Sequence[DeviceOutcome]], devices: Sequence[Device]) -> "DeviceOutcomes":
        by_name = {outcome.asset: outcome for group in groups for outcome in group}
        return DeviceOutcomes([by_name[device.asset.name] for device in devices])

    @property
    def failures(self) -> list[DeviceOutcome]:
        return [outcome for outcome in self.outcomes if not outcome.succeeded]

    @property
    def json(self) -> str:
        return json.dumps([asdict(outcome) | {"succeeded": outcome.succeeded} for outcome in self.outcomes])

    def require(self) -> None:
        """Raises CheckFailed unless every asset succeeded."""
        if self.failures:
            raise CheckFailed(
                f"{len(self.failures)} of {len(self.outcomes)} assets are not done. "
                "Run it again to go on from here."
            )

    def __str__(self) -> str:
        width = max((len(outcome.asset) for outcome in self.outcomes), default=0)
        return "\n".join(f"{o.asset:{width}}  {o.status:11}  {o.message}" for o in self.outcomes)


def failure(asset: str, host: str, error: Exception) -> DeviceOutcome:
    return DeviceOutcome(
        asset, host, "unreachable" if isinstance(error, Unreachable) else "failed", str(error)
    )


def require_jobs(jobs: int) -> None:
    if jobs < 1:
        raise BadInput("--jobs must be at least 1.")


def open_fleet(
    path: str | Path, ssh_config: str | Path | None, ssh_options: Sequence[str], jobs: int
) -> Fleet:
    """The fleet's file, with the caller's options for ssh ahead of its own."""
    require_jobs(jobs)
    fleet = read_fleet(Path(path))
    config = Path(ssh_config) if ssh_config else fleet.ssh_config
    return replace(fleet, ssh_config=config, ssh_options=(*ssh_options, *fleet.ssh_options))


def side_by_side(
    work: Callable[[Item], Answer], items: Sequence[Item], jobs: int, title: str
) -> list[Answer]:
    """The answers in order, under a progress bar. An interrupt starts no more work."""
    pool = ThreadPoolExecutor(jobs)
    try:
        return list(track(pool.map(work, items), title, len(items)))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
