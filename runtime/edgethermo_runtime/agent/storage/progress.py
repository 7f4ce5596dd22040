"""Everything that the agent knows of an asset, besides its model's own state."""

import os
from dataclasses import dataclass, field
from typing import Any

from edgethermo_runtime.snapshot import durable_from_json
from edgethermo_runtime.stepping.stream import LIFE_USED


@dataclass
class Progress:
    """Plain JSON. Every commit stores it, and each checkpoint has a copy."""

    revision: int = 0
    """Counts the commits, which tells the newest copy."""
    origin: str = field(default_factory=lambda: os.urandom(6).hex())
    """Changes only when the state is removed, and with it the sequence starts again."""
    asset: str | None = None
    """The name that its bundles have given it."""
    bundle: str = ""
    """The identity of the bundle that ran last."""
    step: int | None = None
    """The last step that the model took."""
    sequence: int = 0
    """The number of the last message."""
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
