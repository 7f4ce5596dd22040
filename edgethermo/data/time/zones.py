"""Time zones: what stamps and headers say of them, and wall clocks that repeat or skip an hour."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from importlib import resources
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from edgethermo.data.table import Integers, Mask, Table
from edgethermo_runtime.stepping.clock import find_zone

# CST, IST and BST each mean several things, and so are not here.
_ABBREVIATIONS = {
    "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2,
    "EEST": 3, "MSK": 3, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12,
    "NZDT": 13, "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
}  # fmt: skip
# Of the many places that share a clock, these are the likeliest to share its past and future too.
_PLACES = (
    "Europe/Berlin", "Europe/London", "Europe/Athens", "America/New_York", "America/Chicago",
    "America/Denver", "America/Los_Angeles", "America/Halifax", "Australia/Sydney", "Australia/Adelaide",
    "Pacific/Auckland",
)  # fmt: skip
_OFFSET = r"([-+−]) ?([01]?\d)(?::?([0-5]\d))?h?"
_MISSING = np.iinfo(np.int64).min


def offset_of(text: str) -> float | None:
    """Seconds ahead of UTC. None for other text."""
    if found := re.fullmatch(rf"(?:UTC|GMT)? ?{_OFFSET}(?: [A-Z]+| ?[(\[].*[)\]])?", text, re.IGNORECASE):
        seconds = int(found[2]) * 3600 + int(found[3] or 0) * 60
        return seconds if found[1] == "+" else -seconds
    return _ABBREVIATIONS[text.upper()] * 3600 if text.upper() in _ABBREVIATIONS else None


def zone_at(offset: float) -> str:
    hours, minutes = divmod(round(abs(offset) / 60), 60)
    return f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"


def place_with(offsets: Mapping[int, float]) -> str | None:
    """An IANA zone that is these seconds ahead of UTC at these times."""
    # This table leaves out the old aliases, which a device may lack.
    table = resources.files("tzdata.zoneinfo").joinpath("zone1970.tab").read_text(encoding="utf-8")
    for place in (*_PLACES, *(line.split("\t")[2] for line in table.splitlines() if line[0] != "#")):
        zone = ZoneInfo(place)
        if all(
            datetime.fromtimestamp(time // 1_000_000, zone).utcoffset() == timedelta(seconds=offset)
            for time, offset in offsets.items()
        ):
            return place
    return None


def zone_named(text: str) -> str:
    """A zone as a model records it, from an IANA name or an offset in any spelling."""
    is_offset = re.search(r"[-+]\d", text) and "/" not in text
    offset = offset_of(text.strip()) if is_offset or text.upper() in ("Z", "UTC", "GMT") else None
    zone = text if offset is None else zone_at(offset)
    find_zone(zone)
    return zone


def zone_in_header(name: str) -> str | None:
    """As in `Date Time, GMT-04:00`, `time_utc` or `Time (Europe/Madrid)`."""
    for place in re.findall(r"[A-Z][a-z]+(?:/[A-Z][\w-]+)+", name):
        if place != "Date/Time" and place in available_timezones():
            return str(place)
    found = re.search(rf"(?<![a-z])(?:UTC|GMT)(?![a-z]) ?(?:{_OFFSET})?", name, re.IGNORECASE)
    return zone_named(found[0].strip()) if found else None


def to_wall(times: Integers, zone: str) -> Integers:
    moments = pd.DatetimeIndex(times.view("datetime64[us]")).tz_localize("UTC")
    return moments.tz_convert(find_zone(zone)).tz_localize(None).to_numpy().view(np.int64)


def to_utc(table: Table, wall: Integers, rows: Integers, zone: str) -> Integers:
    """One signal's wall-clock times, in the order of the file, with the table's row for each.

    In the hour that daylight saving repeats, the order of the rows tells the first pass from the second.
    """
    times = _localize(wall, zone, "NaT")
    doubtful = np.flatnonzero(times == _MISSING)
    if not len(doubtful):
        return times
    passes = [_localize(wall[doubtful], zone, np.full(len(doubtful), flag)) for flag in (True, False)]
    early, late = np.minimum(*passes), np.maximum(*passes)
    if (skipped := doubtful[early == _MISSING]).size:
        raise table.fault(
            rows[skipped[0]],
            f"{pd.Timestamp(wall[skipped[0]], unit='us')} does not exist in {zone}: the clocks went forward. "
            "If this logger ignores daylight saving, give its fixed offset, such as --zone +01:00.",
        )
    is_newest_first = wall[0] > wall[-1]
    nights = early // (86_400 * 1_000_000 * 7)
    for night in np.unique(nights):
        within = np.flatnonzero(nights == night)[:: -1 if is_newest_first else 1]
        second = _second_pass(wall[doubtful[within]])
        times[doubtful[within]] = np.where(second, late[within], early[within])
        if not second.any() and wall.max() > wall[doubtful[within]].max():
            table.log.warn(
                f"the hour from {table.place(rows[doubtful[within[0]]])} happened twice in {zone} but is "
                "logged once. It counts as the first."
            )
    return times


def _localize(wall: Integers, zone: str, ambiguous: str | Mask) -> Integers:
    moments = pd.DatetimeIndex(wall.view("datetime64[us]"))
    zoned = moments.tz_localize(find_zone(zone), ambiguous=ambiguous, nonexistent="NaT")  # type: ignore[arg-type]
    return zoned.tz_convert(None).to_numpy().view(np.int64).copy()


def _second_pass(wall: Integers) -> Mask:
    back = np.flatnonzero(np.diff(wall) < 0)
    # In an hourly log, or one sorted by its stamps, the clock never goes back: it only repeats.
    return np.arange(len(wall)) > back[0] if len(back) else np.asarray(pd.Index(wall).duplicated())
