"""OPC UA: channels are read from servers, and results are served by one that nobody can write to."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.protocols import Probed, Protocol
from edgethermo_runtime.agent.protocols.opcua.settings import (
    KEYS,
    PORT,
    Endpoint,
    Node,
    OpcUaLink,
    read_node_id,
)
from edgethermo_runtime.agent.section import Section
from edgethermo_runtime.agent.site import SCALING_KEYS, Scaling
from edgethermo_runtime.agent.uptime import Now

log = logging.getLogger(__name__)
# Its messages repeat at every poll and every malformed frame. A reader reports each fault once instead.
logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)


class OpcUa(Protocol):
    tables, channel_key = ("opcua_source", "opcua"), "opcua"
    libraries = {".reader": "asyncua", ".server": "asyncua"}  # noqa: RUF012

    def __init__(self, site: Section) -> None:
        self._links = {name: OpcUaLink.read(name, keys) for name, keys in site.tables("opcua_source").items()}
        self._nodes: dict[OpcUaLink, list[Node]] = {}
        keys = site.table("opcua").allow(KEYS, "trusted_clients")
        self.endpoint = Endpoint.read(keys, keys.listener(PORT), "username") if "opcua" in site else None

    def source(self, name: str, keys: Section) -> Node:
        keys.allow("opcua node", SCALING_KEYS)
        if not self._links:
            raise keys.error("opcua", "must name an [opcua_source.NAME] table")
        link = self._links[keys.choice("opcua", None, list(self._links))]
        node = read_node_id(keys)
        poll_key = f"opcua_source.{link.name}.poll_s"
        source = Node(
            name=name, scaling=Scaling.read(keys), poll_s=link.poll_s, poll_key=poll_key, link=link, node=node
        )
        self._nodes.setdefault(link, []).append(source)
        return source

    def connect(self, hub: Hub, connections: ExitStack) -> None:
        from edgethermo_runtime.agent.background import run_in_background
        from edgethermo_runtime.agent.protocols.opcua.reader import Reader
        from edgethermo_runtime.agent.protocols.opcua.server import ResultServer

        for link, nodes in self._nodes.items():
            run_in_background(Reader(link, nodes, hub.deliver).run, connections)
        if self.endpoint:
            self._server = ResultServer(hub, self.endpoint)
            self._loop = run_in_background(self._server.serve, connections)
            log.info("Serving OPC UA on %s.", self.endpoint.url)

    def publish(self, ticked: list[Asset], now: Now) -> None:
        if ticked and self.endpoint:
            self._loop.call_soon_threadsafe(self._server.woken.set)

    def probe(self) -> Iterator[Probed]:
        import asyncio

        from edgethermo_runtime.agent.protocols.opcua.reader import Reader

        for link, nodes in self._nodes.items():
            for node, text, value in asyncio.run(Reader(link, nodes).probe()):
                yield Probed(node, [f"{link.name}, node {node.node}", text], value)
