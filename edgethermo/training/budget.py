"""Fitting a model into a target's flash and RAM, by giving up first what matters least."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from edgethermo.config import section
from edgethermo.models.families import load_family
from edgethermo.models.learners.features import FeatureOptions
from edgethermo_export.build.targets import Target, load_target
from edgethermo_export.program import Forest, Program
from edgethermo_runtime.errors import BadInput

# By family, the limits of its tables. Each step keeps the limits of those before it.
STEPS: dict[str, tuple[dict[str, dict[str, Any]], ...]] = {
    "auto": (
        {"xgboost": {"trees": 100, "depth": 4}, "features": {"window": 512, "inputs": 8}},
        {"xgboost": {"trees": 30, "depth": 3}, "features": {"window": 256}},
        {"auto": {"consider": ["thermal", "linear"]}},
        {"features": {"window": 32, "inputs": 3}},
        {"auto": {"consider": ["thermal"]}},
    ),
    "stacked-forest": ({"stacked-forest": {"trees": 0}},),
}


def excess_over(target: Target | str | None, program: Program, as_data: bool = False) -> str | None:
    """Why `export` would refuse the program for this target, if it would.

    With `as_data` it has to fit with `--parameters` too, which stores trees less tightly.
    """
    if not target:
        return None
    # Reading object files takes a library that training has no other use for.
    from edgethermo_export.build.artefacts import compile_to_fit, footprint

    used = footprint(program, board := load_target(target))
    if as_data and used.fits(board) and any(isinstance(node, Forest) for node in program.nodes):
        # Trees that are too deep to be data are refused by that cause, whatever the budget.
        with suppress(BadInput):
            used = compile_to_fit(program, board, trees_as_data=True).footprint
    if used.fits(board):
        return None
    return f"The model is too large for {board.name}: it needs {used.describe(board)}."


def ever_smaller(tables: Mapping[str, Any], families: Iterable[str]) -> Iterator[dict[str, Any]]:
    """The configuration, and then ever tighter versions of it that make these families build less."""
    current = dict(tables)
    yield current
    for step in (step for family in families for step in STEPS.get(family, ())):
        for name, limits in step.items():
            schema = FeatureOptions if name == "features" else load_family(name).OPTIONS
            current = current | {name: _tightened(section(current, name, schema), limits)}
        yield current


def _tightened(table: BaseModel, limits: Mapping[str, Any]) -> BaseModel:
    def least(own: Any, limit: Any) -> Any:
        return tuple(item for item in own if item in limit) if isinstance(limit, list) else min(own, limit)

    return table.model_copy(update={key: least(getattr(table, key), limit) for key, limit in limits.items()})
