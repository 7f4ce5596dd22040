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
# The thresholds that a ladder may have in each row, and the rank that a missing value then reaches.
TOPS = {4: 20, 8: 72, 16: 255}
# Instructions for two levels of one tree in scalar code, against which a crown has to pay.
BLOCK_COST = 14


class Level(NamedTuple):
    """One level of every tree, tree after tree."""

    key: NDArray[np.int64]
    """A node's feature, plus the number of features if it sends missing values left."""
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
        rows = (rungs for rungs in TOPS if rungs > 4 or self.group == 16)
        return next(rungs for rungs in rows if max(map(len, self.ladders)) < TOPS[rungs])

    def cost(self) -> int:
        """Roughly the instructions that it takes."""
        per_group = (3 << self.depth) + self.depth * (6 + 3 * ceil(len(self.ladders) / 16))
        return (
            len(self.ladders) * (6 + self.rungs * 16 // self.group)
            + ceil(len(self.levels[0].key) / self.group) * per_group
        )

    @property
    def missing_left(self) -> bool:
        return any((level.key >= self.features).any() for level in self.levels)

    def tables(self) -> dict[str, NDArray[Any]]:
        return {
            "features": np.array([ladder[0] >> 32 for ladder in self.ladders], np.uint16),
            "ladders": np.concatenate([self._rows(ladder) for ladder in self.ladders]),
            "splits": self._splits(),
        }

    def _rows(self, ladder: NDArray[np.int64]) -> NDArray[np.int32]:
        """The last threshold of each row but the last, and then the rows, all as signed integers."""
        ordered = np.full(self.rungs * (self.rungs + 1), NEVER_RIGHT)
        ordered[: TOPS[self.rungs]] = ONLY_MISSING_RIGHT
        ordered[: len(ladder)] = ladder & NEVER_RIGHT
        pivots = ordered[self.rungs - 1 : -1 : self.rungs]
        return np.asarray(np.concatenate([pivots, ordered]) - (1 << 31), np.int32)

    def _splits(self) -> NDArray[np.int8]:
        """Level by level in each group: the rank that each node tests, and the highest that goes left."""
        trees, tests = len(self.levels[0].key), np.concatenate(self.ladders)
        starts = np.cumsum([0, *map(len, self.ladders)])
        columns = []
        for level in self.levels:
            position = np.searchsorted(tests, _tests(level, self.features))
            rank = np.searchsorted(starts, position, side="right") - 1
            missing_left, idle = level.key >= self.features, level.threshold == NEVER_RIGHT
            limit = position - starts[rank] + 127 - TOPS[self.rungs] + missing_left
            columns += [np.where(idle, 0, rank - 128 * missing_left), np.where(idle, 127, limit)]
        padded = np.pad(
            np.hstack([c.reshape(trees, -1) for c in columns]), ((0, -trees % self.group), (0, 0))
        )
        return padded.reshape(len(padded) // self.group, self.group, -1).swapaxes(1, 2).astype(np.int8)


def best_crown(levels: list[Level], depth: int, features: int, lanes: int) -> Crown | None:
    """The crown that saves the most on trees of this depth, if any does."""
    if not levels:
        return None

    def cost(crown: Crown | None) -> int:
        own, below = (crown.cost(), depth - crown.depth) if crown else (0, depth)
        return own + len(levels[0].key) * ceil(below / 2) * BLOCK_COST

    tops = range(1, min(len(levels), MAX_DEPTH) + 1)
    crowns = [Crown.of(levels[:top], features, 4 * lanes) for top in tops]
    return min([None, *(crown for crown in crowns if len(crown.ladders) <= MAX_RANKS)], key=cost)


def _tests(level: Level, features: int) -> NDArray[np.int64]:
    """Each split's feature and threshold as one number, which sorts by both."""
    return (level.key % features) << 32 | level.threshold
