"""DNP3: an outstation that reports, and takes no control."""

import logging
from contextlib import ExitStack

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.outstation import Event, Events, count_events
from edgethermo_runtime.agent.points import AssetAddresses, PointMap, write_point_list
from edgethermo_runtime.agent.protocols import Protocol
from edgethermo_runtime.agent.protocols.dnp3.settings import KEYS, Dnp3Settings
from edgethermo_runtime.agent.section import Section
from edgethermo_runtime.agent.uptime import Now
from edgethermo_runtime.interface import Interface

log = logging.getLogger(__name__)

BLOCK, INDEXES = 250, 1 << 16


class Dnp3(Protocol):
    """All assets are one outstation, in which each has a block of indexes."""

    tables, asset_keys = ("dnp3",), ("dnp3_block",)
    libraries = {".outstation": "py1815"}  # noqa: RUF012

    def __init__(self, site: Section) -> None:
        keys = site.table("dnp3").allow(KEYS, "points")
        self.settings = Dnp3Settings.read(keys)
        indexes = range(BLOCK if "assets" in site else INDEXES)
        self._points, self._blocks = PointMap("dnp3", keys, indexes, indexes), AssetAddresses()

    def asset(self, name: str, keys: Section | None) -> None:
        if keys:
            self._blocks.read(name, keys, "dnp3_block", 0, 0, INDEXES // BLOCK - 1)

    def admit(self, hub: Hub, asset: Asset, interface: Interface) -> None:
        self._points.assign(asset, interface)
        listed = self._points.listed(asset, interface, "binary input", "analog input")
        rows = [(self._first(asset.name) + index, *cells) for index, *cells in listed]
        write_point_list(
            hub.store.folder, asset, "dnp3.csv", [("index", "name", "type", "unit", "meaning"), *rows]
        )

    def connect(self, hub: Hub, connections: ExitStack) -> None:
        from edgethermo_runtime.agent.background import run_in_background
        from edgethermo_runtime.agent.protocols.dnp3.outstation import Outstation

        self._events = Events(hub, "dnp3", self._points)
        count_events(hub, "dnp3", [self._events])
        self._outstation = Outstation(hub, self._points, self._first, self._events, self.settings)
        self._outstation.report(*self._news())
        connections.callback(self._events.settle)
        self._loop = run_in_background(self._outstation.serve, connections)
        log.info("Serving DNP3 on %s.", self.settings.listener)

    def publish(self, ticked: list[Asset], now: Now) -> None:
        self._loop.call_soon_threadsafe(self._outstation.report, *self._news())

    def _news(self) -> tuple[list[Event], bool, int]:
        return self._events.take(), self._events.backlog.unsent > 0, self._events.backlog.dropped

    def _first(self, asset: str) -> int:
        return BLOCK * self._blocks.get(asset, 0)
