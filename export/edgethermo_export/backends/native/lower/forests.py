"""A forest as calls to the kernels of edgethermo_trees.h."""

from functools import lru_cache

import treelite

from edgethermo_export.backends.native.ir import cells as cell
from edgethermo_export.backends.native.ir.cells import Cells
from edgethermo_export.backends.native.ir.expressions import A, B, apply
from edgethermo_export.backends.native.ir.function import Function
from edgethermo_export.backends.native.ir.loops import Argument, Array, Kernel, Struct
from edgethermo_export.backends.native.lower.arithmetic import SIGMOID
from edgethermo_export.backends.native.lower.formulas import formula
from edgethermo_export.backends.native.trees.layouts import as_data, store
from edgethermo_export.backends.native.trees.nodes import Nodes
from edgethermo_export.backends.native.unsupported import Unsupported
from edgethermo_export.program import Floats
from edgethermo_export.program.trees import Tree, ensemble

MAX_FEATURES = 2048

# Training and export compile one forest several times.
_ensemble = lru_cache(maxsize=16)(ensemble)


def forest(step: Function, model: treelite.Model, features: Cells) -> Cells:
    if features.size > MAX_FEATURES:
        raise Unsupported(f"a forest with {features.size} features; the limit is {MAX_FEATURES}")
    whole = _ensemble(model)
    fixed = step.parameters if step.options.trees_as_data else cell.constant
    result, depth = fixed(whole.base), max((tree.depth for tree in whole.trees), default=0)
    for targets in dict.fromkeys(tree.targets for tree in whole.trees):
        sums, offset = _sums(step, [tree for tree in whole.trees if tree.targets == targets], depth, features)
        # The base comes last, because a large one would swallow the leaves' low bits.
        result[targets] = formula(step, A + B, sums, fixed(whole.base[targets] + offset))
    if whole.link == "Sigmoid":
        return formula(step, SIGMOID, result)
    return formula(step, apply("exp", A), result) if whole.link == "Exp" else result


def _sums(step: Function, trees: list[Tree], deepest: int, features: Cells) -> tuple[Cells, Floats]:
    """The sums over trees that have the same targets, and a constant that they lack."""
    count, width = features.size, len(trees[0].targets)
    nodes, is_data = Nodes.of(trees, count), step.options.trees_as_data
    layout, nodes, tables, top = (
        as_data(nodes, count, deepest) if is_data else store(nodes, count, step.options)
    )
    table = step.fitted_table if is_data else step.table
    fields: dict[str, Argument] = {}
    if top:
        tables |= {f"tops.{name}": values for name, values in top.tables().items()}
        fields = {f"tops.{name}": value for name, value in top.sizes().items()}
    fields |= {name: table(name.removeprefix("tops."), values) for name, values in tables.items()}
    operands = {"features": features}
    if top and top.scans:
        fields["tops.scanned"] = "scanned"
        operands["scanned"] = features[top.scanned_features()]
        if layout == "ranked" and top.depth == nodes.depths.max():
            del operands["features"]
    sides = 1 + int(is_data or nodes.key.max() >= count)
    described: dict[str, Argument] = {
        "features": "features" if "features" in operands else None,
        "keys": "keys",
        "sums": "sums",
        "count": count,
        "sides": sides,
        "complete": "complete",
        "trees": len(nodes.roots),
        "depth": deepest if is_data else int(nodes.depths.max()),
        "width": width,
        "leaf_bytes": nodes.values.itemsize,
        "whole": int(bool(nodes.grain)),
        "grain": float(nodes.grain),
    }
    common, own = (
        Struct.of("et_forest", described),
        Struct.of("et_heap" if layout == "branching" else f"et_{layout}", fields),
    )
    calls = (f"et_walk_{layout}", (common, own)), ("et_totals", ("out", common))
    arrays = Array("keys", "uint32_t", sides * count), Array("sums", "et_word", 4 * width, zeroed=True)
    sums = step.buffer((width,))
    is_quick = "features" not in operands and step.options.pack > 1
    kernel = Kernel("forest", ("out",), tuple(operands), calls, arrays, heeds_nan=True, inline=is_quick)
    step.call(kernel, [sums], list(map(step.contiguous, operands.values())))
    return sums, nodes.offset
