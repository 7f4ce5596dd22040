"""Channels from Sparkplug B. Data may name a metric by an alias alone, which its birth message explains."""

import logging
import math
import re
from dataclasses import dataclass
from typing import Any

from edgethermo_runtime.agent.protocols.mqtt.payloads import Words, number_of, read_words
from edgethermo_runtime.agent.protocols.mqtt.settings import read_topic
from edgethermo_runtime.agent.sampling import Reading
from edgethermo_runtime.agent.section import Section
from edgethermo_runtime.agent.site import SCALING_KEYS, Scaling, Source

log = logging.getLogger(__name__)

TOPIC = re.compile(r"spBv1\.0/(?P<group>[^/]+)/(?P<kind>[ND][A-Z]+)/(?P<node>[^/]+)(/(?P<device>[^/]+))?")
UNTIL_DEATH_S = 1e10


@dataclass(frozen=True, eq=False, kw_only=True)
class Metric(Source):
    topic: str
    group: str
    node: str
    device: str | None
    metric: str
    words: Words

    @staticmethod
    def read(name: str, keys: Section) -> "Metric":
        keys.allow("topic metric words", SCALING_KEYS)
        parts, scaling = TOPIC.fullmatch(topic := read_topic(keys)), Scaling.read(keys)
        if not parts or parts["kind"] != ("DDATA" if parts["device"] else "NDATA"):
            raise keys.error("topic", "must be spBv1.0/GROUP/NDATA/NODE or spBv1.0/GROUP/DDATA/NODE/DEVICE")
        return Metric(
            name=name,
            scaling=scaling if "stands_s" in keys else scaling._replace(stands_s=UNTIL_DEATH_S),
            topic=topic,
            group=parts["group"],
            node=parts["node"],
            device=parts["device"],
            metric=keys.text("metric"),
            words=read_words(keys),
        )


@dataclass
class Birth:
    """What a node's or a device's birth said of its metrics."""

    aliases: dict[int, str]
    datatypes: dict[str, int]


class EdgeNode:
    """One node and its devices. All their messages share a sequence, in which a hole may hide a birth."""

    def __init__(self, group: str, name: str) -> None:
        self.title, self.metrics = f"{group}/{name}", list[Metric]()
        self.topics = f"spBv1.0/{group}/+/{name}", f"spBv1.0/{group}/+/{name}/+"
        self._births: dict[str | None, Birth] = {}
        self._sequence: int | None = None
        self._session: int | None = None
        self._warned = False

    def read(self, kind: str, device: str | None, payload: bytes, arrived: float) -> list[Reading]:
        from edgethermo_runtime.agent.protocols.mqtt.sparkplug_payload import decode

        if kind[1:] not in ("BIRTH", "DATA", "DEATH"):
            return []
        own = [metric for metric in self.metrics if metric.device == device]
        if (message := decode(payload)) is None:
            return self.forget(arrived) + [
                Reading(metric, math.nan, arrived, fault="unreadable") for metric in own
            ]
        if kind == "NDEATH":
            # The will of an earlier connection can come after the birth of the next.
            is_late = len({self._session, _session_of(message)} - {None}) > 1
            return [] if is_late else self.forget(arrived)
        readings = self._follow_sequence(kind, message, arrived)
        if kind[1:] != "DATA":
            self._births.pop(device, None)
            readings += _ended(own, arrived) if kind == "DDEATH" else []
        if own and kind != "DDEATH":
            readings += self._values(own, message, arrived, is_birth=kind[1:] == "BIRTH")
        return readings

    def forget(self, arrived: float) -> list[Reading]:
        """Until the next birth no alias can be trusted, and no value stands."""
        self._births, self._sequence, self._session = {}, None, None
        return _ended(self.metrics, arrived)

    def _follow_sequence(self, kind: str, message: Any, arrived: float) -> list[Reading]:
        before, readings = self._sequence, []
        if kind == "NBIRTH":
            self.forget(arrived)
            self._session, self._warned = _session_of(message), False
            readings = _ended([metric for metric in self.metrics if metric.device], arrived)
        elif before is not None and message.HasField("seq") and (message.seq - before) % 256 > 1:
            readings = self.forget(arrived)
        self._sequence = message.seq if message.HasField("seq") else None
        return readings

    def _values(self, own: list[Metric], message: Any, arrived: float, is_birth: bool) -> list[Reading]:
        from edgethermo_runtime.agent.protocols.mqtt.sparkplug_payload import flattened, raw_value

        device, readings = own[0].device, []
        birth = self._births.get(device, Birth({}, {}))
        found = list(flattened(message.metrics, birth.aliases))
        if is_birth:
            aliases = {metric.alias: name for name, metric in found if metric.HasField("alias")}
            birth = self._births[device] = Birth(aliases, {name: metric.datatype for name, metric in found})
            for channel in (channel for channel in own if channel.metric not in birth.datatypes):
                log.warning(
                    "%s: the birth on %s has no metric %r.", channel.name, channel.topic, channel.metric
                )
                readings += _ended([channel], arrived)
        elif device not in self._births:
            if not self._warned:
                log.warning("Sparkplug node %s sends data, but its birth went unheard.", self.title)
            self._warned = True
        for name, metric in found:
            for channel in (channel for channel in own if channel.metric == name):
                try:
                    raw = raw_value(metric, metric.datatype or birth.datatypes.get(name, 0))
                    value = (
                        math.nan if raw is None else channel.scaling.reading(number_of(raw, channel.words))
                    )
                    readings.append(Reading(channel, value, arrived))
                except ValueError:
                    readings.append(
                        Reading(channel, math.nan, arrived, fault="unreadable", ends_standing=True)
                    )
        return readings


class EdgeNodes(dict[tuple[str, str], EdgeNode]):
    def add(self, metric: Metric) -> Metric:
        place = metric.group, metric.node
        self.setdefault(place, EdgeNode(*place)).metrics.append(metric)
        return metric

    @property
    def topics(self) -> list[str]:
        return [topic for node in self.values() for topic in node.topics]

    def read(self, topic: str, payload: bytes, retained: bool, arrived: float) -> list[Reading]:
        """Sparkplug retains none of these messages, and one that a broker has kept may be of any age."""
        parts = TOPIC.fullmatch(topic)
        if retained or not parts or not (node := self.get((parts["group"], parts["node"]))):
            return []
        return node.read(parts["kind"], parts["device"], payload, arrived)


def _session_of(message: Any) -> int | None:
    return next((m.long_value or m.int_value for m in message.metrics if m.name == "bdSeq"), None)


def _ended(metrics: list[Metric], arrived: float) -> list[Reading]:
    return [Reading(metric, math.nan, arrived, fault="no_answer") for metric in metrics]
