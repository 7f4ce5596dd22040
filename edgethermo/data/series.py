"""One signal's readings, each at its own time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgethermo.data.table import Doubles, Integers, Mask
from edgethermo_runtime.interface import Standing


@dataclass
class Series:
    name: str
    unit: str | None
    times: Integers
    """In order. The series of a wide table share one array."""
    values: Doubles
    """NaN where there is no reading."""
    raw: Doubles | None = None
    """The values before any were rejected, if some were."""
    quantity: str | None = None
    """As the user or a model states it."""
    reported: Mask | None = None
    """The raw readings that a program will reject by itself, and so may see."""
    blank: Mask | None = None
    """Empty cells in rows of other signals. They say nothing, where any other NaN says that it has failed."""
    prior: tuple[int, float] | None = None
    """The time and value of the last reading before those that were kept."""
    standing: Standing | None = None
    """Set if it is stored only on change."""
    average: str = "mean"
    """As its `Channel` has it."""

    def spoken(self) -> tuple[Integers, Doubles]:
        """Times and values without the blank cells."""
        if self.blank is None:
            return self.times, self.values
        return self.times[~self.blank], self.values[~self.blank]

    def keep(self, rows: slice) -> None:
        times, values = self.spoken()
        if rows.start and (count := np.searchsorted(times, self.times[rows.start - 1], "right")):
            self.prior = int(times[count - 1]), float(values[count - 1])
        self.times, self.values = self.times[rows], self.values[rows]
        self.raw = None if self.raw is None else self.raw[rows]
        self.blank = None if self.blank is None else self.blank[rows]


def all_times(series: Sequence[Series]) -> Integers:
    """Every distinct time, in order."""
    return merged([one.times for one in series])


def merged(times: Sequence[Integers]) -> Integers:
    """Every distinct time of some ordered arrays, in order."""
    arrays: list[Integers] = []
    for own in times:
        if not (arrays and (own is arrays[-1] or np.array_equal(own, arrays[-1]))):
            arrays.append(own)
    every = arrays[0] if len(arrays) == 1 else np.sort(np.concatenate(arrays), kind="stable")
    repeats = every[1:] == every[:-1]
    return np.delete(every, np.flatnonzero(repeats)) if repeats.any() else every
