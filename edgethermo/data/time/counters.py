"""Columns of numbers that only count the rows, or give the time again."""

import re

import numpy as np

from edgethermo.data.names import fold
from edgethermo.data.table import Column, Doubles, Integers
from edgethermo.data.time.stamps import SECOND, names_time
from edgethermo.data.time.timeline import Timeline
from edgethermo.data.units import convertible

_COUNTER = re.compile(
    r"(record|rec|row|line|scan|sample|sweep|seq)?(#|no\.?|nr\.?|n°|num|number|id|idx|index|count|counter)?|"
    r"序号|(column|unnamed:|indexlevel)\d"
)
_PER_SECOND = (1 / 86400, 1 / 3600, 1 / 60, 1, 1e3, 1e6, 1e9)


def counts_rows(column: Column, values: Doubles, unit: str | None, is_first: bool, has_others: bool) -> bool:
    """Readings too may rise by one, so the name, the place before the time or a start at 1 must agree."""
    numbers = values[:100_000][~np.isnan(values[:100_000])]
    steps = np.diff(numbers)
    if not len(steps) or (numbers % 1).any():
        return False
    if _COUNTER.fullmatch(fold(column.name)) and (is_first or not re.match(r"column [^1]", column.name)):
        return bool((np.abs(steps) == 1).mean() > 0.5 or (fold(column.name) == "id" and (steps > 0).all()))
    is_placed = is_first or numbers[0] == 1
    return bool(
        is_placed
        and has_others
        and not unit
        and len(steps) >= 9
        and max((steps == 1).mean(), (steps == -1).mean()) > 0.9
    )


def repeats_time(
    column: Column, values: Doubles, unit: str | None, timeline: Timeline, run: Integers
) -> bool:
    """Whether a column is the time again, since an epoch or since the start."""
    rows = run[:: len(run) // 1000 + 1]
    rows = rows[timeline.stamps.valid[rows] & ~np.isnan(values[rows])]
    seconds, numbers = timeline.stamps.wall[rows] / SECOND, values[rows]
    if len(rows) < 5 or not np.ptp(seconds) or not np.ptp(numbers):
        return False
    rate = np.ptp(numbers) / np.ptp(seconds)
    # An hour's slack is for a clock that keeps daylight saving beside one that does not.
    slack = np.ptp(seconds) / 100 + (3600 if np.ptp(seconds) > 7 * 86400 else 0)
    if np.ptp(numbers / rate - seconds) > slack:
        return False
    is_named = names_time(column.name) or (bool(unit) and convertible(unit or "", "s"))
    is_far_or_fast = numbers.min() > 3e4 or (numbers.min() == 0 and np.ptp(numbers) > 2 * len(run))
    return is_named or bool(not unit and is_far_or_fast and np.isclose(rate, _PER_SECOND, 0.01, 0).any())
