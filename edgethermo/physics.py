"""The thermal equations of IEC 60076-7, as signals. Loads are per unit of rated load, times are minutes."""

import math
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from edgethermo_export.signals import Feedback, Signal, concat, exp, fill, sqrt, total

Series = TypeVar("Series", Signal, NDArray[np.float64])
"""The steady-state laws also take arrays, so that a fit uses the formula that ships."""


class Cooling(NamedTuple):
    """The constants of one kind of cooling, under the standard's symbols."""

    x: float
    y: float
    k11: float
    k21: float
    k22: float
    oil_minutes: float
    winding_minutes: float


COOLING = {
    "distribution-ONAN": Cooling(0.8, 1.6, 1.0, 1.0, 2.0, 180, 4),
    "ONAN": Cooling(0.8, 1.3, 0.5, 2.0, 2.0, 210, 10),
    "ONAF": Cooling(0.8, 1.3, 0.5, 2.0, 2.0, 150, 7),
    "OF": Cooling(1.0, 1.3, 1.0, 1.3, 1.0, 90, 7),
    "OD": Cooling(1.0, 2.0, 1.0, 1.0, 1.0, 90, 7),
}


def combined_load(phases: list[Signal]) -> Signal:
    """The RMS of the phases, which heats as they do together. Its sign does not matter."""
    if len(phases) == 1:
        return abs(phases[0])
    currents = concat(phases)
    return sqrt(total(currents * currents) / len(phases))


def power(base: Series, exponent: float) -> Series:
    """`base ** exponent` for a base of zero or more, keeping clear of the logarithm of zero."""
    return base if exponent == 1 else (base + 1e-12) ** exponent


def oil_rise(load: Series, rated_rise: float, loss_ratio: float, x: float) -> Series:
    """How far above ambient the top oil settles at this load."""
    return rated_rise * power((1 + loss_ratio * load * load) / (1 + loss_ratio), x)


def winding_gradient(load: Series, rated_gradient: float, y: float) -> Series:
    """How far above the top oil the hot spot settles. Switchgear rises above ambient by the same law."""
    return rated_gradient * power(load, y)


def closed_share(minutes: float, time_constant: float) -> float:
    """How much of the way to its target a state goes in this time."""
    return -math.expm1(-minutes / time_constant)


def relax(target: Signal, time_constant: float, period_s: float) -> Signal:
    """A state that follows `target` with a first-order lag, by the exact update.

    It is missing while the target is, and then starts at its target.
    """
    before = Feedback(initial=math.nan)
    return before.feed(fill(before + closed_share(period_s / 60, time_constant) * (target - before), target))


def ageing_rate(hot_spot: Signal, upgraded_paper: bool) -> Signal:
    """Minutes of insulation life used per minute."""
    exponent = (hot_spot - 98) * (math.log(2) / 6)
    if upgraded_paper:
        # 15000/383 - 15000/(θ + 273) over one denominator, so that float32 loses nothing by subtracting.
        exponent = (15000 / 383) * (hot_spot - 110) / (hot_spot + 273)
    return exp(exponent)
