"""Times of day, and spans of them, in a column that has no date."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgethermo.data.table import Column, Integers, Table, most
from edgethermo.data.time.columns import (
    SPAN,
    time_kind,
)
from edgethermo.data.time.stamps import (
    DAY,
    HOUR,
    SECOND,
    Stamps,
    parse_clock,
    typed_stamps,
)
from edgethermo.data.values.numbers import numbers_of


def read_clock(table: Table, column: Column) -> Stamps:
    kind = column.cells.type
    if pa.types.is_time(kind) or pa.types.is_duration(kind):
        fine = pa.time64("us") if pa.types.is_time(kind) else pa.duration("us")
        return typed_stamps(column.cells.cast(fine, safe=False).cast(pa.int64()))
    if most(re.match(SPAN, text) for text in column.sample):
        return _span_ends(column)
    if time_kind(column) == "clock":
        return parse_clock(pc.replace_substring_regex(column.texts(), r"^(\d+)\.(\d\d)\.", r"\1:\2:"))
    # Numbers are a share of the day, hours, HHMM or HHMMSS.
    numbers = numbers_of(table, column)
    valid, numbers = np.isfinite(numbers), np.nan_to_num(numbers, posinf=0, neginf=0)
    if numbers.max() <= 24:
        seconds = numbers * (86400 if (numbers % 1).any() and numbers.max() < 1 else 3600)
    else:
        digits = numbers * (100 if numbers.max() <= 2400 else 1)
        seconds = digits // 10000 * 3600 + digits // 100 % 100 * 60 + digits % 100
        valid &= (digits // 100 % 100 < 60) & (digits % 100 < 60) & (digits <= 240000)
    return Stamps(np.round(seconds).astype(np.int64) * SECOND, valid)


def date_and_span(column: Column) -> tuple[Column, Column] | None:
    """The two parts of `2024-05-13 00:00-00:29`. An offset looks alike, but hardly ever changes."""
    form = rf"^(.*?),? +({SPAN[1:-1]})$"
    if len({found[4] for text in column.sample if (found := re.match(form, text))}) < 4:
        return None
    day, span = (pc.replace_substring_regex(column.texts(), form, part) for part in (r"\1", r"\2"))
    return Column(column.name, day), Column(column.name, span)


def _span_ends(column: Column) -> Stamps:
    """A span's reading is its mean, which a tick stamps at its end. `00:00-00:29` ends at half past."""
    start, end = (
        parse_clock(pc.replace_substring_regex(column.texts(), SPAN, part)) for part in (r"\1", r"\2")
    )
    lengths = (end.wall - start.wall - 1) % DAY + 1
    for grain in (SECOND, 60 * SECOND):
        lengths += np.where((lengths + grain) % (5 * grain) == 0, grain, 0)
    return Stamps(start.wall + lengths, start.valid & end.valid)


def since_start(clock: Stamps, runs: Iterable[Integers]) -> Stamps:
    """A time of day with no date passes midnight wherever it falls back by over half a day."""
    wall = clock.wall.copy()
    for run in runs if wall.max() <= DAY else ():
        rows = run[clock.valid[run]]
        steps = np.diff(wall[rows], prepend=wall[rows[:1]])
        wall[rows] += np.cumsum((steps < -12 * HOUR).astype(int) - (steps > 23 * HOUR)) * DAY
    return Stamps(wall, clock.valid)
