"""Sets of sequence numbers, as sorted ranges that include both their ends."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Ranges = list[tuple[int, int]]


def of(numbers: NDArray[np.int64]) -> Ranges:
    ordered = np.unique(numbers)
    breaks = np.flatnonzero(np.diff(ordered) > 1)
    firsts, lasts = [*ordered[:1], *ordered[breaks + 1]], [*ordered[breaks], *ordered[-1:]]
    return [(int(first), int(last)) for first, last in zip(firsts, lasts, strict=True)]


def union(*sets: Iterable[tuple[int, int]]) -> Ranges:
    joined: Ranges = []
    for first, last in sorted((first, last) for each in sets for first, last in each if first <= last):
        if joined and first <= joined[-1][1] + 1:
            first, last = joined[-1][0], max(last, joined.pop()[1])
        joined.append((first, last))
    return joined


def difference(ranges: Ranges, without: Ranges) -> Ranges:
    left: Ranges = []
    for first, last in ranges:
        for start, end in without:
            if start <= last and first <= end:
                left.append((first, start - 1))
                first = end + 1
        left.append((first, last))
    return union(left)


def count(ranges: Ranges) -> int:
    return sum(last - first + 1 for first, last in ranges)


def holds(ranges: Ranges, numbers: NDArray[np.int64]) -> NDArray[np.bool_]:
    firsts, lasts = np.array(ranges, np.int64).reshape(-1, 2).T
    return np.asarray(np.searchsorted(firsts, numbers, "right") > np.searchsorted(lasts, numbers, "left"))
