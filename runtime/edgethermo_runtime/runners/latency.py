"""Times a runner's step. Both `bench` commands measure through here."""

import time
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from edgethermo_runtime.runners.runner import Runner

# Long enough to hide the microseconds of one call from Python, short enough to show the spread.
BATCH_S = 300e-6
MIN_BATCH_TICKS, MAX_BATCH_TICKS = 8, 8192
MIN_BATCHES = 20


class Latency(NamedTuple):
    """Time per step, over batches."""

    min_us: float
    median_us: float
    p99_us: float
    batches: int
    batch_ticks: int

    @staticmethod
    def of(times_us: Sequence[float], batch_ticks: int) -> "Latency":
        ordered, count = sorted(times_us), len(times_us)
        return Latency(ordered[0], ordered[count // 2], ordered[count * 99 // 100], count, batch_ticks)


class Stopwatch:
    """Goes round a flat array of input rows in short batches, each of them one call of the native loop."""

    def __init__(self, runner: Runner, inputs: "array[float]", batch_ticks: int | None = None) -> None:
        self._runner, self._width = runner, 1 + len(runner.interface.channels)
        self._ticks, self._position = len(inputs) // self._width, 0
        runner.replay(inputs)
        start = time.perf_counter()
        runner.replay(inputs)
        fitting = round(BATCH_S * self._ticks / (time.perf_counter() - start))
        self.batch_ticks = batch_ticks or min(max(fitting, MIN_BATCH_TICKS), MAX_BATCH_TICKS)
        self._rows = memoryview(inputs * (2 + self.batch_ticks // self._ticks))

    def batch_us(self) -> float:
        """Steps the next batch, and gives its time per step."""
        rows = self._rows[self._position * self._width : (self._position + self.batch_ticks) * self._width]
        self._position = (self._position + self.batch_ticks) % self._ticks
        start = time.perf_counter_ns()
        self._runner.replay(rows)
        return (time.perf_counter_ns() - start) / 1000 / self.batch_ticks


def measure(runner: Runner, inputs: "array[float]", seconds: float = 1.0) -> Latency:
    stopwatch, times_us = Stopwatch(runner, inputs), list[float]()
    deadline = time.perf_counter() + seconds
    while len(times_us) < MIN_BATCHES or time.perf_counter() < deadline:
        times_us.append(stopwatch.batch_us())
    return Latency.of(times_us, stopwatch.batch_ticks)
