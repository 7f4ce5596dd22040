"""Everything that the agent knows besides the model's own state."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Progress:
    """Plain JSON. The journal stores it with every tick, and each checkpoint has a copy."""

    bundle: str = ""
    """The identity of the bundle that ran last."""
    step: int | None = None
    """The last step that the model took."""
    sequence: int = 0
    """The number of the last message."""
    dropped: int = 0
    """Messages that a full queue has cost."""
    durable: dict[str, list[float]] = field(default_factory=dict)
    """Life used and alarm latches by name, those that the running release lacks included."""
    values: list[str] = field(default_factory=list)
    """Every value that a release has had, in the order of their Modbus registers."""
    alarms: list[str] = field(default_factory=list)
    """Likewise every alarm."""
    present: list[Any] = field(default_factory=list)
    """A `results.Present`."""
    timekeeping: dict[str, Any] = field(default_factory=dict)
