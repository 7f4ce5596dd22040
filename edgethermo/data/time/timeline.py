"""Which columns hold the time, and what time each row is at."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from edgethermo.data.names import fold, split_unit, stem, words
from edgethermo.data.options import ReadOptions
from edgethermo.data.table import Column, Doubles, Integers, Mask, Table, mask, most
from edgethermo.data.time.grid import nearest_round
from edgethermo.data.time.stamps import (
    DAY,
    HOUR,
    SECOND,
    Stamps,
    looks_like_time,
    names_time,
    parse_clock,
    parse_stamps,
)
from edgethermo.data.time.zones import to_utc, to_wall, zone_at, zone_in_header, zone_named
from edgethermo.data.values.numbers import decimal_mark, holds_numbers, read_numbers
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.units import find_unit

_CLOCK = re.compile(
    r"([上下]午 ?)?\d{1,6}:\d\d(?![\d/-]|.* \w+[-/. ]+\w+[-/., ]+\d\d)|([01]?\d|2[0-4])\.[0-5]\d\.[0-5]\d$"
)
_SPAN = r"^(\d\d?:\d\d(?::\d\d)?) ?(?:[-–~]|to|bis) ?(\d\d?:\d\d(?::\d\d)?)$"
_TWO_STAMPS = r"^\S+[ T]\d\d?:\S+ (?:[-–/~]|to) (\S+[ T]\d\d?:.*)$"
"""A span with both its dates. Its end is the time."""
_CALENDAR = {
    "year": "year yr yyyy jahr año", "month": "month mo monat mes", "day": "day dy dd tag dia día",
    "hour": "hour hr hh stunde hora", "minute": "minute min mn minuto", "second": "second sec ss",
}  # fmt: skip
_TIME_ALONE = re.compile(
    r"(elapsed|relative|rel|unix|epoch|posix|test|log|sample|sim|excel|serial)?"
    r"(time|timestamp|datetime|date|ts|epoch|unix|elapsed|xvalue|zeit|tiempo|temps|时间|seconds?|secs?|(?<=d)minutes|(?<=d)hours)"
    r"(stamp|elapsed|unix|epoch|utc)?(in)?(?P<unit>[mnu]?s|secs?|seconds|mins?|minutes|h|hrs?|hours|d|days)?"
)
_EXCEL_EPOCH_DAYS = 25569


@dataclass
class Timeline:
    """The time of every row of one table."""

    stamps: Stamps
    zone: str | None = None
    """What the file says of its own zone."""
    elapsed_s: float | None = None
    """The unit in which it counts from a start. None for dates."""
    start: int | None = None
    """The date that was added to an elapsed time."""

    @property
    def is_elapsed(self) -> bool:
        return self.elapsed_s is not None

    def times(self, table: Table, rows: Integers, zone: str | None, wall_clock: bool) -> Integers:
        """One signal's rows in UTC; on the wall clock if asked, or if there is no zone to go by."""
        wall, offsets = self.stamps.wall[rows], self.stamps.offsets
        if self.is_elapsed or (wall_clock and not (zone and self.zone)) or not (zone or self.zone):
            return wall
        if offsets is None:
            times = to_utc(table, wall, rows, self.zone or zone or "UTC")
        else:
            stated = np.isfinite(offsets[rows])
            times = wall - (np.where(stated, offsets[rows], 0) * SECOND).astype(np.int64)
            if not stated.all():
                if zone is None:
                    problem = "this stamp has no clear zone, though others have. Name the --zone."
                    raise table.fault(rows[stated.argmin()], problem)
                times[~stated] = to_utc(table, wall[~stated], rows[~stated], zone)
        return to_wall(times, zone) if wall_clock and zone else times

    def stated_offsets(self) -> dict[int, float]:
        """Seconds ahead of UTC by time in UTC, around each change and at some rows all along."""
        if (offsets := self.stamps.offsets) is None:
            return {}
        rows = np.flatnonzero(np.isfinite(offsets) & self.stamps.valid)
        changes = np.flatnonzero(np.diff(offsets[rows]))[:100]
        rows = np.concatenate([rows[changes], rows[changes + 1], rows[:: len(rows) // 50 + 1]])
        return {int(self.stamps.wall[row]) - round(offsets[row] * SECOND): offsets[row] for row in rows}


class TimeColumns(NamedTuple):
    chosen: list[Column]
    others: list[Column]
    """They hold times too, and so are no channels."""


def find_time(table: Table, options: ReadOptions) -> TimeColumns:
    kinds = {column: kind for column in table.columns if (kind := _kind(column))}
    calendar = _calendar(table.columns)
    fractions = list(filter(_is_fraction, table.columns)) if kinds or calendar else []
    counted = [c for c in table.columns if c not in (*kinds, *fractions) and _counts_time(c)]
    dates, clocks = ([column for column in kinds if kinds[column] == kind] for kind in ("date", "clock"))
    choices = [[column] for column in kinds if kinds[column] == "stamp"]
    others = [column for column in table.columns if column not in kinds] if dates and not choices else []
    hours = [*filter(_is_hour, others)] or [c for c in others if _slots_a_day(c, dates[0])]
    choices += [[dates[0], clock] for clock in (clocks or hours)[:1] if dates]
    choices += [[day, clocks[0]] for day in counted[:1] if clocks and not dates and "date" in words(day.name)]
    if options.time_column:
        chosen = [table.column(name) for name in options.time_column]
    elif choices:
        chosen = _best(table, choices)
    else:
        chosen = table.time_columns or list(calendar.values()) or dates[:1] or counted[:1] or clocks[:1]
        chosen = chosen or list(filter(_is_epoch, table.columns[:1]))
        chosen = chosen or [*filter(_counts_seconds, [] if options.period else table.columns)][:1]
    chosen = chosen if options.time_column else [*chosen, *fractions[:1]]
    return TimeColumns(chosen, [column for column in (*kinds, *counted, *fractions) if column not in chosen])


def read_timeline(
    table: Table, columns: list[Column], options: ReadOptions, runs: Iterable[Integers]
) -> Timeline:
    """`runs` has the rows of each run."""
    fraction = columns[-1] if len(columns) > 1 and _is_fraction(columns[-1]) else None
    timeline = _read_columns(table, columns[:-1] if fraction else columns, options, runs)
    stamps, stated = timeline.stamps, table.preamble
    if fraction and not (stamps.wall % SECOND)[stamps.valid].any():
        micro = np.nan_to_num(_numbers(table, fraction)) * _fraction_s(fraction) * SECOND
        stamps = stamps._replace(wall=stamps.wall + np.round(micro).astype(np.int64))
        table.log.facts["time"] += f" + {fraction.name}"
    timeline = replace(timeline, stamps=stamps)
    if timeline.is_elapsed and stated.start and _kind(columns[0]) != "clock" and not options.run_column:
        timeline = _from_start(table, timeline, options)
    if stated.zone and not (timeline.is_elapsed or timeline.zone or options.zone):
        timeline.zone = table.log.facts["zone"] = stated.zone
    return timeline


def _from_start(table: Table, timeline: Timeline, options: ReadOptions) -> Timeline:
    """As dates, if the stated start can be read. It is elapsed time all the same if not."""
    text, stamps = table.preamble.start, timeline.stamps
    try:
        start = parse_stamps(table, pa.array([text]), options)
    except BadInput:
        table.log.warn(f"the start, {text!r}, can be read in two ways, and is left out. See --date-order.")
        return timeline
    if not start.valid[0] or ":" not in text:
        return timeline
    table.log.facts["time"] += f", {text}"
    zone = None if start.offsets is None else zone_at(start.offsets[0])
    return Timeline(stamps._replace(wall=stamps.wall + start.wall[0]), zone, start=int(start.wall[0]))


def _read_columns(
    table: Table, columns: list[Column], options: ReadOptions, runs: Iterable[Integers]
) -> Timeline:
    first, form = columns[0], options.time_format or _saved_format(columns, options)
    calendar = _calendar(columns)
    table.log.facts["time"] = " + ".join(column.name for column in columns)
    zone = zone_in_header(" ".join(f"{column.name} {column.unit or ''}" for column in columns))
    if form and "%" in form:
        stamps = _formatted(columns, form)
    elif calendar:
        fields = pd.DataFrame({part: _numbers(table, column) for part, column in calendar.items()})
        stamps = _moments(pa.array(pd.to_datetime(fields, errors="coerce")))
    elif len(columns) > 2:
        raise BadInput("--time-column takes a date and a time, or columns named year, month, day and so on.")
    elif len(columns) == 2:
        day, time = sorted(columns, key=lambda column: _kind(column) == "clock")
        stamps = _date_and_time(table, day, time, options)
    elif pa.types.is_timestamp(first.cells.type) or pa.types.is_date(first.cells.type):
        stamps = _moments(first.cells)
        if stated := getattr(first.cells.type, "tz", None):
            zone = zone_named(stated)
            stamps = stamps._replace(wall=to_wall(stamps.wall, zone))
            stamps = stamps._replace(offsets=(stamps.wall - _moments(first.cells).wall) / SECOND)
            return Timeline(stamps, zone)
    elif _kind(first) == "clock":
        return Timeline(_since_start(_clock(table, first), runs), elapsed_s=1.0)
    elif holds_numbers(first) and not _is_compact(first):
        return _counted(table, first, form, zone)
    elif parts := _date_and_span(first):
        stamps = _date_and_time(table, *parts, options)
    else:
        texts = first.texts()
        if most(re.fullmatch(_TWO_STAMPS, text) for text in first.sample):
            texts = pc.replace_substring_regex(texts, _TWO_STAMPS, r"\1")
        for column in filter(_holds_zones, table.columns):
            texts = pc.binary_join_element_wise(texts, column.texts().fill_null(""), " ")
        stamps = parse_stamps(table, texts, options)
    if stamps.offsets is not None:
        stated = stamps.offsets[np.isfinite(stamps.offsets) & stamps.valid]
        zone = zone_at(stated[0]) if len(stated) else zone
    if stamps.order:
        table.log.facts["date order"] = stamps.order
    return Timeline(stamps, zone)


def _saved_format(columns: list[Column], options: ReadOptions) -> str | None:
    """The format of a model's history, unless these times are plainly in another."""
    form, first = options.saved.time_format, columns[0]
    if form is None or pa.types.is_temporal(first.cells.type):
        return None
    if "%" in form:
        is_iso = not form.startswith("%Y") and most(re.match(r"\d{4}-\d\d-", text) for text in first.sample)
        return form if not is_iso and _formatted(columns, form).valid.mean() > 0.5 else None
    is_epoch = most(re.match(r"\d{10}", text) for text in first.sample)
    return None if is_epoch or first.unit or split_unit(first.name)[1] else form


def require_times(table: Table, column: Column, timeline: Timeline, has_readings: Mask) -> None:
    """Rows of readings with no time are totals or notes, and are left out. A misspelled time is a fault."""
    lost = has_readings & ~timeline.stamps.valid
    if not lost.any():
        return
    texts = column.texts()
    misspelled = lost & mask(pc.match_substring_regex(texts, r"^\W?\d"))
    if misspelled.any() or np.count_nonzero(lost) > max(5, np.count_nonzero(has_readings) / 10):
        row = int((misspelled if misspelled.any() else lost).argmax())
        raise table.fault(
            row,
            f"cannot read the time {texts[row].as_py() or ''!r:.60} in {table.log.facts['time']!r}. "
            "Correct it, or give --time-column or --time-format.",
        )
    table.log.warn(f"no time on {table.places(lost)}: left out.")


def _kind(column: Column) -> str | None:
    """'stamp', 'date', 'clock', or None for a column that is not spelled as a time."""
    kind = column.cells.type
    if pa.types.is_time(kind) or pa.types.is_duration(kind):
        return "clock"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "stamp" if (_moments(column.cells).wall % DAY).any() else "date"
    if not column.is_text and not (pa.types.is_integer(kind) and names_time(column.name)):
        return None
    if column.is_plain and not names_time(column.name):
        return None
    if _is_compact(column):
        return "date" if len(column.sample[0]) == 8 else "stamp"
    if most(re.match(_SPAN, text) for text in column.sample):
        return "clock"
    if most(_CLOCK.match(text) and ("." not in text[:3] or _is_hour(column)) for text in column.sample):
        return "clock"
    if not most(map(looks_like_time, column.sample)):
        return None
    clocks = (re.search(r"\d[T _,-]+\D{0,3}(\d\d?[:.h]?\d\d.*)", text[5:]) for text in column.sample)
    is_midnight = all(re.fullmatch(r"(12:00(:00)? ?AM)?[^1-9]*", clock[1]) for clock in clocks if clock)
    return "date" if is_midnight else "stamp"


def _is_compact(column: Column) -> bool:
    form = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-4])([0-5]\d){0,2})?"
    digits = [text for text in column.sample if text.isdigit()]
    return names_time(column.name) and bool(digits) and all(re.fullmatch(form, text) for text in digits)


def _is_epoch(column: Column) -> bool:
    """Evenly spaced seconds or milliseconds since 1970, whatever their header."""
    numbers = [int(text) for text in column.sample[:100] if re.fullmatch(r"1\d{9}(\d{3})?", text)]
    steps = np.diff(numbers)
    return len(steps) > 5 and steps[0] != 0 and most(steps == steps[0])


def _counts_seconds(column: Column) -> bool:
    """Whether it is in a unit of time and rises with every row, whatever its name."""
    unit = find_unit(column.unit or split_unit(column.name)[1])
    if not (unit and unit.quantity == "time" and holds_numbers(column)):
        return False
    steps = np.diff(_first_numbers(column))
    return len(steps) > 2 and bool((steps > 0).all())


def _first_numbers(column: Column) -> Doubles:
    texts = pd.Series(column.cells[:1000].cast(pa.string()).to_pylist(), dtype=str).str.replace(",", ".")
    return pd.to_numeric(texts, errors="coerce").dropna().to_numpy(float)


def _fraction_s(column: Column) -> float:
    """The unit of a column that is called by nothing but a part of a second, or else 0."""
    name = fold(column.name).strip("()[]")
    return (
        1e-3
        if re.fullmatch(r"ms(ecs?)?|milli(s|tm|se[ck].*)?", name)
        else 1e-6
        if re.fullmatch(r"[uμ]s(ecs?)?|microse[ck].*", name)
        else 0
    )


def _is_fraction(column: Column) -> bool:
    unit = _fraction_s(column)
    return bool(unit and column.sample) and all(
        (number := re.fullmatch(r"(\d+)([.,]0+)?", text)) and int(number[1]) * unit < 1
        for text in column.sample
    )


def _slots_a_day(column: Column, day: Column) -> int | None:
    """How many a day has, if the column numbers them from 1 within each date, as energy meters do."""
    numbers = _first_numbers(column)
    dates = np.array(day.cells[: len(numbers)].cast(pa.string()).to_pylist())
    if len(numbers) < 24 or (count := numbers.max()) not in (24, 48, 96, 144, 288):
        return None
    return (
        int(count)
        if np.array_equal(numbers[1:], np.where(dates[1:] == dates[:-1], numbers[:-1] + 1, 1))
        else None
    )


def _holds_zones(column: Column) -> bool:
    is_named = fold(column.name) in ("tz", "tzcd", "timezone", "utcoffset") and bool(column.sample)
    return is_named and not any(map(str.isdigit, column.sample))


def _is_hour(column: Column) -> bool:
    names = ("hour", "hr", "hourending", "time", "hora", "ora", "zeit", "uhrzeit", "heure")
    return stem(column.name) in names


def _calendar(columns: list[Column]) -> dict[str, Column]:
    found = {
        part: column
        for part, names in _CALENDAR.items()
        for column in columns
        if fold(column.name) in names.split() and holds_numbers(column)
    }
    return found if {"year", "month", "day"} <= found.keys() else {}


def _counts_time(column: Column) -> bool:
    """Whether a column of numbers is named as the time itself, and not as a duration such as `run time`."""
    name, unit = split_unit(column.name)
    known = find_unit(unit or column.unit)
    is_in_time = known is not None and known.quantity == "time"
    if name == "t" or (name == "T" and is_in_time):
        steps = np.diff(_first_numbers(column))
        # It falls back only where a run starts.
        return bool((steps > 0).sum() > max(len(steps) / 10, 9 * (steps < 0).sum()))
    is_named = _TIME_ALONE.fullmatch(fold(re.sub(r" #\d+$|[(\[].*", "", name))) is not None
    return is_named and (is_in_time or not known) and holds_numbers(column) and bool(column.sample)


def _best(table: Table, choices: list[list[Column]]) -> list[Column]:
    """Of the times that move with the rows: one with a zone, else an interval's end, else the first."""
    variety = [max(len(set(column.sample)) for column in choice) for choice in choices]
    moving = [choice for choice, count in zip(choices, variety, strict=True) if 2 * count >= max(variety)]
    best = max(
        moving, key=lambda c: (bool(zone_in_header(c[0].name)), bool({"end", "to"} & {*words(c[0].name)}))
    )
    if others := [choice[0].name for choice in moving if choice is not best and len(choice) == 1]:
        table.log.warn(f"the time is {best[0].name!r}, not {others[0]!r}. --time-column chooses another.")
    return best


def _moments(cells: object) -> Stamps:
    """Typed times. Those with a zone count in UTC."""
    moments = pc.cast(cells, pa.timestamp("us"), safe=False).cast(pa.int64())
    return Stamps(np.asarray(moments.fill_null(0)), mask(moments.is_valid()))


def _numbers(table: Table, column: Column) -> Doubles:
    return read_numbers(table, column, decimal_mark([column]) or decimal_mark(table.columns))[0]


def _formatted(columns: list[Column], form: str) -> Stamps:
    texts = pc.binary_join_element_wise(*(column.texts() for column in columns), " ").to_pandas()
    try:
        moments = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise BadInput(f"--time-format {form!r} is not a strptime pattern ({error}).") from None
    stamps = _moments(pa.array(moments))
    return stamps._replace(offsets=np.zeros(len(texts))) if "%z" in form.lower() else stamps


def _clock(table: Table, column: Column) -> Stamps:
    kind = column.cells.type
    if pa.types.is_time(kind) or pa.types.is_duration(kind):
        fine = pa.time64("us") if pa.types.is_time(kind) else pa.duration("us")
        return _moments(column.cells.cast(fine, safe=False).cast(pa.int64()))
    if most(re.match(_SPAN, text) for text in column.sample):
        return _span_ends(column)
    if _kind(column) == "clock":
        return parse_clock(pc.replace_substring_regex(column.texts(), r"^(\d+)\.(\d\d)\.", r"\1:\2:"))
    # Numbers are a share of the day, hours, HHMM or HHMMSS.
    numbers = _numbers(table, column)
    valid, numbers = np.isfinite(numbers), np.nan_to_num(numbers, posinf=0, neginf=0)
    if numbers.max() <= 24:
        seconds = numbers * (86400 if (numbers % 1).any() and numbers.max() < 1 else 3600)
    else:
        digits = numbers * (100 if numbers.max() <= 2400 else 1)
        seconds = digits // 10000 * 3600 + digits // 100 % 100 * 60 + digits % 100
        valid &= (digits // 100 % 100 < 60) & (digits % 100 < 60) & (digits <= 240000)
    return Stamps(np.round(seconds).astype(np.int64) * SECOND, valid)


def _date_and_span(column: Column) -> tuple[Column, Column] | None:
    """The two parts of `2024-05-13 00:00-00:29`. An offset looks alike, but hardly ever changes."""
    form = rf"^(.*?),? +({_SPAN[1:-1]})$"
    if len({found[4] for text in column.sample if (found := re.match(form, text))}) < 4:
        return None
    day, span = (pc.replace_substring_regex(column.texts(), form, part) for part in (r"\1", r"\2"))
    return Column(column.name, day), Column(column.name, span)


def _span_ends(column: Column) -> Stamps:
    """A span's reading is its mean, which a tick stamps at its end. `00:00-00:29` ends at half past."""
    start, end = (
        parse_clock(pc.replace_substring_regex(column.texts(), _SPAN, part)) for part in (r"\1", r"\2")
    )
    lengths = (end.wall - start.wall - 1) % DAY + 1
    for grain in (SECOND, 60 * SECOND):
        lengths += np.where((lengths + grain) % (5 * grain) == 0, grain, 0)
    return Stamps(start.wall + lengths, start.valid & end.valid)


def _date_and_time(table: Table, day: Column, time: Column, options: ReadOptions) -> Stamps:
    clock = _clock(table, time)
    if not (_kind(time) or _is_hour(time)) and (count := _slots_a_day(time, day)):
        numbers = _numbers(table, time)
        clock = Stamps(np.nan_to_num(numbers).astype(np.int64) * (DAY // count), np.isfinite(numbers))
    if pa.types.is_temporal(day.cells.type):
        days = _moments(day.cells)
    elif holds_numbers(day) and not _is_compact(day):
        days = _counted(table, day, "excel", None).stamps
    else:
        # A spreadsheet may give each date once, on the first of its rows.
        return parse_stamps(table, pc.fill_null_forward(day.texts()), options, clock)
    return clock._replace(wall=days.wall + clock.wall, valid=days.valid & clock.valid)


def _since_start(clock: Stamps, runs: Iterable[Integers]) -> Stamps:
    """A time of day with no date passes midnight wherever it falls back by over half a day."""
    wall = clock.wall.copy()
    for run in runs if wall.max() <= DAY else ():
        rows = run[clock.valid[run]]
        steps = np.diff(wall[rows], prepend=wall[rows[:1]])
        wall[rows] += np.cumsum((steps < -12 * HOUR).astype(int) - (steps > 23 * HOUR)) * DAY
    return Stamps(wall, clock.valid)


def _counted(table: Table, column: Column, form: str | None, zone: str | None) -> Timeline:
    """Epoch time, a spreadsheet's serial days, or the time since a start."""
    numbers = _numbers(table, column)
    valid = np.isfinite(numbers)
    numbers = np.where(valid, numbers, 0)
    size = float(np.median(numbers[valid])) if valid.any() else 0.0
    steps = np.diff(np.unique(numbers[valid][:10_000]))
    step = float(np.median(steps)) if len(steps) else 1.0
    named = _TIME_ALONE.fullmatch(fold(column.name))
    unit = find_unit(form or split_unit(column.name)[1] or column.unit or (named and named["unit"]))
    unit = unit or (None if form else find_unit(words(column.name)[-1] if words(column.name) else None))
    if form and form != "excel" and not (unit and unit.quantity == "time"):
        raise BadInput(
            f"--time-format {form!r} is not a strptime pattern, 'excel', or a unit such as s or ms."
        )
    is_serial = 30_000 < size < 73_000 and (step < 1 or "date" in fold(column.name))
    if is_serial and not (form or unit or "date" in fold(column.name) or _fits_days(numbers[valid], step)):
        raise BadInput(
            f"{table.origin}: {column.name!r} is ambiguous. Numbers such as {size:g} could be seconds since "
            "a start, or a spreadsheet's days. Settle it with --time-format s or --time-format excel."
        )
    if form == "excel" or (is_serial and not unit):
        table.log.facts["time"] += ", in spreadsheet days"
        # Serial days are rounded, and a stamp a moment after its tick would fall in the next.
        grain = 60 * SECOND if step > 1e-3 and _decimals(numbers) <= 5 else SECOND if step > 1e-5 else 1000
        wall = (
            np.round((numbers - _EXCEL_EPOCH_DAYS) * (DAY / grain)).clip(-1e10, 1e13).astype(np.int64) * grain
        )
        return Timeline(Stamps(wall, valid & (np.abs(numbers) < 1e6)), zone)
    epoch = next((scale for scale in (1, 1e-3, 1e-6, 1e-9) if 3e8 < size * scale < 5e9), None)
    scale = unit.scale if unit and unit.quantity == "time" else epoch or 1.0
    is_epoch = 3e8 < size * scale < 5e9
    table.log.facts["time"] += f", in units of {scale:g} s since {'1970' if is_epoch else 'the start'}"
    # Minutes and hours are rounded too.
    grain = SECOND if scale > 1 and step * scale >= 0.99 else 1
    valid &= np.abs(numbers * scale) < 2e11
    wall = np.round(np.where(valid, numbers, 0) * (scale * SECOND / grain)).astype(np.int64) * grain
    return Timeline(Stamps(wall, valid), "UTC" if is_epoch else None, None if is_epoch else scale)


def _fits_days(numbers: Doubles, step: float) -> bool:
    """Whether the steps are round as parts of a day, and are not as decimals."""
    leading = step / 10 ** np.floor(np.log10(step))
    if np.isclose(leading, [1, 2, 2.5, 5, 10], rtol=0.02).any():
        return False
    return _decimals(numbers) > 4 or bool(abs(nearest_round(step * DAY) / (step * DAY) - 1) < 0.05)


def _decimals(numbers: Doubles) -> int:
    sample = numbers[:1000]
    return next((places for places in range(9) if np.array_equal(sample, sample.round(places))), 9)
