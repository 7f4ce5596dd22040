"""What the linear model and the trees see. Each feature is a signal, so training and devices share it.

A forecast reads windows alone, so a bad reading ages out for good. An estimate reads running means, since
heat follows its causes with a lag. Every span is a number of ticks that follows from the period and from
the length of the history.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Flag, auto

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from edgethermo.config import section
from edgethermo.data.durations import DAY_S, format_duration
from edgethermo.filters import waves
from edgethermo.task import Goal, Task
from edgethermo_export import signals as sg
from edgethermo_export.program import Floats
from edgethermo_export.signals import Signal

Rows = NDArray[np.intp]

# About what a feature takes of a Cortex-M4's flash: to work it out once, and in each learner that reads it.
FEATURE_BYTES, TERM_BYTES = 130, 60
MAX_DAYS = 21
MAX_INPUT_WINDOW = 128
# In ticks. Enough to average out a sensor's steps.
NOISE_WINDOW = 12
# A running mean starts afresh once a gap has left it this share of its weight, after three time constants.
FORGOTTEN = math.exp(-3)


class FeatureOptions(BaseModel, frozen=True):
    window: int = Field(2048, ge=2, le=100_000)
    inputs: int = Field(12, ge=0, le=200)
    calendar: bool = True
    full: bool | None = None


class Kind(Flag):
    STEADY = auto()
    """Keeps its range from one season to the next."""
    LEVEL = auto()
    """May drift with the seasons, so validation decides whether it helps."""
    LAGGED = auto()
    """An input's running mean, which helps an estimate unless the heat follows within a tick."""
    WAVE = auto()
    """Gives a linear model the time of day. Not exact, so not for trees."""
    DATE = auto()
    """Gives trees the time of day and of the week."""
    NETWORK = auto()
    """What the thermal network says of a forecast, for a candidate of its own."""


@dataclass(frozen=True)
class FeatureGroup:
    """Features that are computed together, as one vector."""

    kind: Kind
    names: list[str]
    signal: Signal
    ticks: int | Sequence[int] = 0
    """The one horizon that they suit, or that each suits. Zero is any."""


@dataclass(frozen=True)
class Matrix:
    """Features as their distance from what is usual, so that a gap costs only those that it touches."""

    names: list[str]
    signal: Signal
    bounded: Signal
    """Within twice the furthest of the history, so that one wild value cannot carry a line off."""
    table: Floats
    columns: Rows
    """The history's values are these columns of the table."""
    memory: int
    """Ticks until they are as good as they get."""

    def at(self, rows: Rows) -> Floats:
        return self.table.take(rows, axis=0).take(self.columns, axis=1)


class Features:
    """Every feature for one column's goals, traced once over the task's history."""

    def __init__(self, task: Task, column: str) -> None:
        goals = [goal for goal in task.goals if goal.column == column]
        options, spans = section(task.config, "features", FeatureOptions), Spans(task)
        take = task.choices.within(f"{column}, {'forecasts' if goals[0].ticks else 'estimate'}").take
        inputs = take("inputs", lambda: _best_inputs(task, goals[0], options.inputs))
        if goals[0].ticks:
            self._groups = [*_for_forecasts(task, goals, inputs, spans), *_from_network(task, goals)]
            lean, self._memory = Kind.STEADY | Kind.WAVE | Kind.DATE, spans.reach
            origin = task.signals[column]
        else:
            rides = task.ambient in inputs and take("rides", lambda: _rides_on_ambient(task, column))
            ambient = task.ambient if rides else None
            self._groups = [*_for_estimates(task, inputs, ambient, spans)]
            lean, self._memory = Kind.STEADY, 3 * spans.time_constants[-1] + 1
            needed = take("needed", lambda: [n for n in inputs if _coverage(task, n, column) > 0.9])
            blind = sg.any_of(sg.isnan(sg.concat([task.signals[name] for name in needed or inputs[:1]])))
            origin = sg.where(blind, math.nan, task.signals[ambient] if ambient else 0)
        self.origin = origin
        """What a model adds to: the present reading for a forecast, the ambient or zero for an estimate.

        It is NaN while a channel is missing that no answer can do without.
        """
        self.sets = {None: [lean, ~Kind.NETWORK], False: [lean], True: [~Kind.NETWORK]}[options.full]
        """The sets of features for validation to choose between."""
        self._table = table = task.history.trace(sg.concat([origin, *(g.signal for g in self._groups)]))
        self.now: Floats = table[:, 0].copy()
        """The origin at each row."""
        sample = table[: task.train_rows : task.train_rows // 2000 + 1]
        usual = np.array([_median(feature) for feature in sample.T], np.float32)
        table -= usual
        table[np.isnan(table)] = 0
        reach = 2 * np.maximum(table.max(axis=0), -table.min(axis=0))
        ends = np.cumsum([1, *(group.signal.size for group in self._groups)])
        self._parts = []
        for group, own in zip(self._groups, map(np.arange, ends, ends[1:]), strict=True):
            signal = sg.fill(group.signal.reshape(-1) - sg.parameter(usual[own]), 0)
            most = sg.parameter(reach[own])
            self._parts.append((np.array(group.names), signal, sg.clip(signal, -most, most), own))

    def matrix(self, goal: Goal, kinds: Kind) -> Matrix:
        chosen = []
        for group, parts in zip(self._groups, self._parts, strict=True):
            suits = np.isin(group.ticks, (0, goal.ticks))
            if group.kind in kinds and suits.any():
                chosen.append(parts if suits.all() else [part[np.flatnonzero(suits)] for part in parts])
        names, signals, bounded, columns = zip(*chosen, strict=True)
        is_slow = Kind.STEADY in kinds if goal.ticks else Kind.LAGGED in kinds
        return Matrix(
            np.concatenate(names).tolist(),
            sg.concat(signals),
            sg.concat(bounded),
            self._table,
            np.concatenate(columns),
            self._memory * is_slow,
        )


class Spans:
    """How far back the features look, in ticks."""

    def __init__(self, task: Task) -> None:
        self.period_s, options = task.history.period_s, section(task.config, "features", FeatureOptions)
        train_rows, runs = task.choices.take(
            "rows and runs", lambda: (task.train_rows, len(task.history[: task.train_rows].starts))
        )
        # Nothing reaches from one run into the next.
        rows = train_rows // runs
        longest = max(min(options.window - 1, rows // 4), 1)
        history_days = rows * self.period_s / DAY_S
        self.day = round(DAY_S / self.period_s)
        self.hours = options.calendar and self.day >= 4 and history_days >= 3
        """Whether the history can show what the time of day means, and `weekdays` the day of the week."""
        self.weekdays = options.calendar and self.day >= 1 and history_days >= 28
        self.days = min(longest // self.day, MAX_DAYS) if options.calendar and self.day >= 1 else 0
        self.reach = min(longest, self.day if self.days and self.day >= 4 else 96)
        self.lags = _spread(self.reach, 1.5)
        self.time_constants = _spread(
            min(max(self.day // 2, 4), max(min(train_rows // 30, rows // 4), 1), 512), 2.5
        )

    def text(self, ticks: int) -> str:
        return format_duration(ticks * self.period_s)


def _for_forecasts(
    task: Task, goals: Sequence[Goal], inputs: list[str], spans: Spans
) -> Iterator[FeatureGroup]:
    column = goals[0].column
    now = task.signals[column]
    length = max(spans.reach, spans.days * spans.day) + 1
    past = sg.window(now, length)

    def ago(ticks: NDArray[np.int_]) -> Signal:
        return past[length - 1 - ticks]

    names = [f"{column} change over {spans.text(lag)}" for lag in spans.lags]
    changes = now - _across_gaps(now, past, spans.lags)
    yield FeatureGroup(Kind.STEADY, names, changes)
    yield FeatureGroup(Kind.LEVEL, [column], now)

    samples = ago(np.linspace(0, spans.reach, min(spans.reach, 24) + 1).round().astype(int))
    unrest = _mean(abs(samples[1:] - samples[:-1]))
    reach = spans.text(spans.reach)
    recent = [f"{column} above its {reach} mean", f"{column} unrest over {reach}"]
    summary = sg.concat([now - _mean(samples[:-1]), unrest])
    yield FeatureGroup(Kind.STEADY, recent, summary)

    if spans.days:
        # Row d is what happened d days ago: in the hours before this time of day, then up to each horizon.
        starts = spans.day * np.arange(1, spans.days + 1)[:, None]
        behind = [0, *dict.fromkeys(max(spans.day * hours // 24, 1) for hours in (1, 3, 6, 12))]
        offsets = np.array([*behind, *(-goal.ticks for goal in goals)])
        ends = starts + offsets
        known = (ends >= 0) & (ends < length)
        reached = sg.where(sg.number(known), ago(ends.clip(0, length - 1)), math.nan)
        # Against itself a day does not move, so the first column keeps its level, to compare with today's.
        moves = reached - ago(starts) * (offsets != 0)
        for label, days in _kinds_of_day(spans):
            means = _mean(moves[days])
            usual = sg.concat([means[0] - now, means[1:]])
            names = [f"{column} {label}, at this time"]
            names += [f"{column} {label}, {spans.text(ticks)} earlier" for ticks in behind[1:]]
            names += [f"{column} {label}, {spans.text(goal.ticks)} later" for goal in goals]
            yield FeatureGroup(Kind.STEADY, names, usual, np.maximum(-offsets, 0).tolist())

    if inputs:
        readings = sg.concat([task.signals[name] for name in inputs])
        lags = _spread(min(spans.reach, MAX_INPUT_WINDOW - 1), 3)
        earlier = _across_gaps(readings, sg.window(readings, lags[-1] + 1), lags)
        names = [f"{name} change over {spans.text(lag)}" for lag in lags for name in inputs]
        yield FeatureGroup(Kind.STEADY, names, readings - earlier)
        yield FeatureGroup(Kind.LEVEL, inputs, readings)
    if task.ambient in inputs:
        yield FeatureGroup(Kind.LEVEL, [f"{column} above {task.ambient}"], now - task.signals[task.ambient])
    if load := _load_squared(task, inputs):
        yield FeatureGroup(Kind.LEVEL, ["load squared"], load[0])

    for goal in goals if task.plans else ():
        yield from _from_plans(task, goal, spans)
    yield from _calendar(spans)
    if spans.hours:
        # A rise in the morning carries on, where the same rise in the afternoon turns.
        swayed = [*(f"{column} change over {spans.text(lag)}" for lag in spans.lags[::2]), *recent]
        names = [f"{name} by time of day" for name in swayed for _ in range(4)]
        yield FeatureGroup(Kind.WAVE, names, sg.concat([changes[::2], summary]).reshape(-1, 1) * waves(2))


def _from_network(task: Task, goals: Sequence[Goal]) -> Iterator[FeatureGroup]:
    column, now = goals[0].column, task.signals[goals[0].column]
    if network := task.networks.get(column):
        surplus = now - network.estimate(column)
        rise = now - task.signals[task.ambient] if task.ambient else now
        # The surplus itself always dies away on the rows that the network was fitted to, but not in service.
        noise, name = surplus - _mean(sg.window(surplus, NOISE_WINDOW)), f"{column} gaining on the network"
        yield FeatureGroup(
            Kind.NETWORK, [name, f"{column} rise", "load"], sg.concat([noise, rise, network.load()])
        )
        names = ["heating at this load", name]
        for goal in goals:
            heating = network.heating(column, goal.ticks, task.plans)[0]
            gaining = surplus - sg.lag(surplus, goal.ticks)
            yield FeatureGroup(Kind.NETWORK, names, sg.concat([heating, gaining]), goal.ticks)


def plan_leads(ticks: int) -> list[int]:
    """The ticks ahead at which a forecast over this horizon reads a plan."""
    return [ticks + 1 - back for back in _spread(ticks, 1.5)]


def _from_plans(task: Task, goal: Goal, spans: Spans) -> Iterator[FeatureGroup]:
    """How each planned cause is to differ, on the way to the horizon, from what it was on the way to now."""
    leads = plan_leads(goal.ticks)
    causes = {
        name: (sg.concat([plan[lead] for lead in leads]), task.signals[name])
        for name, plan in task.plans.items()
    }
    if phases := [causes[name] for name in task.load if name in causes]:
        planned, now = (
            sum((each * each for each in part[1:]), part[0] * part[0]) for part in zip(*phases, strict=True)
        )
        causes = {name: own for name, own in causes.items() if name not in task.load or len(phases) == 1}
        causes["load squared"] = planned, now
    for name, (planned, now) in causes.items():
        names = [f"{name} planned in {spans.text(lead)}" for lead in leads]
        yield FeatureGroup(Kind.STEADY, names, planned - now, goal.ticks)
        if lags := [goal.ticks - lead for lead in leads[1:]]:
            past = _across_gaps(now, sg.window(now, lags[-1] + 1), lags)
            yield FeatureGroup(
                Kind.STEADY, [f"{name} change over {spans.text(lag)}" for lag in lags], now - past, goal.ticks
            )


def _for_estimates(
    task: Task, inputs: list[str], ambient: str | None, spans: Spans
) -> Iterator[FeatureGroup]:
    """An `ambient` is the origin, so only its recent changes count here: its level drifts with the season."""
    causes = {name: task.signals[name] for name in inputs}
    causes |= dict(zip(["load squared"], _load_squared(task, inputs), strict=False))
    if not task.is_load_named:
        # Losses grow with the square of a current, and any input may be one.
        others = [name for name in inputs if name not in (task.ambient, *task.load)]
        causes |= {f"{name} squared": causes[name] * causes[name] for name in others}
    readings = sg.concat(list(causes.values()))
    means = _running_means(readings, spans.time_constants)
    names = [f"{name} mean over {spans.text(ticks)}" for ticks in spans.time_constants for name in causes]
    if ambient:
        level = sg.where(sg.number(np.array([name == ambient for name in causes])), readings, 0)
        readings, means = readings - level, means - level
    yield FeatureGroup(Kind.STEADY, list(causes), readings)
    yield FeatureGroup(Kind.LAGGED, names, means)
    yield from _calendar(spans)


def _rides_on_ambient(task: Task, column: str) -> bool:
    """Whether the rise above ambient is steadier than the temperature. A regulated one's is not."""
    training = task.trusted[: task.train_rows]
    units = {channel.unit for channel in training.channels if channel.name in (column, task.ambient)}
    readings = training.column(column)
    rises = readings - training.column(task.ambient or column)
    known = np.isfinite(rises)
    return bool(len(units - {None}) < 2 and known.any() and rises[known].std() < readings[known].std())


def _calendar(spans: Spans) -> Iterator[FeatureGroup]:
    weekday = sg.floor(sg.clock() / DAY_S)
    if spans.hours:
        yield FeatureGroup(Kind.DATE, ["time of day"], sg.clock() - weekday * DAY_S)
        yield FeatureGroup(Kind.WAVE, ["time of day"] * 8, waves(4))
    if spans.weekdays:
        yield FeatureGroup(Kind.DATE, ["day of the week"], weekday)


def _kinds_of_day(spans: Spans) -> Iterator[tuple[str, slice]]:
    yield "yesterday", slice(1)
    for days in dict.fromkeys((min(spans.days, 7), spans.days)):
        if days > 1:
            yield f"over the last {days} days", slice(days)
    if spans.days >= 7:
        yield "on this weekday", slice(6, None, 7)


def _load_squared(task: Task, inputs: list[str]) -> list[Signal]:
    """The mean square of the phases, if they are all among the inputs."""
    if not task.load or not set(task.load) <= set(inputs):
        return []
    phases = sg.concat([task.signals[name] for name in task.load])
    return [sg.total(phases * phases) / len(task.load)]


def _across_gaps(now: Signal, past: Signal, lags: Sequence[int]) -> Signal:
    """The values at these lags, on a new leading axis. One that fell in a gap takes the next newer one."""
    values = [now]
    for lag in lags:
        values.append(sg.fill(past[-1 - lag], values[-1]))
    return sg.concat(values[1:]).reshape(len(lags), *now.shape)


def _mean(values: Signal) -> Signal:
    """Over the leading axis, of those that are not missing."""
    if values.shape[0] == 1:
        return values[0]
    return sg.total(sg.fill(values, 0)) / sg.total(sg.number(~sg.isnan(values)))


def _running_means(readings: Signal, time_constants: Sequence[int]) -> Signal:
    """`[time constants, readings]`, each over the readings that exist, the older weighing less."""
    share = -np.expm1(-1 / np.array(time_constants))[:, None]
    shape = (len(time_constants), readings.size)
    missing = sg.isnan(readings)
    old_weight, old_mean = sg.Feedback(np.zeros(shape)), sg.Feedback(np.zeros(shape))
    faded = old_weight * (1 - share)
    weight = old_weight.feed(sg.where(missing, sg.where(faded < FORGOTTEN, 0, faded), faded + share))
    mean = sg.where(missing, old_mean, old_mean + (readings - old_mean) * (share / weight))
    # A mean of zeros would sink into the subnormal numbers, which some processors flush and others keep.
    return sg.where(weight > 0, old_mean.feed(sg.where(abs(mean) < 1e-20, 0, mean)), math.nan)


def _best_inputs(task: Task, goal: Goal, limit: int) -> list[str]:
    """At most `limit` channels, in their own order. The load and the ambient come first."""
    others = [name for name in task.signals if name != goal.column]
    # A sensor that died before validation would leave the device flagged for good. A minor one may have died
    # into a code or a frozen value. A load or an ambient is needed even so.
    minor = task.history.with_role("input")
    checked = {name: (task.trusted if name in minor else task.history).column(name) for name in others}
    others = [name for name in others if np.isfinite(checked[name][task.train_rows :]).any()] or others
    training = task.trusted[: task.train_rows]
    truth = training.column(goal.column)

    def worth(name: str) -> float:
        reading = training.column(name)
        likeness = _likeness(reading, truth) + _likeness(np.diff(reading), np.diff(truth))
        return (
            math.inf
            if name in (*task.load, task.ambient, *task.history.with_role("cooling", "speed"))
            else likeness * _coverage(task, name, goal.column)
        )

    best = sorted(others, key=worth, reverse=True)[: limit if goal.ticks else max(limit, 1)]
    return [name for name in others if name in best]


def _coverage(task: Task, name: str, column: str) -> float:
    """The share of the training rows with `column` that have this channel too."""
    training = task.history[: task.train_rows]
    return float(np.isfinite(training.column(name))[np.isfinite(training.column(column))].mean())


def _likeness(first: Floats, second: Floats) -> float:
    """The size of Pearson's correlation, and zero where it is undefined."""
    pairs = np.array([first, second], float)[:, np.isfinite(first) & np.isfinite(second)]
    return abs(float(np.corrcoef(pairs)[0, 1])) if pairs.size and np.ptp(pairs, axis=1).all() else 0.0


def _median(values: Floats) -> float:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) else 0.0


def _spread(last: int, ratio: float) -> list[int]:
    """Whole numbers from 1 to `last`, each about `ratio` times the one before."""
    count = math.ceil(math.log(last) / math.log(ratio)) + 1
    return sorted({round(value) for value in np.geomspace(1, last, count)})
