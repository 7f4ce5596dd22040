"""Lets what a model has learnt fade as its inputs leave what it has seen, and the network take over."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgethermo.filters import smoothed
from edgethermo.monitor.screening import Screening
from edgethermo.task import Goal
from edgethermo.thermal.estimator import Estimator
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

# The network has taken over once the load is this share above the highest that training saw.
LOAD_FADE = 0.1
# It has taken over an estimate once its own is this share of its range beyond it.
ESTIMATE_FADE = 0.25
# Degrees that a forecast gives way for each degree that its reading is out of range. More amplifies noise.
STEEPEST_FADE = 6
# The doubt, as a share of the heating still to come, and of an estimate's excess over the hottest reading.
FORECAST_DOUBT, ESTIMATE_DOUBT = 0.12, 0.2
# In horizons: how long a forecast's record out of range is remembered, and how much it takes to count.
REMEMBERED, CONVINCING = 24, 3
# Further out than this many ranges, a model knows no less.
MOST_NOVELTY = 2.0


class Faded(NamedTuple):
    value: Signal
    doubt: Signal
    """How much further the truth may be from it than it is in ordinary hours."""
    overload: Signal
    """The heating that a load above the usual is to bring, for a forecast with no reading to start from."""


def novelty(
    screening: Screening, names: Sequence[str], estimate: Signal | None = None, column: str = ""
) -> Signal:
    """How far the furthest channel, or a column's estimate, is out of training's range, as a share of it."""
    values = {name: screening.signals[name] for name in names} | (
        {} if estimate is None else {column: estimate}
    )
    limits = screening.sensors.limits
    low, high = np.array([(limits[name].usual_low, limits[name].usual_high) for name in values]).T
    apart = abs(concat([*values.values()]) - (low + high) / 2) - (high - low) / 2
    return clip(largest(fill(apart * (1 / np.maximum(high - low, 1e-6)), 0)), 0, MOST_NOVELTY)


def faded_estimate(
    screening: Screening, column: str, learnt: Signal, network: Estimator, inputs: Sequence[str]
) -> Faded:
    """`inputs` are the channels that the estimate reads."""
    simple, values = network.estimate(column), network.fitted.values[column]
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    excess = fill(maximum(maximum(simple - high, low - simple), 0), 0)
    weight = maximum(excess * (1 / (ESTIMATE_FADE * max(high - low, 1))), _overload(network, network.load()))
    doubt = ESTIMATE_DOUBT * excess
    # An input that has left its range, as a speed does at a stop, says nothing that training has checked.
    if others := [name for name in inputs if name not in network.channels]:
        strange = clip(2 * novelty(screening, others) - 0.5, 0, 1)
        missed = np.abs(values - screening.trusted.column(column))
        weight, doubt = maximum(weight, strange), doubt + strange * float(np.nanquantile(missed, 0.9))
    value = learnt if learnt is simple else learnt + fill(clip(weight, 0, 1) * (simple - learnt), 0)
    return Faded(value, doubt, number(0))


def faded_forecast(screening: Screening, goal: Goal, learnt: Signal, network: Estimator | None) -> Faded:
    """Beyond its range a model keeps its place only once its forecasts there have beaten the simple one."""
    trusted, now = screening.trusted, screening.signals[goal.column]
    readings = trusted.column(goal.column).astype(float)
    low, high = np.nanquantile(readings, [0, 1]).tolist()
    if network and screening.load:
        change, load = network.heating(goal.column, goal.ticks, screening.plans)
        overload, moved = _overload(network, load), screening.history.trace(change)
        change = change * _borne_out(screening, network, goal.column, overload)
    else:
        # As far as a reading is ahead of its running mean, it has lately been moving.
        ticks = max(screening.pace / 2, 1)
        change, own = (each - smoothed(each, ticks) for each in (now, channel(goal.column)))
        overload, moved = number(0), trusted.trace(own)
    # A load or a trend seldom lasts. In an overload it is taken to.
    later = trusted.ahead(goal.column, goal.ticks) - readings
    rows = np.isfinite(moved + later) & (readings >= np.nanquantile(readings, 0.8))
    share = min(np.linspace(0, 1, 11), key=lambda share: np.abs(later - share * moved)[rows].sum())
    simple = now + fill(change * (share + (1 - share) * overload), 0)
    strange = fill(clip(STEEPEST_FADE * maximum(now - high, low - now) / (abs(simple - learnt) + 1), 0, 1), 0)

    due = lag(concat([learnt, simple, strange]), goal.ticks)
    missed = _faded_sum(abs(due[:2] - now), REMEMBERED * goal.ticks, due[2])
    usual = CONVINCING * goal.ticks * float(np.nanmean(np.abs(later))) + 1e-6
    helps = clip(5 * (missed[1] - missed[0]) / (missed[1] + usual), 0, 1)
    weight, heating = maximum(overload, strange * (1 - helps)), fill(overload * maximum(change, 0), 0)
    return Faded(learnt + fill(weight * (simple - learnt), 0), FORECAST_DOUBT * heating, heating)


def _borne_out(screening: Screening, network: Estimator, column: str, overload: Signal) -> Signal:
    """The share of the network's movements that the asset has made in overloads, where a fan may start."""
    ticks = max(screening.pace / 2, 1)
    both = concat([network.estimate(column), screening.signals[column]])
    moves = both - smoothed(both, ticks)
    products = moves[[0, 0, 1]] * moves[[0, 1, 1]]
    # Until there is evidence, it is as if they had moved together by a degree for one pace.
    sums = _faded_sum(products, 2 * REMEMBERED * ticks, overload) + 2 * ticks
    # If the two hardly move together at all, the network says nothing here.
    agreement = sums[1] * sums[1] / (sums[0] * sums[2])
    return clip(sums[1] / sums[0], 0, 1) * clip((agreement - 0.45) * (1 / 0.4), 0, 1)


def _faded_sum(values: Signal, ticks: float, weight: Signal) -> Signal:
    """A sum that forgets in these ticks. It stands still at no weight, or while values are missing."""
    before = Feedback(np.zeros(values.shape))
    faded = before + (values - before * (1 / ticks)) * weight
    # A sum of zeros would sink into the subnormal numbers, which some processors flush and others keep.
    return before.feed(fill(where(abs(faded) < 1e-20, 0, faded), before))


def _overload(network: Estimator, load: Signal) -> Signal:
    if not (highest := network.network.highest_load):
        return number(0)
    return fill(clip((load * (1 / highest) - 1) * (1 / LOAD_FADE), 0, 1), 0)
