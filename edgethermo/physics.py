"""The thermal equations of IEC 60076-7. Loads are per unit of rated load, times are minutes."""

import math
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from edgethermo_export import signals
from edgethermo_export.signals import Feedback, Signal, fill

Series = TypeVar("Series", Signal, NDArray[np.float64])
"""The laws also take arrays, so that a fit uses the formula that ships."""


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


def exp(value: Series) -> Series:
    return signals.exp(value) if isinstance(value, Signal) else np.exp(value)


def sqrt(value: Series) -> Series:
    return signals.sqrt(value) if isinstance(value, Signal) else np.sqrt(value)


def clip(value: Series, low: float, high: float) -> Series:
    return signals.clip(value, low, high) if isinstance(value, Signal) else np.clip(value, low, high)


def power(base: Series, exponent: float) -> Series:
    """`base ** exponent` for a base of zero or more, keeping clear of the logarithm of zero."""
    return base if exponent == 1 else (base + 1e-12) ** exponent


def oil_rise(load: Series, rated_rise: float, loss_ratio: float, x: float) -> Series:
    """How far above ambient the top oil settles at this load."""
    return rated_rise * power((1 + loss_ratio * load * load) / (1 + loss_ratio), x)


def winding_gradient(load: Series, rated_gradient: float, y: float) -> Series:
    """How far above the top oil the hot spot settles. Switchgear rises above ambient by the same law."""
    return rated_gradient * power(load, y)


def closed_share(minutes: float, time_constant: Series | float) -> Series | float:
    """How much of the way to its target a state goes in this time."""
    if isinstance(time_constant, Signal):
        # 1 - exp(-x) would lose its digits to rounding when a tick is short.
        half = signals.tanh(minutes / 2 / time_constant)
        return 2 * half / (1 + half)
    share: Series | float = -np.expm1(-minutes / time_constant)
    return share


def relax(target: Series, time_constant: Series | float, period_s: float, start: Any = None) -> Series:
    """A state that follows `target` with a first-order lag, by the exact update.

    It is missing while the target is, and then starts at its target. An array starts at `start`, if it has a
    number in that row.
    """
    share = closed_share(period_s / 60, time_constant)
    if isinstance(target, Signal):
        before = Feedback(np.full(target.shape, math.nan))
        return before.feed(fill(before + share * (target - before), target))
    present = np.isfinite(target)
    follows = present & np.append(False, present[:-1])
    first = target if start is None else np.where(np.isnan(start), target, start)
    state = np.where(follows, share * target, np.where(present, first, 0))
    # Each round doubles how many earlier rows a row has taken in.
    kept, reach = np.where(follows, 1 - share, 0), 1
    while reach < len(state) and kept.max() > 1e-9:
        state[reach:] += kept[reach:] * state[:-reach]
        kept[reach:] = kept[reach:] * kept[:-reach]
        reach *= 2
    return np.where(present, state, math.nan)


def ageing_rate(hot_spot: Signal, upgraded_paper: bool) -> Signal:
    """Minutes of insulation life used per minute."""
    exponent = (hot_spot - 98) * (math.log(2) / 6)
    if upgraded_paper:
        # 15000/383 - 15000/(θ + 273) over one denominator, so that float32 loses nothing by subtracting.
        exponent = (15000 / 383) * (hot_spot - 110) / (hot_spot + 273)
    return exp(exponent)
