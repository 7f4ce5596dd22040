"""Stamps, times and ticks.

A stamp is ISO 8601 text. A time is seconds after 1970: in UTC when the model has a zone, and on the local
wall clock when it has none. A tick is the number of a period; it holds the times in `(t - period, t]`.
"""

import math
import re
import string
from contextlib import suppress
from datetime import datetime, timedelta, timezone, tzinfo

from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Timing

EPOCH = datetime(1970, 1, 1)
WEEK_S = 7 * 86400.0
MONDAY_TO_EPOCH_S = 3 * 86400.0
# Today's times are a quarter of a microsecond apart in a double. One that close to a tick is on it.
SLACK_S = 9e-7
# The years 2 to 9998, so that every tick has a stamp in every zone.
FIRST_TIME, LAST_TIME = -62_104_060_800.0, 253_370_764_800.0
# The part of ISO 8601 that the static program reads too. What Python reads varies with its version.
_STAMP = re.compile(
    r"(\d{4})-?(\d\d)-?(\d\d)(?:[Tt ]([01]\d|2[0-3])(?::?(\d\d)(?::?(\d\d)(?:[.,](\d+))?)?)?"
    r"(?:([Zz])|([+-]\d\d)(?::?([0-5]\d))?)?)?",
    re.ASCII,
)


def find_zone(name: str) -> tzinfo:
    """The zone with an IANA name, or at an offset such as "+08:00"."""
    if name == "UTC":
        return timezone.utc
    if offset := re.fullmatch(r"([+-])([01]\d|2[0-3]):([0-5]\d)", name):
        shift = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
        return timezone(shift if offset[1] == "+" else -shift)
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError) as error:
        raise BadInput(
            f"The time zone {name!r} is unknown here. Check its name, or install the tzdata package."
        ) from error


def parse_stamp(stamp: str) -> datetime:
    if found := _STAMP.fullmatch(stamp.strip(string.whitespace)):
        *fields, fraction, utc, hours, minutes = found.groups("")
        offset = "+00:00" if utc else hours and f"{hours}:{minutes or '00'}"
        with suppress(ValueError):
            text = "{}-{}-{}T{:0>2}:{:0>2}:{:0>2}".format(*fields)
            return datetime.fromisoformat(f"{text}.{fraction:0<6.6}{offset}")
    raise BadInput(f"{stamp!r:.60} is not a time. Use ISO 8601, as in 2024-05-31T14:00:00.")


class Clock:
    """One model's tick grid."""

    def __init__(self, timing: Timing) -> None:
        self.period_s, self.phase_s = float(timing.period_s), float(timing.phase_s)
        self.zone = find_zone(timing.zone) if timing.zone else None
        fixed = self.zone.utcoffset(None) if self.zone else timedelta()
        self._fixed_offset_s = None if fixed is None else fixed.total_seconds()
        self._precision = next(
            name
            for name, per_second in (("seconds", 1), ("milliseconds", 1000), ("microseconds", 0))
            if all(round(span * per_second, 6) % 1 == 0 for span in (self.period_s, self.phase_s))
        )

    def seconds(self, moment: datetime | str, after: float = -math.inf) -> float:
        """The time of a moment. One without a zone is on the wall clock of the model's zone.

        In the hour that daylight saving repeats, it is the first pass that comes later than `after`.
        """
        if isinstance(moment, str):
            moment = parse_stamp(moment)
        if self.zone is None:
            if moment.tzinfo is None:
                return (moment - EPOCH).total_seconds()
            raise BadInput(
                f"{moment.isoformat()} has a time zone, but the model was trained on local wall-clock time. "
                "Give local times without a zone."
            )
        if moment.tzinfo is not None:
            return moment.timestamp()
        if self._fixed_offset_s is not None:
            return (moment - EPOCH).total_seconds() - self._fixed_offset_s
        first = moment.replace(tzinfo=self.zone, fold=0).timestamp()
        second = moment.replace(tzinfo=self.zone, fold=1).timestamp()
        if second < first:
            raise BadInput(f"{moment.isoformat()} does not exist in {self.zone}. Give times with an offset.")
        return first if first > after else second

    def tick(self, time: float) -> int:
        """The first tick at or after a time."""
        return math.ceil((time - self.phase_s - SLACK_S) / self.period_s)

    def time(self, tick: int) -> float:
        return self.phase_s + tick * self.period_s

    def input(self, tick: int) -> float:
        """A program's clock input: the tick's wall-clock time in seconds since Monday 00:00."""
        time, offset_s = self.phase_s + tick * self.period_s, self._fixed_offset_s
        if offset_s is None:
            offset = datetime.fromtimestamp(time, self.zone).utcoffset()
            offset_s = offset.total_seconds() if offset else 0.0
        return (time + offset_s + MONDAY_TO_EPOCH_S) % WEEK_S

    def stamp(self, time: float) -> str:
        """A time as ISO 8601, with the zone's offset if the model has a zone."""
        if self.zone is None:
            return (EPOCH + timedelta(0, time)).isoformat("T", self._precision)
        return datetime.fromtimestamp(time, self.zone).isoformat("T", self._precision)
