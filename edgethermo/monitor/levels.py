"""Sets an alarm's level and delay from the residuals of a history that the user gave as healthy."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgethermo_export.program import Floats

SMALLEST_LEVEL, MOST_SEASONAL_GAIN = 2.0, 1.5
# Of the history, this share may raise the alarm.
TOLERATED_SHARE = 0.0005
LONGEST_DELAY_HOURS = 4


def noise_level(residuals: Floats, hour: int) -> float:
    """From quantiles, so that a short fault does not set the level meant to catch it. NaN from too few."""
    spells = sustained(residuals, hour)
    if len(spells) < 8:
        return math.nan
    deviation = np.nanquantile(np.abs(residuals), 0.9) / 1.645
    return round(float(max(4 * deviation, 1.25 * np.quantile(spells, 0.99), SMALLEST_LEVEL)), 2)


def seasonal_level(residuals: Floats, validation: slice, hour: int) -> float:
    """Validation is one season. Others may raise its level, but too little for a fault in them to hide."""
    level = noise_level(residuals[validation], hour)
    return round(float(np.clip(lasting_level(residuals, hour), level, MOST_SEASONAL_GAIN * level)), 2)


def lasting_level(residuals: Floats, hour: int) -> float:
    """What the history hardly ever stays above for the longest delay."""
    spells = sustained(residuals, LONGEST_DELAY_HOURS * hour)
    return float(np.quantile(spells, 1 - TOLERATED_SHARE)) if len(spells) else 0.0


def shortest_delay(residuals: Floats, level: float, hour: int) -> int:
    """The shortest that outlasts the history's own spells above the level, as of sun on the tank."""
    for hours in range(1, LONGEST_DELAY_HOURS):
        spells = sustained(residuals, hours * hour)
        if np.sum(spells > level) <= TOLERATED_SHARE * len(spells):
            return hours * hour
    return LONGEST_DELAY_HOURS * hour


def sustained(residuals: Floats, ticks: int) -> Floats:
    """At each row with a residual, the level that it has stayed above for this long."""
    known = residuals[np.isfinite(residuals)]
    return sliding_window_view(known, ticks + 1).min(axis=1) if len(known) > ticks else known[:0]
