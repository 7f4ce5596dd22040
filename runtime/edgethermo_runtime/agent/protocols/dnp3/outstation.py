"""The point map, and what changes in it. py1815 has the framing, the session and most encoders."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from py1815 import UnknownObject
from py1815.application import ObjectHeader
from py1815.objects import AnalogPoint
from py1815.session import ParameterError

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.background import Ready
from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.outstation import EMPTY, Changes, Event, Events, PointValue, image
from edgethermo_runtime.agent.points import PointMap
from edgethermo_runtime.agent.protocols.dnp3 import objects
from edgethermo_runtime.agent.protocols.dnp3.buffers import Buffers
from edgethermo_runtime.agent.protocols.dnp3.links import Dnp3Link, Links
from edgethermo_runtime.agent.protocols.dnp3.objects import ANALOG, BINARY, VARIATIONS, FloatSession
from edgethermo_runtime.agent.protocols.dnp3.settings import Dnp3Settings

# A client's malformed frame is not the agent's news.
logging.getLogger("py1815").setLevel(logging.CRITICAL + 1)

CLASS_0 = 60, 1
MAX_POINTS = 1 << 17
"""In one answer. That is every index of both groups, so only a request that repeats itself can want more."""


class Outstation:
    def __init__(
        self, hub: Hub, points: PointMap, first: Callable[[str], int], events: Events, settings: Dnp3Settings
    ) -> None:
        self._hub, self._points, self._first, self._settings = hub, points, first, settings
        self._buffers = Buffers(events.confirm, hub.store.sinks["dnp3"])
        self._changes, self._unsettled = Changes(hub), set[Asset]()
        self.session = FloatSession(
            self,
            events=self._buffers,
            outstation_address=settings.address,
            master_address=settings.master,
            unsolicited=settings.unsolicited,
        )
        self._links = Links(self.session, settings)

    async def serve(self, ready: Ready) -> None:
        address = self._settings.listener
        try:
            server = await asyncio.get_running_loop().create_server(lambda: Dnp3Link(self._links), *address)
        except OSError as error:
            raise address.unavailable("dnp3", error) from None
        try:
            ready()
            while True:
                self._catch_up()
                await asyncio.sleep(0.5)
        finally:
            server.close()
            for link in list(self._links.open):
                link.close()

    def report(self, events: list[Event], more_wait: bool, dropped: int) -> None:
        for event in events:
            self._buffers.add_alarm(self._first(event.asset) + event.address, event)
            self._unsettled.add(self._hub.assets[event.asset])
        self._buffers.more_wait, self._buffers.dropped = more_wait, dropped
        self._catch_up()

    def read(self, headers: Sequence[ObjectHeader]) -> bytes:
        return b"".join(self.read_blocks(headers))

    def read_blocks(self, headers: Sequence[ObjectHeader]) -> list[bytes]:
        groups: dict[int, dict[int, PointValue]] = {BINARY: {}, ANALOG: {}}
        for asset in self._hub.assets.values():
            for group, points in self._groups(asset).items():
                groups[group] |= points
        wanted: list[tuple[int, int, dict[int, PointValue]]] = []
        for header in dict.fromkeys(headers):
            if (header.group, header.variation) == CLASS_0:
                wanted += ((group, 0, points) for group, points in groups.items())
            elif header.variation in VARIATIONS.get(header.group, ()):
                wanted.append((header.group, header.variation, _chosen(header, groups[header.group])))
            else:
                raise UnknownObject
        if sum(len(points) for *_, points in wanted) > MAX_POINTS:
            raise ParameterError
        return [block for request in wanted for block in objects.static_blocks(*request)]

    def _catch_up(self) -> None:
        """Makes events of what a tick, or the want of one, has changed."""
        changed = list(self._changes.since_last_call())
        self._buffers.update_values(point for asset in changed for point in self._values(asset))
        self._unsettled.update(changed)
        # An alarm's present quality must not overtake its older events.
        if self._unsettled and not self._buffers.more_wait:
            alarms = (self._groups(asset)[BINARY] for asset in self._unsettled if asset.running)
            points = {index: objects.binary(value) for own in alarms for index, value in own.items()}
            self._buffers.update_qualities(points, time.time())
            self._unsettled.clear()
        self._links.attend()

    def _values(self, asset: Asset) -> Iterator[tuple[int, AnalogPoint, float, float]]:
        now, first = image(asset), self._first(asset.name)
        changed_at = time.time() if now.stale else now.time
        for name, index in self._points.values(asset).items():
            point = objects.analog(now.values.get(name, EMPTY))
            yield first + index, point, self._settings.deadbands.get(name, 0), changed_at

    def _groups(self, asset: Asset) -> dict[int, dict[int, PointValue]]:
        now, first = image(asset), self._first(asset.name)
        return {
            BINARY: {first + at: now.alarms.get(n, EMPTY) for n, at in self._points.alarms(asset).items()},
            ANALOG: {first + at: now.values.get(n, EMPTY) for n, at in self._points.values(asset).items()},
        }


def _chosen(header: ObjectHeader, points: dict[int, PointValue]) -> dict[int, PointValue]:
    if header.start is not None and header.stop is not None:
        wanted: Iterable[int] = range(header.start, header.stop + 1)
    else:
        wanted = set(header.indices or sorted(points)[: header.count])
    if not (chosen := {index: value for index, value in points.items() if index in wanted}):
        raise ParameterError
    return chosen
