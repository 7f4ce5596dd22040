"""The top levels of a forest as the byte tables that edgethermo_tops.h walks."""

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
# The thresholds that a list of cuts may have in each row, and the rank that a missing value then reaches.
MISSING_RANKS = {4: 20, 8: 72, 16: 255}
# Instructions for one level of one tree in scalar code, against which a top has to pay.
LEVEL_COST = 5


@dataclass(frozen=True)
class Top:
    levels: list[Level]
    features: int
    group: int
    """Trees in a vector."""
    cut_lists: list[NDArray[np.int64]]
    """The distinct tests that each rank serves, in order. A feature with many takes several ranks."""

    @staticmethod
    def of(levels: list[Level], features: int, group: int) -> "Top":
        tests = np.unique(
            np.concatenate([_tests(level, features)[level.threshold != NEVER_RIGHT] for level in levels])
        )
        by_feature = np.split(tests, np.flatnonzero(np.diff(tests >> 32)) + 1)
        cut_lists = [
            part for own in by_feature for part in np.array_split(own, ceil(len(own) / MAX_THRESHOLDS))
        ]
        return Top(levels, features, group, cut_lists)

    @property
    def depth(self) -> int:
        return len(self.levels)

    @property
    def fanout(self) -> int:
        rows = (fanout for fanout in MISSING_RANKS if fanout > 4 or self.group == 16)
        return next(fanout for fanout in rows if max(map(len, self.cut_lists)) < MISSING_RANKS[fanout])

    @cached_property
    def first_levels(self) -> NDArray[np.int64]:
        """The level that first reads each list of cuts. Ranks go in this order, so upper levels have few."""
        first = np.full(self.features, self.depth)
        for number, level in reversed(list(enumerate(self.levels))):
            first[level.key[level.threshold != NEVER_RIGHT] % self.features] = number
        return first[[cuts[0] >> 32 for cuts in self.cut_lists]]

    @property
    def reach(self) -> list[int]:
        """How many ranks each level can read."""
        return [int((self.first_levels <= level).sum()) for level in range(self.depth)]

    @cached_property
    def ranked(self) -> list[NDArray[np.int64]]:
        """The lists of cuts, in the order of their ranks."""
        return [self.cut_lists[i] for i in np.argsort(self.first_levels, kind="stable")]

    @property
    def _abreast(self) -> list[list[NDArray[np.int64]]]:
        """The lists of cuts that share each vector of features."""
        lanes = self.group // 4
        return [self.ranked[first : first + lanes] for first in range(0, len(self.cut_lists), lanes)]

    @property
    def _search_cost(self) -> int:
        return len(self.cut_lists) * (8 + self.fanout * 16 // min(self.group, 32))

    @property
    def _scan_cost(self) -> int:
        return sum(16 + 2 * max(map(len, cut_lists)) for cut_lists in self._abreast)

    @property
    def scans(self) -> bool:
        """Short lists are quicker to scan whole, for a vector of features at once, than to search."""
        return self._scan_cost < self._search_cost

    def scanned_features(self) -> list[int]:
        """The feature that each rank measures, repeated to fill the last vector."""
        features = [int(cuts[0] >> 32) for cuts in self.ranked]
        return features + features[-1:] * (-len(features) % (self.group // 4))

    def cost(self) -> int:
        """Roughly the instructions that it takes."""
        per_group = (4 << self.depth) + sum(3 + 4 * ceil(ranks / 16) for ranks in self.reach)
        return (
            min(self._search_cost, self._scan_cost) + ceil(len(self.levels[0].key) / self.group) * per_group
        )

    def sizes(self) -> dict[str, int | tuple[int, ...]]:
        return {
            "ranks": len(self.cut_lists),
            "reach": tuple(self.reach),
            "fanout": self.fanout,
            "depth": self.depth,
            "missing_left": int(any((level.key >= self.features).any() for level in self.levels)),
        }

    def tables(self) -> dict[str, NDArray[Any]]:
        splits = self._splits(np.argsort(np.argsort(self.first_levels, kind="stable")))
        if self.scans:
            columns = list(map(self._columns, self._abreast))
            lengths = np.array(list(map(len, columns)), np.uint8)
            return {"lengths": lengths, "cut_lists": np.concatenate(columns), "splits": splits}
        return {
            "features": np.array([cuts[0] >> 32 for cuts in self.ranked], np.uint16),
            "cut_lists": np.concatenate(list(map(self._rows, self.ranked))),
            "splits": splits,
        }

    def _columns(self, cut_lists: list[NDArray[np.int64]]) -> NDArray[np.int32]:
        """A list of cuts in each lane, as signed integers."""
        ordered = np.full((max(map(len, cut_lists)), self.group // 4), NEVER_RIGHT)
        for lane, cuts in enumerate(cut_lists):
            ordered[: len(cuts), lane] = cuts & NEVER_RIGHT
        return np.asarray(ordered - (1 << 31), np.int32)

    def _rows(self, cuts: NDArray[np.int64]) -> NDArray[np.int32]:
        """The last threshold of each row but the last, and then the rows, all as signed integers."""
        ordered = np.full(self.fanout * (self.fanout + 1), NEVER_RIGHT)
        ordered[: MISSING_RANKS[self.fanout]] = ONLY_MISSING_RIGHT
        ordered[: len(cuts)] = cuts & NEVER_RIGHT
        pivots = ordered[self.fanout - 1 : -1 : self.fanout]
        return np.asarray(np.concatenate([pivots, ordered]) - (1 << 31), np.int32)

    def _splits(self, ranks: NDArray[np.int64]) -> NDArray[np.int8]:
        """Level by level in each group: the rank that each node tests, and the highest that goes left."""
        tests = np.concatenate(self.cut_lists)
        starts = np.cumsum([0, *map(len, self.cut_lists)])
        columns = []
        for level in self.levels:
            position = np.searchsorted(tests, _tests(level, self.features))
            cuts = (np.searchsorted(starts, position, side="right") - 1).clip(max=len(ranks) - 1)
            missing_left, idle = level.key >= self.features, level.threshold == NEVER_RIGHT
            limit = position - starts[cuts] + 127 - MISSING_RANKS[self.fanout] + missing_left
            columns += [np.where(idle, 0, ranks[cuts] - 128 * missing_left), np.where(idle, 127, limit)]
        return self.by_group(*columns)

    def by_group(self, *levels: NDArray[Any]) -> NDArray[np.int8]:
        """Entries for the nodes of some levels, as vectors with a byte for each tree."""
        trees = len(self.levels[0].key)
        rows = np.hstack([self._stored(level.reshape(trees, -1)) for level in levels])
        padded = np.pad(rows, ((0, -trees % self.group), (0, 0)))
        return padded.reshape(len(padded) // self.group, self.group, -1).swapaxes(1, 2).astype(np.int8)

    def _stored(self, entries: NDArray[np.int64]) -> NDArray[np.int64]:
        """`[trees, nodes]` as `et_turn` reads them: for wide vectors, each right half less its left."""
        stored, half = entries.copy(), 1
        while self.group > 16 and half < entries.shape[1]:
            halves = stored.reshape(-1, 2, half)
            halves[:, 1] ^= halves[:, 0]
            half *= 2
        return stored


def best_top(levels: list[Level], depth: int, features: int, lanes: int) -> Top | None:
    """The top that saves the most on trees of this depth, if any does."""
    if not levels:
        return None

    def cost(top: Top | None) -> int:
        own, below = (top.cost(), depth - top.depth) if top else (0, depth)
        return own + len(levels[0].key) * (below + bool(top and below)) * LEVEL_COST

    depths = range(1, min(len(levels), MAX_DEPTH) + 1)
    tops = [Top.of(levels[:count], features, 4 * lanes) for count in depths]
    return min([None, *(top for top in tops if len(top.cut_lists) <= MAX_RANKS)], key=cost)


def _tests(level: Level, features: int) -> NDArray[np.int64]:
    """Each split's feature and threshold as one number, which sorts by both."""
    return (level.key % features) << 32 | level.threshold
