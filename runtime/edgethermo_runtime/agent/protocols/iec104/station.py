"""The application layer. hat-drivers has the link and the codec."""

import asyncio
import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Any

from hat.drivers import iec104

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.background import Ready
from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.listener import MAX_CLIENTS
from edgethermo_runtime.agent.outstation import EMPTY, Changes, Event, Events, PointValue, image
from edgethermo_runtime.agent.points import PointMap
from edgethermo_runtime.agent.protocols.iec104.link import listen
from edgethermo_runtime.agent.protocols.iec104.settings import Iec104Settings
from edgethermo_runtime.stepping.clock import find_zone

# A client's malformed frame is not the agent's news.
logging.getLogger("hat").setLevel(logging.CRITICAL + 1)

EVERY_STATION, STATION_INTERROGATION = 0xFFFF, 20
FLAGS = {
    "good": (),
    "warming_up": ("not_topical",),
    "held": ("substituted",),
    "extrapolating": ("overflow",),
    "invalid": ("invalid",),
    "stale": ("invalid", "not_topical"),
}


class Client:
    def __init__(self, link: Any, master: str) -> None:
        self.link, self.master, self.woken = link, master, asyncio.Event()
        self.sent: set[int] = set()
        """The positions of the events that it has yet to confirm."""
        self.changed: dict[str, Asset] = {}
        self._told: dict[tuple[int, int], Any] = {}

    def has_yet_to_hear(self, message: Any) -> bool:
        """Values go at every tick. An alarm's change goes as well as its event, which some masters drop."""
        if not isinstance(message.data, iec104.SingleData):
            return True
        point = message.asdu_address, message.io_address
        before, self._told[point] = self._told.get(point), message.data
        return bool(before != message.data)


class Station:
    """An event goes to each of a master's started links, and waits until one of them has confirmed it."""

    def __init__(
        self,
        hub: Hub,
        points: PointMap,
        stations: Mapping[str, int],
        queues: Mapping[str, Events],
        settings: Iec104Settings,
    ) -> None:
        self._hub, self._points, self._stations, self._queues = hub, points, stations, queues
        self._settings, self._changes = settings, Changes(hub)
        self._clients: list[Client] = []
        self._waiting: dict[str, dict[int, Event]] = {master: {} for master in queues}

    async def serve(self, ready: Ready) -> None:
        server = await listen(self._settings, self._accept)
        try:
            ready()
            while True:
                await asyncio.sleep(0.5)
                self.report({})
        finally:
            await server.async_close()

    def report(self, taken: Mapping[str, list[Event]]) -> None:
        for master, events in taken.items():
            self._waiting[master].update((event.entry.position, event) for event in events)
        changed = {asset.name: asset for asset in self._changes.since_last_call()}
        for client in self._clients:
            if client.link.is_enabled:
                client.changed |= changed
                client.woken.set()

    def _accept(self, link: Any, master: str) -> None:
        self._clients = [client for client in self._clients if client.link.is_open]
        if len(self._clients) >= MAX_CLIENTS:
            # The oldest that never started data transfer makes way, so that a crowd cannot shut a master out.
            min(self._clients, key=lambda client: client.link.is_enabled).link.close()
        self._clients.append(client := Client(link, master))
        for work in (self._answer, self._send_changes):
            link.async_group.spawn(work, client).add_done_callback(lambda _: link.close())

    async def _answer(self, client: Client) -> None:
        # Whatever goes wrong with one client's frames, that link closes and no other.
        with suppress(Exception):
            while True:
                with suppress(iec104.AsduTypeError):
                    for request in await client.link.receive():
                        for answer in self._answers(request):
                            await client.link.send([answer])

    async def _send_changes(self, client: Client) -> None:
        with suppress(ConnectionError):
            while await client.woken.wait():
                client.woken.clear()
                waiting = self._waiting[client.master]
                for position in sorted(waiting.keys() - client.sent):
                    client.sent.add(position)
                    client.link.async_group.spawn(self._send_event, client, waiting[position])
                await asyncio.sleep(0)
                while client.changed:
                    asset = client.changed.pop(next(iter(client.changed)))
                    messages = self._messages(asset, iec104.DataResCause.SPONTANEOUS)
                    await client.link.send(list(filter(client.has_yet_to_hear, messages)))

    async def _send_event(self, client: Client, event: Event) -> None:
        value = EMPTY if event.active is None else PointValue(event.active, "good")
        time = _time(event.time.astimezone(self._zone(event)))
        place = self._stations[event.asset], event.address
        message = iec104.DataMsg(False, 0, *place, _single(value), time, iec104.DataResCause.SPONTANEOUS)
        with suppress(ConnectionError):
            await client.link.send([message], wait_ack=True)
            if self._waiting[client.master].pop(event.entry.position, None):
                self._queues[client.master].confirm(event)
        client.sent.discard(event.entry.position)

    def _zone(self, event: Event) -> tzinfo | None:
        asset = self._hub.assets[event.asset]
        if not self._settings.local_time:
            return timezone.utc
        if asset.site.zone:
            return find_zone(asset.site.zone)
        return asset.release.clock.zone if asset.running else event.time.tzinfo

    def _answers(self, request: Any) -> Iterator[Any]:
        assets = [
            self._hub.assets[name]
            for name, station in self._stations.items()
            if request.asdu_address in (station, EVERY_STATION)
        ]
        causes = iec104.CommandResCause
        if isinstance(request, iec104.ReadMsg):
            points = (m for asset in assets for m in self._messages(asset, iec104.DataResCause.REQUEST))
            found = [message for message in points if message.io_address == request.io_address]
            yield from found or [request._replace(cause=iec104.ReadResCause.UNKNOWN_IO_ADDRESS)]
        elif isinstance(request, iec104.TestMsg):
            yield request._replace(cause=iec104.ActivationResCause.ACTIVATION_CONFIRMATION)
        elif not hasattr(request, "is_negative_confirm"):
            if not isinstance(request, iec104.DataMsg | iec104.InitializationMsg):
                yield request._replace(cause=causes.UNKNOWN_TYPE.value)
        elif not assets:
            yield request._replace(cause=causes.UNKNOWN_ASDU_ADDRESS.value, is_negative_confirm=True)
        elif _is_station_interrogation(request):
            for asset in assets:
                answer = request._replace(asdu_address=self._stations[asset.name])
                yield answer._replace(cause=causes.ACTIVATION_CONFIRMATION)
                for message in self._messages(asset, iec104.DataResCause.INTERROGATED_STATION):
                    yield message._replace(originator_address=request.originator_address)
                yield answer._replace(cause=causes.ACTIVATION_TERMINATION)
        else:
            stops = request.cause == iec104.CommandReqCause.DEACTIVATION
            cause = causes.DEACTIVATION_CONFIRMATION if stops else causes.ACTIVATION_CONFIRMATION
            yield request._replace(cause=cause.value, is_negative_confirm=True)

    def _messages(self, asset: Asset, cause: Any) -> Iterator[Any]:
        now, station = image(asset), self._stations[asset.name]
        for name, address in self._points.alarms(asset).items():
            yield iec104.DataMsg(
                False, 0, station, address, _single(now.alarms.get(name, EMPTY)), None, cause
            )
        for name, address in self._points.values(asset).items():
            yield iec104.DataMsg(
                False, 0, station, address, _floating(now.values.get(name, EMPTY)), None, cause
            )


def _is_station_interrogation(request: Any) -> bool:
    asked = isinstance(request, iec104.InterrogationMsg) and request.request == STATION_INTERROGATION
    return bool(asked and request.cause == iec104.CommandReqCause.ACTIVATION)


def _single(value: PointValue) -> Any:
    quality = iec104.IndicationQuality(
        *(flag in FLAGS[value.quality] for flag in iec104.IndicationQuality._fields)
    )
    return iec104.SingleData(iec104.SingleValue(value.number == 1), quality)


def _floating(value: PointValue) -> Any:
    """Many masters stumble over NaN, so an empty value is an invalid 0."""
    quality = iec104.MeasurementQuality(
        *(flag in FLAGS[value.quality] for flag in iec104.MeasurementQuality._fields)
    )
    return iec104.FloatingData(
        iec104.FloatingValue(0.0 if math.isnan(value.number) else value.number), quality
    )


def _time(moment: datetime) -> Any:
    """The library's own conversion is always to this machine's zone."""
    # Not dst(), by which Ireland's summer is its standard time.
    winter = min(
        datetime(moment.year, month, 1, tzinfo=moment.tzinfo).utcoffset() or timedelta() for month in (1, 7)
    )
    return iec104.Time(
        size=iec104.TimeSize.SEVEN,
        milliseconds=moment.second * 1000 + moment.microsecond // 1000,
        invalid=False,
        substituted=False,
        minutes=moment.minute,
        summer_time=(moment.utcoffset() or timedelta()) > winter,
        hours=moment.hour,
        day_of_week=moment.isoweekday(),
        day_of_month=moment.day,
        months=moment.month,
        years=moment.year % 100,
    )
