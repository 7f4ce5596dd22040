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
from edgethermo_runtime.agent.protocols.mqtt.sparkplug import EdgeNodes, Metric
from edgethermo_runtime.agent.sampling import Reading
from edgethermo_runtime.agent.section import Section
from edgethermo_runtime.agent.site import Source
from edgethermo_runtime.agent.uptime import Now, uptime
from edgethermo_runtime.errors import CheckFailed

LISTEN_S = 10
FAULTS = {
    "unreadable": "unreadable: check the fields and the words",
    "retained": "retained, so it counts only where a value stands",
}


class Mqtt(Protocol):
    tables, channel_key, asset_keys = ("mqtt",), "topic", ("topic", "plan_topic")
    host_keys = ("topic", "client_id")
    libraries = {".broker": "paho-mqtt"}  # noqa: RUF012

    @classmethod
    def libraries_for(cls, site: Section) -> dict[str, str]:
        owners = site, *site.tables("assets").values()
        sparkplug = any("metric" in keys for owner in owners for keys in owner.tables("channels").values())
        return cls.libraries | ({".sparkplug_payload": "protobuf"} if sparkplug else {})

    def __init__(self, site: Section) -> None:
        self._keys, self.libraries = site.table("mqtt"), self.libraries_for(site)
        self.settings = read_settings(self._keys)
        self.sources: dict[str, list[Subscribed]] = {}
        self.nodes = EdgeNodes()
        self.topics: dict[str, str] = {}
        """What each asset's topics start with."""
        self._planners: dict[str, list[str]] = {}

    def source(self, name: str, keys: Section) -> Subscribed | Metric:
        if "metric" in keys:
            return self.nodes.add(Metric.read(name, keys))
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

    def outlets(self) -> list[str]:
        return [f"{topic} at {self.settings.address}" for topic in self.topics.values()]

    def connect(self, hub: Hub, connections: ExitStack) -> None:
        from edgethermo_runtime.agent.protocols.mqtt.broker import Broker
        from edgethermo_runtime.agent.protocols.mqtt.publisher import Publisher

        def receive(topic: str, payload: bytes, retained: bool) -> None:
            for name in self._planners.get(topic, ()):
                hub.assets[name].plans.offered.append(payload)
            hub.deliver(self._read(topic, payload, retained))

        def lost() -> None:
            sources = [source for own in self.sources.values() for source in own]
            hub.deliver([Reading(source, math.nan, uptime(), fault="no_answer") for source in sources])
            hub.deliver([reading for node in self.nodes.values() for reading in node.forget(uptime())])

        # Two clients of one name throw each other off, and the name must outlast a restart for the will.
        number = hub.store.sinks["mqtt"].setdefault("client", int.from_bytes(os.urandom(4), "big"))
        client_id = self.settings.client_id or f"edgethermo{number:08x}"
        topics = [*self.sources, *self.nodes.topics, *self._planners]
        self._broker = broker = Broker(self.settings, topics, receive, hub.wake, client_id, lost)
        self._publisher = Publisher(hub, broker, self.settings, self.topics)
        connections.callback(self._publisher.acknowledge)
        connections.enter_context(broker)
        connections.callback(self._publisher.send)

    def publish(self, ticked: list[Asset], now: Now) -> None:
        self._publisher.send()
        self._publisher.beat(ticked, now)

    def probe(self) -> Iterator[Probed]:
        from edgethermo_runtime.agent.protocols.mqtt.broker import Broker

        heard: dict[Source, tuple[Reading, bytes]] = {}
        metrics = [metric for node in self.nodes.values() for metric in node.metrics]
        sources: list[Subscribed | Metric] = [
            *(source for own in self.sources.values() for source in own),
            *metrics,
        ]

        def receive(topic: str, payload: bytes, retained: bool) -> None:
            for reading in self._read(topic, payload, retained):
                if reading.fault != "no_answer":
                    heard[reading.source] = reading, payload

        deadline, address = time.monotonic() + LISTEN_S, self.settings.address
        with Broker(self.settings, [*self.sources, *self.nodes.topics], receive) as self._broker:
            broker = self._broker
            while time.monotonic() < deadline and not broker.fault:
                if broker.ready.is_set() and all(
                    s in heard and heard[s][0].fault != "retained" for s in sources
                ):
                    break
                time.sleep(0.02)
            if not broker.ready.is_set():
                raise CheckFailed(f"The broker at {address} {broker.fault or 'does not answer'}.")
        print(f"The broker at {address} accepts the connection.\n")
        for source in sources:
            lines = [
                f"topic {source.topic}" + (f", metric {source.metric}" if isinstance(source, Metric) else "")
            ]
            if source not in heard:
                yield Probed(source, [*lines, f"no message in {LISTEN_S} s"])
                continue
            reading, payload = heard[source]
            lines += [f"raw {payload[:200].decode(errors='replace')!r}"] * isinstance(source, Subscribed)
            lines += [f"stamp {reading.stamp}"] * (reading.stamp is not None)
            lines += [FAULTS[reading.fault]] if reading.fault else []
            is_retained = reading.fault == "retained"
            yield Probed(
                source, lines, reading.value if is_retained or not reading.fault else None, is_retained
            )

    def _read(self, topic: str, payload: bytes, retained: bool) -> list[Reading]:
        message = payload, retained, uptime()
        return read_payload(self.sources.get(topic, []), *message) + self.nodes.read(topic, *message)
