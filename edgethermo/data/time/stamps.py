"""Dates and times as text. One stamp shows the `strptime` pattern, and DuckDB parses all that fit it."""

import re
import unicodedata
from datetime import datetime, timedelta
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgethermo.data.database import connect
from edgethermo.data.names import words
from edgethermo.data.options import ReadOptions
from edgethermo.data.table import Cells, Doubles, Integers, Mask, Table, mask, most
from edgethermo.data.time.zones import offset_of
from edgethermo_runtime.errors import BadInput

SECOND = 1_000_000
"""Times are whole microseconds after 1970."""
HOUR = 3600 * SECOND
DAY = 24 * HOUR

_TIME_WORDS = {
    "time", "timestamp", "datetime", "date", "stamp", "ts", "epoch", "unix", "unixtime", "elapsed", "utc",
    "zeit", "zeitstempel", "datum", "uhrzeit", "fecha", "hora", "tiempo", "heure", "temps", "horodatage",
    "ora", "tijd", "tid", "czas", "дата", "время",
}  # fmt: skip
_MONTHS = [
    "jan ene gen", "feb fev", "mar mrz mrt maa", "apr avr abr", "may mai mag mei", "jun juin giu",
    "jul juil lug", "aug aou ago", "sep set", "oct okt ott out", "nov", "dec dez dic",
]  # fmt: skip
_MONTH = {start: number for number, starts in enumerate(_MONTHS, 1) for start in starts.split()}
_HALF = r"(?i:(?<![a-z])[ap]\.?\s?m\b\.?)|[上下]午|午[前後]|오[전후]"
_LOOKS = re.compile(
    r"'?([A-Za-z]{3,9},? +)??(\d{1,4} ?[-/.年] ?\d{1,2} ?[-/.月] ?\d{1,4}(?![\d,])"
    r"|\d{8}[T _-]\d\d|\d{4}-\d\d$"
    r"|\d{1,4}[-/. ]*(?P<inner>[^\W\d_]{3,10})[-/., ]*\d\d|(?P<outer>[^\W\d_]{3,10})[-/. ]+\d{1,2}\D+\d\d)"
    r"|\d{1,4}:\d\d(?!\d)"
)
# What a date's fields mean, by their shape: Y is four digits, b a month's name, n another number.
_DATES = {
    "Ynn": ["Ymd"], "Yn": ["Ym"], "Ybn": ["Yd"], "nbY": ["dY"], "bnY": ["dY"], "bnn": ["dy"],
    "nbn": ["dy"], "nnY": ["dmY", "mdY"], "nnn": ["dmy", "mdy", "ymd"],
}  # fmt: skip
_MAX_SPELLINGS, _MAX_MISSES = 500, 20
_LONG = 50_000
_CARRIES = {("H", "24"): DAY, ("S", "60"): 60 * SECOND}
_UNREAD = np.iinfo(np.int64).min


class AmbiguousDates(BadInput):
    """Nothing in the column tells day from month."""


class Stamps(NamedTuple):
    wall: Integers
    """The clock as written."""
    valid: Mask
    offsets: Doubles | None = None
    """Seconds ahead of UTC, or NaN where a stamp does not say."""
    order: str | None = None
    """The order of day and month, where the spelling leaves that to the values."""


class _StampForm(NamedTuple):
    """How one stamp is written. Its words stand in the patterns as they are, and their meaning here."""

    patterns: dict[str, str]
    """By the order of day and month, or under "any" if the spelling fixes that."""
    month: int
    half: int | None
    """The hours before this half of the day, on a 12-hour clock."""
    offset: float
    carry: int
    """What `strptime` cannot count: the day that 24:00 ends, or a leap second."""


def names_time(name: str) -> bool:
    return bool(_TIME_WORDS.intersection(words(name)) or re.search("时间|日期|時[間刻]|日[時付]", name))


def looks_like_time(text: str) -> bool:
    found = _LOOKS.match(text)
    month = found and (found["inner"] or found["outer"])
    return bool(found and (not month or _month(month)))


def parse_clock(texts: Cells) -> Stamps:
    """Times of day, or hours and minutes since a start, with no date."""
    is_plain = mask(
        pc.match_substring_regex(texts, r"^(\d{1,4} ?d(ays?)? +)?\d{1,6}:[0-5]?\d(:[0-5]?\d([.,]\d+)?)?$")
    )
    walls, offsets = _parse(
        pc.if_else(is_plain, None, pc.binary_join_element_wise("1970-1-1", texts, " ")), None
    )
    wall = walls.get("any", np.full(len(texts), _UNREAD))
    with connect() as database:
        spans = database.from_arrow(pa.table({"text": texts.filter(is_plain)}))
        wall[is_plain] = spans.select("epoch_us(replace(text, ',', '.')::interval)").to_arrow_table()[0]
    return Stamps(wall, wall != _UNREAD, offsets)


def parse_stamps(table: Table, texts: Cells, options: ReadOptions, clock: Stamps | None = None) -> Stamps:
    """Dates, with a time in the same cell or in `clock`. Unless given, the column decides their order."""
    order, saved = options.date_order, options.saved.date_order
    walls, offsets = _parse(texts, order or saved)
    fixed = walls.pop("any", np.full(len(texts), _UNREAD))
    is_open = np.any([wall != _UNREAD for wall in walls.values()] or [np.zeros(len(texts), bool)], axis=0)
    valid = is_open | (fixed != _UNREAD)
    if clock:
        valid, offsets = valid & clock.valid, clock.offsets

    def read_as(candidate: str) -> Integers:
        wall: Integers = np.where(is_open, walls.get(candidate, fixed), fixed)
        return wall + clock.wall if clock else wall

    if not is_open.any():
        return Stamps(read_as("any"), valid, offsets)
    first_misfit = {
        candidate: int(np.append(is_open & (walls.get(candidate, fixed) == _UNREAD), True).argmax())
        for candidate in ([order] if order else walls)
    }
    if not (fitting := [candidate for candidate, row in first_misfit.items() if row == len(texts)]):
        best = max(first_misfit, key=first_misfit.__getitem__)
        basis = f"--date-order {order}" if order else f"the dates above it, which are {best}"
        problem = f"does not fit {basis}. Correct the dates or --date-order."
        raise table.fault(first_misfit[best], f"{texts[first_misfit[best]].as_py()!r} {problem}")
    is_settled = len(fitting) == 1
    if (differing := np.any([walls[other] != walls[fitting[0]] for other in fitting], axis=0)).any():
        row, is_settled = int(differing.argmax()), True
        text = texts[row].as_py()
        running = [candidate for candidate in fitting if _runs_through_midnight(read_as(candidate)[valid])]
        if len(running) == 1:
            fitting, reason = running, "so that one day runs into the next"
        elif saved and saved in fitting:
            fitting, reason = [saved], "as in the model's history"
        elif re.search(r"^\D*\d+\.\d\d?\.\d| \d+\.\d\d?\.\d{4}", text) and "dmy" in fitting:
            fitting, reason = ["dmy"], "as is usual with dots"
        else:
            days = {datetime(1970, 1, 1) + timedelta(int(walls[c][row] // DAY)): c for c in reversed(fitting)}
            raise AmbiguousDates(
                f"{table.origin}, {table.place(row)}: the date order is ambiguous. {text!r} could be "
                + " or ".join(f"{day.day} {day:%B %Y}" for day in reversed(days))
                + f". Settle it with --date-order {' or --date-order '.join(reversed(days.values()))}."
            )
        table.log.warn(f"dates such as {text!r} are read as {fitting[0]}, {reason}. See --date-order.")
    wall = read_as(fitting[0])
    if (fixed != _UNREAD).any():
        _require_steady(table, wall, valid)
    return Stamps(wall, valid, offsets, fitting[0] if is_settled else None)


def _parse(texts: Cells, order: str | None) -> tuple[dict[str, Integers], Doubles | None]:
    """Each row's time under each order of day and month, and its offset. A column may mix spellings."""
    walls: dict[str, Integers] = {}
    offsets, rows = np.full(len(texts), np.nan), np.arange(len(texts))
    left, misses = mask(texts.is_valid()), 0
    with connect() as database:
        for _ in range(_MAX_SPELLINGS):
            if not left.any() or misses > _MAX_MISSES:
                break
            if not left.all():
                rows, texts = rows[left], texts.filter(left)
            if re.search(r"[.,]\d{10}", texts[len(texts) // 2].as_py()):
                texts = pc.replace_substring_regex(texts, r"([.,]\d{9})\d+", r"\1")
            example = texts[len(texts) // 2]
            spelling, left = _spelling(example.as_py(), order), mask(pc.not_equal(texts, example))
            misses += not spelling.patterns
            patterns = spelling.patterns
            if len(texts) > _LONG and not order:
                # A failed parse is slow, so a long column is spared orders that a few rows rule out.
                some = texts.take(np.arange(0, len(texts), len(texts) // 1000))
                whole = {
                    c: p
                    for c, p in patterns.items()
                    if (_strptime(database, some, p, spelling) != _UNREAD).all()
                }
                patterns = whole or patterns
            for candidate, pattern in patterns.items():
                wall = _strptime(database, texts, pattern, spelling)
                fits = wall != _UNREAD
                left = left & ~fits
                if len(wall) == len(offsets) and fits.all():
                    # Most columns have one spelling, and need no copying from row to row.
                    places: Integers | slice = slice(None)
                else:
                    places, wall = rows[fits], wall[fits]
                wall += spelling.carry
                if spelling.half is not None:
                    wall += (spelling.half - 12 * (wall % DAY >= 12 * HOUR)) * HOUR
                if candidate not in walls:
                    walls[candidate] = np.full(len(offsets), _UNREAD)
                walls[candidate][places], offsets[places] = wall, spelling.offset
    return walls, None if np.isnan(offsets).all() else offsets


def _strptime(
    database: duckdb.DuckDBPyConnection, texts: Cells, pattern: str, spelling: _StampForm
) -> Integers:
    database.register("stamps", pa.table({"text": texts}))
    query = "select epoch_us(try_strptime(? || text, ?)::timestamp) from stamps"
    month = (f"{spelling.month} ", f"%m {pattern}") if spelling.month else ("", pattern)
    wall = np.asarray(database.sql(query, params=month).to_arrow_table()[0].fill_null(_UNREAD))
    # DuckDB takes 24 for the year 24, where the pattern asks for four digits.
    return np.where((wall > -300 * 365 * DAY) & (wall < 7000 * 365 * DAY), wall, _UNREAD)


def _spelling(text: str, order: str | None) -> _StampForm:
    clock_end = re.search(rf"(?::\d\d?|T\d{{4,6}})(?:[.,:]\d+)*\s*(?:{_HALF})?\s*(.*)", text)
    rest = clock_end[1] if clock_end else ""
    zone = next((part for part in (rest, rest.partition(" ")[0]) if offset_of(part) is not None), "")
    plain = text.removesuffix(rest) + rest.replace(zone, " " * len(zone), 1)
    number = r"^\d{4}|(?<=[.,])\d+|\d\d" if re.match(r"\d{8}", text) else r"\d+"
    fields = [f for f in re.finditer(rf"{number}|[^\W\d_]{{3,}}", plain) if f[0].isdigit() or _month(f[0])]
    # The clock comes last, first, or before the year, as in Mon Mar 11 18:00:00 2024.
    hour = next((at for at, field in enumerate(fields) if re.match(r"\d\d?:", text[field.start() :])), 3)
    if hour == 0:
        date = fields[-3:]
    elif hour < 3 and text[fields[hour].start() - 1] == " ":
        date = fields[:2] + [field for field in fields[-1:] if len(field[0]) == 4]
    else:
        date = fields[:3]
    clock = [field for field in fields if field not in date]
    shape = "".join("b" if not field[0].isdigit() else "Y" if len(field[0]) == 4 else "n" for field in date)
    meanings = ["yd"] if (shape, order) == ("nbn", "ymd") else _DATES.get(shape, [])
    # Nobody puts a short year first with dots, or writes it with one digit.
    if shape == "nnn" and order != "ymd" and not re.match(r"\d\d[^.]", text[date[0].start() :]):
        meanings = meanings[:2]
    codes = dict(zip(clock, "HMSn", strict=False))
    carries = {field: _CARRIES[key] for field in codes if (key := (codes[field], field[0])) in _CARRIES}
    patterns = {}
    for meaning in meanings if len(clock) <= 4 and "%" not in text else ():
        pattern = list(text)
        for field, code in [*zip((f for f in date if f[0].isdigit()), meaning, strict=True), *codes.items()]:
            if field not in carries:
                pattern[field.start() : field.end()] = [f"%{code}"] + [""] * (len(field[0]) - 1)
        patterns[meaning.lower() if len(meanings) > 1 else "any"] = "".join(pattern)
    half = re.search(_HALF, plain)
    return _StampForm(
        patterns,
        month=sum(_month(field[0]) or 0 for field in date),
        half=12 * bool(re.search("[pP下後후]", half[0])) if half else None,
        offset=(offset_of(zone) or 0) if zone else np.nan,
        carry=sum(carries.values()),
    )


def _month(word: str) -> int | None:
    plain = unicodedata.normalize("NFKD", word.casefold()).encode("ascii", "ignore").decode()
    return _MONTH.get(plain[:4]) or _MONTH.get(plain[:3])


def _runs_through_midnight(wall: Integers) -> bool:
    """Whether most days lead into the next. Under the wrong order, each midnight jumps a month."""
    ordered = np.unique(wall)
    across = np.diff(ordered)[np.diff(ordered // DAY) > 0]
    return len(ordered) > len(across) + 1 and most(across < DAY)


def _require_steady(table: Table, wall: Integers, valid: Mask) -> None:
    """A spreadsheet in another locale converts the dates that it can, swapped, and leaves the rest."""
    rows = np.flatnonzero(valid)
    steps = np.diff(wall[rows])
    against = steps * (1 if most(steps[:1000] >= 0) else -1) < -20 * DAY
    if against.any():
        raise table.fault(
            rows[against.argmax() + 1],
            "the dates are spelled in two ways and jump by months, as when a spreadsheet has swapped day and "
            "month in some cells. Use the original export.",
        )


def typed_stamps(cells: object) -> Stamps:
    """Typed times. Those with a zone count in UTC."""
    moments = pc.cast(cells, pa.timestamp("us"), safe=False).cast(pa.int64())
    return Stamps(np.asarray(moments.fill_null(0)), mask(moments.is_valid()))
