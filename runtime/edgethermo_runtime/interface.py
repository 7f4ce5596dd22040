"""What a program looks like from outside, and what each part of that means. Models and bundles store it.

A step reads one row of float32 inputs, the clock and then the channels, and writes one row of float32
outputs, with the status last. NaN means missing. The clock is the tick's wall-clock time in seconds since
Monday 00:00. Names are for people: code goes by roles.
"""

import math
from array import array
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeVar

Value = TypeVar("Value")

STATUSES = ("good", "warming_up", "held", "extrapolating", "invalid")
"""The status output is an index into these."""

TEMPERATURE, TEMPERATURE_DIFFERENCE = "temperature", "temperature difference"

FAR = 1e15
"""Beyond any measurement, yet its square fits a float32."""

REJECTED = 1e20
"""Stands for a bad reading on its way to a program. It is beyond the limits of any channel."""

LOGGER_CODES = (
    -999, -999.25, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999, -6999, -7999, -8888, -273.15,
    9999, 9999.9, 9999.99, 99999, 999999, -32768, -32767, 32767, 65535, -3276.8, -3276.7, 3276.7, 6553.5,
    -327.68, 327.67, 655.35, -2147483648, 2147483647, 4294967295,
)  # fmt: skip
"""Numbers that loggers commonly write in place of a reading."""


class Rules(NamedTuple):
    """Which raw readings of a channel are no measurement.

    A program applies them to each sample. Whatever averages readings into a sample applies them first.
    """

    low: float = -FAR
    high: float = FAR
    follow: float = 0.0
    """A reading beyond `low` or `high` stands if it is this near the last: real heat arrives by degrees."""
    dropout: float = FAR
    """A step to exactly zero from further away than this is a dead sensor."""
    codes: tuple[float, ...] = ()
    """Never a reading."""
    doubtful: tuple[float, ...] = LOGGER_CODES
    """A reading only if the last one has come half of the way to it."""

    def accepts(self, reading: float, last: float = math.nan) -> bool:
        """`last` is the latest reading that was accepted. Codes are compared in float32."""
        step = abs(reading - last)
        if not (self.low <= reading <= self.high or step <= self.follow):
            return False
        if reading == 0 and abs(last) > self.dropout:
            return False
        single = array("f", [reading])[0]
        return single not in array("f", self.codes) and (
            step <= abs(reading) / 2 or single not in array("f", self.doubtful)
        )


class Standing(NamedTuple):
    """How to sample a channel whose source speaks only when its value changes.

    A reading stands until the next, and a tick's sample is the mean over the time in which one stood. A
    missing or rejected reading stands for nothing.
    """

    stands_s: float
    """How long a reading stands at most."""
    quiet_s: float = FAR
    """Nothing stands once all the channels have been silent for this long."""
    scanned: int = 0
    """How often in a tick the source is scanned, or 0 if it speaks at the moment of a change.

    A scan's first reading counts from the scan before, as a polled one does. Otherwise it would lag.
    """


class Channel(NamedTuple):
    name: str
    unit: str | None = None
    optional: bool = False
    """A host may leave it out altogether, and then passes NaN."""
    role: Literal["input", "predicted", "load", "ambient", "cooling", "speed", "plan", "start"] = "input"
    """A "start" has no sensor. A value at the first tick, or the first after a gap, sets that temperature."""
    quantity: str | None = None
    """What it measures, such as `TEMPERATURE`, `TEMPERATURE_DIFFERENCE` or "current". None if unknown."""
    rules: Rules = Rules()
    column: str | None = None
    horizon_s: float = 0.0
    """A plan has no sensor: it is what the channel `column` is expected to read `horizon_s` from now."""
    standing: Standing | None = None
    """None for a polled channel, which is missing in a tick without readings."""
    average: Literal["mean", "rms"] = "mean"
    """How a tick's readings become its sample. A load takes "rms", as losses grow with its square."""


def averaged(average: str, total: Any, squares: Any, weight: Any) -> Any:
    """A sample from the sums of its readings, their squares and their weights: floats, or arrays of them.

    A root mean square has the sign of the mean. Of one reading, it is that reading.
    """
    return (squares / weight) ** 0.5 * (1 - 2 * (total < 0)) if average == "rms" else total / weight


class Output(NamedTuple):
    name: str
    kind: Literal["value", "alarm", "status", "label"] = "value"
    """An alarm is 0 or 1, and a label is an index into `labels`."""
    unit: str | None = None
    role: str | None = None
    """ "forecast" or "estimate"; "low" or "high" for an end of an interval; "cause", "value" or "level" for
    why an alarm is on; or a fixed word such as "drift", "life_used" or "alarm_limit"."""
    column: str | None = None
    horizon_s: float = 0.0
    """A forecast, an estimate and their intervals are about the channel `column`, `horizon_s` from now."""
    alarm: str | None = None
    """The name of the alarm that a cause, a value or a level explains."""
    labels: tuple[str, ...] = ()


class Setting(NamedTuple):
    name: str
    default: float
    description: str = ""
    unit: str | None = None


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

    def with_role(self, *roles: str) -> list[Output]:
        return [output for output in self.outputs if output.role in roles]

    @property
    def rejected(self) -> float:
        """The sample of a tick whose readings all broke the rules: one that the program rejects in turn."""
        return REJECTED if self.with_role("alarm_sensor") else math.nan

    def to_json(self) -> dict[str, Any]:
        return {
            "channels": [
                c._asdict() | {"rules": c.rules._asdict(), "standing": c.standing and c.standing._asdict()}
                for c in self.channels
            ],
            "outputs": [output._asdict() for output in self.outputs],
            "settings": [setting._asdict() for setting in self.settings],
            "timing": self.timing._asdict() if self.timing else None,
            "memory": self.memory,
        }

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Interface":
        def fields(entry: Mapping[str, Any]) -> dict[str, Any]:
            return {key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()}

        def channel(entry: dict[str, Any]) -> Channel:
            standing = entry["standing"] and Standing(**entry["standing"])
            return Channel(**entry)._replace(rules=Rules(**fields(entry["rules"])), standing=standing)

        return Interface(
            tuple(map(channel, stored["channels"])),
            tuple(Output(**fields(output)) for output in stored["outputs"]),
            tuple(Setting(**setting) for setting in stored["settings"]),
            Timing(**stored["timing"]) if stored["timing"] else None,
            stored["memory"],
        )


class Durable(NamedTuple):
    """The identity of a value that outlives a release, such as life used or one column's alarm latch."""

    role: str
    column: str | None = None


class StateLayout(NamedTuple):
    """How one artefact arranges its state in memory."""

    size: int
    """Bytes to allocate, scratch space included."""
    saved: int
    """The leading bytes that a saved state must keep."""
    durable: dict[Durable, tuple[int, int]]
    """The offset and count of each durable value, in float32s."""

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"durable": [[*identity, *place] for identity, place in self.durable.items()]}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "StateLayout":
        durable = {Durable(role, column): (start, count) for role, column, start, count in stored["durable"]}
        return StateLayout(stored["size"], stored["saved"], durable)


def carried_over(stored: Mapping[Durable, Value], wanted: Iterable[Durable]) -> dict[Durable, Value]:
    """Durable values under a new release's identities. Those that it has no use for keep their own.

    Among those of one role, a column that has gone and a column that is new are the same one, renamed.
    """
    values, wanted = dict(stored), list(wanted)
    for new in (identity for identity in wanted if identity not in stored):
        if gone := [old for old in values if old.role == new.role and old not in wanted]:
            values[new] = values.pop(gone[0])
    return values
