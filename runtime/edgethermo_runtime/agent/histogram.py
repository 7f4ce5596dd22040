"""Counts durations in fixed buckets, so that it never grows."""

import math
from bisect import bisect_left

BOUNDS_S = (1e-5, 2e-5, 5e-5, 1e-4, 2e-4, 5e-4, 1e-3, 2e-3, 5e-3, 1e-2, 0.1, 1.0, math.inf)


class Histogram:
    def __init__(self) -> None:
        self.counts, self.total_s = [0] * len(BOUNDS_S), 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS_S, seconds)] += 1
        self.total_s += seconds
