"""One table's readings, signal by signal."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import takewhile
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgethermo.data.cells import Values, read_values
from edgethermo.data.names import fold, one_line, split_unit
from edgethermo.data.options import ReadOptions
from edgethermo.data.saved import with_saved_columns
from edgethermo.data.series import Series
from edgethermo.data.table import Column, Integers, Mask, ReadLog, Table, mask, most
from edgethermo.data.time.columns import find_time
from edgethermo.data.time.counters import counts_rows, repeats_time
from edgethermo.data.time.order import apart, in_order, rows_of_runs
from edgethermo.data.time.timeline import Timeline, read_timeline, require_times
from edgethermo.data.units import symbol
from edgethermo.data.values.numbers import holds_numbers
from edgethermo.data.values.quality import find_quality, good_rows
from edgethermo.data.values.tags import ColumnRoles, find_form, group_rows, join_spellings, only_tag
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Channel

Axis = Literal["dates", "elapsed", "rows"]
"""What times count: microseconds after 1970, microseconds after a start, or rows."""
_NEARLY_A_NUMBER = re.compile(r"[-+<>]?\d[\d.,]* ?\D{1,12}\d?")


@dataclass
class Part:
    """What one table, or one run in it, adds to the readings."""

    log: ReadLog
    axis: Axis
    zone: str | None
    series: list[Series]
    ignored: list[str] = field(default_factory=list)
    """Columns of text."""
    offsets: dict[int, float] = field(default_factory=dict)
    """Some of those that the stamps state, by time."""
    elapsed_s: float = 1.0
    """The unit of its elapsed time."""
    run: str | None = None
    """Its rows' value in the run column."""
    run_column: str | None = None
    counter: tuple[float, float] | None = None
    """The first and last of the table's own row numbers."""
    start: int | None = None
    """The date from which it counts its time, where the lines above the rows give one."""
    tag: str | None = None
    """What a column of tags calls its only signal."""


@dataclass(frozen=True)
class Wanted:
    """How the caller needs times and readings."""

    timed: bool = True
    """False reads a wide table row by row, whatever times it has."""
    zone: str | None = None
    """For stamps that name none."""
    wall_clock: bool = False
    channels: tuple[Channel, ...] = ()
    """A model's."""


def read_parts(table: Table, options: ReadOptions, wanted: Wanted) -> list[Part]:
    """One for each value of the run column, if there is one."""
    table = _where(table, options)
    options, log = with_saved_columns(table, options), table.log
    log.facts["rows"] = f"{len(table):,}"
    run_column = table.column(options.run_column) if options.run_column else None
    table, runs = rows_of_runs(table, run_column)
    time = find_time(table, options)
    if (step_s := table.preamble.step_s) and not (time.chosen or options.period):
        log.warn(f"the rows are {step_s:g} s apart, as the lines above them say. See --period.")
        time = time._replace(chosen=[Column("time (s)", pa.array(np.arange(len(table)) * step_s))])
    rest = [column for column in table.columns if column not in (*time.chosen, *time.others)]
    qualities = find_quality(table, rest, options)
    rest = [column for column in rest if column not in qualities]
    # Operating points keep their rows, unless each row is a single reading that only its time can place.
    is_timed = wanted.timed or options.tag_column or sum(map(holds_numbers, rest)) == 1
    timeline = read_timeline(table, time.chosen, options, runs.values()) if time.chosen and is_timed else None
    form = find_form(table, rest, apart(timeline, runs) if timeline else None, options)
    if not (wanted.timed or form.keys):
        timeline = None

    readings = read_values(table, form, options)
    longest = max(runs.values(), key=len)
    counter = None if form.is_long else _drop_counts(table, readings, time.chosen, timeline, longest)
    gaps = {column: np.isnan(values) for column, (values, _) in readings.items()}
    filled = ~reduce(np.logical_and, gaps.values(), np.ones(len(table), bool))
    # Where a row is one reading, an empty one is a failure too.
    blanks = {
        column: mask(pc.is_null(column.texts() if column.is_text else column.cells, nan_is_null=True))
        for column in readings
        if len(readings) > 1 and gaps[column].any()
    }
    for quality, judged in qualities.items():
        bad = ~good_rows(table, quality, options)
        for column in readings.keys() & ([judged] if judged else readings):
            readings[column][0][bad] = np.nan
    if timeline:
        require_times(table, time.chosen[0], timeline, filled)
    rows = np.flatnonzero(timeline.stamps.valid) if timeline else np.arange(len(table))
    if not readings or not len(rows):
        shown = ", ".join(column.name for column in table.columns[:12])
        lack = "no row with a time that can be read" if readings else "no column of readings"
        raise BadInput(f"{table.origin} has {lack}. Its columns are: {shown}. See `--help`, Reading data.")

    if form.keys:
        log.facts["signals"] = "named by " + " and ".join(key.name for key in form.keys)
        if timeline and timeline.is_elapsed and not (form.is_long or run_column):
            log.warn(
                f"each {form.keys[0].name!r} has channels of its own. If they are runs, see --run-column."
            )
    ignored = _unread(table, form, [column for column in rest if column not in readings])
    axis: Axis = "rows" if timeline is None else "elapsed" if timeline.is_elapsed else "dates"
    zone, offsets = (timeline.zone, timeline.stated_offsets()) if timeline else (None, {})
    whole = Part(log, axis, zone, [], ignored, offsets, (timeline and timeline.elapsed_s) or 1.0)
    whole.counter, whole.run_column = counter, run_column.name if run_column else None
    whole.start = timeline.start if timeline else None
    if len(readings) == 1 and not form.keys:
        whole.tag = only_tag([column for column in rest if column not in readings])
    parts = []
    for name, own in runs.items() if wanted.timed else [(None, rows)]:
        own = rows if len(runs) == 1 else own[timeline.stamps.valid[own]] if timeline else own
        if len(own) and (series := list(_split(table, form, timeline, own, readings, blanks, wanted))):
            parts.append(replace(whole, series=series, run=name))
    return parts


def _drop_counts(
    table: Table, readings: Values, time: list[Column], timeline: Timeline | None, run: Integers
) -> tuple[float, float] | None:
    """Leaves out row numbers and second copies of the time. Gives the first and last row number."""
    counter = None
    first = set(takewhile(lambda column: column not in time, table.columns if timeline else ()))
    for column, (values, unit) in list(readings.items()):
        if counts_rows(column, values[run[:100_000]], unit, column in first, len(readings) > 1):
            counter = values[0], values[-1]
            del readings[column]
        elif timeline and len(readings) > 1 and repeats_time(column, values, unit, timeline, run):
            del readings[column]
    return counter


def _unread(table: Table, form: ColumnRoles, columns: list[Column]) -> list[str]:
    """The names of those that play no part, with a warning for any that seem to hold readings."""
    log, unread = table.log, [column for column in columns if column not in (*form.keys, form.unit)]
    for column in unread:
        if not (form.is_long or holds_numbers(column)) and most(
            map(_NEARLY_A_NUMBER.fullmatch, column.sample)
        ):
            log.warn(f"{column.name!r} is not read: cells such as {column.sample[0]!r:.40} are no numbers.")
        elif form.is_long and holds_numbers(column) and any(not text.isdigit() for text in column.sample):
            log.warn(f"{column.name!r} is not read, as the readings are in {form.values[0].name!r}.")
    if unread:
        log.facts["not read"] = ", ".join(column.name for column in unread)
    return [column.name for column in unread]


def _split(
    table: Table,
    form: ColumnRoles,
    timeline: Timeline | None,
    rows: Integers,
    readings: Values,
    blanks: dict[Column, Mask],
    wanted: Wanted,
) -> Iterator[Series]:
    """A series for each column of values and each owner among the rows."""
    groups = group_rows(table, [*form.keys, *([form.unit] if form.unit else [])], rows)
    for texts, members in (
        join_spellings(table, groups, timeline.stamps.wall) if timeline else groups
    ).items():
        owner = list(filter(None, texts[: len(form.keys)]))
        if form.is_long and not owner:
            continue
        times, members = in_order(table, timeline, members, wanted.zone, wanted.wall_clock)
        is_whole = len(members) == len(table) and bool((np.diff(members) > 0).all())
        for column, (values, unit) in readings.items():
            name = one_line("/".join(owner if form.is_long else [*owner, column.name]))
            unit = (
                (symbol(texts[-1]) if form.unit else None) or (form.is_long and split_unit(name)[1]) or unit
            )
            one = Series(name, unit, times, values if is_whole else values[members])
            if column in blanks:
                one.blank = blanks[column][members]
            yield one


def _where(table: Table, options: ReadOptions) -> Table:
    for name, text in options.where.items():
        column = table.column(name)
        codes, texts = column.codes()
        rows = np.array([fold(candidate) == fold(text) for candidate in texts])[codes]
        if not rows.any():
            raise BadInput(
                f"{table.origin}: {column.name!r} is never {text!r}. It holds {', '.join(texts[:12])}."
            )
        table = replace(table, columns=[other for other in table.columns if other is not column]).filter(rows)
    return table
