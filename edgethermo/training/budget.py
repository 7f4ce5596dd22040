"""Fitting a model into a target's flash and RAM, by giving up first what matters least."""

from collections.abc import Iterator, Mapping
from typing import Any

from edgethermo_export.build.artefacts import footprint
from edgethermo_export.build.targets import Target
from edgethermo_export.program import Program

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
        current = current | {name: _tightened(current.get(name, {}), limits) for name, limits in step.items()}
        yield current


def excess(program: Program, target: Target) -> str | None:
    """What the program needs beyond the target's budgets, in words, or None if it fits."""
    flash, ram = footprint(program, target)
    over = [
        f"{used / 1024:,.1f} KiB of {what}, and {target.name} has {budget / 1024:,.1f}"
        for what, used, budget in (("flash", flash, target.flash), ("RAM", ram, target.ram))
        if budget is not None and used > budget
    ]
    return "; ".join(over) or None


def _tightened(table: Mapping[str, Any], limits: Mapping[str, Any]) -> dict[str, Any]:
    tighter = dict(table)
    for key, limit in limits.items():
        own = table.get(key, limit)
        tighter[key] = [item for item in own if item in limit] if isinstance(limit, list) else min(own, limit)
    return tighter
