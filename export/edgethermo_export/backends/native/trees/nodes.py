"""A forest's nodes as flat arrays, from which each of its layouts is made."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgethermo_export.program import Floats
from edgethermo_export.program.trees import Tree

NEVER_RIGHT = 0xFFFFFFFF
# About what one float32 sum near 30 loses.
MAX_ROUNDING = 2e-6


class Level(NamedTuple):
    """One level of every tree, tree after tree."""

    key: NDArray[np.int64]
    """A node's feature, plus the number of features if it sends missing values left."""
    threshold: NDArray[np.uint32]


@dataclass(frozen=True)
class Nodes:
    """The nodes of several trees, numbered through, and last of all an empty leaf."""

    roots: NDArray[np.int64]
    depths: NDArray[np.int64]
    children: NDArray[np.int64]
    key: NDArray[np.int64]
    """Which of `et_keys`' keys a node reads."""
    threshold: NDArray[np.uint32]
    """The key above which it goes right."""
    values: NDArray[Any]
    offset: Floats
    grain: float = 0
    """Leaves that are whole numbers count in this. `offset` is then what their sums lack."""

    @staticmethod
    def of(trees: list[Tree], features: int) -> "Nodes":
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
        depths = np.array([tree.depth for tree in trees])
        return Nodes(starts[:-1], depths, children, key, threshold, values, np.zeros_like(values[0]))

    def narrowed(self) -> "Nodes":
        """With leaves of one or two bytes if they lie on a grid."""
        is_leaf = (self.threshold == NEVER_RIGHT)[:-1, None]
        leaves = np.where(is_leaf, self.values[:-1].astype(float), np.nan)
        low, high = (ends.reduceat(leaves, self.roots) for ends in (np.fmin, np.fmax))
        sizes = np.diff(self.roots, append=len(leaves))
        above = np.nan_to_num(leaves - low.repeat(sizes, axis=0))
        finest = 2.0 ** np.ceil(np.log2(max(above.max(), 1e-30) / (2**16 - 2)))
        if (above % finest).any() or not above.any():
            return self
        bits = int(np.bitwise_or.reduce((above / finest).astype(np.int64), axis=None))
        grain = finest * (bits & -bits)
        middles = np.ceil((high - low) / grain / 2)
        steps = np.pad((above / grain - middles.repeat(sizes, axis=0)) * is_leaf, ((0, 1), (0, 0)))
        values = steps.astype(np.int8 if steps.min() >= -128 else np.int16)
        offset = (low + middles * grain).sum(axis=0).astype(np.float32)
        return replace(self, values=values, offset=offset, grain=grain)

    def in_integers(self) -> "Nodes":
        """With whole leaves, which a small core adds sooner, unless that could move a sum by MAX_ROUNDING."""
        reach = np.maximum.reduceat(abs(self.values[:-1]).max(axis=1), self.roots).sum(dtype=float)
        grain = 2.0 ** (np.ceil(np.log2(max(reach, 1e-20))) - 30)
        if self.grain or not len(self.roots) * grain / 2 <= MAX_ROUNDING:
            return self
        return replace(self, values=np.round(self.values / grain).astype(np.int32), grain=grain)

    def filled_out(self, depth: int) -> list[NDArray[np.int64]]:
        """The nodes at each level down to `depth`. A leaf is its own two children, and so repeats."""
        levels = [self.roots]
        for _ in range(depth):
            levels.append(self.children[levels[-1]].ravel())
        return levels

    def splits(self, levels: list[NDArray[np.int64]]) -> list[Level]:
        return [Level(self.key[level], self.threshold[level]) for level in levels]
