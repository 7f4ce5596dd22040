"""Points as DNP3 objects. Values are floats alone, since an integer would cut 52.25 to 52."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from py1815 import Session
from py1815.application import ObjectHeader, object_header
from py1815.objects import (
    AnalogPoint,
    AnalogQuality,
    AnalogVariation,
    BinaryPoint,
    analog_range,
    binary_range,
    encode_analog,
    encode_time,
)

from edgethermo_runtime.agent.outstation import PointValue

BINARY, ANALOG, ANALOG_EVENT = 1, 30, 32
PACKED, FLOAT_WITH_TIME = 1, 7
VARIATIONS = {BINARY: (0, PACKED, 2), ANALOG: (0, 5)}
"""0 is any."""
POINTS_A_BLOCK = 100
FLAGS = {
    "good": AnalogQuality.ONLINE,
    "warming_up": AnalogQuality.ONLINE | AnalogQuality.RESTART,
    "held": AnalogQuality.ONLINE | AnalogQuality.LOCAL_FORCED,
    "extrapolating": AnalogQuality.ONLINE | AnalogQuality.REFERENCE_ERR,
    "invalid": 0,
    "stale": AnalogQuality.COMM_LOST,
}


class FloatSession(Session):
    """The library's analog events are integers. A float with its time takes the same room."""

    def _reads_events(self, header: ObjectHeader) -> bool:
        if header.group == ANALOG_EVENT:
            return header.variation in (0, FLOAT_WITH_TIME)
        return super()._reads_events(header)

    def _event_blocks(self, chosen: Any, headers: Sequence[ObjectHeader]) -> list[Any]:
        headers = [replace(each, variation=0) if each.group == ANALOG_EVENT else each for each in headers]
        blocks = super()._event_blocks(chosen, headers)
        for block in (block for block in blocks if block.group == ANALOG_EVENT):
            block.variation = FLOAT_WITH_TIME
            block.members = [(event, header, _float_event(event)) for event, header, _ in block.members]
        return blocks


def binary(value: PointValue) -> BinaryPoint:
    return BinaryPoint(value.number == 1, FLAGS[value.quality])


def analog(value: PointValue) -> AnalogPoint:
    return AnalogPoint(0.0 if math.isnan(value.number) else value.number, FLAGS[value.quality])


def static_blocks(group: int, variation: int, points: dict[int, PointValue]) -> Iterator[bytes]:
    """One for each run of adjacent indexes, and small enough for a fragment.

    A packed bit has no flags, so a point that is not plainly online goes with them all the same.
    """

    def run_of(pair: tuple[int, int]) -> tuple[int, int, bool]:
        place, index = pair
        packed = (group, variation, points[index].quality) == (BINARY, PACKED, "good")
        return index - place, index // POINTS_A_BLOCK, packed

    for (*_, packed), run in groupby(enumerate(sorted(points)), run_of):
        indexes = [index for _, index in run]
        values = [points[index] for index in indexes]
        if packed:
            bits = sum((value.number == 1) << place for place, value in enumerate(values))
            header = object_header(BINARY, PACKED, start=indexes[0], stop=indexes[-1])
            yield header + bits.to_bytes((len(values) + 7) // 8, "little")
        elif group == BINARY:
            yield binary_range(indexes[0], list(map(binary, values)))
        else:
            yield analog_range(
                indexes[0], list(map(analog, values)), variation=AnalogVariation.FLOAT32_WITH_FLAG
            )


def _float_event(event: Any) -> bytes:
    return encode_analog(event.point, AnalogVariation.FLOAT32_WITH_FLAG) + encode_time(event.timestamp_ms)
