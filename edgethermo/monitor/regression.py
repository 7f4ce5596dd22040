"""An estimate's fallback: ridge regression on this tick's inputs alone, which needs no window."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edgethermo.monitor.screening import Screening
from edgethermo_export.signals import Signal, fill, number, total

# The most that the minor inputs may explain together, as shares of two standard deviations.
SHARE_OF_ESTIMATE, SHARE_OF_ERROR = 0.15, 0.5


class Regression(NamedTuple):
    estimate: Signal
    minor: list[str]
    """Inputs that explain so little that their training means stand in while they are stale."""


def regress(screening: Screening, column: str, inputs: Sequence[str]) -> Regression:
    training = screening.trusted[: screening.train_rows]
    if training.timing is None or column not in training.names:
        return Regression(number(math.nan), [])
    rows = np.column_stack([*(_held(screening, name) for name in inputs), training.column(column)])
    rows = rows[np.isfinite(rows).all(axis=1)].astype(float)
    if len(rows) <= len(inputs):
        return Regression(number(math.nan), [])
    centre, scale = rows.mean(axis=0), rows.std(axis=0)[:-1]
    if not inputs:
        return Regression(number(centre[-1]), [])
    scale[scale == 0] = 1
    features, truth = (rows - centre)[:, :-1] / scale, rows[:, -1] - centre[-1]
    ridge = features.T @ features + 0.01 * len(rows) * np.eye(len(inputs))
    weights = np.linalg.solve(ridge, features.T @ truth)

    main = [name in (*screening.load, screening.ambient) for name in inputs]
    minor = [inputs[index] for index in _minor(features * weights, truth, main)]
    departures = screening.sensors.pick(screening.sensors.bridged, inputs) - centre[:-1]
    if minor:
        departures = fill(departures, np.where(np.isin(inputs, minor), 0, math.nan))
    return Regression(total(departures * (weights / scale)) + float(centre[-1]), minor)


def _held(screening: Screening, name: str) -> NDArray[np.float32]:
    """An input's trusted training readings, each kept until the next is due."""
    readings = screening.trusted.column(name)[: screening.train_rows]
    between = screening.sensors.limits[name].cadence - 1
    return pd.Series(readings).ffill(limit=between).to_numpy() if between else readings


def _minor(parts: NDArray[np.float64], truth: NDArray[np.float64], main: Sequence[bool]) -> list[int]:
    """From `[rows, inputs]` of what each input adds to the estimate. The largest is never minor."""
    estimate = parts.sum(axis=1)
    allowed = min(SHARE_OF_ESTIMATE * estimate.std(), SHARE_OF_ERROR * (truth - estimate).std())
    spreads = parts.std(axis=0)
    smallest = np.array([index for index in np.argsort(spreads)[:-1] if not main[index]], int)
    # Each alone must be small too, since two large parts can cancel.
    cost = np.maximum(parts[:, smallest].cumsum(axis=1).std(axis=0), spreads[smallest])
    return sorted(smallest[np.maximum.accumulate(cost) <= allowed].tolist())
