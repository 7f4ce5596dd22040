"""The one ridge regression."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]

# Beyond this, sums of squares could overflow float32. The square of a load in watts gets there.
LARGEST_SINGLE = 1e15


class Plane(NamedTuple):
    """`(values - centre) @ weights + offset`, for one target or a column each of several."""

    centre: Array
    weights: Array
    offset: Any

    def predict(self, values: Array) -> Array:
        return np.asarray((values - self.centre) @ self.weights + self.offset)


class Ridge:
    """Features centred once, for any number of fits. One that never varies gets no weight."""

    def __init__(self, values: Array) -> None:
        if max(values.max(initial=0), -values.min(initial=0)) > LARGEST_SINGLE:
            values = values.astype(float)
        # From the first row, so that a constant feature comes to exactly zero.
        self._design = design = np.ones((len(values), values.shape[1] + 1), values.dtype)
        centred = np.subtract(values, values[0], out=design[:, :-1])
        mean = design[:, -1] @ centred / len(values)
        centred -= mean
        self.centre = values[0] + mean
        spread = np.sqrt(np.einsum("ij,ij->j", design, design) / len(values), dtype=float)
        self._gain = 1 / np.where(spread > 0, spread, np.inf)

    def fit(self, targets: Array, penalty: float, trust: Array | None = None) -> Plane:
        """`penalty` is per row, on features of unit spread. `trust` weighs the rows."""
        return self.fit_each(targets, [penalty], trust)[0]

    def fit_each(self, targets: Array, penalties: Sequence[float], trust: Array | None = None) -> list[Plane]:
        kind, gain = self._design.dtype, self._gain
        trust = np.ones(len(targets), kind) if trust is None else (trust / trust.mean()).astype(kind)
        weighted, mean = self._design * np.sqrt(trust)[:, None], targets.mean(axis=0)
        gram = weighted.T @ weighted * np.outer(gain, gain)
        moments = ((trust * (targets - mean).T).astype(kind) @ self._design * gain).T
        ridge = np.diag(np.append(np.full(len(gain) - 1, len(targets)), 0))
        solutions = [(np.linalg.solve(gram + each * ridge, moments).T * gain).T for each in penalties]
        return [Plane(self.centre, own[:-1].astype(kind), own[-1] + mean) for own in solutions]

    def fitted(self, plane: Plane) -> Array:
        """What a fit says on its own rows."""
        return np.asarray(self._design[:, :-1] @ plane.weights + plane.offset)
