"""Trees as the tables that edgethermo_trees.h walks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import treelite
from numpy.typing import NDArray

from edgethermo_export.backends.native import cells as cell
from edgethermo_export.backends.native.arithmetic import SIGMOID
from edgethermo_export.backends.native.cells import Cells
from edgethermo_export.backends.native.crowns import MAX_DEPTH, NEVER_RIGHT, Crown, Level, best_crown
from edgethermo_export.backends.native.formulas import formula
from edgethermo_export.backends.native.function import Function
from edgethermo_export.backends.native.text import c_fields, c_float
from edgethermo_export.backends.native.unsupported import Unsupported
from edgethermo_export.program import Floats
from edgethermo_export.program.trees import Tree, ensemble

MAX_FEATURES = 2048
# A block names a key in one byte, and each feature has two keys.
MAX_BLOCK_FEATURES = 128
# Filled out to more than this many times its leaves, a forest takes more room than it does linked.
MAX_GROWTH = 2.5
ABREAST = 8


def forest(step: Function, model: treelite.Model, features: Cells) -> Cells:
    if features.size > MAX_FEATURES:
        raise Unsupported(f"a forest with {features.size} features; the limit is {MAX_FEATURES}")
    whole = ensemble(model)
    features = step.contiguous(features)
    result = cell.constant(whole.base)
    for targets in dict.fromkeys(tree.targets for tree in whole.trees):
        sums, offset = _sums(step, [tree for tree in whole.trees if tree.targets == targets], features)
        # The base comes last, because a large one would swallow the leaves' low bits.
        result[targets] = formula(step, "{0} + {1}", sums, cell.constant(whole.base[targets] + offset))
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
    values: NDArray[Any]

    @staticmethod
    def of(trees: list[Tree], features: int) -> "_Nodes":
        starts = np.cumsum([0, *(len(tree.left) for tree in trees)])
        placed = list(zip(trees, starts, strict=False))
        children = np.vstack(
            [*(np.column_stack([t.left, t.right]) + start for t, start in placed), [starts[-1]] * 2]
        )
        key = np.concatenate(
            [*(t.feature + features * (t.missing_left & (t.left != t.right)) for t in trees), [0]]
        )
        bits = (np.concatenate([*(t.threshold for t in trees), [0]]).astype(np.float32) + np.float32(0)).view(
            np.uint32
        )
        ordered = np.where(bits >> 31, ~bits, bits | np.uint32(1 << 31))
        threshold = np.where(children[:, 0] == children[:, 1], np.uint32(NEVER_RIGHT), ordered)
        values = np.pad(np.vstack([tree.values for tree in trees]), ((0, 1), (0, 0)))
        return _Nodes(starts[:-1], children, key, threshold, values)

    def narrowed(self) -> tuple["_Nodes", float, Floats]:
        """With leaves of one or two bytes if they lie on a grid. Then its grain, and what to add to sums."""
        is_leaf = (self.threshold == NEVER_RIGHT)[:-1, None]
        leaves = np.where(is_leaf, self.values[:-1].astype(float), np.nan)
        low, high = (ends.reduceat(leaves, self.roots) for ends in (np.fmin, np.fmax))
        sizes = np.diff(self.roots, append=len(leaves))
        above = np.nan_to_num(leaves - low.repeat(sizes, axis=0))
        finest = 2.0 ** np.ceil(np.log2(max(above.max(), 1e-30) / (2**16 - 2)))
        if (above % finest).any() or not above.any():
            return self, 0, np.zeros(leaves.shape[1], np.float32)
        bits = int(np.bitwise_or.reduce((above / finest).astype(np.int64), axis=None))
        grain = finest * (bits & -bits)
        middles = np.ceil((high - low) / grain / 2)
        steps = np.pad((above / grain - middles.repeat(sizes, axis=0)) * is_leaf, ((0, 1), (0, 0)))
        values = steps.astype(np.int8 if steps.min() >= -128 else np.int16)
        return replace(self, values=values), grain, (low + middles * grain).sum(axis=0).astype(np.float32)

    def filled_out(self, roots: NDArray[np.int64], depth: int) -> list[NDArray[np.int64]]:
        """The nodes at each level down to `depth`. A leaf is its own two children, and so repeats."""
        levels = [roots]
        for _ in range(depth):
            levels.append(self.children[levels[-1]].ravel())
        return levels

    def splits(self, levels: list[NDArray[np.int64]]) -> list[Level]:
        return [Level(self.key[level], self.threshold[level]) for level in levels]


def _sums(step: Function, trees: list[Tree], features: Cells) -> tuple[Cells, Floats]:
    """The sums over trees that have the same targets, and a constant that they lack."""
    count, width, options = features.size, len(trees[0].targets), step.options
    nodes, depths = _Nodes.of(trees, count), [tree.depth for tree in trees]
    depth, vectors = max(depths), options.lanes > 1 and options.registers > 8
    levels = nodes.filled_out(nodes.roots, min(depth, MAX_DEPTH))
    crown = best_crown(nodes.splits(levels[:-1]), depth, count, options.lanes) if vectors else None
    dense = len(trees) * 2**depth <= MAX_GROWTH * len(nodes.key) / 2
    complete = count <= MAX_BLOCK_FEATURES and (dense or (crown is not None and depth <= MAX_DEPTH))
    grain, offset = 0.0, np.zeros(width, np.float32)
    if complete and crown:
        kind, tables = "blocks", _in_blocks(nodes, depth, crown.depth)
    else:
        nodes, grain, offset = nodes.narrowed()
        kind, tables = ("heap", _heap(nodes, depth)) if complete else ("linked", {})
    if kind == "linked":
        # Trees of like depth walk abreast, and the empty leaf makes up their number.
        deepest_first = np.argsort(-np.array(depths), kind="stable")
        roots = np.append(nodes.roots[deepest_first], np.full(-len(depths) % ABREAST, len(nodes.key) - 1))
        nodes = replace(nodes, roots=roots)
        if crown:
            crown = Crown.of(nodes.splits(nodes.filled_out(roots, crown.depth - 1)), count, crown.group)
        tables = _linked(nodes, np.array(depths)[deepest_first], crown.depth if crown else 0)
    fields: dict[str, object] = {name: step.table(name, values) for name, values in tables.items()}
    if crown:
        fields |= {f"crowns.{name}": step.table(name, values) for name, values in crown.tables().items()}
        facts = {"ranks": len(crown.ladders), "rungs": crown.rungs, "depth": crown.depth}
        fields |= {f"crowns.{k}": v for k, v in (facts | {"missing_left": int(crown.missing_left)}).items()}
    sides = 1 + int(nodes.key.max() >= count)
    described = {name: name for name in ("features", "keys", "sums")} | {
        "count": count,
        "sides": sides,
        "trees": len(nodes.roots),
        "depth": depth,
        "width": width,
        "leaf_bytes": nodes.values.itemsize,
        "grain": c_float(grain),
    }
    lines = [
        f"uint32_t keys[{sides * count}];",
        f"et_word sums[{4 * width}] = {{{{0}}}};",
        f"const et_forest forest = {c_fields(described)};",
        f"et_walk_{kind}(forest, (et_{kind}){c_fields(fields)});",
        "et_totals(out, forest);",
    ]
    sums = step.buffer((width,))
    parameters = "float *restrict out, const float *restrict features"
    step.call(step.define("forest", parameters, "\n    ".join(lines)), [sums], [features])
    return sums, offset


def _heap(nodes: _Nodes, depth: int) -> dict[str, NDArray[Any]]:
    """The first entries, one for each tree, are never read."""
    *splits, leaves = (level[::-1] for level in nodes.filled_out(nodes.roots, depth))
    order = np.concatenate([nodes.roots, *splits])
    thresholds, keys = nodes.threshold[order], nodes.key[order].astype(np.uint8)
    if (thresholds & 0xFF == 0xFF).all():
        return {"thresholds": thresholds ^ ~keys, "leaves": nodes.values[leaves]}
    return {"thresholds": thresholds, "keys": keys, "leaves": nodes.values[leaves]}


def _in_blocks(nodes: _Nodes, depth: int, crowned: int) -> dict[str, NDArray[Any]]:
    levels = nodes.filled_out(nodes.roots, depth)
    splits = nodes.splits(levels[crowned:-1])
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
    return {"blocks": np.concatenate([*stages[:-1], last], axis=None)}


def _blocks(upper: Level, lower: Level) -> NDArray[np.uint32]:
    keys = np.column_stack([upper.key, lower.key.reshape(-1, 2), np.zeros_like(upper.key)]).astype(np.uint8)
    return np.column_stack([upper.threshold, lower.threshold.reshape(-1, 2), keys.view("<u4")])


def _linked(nodes: _Nodes, depths: NDArray[np.int64], crowned: int) -> dict[str, NDArray[Any]]:
    to_left = nodes.children[:, 0] - np.arange(len(nodes.key))
    if to_left.max() >= 1 << 16:
        raise Unsupported("a tree with more than 65,535 nodes on one level")
    return {
        "roots": nodes.filled_out(nodes.roots, crowned)[-1].astype(np.uint32),
        "thresholds": nodes.threshold,
        "keys": nodes.key.astype(np.uint16),
        "to_left": to_left.astype(np.uint16),
        "depths": (depths[::ABREAST] - crowned).clip(min=0).astype(np.uint16),
        "leaves": nodes.values,
    }
