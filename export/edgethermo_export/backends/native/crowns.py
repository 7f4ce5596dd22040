"""The top levels of a forest as the byte tables that edgethermo_crowns.h walks."""

from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

NEVER_RIGHT = 0xFFFFFFFF
# Above every reading, and below the key of a missing one.
ONLY_MISSING_RIGHT = NEVER_RIGHT - 1
MAX_DEPTH, MAX_RANKS = 6, 128
# A byte has 256 values, n thresholds make n + 1 ranks, and one more means missing.
MAX_THRESHOLDS = 254
# Instructions for two levels of one tree in scalar code, against which a crown has to pay.
BLOCK_COST = 14


class Level(NamedTuple):
    """One level of every tree, tree after tree."""

    key: NDArray[np.int64]
    threshold: NDArray[np.uint32]


@dataclass(frozen=True)
class Crown:
    levels: list[Level]
    features: int
    group: int
    """Trees in a vector."""
    ladders: list[NDArray[np.int64]]
    """The distinct tests that each rank serves, in order. A feature with many takes several ranks."""

    @staticmethod
    def of(levels: list[Level], features: int, group: int) -> "Crown":
        tests = np.unique(
            np.concatenate([_tests(level, features)[level.threshold != NEVER_RIGHT] for level in levels])
        )
        by_feature = np.split(tests, np.flatnonzero(np.diff(tests >> 32)) + 1)
        ladders = [
            part for own in by_feature for part in np.array_split(own, ceil(len(own) / MAX_THRESHOLDS))
        ]
        return Crown(levels, features, group, ladders)

    @property
    def depth(self) -> int:
        return len(self.levels)

    @property
    def rungs(self) -> int:
        return (max(map(len, self.ladders)) + 1).bit_length()

    def cost(self) -> int:
        """Roughly the instructions that it takes."""
        per_group = (3 << self.depth) + self.depth * (6 + 3 * ceil(len(self.ladders) / 16))
        return (
            len(self.ladders) * (3 * self.rungs + 5) + ceil(len(self.levels[0].key) / self.group) * per_group
        )

    def tables(self) -> dict[str, NDArray[Any]]:
        return {
            "ladders": np.concatenate([self._search_tree(ladder) for ladder in self.ladders]),
            "splits": self._splits(),
        }

    def _search_tree(self, ladder: NDArray[np.int64]) -> NDArray[np.uint32]:
        ordered = np.full(1 << self.rungs, ONLY_MISSING_RIGHT)
        ordered[: len(ladder)] = ladder & NEVER_RIGHT
        rungs = [ordered[(1 << below) - 1 :: 2 << below] for below in reversed(range(self.rungs))]
        return np.concatenate([[self.features + (ladder[0] >> 32)], *rungs]).astype(np.uint32)

    def _splits(self) -> NDArray[np.int8]:
        """`[groups, nodes, 2, trees]`: the rank that a node tests, and the highest that goes left."""
        trees, tests = len(self.levels[0].key), np.concatenate(self.ladders)
        starts = np.cumsum([0, *map(len, self.ladders)])
        columns = []
        for level in self.levels:
            position = np.searchsorted(tests, _tests(level, self.features))
            rank = np.searchsorted(starts, position, side="right") - 1
            missing_left = level.key < self.features
            split = np.column_stack(
                [rank - 128 * missing_left, position - starts[rank] + 128 - (1 << self.rungs) + missing_left]
            )
            columns.append(
                np.where((level.threshold == NEVER_RIGHT)[:, None], [0, 127], split).reshape(trees, -1)
            )
        padded = np.pad(np.hstack(columns), ((0, -trees % self.group), (0, 0)))
        return padded.reshape(len(padded) // self.group, self.group, -1).swapaxes(1, 2).astype(np.int8)


def best_crown(levels: list[Level], depth: int, features: int, lanes: int) -> Crown | None:
    """The crown that saves the most on trees of this depth, if any does."""
    if lanes == 1 or not levels:
        return None

    def cost(crown: Crown | None) -> int:
        own, below = (crown.cost(), depth - crown.depth) if crown else (0, depth)
        return own + len(levels[0].key) * ceil(below / 2) * BLOCK_COST

    tops = range(1, min(len(levels), MAX_DEPTH) + 1)
    crowns = [Crown.of(levels[:top], features, 32 if lanes >= 8 else 16) for top in tops]
    return min([None, *(crown for crown in crowns if len(crown.ladders) <= MAX_RANKS)], key=cost)


def _tests(level: Level, features: int) -> NDArray[np.int64]:
    """Each split's feature and threshold as one number, which sorts by both."""
    return (level.key % features) << 32 | level.threshold
