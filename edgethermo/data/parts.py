"""One table's readings, signal by signal."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgethermo.data import limits
from edgethermo.data.names import fold, namesakes, one_line, split_unit, words
from edgethermo.data.options import ReadOptions
from edgethermo.data.saved import missing_entries, with_saved_columns
from edgethermo.data.series import Series
from edgethermo.data.table import Column, Doubles, Integers, Mask, ReadLog, Table, mask, most
from edgethermo.data.time.stamps import DAY, HOUR, SECOND, looks_like_time, names_time
from edgethermo.data.time.timeline import Timeline, find_time, read_timeline, require_times
from edgethermo.data.units import convertible, symbol
from edgethermo.data.values.numbers import decimal_mark, holds_numbers, read_numbers, spell
from edgethermo.data.values.tags import Form, find_form, find_quality, good_rows, group_rows
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Channel

Axis = Literal["dates", "elapsed", "rows"]
"""What times count: microseconds after 1970, microseconds after a start, or rows."""

_Values = dict[Column, tuple[Doubles, str | None]]
_COUNTER = re.compile(
    r"(record|rec|row|line|scan|sample|sweep|seq)?(#|no\.?|nr\.?|n°|num|number|id|idx|index|count|counter)?|"
    r"序号|(column|unnamed:|indexlevel)\d"
)
_PER_SECOND = (1 / 86400, 1 / 3600, 1 / 60, 1, 1e3, 1e6, 1e9)
_NEARLY_A_NUMBER = re.compile(r"[-+<>]?\d[\d.,]* ?\D{1,12}\d?")
_FLOAT32_MAX = float(np.finfo(np.float32).max)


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


class StartsOver(BadInput):
    """Time starts again within a table."""

    run_column: str | None = None
    """The column that changes just there."""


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


def side_by_side(table: Table, options: ReadOptions) -> list[Table]:
    """Trend exports give every signal its own time column: `Oil Time, Oil Value, Load Time, Load Value`."""
    pairs = [table.columns[at : at + 2] for at in range(0, len(table.columns), 2)]
    if len(pairs) < 2 or len(pairs[-1]) < 2 or with_saved_columns(table, options).time_column:
        return [table]
    times = [time for time, _ in pairs]
    is_time = set.intersection(*(set(filter(names_time, words(time.name))) for time in times))
    are_stamps = all(most(map(looks_like_time, time.sample)) for time in times)
    are_namesakes = len({time.name.partition(" #")[0] for time in times}) == 1
    if not (is_time and (are_stamps or are_namesakes) and all(holds_numbers(value) for _, value in pairs)):
        return [table]
    return [replace(table, columns=pair) for pair in pairs]


def read_parts(table: Table, options: ReadOptions, wanted: Wanted) -> list[Part]:
    """One for each value of the run column, if there is one."""
    table = _where(table, options)
    options, log = with_saved_columns(table, options), table.log
    log.facts["rows"] = f"{len(table):,}"
    run_column = table.column(options.run_column) if options.run_column else None
    table, runs = _runs(table, run_column)
    time = find_time(table, options)
    if table.step_s and not (time.chosen or options.period):
        log.warn(f"the rows are {table.step_s:g} s apart, as the lines above them say. See --period.")
        time = time._replace(chosen=[Column("time (s)", pa.array(np.arange(len(table)) * table.step_s))])
    rest = [column for column in table.columns if column not in (*time.chosen, *time.others)]
    qualities = find_quality(table, rest, options)
    rest = [column for column in rest if column not in qualities]
    # Operating points keep their rows, unless each row is a single reading that only its time can place.
    is_timed = wanted.timed or options.tag_column or sum(map(holds_numbers, rest)) == 1
    timeline = read_timeline(table, time.chosen, options, runs.values()) if time.chosen and is_timed else None
    form = find_form(table, rest, _apart(timeline, runs) if timeline else None, options)
    if not (wanted.timed or form.keys):
        timeline = None

    readings = _read_values(table, form, options)
    before_time = (
        set(takewhile(lambda column: column not in time.chosen, table.columns)) if timeline else set()
    )
    counter, longest = None, max(runs.values(), key=len)
    for column in [] if form.is_long else list(readings):
        values, unit = readings[column]
        if _counts_rows(column, values[longest[:100_000]], unit, column in before_time, len(readings) > 1):
            counter = (values[0], values[-1])
            del readings[column]
        elif timeline and len(readings) > 1 and _repeats_time(column, values, unit, timeline, longest):
            del readings[column]
    filled = np.zeros(len(table), bool)
    for values, _ in readings.values():
        filled |= ~np.isnan(values)
    # Where a row is one reading, an empty one is a failure too.
    gappy = [c for c, (values, _) in readings.items() if len(readings) > 1 and np.isnan(values).any()]
    blanks = {c: mask(pc.is_null(c.texts() if c.is_text else c.cells, nan_is_null=True)) for c in gappy}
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
    used = {*readings, *form.keys, form.unit}
    unread = [column for column in rest if column not in used]
    for column in unread:
        if not (form.is_long or holds_numbers(column)) and most(
            map(_NEARLY_A_NUMBER.fullmatch, column.sample)
        ):
            log.warn(f"{column.name!r} is not read: cells such as {column.sample[0]!r:.40} are no numbers.")
        elif form.is_long and holds_numbers(column) and any(not text.isdigit() for text in column.sample):
            log.warn(f"{column.name!r} is not read, as the readings are in {form.values[0].name!r}.")
    ignored = [column.name for column in unread]
    if ignored:
        log.facts["not read"] = ", ".join(ignored)
    axis: Axis = "rows" if timeline is None else "elapsed" if timeline.is_elapsed else "dates"
    zone, offsets = (timeline.zone, timeline.stated_offsets()) if timeline else (None, {})
    whole = Part(log, axis, zone, [], ignored, offsets, (timeline and timeline.elapsed_s) or 1.0)
    whole.counter, whole.run_column = counter, run_column.name if run_column else None
    parts = []
    for name, own in runs.items() if wanted.timed else [(None, rows)]:
        own = rows if len(runs) == 1 else own[timeline.stamps.valid[own]] if timeline else own
        if len(own) and (series := list(_split(table, form, timeline, own, readings, blanks, wanted))):
            parts.append(replace(whole, series=series, run=name))
    return parts


def _runs(table: Table, column: Column | None) -> tuple[Table, dict[str | None, Integers]]:
    """The table without its run column, and the rows of each run in order of first appearance."""
    if column is None:
        return table, {None: np.arange(len(table))}
    table = replace(table, columns=[other for other in table.columns if other is not column])
    codes, texts = column.codes()
    if len(texts) > limits.RUNS or len(texts) > max(2, len(table) / 2):
        raise BadInput(
            f"{table.origin}: {column.name!r} has {len(texts):,} values in {len(table):,} rows. A run needs "
            f"several rows, and there may be {limits.RUNS:,} runs. Check --run-column."
        )
    if "" in texts:
        unnamed = codes == texts.index("")
        if unnamed.mean() > 0.5:
            raise table.fault(int(unnamed.argmax()), f"{column.name!r} is empty. Name the run on every row.")
        table.log.warn(f"no {column.name!r} on {table.places(unnamed)}: left out.")
        table, codes = table.filter(~unnamed), codes[~unnamed]
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return table, {texts[codes[rows[0]]]: rows for rows in members if len(rows)}


def _apart(timeline: Timeline, runs: dict[str | None, Integers]) -> Integers:
    """Times that two rows share only if they are of one run."""
    times = timeline.stamps.wall
    if len(runs) > 1:
        span, times = np.ptp(times[timeline.stamps.valid], keepdims=True) + 1, times.copy()
        for number, rows in enumerate(runs.values()):
            times[rows] += number * span
    return times


def _split(
    table: Table,
    form: Form,
    timeline: Timeline | None,
    rows: Integers,
    readings: _Values,
    blanks: dict[Column, Mask],
    wanted: Wanted,
) -> Iterator[Series]:
    """A series for each column of values and each owner among the rows."""
    for texts, members in group_rows(table, [*form.keys, *([form.unit] if form.unit else [])], rows).items():
        owner = list(filter(None, texts[: len(form.keys)]))
        if form.is_long and not owner:
            continue
        times, members = _in_order(table, timeline, members, wanted)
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


def _read_values(table: Table, form: Form, options: ReadOptions) -> _Values:
    """Each column of values as numbers, with its unit."""
    shared_mark = options.decimal or decimal_mark(form.values) or _open_mark(table, form.values, options)
    if shared_mark == ",":
        table.log.facts["decimal mark"] = "comma"
    readings = {}
    for column in form.values:
        mark = options.decimal or decimal_mark([column]) or shared_mark
        values, unit = read_numbers(table, _without_words(column, options), mark)
        values[np.abs(values) > _FLOAT32_MAX] = np.nan
        readings[column] = (values, unit or column.unit or split_unit(column.name)[1])
    return readings


def _open_mark(table: Table, columns: list[Column], options: ReadOptions) -> str | None:
    """The decimal mark of a table in which no number shows it, such as one of 1.796 and 52."""
    earlier, separator = options.saved.decimal, table.log.facts.get("separator")
    doubtful = {
        column: text
        for column in columns
        for text in (column.sample if column.is_text else ())
        if (spelling := spell(text)) and spelling.is_ambiguous
    }
    if not doubtful:
        return None
    column, text = next(iter(doubtful.items()))
    if earlier and ("," in text or separator != ","):
        table.log.warn(f"{text!r} has the decimal mark of the model's history, {earlier!r}. See --decimal.")
        return earlier
    if separator == ";":
        for mixed, example in doubtful.items():
            # Whatever writes three decimals writes them after 950 too.
            if len({cell for cell in mixed.sample if re.fullmatch(r"-?[1-9]\d\d", cell)}) > 3:
                raise BadInput(
                    f"{table.origin}: in {mixed.name!r}, {example!r} stands among whole hundreds, and could "
                    "be thousands. Settle it with --decimal . or --decimal ,"
                )
    if "." in text and (separator == ";" or earlier == ","):
        table.log.warn(f"{text!r} in {column.name!r} is read with a decimal point. See --decimal.")
    return None


def _without_words(column: Column, options: ReadOptions) -> Column:
    """The user's words for a missing reading. Numbers that mean the same are dealt with as sentinels."""
    entries = [entry.rpartition("=") for entry in missing_entries(options, [column.name])]
    given = [
        word for name, _, word in entries if not spell(word) and (not name or namesakes(name, [column.name]))
    ]
    if not given or not column.is_text:
        return column
    texts = column.texts()
    return replace(column, cells=pc.if_else(mask(pc.is_in(texts, pc.cast(given, "string"))), None, texts))


def _counts_rows(column: Column, values: Doubles, unit: str | None, is_first: bool, has_others: bool) -> bool:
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


def _repeats_time(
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


def _in_order(
    table: Table, timeline: Timeline | None, rows: Integers, wanted: Wanted
) -> tuple[Integers, Integers]:
    """One signal's times, oldest first, and the row of each."""
    if timeline is None:
        return np.arange(len(rows)), rows
    times = timeline.times(table, rows, wanted.zone, wanted.wall_clock)
    steps = np.diff(times)
    if (steps >= 0).all():
        return times, rows
    if (steps > 0).sum() < (steps < 0).sum():
        table.log.facts["order"] = "newest first"
        times, rows, steps = times[::-1], rows[::-1], -steps[::-1]
    # Rows out of order and a repeated hour fall back by a little, and a new run to about where it began.
    restarts = -steps > (times[:-1] - times.min()) / 2
    if not timeline.is_elapsed:
        restarts &= (times[1:] == times[0]) & (-steps > HOUR if times[0] % DAY else True)
        restarts &= _differ(table, rows[0], rows[1:], restarts)
    if 0 < restarts.sum() < len(steps) / 5 and (steps < 0).sum() < len(steps) / 5:
        raise _starts_over(table, rows, restarts)
    order = np.argsort(times, kind="stable")
    return times[order], rows[order]


def _differ(table: Table, first: int, rows: Integers, asked: Mask) -> bool:
    """Whether any of the rows asked about differs from the first: an export may hold everything twice."""
    others = rows[asked][:10].tolist()
    return any(column.cells[row] != column.cells[int(first)] for column in table.columns for row in others)


def _starts_over(table: Table, rows: Integers, restarts: Mask) -> StartsOver:
    def tells_runs(column: Column) -> bool:
        changes = np.diff(column.codes()[0][rows]) != 0
        return bool(changes[restarts].all() and changes.sum() <= 2 * restarts.sum())

    name = next((c.name for c in table.columns if len(set(c.sample)) < 100 and tells_runs(c)), None)
    advice = (
        f"If each {name!r} is a run, add --run-column {shlex.quote(name)}."
        if name
        else ("Name the --run-column that tells the runs apart, or put each run in its own file.")
    )
    error = StartsOver(str(table.fault(rows[restarts.argmax() + 1], f"the time starts again. {advice}")))
    error.run_column = name
    return error
