"""Lets what a model has learnt fade as its inputs leave what it has seen, and its anchor take over."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgethermo import physics
from edgethermo.data.durations import DAY_S
from edgethermo.models.learners.features import waves
from edgethermo.monitor.anchors import Anchor, Heat
from edgethermo.monitor.screening import Screening
from edgethermo.task import Goal
from edgethermo_export.program import Floats
from edgethermo_export.signals import (
    Feedback,
    Signal,
    clip,
    concat,
    fill,
    lag,
    largest,
    maximum,
    number,
    total,
    where,
)

# The anchor has taken over once the load is this far above the highest that training saw.
LOAD_FADE = 0.1
# No history shows an overload, and too low an answer costs more than too high a one.
CAUTION = 0.05
# The doubt, as a share of the heating still to come, and of an estimate's excess over the hottest reading.
FORECAST_DOUBT, ESTIMATE_DOUBT = 0.12, 0.2


class Faded(NamedTuple):
    value: Signal
    doubt: Signal
    """How much further the truth may be from it than it is in ordinary hours."""
    overload: Signal
    """The heating that a load above the usual is to bring, for a forecast with no reading to start from."""


def fade(
    screening: Screening, goal: Goal, learnt: Signal, anchor: Anchor, inputs: Sequence[str], said: Floats
) -> Faded:
    """`inputs` are the channels that an estimate reads, and `said` is the model's answer at each row."""
    if goal.ticks:
        return _forecast(screening, goal, learnt, anchor.heat, said)
    readings = screening.trusted.column(goal.column)
    if anchor.estimate is None or anchor.plainest is None:
        return Faded(learnt, number(0), number(0))
    simple, plainest = anchor.estimate.signal, anchor.plainest
    low, high = float(np.nanmin(anchor.estimate.values)), float(np.nanmax(anchor.estimate.values))
    excess = fill(maximum(maximum(simple - high, low - simple), 0), 0)
    weight = clip(excess * (4 / max(high - low, 1)), 0, 1)
    if heat := anchor.heat:
        weight = maximum(weight, _overload(heat, heat.wiring.drive(screening.signals).load))
    value, doubt = learnt + fill(weight * (simple - learnt), 0), ESTIMATE_DOUBT * excess
    # An input that has left its range, as a speed does at a stop, says nothing that training has checked.
    strange = _far_out(screening, [name for name in inputs if name not in plainest.inputs])
    doubt += strange * float(np.nanquantile(np.abs(plainest.values - readings), 0.9))
    if heat is None:
        doubt += _far_out(screening, plainest.inputs) * (ESTIMATE_DOUBT * (high - low))
    return Faded(value + fill(strange * (plainest.signal - value), 0), doubt, number(0))


def _far_out(screening: Screening, names: Sequence[str]) -> Signal:
    """From 0 to 1 as any of these channels goes from a quarter to three quarters of its range beyond it."""
    limits = screening.sensors.limits
    if not (names := [name for name in names if limits[name].usual_low < limits[name].usual_high]):
        return number(0)
    low, high = np.array([(limits[name].usual_low, limits[name].usual_high) for name in names]).T
    widths = abs(concat([screening.signals[name] for name in names]) - (low + high) / 2) * (1 / (high - low))
    return clip(2 * largest(fill(widths, 0)) - 1.5, 0, 1)


def heating_ahead(screening: Screening, goal: Goal, heat: Heat) -> tuple[Signal, Signal]:
    """How far the heat balance moves over the horizon, and the load that does it: as planned, or as now."""
    balance, period_s, signals = heat.balance, screening.history.period_s, screening.signals
    plans = {
        name: {at: fill(each, signals[name]) for at, each in own.items()}
        for name, own in screening.plans.items()
    }
    lag_ticks = balance.time_constant_minutes * 60 / period_s
    if (ambient := heat.wiring.ambient) and ambient not in plans:
        # The air counts most towards the end of the horizon, as the earlier hours have faded by then.
        leads = np.arange(1, goal.ticks + 1)
        lead = round(np.average(leads, weights=np.exp((leads - goal.ticks) / lag_ticks)))
        signals = {**signals, ambient: signals[ambient] + _daily_change(screening, ambient, lead)}
    drive = heat.wiring.drive_ahead(signals, plans, goal.ticks, lag_ticks)
    # A lagging thermometer will read a weighted mean of the temperatures on the way.
    kept = math.exp(-period_s / 60 / balance.sensor_lag_minutes) if balance.sensor_lag_minutes else 0.0
    weights = kept ** np.arange(goal.ticks)[::-1]
    minutes = float(np.average(np.arange(1, goal.ticks + 1), weights=weights)) * period_s / 60
    return (1 - kept**goal.ticks) * (balance.forecast(heat.inner, drive, minutes) - heat.estimate), drive.load


def _daily_change(screening: Screening, name: str, ticks: int) -> Signal:
    """How a channel usually changes over these ticks at this time of day, given three days of history."""
    trusted = screening.trusted
    changes = trusted.ahead(name, ticks) - trusted.column(name)
    rows = np.isfinite(changes)
    if rows.sum() * trusted.period_s < 3 * DAY_S or trusted.period_s > DAY_S / 6:
        return number(0)
    angles = 2 * np.pi * (trusted.clock[rows, None] / DAY_S) * [1, 2]
    design = np.column_stack([np.sin(angles), np.cos(angles)])
    weights = np.linalg.solve(design.T @ design + 0.01 * len(design) * np.eye(4), design.T @ changes[rows])
    return total(waves(2) * weights)


def _forecast(screening: Screening, goal: Goal, learnt: Signal, heat: Heat | None, said: Floats) -> Faded:
    now, readings = screening.signals[goal.column], screening.trusted.column(goal.column).astype(float)
    low, coolest, hottest, high = np.nanquantile(readings, [0, 0.005, 0.995, 1])
    width = max(high - low, 1)
    strange = fill(clip(maximum(now - hottest, coolest - now) * (20 / width), 0, 1), 0)
    beyond = fill(maximum(now - high, low - now) * (1 / width), 0)
    overload = heating = number(0)
    if heat:
        change, load = heating_ahead(screening, goal, heat)
        overload = _overload(heat, load)
        heating = fill(overload * maximum(change, 0), 0)
        change = (change + CAUTION * heating) * _borne_out(screening, now, heat, maximum(strange, overload))
    else:
        change = _trend(screening, goal, now)
    simple = now + fill(change, 0)
    # Validation speaks for the model near its range, and far from that range nothing does.
    size, helped = _first_evidence(screening, goal, said)
    first = concat([size, helped * clip(1 - 4 * beyond, 0, 1)])
    helps = _still_helps(goal, now, learnt, simple, strange, first) * clip(2 - 2 * beyond, 0, 1)
    weight = maximum(overload, strange * (1 - helps))
    return Faded(learnt + fill(weight * (simple - learnt), 0), FORECAST_DOUBT * heating, heating)


def _overload(heat: Heat, load: Signal) -> Signal:
    return fill(clip((load / heat.highest_load - 1) * (1 / LOAD_FADE), 0, 1), 0)


def _slope_ticks(screening: Screening) -> float:
    """Half an hour, or less where an asset is fast enough to be sampled fast."""
    return min(1800 / screening.history.period_s, 30)


def _movement(screening: Screening, value: physics.Series) -> physics.Series:
    """How far a value is ahead of its running mean, which is its recent slope times a constant."""
    period_s = screening.history.period_s
    return value - physics.relax(value, max(_slope_ticks(screening), 1) * period_s / 60, period_s)


def _trend(screening: Screening, goal: Goal, now: Signal) -> Signal:
    """As much of the recent movement as carried on in the warmer half of training. It never turns back."""
    readings = screening.trusted.column(goal.column).astype(float)
    moved, later = _movement(screening, readings), screening.trusted.ahead(goal.column, goal.ticks) - readings
    rows = np.isfinite(moved + later) & (readings >= np.nanmedian(readings))
    carried = float(moved[rows] @ later[rows] / (moved[rows] @ moved[rows] + 1e-9))
    return 0.7 * carried * _movement(screening, now) if carried > 0 else number(0)


def _borne_out(screening: Screening, now: Signal, heat: Heat, strange: Signal) -> Signal:
    """The share of the heat balance's movements that the asset has lately made, outside the usual range.

    Out there a fan may start. If the two do not move together at all, the share is zero.
    """
    ticks = max(_slope_ticks(screening), 1)
    said, seen = _movement(screening, heat.estimate), _movement(screening, now)
    products = _faded_sum(concat([said * said, said * seen, seen * seen]) * strange, 1 / (48 * ticks))
    # Until there is evidence, it is as if they had moved together by a degree for an hour.
    sums = products + 2 * ticks
    agreement = sums[1] * sums[1] / (sums[0] * sums[2])
    return clip(sums[1] / sums[0], 0, 1) * clip((agreement - 0.45) * (1 / 0.4), 0, 1)


def _first_evidence(screening: Screening, goal: Goal, said: Floats) -> tuple[float, float]:
    """For `_still_helps`: as much as one horizon of validation's hottest and coolest readings would give."""
    now = screening.trusted.column(goal.column)
    moves = np.array([said - now, screening.trusted.ahead(goal.column, goal.ticks) - now, now], float)
    predicted, real, level = moves[:, screening.train_rows :][
        :, np.isfinite(moves[:, screening.train_rows :]).all(axis=0)
    ]
    if not len(level):
        return 0.0, 0.0
    low, high = np.quantile(level, [0.05, 0.95])
    rows = (level <= low) | (level >= high)
    return goal.ticks * float(np.mean(predicted[rows] ** 2)), goal.ticks * float(
        np.mean((predicted * real)[rows])
    )


def _still_helps(
    goal: Goal, now: Signal, learnt: Signal, simple: Signal, strange: Signal, first: Signal
) -> Signal:
    """Whether the model's departures from the anchor come true at unusual temperatures, from 0 to 1.

    In a season that is merely warmer than any in training, the model keeps its place.
    """
    due = lag(concat([(learnt - simple) * strange, simple, strange]), goal.ticks)
    evidence = concat([due[0] * due[0], due[0] * (now - due[1]) * due[2]])
    sums = _faded_sum(evidence, fill(due[2], 0) * (1 / (20 * goal.ticks + 50))) + first
    return clip(1.4 * sums[1] / (sums[0] + 0.01), 0, 1)


def _faded_sum(values: Signal, forgetting: Signal | float) -> Signal:
    """A running sum that stands still while values are missing."""
    before = Feedback(np.zeros(values.shape))
    faded = before - before * forgetting + values
    # A sum of zeros would sink into the subnormal numbers, which some processors flush and others keep.
    return before.feed(fill(where(abs(faded) < 1e-20, 0, faded), before))
