"""What a model remembers of its training in metrics.json, so that later data can be judged against it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgethermo.data.history import History
from edgethermo.monitor.jumps import WILD_READINGS
from edgethermo.monitor.limits import Limits
from edgethermo.monitor.sensors import Sensors
from edgethermo.report.migration import networks_of_format_1
from edgethermo.thermal.network import Network
from edgethermo_export.program import Floats
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Interface

FORMAT_VERSION = 2
METRICS, REPORT = "metrics.json", "report.html"


@dataclass(frozen=True)
class TrainingRecord:
    """Empty for a model that was trained elsewhere."""

    moments: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Each channel's mean and standard deviation."""
    limits: Mapping[str, Limits] = field(default_factory=dict)
    excluded: tuple[tuple[float, float], ...] = ()
    span: tuple[float, float] | None = None
    """The first and last time that a fit or a choice saw."""
    ambient: str | None = None
    networks: Sequence[Network] = ()
    remarks: Sequence[str] = ()
    """What was taken for granted or set aside, and why a network is simpler than it might be."""
    sensitivity: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """For each watched column, the smallest fault caught in `hours` and in `weeks`, and the most `drift`."""
    imbalance: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """How far each phase usually stands above the coolest."""
    unused: Sequence[str] = ()
    """Channels that no output reads."""
    main_channels: Sequence[str] = ()
    planned: Sequence[str] = ()
    units: Mapping[str, str | None] = field(default_factory=dict)
    levels: Sequence[tuple[str, str, str]] = ()
    """Each temperature that has a "limit" or a "warning" level, and the name of its setting."""

    def sensors(self, history: History, interface: Interface) -> Sensors:
        """Training's checks, for a later history."""
        roles = {c.name: "predicted" if c.role == "start" else c.role for c in interface.channels}
        limits = {
            name: self.limits.get(name, Limits()) for name in history.names if roles.get(name) != "plan"
        }
        return Sensors(
            limits, WILD_READINGS if interface.timing else None, [roles.get(name, "input") for name in limits]
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(replace(self, networks=())) | {"networks": [each.to_json() for each in self.networks]}

    @property
    def loaded(self) -> list[Network]:
        """The networks that can work a load out."""
        return [network for network in self.networks if network.wiring.load]

    def drift(self, trusted: History) -> dict[str, dict[str, float | None]]:
        """How each channel has moved: its mean, in training's standard deviations, and beyond its range."""
        drift = {}
        for name, (mean, _) in moments_of(trusted).items():
            if name in self.moments:
                before, deviation = self.moments[name]
                drift[name] = {
                    "training_mean": before,
                    "mean": mean,
                    "shift": (mean - before) / deviation if deviation else None,
                    "outside": _outside(trusted.column(name), self.limits.get(name)),
                }
        return drift


def _outside(readings: Floats, limits: Limits | None) -> float | None:
    known = readings[np.isfinite(readings)]
    return float(np.mean((known < limits.usual_low) | (known > limits.usual_high))) if limits else None


def moments_of(history: History) -> dict[str, tuple[float, float]]:
    known = {
        name: c[np.isfinite(c)].astype(float)
        for name, c in zip(history.names, history.samples.T, strict=True)
    }
    return {name: (float(c.mean()), float(c.std())) for name, c in known.items() if len(c)}


def read_record(model: Path, interface: Interface) -> tuple[TrainingRecord, dict[str, float | None]]:
    """A model's record, and the MAE that each output scored when it was made."""
    path = model / METRICS
    if not path.is_file():
        raise BadInput(f"{model} has no {METRICS}, which holds what training saw. Restore it or train again.")
    try:
        metrics = json.loads(path.read_bytes())
        if metrics["format_version"] not in (1, FORMAT_VERSION):
            raise BadInput(f"{path} has format {metrics['format_version']}, which needs a newer edgethermo.")
        stored = metrics["training"]
        limits = {name: Limits(**fields) for name, fields in stored["limits"].items()}
        if metrics["format_version"] == 1:
            stored["networks"] = networks_of_format_1(stored.pop("heat_balance", {}), interface)
        else:
            stored["networks"] = [*map(Network.from_json, stored["networks"])]
        errors = {name: scores["mae"] for name, scores in metrics["outputs"].items()}
        return TrainingRecord(**{**stored, "limits": limits}), errors
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise BadInput(f"{path} is damaged ({error}). Restore it or train the model again.") from error
