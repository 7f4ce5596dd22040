"""What time each row is at."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from edgethermo.data.names import fold, split_unit, words
from edgethermo.data.options import ReadOptions
from edgethermo.data.table import Column, Doubles, Integers, Mask, Table, mask, most
from edgethermo.data.time.clocks import date_and_span, read_clock, since_start
from edgethermo.data.time.columns import (
    TIME_ALONE,
    calendar_of,
    fraction_s,
    is_compact,
    is_fraction,
    is_hour,
    slots_a_day,
    time_kind,
)
from edgethermo.data.time.grid import nearest_round
from edgethermo.data.time.stamps import (
    DAY,
    SECOND,
    Stamps,
    parse_stamps,
    typed_stamps,
)
from edgethermo.data.time.zones import to_utc, to_wall, zone_at, zone_in_header, zone_named
from edgethermo.data.values.numbers import holds_numbers, numbers_of
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.units import find_unit

_TWO_STAMPS = r"^\S+[ T]\d\d?:\S+ (?:[-–/~]|to) (\S+[ T]\d\d?:.*)$"
"""A span with both its dates. Its end is the time."""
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


def read_timeline(
    table: Table, columns: list[Column], options: ReadOptions, runs: Iterable[Integers]
) -> Timeline:
    """`runs` has the rows of each run."""
    fraction = columns[-1] if len(columns) > 1 and is_fraction(columns[-1]) else None
    timeline = _read_columns(table, columns[:-1] if fraction else columns, options, runs)
    stamps, stated = timeline.stamps, table.preamble
    if fraction and not (stamps.wall % SECOND)[stamps.valid].any():
        micro = np.nan_to_num(numbers_of(table, fraction)) * fraction_s(fraction) * SECOND
        stamps = stamps._replace(wall=stamps.wall + np.round(micro).astype(np.int64))
        table.log.facts["time"] += f" + {fraction.name}"
    timeline = replace(timeline, stamps=stamps)
    if timeline.is_elapsed and stated.start and time_kind(columns[0]) != "clock" and not options.run_column:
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
    calendar = calendar_of(columns)
    table.log.facts["time"] = " + ".join(column.name for column in columns)
    zone = zone_in_header(" ".join(f"{column.name} {column.unit or ''}" for column in columns))
    if form and "%" in form:
        stamps = _formatted(columns, form)
    elif calendar:
        fields = pd.DataFrame({part: numbers_of(table, column) for part, column in calendar.items()})
        stamps = typed_stamps(pa.array(pd.to_datetime(fields, errors="coerce")))
    elif len(columns) > 2:
        raise BadInput("--time-column takes a date and a time, or columns named year, month, day and so on.")
    elif len(columns) == 2:
        day, time = sorted(columns, key=lambda column: time_kind(column) == "clock")
        stamps = _date_and_time(table, day, time, options)
    elif pa.types.is_timestamp(first.cells.type) or pa.types.is_date(first.cells.type):
        stamps = typed_stamps(first.cells)
        if stated := getattr(first.cells.type, "tz", None):
            zone = zone_named(stated)
            stamps = stamps._replace(wall=to_wall(stamps.wall, zone))
            stamps = stamps._replace(offsets=(stamps.wall - typed_stamps(first.cells).wall) / SECOND)
            return Timeline(stamps, zone)
    elif time_kind(first) == "clock":
        return Timeline(since_start(read_clock(table, first), runs), elapsed_s=1.0)
    elif holds_numbers(first) and not is_compact(first):
        return _counted(table, first, form, zone)
    elif parts := date_and_span(first):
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


def _holds_zones(column: Column) -> bool:
    is_named = fold(column.name) in ("tz", "tzcd", "timezone", "utcoffset") and bool(column.sample)
    return is_named and not any(map(str.isdigit, column.sample))


def _formatted(columns: list[Column], form: str) -> Stamps:
    texts = pc.binary_join_element_wise(*(column.texts() for column in columns), " ").to_pandas()
    try:
        moments = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise BadInput(f"--time-format {form!r} is not a strptime pattern ({error}).") from None
    stamps = typed_stamps(pa.array(moments))
    return stamps._replace(offsets=np.zeros(len(texts))) if "%z" in form.lower() else stamps


def _date_and_time(table: Table, day: Column, time: Column, options: ReadOptions) -> Stamps:
    clock = read_clock(table, time)
    if not (time_kind(time) or is_hour(time)) and (count := slots_a_day(time, day)):
        numbers = numbers_of(table, time)
        clock = Stamps(np.nan_to_num(numbers).astype(np.int64) * (DAY // count), np.isfinite(numbers))
    if pa.types.is_temporal(day.cells.type):
        days = typed_stamps(day.cells)
    elif holds_numbers(day) and not is_compact(day):
        days = _counted(table, day, "excel", None).stamps
    else:
        # A spreadsheet may give each date once, on the first of its rows.
        return parse_stamps(table, pc.fill_null_forward(day.texts()), options, clock)
    return clock._replace(wall=days.wall + clock.wall, valid=days.valid & clock.valid)


def _counted(table: Table, column: Column, form: str | None, zone: str | None) -> Timeline:
    """Epoch time, a spreadsheet's serial days, or the time since a start."""
    numbers = numbers_of(table, column)
    valid = np.isfinite(numbers)
    numbers = np.where(valid, numbers, 0)
    size = float(np.median(numbers[valid])) if valid.any() else 0.0
    steps = np.diff(np.unique(numbers[valid][:10_000]))
    step = float(np.median(steps)) if len(steps) else 1.0
    named = TIME_ALONE.fullmatch(fold(column.name))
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
