"""Modbus: channels are polled over TCP or RTU, and results are served as registers."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.protocols import Probed, Protocol
from edgethermo_runtime.agent.protocols.modbus import register_map, registers
from edgethermo_runtime.agent.protocols.modbus.sources import Polled, read_link, read_polled
from edgethermo_runtime.agent.section import Section
from edgethermo_runtime.agent.uptime import uptime
from edgethermo_runtime.disk import write_durably
from edgethermo_runtime.interface import Interface

log = logging.getLogger(__name__)
# Its messages repeat at every poll. A poller reports each fault once instead.
logging.getLogger("pymodbus").setLevel(logging.CRITICAL + 1)


class Modbus(Protocol):
    tables, channel_key = ("modbus", "registers"), "modbus"
    libraries = {"pymodbus": "pymodbus", "serial": "pyserial"}  # noqa: RUF012

    def __init__(self, site: Section) -> None:
        self.links = {name: read_link(name, keys) for name, keys in site.tables("modbus").items()}
        self.sources: list[Polled] = []
        listener = site.table("registers").allow("host port order")
        self.address = listener.listener(5020) if "registers" in site else None
        self.order = listener.choice("order", "ABCD", registers.ORDERS[2])

    def source(self, name: str, keys: Section) -> Polled:
        self.sources.append(read_polled(name, keys, self.links))
        return self.sources[-1]

    def admit(self, hub: Hub, asset: Asset, interface: Interface) -> None:
        if self.address:
            points = register_map.assign(asset.progress.points.get("registers", {}), interface)
            asset.progress.points["registers"] = points
            listing = register_map.point_list(points, interface, self.order)
            write_durably(hub.store.folder / "points.csv", listing.encode())

    def connect(self, hub: Hub, connections: ExitStack) -> None:
        from edgethermo_runtime.agent.protocols.modbus.polling import pollers

        if self.address:
            from edgethermo_runtime.agent.protocols.modbus.server import serve_registers

            def image(device_id: int) -> list[int]:
                return register_map.image(hub.assets[""], self.order, int(uptime() - hub.started))

            serve_registers(self.address, image, connections)
            log.info(
                "Serving registers on %s, as %s lists them.", self.address, hub.store.folder / "points.csv"
            )
        stop = threading.Event()
        connections.callback(stop.set)
        for poller in pollers(self.sources):
            threading.Thread(target=poller.run, args=[hub.deliver, stop], daemon=True).start()

    def probe(self) -> Iterator[Probed]:
        from edgethermo_runtime.agent.protocols.modbus.polling import pollers

        for poller in pollers(self.sources):
            with closing(poller):
                for source, words in poller.poll():
                    if isinstance(words, str):
                        yield Probed(source, [source.place, words])
                    else:
                        yield Probed(source, [source.place, *source.decodings(words)], source.reading(words))
