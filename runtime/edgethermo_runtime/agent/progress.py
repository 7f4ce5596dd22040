"""Everything that the agent knows of an asset, besides its model's own state."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Progress:
    """Plain JSON. Every commit stores it, and each checkpoint has a copy."""

    revision: int = 0
    """Counts the commits, which tells the newest copy."""
    bundle: str = ""
    """The identity of the bundle that ran last."""
    step: int | None = None
    """The last step that the model took."""
    sequence: int = 0
    """The number of the last message."""
    durable: list[Any] = field(default_factory=list)
    """Life used and alarm latches, those that the running release lacks included."""
    points: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each sink that numbers outputs, the address of every output that a release has had."""
    present: list[Any] = field(default_factory=list)
    """A `results.Present`."""
    timekeeping: dict[str, Any] = field(default_factory=dict)
