"""Ways to make simulated temperatures agree with measurements, and the choice among them."""

from collections.abc import Callable
from typing import Literal, TypeAlias, get_args

import numpy as np

from edgethermo.models.transfer.gan import Gan, GanOptions
from edgethermo.models.transfer.points import Mask, Numbers, Points

Name: TypeAlias = Literal["scale", "offset", "none", "gain-offset", "gan"]
NAMES: tuple[Name, ...] = get_args(Name)

TIE = 1.05
"""Errors this close are a tie, which goes to the earlier name. At one power, a scale and an offset fit alike,
but only the scale holds at another."""

MAX_GROUPS = 20
"""Up to this many measurements are left out one by one, and more than that in this many groups."""

Correction: TypeAlias = Callable[[int, Points], Numbers]
"""From the number of a subset of the measurements and simulated points, to corrected temperatures."""


class Contest:
    """Every correction, fitted to all the measurements and without each one and each two groups of them.

    Leaving out two lets even the choice of correction be made without the measurement that scores it.
    """

    def __init__(self, table: Points, expected: Points, measured: Points, gan: GanOptions, seed: int) -> None:
        """`expected` is what the simulation gives at the measured operating points."""
        self.expected, self.measured = expected, measured
        self.group = np.arange(len(measured)) % MAX_GROUPS
        self.groups = range(self.group.max() + 1)
        omissions = dict.fromkeys(
            [frozenset(), *(frozenset([a, b]) for a in self.groups for b in self.groups)]
        )
        self._subset = {omitted: number for number, omitted in enumerate(omissions)}
        subsets = np.array([~np.isin(self.group, list(omitted)) for omitted in omissions])
        self._corrections: dict[Name, Correction] = {
            name: Gan(table, expected, measured, subsets, gan, seed)
            if name == "gan"
            else _straight_line(name, expected, measured, subsets)
            for name in NAMES
        }

    def corrected(self, name: Name, simulated: Points, *omitted: int) -> Points:
        """`simulated` after a correction that never saw the `omitted` groups."""
        return simulated.reading(self._corrections[name](self._subset[frozenset(omitted)], simulated))

    def left_out(self, name: Name, *omitted: int) -> Numbers:
        """Each measurement as the others predict it, `[measurements, components]`."""
        predicted = np.empty_like(self.measured.temperatures)
        for group in self.groups:
            rows = self.group == group
            predicted[rows] = self.corrected(name, self.expected[rows], group, *omitted).temperatures
        return predicted

    def winner(self, *omitted: int) -> Name:
        """The correction with the least mean absolute error on left-out measurements."""
        rows = ~np.isin(self.group, omitted)
        errors = {
            name: np.abs(self.left_out(name, *omitted) - self.measured.temperatures)[rows].mean()
            for name in NAMES
        }
        return next(name for name in NAMES if errors[name] <= TIE * min(errors.values()) + 1e-6)


def _straight_line(name: Name, expected: Points, measured: Points, subsets: Mask) -> Correction:
    lines = [_gain_and_offset(name, expected.rise[subset], measured.rise[subset]) for subset in subsets]

    def correct(subset: int, simulated: Points) -> Numbers:
        gain, offset = lines[subset]
        return np.asarray(simulated.temperatures + (gain - 1) * simulated.rise + offset)

    return correct


def _gain_and_offset(
    name: Name, expected: Numbers, measured: Numbers
) -> tuple[Numbers | float, Numbers | float]:
    """Per component, by least squares, such that `measured ≈ gain * expected + offset`. Both are rises."""
    if name == "none":
        return 1.0, 0.0
    if name == "offset":
        return 1.0, (measured - expected).mean(axis=0)
    gain = ((expected * measured).sum(axis=0) + 1e-9) / ((expected**2).sum(axis=0) + 1e-9)
    if name == "scale":
        return gain, 0.0
    # A slope through a few noisy points that lie close together can be wild. This is the Bayesian estimate,
    # for a slope thought to be within about 20 % of the scale.
    varied = expected - expected.mean(axis=0)
    doubt = ((measured - gain * expected) ** 2).mean(axis=0) / (0.04 * gain**2 + 1e-9) + 1e-9
    gain = ((varied * measured).sum(axis=0) + doubt * gain) / ((varied**2).sum(axis=0) + doubt)
    return gain, (measured - gain * expected).mean(axis=0)
