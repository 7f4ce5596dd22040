"""Trees as tables, which the kernels walk several at a time and without branches."""

from itertools import groupby

import numpy as np
import treelite
from numpy.typing import NDArray

from edgethermo_export.backends.native import cells as cell
from edgethermo_export.backends.native.cells import Cells
from edgethermo_export.backends.native.function import Function
from edgethermo_export.backends.native.loops import formula, mapped
from edgethermo_export.backends.native.unsupported import Unsupported
from edgethermo_export.program import Floats
from edgethermo_export.trees import Tree, ensemble

MAX_FEATURES = 2048
NEVER_RIGHT = 0xFFFFFFFF
# Eight walks fit in registers. Tables that outgrow the cache gain more from overlapping many misses.
GROUP, LARGE_GROUP, CACHED_SPLITS = 8, 50, 30_000
# How many times its own size a tree may grow to when it is filled out, with and without room to spare.
MAX_GROWTH, MAX_GROWTH_ON_MICROCONTROLLER = 16, 2.4


def forest(step: Function, model: treelite.Model, features: Cells) -> Cells:
    if features.size > MAX_FEATURES:
        raise Unsupported(f"a forest with {features.size} features; the limit is {MAX_FEATURES}")
    trees = ensemble(model)
    features, sums = step.contiguous(features), step.buffer(trees.base.shape)
    step.store(sums, cell.constant(np.zeros(sums.size)))
    lines = [f"uint32_t keys[{2 * features.size}];", f"et_keys(keys, features, {features.size});"]
    for targets in dict.fromkeys(tree.targets for tree in trees.trees):
        lines += _walks(step, [tree for tree in trees.trees if tree.targets == targets], features.size)
    kernel = step.define(
        "forest", "float *restrict sums, const float *restrict features", "\n    ".join(lines)
    )
    step.emit(f"{kernel}({step.pointer(sums)}, {step.pointer(features)});", sums)
    # The base comes last, because a large one would swallow the leaves' low bits.
    result = formula(step, "{0} + {1}", sums, cell.constant(trees.base))
    if trees.link == "Sigmoid":
        return mapped(step, "et_sigmoid", result)
    return formula(step, "et_exp({0})", result) if trees.link == "Exp" else result


def _walks(step: Function, trees: list[Tree], features: int) -> list[str]:
    """The calls that add up trees with the same targets. Trees of like depth walk together."""
    by_depth = sorted(((len(tree.levels()) - 1, tree) for tree in trees), key=lambda pair: -pair[0])
    leaves = sum(len(tree.left) // 2 + 1 for tree in trees)
    growth = MAX_GROWTH if step.options.lanes > 1 else MAX_GROWTH_ON_MICROCONTROLLER
    complete = sum(2**depth for depth, _ in by_depth) <= growth * leaves
    size = LARGE_GROUP if complete and leaves > CACHED_SPLITS else GROUP
    groups = [by_depth[start : start + size] for start in range(0, len(trees), size)]
    calls = []
    for (depth, count), alike in groupby(groups, key=lambda group: (max(group[0][0], 1), len(group))):
        members = [[tree for _, tree in group] for group in alike]
        tables = _complete(members, depth, features) if complete else _linked(members, features)
        fields = {name: step.table(name, values) for name, values in tables.items()}
        fields |= {
            "groups": str(len(members)),
            "trees": str(count),
            "depth": str(depth),
            "width": str(len(trees[0].targets)),
        }
        spelled = ",\n        ".join(f".{name} = {value}" for name, value in fields.items())
        kernel = "et_walk_complete" if complete else "et_walk_linked"
        calls.append(f"{kernel}(sums + {trees[0].targets[0]}, keys, (et_forest){{\n        {spelled}}});")
    return calls


def _complete(groups: list[list[Tree]], depth: int, features: int) -> dict[str, NDArray[np.generic]]:
    """Each group level by level, with every tree filled out to `depth` by repeating its leaves."""
    keys, thresholds, leaves = [], [], []
    for group in groups:
        splits = [_splits(tree, features) for tree in group]
        levels = [np.zeros(1, np.int64) for _ in group]
        for _ in range(depth):
            for i, (tree, (key, threshold), nodes) in enumerate(zip(group, splits, levels, strict=True)):
                keys.append(key[nodes])
                thresholds.append(threshold[nodes])
                levels[i] = np.column_stack([tree.left[nodes], tree.right[nodes]]).ravel()
        leaves += [tree.values[nodes] for tree, nodes in zip(group, levels, strict=True)]
    return {
        "key": np.concatenate(keys),
        "threshold": np.concatenate(thresholds),
        "leaves": np.concatenate(leaves),
    }


def _linked(groups: list[list[Tree]], features: int) -> dict[str, NDArray[np.generic]]:
    """Each tree breadth first, with the distance from each node to its left child."""
    keys, thresholds, leaves, distances = [], [], [], []
    for tree in (tree for group in groups for tree in group):
        nodes = np.concatenate(tree.levels())
        place = np.zeros(len(tree.left), np.int64)
        place[nodes] = np.arange(len(nodes))
        key, threshold = _splits(tree, features)
        keys.append(key[nodes])
        thresholds.append(threshold[nodes])
        leaves.append(tree.values[nodes])
        distances.append(place[tree.left[nodes]] - place[nodes])
    if max(distance.max() for distance in distances) >= 1 << 16:
        raise Unsupported("a tree with more than 65,535 nodes on one level")
    return {
        "key": np.concatenate(keys),
        "threshold": np.concatenate(thresholds),
        "leaves": np.concatenate(leaves),
        "to_left": np.concatenate(distances).astype(np.uint16),
        "roots": np.cumsum([0, *map(len, keys[:-1])]).astype(np.uint32),
    }


def _splits(tree: Tree, features: int) -> tuple[NDArray[np.uint16], NDArray[np.uint32]]:
    """Which of `et_keys`' keys each node reads, and the key above which it goes right."""
    key = tree.feature + np.where(tree.missing_left, 0, features)
    is_leaf = tree.left == np.arange(len(tree.left))
    return key.astype(np.uint16), np.where(is_leaf, np.uint32(NEVER_RIGHT), _ordered(tree.threshold))


def _ordered(values: Floats) -> NDArray[np.uint32]:
    bits = (values + np.float32(0)).view(np.uint32)
    return np.where(bits >> 31, ~bits, bits | np.uint32(1 << 31))
