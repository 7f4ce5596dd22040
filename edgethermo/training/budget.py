"""Fitting a model into a target's flash and RAM, by giving up first what matters least."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from edgethermo.config import section
from edgethermo.models.families.auto import AutoOptions
from edgethermo.models.learners.boosting import Boosting
from edgethermo.models.learners.features import FeatureOptions

SCHEMAS: dict[str, type[BaseModel]] = {"xgboost": Boosting, "features": FeatureOptions, "auto": AutoOptions}
# Each step keeps the limits of those before it.
STEPS: tuple[dict[str, dict[str, Any]], ...] = (
    {"xgboost": {"trees": 100, "depth": 4}, "features": {"window": 512, "inputs": 8}},
    {"xgboost": {"trees": 30, "depth": 3}, "features": {"window": 256}},
    {"auto": {"consider": ["thermal", "linear"]}},
    {"features": {"window": 32, "inputs": 3}},
    {"auto": {"consider": ["thermal"]}},
)


def ever_smaller(tables: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The configuration, and then ever tighter versions of it that make `auto` build less."""
    current = dict(tables)
    yield current
    for step in STEPS:
        current = current | {
            name: _tightened(section(current, name, SCHEMAS[name]), limits) for name, limits in step.items()
        }
        yield current


def _tightened(table: BaseModel, limits: Mapping[str, Any]) -> BaseModel:
    def least(own: Any, limit: Any) -> Any:
        return tuple(item for item in own if item in limit) if isinstance(limit, list) else min(own, limit)

    return table.model_copy(update={key: least(getattr(table, key), limit) for key, limit in limits.items()})
