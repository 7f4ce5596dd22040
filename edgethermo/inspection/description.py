"""What an engineer should know about some data before training on it."""

import re
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from edgethermo.data.changes.means import mean_over_time
from edgethermo.data.changes.rule import learn
from edgethermo.data.changes.silences import heard
from edgethermo.data.history import History
from edgethermo.data.names import stem
from edgethermo.data.options import Data, ReadOptions
from edgethermo.data.parts import Wanted
from edgethermo.data.readings import Readings, read_readings
from edgethermo.data.runs import Run, cuts
from edgethermo.data.sampling import prepare, sample, sample_points
from edgethermo.data.series import Series, all_times
from edgethermo.data.table import Mask
from edgethermo.data.threads import each
from edgethermo.data.ticks import find_ticks
from edgethermo.data.time.order import StartsOver
from edgethermo.data.units import is_temperature
from edgethermo.monitor.limits import frozen_rows, learn_limits
from edgethermo_export.program import Floats
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.stepping.clock import Clock

ALIKE = 0.98
"""The correlation from which two channels look like copies."""
_LISTED = 10
_BLOCK = 128
"""Channels to correlate at once, which bounds the memory for a wide table."""
_TEMPERATURE = re.compile(r"(?i:temp|oil(?!.*level)|winding|hot.?spot|ambient)|温度|^[OWA]?TI?(?![A-Za-z])")
_STATISTIC = re.compile(r"(min|max|ave|avg|mean|average|minimum|maximum)$|^(min|max|avg|mean)", re.IGNORECASE)
_DEFAULTS = ReadOptions()


@dataclass(frozen=True)
class Stretch:
    start: str
    end: str
    ticks: int


@dataclass(frozen=True)
class StretchSummary:
    count: int = 0
    ticks: int = 0
    longest: list[Stretch] = field(default_factory=list)


@dataclass
class ChannelDescription:
    """The first five are over the readings before resampling, in the file's unit."""

    count: int
    min: float | None
    mean: float | None
    max: float | None
    unit: str | None
    is_temperature: bool
    """By its unit, or else by its name."""
    sentinels: dict[str, int]
    change_only: bool = False
    """Each value then stands until the next, for `stands_s` at most, and the mean is weighted by time."""
    stands_s: float | None = None
    missing_ticks: int | None = None
    frozen: StretchSummary = field(default_factory=StretchSummary)
    implausible: StretchSummary = field(default_factory=StretchSummary)


@dataclass(frozen=True)
class Copies:
    channels: list[str]
    reason: str


@dataclass(frozen=True)
class RunDescription:
    name: str
    ticks: int
    start: str | None = None
    end: str | None = None


@dataclass
class Description:
    """Times are ISO 8601. Without a time column or a period, they and the period are None."""

    sources: list[dict[str, str]]
    channels: dict[str, ChannelDescription]
    warnings: list[str]
    start: str | None = None
    end: str | None = None
    period_s: float | None = None
    zone: str | None = None
    ticks: int | None = None
    runs: list[RunDescription] = field(default_factory=list)
    run_column: str | None = None
    repeated_stamps: int = 0
    gaps: StretchSummary = field(default_factory=StretchSummary)
    """Ticks at which no channel has a reading."""
    copies: list[Copies] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {"kind": "data", **asdict(self)}


def describe(sources: Data, options: ReadOptions = _DEFAULTS) -> Description:
    """How files or data frames are read, and their period, gaps, doubtful stretches and copies."""
    try:
        readings = read_readings(sources, options, Wanted())
    except StartsOver as fault:
        if options.run_column or not fault.run_column:
            raise
        described = describe(sources, options.model_copy(update={"run_column": fault.run_column}))
        described.warnings.insert(0, f"{fault} It is read so here.")
        return described
    series = [one for one in readings.series if not np.isnan(one.values).all()]
    if not series:
        raise BadInput(f"{readings.overall.origin} has no readings: every cell is empty, missing or bad.")
    description = Description(
        sources=[{"name": log.origin, **log.facts} for log in readings.logs],
        channels={one.name: _channel(one, readings) for one in readings.series},
        warnings=readings.warnings,
        run_column=options.run_column,
    )
    if readings.axis != "rows":
        runs = readings.runs or [Run("", 0, 0)]
        present = [
            times[cut][[0, -1]] - run.shift
            for times in (one.times[~np.isnan(one.values)] for one in series)
            for run, cut in zip(runs, cuts(runs, times), strict=True)
            if cut.stop > cut.start
        ]
        description.start, description.end = (
            readings.stamp(int(t)) for t in (np.min(present), np.max(present))
        )
        description.zone = readings.zone
        description.repeated_stamps = max(int(np.count_nonzero(np.diff(one.times) == 0)) for one in series)
    if readings.axis == "rows" and not options.period:
        description.warnings.append(
            "There is no time column. To train on it as a history, give its --period."
        )
        description.runs = [
            RunDescription(run.name, cut.stop - cut.start)
            for run, cut in zip(readings.runs, cuts(readings.runs, all_times(series)), strict=False)
        ]
        points = sample_points(series)
        description.copies = _copies(points.names, points.samples)
    else:
        prepare(readings, options)
        until = max(int(one.times[-1]) for one in series)
        ticks = find_ticks(readings, series, options, None, until)
        series = learn(series, readings.series, ticks, until)
        alive = heard(readings.series if any(one.standing for one in series) else [])
        for one, channel in ((one, description.channels[one.name]) for one in series):
            if one.standing:
                channel.change_only, channel.stands_s = True, one.standing.stands_s
                channel.mean = mean_over_time(one, alive, ticks)
        _describe_ticks(description, sample(readings, series, ticks))
        description.warnings = readings.warnings
    return description


def _channel(one: Series, readings: Readings) -> ChannelDescription:
    values = one.values[~np.isnan(one.values)]
    low, mean, high = (float(of(values)) if len(values) else None for of in (np.min, np.mean, np.max))
    hot = is_temperature(one.unit) if one.unit else bool(_TEMPERATURE.search(one.name))
    sentinels = {f"{code:g}": count for code, count in readings.sentinels.get(one.name, {}).items()}
    return ChannelDescription(len(values), low, mean, high, one.unit, hot, sentinels)


def _describe_ticks(description: Description, history: History) -> None:
    assert history.timing is not None
    clock = Clock(history.timing)

    def stretches(flags: Mask) -> StretchSummary:
        starts, stops = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).T
        ticks, firsts, lasts = stops - starts, history.times[starts], history.times[stops - 1]
        longest = [
            Stretch(clock.stamp(firsts[at]), clock.stamp(lasts[at]), int(ticks[at]))
            for at in np.argsort(-ticks, kind="stable")[:_LISTED]
        ]
        return StretchSummary(len(starts), int(np.count_nonzero(flags)), longest)

    description.period_s, description.ticks = history.timing.period_s, len(history)
    if not description.start:
        description.start, description.end = map(clock.stamp, (history.times.min(), history.times.max()))
    description.runs = [
        RunDescription(name, rows.stop - rows.start, *map(clock.stamp, history.times[rows][[0, -1]]))
        for (name, _), rows in zip(history.runs, history.spans, strict=False)
    ]
    description.gaps = stretches(np.asarray(np.isnan(history.samples).all(axis=1)))

    def check(at: int) -> None:
        channel = description.channels[history.names[at]]
        values = np.ascontiguousarray(history.samples[:, at])
        limits = learn_limits(values, clock.period_s, temperature=channel.is_temperature)
        channel.missing_ticks = int(np.isnan(values).sum())
        if not channel.change_only:
            channel.frozen = stretches(frozen_rows(values, limits))
        # The usual range is what is left once wild readings and drops to zero are set aside.
        channel.implausible = stretches((values < limits.usual_low) | (values > limits.usual_high))

    each(check, range(len(history.names)), len(history))
    description.copies = _copies(history.names, history.samples)


def _copies(names: list[str], samples: Floats) -> list[Copies]:
    """Groups that move as one, or are statistics of one signal."""
    rows = samples[:: samples.size // 5_000_000 + 1]
    correlation = np.zeros((len(names), len(names)), np.float32)
    for start in range(0, len(names), _BLOCK):
        own, later = slice(start, start + _BLOCK), slice(start, None)
        correlation[own, later] = np.abs(_correlation(rows[:, own], rows[:, later]))
        correlation[later, own] = correlation[own, later].T
    _, groups = connected_components(csr_array(correlation >= ALIKE), directed=False)
    found = []
    for group in np.flatnonzero(np.bincount(groups) > 1):
        members = np.flatnonzero(groups == group)
        weakest = correlation[np.ix_(members, members)].min()
        found.append(
            Copies(
                [names[at] for at in members],
                f"correlation of {np.floor(weakest * 1e3 + 1e-6) / 1e3:g} or more",
            )
        )
    statistics: dict[str, list[str]] = {}
    for name in names:
        statistics.setdefault(_STATISTIC.sub("", stem(name)), []).append(name)
    related = [group for group in statistics.values() if len(set(map(stem, group))) > 1]
    said = [set(copies.channels) for copies in found]
    return found + [Copies(group, "statistics of one signal") for group in related if set(group) not in said]


def _correlation(left: Floats, right: Floats) -> np.ndarray:
    """Of each pair, over the rows that have both. Zero where those are few or one is constant."""
    (x, has_x), (y, has_y) = _centred(left), _centred(right)
    counts, sum_x, sum_y = has_x.T @ has_y, x.T @ has_y, has_x.T @ y
    with np.errstate(all="ignore"):
        spread_x, spread_y = (x**2).T @ has_y - sum_x**2 / counts, has_x.T @ y**2 - sum_y**2 / counts
        correlation = (x.T @ y - sum_x * sum_y / counts) / np.sqrt(spread_x * spread_y)
    return np.where((counts >= 20) & (np.minimum(spread_x, spread_y) > 1e-9 * counts), correlation, 0)


def _centred(samples: Floats) -> tuple[np.ndarray, np.ndarray]:
    present, values = (~np.isnan(samples)).astype(np.float64), np.nan_to_num(samples).astype(np.float64)
    return (values - values.sum(axis=0) / np.maximum(present.sum(axis=0), 1)) * present, present
