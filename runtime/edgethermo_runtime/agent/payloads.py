"""Reads channels out of MQTT payloads. Whatever a payload holds, the worst outcome is a missing reading."""

import json
import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from edgethermo_runtime.agent.sampling import Readings
from edgethermo_runtime.agent.site import Subscribed
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.stepping.clock import parse_stamp

MAX_BYTES = 1 << 16
# As seconds this is the year 5138, and as milliseconds 1973.
FIRST_MILLISECONDS = 1e11

_UNREADABLE = (ValueError, LookupError, TypeError, OverflowError, RecursionError, BadInput)


def read_payload(
    channels: Sequence[Subscribed], payload: bytes, retained: bool, arrived: float
) -> Iterator[Readings]:
    """One message's readings of the channels on its topic, grouped by stamp and fault."""
    groups: dict[tuple[datetime | float | None, str | None], dict[str, float]] = {}
    try:
        document = json.loads(payload) if len(payload) <= MAX_BYTES else ...
    except _UNREADABLE:
        document = ...
    for channel in channels:
        try:
            stamp = _stamp(_pick(document, channel.time_field)) if channel.time_field else None
            # The broker may have kept a retained message for months, and repeats it at each reconnection.
            value, fault = _value(document, channel), "retained" if retained else None
        except _UNREADABLE:
            stamp, value, fault = None, math.nan, "unreadable"
        groups.setdefault((stamp, fault), {})[channel.name] = value
    for (stamp, fault), values in groups.items():
        yield Readings(values, arrived, stamp, fault)


def _value(document: Any, channel: Subscribed) -> float:
    raw = _pick(document, channel.field)
    if raw is None or (channel.quality_field and _pick(document, channel.quality_field) not in channel.good):
        return math.nan
    return channel.scaling.reading(float(raw))


def _stamp(stamp: Any) -> datetime | float:
    if isinstance(stamp, str):
        return parse_stamp(stamp)
    if isinstance(stamp, bool) or not math.isfinite(stamp):
        raise ValueError
    return float(stamp / 1000 if stamp > FIRST_MILLISECONDS else stamp)


def _pick(document: Any, path: Sequence[str]) -> Any:
    for key in path:
        document = document[key]
    return document
