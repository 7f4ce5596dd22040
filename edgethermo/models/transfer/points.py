"""Operating points: the conditions, and the temperatures that they lead to."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Numbers: TypeAlias = NDArray[np.floating[Any]]
Mask: TypeAlias = NDArray[np.bool_]


@dataclass(frozen=True)
class Points:
    inputs: Numbers
    """`[rows, inputs]`."""
    temperatures: Numbers
    """`[rows, components]`."""
    ambient: int | None = None
    """Which input is the ambient temperature."""

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: Mask) -> "Points":
        return replace(self, inputs=self.inputs[rows], temperatures=self.temperatures[rows])

    def reading(self, temperatures: Numbers) -> "Points":
        """The same conditions with other temperatures."""
        return replace(self, temperatures=temperatures)

    @property
    def rise(self) -> Numbers:
        """Each temperature over ambient, or over zero when no input is the ambient."""
        if self.ambient is None:
            return self.temperatures
        return self.temperatures - self.inputs[:, [self.ambient]]


@dataclass(frozen=True)
class Box:
    """The box that a table's rows fill."""

    centre: Numbers
    radius: Numbers

    @staticmethod
    def of(rows: Numbers) -> "Box":
        low, high = rows.min(axis=0), rows.max(axis=0)
        return Box((low + high) / 2, (high - low) / 2)

    @property
    def gain(self) -> Numbers:
        """What maps the box onto -1 to 1. A column that never varies maps onto 0."""
        return np.asarray(1 / np.where(self.radius > 0, self.radius, np.inf))

    @property
    def reach(self) -> Numbers:
        """How far from the centre a value counts as inside. Scattered rows stop short of their limits."""
        return 1.04 * self.radius + 1e-6 * np.abs(self.centre)

    def scaled(self, rows: Numbers) -> Numbers:
        return (rows - self.centre) * self.gain
