"""Which columns hold the time, and in what way."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from edgethermo.data.names import fold, split_unit, stem, words
from edgethermo.data.options import ReadOptions
from edgethermo.data.table import Column, Doubles, Table, most
from edgethermo.data.time.stamps import (
    DAY,
    looks_like_time,
    names_time,
    typed_stamps,
)
from edgethermo.data.time.zones import zone_in_header
from edgethermo.data.values.numbers import holds_numbers
from edgethermo_runtime.units import find_unit

_CLOCK = re.compile(
    r"([上下]午 ?|\d{1,4} ?d(ays?)? +)?\d{1,6}:\d\d(?![\d/-]|.* \w+[-/. ]+\w+[-/., ]+\d\d)"
    r"|([01]?\d|2[0-4])\.[0-5]\d\.[0-5]\d$"
)
SPAN = r"^(\d\d?:\d\d(?::\d\d)?) ?(?:[-–~]|to|bis) ?(\d\d?:\d\d(?::\d\d)?)$"
_CALENDAR = {
    "year": "year yr yyyy jahr año", "month": "month mo monat mes", "day": "day dy dd tag dia día",
    "hour": "hour hr hh stunde hora", "minute": "minute min mn minuto", "second": "second sec ss",
}  # fmt: skip
TIME_ALONE = re.compile(
    r"(elapsed|relative|rel|unix|epoch|posix|test|log|sample|sim|excel|serial)?"
    r"(time|timestamp|datetime|date|ts|epoch|unix|elapsed|xvalue|zeit|tiempo|temps|时间|seconds?|secs?|(?<=d)minutes|(?<=d)hours)"
    r"(stamp|elapsed|unix|epoch|utc)?(in)?(?P<unit>[mnu]?s|secs?|seconds|mins?|minutes|h|hrs?|hours|d|days)?"
)


class TimeColumns(NamedTuple):
    chosen: list[Column]
    others: list[Column]
    """They hold times too, and so are no channels."""


def find_time(table: Table, options: ReadOptions) -> TimeColumns:
    kinds = {column: kind for column in table.columns if (kind := time_kind(column))}
    calendar = calendar_of(table.columns)
    fractions = list(filter(is_fraction, table.columns)) if kinds or calendar else []
    counted = [c for c in table.columns if c not in (*kinds, *fractions) and _counts_time(c)]
    dates, clocks = ([column for column in kinds if kinds[column] == kind] for kind in ("date", "clock"))
    choices = [[column] for column in kinds if kinds[column] == "stamp"]
    others = [column for column in table.columns if column not in kinds] if dates and not choices else []
    hours = [*filter(is_hour, others)] or [c for c in others if slots_a_day(c, dates[0])]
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


def time_kind(column: Column) -> str | None:
    """'stamp', 'date', 'clock', or None for a column that is not spelled as a time."""
    kind = column.cells.type
    if pa.types.is_time(kind) or pa.types.is_duration(kind):
        return "clock"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "stamp" if (typed_stamps(column.cells).wall % DAY).any() else "date"
    if not column.is_text and not (pa.types.is_integer(kind) and names_time(column.name)):
        return None
    if column.is_plain and not names_time(column.name):
        return None
    if is_compact(column):
        return "date" if len(column.sample[0]) == 8 else "stamp"
    if most(re.match(SPAN, text) for text in column.sample):
        return "clock"
    if most(_CLOCK.match(text) and ("." not in text[:3] or is_hour(column)) for text in column.sample):
        return "clock"
    if not most(map(looks_like_time, column.sample)):
        return None
    clocks = (re.search(r"\d[T _,-]+\D{0,3}(\d\d?[:.h]?\d\d.*)", text[5:]) for text in column.sample)
    is_midnight = all(re.fullmatch(r"(12:00(:00)? ?AM)?[^1-9]*", clock[1]) for clock in clocks if clock)
    return "date" if is_midnight else "stamp"


def is_compact(column: Column) -> bool:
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


def fraction_s(column: Column) -> float:
    """The unit of a column that is called by nothing but a part of a second, or else 0."""
    name = fold(column.name).strip("()[]")
    if re.fullmatch(r"ms(ecs?)?|milli(s|tm|se[ck].*)?", name):
        return 1e-3
    return 1e-6 if re.fullmatch(r"[uμ]s(ecs?)?|microse[ck].*", name) else 0


def is_fraction(column: Column) -> bool:
    unit = fraction_s(column)
    return bool(unit and column.sample) and all(
        (number := re.fullmatch(r"(\d+)([.,]0+)?", text)) and int(number[1]) * unit < 1
        for text in column.sample
    )


def slots_a_day(column: Column, day: Column) -> int | None:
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


def is_hour(column: Column) -> bool:
    names = ("hour", "hr", "hourending", "time", "hora", "ora", "zeit", "uhrzeit", "heure")
    return stem(column.name) in names


def calendar_of(columns: list[Column]) -> dict[str, Column]:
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
    is_named = TIME_ALONE.fullmatch(fold(re.sub(r" #\d+$|[(\[].*", "", name))) is not None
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
