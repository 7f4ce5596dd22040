"""Modbus: channels are polled over TCP or RTU, and results are served as registers."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.points import AssetAddresses, PointMap, write_point_list
from edgethermo_runtime.agent.protocols import Probed, Protocol
from edgethermo_runtime.agent.protocols.modbus import register_map, registers
from edgethermo_runtime.agent.protocols.modbus.sources import Polled, read_link, read_polled
from edgethermo_runtime.agent.section import Address, Section
from edgethermo_runtime.agent.uptime import uptime
from edgethermo_runtime.interface import Interface

log = logging.getLogger(__name__)
# Its messages repeat at every poll. A poller reports each fault once instead.
logging.getLogger("pymodbus").setLevel(logging.CRITICAL + 1)


class Modbus(Protocol):
    tables, channel_key = ("modbus", "registers"), "modbus"
    asset_keys = ("device_id",)
    libraries = {".polling": "pymodbus", "serial": "pyserial"}  # noqa: RUF012

    @classmethod
    def libraries_for(cls, site: Section) -> dict[str, str]:
        return cls.libraries if "modbus" in site else {}

    def __init__(self, site: Section) -> None:
        self.libraries = self.libraries_for(site)
        self.links = {name: read_link(name, keys) for name, keys in site.tables("modbus").items()}
        self.sources: list[Polled] = []
        listener = site.table("registers").allow("host port order points")
        self.address = listener.listener(5020) if "registers" in site else None
        self.order = listener.choice("order", "ABCD", registers.ORDERS[2])
        self._points = PointMap("registers", listener, register_map.ALARMS, register_map.VALUES)
        self._device_ids = AssetAddresses()

    def source(self, name: str, keys: Section) -> Polled:
        self.sources.append(read_polled(name, keys, self.links))
        return self.sources[-1]

    def asset(self, name: str, keys: Section | None) -> None:
        if keys and self.address:
            self._device_ids.read(name, keys, "device_id", 1, 1, 247)

    def admit(self, hub: Hub, asset: Asset, interface: Interface) -> None:
        if self.address:
            self._points.assign(asset, interface, with_status=False)
            rows = register_map.point_list(asset, self._points, interface, self.order)
            write_point_list(hub.store.folder, asset, "points.csv", rows)

    def connect(self, hub: Hub, connections: ExitStack) -> None:
        if self.address:
            from edgethermo_runtime.agent.protocols.modbus.server import serve_registers

            assets = {device_id: hub.assets[name] for name, device_id in self._device_ids.items()}

            def image(device_id: int) -> list[int]:
                asset, beats = assets.get(device_id) or hub.assets.get(""), int(uptime() - hub.started)
                return register_map.image(asset, self._points, self.order, beats) if asset else []

            serve_registers(self.address, image, connections)
            log.info("Serving registers on %s. Point lists are in %s.", self.address, hub.store.folder)
        if self.sources:
            self._poll(hub, connections)

    def _poll(self, hub: Hub, connections: ExitStack) -> None:
        from edgethermo_runtime.agent.protocols.modbus.polling import pollers

        stop = threading.Event()
        for poller in pollers(self.sources):
            thread = threading.Thread(target=poller.run, args=[hub.deliver, stop], daemon=True)
            thread.start()
            if not isinstance(poller.link.line, Address):
                # The next site's poller needs the port.
                connections.callback(thread.join, 2 * poller.link.timeout_s + 1)
        connections.callback(stop.set)

    def probe(self) -> Iterator[Probed]:
        from edgethermo_runtime.agent.protocols.modbus.polling import pollers

        for poller in pollers(self.sources):
            with closing(poller):
                for source, words in poller.poll():
                    if isinstance(words, str):
                        yield Probed(source, [source.place, words])
                    else:
                        yield Probed(source, [source.place, *source.decodings(words)], source.reading(words))
