"""Measurements on the tick grid, as every command sees them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgethermo_export.assembly import tracing
from edgethermo_export.build.replay import replay
from edgethermo_export.program import Floats
from edgethermo_export.signals import Signal
from edgethermo_runtime.errors import BadInput, unknown
from edgethermo_runtime.interface import Channel, Timing


@dataclass(frozen=True)
class History:
    """One row per tick with none skipped, or per operating point when `timing` is None."""

    channels: tuple[Channel, ...]
    samples: Floats
    """`[rows, channels]`, with NaN for missing."""
    timing: Timing | None
    times: NDArray[np.float64]
    """Each tick in seconds after 1970, as `Timing` counts them. Row numbers for operating points."""
    clock: Floats
    """Each tick as a program's clock input. Zero for operating points."""

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, rows: slice) -> "History":
        return replace(self, samples=self.samples[rows], times=self.times[rows], clock=self.clock[rows])

    @property
    def names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    def with_role(self, role: str) -> tuple[str, ...]:
        return tuple(channel.name for channel in self.channels if channel.role == role)

    def unit(self, name: str) -> str | None:
        return next((channel.unit for channel in self.channels if channel.name == name), None)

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
        """At each row, the column this many ticks later, and NaN past either end."""
        rows = np.arange(len(self)) + ticks
        return np.where(
            (rows >= 0) & (rows < len(self)), self.column(name).take(rows, mode="clip"), np.float32("nan")
        )

    def inputs(self, channels: Sequence[Channel]) -> Floats:
        """The rows that a program with these channels steps through: the clock, then each channel."""
        absent = np.full(len(self), np.nan, np.float32)
        columns = [
            absent if c.optional and c.name not in self.names else self.column(c.name) for c in channels
        ]
        return np.column_stack([self.clock, *columns])

    def trace(self, signal: Signal) -> Floats:
        """A formula's value at every row, `[rows, *signal.shape]`, exactly as a program computes it."""
        if not len(self):
            return np.empty((0, *signal.shape), np.float32)
        values = replay(tracing(self.channels, signal), self.inputs(self.channels))
        return values.reshape(len(self), *signal.shape)
