"""MQTT: channels come from topics, and results, alarms and heartbeats go to others."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any
from urllib.parse import quote

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.hub import Figure, Hub
from edgethermo_runtime.agent.protocols import Probed, Protocol
from edgethermo_runtime.agent.protocols.mqtt.payloads import Subscribed, read_payload
from edgethermo_runtime.agent.protocols.mqtt.settings import read_settings
from edgethermo_runtime.agent.section import Section
from edgethermo_runtime.agent.uptime import Now, read_clocks, uptime
from edgethermo_runtime.errors import CheckFailed

log = logging.getLogger(__name__)

IN_FLIGHT = 100
LISTEN_S = 10


class Mqtt(Protocol):
    tables, channel_key = ("mqtt",), "topic"
    libraries = {"paho": "paho-mqtt"}  # noqa: RUF012

    def __init__(self, site: Section) -> None:
        self.settings = read_settings(site.table("mqtt"))
        self.sources: dict[str, list[Subscribed]] = {}
        self._beat_at, self._warn_at = 0.0, 1

    def source(self, name: str, keys: Section) -> Subscribed:
        source = Subscribed.read(name, keys)
        self.sources.setdefault(source.topic, []).append(source)
        return source

    def connect(self, hub: Hub, connections: ExitStack) -> None:
        from edgethermo_runtime.agent.protocols.mqtt.broker import Broker

        def receive(topic: str, payload: bytes, retained: bool) -> None:
            hub.deliver(read_payload(self.sources.get(topic, []), payload, retained, uptime()))

        self._hub, self._backlog = hub, hub.backlog("mqtt", self.settings.queue)
        connections.callback(self._acknowledge)
        self._broker = connections.enter_context(Broker(self.settings, list(self.sources), receive, hub.wake))
        connections.callback(lambda: self.publish([], read_clocks()))
        hub.figures |= {
            "broker_connected": Figure("1 while the MQTT broker is connected.", self._broker.ready.is_set),
            "queued_messages": Figure("Messages that wait for the broker.", lambda: self._backlog.waiting),
            "dropped_messages_total": Figure("Messages lost to a full queue.", lambda: self._backlog.dropped),
        }

    def publish(self, ticked: list[Asset], now: Now) -> None:
        broker, backlog = self._broker, self._backlog
        self._acknowledge()
        for entry in backlog.take(IN_FLIGHT if broker.ready.is_set() else 0):
            # Percent signs keep a name with / + or # in it to one level of the topic.
            topic = f"alarm/{quote(entry.body['alarm'], safe='')}" if entry.kind == "alarm" else entry.kind
            broker.send(topic, _json(entry.body), entry.kind == "alarm", entry)
        if backlog.dropped >= self._warn_at:
            self._warn_at = 10 * backlog.dropped
            log.warning("Messages lost to a full queue: %d. mqtt.queue sets its size.", backlog.dropped)
        if broker.ready.is_set() and now.uptime >= self._beat_at:
            self._beat_at, ticked = now.uptime + self.settings.heartbeat_s, self._hub.running
        for asset in ticked:
            health = {
                "sent": asset.release.clock.stamp(now.wall),
                "release": asset.release.number,
                "sequence": asset.progress.sequence,
                "queued": backlog.waiting,
                "dropped": backlog.dropped,
                "damaged": sorted(path.name for path in self._hub.store.damaged),
            }
            broker.beat("heartbeat", _json(asset.present.at(uptime())._asdict() | health))

    def _acknowledge(self) -> None:
        for entry in self._broker.delivered():
            self._backlog.acknowledge(entry)

    def probe(self) -> Iterator[Probed]:
        from edgethermo_runtime.agent.protocols.mqtt.broker import Broker

        heard: dict[str, tuple[bytes, bool]] = {}

        def receive(topic: str, payload: bytes, retained: bool) -> None:
            heard[topic] = payload, retained

        deadline, address = time.monotonic() + LISTEN_S, self.settings.address
        with Broker(self.settings, list(self.sources), receive, listening=True) as broker:
            while time.monotonic() < deadline and not broker.fault:
                if broker.ready.is_set() and all(t in heard and not heard[t][1] for t in self.sources):
                    break
                time.sleep(0.02)
            if not broker.ready.is_set():
                raise CheckFailed(f"The broker at {address} {broker.fault or 'does not answer'}.")
        print(f"The broker at {address} accepts the connection.\n")
        faults = {
            "unreadable": "unreadable: check the fields",
            "retained": "retained, so the agent ignores it",
        }
        for topic, sources in self.sources.items():
            if topic not in heard:
                yield from (Probed(s, [f"topic {topic}", f"no message in {LISTEN_S} s"]) for s in sources)
                continue
            for source, value, _, stamp, fault in read_payload(sources, *heard[topic], 0):
                lines = [f"topic {topic}", f"raw {heard[topic][0][:200].decode(errors='replace')!r}"]
                lines += [f"stamp {stamp}"] * (stamp is not None) + ([faults[fault]] if fault else [])
                yield Probed(source, lines, None if fault else value)


def _json(body: dict[str, Any]) -> str:
    return json.dumps(body, separators=(",", ":"), allow_nan=False)
