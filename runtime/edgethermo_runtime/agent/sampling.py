"""Forms samples from readings, by the rule that training uses: tick t averages `(t - period, t]`."""

import base64
import math
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from edgethermo_runtime.agent.site import Source


class Reading(NamedTuple):
    source: Source
    value: float
    """NaN if it cannot be used."""
    arrived: float
    """An uptime."""
    stamp: datetime | float | None = None
    """When the sender says that it was taken."""
    fault: str | None = None
    ends_standing: bool = False
    """Whether its fault says that the value before it holds no longer."""


class Sample(NamedTuple):
    step: int
    """Counts the periods that really passed, so it runs on evenly when the clock is set."""
    tick: int
    values: dict[str, float]
    """A channel without readings is absent. An infinite value stands for `Interface.rejected`."""
    rejected: dict[str, float] = {}  # noqa: RUF012
    """The last reading of each channel whose readings all broke the rules."""


class RecentSamples:
    """The samples that warm a new release up, in order. They are kept by column, to take little memory."""

    def __init__(self, samples: Iterable[Sample] = ()) -> None:
        self._steps, self._ticks = array("q"), array("q")
        self._columns: dict[str, array[float]] = {}
        for sample in samples:
            self.append(sample)

    def append(self, sample: Sample) -> None:
        """One that is no later than the last is here already."""
        if self._steps and sample.step <= self._steps[-1]:
            return
        for name in sample.values.keys() - self._columns.keys():
            self._columns[name] = array("f", [math.nan]) * len(self._steps)
        self._steps.append(sample.step)
        self._ticks.append(sample.tick)
        for name, column in self._columns.items():
            column.append(sample.values.get(name, math.nan))

    def keep(self, count: int) -> None:
        for column in self._arrays():
            del column[:-count]

    def after(self, step: int | None = None) -> Iterator[Sample]:
        for at in range(0 if step is None else bisect_right(self._steps, step), len(self._steps)):
            values = {
                name: column[at] for name, column in self._columns.items() if not math.isnan(column[at])
            }
            yield Sample(self._steps[at], self._ticks[at], values)

    def _arrays(self) -> "list[array[Any]]":
        return [self._steps, self._ticks, *self._columns.values()]

    def to_json(self) -> list[Any]:
        return [list(self._columns), *(base64.b64encode(column).decode() for column in self._arrays())]

    @staticmethod
    def from_json(stored: list[Any]) -> "RecentSamples":
        samples, (steps, ticks, *columns) = RecentSamples(), map(base64.b64decode, stored[1:])
        samples._steps, samples._ticks = array("q", steps), array("q", ticks)
        samples._columns = {name: array("f", column) for name, column in zip(stored[0], columns, strict=True)}
        return samples
