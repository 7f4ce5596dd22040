"""The ticks of a history: its period, and each run's place on a grid of its own."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgethermo.data import limits
from edgethermo.data.durations import format_duration, parse_duration
from edgethermo.data.options import ReadOptions
from edgethermo.data.readings import Readings
from edgethermo.data.runs import Run, cuts
from edgethermo.data.series import Series, all_times
from edgethermo.data.table import Doubles, Integers
from edgethermo.data.time.grid import find_period, find_phase, from_nearest_tick, just_misses_ticks, ticks_of
from edgethermo.data.time.stamps import SECOND
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Timing


class Span(NamedTuple):
    """One run's ticks, numbered on its own grid, and the row of the first."""

    run: Run
    grid: Timing
    first: int
    length: int
    row: int

    @property
    def edges(self) -> Integers:
        """Its ticks in microseconds, from the one before the first."""
        numbers = np.arange(self.first - 1, self.first + self.length)
        return round(self.grid.phase_s * SECOND) + numbers * round(self.grid.period_s * SECOND)


@dataclass(frozen=True)
class Ticks:
    timing: Timing
    spans: list[Span]
    snap: bool

    def __len__(self) -> int:
        return self.spans[-1].row + self.spans[-1].length

    @property
    def times(self) -> Doubles:
        return np.concatenate(
            [s.grid.phase_s + np.arange(s.first, s.first + s.length) * s.grid.period_s for s in self.spans]
        )

    def by_run(self, times: Integers) -> list[tuple[Span, slice, Integers]]:
        """Which of these times fall in each run, and what they are on its own clock."""
        found = []
        for span, cut in zip(self.spans, cuts([span.run for span in self.spans], times), strict=True):
            own = times[cut] - span.run.shift if span.run.shift else times[cut]
            found.append((span, cut, own - from_nearest_tick(own, span.grid) if self.snap else own))
        return found

    def rows(self, times: Integers) -> Integers:
        return np.concatenate([ticks_of(own, s.grid) + (s.row - s.first) for s, _, own in self.by_run(times)])


def time_rows(readings: Readings, options: ReadOptions, timing: Timing | None) -> None:
    """Puts the rows of a table that has no time one period apart."""
    if not (options.period or timing):
        raise BadInput(
            f"{readings.overall.origin} has no time column. Give the time between its rows, "
            "as in --period 1h, or name the column with --time-column."
        )
    step = _asked_period(options) or round(timing.period_s * SECOND if timing else 0)
    if not options.period:
        readings.overall.warn(f"no time column, so the rows count as {format_duration(step / SECOND)} apart.")
    start = round(timing.phase_s * SECOND) if timing and not readings.runs else 0
    for one in readings.series:
        one.times = start + one.times * step
    readings.runs = [Run(run.name, run.start * step, run.shift * step) for run in readings.runs]


def find_ticks(
    readings: Readings, series: list[Series], options: ReadOptions, timing: Timing | None, until: int
) -> Ticks:
    """A model's ticks, or those that the readings up to a time suggest."""
    log, period, times = readings.overall, _asked_period(options), all_times(series)
    follow_jitter = (period is None or readings.axis == "elapsed") and not options.snap
    runs = readings.runs or [Run("", 0, 0)]
    stamps = {
        run: times[cut] - run.shift
        for run, cut in zip(runs, cuts(runs, times), strict=True)
        if cut.stop > cut.start
    }
    if timing is None:
        if not (period := period or find_period(series, until)):
            raise BadInput(f"{log.origin} has readings at one time only. A history needs many.")
        run, own = next(iter(stamps.items()))
        phase = find_phase(own[: np.searchsorted(own, until - run.shift, "right")], period, follow_jitter)
        timing = Timing(period / SECOND, phase / SECOND, readings.zone)
    elif readings.axis != "rows" and period and period != round(timing.period_s * SECOND):
        raise BadInput(f"The model's period is {format_duration(timing.period_s)}. Leave out --period.")
    elif (
        usual := find_period([one for one in series if not one.standing]) or 0
    ) > 1.5 * timing.period_s * SECOND:
        log.warn(
            f"the readings are {format_duration(usual / SECOND)} apart and the model's period is "
            f"{format_duration(timing.period_s)}, so many ticks have none."
        )
    spans, row = [], 0
    for run, own in stamps.items():
        grid = _own_grid(own, timing, follow_jitter) if readings.runs else timing
        if not options.snap and just_misses_ticks(own, grid):
            log.warn(
                "some stamps come just after a tick, and so count for the next one, as they do on a device. "
                "If that is the jitter of a clock, --snap moves each to the nearest tick."
            )
        ends = own[[0, -1]]
        first, last = ticks_of(ends - options.snap * from_nearest_tick(ends, grid), grid).tolist()
        spans.append(Span(run, grid, first, last - first + 1, row))
        row += last - first + 1
    _require_grid_fits(log.origin, times, row, series, timing)
    return Ticks(timing, spans, options.snap)


def _asked_period(options: ReadOptions) -> int | None:
    return round(parse_duration(options.period) * SECOND) if options.period else None


def _own_grid(stamps: Integers, timing: Timing, follow_jitter: bool) -> Timing:
    """A run whose stamps are regular keeps them, even between the ticks of the others."""
    period, phase = round(timing.period_s * SECOND), round(timing.phase_s * SECOND)
    return timing._replace(phase_s=find_phase(stamps, period, follow_jitter, phase) / SECOND)


def _require_grid_fits(
    origin: str, times: Integers, length: int, series: list[Series], timing: Timing
) -> None:
    is_hollow = length > max(1_000_000, 100 * len(times)) and not any(one.standing for one in series)
    if is_hollow or length > limits.TICKS or length * len(series) > limits.CELLS:
        limit = (
            f"for only {len(times):,} stamps"
            if is_hollow
            else f"of {len(series)} channels; "
            f"the limits are {limits.TICKS:,} ticks and {limits.CELLS:,} samples"
        )
        start, end = np.datetime_as_string(times[[0, -1]].view("datetime64[us]"), "s")
        raise BadInput(
            f"{origin} runs from {start} to {end}, which at a period of "
            f"{format_duration(timing.period_s)} is {length:,} ticks {limit}. "
            "Narrow it with --start and --end, or give a longer --period."
        )
