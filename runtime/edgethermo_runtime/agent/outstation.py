"""What the protocols with quality flags share: the quality of each point, and alarm events that wait."""

import math
from collections import deque
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.hub import Figure, Hub
from edgethermo_runtime.agent.points import PointMap
from edgethermo_runtime.agent.storage.record import Entry
from edgethermo_runtime.agent.uptime import uptime
from edgethermo_runtime.interface import STATUSES

MAX_EVENTS = 10_000
"""That may wait for a control room. Past it the oldest are dropped, and counted."""
IN_FLIGHT = 500


class PointValue(NamedTuple):
    number: float
    quality: str
    """A status, or "stale" when ticks have stopped. One that is empty is "invalid"."""


class Image(NamedTuple):
    """An asset's outputs at one instant, by name. The status is a value too."""

    time: float
    stale: bool
    alarms: dict[str, PointValue]
    values: dict[str, PointValue]


def image(asset: Asset) -> Image:
    present, outputs = asset.present, asset.release.interface.outputs if asset.running else ()
    result, stale = present.result, uptime() >= present.stale_at
    taken = Image(present.time, stale, {}, {})
    for output in outputs:
        if output.kind == "status":
            taken.values[output.name] = PointValue(
                STATUSES.index("invalid" if stale else result.status), "good"
            )
            continue
        active = result.alarms.get(output.name)
        number = result.number(output) if output.kind != "alarm" else math.nan if active is None else active
        # An alarm, its cause and life used do not rest on this tick's sensors, which may be what it is about.
        certain = output.kind == "alarm" or output.alarm or output.role in ("life_used", "life_estimated")
        quality = (
            "stale" if stale else "invalid" if math.isnan(number) else "good" if certain else result.status
        )
        (taken.alarms if output.kind == "alarm" else taken.values)[output.name] = PointValue(number, quality)
    return taken


EMPTY = PointValue(math.nan, "invalid")
"""Of a point that the running release lacks."""


class Changes:
    """Tells a protocol's thread which assets have another image, by a tick or by going stale."""

    def __init__(self, hub: Hub) -> None:
        self._hub, self._seen = hub, dict[str, object]()

    def since_last_call(self) -> Iterator[Asset]:
        for asset in self._hub.running:
            present = asset.present
            mark = present.time, uptime() >= present.stale_at, asset.release.bundle.identity
            if self._seen.get(asset.name) != mark:
                self._seen[asset.name] = mark
                yield asset


class Event(NamedTuple):
    asset: str
    address: int
    active: bool | None
    time: datetime
    entry: Entry


class Events:
    """Alarm changes on their way to one control room. They wait through lost links and restarts."""

    def __init__(self, hub: Hub, sink: str, points: PointMap) -> None:
        self._hub, self._points = hub, points
        self.backlog = hub.backlog(sink, MAX_EVENTS, alarms_only=True)
        self._confirmed: deque[Event] = deque()

    def confirm(self, event: Event) -> None:
        """Any thread says so when the control room has confirmed an event."""
        self._confirmed.append(event)
        if self.backlog.unsent:
            self._hub.wake()

    def settle(self) -> None:
        while self._confirmed:
            self.backlog.acknowledge(self._confirmed.popleft().entry)

    def take(self) -> list[Event]:
        """On the hub's thread: the next events to hand over."""
        self.settle()
        events = []
        for entry in self.backlog.take(IN_FLIGHT):
            asset, body = self._hub.assets.get(entry.asset), entry.body
            if asset and (address := self._points.alarms(asset).get(body["alarm"])) is not None:
                events.append(
                    Event(entry.asset, address, body["active"], datetime.fromisoformat(body["time"]), entry)
                )
            else:
                self.backlog.acknowledge(entry)
        return events


def count_events(hub: Hub, protocol: str, queues: Collection[Events]) -> None:
    hub.figures[f"{protocol}_queued_events"] = Figure(
        "Events that wait.", lambda: sum(events.backlog.waiting for events in queues)
    )
    hub.figures[f"{protocol}_dropped_events_total"] = Figure(
        "Events lost to a full queue.", lambda: sum(events.backlog.dropped for events in queues)
    )
