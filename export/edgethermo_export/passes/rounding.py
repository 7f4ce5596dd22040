"""A model with narrower nets, and what that costs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgethermo_export.passes.integers import in_integers
from edgethermo_export.passes.weights import Form, rounded_net
from edgethermo_export.program import Graph, Program
from edgethermo_export.program.model import GoldenTrace, Model
from edgethermo_runtime.interface import Output

_KELVINS_PER_UNIT = {None: 1, "°C": 1, "K": 1, "°F": 5 / 9}


class Rounded(NamedTuple):
    model: Model
    cost: float
    """The most that it moves a temperature over the golden trace, in kelvins."""
    obstacles: list[str]
    """For each net that should compute in integers and does not, what keeps it from that."""


def rounded(model: Model, form: Form, integers: bool = False, integer_gates: bool = False) -> Rounded:
    """Rounds the weights. With `integers`, the nets compute in them too."""
    program = model.program
    nodes = [
        replace(node, model=rounded_net(node.model, form), rounded_to=form)
        if isinstance(node, Graph) and node.is_net
        else node
        for node in program.nodes
    ]
    program = Program(program.interface, tuple(nodes))
    has_nets = any(isinstance(node, Graph) and node.is_net for node in nodes)
    program, obstacles = in_integers(program, integer_gates) if integers and has_nets else (program, [])
    golden = GoldenTrace.record(program, model.golden.inputs)
    before, after = model.golden.outputs, golden.outputs
    moved = np.where(np.isnan(before) == np.isnan(after), np.nan_to_num(abs(after - before)), np.inf)
    kelvins = np.array(list(map(_kelvins_per_unit, program.interface.outputs)))
    cost = (moved[:, kelvins > 0] * kelvins[kelvins > 0]).max(initial=0)
    return Rounded(replace(model, program=program, golden=golden), float(cost), obstacles)


def _kelvins_per_unit(output: Output) -> float:
    """Zero for an output that is not what a net predicts."""
    if output.kind != "value" or output.role not in (None, "forecast", "estimate"):
        return 0
    return _KELVINS_PER_UNIT.get(output.unit, 1 if output.role else 0)
