"""The metrics, worked out afresh for each scrape. A value that is unknown or stale is left out."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, MetricsHandler
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.listener import Listener
from edgethermo_runtime.agent.section import Address
from edgethermo_runtime.agent.uptime import uptime
from edgethermo_runtime.interface import STATUSES

BOUNDS_S = (1e-5, 2e-5, 5e-5, 1e-4, 2e-4, 5e-4, 1e-3, 2e-3, 5e-3, 1e-2, 0.1, 1.0)
FAMILIES = {
    "output": ("The model's values.", "name"),
    "alarm": ("1 while an alarm is active.", "name"),
    "status": ("1 for the present status.", "status"),
    "readings_total": ("Readings by what became of them.", "outcome"),
    "tick_timestamp_seconds": ("The last tick.", None),
    "release": ("The running release.", None),
}
"""The meaning of each of an asset's metrics, and its label."""


class Results(Collector):
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def collect(self) -> Iterator[Metric]:
        assets = {name: _values(asset) for name, asset in self._hub.assets.items()}
        for name, (meaning, label) in FAMILIES.items():
            family = _family(name, meaning)
            for asset, values in assets.items():
                for key, value in values[name].items():
                    if value is not None and value == value:
                        labels = ({"asset": asset} if asset else {}) | ({label: key} if label else {})
                        family.add_sample(f"edgethermo_{name}", labels, value)
            yield family
        for name, figure in list(self._hub.figures.items()):
            family = _family(name, figure.meaning)
            family.add_sample(f"edgethermo_{name}", {}, figure.read())
            yield family


def _values(asset: Asset) -> dict[str, Mapping[str, Any]]:
    present = asset.present
    result = present.at(uptime())
    return {
        "output": asset.numbers(present),
        "alarm": result.alarms,
        "status": {status: status == result.status for status in STATUSES},
        "readings_total": asset.outcomes,
        "tick_timestamp_seconds": {"": present.time},
        "release": {"": asset.release.number if asset.running else None},
    }


def _family(name: str, meaning: str) -> Metric:
    return (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
        f"edgethermo_{name}", meaning
    )


def serve_metrics(address: Address, hub: Hub, connections: ExitStack) -> None:
    registry = CollectorRegistry()
    registry.register(Results(hub))
    steps = Histogram(
        "edgethermo_step_seconds", "The model's time for a tick.", registry=registry, buckets=BOUNDS_S
    )
    for asset in hub.assets.values():
        asset.on_step = steps.observe
    Listener(address, "metrics", MetricsHandler.factory(registry), connections)
