"""MQTT: channels and plans come from topics, and results, alarms and heartbeats go to others."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from urllib.parse import quote

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.protocols import Probed, Protocol
from edgethermo_runtime.agent.protocols.mqtt.payloads import Subscribed, read_payload
from edgethermo_runtime.agent.protocols.mqtt.settings import read_settings, read_topic
from edgethermo_runtime.agent.sampling import Reading
from edgethermo_runtime.agent.section import Section
from edgethermo_runtime.agent.uptime import Now, uptime
from edgethermo_runtime.errors import CheckFailed

LISTEN_S = 10
FAULTS = {
    "unreadable": "unreadable: check the fields",
    "retained": "retained, so it counts only where a value stands",
}


class Mqtt(Protocol):
    tables, channel_key, asset_keys = ("mqtt",), "topic", ("topic", "plan_topic")
    host_keys = ("topic", "client_id")
    libraries = {"paho": "paho-mqtt"}  # noqa: RUF012

    def __init__(self, site: Section) -> None:
        self._keys = site.table("mqtt")
        self.settings = read_settings(self._keys)
        self.sources: dict[str, list[Subscribed]] = {}
        self.topics: dict[str, str] = {}
        """What each asset's topics start with."""
        self._planners: dict[str, list[str]] = {}

    def source(self, name: str, keys: Section) -> Subscribed:
        source = Subscribed.read(name, keys)
        self.sources.setdefault(source.topic, []).append(source)
        return source

    def asset(self, name: str, keys: Section | None) -> None:
        topic = f"{self.settings.topic}/{quote(name, safe='')}"
        topic = (read_topic(keys) if keys and "topic" in keys else topic).rstrip("/")
        if keys and topic in self.topics.values():
            raise keys.error("topic", "is another asset's too")
        self.topics[name] = topic
        for table in (self._keys, keys):
            if table and "plan_topic" in table:
                self._planners.setdefault(read_topic(table, "plan_topic"), []).append(name)

    def connect(self, hub: Hub, connections: ExitStack) -> None:
        from edgethermo_runtime.agent.protocols.mqtt.broker import Broker
        from edgethermo_runtime.agent.protocols.mqtt.publisher import Publisher

        def receive(topic: str, payload: bytes, retained: bool) -> None:
            for name in self._planners.get(topic, ()):
                hub.assets[name].plans.offered.append(payload)
            hub.deliver(read_payload(self.sources.get(topic, []), payload, retained, uptime()))

        def lost() -> None:
            sources = [source for own in self.sources.values() for source in own]
            hub.deliver([Reading(source, math.nan, uptime(), fault="no_answer") for source in sources])

        # Two clients of one name throw each other off, and the name must outlast a restart for the will.
        number = hub.store.sinks["mqtt"].setdefault("client", int.from_bytes(os.urandom(4), "big"))
        client_id = self.settings.client_id or f"edgethermo{number:08x}"
        broker = Broker(self.settings, [*self.sources, *self._planners], receive, hub.wake, client_id, lost)
        self._publisher = Publisher(hub, broker, self.settings, self.topics)
        connections.callback(self._publisher.acknowledge)
        connections.enter_context(broker)
        connections.callback(self._publisher.send)

    def publish(self, ticked: list[Asset], now: Now) -> None:
        self._publisher.send()
        self._publisher.beat(ticked, now)

    def probe(self) -> Iterator[Probed]:
        from edgethermo_runtime.agent.protocols.mqtt.broker import Broker

        heard: dict[str, tuple[bytes, bool]] = {}

        def receive(topic: str, payload: bytes, retained: bool) -> None:
            heard[topic] = payload, retained

        deadline, address = time.monotonic() + LISTEN_S, self.settings.address
        with Broker(self.settings, list(self.sources), receive) as broker:
            while time.monotonic() < deadline and not broker.fault:
                if broker.ready.is_set() and all(t in heard and not heard[t][1] for t in self.sources):
                    break
                time.sleep(0.02)
            if not broker.ready.is_set():
                raise CheckFailed(f"The broker at {address} {broker.fault or 'does not answer'}.")
        print(f"The broker at {address} accepts the connection.\n")
        for topic, sources in self.sources.items():
            if topic not in heard:
                yield from (Probed(s, [f"topic {topic}", f"no message in {LISTEN_S} s"]) for s in sources)
                continue
            for source, value, _, stamp, fault in read_payload(sources, *heard[topic], 0):
                lines = [f"topic {topic}", f"raw {heard[topic][0][:200].decode(errors='replace')!r}"]
                lines += [f"stamp {stamp}"] * (stamp is not None) + ([FAULTS[fault]] if fault else [])
                yield Probed(source, lines, None if fault else value)
