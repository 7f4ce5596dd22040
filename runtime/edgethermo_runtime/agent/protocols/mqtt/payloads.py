"""Reads channels out of MQTT payloads. Whatever a payload holds, the worst outcome is a missing reading."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from edgethermo_runtime.agent.protocols.mqtt.settings import read_topic
from edgethermo_runtime.agent.sampling import Reading
from edgethermo_runtime.agent.section import Section
from edgethermo_runtime.agent.site import SCALING_KEYS, Scaling, Source
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.stepping.clock import parse_stamp

MAX_BYTES = 1 << 16
# As seconds this is the year 5138, and as milliseconds 1973.
FIRST_MILLISECONDS = 1e11

_UNREADABLE = (ValueError, LookupError, TypeError, OverflowError, RecursionError, BadInput)

Words = tuple[tuple[str, float], ...]
WORDS: Words = ("on", 1), ("off", 0), ("true", 1), ("false", 0)
"""Not "open" and "closed", which mean the opposite for a valve and for a breaker."""


class UnknownWord(ValueError):
    """Text where a channel's number should be."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Subscribed(Source):
    """Each field is a path of keys and indexes into a JSON payload."""

    topic: str
    field: tuple[str | int, ...] = ()
    time_field: tuple[str | int, ...] = ()
    quality_field: tuple[str | int, ...] = ()
    good: tuple[Any, ...] = ()
    words: Words = WORDS

    @staticmethod
    def read(name: str, keys: Section) -> "Subscribed":
        keys.allow("topic field time_field quality_field good words", SCALING_KEYS)
        keys.needs(time_field="field", quality_field="field", good="quality_field")
        return Subscribed(
            name=name,
            scaling=Scaling.read(keys),
            stamped="time_field" in keys,
            topic=read_topic(keys),
            field=keys.path_of_keys("field"),
            time_field=keys.path_of_keys("time_field"),
            quality_field=keys.path_of_keys("quality_field"),
            good=keys.items("good", (str, int, bool)) if "quality_field" in keys else (),
            words=read_words(keys),
        )


def read_payload(
    channels: Sequence[Subscribed], payload: bytes, retained: bool, arrived: float
) -> list[Reading]:
    """One message's readings of the channels on its topic."""
    readings = []
    try:
        document = json.loads(payload) if len(payload) <= MAX_BYTES else ...
    except _UNREADABLE:
        # Bare text, such as ON. What starts like JSON and is none is no word.
        document = ... if payload.lstrip()[:1] in b"{[" else payload.decode(errors="replace")
    for channel in channels:
        try:
            stamp = _stamp(_pick(document, channel.time_field)) if channel.time_field else None
            # The broker may have kept a retained message for months, and repeats it at each reconnection.
            value, fault = _value(document, channel), "retained" if retained else None
        except _UNREADABLE as error:
            # A message without the field leaves a value standing. A word such as "offline" does not.
            readings.append(
                Reading(channel, math.nan, arrived, None, "unreadable", isinstance(error, UnknownWord))
            )
            continue
        readings.append(Reading(channel, value, arrived, stamp, fault))
    return readings


def read_words(keys: Section) -> Words:
    table = keys.table("words")
    return (*WORDS, *((word.strip().casefold(), table.number(word, None)) for word in table.keys))


def number_of(raw: Any, words: Words) -> float:
    if not isinstance(raw, str):
        return float(raw)
    try:
        return dict(words)[word] if (word := raw.strip().casefold()) in dict(words) else float(raw)
    except ValueError:
        raise UnknownWord from None


def _value(document: Any, channel: Subscribed) -> float:
    raw = _pick(document, channel.field)
    if raw is None or (channel.quality_field and _pick(document, channel.quality_field) not in channel.good):
        return math.nan
    return channel.scaling.reading(number_of(raw, channel.words))


def _stamp(stamp: Any) -> datetime | float:
    if isinstance(stamp, str):
        return parse_stamp(stamp)
    if isinstance(stamp, bool) or not math.isfinite(stamp):
        raise ValueError
    return float(stamp / 1000 if stamp > FIRST_MILLISECONDS else stamp)


def _pick(document: Any, path: Sequence[str | int]) -> Any:
    for key in path:
        if isinstance(document, str):
            raise UnknownWord
        document = document[key]
    return document
