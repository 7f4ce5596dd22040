"""IEC 60870-5-104: a controlled station that reports, and takes no command."""

import logging
from contextlib import ExitStack

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.outstation import Events, count_events
from edgethermo_runtime.agent.points import AssetAddresses, PointMap, write_point_list
from edgethermo_runtime.agent.protocols import Protocol
from edgethermo_runtime.agent.protocols.iec104.settings import KEYS, Iec104Settings
from edgethermo_runtime.agent.section import Section
from edgethermo_runtime.agent.uptime import Now
from edgethermo_runtime.interface import Interface

log = logging.getLogger(__name__)

ALARMS, VALUES, ADDRESSES = range(1, 1000), range(1000, 10_000), range(1, 1 << 24)


class Iec104(Protocol):
    tables, asset_keys = ("iec104",), ("common_address",)
    libraries = {".station": "hat-drivers"}  # noqa: RUF012

    def __init__(self, site: Section) -> None:
        self._keys = keys = site.table("iec104").allow(
            KEYS, "points", "" if "assets" in site else "common_address"
        )
        self.settings = Iec104Settings.read(keys)
        self._points = PointMap("iec104", keys, ALARMS, VALUES, anywhere=ADDRESSES)
        self._stations = AssetAddresses()

    def asset(self, name: str, keys: Section | None) -> None:
        self._stations.read(name, keys or self._keys, "common_address", 1, 1, 65534)

    def admit(self, hub: Hub, asset: Asset, interface: Interface) -> None:
        self._points.assign(asset, interface)
        listed = self._points.listed(asset, interface, "M_SP_NA_1", "M_ME_NC_1")
        rows = [(self._stations[asset.name], *row) for row in listed]
        header = "common_address", "address", "name", "type", "unit", "meaning"
        write_point_list(hub.store.folder, asset, "iec104.csv", [header, *rows])

    def connect(self, hub: Hub, connections: ExitStack) -> None:
        from edgethermo_runtime.agent.background import run_in_background
        from edgethermo_runtime.agent.protocols.iec104.station import Station

        self._queues = {name: self._queue(hub, name) for name in {*self.settings.masters.values()} or {""}}
        if "" not in self._queues:
            hub.store.sinks.pop("iec104", None)
        count_events(hub, "iec104", self._queues.values())
        for events in self._queues.values():
            connections.callback(events.settle)
        self._station = Station(hub, self._points, self._stations, self._queues, self.settings)
        self._loop = run_in_background(self._station.serve, connections)
        log.info("Serving IEC 104 on %s.", self.settings.address)

    def publish(self, ticked: list[Asset], now: Now) -> None:
        taken = {master: events.take() for master, events in self._queues.items()}
        if ticked or any(taken.values()):
            self._loop.call_soon_threadsafe(self._station.report, taken)

    def _queue(self, hub: Hub, master: str) -> Events:
        """When a site first names its masters, each gets the events that waited for any."""
        sink, cursors = f"iec104 {master}".strip(), hub.store.sinks
        if sink not in cursors and "next" in cursors.get("iec104", ()):
            cursors[sink]["next"] = cursors["iec104"]["next"]
        return Events(hub, sink, self._points)
