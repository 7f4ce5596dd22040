"""Lets what a model has learnt fade as its inputs leave what it has seen, and the network take over."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from edgethermo.filters import smoothed
from edgethermo.monitor.screening import Screening
from edgethermo.task import Goal
from edgethermo.thermal.estimator import Estimator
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
    minimum,
    number,
    parameter,
    where,
)

# The network has taken over once the load is this share above the highest that training saw.
LOAD_FADE = 0.1
# It has taken over an estimate once its own is this share of its range beyond it.
ESTIMATE_FADE = 0.25
# Degrees that a forecast gives way for each degree that its reading is out of range, by its error over that
# of persistence. One that is far better, as the time of day can make it, gives way slowly.
STEEPNESS = (1 / 3, 2 / 3), (1, 10)
# The doubt, as a share of the heating still to come, and of an estimate's excess over the hottest reading.
FORECAST_DOUBT, ESTIMATE_DOUBT = 0.12, 0.2
# In horizons: how long a forecast's record out of range is remembered, and how much it takes to count.
REMEMBERED, CONVINCING = 24, 3
# Further out than this many ranges, a model knows no less.
MOST_NOVELTY = 2.0


class Faded(NamedTuple):
    value: Signal
    doubt: Signal | float = 0
    """How much further the truth may be from it than it is in ordinary hours."""
    overload: Signal | float = 0
    """The heating that a load above the usual is to bring, for a forecast with no reading to start from."""
    dissent: Signal | float = 0
    """The way back to the model's own forecast, which gave way to a strange reading and may yet be right."""


def novelty(screening: Screening, values: Mapping[str, Signal]) -> Signal:
    """How far the furthest of these channels' values is out of the history's range, as a share of that."""
    seen = pd.DataFrame({name: screening.trusted.column(name) for name in values})
    low, high = map(parameter, seen.quantile([0, 1]).to_numpy())
    apart = abs(concat([*values.values()]) - (low + high) / 2) - (high - low) / 2
    return clip(largest(fill(apart * (1 / maximum(high - low, 1e-6)), 0)), 0, MOST_NOVELTY)


def faded_estimate(column: str, learnt: Signal, network: Estimator) -> Faded:
    simple, values = network.estimate(column), network.fitted.values[column]
    low, high = parameter(np.nanmin(values)), parameter(np.nanmax(values))
    above, below = (where(apart > 0, apart, 0) for apart in (simple - high, low - simple))
    strange = minimum((above + below) * (1 / (ESTIMATE_FADE * maximum(high - low, 1))), 1)
    weight = maximum(strange, _overload(network, network.load()))
    value = learnt if learnt is simple else learnt + fill(weight * (simple - learnt), 0)
    return Faded(value, ESTIMATE_DOUBT * above)


def faded_forecast(
    screening: Screening, goal: Goal, learnt: Signal, network: Estimator | None, said: Floats, heated: Floats
) -> Faded:
    """Beyond its range a model keeps its place only while its forecasts there beat the simple one.

    `said` is what it forecast at each row of the history, and `heated` the network's heating there.
    """
    now, readings = screening.signals[goal.column], screening.trusted.column(goal.column).astype(float)
    later = screening.trusted.ahead(goal.column, goal.ticks) - readings
    low, high = map(parameter, np.nanquantile(readings, [0, 1]))
    excess = maximum(now - high, low - now)
    simple, overload, heating = now, number(0), number(0)
    if network:
        change, load = network.heating(goal.column, goal.ticks, screening.plans)
        overload = _overload(network, load)
        change = fill(change * _share_followed(screening, network, goal.column, overload), 0)
        # It counts for nothing within the range, so a device need not work it out there.
        change = where((overload > 0) | (excess > 0), change, 0)
        # A load seldom lasts. In an overload it is taken to.
        rows = np.isfinite(heated + later) & (readings >= np.nanquantile(readings, 0.8))
        share = parameter(
            min(np.linspace(0, 1, 11), key=lambda own: np.abs(later - own * heated)[rows].sum())
        )
        simple, heating = now + change * (share + (1 - share) * overload), overload * maximum(change, 0)
    moved, erred = (np.nansum(np.abs(own + 0 * said)) for own in (later, readings + later - said))
    steepness = parameter(np.interp(erred / (moved + 1e-6), *STEEPNESS))
    strange = fill(clip(steepness * excess / (abs(simple - learnt) + 1), 0, 1), 0)

    due = lag(concat([learnt, simple, strange]), goal.ticks)
    missed = _faded_sum(abs(due[:2] - now), REMEMBERED * goal.ticks, due[2])
    usual = parameter(CONVINCING * goal.ticks * float(np.nanmean(np.abs(later))) + 1e-6)
    lead = clip(5 * (missed[1] - missed[0]) / (missed[1] + usual), -1, 1)
    weight, apart = maximum(overload, strange * minimum(1 - lead, 1)), simple - learnt
    dissent = fill((overload - weight) * minimum(1 + lead, 1) * apart, 0)
    return Faded(learnt + fill(weight * apart, 0), FORECAST_DOUBT * heating, heating, dissent)


def _overload(network: Estimator, load: Signal) -> Signal:
    return fill(clip(network.overload(load) * (1 / LOAD_FADE), 0, 1), 0)


def _share_followed(screening: Screening, network: Estimator, column: str, overload: Signal) -> Signal:
    """The share of the network's movements that the asset has made in overloads, where a fan may start."""
    both = concat([network.estimate(column), screening.signals[column]])
    ticks = max(screening.pace / 2, 1)
    moves, pace = both - smoothed(both, ticks), parameter(2 * ticks)
    # Until there is evidence, it is as if they had moved together by a degree for one pace.
    sums = _faded_sum(moves[[0, 0, 1]] * moves[[0, 1, 1]], REMEMBERED * pace, overload) + pace
    # If the two hardly move together at all, the network says nothing here.
    agreement = sums[1] * sums[1] / (sums[0] * sums[2])
    return clip(sums[1] / sums[0], 0, 1) * clip((agreement - 0.45) * (1 / 0.4), 0, 1)


def _faded_sum(values: Signal, ticks: Signal | float, weight: Signal) -> Signal:
    """A sum that forgets in these ticks. It stands still at no weight, or while values are missing."""
    before = Feedback(np.zeros(values.shape))
    faded = before + (values - before * (1 / ticks)) * weight
    # A sum of zeros would sink into the subnormal numbers, which some processors flush and others keep.
    return before.feed(where(weight > 0, fill(where(abs(faded) < 1e-20, 0, faded), before), before))
