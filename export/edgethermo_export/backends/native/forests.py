"""Trees as the tables that edgethermo_trees.h walks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import treelite
from numpy.typing import NDArray

from edgethermo_export.backends.native import cells as cell
from edgethermo_export.backends.native.arithmetic import SIGMOID
from edgethermo_export.backends.native.cells import Cells
from edgethermo_export.backends.native.crowns import MAX_DEPTH, NEVER_RIGHT, Level, best_crown
from edgethermo_export.backends.native.function import Function
from edgethermo_export.backends.native.loops import formula, reduction
from edgethermo_export.backends.native.text import c_fields
from edgethermo_export.backends.native.unsupported import Unsupported
from edgethermo_export.program import Floats
from edgethermo_export.program.trees import Tree, ensemble

MAX_FEATURES = 2048
# A block names a key in one byte, and each feature has two keys.
MAX_BLOCK_FEATURES = 128
# Filled out to more than this many times its leaves, a forest takes more room than it does linked.
MAX_GROWTH = 2.5
PARTIAL_SUMS, ABREAST = 4, 8


def forest(step: Function, model: treelite.Model, features: Cells) -> Cells:
    if features.size > MAX_FEATURES:
        raise Unsupported(f"a forest with {features.size} features; the limit is {MAX_FEATURES}")
    whole = ensemble(model)
    features = step.contiguous(features)
    result = cell.constant(whole.base)
    for targets in dict.fromkeys(tree.targets for tree in whole.trees):
        sums = _sums(step, [tree for tree in whole.trees if tree.targets == targets], features)
        # The base comes last, because a large one would swallow the leaves' low bits.
        result[targets] = formula(
            step, "{0} + {1}", reduction(step, "{0} + {1}", "{0}", sums.T), result[targets]
        )
    if whole.link == "Sigmoid":
        return formula(step, SIGMOID, result)
    return formula(step, "et_exp({0})", result) if whole.link == "Exp" else result


@dataclass(frozen=True)
class _Nodes:
    """The nodes of several trees, numbered through, and last of all an empty leaf."""

    roots: NDArray[np.int64]
    children: NDArray[np.int64]
    key: NDArray[np.int64]
    """Which of `et_keys`' keys a node reads."""
    threshold: NDArray[np.uint32]
    """The key above which it goes right."""
    values: Floats

    @staticmethod
    def of(trees: list[Tree], features: int) -> "_Nodes":
        starts = np.cumsum([0, *(len(tree.left) for tree in trees)])
        placed = list(zip(trees, starts, strict=False))
        children = np.vstack(
            [*(np.column_stack([t.left, t.right]) + start for t, start in placed), [starts[-1]] * 2]
        )
        key = np.concatenate([*(t.feature + np.where(t.missing_left, 0, features) for t in trees), [0]])
        bits = (np.concatenate([*(t.threshold for t in trees), [0]]).astype(np.float32) + np.float32(0)).view(
            np.uint32
        )
        ordered = np.where(bits >> 31, ~bits, bits | np.uint32(1 << 31))
        threshold = np.where(children[:, 0] == children[:, 1], np.uint32(NEVER_RIGHT), ordered)
        values = np.pad(np.vstack([tree.values for tree in trees]), ((0, 1), (0, 0)))
        return _Nodes(starts[:-1], children, key, threshold, values)

    def filled_out(self, roots: NDArray[np.int64], depth: int) -> list[NDArray[np.int64]]:
        """The nodes at each level down to `depth`. A leaf is its own two children, and so repeats."""
        levels = [roots]
        for _ in range(depth):
            levels.append(self.children[levels[-1]].ravel())
        return levels

    def splits(self, levels: list[NDArray[np.int64]]) -> list[Level]:
        return [Level(self.key[level], self.threshold[level]) for level in levels]


def _sums(step: Function, trees: list[Tree], features: Cells) -> Cells:
    """Partial sums, `[PARTIAL_SUMS, targets]`, over trees that have the same targets."""
    nodes = _Nodes.of(trees, features.size)
    depths = [tree.depth for tree in trees]
    all_crown = step.options.lanes > 1 and max(depths) <= MAX_DEPTH
    dense = len(trees) * 2 ** max(depths) <= MAX_GROWTH * len(nodes.key) / 2
    if features.size <= MAX_BLOCK_FEATURES and (all_crown or dense):
        kind, fields = "complete", _complete(step, nodes, max(depths), features.size)
    else:
        kind, fields = "linked", _linked(step, nodes, depths, features.size)
    sums = step.buffer((PARTIAL_SUMS, len(trees[0].targets)))
    lines = [
        f"uint32_t keys[{2 * features.size}];",
        f"float sums[{sums.size}] = {{0}};",
        f"et_keys(keys, features, {features.size});",
        f"et_walk_{kind}(sums, keys, (et_{kind}){c_fields(fields | {'width': sums.shape[1]})});",
        f"et_copy(out, sums, {sums.size});",
    ]
    kernel = step.define(
        "forest", "float *restrict out, const float *restrict features", "\n    ".join(lines)
    )
    step.emit(f"{kernel}({step.pointer(sums)}, {step.pointer(features)});", sums)
    return sums


def _crown(step: Function, splits: list[Level], depth: int, features: int) -> tuple[int, dict[str, Any]]:
    """How many levels go to a crown, and its fields."""
    crown = best_crown(splits, depth, features, step.options.lanes)
    if crown is None:
        return 0, {}
    tables = {name: step.table(name, values) for name, values in crown.tables().items()}
    described = tables | {"ranks": len(crown.ladders), "rungs": crown.rungs, "depth": crown.depth}
    return crown.depth, {f"crowns.{name}": value for name, value in described.items()}


def _complete(step: Function, nodes: _Nodes, depth: int, features: int) -> dict[str, Any]:
    levels = nodes.filled_out(nodes.roots, depth)
    splits = nodes.splits(levels[:-1])
    crowned, fields = _crown(step, splits, depth, features)
    fields |= {"trees": len(nodes.roots), "depth": depth}
    splits = splits[crowned:]
    leaves = nodes.values[levels[-1]].view(np.uint32)
    if len(splits) % 2:
        # A first split that always goes left evens the levels out. What it never reaches is a copy.
        first = splits[0]
        idle = Level(first.key, np.full_like(first.threshold, NEVER_RIGHT))
        if len(splits) == 1:
            leaves = leaves.reshape(len(first.key), -1).repeat(2, axis=0)
        splits = [idle, Level(first.key.repeat(2), first.threshold.repeat(2)), *splits[1:]]
    stages = [_blocks(upper, lower) for upper, lower in zip(splits[::2], splits[1::2], strict=True)]
    last = np.hstack([stages[-1], leaves.reshape(len(stages[-1]), -1)]) if stages else leaves
    return fields | {"blocks": step.table("blocks", np.concatenate([*stages[:-1], last], axis=None))}


def _blocks(upper: Level, lower: Level) -> NDArray[np.uint32]:
    keys = np.column_stack([upper.key, lower.key.reshape(-1, 2), np.zeros_like(upper.key)]).astype(np.uint8)
    return np.column_stack([upper.threshold, lower.threshold.reshape(-1, 2), keys.view("<u4")])


def _linked(step: Function, nodes: _Nodes, depths: list[int], features: int) -> dict[str, Any]:
    """Trees of like depth walk abreast, and the empty leaf makes up their number."""
    deepest_first = np.argsort(-np.array(depths), kind="stable")
    roots = np.append(nodes.roots[deepest_first], np.full(-len(depths) % ABREAST, len(nodes.key) - 1))
    levels = nodes.filled_out(roots, min(max(depths), MAX_DEPTH))
    crowned, fields = _crown(step, nodes.splits(levels[:-1]), max(depths), features)
    to_left = nodes.children[:, 0] - np.arange(len(nodes.key))
    if to_left.max() >= 1 << 16:
        raise Unsupported("a tree with more than 65,535 nodes on one level")
    tables = {
        "roots": levels[crowned].astype(np.uint32),
        "thresholds": nodes.threshold,
        "keys": nodes.key.astype(np.uint16),
        "to_left": to_left.astype(np.uint16),
        "depths": (np.array(depths)[deepest_first[::ABREAST]] - crowned).clip(min=0).astype(np.uint16),
        "leaves": nodes.values,
    }
    return (
        fields | {name: step.table(name, values) for name, values in tables.items()} | {"trees": len(roots)}
    )
