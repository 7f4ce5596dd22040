"""The one ridge regression."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]


class Plane(NamedTuple):
    """`(values - centre) @ weights + offset`, for one target or a column each of several."""

    centre: Array
    weights: Array
    offset: Any

    def predict(self, values: Array) -> Array:
        return np.asarray((values - self.centre) @ self.weights + self.offset)


class Ridge:
    """Features scaled once, for any number of fits. One that never varies gets no weight."""

    def __init__(self, values: Array) -> None:
        self.centre = values.mean(axis=0, dtype=float).astype(values.dtype)
        centred = (values - self.centre).astype(float)
        self._scale = np.where(np.ptp(values, axis=0) > 0, centred.std(axis=0), np.inf)
        self._design = np.column_stack([centred / self._scale, np.ones(len(values))])

    def fit(self, targets: Array, penalty: float, trust: Array | None = None) -> Plane:
        """`penalty` is per row, on features of unit spread. `trust` weighs the rows."""
        trust = np.ones(len(targets)) if trust is None else trust
        weighted = self._design * np.sqrt(trust)[:, None]
        gram = weighted.T @ weighted + penalty * trust.sum() * np.diag(
            np.append(np.ones(len(self._scale)), 0)
        )
        solution = np.linalg.solve(gram, self._design.T @ (trust * targets.T).T)
        return Plane(self.centre, (solution[:-1].T / self._scale).T, solution[-1])

    def fitted(self, plane: Plane) -> Array:
        """What a fit says on its own rows."""
        return np.asarray(
            self._design[:, :-1] @ (plane.weights.T * np.nan_to_num(self._scale, posinf=0)).T + plane.offset
        )
