"""What goes to the broker, and in what order."""

import json
import logging
from typing import Any
from urllib.parse import quote

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.hub import Figure, Hub
from edgethermo_runtime.agent.protocols.mqtt.broker import Broker
from edgethermo_runtime.agent.protocols.mqtt.settings import MqttSettings
from edgethermo_runtime.agent.storage.record import Entry
from edgethermo_runtime.agent.uptime import Now, uptime

log = logging.getLogger(__name__)

IN_FLIGHT = 250


class Publisher:
    def __init__(self, hub: Hub, broker: Broker, settings: MqttSettings, topics: dict[str, str]) -> None:
        self._hub, self._broker, self._heartbeat_s, self._topics = hub, broker, settings.heartbeat_s, topics
        self._backlog = backlog = hub.backlog("mqtt", settings.queue)
        self._beat_at, self._warn_at, self._connections = 0.0, 1, 0
        self._to_repeat: set[tuple[str, str]] = set()
        hub.figures |= {
            "broker_connected": Figure("1 while the MQTT broker is connected.", broker.ready.is_set),
            "queued_messages": Figure("Messages that wait for the broker.", lambda: backlog.waiting),
            "dropped_messages_total": Figure(
                "Messages lost to a full queue or disk.", lambda: backlog.dropped
            ),
        }

    def acknowledge(self) -> None:
        for entry in self._broker.delivered():
            self._backlog.acknowledge(entry)

    def send(self) -> None:
        broker, backlog, assets = self._broker, self._backlog, self._hub.assets
        self.acknowledge()
        if self._connections != broker.connections:
            # A broker without persistence has forgotten the retained alarms.
            self._connections = broker.connections
            self._to_repeat = {(name, alarm) for name in assets for alarm in assets[name].progress.alarms}
        for entry in backlog.take(IN_FLIGHT if broker.ready.is_set() else 0):
            if entry.asset in assets:
                self._send(entry)
            else:
                backlog.acknowledge(entry)
        # After the backlog, or its older changes would be the ones that are retained.
        if broker.ready.is_set() and not backlog.unsent:
            for name, alarm in sorted(self._to_repeat):
                self._send(Entry(0, name, "alarm", assets[name].progress.alarms[alarm]))
        if backlog.dropped >= self._warn_at:
            self._warn_at = 10 * backlog.dropped
            log.warning(
                "Messages lost to a full queue or disk: %d. mqtt.queue sets its size.", backlog.dropped
            )

    def beat(self, ticked: list[Asset], now: Now) -> None:
        hub = self._hub
        if not self._broker.ready.is_set():
            return
        if now.uptime >= self._beat_at:
            self._beat_at, ticked = now.uptime + self._heartbeat_s, hub.running
        for asset in ticked:
            beat = asset.present.at(uptime())._asdict() | {
                "sent": asset.release.clock.stamp(now.wall),
                "release": asset.release.number,
                "sequence": asset.progress.sequence,
                "queued": self._backlog.waiting,
                "dropped": self._backlog.dropped,
                "problems": hub.problems(asset),
            }
            self._broker.beat(f"{self._topics[asset.name]}/heartbeat", _json(beat | hub.health()))

    def _send(self, entry: Entry) -> None:
        topic = f"{self._topics[entry.asset]}/{entry.kind}"
        if entry.kind == "alarm":
            # Percent signs keep a name with / + or # in it to one level of the topic.
            topic += "/" + quote(entry.body["alarm"], safe="")
            self._to_repeat.discard((entry.asset, entry.body["alarm"]))
        self._broker.send(topic, _json(entry.body), entry.kind == "alarm", entry)


def _json(body: dict[str, Any]) -> str:
    return json.dumps(body, separators=(",", ":"), allow_nan=False)
