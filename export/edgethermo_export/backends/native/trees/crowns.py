"""The top levels of a forest as the byte tables that edgethermo_crowns.h walks."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgethermo_export.backends.native.trees.nodes import NEVER_RIGHT, Level

# Above every reading, and below the key of a missing one.
ONLY_MISSING_RIGHT = NEVER_RIGHT - 1
MAX_DEPTH, MAX_RANKS = 6, 128
# A byte has 256 values, n thresholds make n + 1 ranks, and one more means missing.
MAX_THRESHOLDS = 254
# The thresholds that a ladder may have in each row, and the rank that a missing value then reaches.
TOPS = {4: 20, 8: 72, 16: 255}
# Instructions for one level of one tree in scalar code, against which a crown has to pay.
LEVEL_COST = 5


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

    @cached_property
    def first_levels(self) -> NDArray[np.int64]:
        """The level that first reads each ladder. Ranks go in this order, so upper levels have few."""
        first = np.full(self.features, self.depth)
        for number, level in reversed(list(enumerate(self.levels))):
            first[level.key[level.threshold != NEVER_RIGHT] % self.features] = number
        return first[[ladder[0] >> 32 for ladder in self.ladders]]

    @property
    def reach(self) -> list[int]:
        """How many ranks each level can read."""
        return [int((self.first_levels <= level).sum()) for level in range(self.depth)]

    @cached_property
    def ranked(self) -> list[NDArray[np.int64]]:
        """The ladders, in the order of their ranks."""
        return [self.ladders[i] for i in np.argsort(self.first_levels, kind="stable")]

    @property
    def _abreast(self) -> list[list[NDArray[np.int64]]]:
        """The ladders that share each vector of features."""
        lanes = self.group // 4
        return [self.ranked[first : first + lanes] for first in range(0, len(self.ladders), lanes)]

    @property
    def _search_cost(self) -> int:
        return len(self.ladders) * (8 + self.rungs * 16 // min(self.group, 32))

    @property
    def _scan_cost(self) -> int:
        return sum(16 + 2 * max(map(len, ladders)) for ladders in self._abreast)

    @property
    def scans(self) -> bool:
        """Short ladders are quicker to scan whole, for a vector of features at once, than to search."""
        return self._scan_cost < self._search_cost

    def scanned_features(self) -> list[int]:
        """The feature that each rank measures, repeated to fill the last vector."""
        features = [int(ladder[0] >> 32) for ladder in self.ranked]
        return features + features[-1:] * (-len(features) % (self.group // 4))

    def cost(self) -> int:
        """Roughly the instructions that it takes."""
        per_group = (4 << self.depth) + sum(3 + 4 * ceil(ranks / 16) for ranks in self.reach)
        return (
            min(self._search_cost, self._scan_cost) + ceil(len(self.levels[0].key) / self.group) * per_group
        )

    def sizes(self) -> dict[str, int | tuple[int, ...]]:
        return {
            "ranks": len(self.ladders),
            "reach": tuple(self.reach),
            "rungs": self.rungs,
            "depth": self.depth,
            "missing_left": int(any((level.key >= self.features).any() for level in self.levels)),
        }

    def tables(self) -> dict[str, NDArray[Any]]:
        splits = self._splits(np.argsort(np.argsort(self.first_levels, kind="stable")))
        if self.scans:
            columns = list(map(self._columns, self._abreast))
            lengths = np.array(list(map(len, columns)), np.uint8)
            return {"lengths": lengths, "ladders": np.concatenate(columns), "splits": splits}
        return {
            "features": np.array([ladder[0] >> 32 for ladder in self.ranked], np.uint16),
            "ladders": np.concatenate(list(map(self._rows, self.ranked))),
            "splits": splits,
        }

    def _columns(self, ladders: list[NDArray[np.int64]]) -> NDArray[np.int32]:
        """A ladder in each lane, as signed integers."""
        ordered = np.full((max(map(len, ladders)), self.group // 4), NEVER_RIGHT)
        for lane, ladder in enumerate(ladders):
            ordered[: len(ladder), lane] = ladder & NEVER_RIGHT
        return np.asarray(ordered - (1 << 31), np.int32)

    def _rows(self, ladder: NDArray[np.int64]) -> NDArray[np.int32]:
        """The last threshold of each row but the last, and then the rows, all as signed integers."""
        ordered = np.full(self.rungs * (self.rungs + 1), NEVER_RIGHT)
        ordered[: TOPS[self.rungs]] = ONLY_MISSING_RIGHT
        ordered[: len(ladder)] = ladder & NEVER_RIGHT
        pivots = ordered[self.rungs - 1 : -1 : self.rungs]
        return np.asarray(np.concatenate([pivots, ordered]) - (1 << 31), np.int32)

    def _splits(self, ranks: NDArray[np.int64]) -> NDArray[np.int8]:
        """Level by level in each group: the rank that each node tests, and the highest that goes left."""
        tests = np.concatenate(self.ladders)
        starts = np.cumsum([0, *map(len, self.ladders)])
        columns = []
        for level in self.levels:
            position = np.searchsorted(tests, _tests(level, self.features))
            ladder = (np.searchsorted(starts, position, side="right") - 1).clip(max=len(ranks) - 1)
            missing_left, idle = level.key >= self.features, level.threshold == NEVER_RIGHT
            limit = position - starts[ladder] + 127 - TOPS[self.rungs] + missing_left
            columns += [np.where(idle, 0, ranks[ladder] - 128 * missing_left), np.where(idle, 127, limit)]
        return self.by_group(*columns)

    def by_group(self, *levels: NDArray[Any]) -> NDArray[np.int8]:
        """Entries for the nodes of some levels, as vectors with a byte for each tree."""
        trees = len(self.levels[0].key)
        rows = np.hstack([self._stored(level.reshape(trees, -1)) for level in levels])
        padded = np.pad(rows, ((0, -trees % self.group), (0, 0)))
        return padded.reshape(len(padded) // self.group, self.group, -1).swapaxes(1, 2).astype(np.int8)

    def _stored(self, entries: NDArray[np.int64]) -> NDArray[np.int64]:
        """`[trees, nodes]` as `et_turn` reads them: for wide vectors, each right half less its left."""
        if self.group == 16 or entries.shape[1] == 1:
            return entries
        left, right = map(self._stored, np.hsplit(entries, 2))
        return np.hstack([left, left ^ right])


def best_crown(levels: list[Level], depth: int, features: int, lanes: int) -> Crown | None:
    """The crown that saves the most on trees of this depth, if any does."""
    if not levels:
        return None

    def cost(crown: Crown | None) -> int:
        own, below = (crown.cost(), depth - crown.depth) if crown else (0, depth)
        return own + len(levels[0].key) * (below + bool(crown and below)) * LEVEL_COST

    tops = range(1, min(len(levels), MAX_DEPTH) + 1)
    crowns = [Crown.of(levels[:top], features, 4 * lanes) for top in tops]
    return min([None, *(crown for crown in crowns if len(crown.ladders) <= MAX_RANKS)], key=cost)


def _tests(level: Level, features: int) -> NDArray[np.int64]:
    """Each split's feature and threshold as one number, which sorts by both."""
    return (level.key % features) << 32 | level.threshold
