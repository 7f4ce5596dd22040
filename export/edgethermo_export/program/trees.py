"""treelite's many kinds of tree as one: float32 splits that go left when `feature <= threshold`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import treelite
from numpy.typing import NDArray

from edgethermo_export.program import Floats
from edgethermo_runtime.errors import BadInput

# treelite's codes for comparisons and node types.
LESS, LESS_OR_EQUAL, GREATER, GREATER_OR_EQUAL = 2, 3, 4, 5
CATEGORICAL_SPLIT = 2

# The ONNX operator that each of treelite's postprocessors stands for.
LINKS = {"identity": "Identity", "exponential": "Exp", "sigmoid": "Sigmoid"}


@dataclass(frozen=True)
class Tree:
    """Arrays over the nodes, breadth first from the root with siblings side by side.

    A leaf is its own left and right child.
    """

    left: NDArray[np.int64]
    right: NDArray[np.int64]
    feature: NDArray[np.int64]
    threshold: Floats
    missing_left: NDArray[np.bool_]
    values: Floats
    """`[nodes, len(targets)]`: what a leaf adds to each of its targets."""
    targets: range
    depth: int


@dataclass(frozen=True)
class Ensemble:
    """The prediction is `link(base + the sum over the trees)`."""

    trees: list[Tree]
    base: Floats
    link: str


def ensemble(model: treelite.Model) -> Ensemble:
    header: Any = model.get_header_accessor()
    postprocessor = header.get_field("postprocessor")
    if postprocessor not in LINKS:
        raise BadInput(
            f"Trees whose output goes through {postprocessor!r} are not supported. Use another objective."
        )
    gain = float(header.get_field("sigmoid_alpha")[0]) if postprocessor == "sigmoid" else 1.0
    base = header.get_field("base_scores") * gain
    targets = [range(len(base)) if t < 0 else range(t, t + 1) for t in header.get_field("target_id")]
    scale = np.full(len(base), gain)
    if header.get_field("average_tree_output")[0]:
        scale /= np.bincount([t for served in targets for t in served], minlength=len(base)).clip(min=1)
    trees = []
    for number, served in enumerate(targets):
        tree, typical = _tree(model.get_tree_accessor(number), served, scale[served])
        trees.append(tree)
        base[served] += typical
    return Ensemble(trees, base.astype(np.float32), LINKS[postprocessor])


def _tree(accessor: Any, targets: range, scale: NDArray[np.float64]) -> tuple[Tree, NDArray[np.float64]]:
    """The tree less its typical leaf, and that leaf. Small sums lose fewer bits in float32."""
    field = accessor.get_field
    leaf, comparison = field("cleft") < 0, field("cmp")
    if (field("node_type") == CATEGORICAL_SPLIT).any() or (comparison[~leaf] < LESS).any():
        raise BadInput("Trees with categorical splits are not supported. Train them on numeric features.")
    mirrored = comparison >= GREATER
    children = np.column_stack([field("cleft"), field("cright")])
    children[mirrored] = children[mirrored, ::-1]
    levels = [np.zeros(1, np.int64)]
    while (splits := levels[-1][~leaf[levels[-1]]]).size:
        levels.append(children[splits].ravel())
    order = np.concatenate(levels)
    values = field("leaf_value")[:, None]
    if len(vectors := field("leaf_vector")):
        starts = np.where(leaf, field("leaf_vector_begin").astype(np.int64), 0)
        values = vectors[starts[:, None] + np.arange(len(targets))]
    values, leaf = values[order] * scale, leaf[order]
    typical = np.median(values[leaf], axis=0)
    left = np.where(leaf, np.arange(len(leaf)), 2 * np.cumsum(~leaf) - 1)
    tree = Tree(
        left=left,
        right=left + ~leaf,
        feature=np.where(leaf, 0, field("split_index")[order]).astype(np.int64),
        threshold=_largest_on_the_left(field("threshold"), np.isin(comparison, (LESS, GREATER_OR_EQUAL)))[
            order
        ],
        missing_left=(field("default_left").astype(bool) ^ mirrored)[order],
        values=np.where(leaf[:, None], values - typical, 0).astype(np.float32),
        targets=targets,
        depth=len(levels) - 1,
    )
    return tree, typical


def _largest_on_the_left(threshold: NDArray[Any], strict: NDArray[np.bool_]) -> Floats:
    """Rounding a float64 threshold to the nearest float32 could move it across a reading."""
    with np.errstate(over="ignore"):
        nearest = threshold.astype(np.float32)
        too_large = np.where(strict, nearest >= threshold, nearest > threshold)
        return np.where(too_large, np.nextafter(nearest, np.float32(-np.inf)), nearest)
