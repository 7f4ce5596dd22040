"""The point map. py1815 has the link, the session and the encoders.

Values are static floats alone. The library's analog events are integers, which would cut 52.25 to 52.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from py1815 import OutstationServer, Session, UnknownObject
from py1815.application import ObjectHeader
from py1815.events import EventBuffers, EventClass
from py1815.objects import (
    AnalogPoint,
    AnalogQuality,
    AnalogVariation,
    BinaryPoint,
    BinaryQuality,
    analog_range,
    binary_range,
)
from py1815.session import ParameterError

from edgethermo_runtime.agent.background import Ready
from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.outstation import EMPTY, IN_FLIGHT, Event, Events, Value, image
from edgethermo_runtime.agent.points import Points
from edgethermo_runtime.agent.section import Address

# A client's malformed frame is not the agent's news.
logging.getLogger("py1815").setLevel(logging.CRITICAL + 1)

BINARY, ANALOG, CLASSES = 1, 30, 60
VARIATIONS = {BINARY: (0, 2), ANALOG: (0, 5)}
"""Any, or the one that has flags and loses no digit."""
POINTS_A_BLOCK = 100
FLAGS = {
    "good": AnalogQuality.ONLINE,
    "warming_up": AnalogQuality.ONLINE | AnalogQuality.RESTART,
    "held": AnalogQuality.ONLINE | AnalogQuality.LOCAL_FORCED,
    "extrapolating": AnalogQuality.ONLINE | AnalogQuality.REFERENCE_ERR,
    "invalid": 0,
    "stale": AnalogQuality.COMM_LOST,
}


class Buffers(EventBuffers):
    """Says which events a master has confirmed."""

    def __init__(self, confirm: Callable[[Event], None]) -> None:
        super().__init__(capacity=IN_FLIGHT)
        self._confirm, self._origins = confirm, dict[int, Event]()

    def add(self, index: int, event: Event) -> None:
        point = BinaryPoint(bool(event.active), 0 if event.active is None else BinaryQuality.ONLINE)
        milliseconds = round(event.time.timestamp() * 1000)
        if added := self.record_binary(
            index, point, event_class=EventClass.CLASS_1, timestamp_ms=milliseconds
        ):
            self._origins[added.order] = event
        else:
            self._confirm(event)

    def drop(self, events: Iterable[Any]) -> None:
        super().drop(confirmed := list(events))
        for event in confirmed:
            if origin := self._origins.pop(event.order, None):
                self._confirm(origin)


class Outstation:
    def __init__(
        self, hub: Hub, points: Points, first: Callable[[str], int], events: Events, session: dict[str, Any]
    ) -> None:
        self._hub, self._points, self._first, self._buffers = hub, points, first, Buffers(events.confirm)
        self._session = Session(self, events=self._buffers, **session)

    async def serve(self, address: Address, ready: Ready) -> None:
        self._server = OutstationServer(
            self._session, bind=f"[{address.host}]:{address.port}" if ":" in address.host else str(address)
        )
        try:
            await self._server.start()
        except OSError as error:
            raise address.unavailable("dnp3", error) from None
        try:
            ready()
            await asyncio.Future()
        finally:
            await self._server.stop()

    def report(self, events: list[Event]) -> None:
        for event in events:
            self._buffers.add(self._first(event.asset) + event.address, event)
        self._server.notify()

    def read(self, headers: Sequence[ObjectHeader]) -> bytes:
        return b"".join(self.read_blocks(headers))

    def read_blocks(self, headers: Sequence[ObjectHeader]) -> list[bytes]:
        groups = self._groups()
        blocks: list[bytes] = []
        # A request may name the same points many times over.
        for header in dict.fromkeys(headers[:16]):
            if (header.group, header.variation) == (CLASSES, 1):
                blocks += (block for group, points in groups.items() for block in _blocks(group, points))
            elif header.variation in VARIATIONS.get(header.group, ()):
                blocks += _blocks(header.group, _chosen(header, groups[header.group]))
            else:
                raise UnknownObject
        return blocks

    def _groups(self) -> dict[int, dict[int, Value]]:
        groups: dict[int, dict[int, Value]] = {BINARY: {}, ANALOG: {}}
        for asset in self._hub.assets.values():
            now, first = image(asset), self._first(asset.name)
            groups[BINARY] |= {
                first + at: now.alarms.get(n, EMPTY) for n, at in self._points.alarms(asset).items()
            }
            groups[ANALOG] |= {
                first + at: now.values.get(n, EMPTY) for n, at in self._points.values(asset).items()
            }
        return groups


def _chosen(header: ObjectHeader, points: dict[int, Value]) -> dict[int, Value]:
    if header.start is not None and header.stop is not None:
        wanted: Iterable[int] = range(header.start, header.stop + 1)
    else:
        wanted = header.indices or sorted(points)[: header.count]
    if not (chosen := {index: value for index, value in points.items() if index in wanted}):
        raise ParameterError
    return chosen


def _blocks(group: int, points: dict[int, Value]) -> Iterator[bytes]:
    """One for each run of adjacent indexes, and small enough for a fragment."""
    for _, run in groupby(
        enumerate(sorted(points)), lambda pair: (pair[1] - pair[0], pair[1] // POINTS_A_BLOCK)
    ):
        indexes = [index for _, index in run]
        values = [points[index] for index in indexes]
        if group == BINARY:
            yield binary_range(
                indexes[0], [BinaryPoint(value.number == 1, FLAGS[value.quality]) for value in values]
            )
        else:
            analogs = [
                AnalogPoint(0.0 if math.isnan(v.number) else v.number, FLAGS[v.quality]) for v in values
            ]
            yield analog_range(indexes[0], analogs, variation=AnalogVariation.FLOAT32_WITH_FLAG)
