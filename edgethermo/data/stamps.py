"""Dates and times as text, in the spellings of the world's loggers.

A stamp is split at its first colon. The date and hour before it have few distinct spellings, and each is
parsed once. Arrow parses what follows.
"""

import re
import unicodedata
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgethermo.data.names import words
from edgethermo.data.options import ReadOptions
from edgethermo.data.table import Cells, Doubles, Integers, Mask, Table, distinct, mask, most
from edgethermo.data.zones import offset_of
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
_HALVES = {"上午": 0, "下午": 12, "午前": 0, "午後": 12, "오전": 0, "오후": 12}
_FILLER = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|t|de|of|at|st|nd|rd|th|[年月日]+")
_DATE = r"\d{1,4} ?[-/.年] ?\d{1,2} ?[-/.月] ?\d{1,4}(?![\d,])|\d{8}[T _-]\d\d|\d{4}-\d\d$"
_NAMED_DATE = (
    r"\d{1,4}[-/. ]*(?P<inner>[^\W\d_]{3,10})[-/., ]*\d\d|(?P<outer>[^\W\d_]{3,10})[-/. ]+\d{1,2}\D+\d\d"
)
_LOOKS = re.compile(rf"[#']?([A-Za-z]{{3,9}},? +)??({_DATE}|{_NAMED_DATE})|\d{{1,4}}:\d\d(?!\d)")
_TAIL = (
    r"(?i)^(?P<minute>[0-5]?\d)(?::(?P<second>[0-6]?\d)(?:[.,:](?P<fraction>\d+))?)?\s*"
    r"(?:(?P<half>[ap])\.?\s?m\.?)?\s*(?P<zone>\D.*)?$"
)


class AmbiguousDates(BadInput):
    """Nothing in the column tells day from month."""


class Stamps(NamedTuple):
    wall: Integers
    """The clock as written."""
    valid: Mask
    offsets: Doubles | None = None
    """Seconds ahead of UTC, NaN where a stamp does not say, and infinite where its zone is not known."""
    order: str | None = None
    """The order of day and month, where the spelling leaves that to the values."""


def names_time(name: str) -> bool:
    return bool(_TIME_WORDS.intersection(words(name)) or re.search("时间|日期|時[間刻]|日[時付]", name))


def looks_like_time(text: str) -> bool:
    found = _LOOKS.match(text)
    month = found and (found["inner"] or found["outer"])
    return bool(found and (not month or _month(month)))


def parse_clock(texts: Cells) -> Stamps:
    """Times of day, or hours and minutes since a start, with no date."""
    heads, codes, time, valid, offsets = _split(texts)
    found = [re.fullmatch(r"(\D{2})? ?(\d{1,6})", head) for head in heads]
    hours = np.array([_hour(int(f[2]), f[1]) if f and f[1] in (None, *_HALVES) else -1 for f in found])
    return Stamps(time.wall(hours[codes]), valid & (hours >= 0)[codes], offsets)


def parse_stamps(table: Table, texts: Cells, options: ReadOptions, clock: Stamps | None = None) -> Stamps:
    """Dates, with a time in the same cell or in `clock`. Unless given, the column decides their order."""
    order, earlier = options.date_order, options.earlier.date_order
    heads, codes, time, valid, offsets = _split(texts)
    parsed = [_parse_head(head, order or earlier) for head in heads]
    within_day = time.wall(np.array([hour for _, hour in parsed])[codes])
    if clock:
        within_day, valid, offsets = within_day + clock.wall, valid & clock.valid, clock.offsets
    days = [choices for choices, _ in parsed]
    valid = valid & np.array([bool(choices) for choices in days])[codes]

    def wall(chosen: str) -> Integers:
        numbers = np.array([choices.get("any", choices.get(chosen, 0)) for choices in days])
        return np.asarray(numbers[codes] * DAY + within_day)

    def first(code: int) -> tuple[int, str]:
        row = int(np.argmax(codes == code))
        return row, texts[row].as_py()

    open_heads = [code for code, choices in enumerate(days) if choices and "any" not in choices]
    fitting = [order] if order else ["dmy", "mdy", "ymd"]
    for code in open_heads:
        if not (left := [candidate for candidate in fitting if candidate in days[code]]):
            row, text = first(code)
            basis = f"--date-order {order}" if order else f"the dates above it, which are {fitting[0]}"
            raise table.fault(row, f"{text!r} does not fit {basis}. Correct the dates or --date-order.")
        fitting = left
    differing = [code for code in open_heads if len({days[code][candidate] for candidate in fitting}) > 1]
    if differing:
        row, text = first(differing[0])
        running = [candidate for candidate in fitting if _runs_through_midnight(wall(candidate)[valid])]
        if len(running) == 1:
            fitting, reason = running, "so that one day runs into the next"
        elif earlier and earlier in fitting:
            fitting, reason = [earlier], "as in the model's history"
        elif re.search(r"\d\.\d\d?\.\d", heads[differing[0]]) and "dmy" in fitting:
            fitting, reason = ["dmy"], "as is usual with dots"
        else:
            meanings = {date.fromordinal(days[differing[0]][c] + _EPOCH): c for c in reversed(fitting)}
            raise AmbiguousDates(
                f"{table.origin}, {table.place(row)}: the date order is ambiguous. {text!r} could be "
                + " or ".join(f"{day.day} {day:%B %Y}" for day in reversed(meanings))
                + ". Settle it with "
                + " or ".join(f"--date-order {candidate}" for candidate in reversed(meanings.values()))
                + "."
            )
        table.account.warn(f"dates such as {text!r} are read as {fitting[0]}, {reason}. See --date-order.")
    chosen = wall(fitting[0])
    if open_heads and any("any" in choices for choices in days):
        _require_steady(table, chosen, valid)
    is_settled = bool(order or differing or len(fitting) == 1)
    return Stamps(chosen, valid, offsets, fitting[0] if open_heads and is_settled else None)


_EPOCH = date(1970, 1, 1).toordinal()


class _Time(NamedTuple):
    """What follows the hour."""

    microseconds: Integers
    halves: Integers | None
    """0 for am, 12 for pm, and -1 on a 24-hour clock."""

    def wall(self, hours: Integers) -> Integers:
        if self.halves is not None:
            hours = np.where(self.halves < 0, hours, hours % 12 + self.halves)
        return hours * HOUR + self.microseconds


def _split(texts: Cells) -> tuple[list[str], Integers, _Time, Mask, Doubles | None]:
    """The distinct heads, each row's head, and what each row's tail says."""
    texts = _with_colons(texts)
    has_time = pc.match_substring(texts, ":")
    if not pc.all(has_time, skip_nulls=False).as_py():
        texts = pc.if_else(has_time, texts, pc.binary_join_element_wise(texts, " 0:00", "")).fill_null(":")
    parts = pc.split_pattern(texts, ":", max_splits=1)
    codes, heads = distinct(pc.list_element(parts, 0))
    tails = pc.list_element(parts, 1)
    spellings = pc.unique(tails)
    rows = np.asarray(pc.index_in(tails, spellings))
    found = pc.extract_regex(spellings, _TAIL)

    def part(name: str) -> Cells:
        return pc.struct_field(found, name).fill_null("")

    def whole(digits: Cells) -> Integers:
        return np.asarray(pc.utf8_lpad(digits, 1, "0").cast(pa.int64()))

    fraction = whole(pc.utf8_slice_codeunits(pc.utf8_rpad(part("fraction"), 6, "0"), 0, 6))
    microseconds = (whole(part("minute")) * 60 + whole(part("second"))) * SECOND + fraction
    half = pc.utf8_lower(part("half"))
    halves = np.where(mask(pc.equal(half, "p")), 12, np.where(mask(pc.equal(half, "a")), 0, -1))
    zone_codes, zones = distinct(part("zone"))
    offsets = np.array([offset_of(zone) if zone else np.nan for zone in zones], object)[zone_codes]
    valid = mask(found.is_valid()) & np.not_equal(offsets, None)  # type: ignore[call-overload]
    offsets = np.where(valid, offsets, np.nan).astype(np.float64)
    time = _Time(microseconds[rows], halves[rows] if (halves >= 0).any() else None)
    return (
        heads,
        codes,
        time,
        valid[rows],
        None if np.isnan(offsets).all() else offsets[rows],
    )


_REWRITES = [
    (r"^(\d{4})(\d\d)(\d\d)[T _-]?(\d\d)(\d\d)(\d\d(?:\.\d+)?)", r"\1-\2-\3 \4:\5:\6"),
    (r"^(\d{4})(\d\d)(\d\d)[T _-]?(\d\d):?(\d\d)(\D|$)", r"\1-\2-\3 \4:\5\6"),
    (r"^(\d{4})(\d\d)(\d\d)[T _-]?(\d\d)$", r"\1-\2-\3 \4:00"),
    (r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3"),
    (r"^(\d{4})-(\d\d)$", r"\1-\2-01"),
    (r"(\d[T _])(\d\d?)[.-](\d\d)[.-](\d\d)", r"\1\2:\3:\4"),
    (r"(\d[T _])(\d\d?)[.h](\d\d)$", r"\1\2:\3"),
    (r"(\d+[-/.]\d+[-/.]\d+[T ])(\d\d?) ?([AaPp][Mm])?$", r"\1\2:00\3"),
    (r"^(.*[A-Za-z]{3} +\d\d?) (\d\d?:\d\d:\d\d)( [A-Z]+)? (\d{4})$", r"\1 \4 \2\3"),
    (r"^(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?),? +(\d+[-/.]\d+[-/.]\d+)$", r"\2 \1"),
    (r"^(\d\d[A-Za-z]{3}\d+):", r"\1 "),
    (r"^#(.*)#$|^'(.*)'$", r"\1\2"),
    (r"[\x{a0}\x{202f}]", " "),
]


def _with_colons(texts: Cells) -> Cells:
    """Rewrites rarer spellings, such as 20240131T1800 and 18.00.00, as a date and then a time with colons."""
    sample = texts[:200].drop_null()
    for pattern, replacement in _REWRITES:
        if most(pc.match_substring_regex(sample, pattern).to_pylist()):
            texts, sample = (pc.replace_substring_regex(t, pattern, replacement) for t in (texts, sample))
    return texts


def _month(word: str) -> int | None:
    plain = unicodedata.normalize("NFKD", word.casefold()).encode("ascii", "ignore").decode()
    return _MONTH.get(plain[:4]) or _MONTH.get(plain[:3])


def _hour(hour: int, half: str | None) -> int:
    return hour % 12 + _HALVES[half] if half else hour


def _parse_head(head: str, order: str | None) -> tuple[dict[str, int], int]:
    """The day under each order that fits, or under "any" if the spelling fixes the order, and the hour."""
    fields = re.findall(r"[0-9]{1,8}", head)
    half = next((half for half in _HALVES if half in head), None)
    names = re.findall(r"[^\W\d_]+", head.casefold().replace(half or "\0", " "))
    months = [_month(name) for name in names if not _FILLER.fullmatch(name)]
    if len(fields) + len(months) != 4 or len(months) > 1 or None in months or int(fields[-1]) > 24:
        return {}, 0
    *parts, hour = map(int, fields)
    if months:
        is_year_first = len(fields[0]) == 4 or (order == "ymd" and len(fields[1]) < 4)
        year, day = parts if is_year_first else reversed(parts)
        readings = {"any": (year, months[0] or 0, day)}
    elif len(fields[0]) == 4:
        readings = {"any": (parts[0], parts[1], parts[2])}
    else:
        readings = {"dmy": (parts[2], parts[1], parts[0]), "mdy": (parts[2], parts[0], parts[1])}
        # Nobody puts a two-digit year first with dots.
        if len(fields[2]) <= 2 and len(fields[0]) == 2 and ("." not in head or order == "ymd"):
            readings["ymd"] = (parts[0], parts[1], parts[2])
    days = {}
    for candidate, (year, month, day) in readings.items():
        if max(map(len, fields)) <= 2:
            year += 2000 if year < 69 else 1900
        try:
            days[candidate] = date(year, month, day).toordinal() - _EPOCH
        except ValueError:
            continue
    return days, _hour(hour, half)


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
