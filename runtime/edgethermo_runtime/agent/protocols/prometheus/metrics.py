"""The metrics, worked out afresh for each scrape. A value that is unknown or stale is left out."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, MetricsHandler
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.listener import Listener
from edgethermo_runtime.agent.section import Address
from edgethermo_runtime.agent.uptime import uptime
from edgethermo_runtime.interface import STATUSES

BOUNDS_S = (1e-5, 2e-5, 5e-5, 1e-4, 2e-4, 5e-4, 1e-3, 2e-3, 5e-3, 1e-2, 0.1, 1.0)


class Results(Collector):
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def collect(self) -> Iterator[Metric]:
        asset = self._hub.assets[""]
        result = asset.present.at(uptime())
        values = {name: value for name, value in result.outputs.items() if isinstance(value, float)}
        yield _family("output", "The model's values.", values, "name")
        yield _family("alarm", "1 while an alarm is active.", result.alarms, "name")
        yield _family(
            "status", "1 for the present status.", {s: s == result.status for s in STATUSES}, "status"
        )
        yield _family("readings_total", "Readings by what became of them.", asset.outcomes, "outcome")
        yield _family("tick_timestamp_seconds", "The last tick.", {"": asset.present.time})
        yield _family("release", "The running release.", {"": asset.release.number})
        for name, figure in list(self._hub.figures.items()):
            yield _family(name, figure.meaning, {"": figure.read()})


def _family(name: str, meaning: str, values: Mapping[str, Any], *labels: str) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"edgethermo_{name}", meaning, labels=labels)
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], value)
    return family


def serve_metrics(address: Address, hub: Hub, connections: ExitStack) -> None:
    registry = CollectorRegistry()
    registry.register(Results(hub))
    steps = Histogram(
        "edgethermo_step_seconds", "The model's time for a tick.", registry=registry, buckets=BOUNDS_S
    )
    for asset in hub.assets.values():
        asset.on_step = steps.observe
    Listener(address, "metrics", MetricsHandler.factory(registry), connections)
