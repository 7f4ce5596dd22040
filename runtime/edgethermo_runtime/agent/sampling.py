"""Forms samples from readings, by the rule that training uses: tick t is the mean of `(t - period, t]`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

EMPTY_TICKS = 100
"""Of a longer run of ticks without readings, only this many at its end become samples."""


class Readings(NamedTuple):
    """What one poll or one message brought, with NaN for a reading that cannot be used."""

    values: dict[str, float]
    arrived: float
    """An uptime."""
    stamp: datetime | float | None = None
    """When the sender says they were taken."""
    fault: str | None = None


class Sample(NamedTuple):
    step: int
    """Counts the periods that really passed, so it runs on evenly when the clock is set."""
    time: float
    values: dict[str, float]
    """A channel without readings is absent."""


@dataclass
class Sampler:
    """Sums readings by step, and closes steps in order. Step k is tick `k + shift` of the grid."""

    period_s: float
    phase_s: float
    closed: int = 0
    shift: int = 0
    sums: dict[int, dict[str, list[float]]] = field(default_factory=dict)
    """For each open step and channel, the total and the count."""

    def time(self, step: int) -> float:
        return self.phase_s + (step + self.shift) * self.period_s

    def start_at(self, tick: int) -> None:
        """Makes `tick` the next to close."""
        self.shift = tick - 1 - self.closed

    def add(self, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            if not math.isnan(value):
                entry = self.sums.setdefault(step, {}).setdefault(name, [0.0, 0])
                entry[0] += value
                entry[1] += 1

    def close(self, through: int) -> Iterator[Sample]:
        """The samples up to a step. The work is bounded however far off that is."""
        for last in [*sorted(step for step in self.sums if step < through), through]:
            for step in range(max(self.closed + 1, last - EMPTY_TICKS), last + 1):
                self.closed = step
                means = {name: total / count for name, (total, count) in self.sums.pop(step, {}).items()}
                yield Sample(step, self.time(step), means)
