"""Everything that the agent knows of an asset, besides its model's own state."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from edgethermo_runtime.snapshot import durable_from_json
from edgethermo_runtime.stepping.stream import LIFE_USED


class Epoch(NamedTuple):
    """A stretch of an asset's messages that one agent numbered without a break.

    A state that is restored from a backup gives out its numbers again, but never in the same epoch.
    """

    id: str
    asset: str | None
    first: int
    last: int
    began: float
    """In Unix seconds, and later than the epoch before even if the clock is wrong."""
    life_from: float | None
    life_to: float | None
    is_corrected: bool = False
    """Whether `life_from` is a person's figure, which replaces all that came before."""


@dataclass
class Progress:
    """Plain JSON. Every commit stores it, and each checkpoint has a copy."""

    revision: int = 0
    """Counts the commits, which tells the newest copy."""
    origin: str = field(default_factory=lambda: os.urandom(6).hex())
    """Changes only when the state is removed, and with it the sequence starts again."""
    asset: str | None = None
    """The name that its bundles have given it."""
    formerly: list[str] = field(default_factory=list)
    """The other names that it has been kept under."""
    bundle: str = ""
    """The identity of the bundle that ran last."""
    step: int | None = None
    """The last step that the model took."""
    sequence: int = 0
    """The number of the last message."""
    epochs: list[Sequence[Any]] = field(default_factory=list)
    """The present epoch, after those that are not in the file of epochs yet."""
    durable: list[Any] = field(default_factory=list)
    """Life used and alarm latches, those that the running release lacks included."""
    shelved: dict[str, list[Any]] = field(default_factory=dict)
    """The same for each other asset that this root has held."""
    correction: str = ""
    """The last request to set life used that was carried out."""
    alarms: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The last message about each alarm."""
    points: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each sink that numbers outputs, the address of every output that a release has had."""
    present: list[Any] = field(default_factory=list)
    """A `results.Present`."""
    timekeeping: dict[str, Any] = field(default_factory=dict)

    @property
    def life_used(self) -> float | None:
        hours = durable_from_json(self.durable).get(LIFE_USED)
        return float(f"{hours[0]:.7g}") if hours else None

    def epochs_so_far(self) -> list[Epoch]:
        """All that an earlier runtime said is one epoch."""
        epochs = list(map(Epoch._make, self.epochs)) or [Epoch("", self.asset, 1, 0, 0, 0, 0)] * bool(
            self.sequence
        )
        return epochs[:-1] + [
            epoch._replace(last=self.sequence, life_to=self.life_used) for epoch in epochs[-1:]
        ]

    def begin_epoch(self, earlier: list[Epoch], wall: float, is_corrected: bool = False) -> None:
        """`earlier` is `epochs_so_far`, from before any change of the asset's name or its life used."""
        began, life = round(max([wall, *(epoch.began + 0.01 for epoch in earlier)]), 2), self.life_used
        epoch = Epoch(
            os.urandom(4).hex(), self.asset, self.sequence + 1, self.sequence, began, life, life, is_corrected
        )
        self.epochs = [*(each for each in earlier if each.last >= each.first or each.is_corrected), epoch]

    def call(self, name: str) -> None:
        """Notes another name of the same asset."""
        if name != self.asset and name not in self.formerly:
            self.formerly.append(name)


def keys_for(names: Mapping[str, Sequence[str]], kept: Mapping[str, Progress]) -> dict[str, str]:
    """For each asset that has run before, the key that its progress is kept under.

    `names` has every asset of the site by its key, with the other names that it is known by. An asset's key
    changes when it is renamed, or when its root goes from one asset to many or back.
    """
    spare = {key: progress for key, progress in kept.items() if progress.bundle}
    keys = {key: key for key in names if spare.pop(key, None)}
    for key in sorted(names.keys() - keys.keys()):
        for other, progress in spare.items():
            if {key, *names[key]} & {other, progress.asset, *progress.formerly}:
                keys[key] = other
                del spare[other]
                break
    return keys


def origins_by_name(kept: Mapping[str, Progress]) -> dict[str, str]:
    earlier = {name: each.origin for each in kept.values() for name in each.formerly}
    return {key: each.origin for key, each in kept.items()} | earlier
