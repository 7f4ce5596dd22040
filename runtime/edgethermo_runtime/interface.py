"""What a program looks like from outside. Models and bundles both store it.

A step reads one row of float32 inputs, the clock and then the channels, and writes one row of float32
outputs, with the status last. NaN means missing. The clock is the tick's wall-clock time in seconds since
Monday 00:00.
"""

from typing import Any, Literal, NamedTuple

STATUSES = ("good", "warming_up", "held", "extrapolating", "invalid")
"""The status output is an index into these."""


class Channel(NamedTuple):
    name: str
    unit: str | None = None
    optional: bool = False
    """A host may leave it out altogether, and then passes NaN."""


class Output(NamedTuple):
    name: str
    kind: Literal["value", "alarm", "status"] = "value"
    unit: str | None = None


class Setting(NamedTuple):
    name: str
    default: float
    description: str = ""


class Timing(NamedTuple):
    """Ticks fall at `phase_s + k * period_s` seconds after 1970."""

    period_s: float
    phase_s: float = 0.0
    zone: str | None = None
    """An IANA name or an offset such as "+08:00"; times then count in UTC. None is the local wall clock."""


class Interface(NamedTuple):
    channels: tuple[Channel, ...]
    outputs: tuple[Output, ...]
    settings: tuple[Setting, ...] = ()
    timing: Timing | None = None
    """None when rows are independent operating points."""
    memory: int = 0
    """Ticks of history that warm the program up. Past this many missed ticks, more change nothing."""

    def to_json(self) -> dict[str, Any]:
        return {
            "channels": [channel._asdict() for channel in self.channels],
            "outputs": [output._asdict() for output in self.outputs],
            "settings": [setting._asdict() for setting in self.settings],
            "timing": self.timing._asdict() if self.timing else None,
            "memory": self.memory,
        }

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Interface":
        return Interface(
            tuple(Channel(**channel) for channel in stored["channels"]),
            tuple(Output(**output) for output in stored["outputs"]),
            tuple(Setting(**setting) for setting in stored["settings"]),
            Timing(**stored["timing"]) if stored["timing"] else None,
            stored["memory"],
        )


class StateLayout(NamedTuple):
    """How one artefact arranges its state in memory."""

    size: int
    """Bytes to allocate, scratch space included."""
    saved: int
    """The leading bytes that a checkpoint must keep."""
    durable: dict[str, tuple[int, int]]
    """Values that outlive a release, such as life used: name -> (offset, count), in float32s."""
