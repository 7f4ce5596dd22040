"""Lets what a model has learnt fade as its inputs leave what it has seen, and the network take over."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgethermo.filters import smoothed
from edgethermo.monitor.screening import Screening
from edgethermo.task import Goal
from edgethermo.thermal.estimator import Estimator
from edgethermo_export.program import Floats
from edgethermo_export.signals import (
    Feedback,
    Signal,
    channel,
    clip,
    concat,
    fill,
    lag,
    largest,
    maximum,
    number,
    where,
)

# The anchor has taken over once the load is this far above the highest that training saw.
LOAD_FADE = 0.1
# The doubt, as a share of the heating still to come, and of an estimate's excess over the hottest reading.
FORECAST_DOUBT, ESTIMATE_DOUBT = 0.12, 0.2


class Faded(NamedTuple):
    value: Signal
    doubt: Signal
    """How much further the truth may be from it than it is in ordinary hours."""
    overload: Signal
    """The heating that a load above the usual is to bring, for a forecast with no reading to start from."""


def fade(
    screening: Screening,
    goal: Goal,
    learnt: Signal,
    network: Estimator | None,
    inputs: Sequence[str],
    said: Floats,
) -> Faded:
    """`inputs` are the channels that an estimate reads, and `said` is the model's answer at each row."""
    if goal.ticks:
        return _forecast(screening, goal, learnt, network, said)
    if network is None:
        return Faded(learnt, number(0), number(0))
    simple, values = network.estimate(goal.column), network.fitted.values[goal.column]
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    excess = fill(maximum(maximum(simple - high, low - simple), 0), 0)
    weight = maximum(clip(excess * (4 / max(high - low, 1)), 0, 1), _overload(network, network.load()))
    doubt = ESTIMATE_DOUBT * excess
    # An input that has left its range, as a speed does at a stop, says nothing that training has checked.
    if others := [name for name in inputs if name not in network.channels]:
        strange, missed = _far_out(screening, others), np.abs(values - screening.trusted.column(goal.column))
        weight, doubt = maximum(weight, strange), doubt + strange * float(np.nanquantile(missed, 0.9))
    if not screening.load:
        doubt += _far_out(screening, network.channels) * (ESTIMATE_DOUBT * (high - low))
    return Faded(learnt + fill(weight * (simple - learnt), 0), doubt, number(0))


def _far_out(screening: Screening, names: Sequence[str]) -> Signal:
    """From 0 to 1 as any of these channels goes from a quarter to three quarters of its range beyond it."""
    limits = screening.sensors.limits
    if not (names := [name for name in names if limits[name].usual_low < limits[name].usual_high]):
        return number(0)
    low, high = np.array([(limits[name].usual_low, limits[name].usual_high) for name in names]).T
    widths = abs(concat([screening.signals[name] for name in names]) - (low + high) / 2) * (1 / (high - low))
    return clip(2 * largest(fill(widths, 0)) - 1.5, 0, 1)


def _forecast(
    screening: Screening, goal: Goal, learnt: Signal, network: Estimator | None, said: Floats
) -> Faded:
    now, readings = screening.signals[goal.column], screening.trusted.column(goal.column).astype(float)
    low, coolest, hottest, high = np.nanquantile(readings, [0, 0.005, 0.995, 1])
    width = max(high - low, 1)
    strange = fill(clip(maximum(now - hottest, coolest - now) * (20 / width), 0, 1), 0)
    beyond = fill(maximum(now - high, low - now) * (1 / width), 0)
    overload = heating = number(0)
    if network and screening.load:
        change, load = network.heating(goal.column, goal.ticks, screening.plans)
        overload = _overload(network, load)
        heating = fill(overload * maximum(change, 0), 0)
        change = change * _borne_out(
            screening, now, network.estimate(goal.column), maximum(strange, overload)
        )
    else:
        change = _trend(screening, goal, now)
    simple = now + fill(change, 0)
    # Validation speaks for the model near its range, and far from that range nothing does.
    size, helped = _first_evidence(screening, goal, said)
    first = concat([size, helped * clip(1 - 4 * beyond, 0, 1)])
    helps = _still_helps(goal, now, learnt, simple, strange, first) * clip(2 - 2 * beyond, 0, 1)
    weight = maximum(overload, strange * (1 - helps))
    return Faded(learnt + fill(weight * (simple - learnt), 0), FORECAST_DOUBT * heating, heating)


def _overload(network: Estimator, load: Signal) -> Signal:
    if not (highest := network.network.highest_load):
        return number(0)
    return fill(clip((load * (1 / highest) - 1) * (1 / LOAD_FADE), 0, 1), 0)


def _slope_ticks(screening: Screening) -> float:
    """Half an hour, or less where an asset is fast enough to be sampled fast."""
    return min(1800 / screening.history.period_s, 30)


def _movement(screening: Screening, value: Signal) -> Signal:
    """How far a value is ahead of its running mean, which is its recent slope times a constant."""
    return value - smoothed(value, max(_slope_ticks(screening), 1))


def _trend(screening: Screening, goal: Goal, now: Signal) -> Signal:
    """As much of the recent movement as carried on in the warmer half of training. It never turns back."""
    readings = screening.trusted.column(goal.column).astype(float)
    moved = screening.trusted.trace(_movement(screening, channel(goal.column))).astype(float)
    later = screening.trusted.ahead(goal.column, goal.ticks) - readings
    rows = np.isfinite(moved + later) & (readings >= np.nanmedian(readings))
    carried = float(moved[rows] @ later[rows] / (moved[rows] @ moved[rows] + 1e-9))
    return 0.7 * carried * _movement(screening, now) if carried > 0 else number(0)


def _borne_out(screening: Screening, now: Signal, estimate: Signal, strange: Signal) -> Signal:
    """The share of the heat balance's movements that the asset has lately made, outside the usual range.

    Out there a fan may start. If the two do not move together at all, the share is zero.
    """
    ticks = max(_slope_ticks(screening), 1)
    said, seen = _movement(screening, estimate), _movement(screening, now)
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
