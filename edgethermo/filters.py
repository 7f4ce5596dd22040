"""Formulas of time that features, the network and the monitor share."""

import math

import numpy as np

from edgethermo.data.durations import DAY_S
from edgethermo_export.signals import Feedback, Signal, clock, concat, cos, fill, floor, parameter, sin


def smoothed(value: Signal, ticks: float) -> Signal:
    """A first-order lag with this time constant. It is missing while the value is, and then starts there."""
    before = Feedback(np.full(value.shape, math.nan))
    return before.feed(fill(before + parameter(-math.expm1(-1 / ticks)) * (value - before), value))


def waves(harmonics: int) -> Signal:
    """The sines and then the cosines of the time of day."""
    days = clock() / DAY_S
    angles = (days - floor(days)) * (2 * math.pi * np.arange(1, harmonics + 1))
    return concat([sin(angles), cos(angles)])
