"""Trees as the tables that edgethermo_trees.h walks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import treelite
from numpy.typing import NDArray

from edgethermo_export.backends.native import cells as cell
from edgethermo_export.backends.native.cells import Cells
from edgethermo_export.backends.native.crowns import NEVER_RIGHT, Level, best_crown
from edgethermo_export.backends.native.function import Function
from edgethermo_export.backends.native.loops import formula, mapped, reduction
from edgethermo_export.backends.native.text import c_fields
from edgethermo_export.backends.native.unsupported import Unsupported
from edgethermo_export.program import Floats
from edgethermo_export.trees import Tree, ensemble

MAX_FEATURES = 2048
# A block names a key in one byte, and each feature has two keys.
MAX_BLOCK_FEATURES = 128
# How many times its own leaves a forest may grow to when it is filled out, with and without room to spare.
MAX_GROWTH, MAX_GROWTH_WITHOUT_VECTORS = 16, 2.5
PARTIAL_SUMS, LINKED_GROUP = 4, 8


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
        return mapped(step, "et_sigmoid", result)
    return formula(step, "et_exp({0})", result) if whole.link == "Exp" else result


@dataclass(frozen=True)
class _Nodes:
    """The nodes of several trees, numbered through."""

    roots: NDArray[np.int64]
    children: NDArray[np.int64]
    key: NDArray[np.int64]
    """Which of `et_keys`' keys a node reads."""
    threshold: NDArray[np.uint32]
    """The key above which it goes right."""
    values: Floats

    @staticmethod
    def of(trees: list[Tree], features: int) -> "_Nodes":
        roots = np.cumsum([0, *(len(tree.left) for tree in trees[:-1])])
        children = np.vstack(
            [np.column_stack([t.left, t.right]) + root for t, root in zip(trees, roots, strict=True)]
        )
        key = np.concatenate([tree.feature + np.where(tree.missing_left, 0, features) for tree in trees])
        bits = (np.concatenate([tree.threshold for tree in trees]) + np.float32(0)).view(np.uint32)
        ordered = np.where(bits >> 31, ~bits, bits | np.uint32(1 << 31))
        threshold = np.where(children[:, 0] == children[:, 1], np.uint32(NEVER_RIGHT), ordered)
        return _Nodes(roots, children, key, threshold, np.vstack([tree.values for tree in trees]))


def _sums(step: Function, trees: list[Tree], features: Cells) -> Cells:
    """Partial sums, `[PARTIAL_SUMS, targets]`, over trees that have the same targets."""
    nodes = _Nodes.of(trees, features.size)
    depths = [len(tree.levels()) - 1 for tree in trees]
    growth = MAX_GROWTH if step.options.lanes > 1 else MAX_GROWTH_WITHOUT_VECTORS
    if features.size <= MAX_BLOCK_FEATURES and len(trees) * 2 ** max(depths) <= growth * len(nodes.key) / 2:
        kind, fields = "complete", _complete(step, nodes, max(depths), features.size)
    else:
        kind, fields = "linked", _linked(step, trees, nodes, depths)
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


def _complete(step: Function, nodes: _Nodes, depth: int, features: int) -> dict[str, Any]:
    """A leaf is its own two children, so going down level by level fills each tree out."""
    levels = [nodes.roots]
    for _ in range(depth):
        levels.append(nodes.children[levels[-1]].ravel())
    splits = [Level(nodes.key[level], nodes.threshold[level]) for level in levels[:-1]]
    crown = best_crown(splits, features, step.options.lanes)
    fields: dict[str, Any] = {"trees": len(nodes.roots), "depth": depth}
    if crown:
        tables = {name: step.table(name, values) for name, values in crown.tables().items()}
        described = tables | {"ranks": len(crown.ladders), "rungs": crown.rungs, "depth": crown.depth}
        fields |= {f"crowns.{name}": value for name, value in described.items()}
        splits = splits[crown.depth :]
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


def _linked(step: Function, trees: list[Tree], nodes: _Nodes, depths: list[int]) -> dict[str, Any]:
    """Trees of like depth walk together. One more leaf, worth nothing, fills the last group."""
    order = np.concatenate(
        [np.concatenate(t.levels()) + root for t, root in zip(trees, nodes.roots, strict=True)]
    )
    place = np.zeros(len(nodes.key), np.int64)
    place[order] = np.arange(len(order))
    to_left = place[nodes.children[order, 0]] - place[order]
    if to_left.max() >= 1 << 16:
        raise Unsupported("a tree with more than 65,535 nodes on one level")
    deepest_first = np.argsort(-np.array(depths), kind="stable")
    roots = np.append(place[nodes.roots[deepest_first]], [len(order)] * (-len(trees) % LINKED_GROUP))
    tables = {
        "roots": roots.astype(np.uint32),
        "thresholds": np.append(nodes.threshold[order], NEVER_RIGHT).astype(np.uint32),
        "keys": np.append(nodes.key[order], 0).astype(np.uint16),
        "to_left": np.append(to_left, 0).astype(np.uint16),
        "depths": np.array(depths, np.uint16)[deepest_first[::LINKED_GROUP]],
        "leaves": np.pad(nodes.values[order], ((0, 1), (0, 0))),
    }
    return {name: step.table(name, values) for name, values in tables.items()} | {
        "groups": len(roots) // LINKED_GROUP
    }
