"""Finds the stretches in which an asset was not itself, so that nothing learns them as normal."""

import numpy as np
import pandas as pd

from edgethermo.data.durations import DAY_S
from edgethermo.data.history import History
from edgethermo.thermal.network import Doubles

# Deviations, and the least kelvins, by which days in a row must be off. A season is off by less.
DEVIATIONS, LEAST_DEGREES, LEAST_DAYS = 6, 3.0, 3
# Days that a history needs, and the share of them that must be healthy, for the others to stand out.
ENOUGH_DAYS, HEALTHY_SHARE = 14, 0.6


def suspect_stretches(trusted: History, column: str, estimates: Doubles) -> list[tuple[slice, float]]:
    """The rows of each, and how far the column was above its estimate there."""
    days = (np.arange(len(trusted)) * trusted.period_s // DAY_S).astype(int)
    errors = pd.Series(trusted.column(column) - estimates).groupby(days).median().dropna()
    if trusted.runs or len(errors) < ENOUGH_DAYS:
        return []
    # The narrowest band that holds most of the days is where the healthy ones lie.
    ordered, count = np.sort(errors), int(HEALTHY_SHARE * len(errors))
    widths = ordered[count:] - ordered[:-count]
    apart = errors - (ordered[widths.argmin()] + widths.min() / 2)
    level = max(DEVIATIONS * widths.min() / 1.68, LEAST_DEGREES * trusted.kelvin(column))
    # A stretch goes on while it stays half as far off.
    side = np.sign(apart) * (apart.abs() > level / 2)
    found = []
    for _, own in apart[side != 0].groupby(side.diff().ne(0).cumsum()):
        if (own.abs() > level).sum() >= LEAST_DAYS:
            rows = np.searchsorted(days, [own.index[0], own.index[-1] + 1]).tolist()
            found.append((slice(*rows), float(own.median())))
    return found
