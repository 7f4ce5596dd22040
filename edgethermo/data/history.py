"""Measurements on the tick grid, as every command sees them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgethermo_export.assembly import tracing
from edgethermo_export.build.replay import replay
from edgethermo_export.program import Floats, Program
from edgethermo_export.signals import Signal
from edgethermo_runtime.errors import BadInput, unknown
from edgethermo_runtime.interface import TEMPERATURE, Channel, Timing
from edgethermo_runtime.units import find_unit

# A formula that is traced again is then the same program, which is compiled once.
_tracing = lru_cache(maxsize=8)(tracing)


@dataclass(frozen=True)
class History:
    """One row per tick with none skipped, or per operating point when `timing` is None.

    Independent runs lie end to end. Each keeps its own times, and nothing reaches from one into the next.
    """

    channels: tuple[Channel, ...]
    samples: Floats
    """`[rows, channels]`, with NaN for missing."""
    timing: Timing | None
    times: NDArray[np.float64]
    """Each tick in seconds after 1970, as `Timing` counts them. Row numbers for operating points."""
    clock: Floats
    """Each tick as a program's clock input. Zero for operating points."""
    plans: tuple[Channel, ...] = ()
    """Channels that have no readings of their own, but are what another channel reads in a later row."""
    runs: tuple[tuple[str, int], ...] = ()
    """Each run's name and first row. Empty for a history that is not made of runs."""
    run_column: str = "run"
    elapsed_s: float | None = None
    """The unit in which the source counts time from a start. None where it has dates."""

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, rows: slice) -> "History":
        first, end, _ = rows.indices(len(self))
        runs = tuple(
            (name, max(span.start - first, 0))
            for (name, _), span in zip(self.runs, self.spans, strict=False)
            if span.start < end and first < span.stop
        )
        return replace(
            self, samples=self.samples[rows], times=self.times[rows], clock=self.clock[rows], runs=runs
        )

    @property
    def starts(self) -> list[int]:
        """The rows at which a program starts afresh."""
        return [row for _, row in self.runs] or [0]

    @property
    def spans(self) -> list[slice]:
        """The rows of each run. A history without runs is one."""
        return [slice(*ends) for ends in pairwise([*self.starts, len(self)])]

    @property
    def run_of_row(self) -> NDArray[np.intp]:
        return np.repeat(np.arange(len(self.starts)), np.diff([*self.starts, len(self)]))

    @property
    def names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    def with_role(self, *roles: str) -> tuple[str, ...]:
        return tuple(channel.name for channel in self.channels if channel.role in roles)

    def without(self, names: Collection[str]) -> "History":
        """As if these channels had never given a reading."""
        samples = np.where([name in names for name in self.names], np.float32("nan"), self.samples)
        return replace(self, samples=samples) if names else self

    def unit(self, name: str) -> str | None:
        return next((channel.unit for channel in self.channels if channel.name == name), None)

    def kelvin(self, name: str) -> float:
        """One kelvin in a column's unit. For what is no temperature, a tenth of its deviation stands in."""
        unit, values = find_unit(self.unit(name)), self.column(name)
        if unit is None or unit.quantity == TEMPERATURE or not np.isfinite(values).any():
            return 1 / unit.scale if unit else 1.0
        return float(np.nanstd(values)) / 10 or 1.0

    @staticmethod
    def of(channels: Sequence[Channel], samples: NDArray[Any], timing: Timing | None = None) -> "History":
        """Rows that have no times: operating points, or none at all."""
        rows = np.arange(len(samples), dtype=float)
        return History(
            tuple(channels), samples.astype(np.float32), timing, rows, np.zeros(len(rows), np.float32)
        )

    @property
    def period_s(self) -> float:
        if self.timing is None:
            raise BadInput("This needs a history in time. Give a time column, or --period.")
        return self.timing.period_s

    def column(self, name: str) -> Floats:
        if name not in self.names:
            raise unknown("column", name, self.names)
        return self.samples[:, self.names.index(name)]

    def ahead(self, name: str, ticks: int) -> Floats:
        """At each row, the column this many ticks later, and NaN past either end of its run."""
        rows, runs = np.arange(len(self)) + ticks, self.run_of_row
        inside = (rows >= 0) & (rows < len(self)) & (runs.take(rows, mode="clip") == runs)
        return np.where(inside, self.column(name).take(rows, mode="clip"), np.float32("nan"))

    def inputs(self, channels: Sequence[Channel]) -> Floats:
        """The rows that a program with these channels steps through: the clock, then each channel."""
        absent = np.full(len(self), np.nan, np.float32)

        def column(channel: Channel) -> Floats:
            if channel.name in self.names or not channel.optional:
                return self.column(channel.name)
            if channel.role != "plan" or channel.column not in self.names:
                return absent
            later = self.ahead(str(channel.column), round(channel.horizon_s / self.period_s))
            rules = next(
                source.rules for source in (*channels, *self.channels) if source.name == channel.column
            )
            return np.where(np.isin(later, np.array(rules.codes + rules.doubtful, np.float32)), absent, later)

        return np.column_stack([self.clock, *map(column, channels)])

    def trace(self, signal: Signal) -> Floats:
        """A formula's value at every row, `[rows, *signal.shape]`, exactly as a program computes it."""
        if not len(self):
            return np.empty((0, *signal.shape), np.float32)
        return self.replay(_tracing(self.channels + self.plans, signal)).reshape(len(self), *signal.shape)

    def replay(self, program: Program, settings: Floats | None = None) -> Floats:
        """`[rows, outputs]` of a program that starts afresh in each run."""
        return replay(program, self.inputs(program.interface.channels), settings, self.starts)
