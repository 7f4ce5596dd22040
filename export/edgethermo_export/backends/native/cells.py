"""A tensor at compile time: an integer array that says where each of its values will be.

A cell names a buffer, an offset in it, and how many ticks ago; or, when negative, a constant. Transposes,
slices, padding and windows are then numpy operations on cells, and cost nothing when the step runs.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgethermo_export.program import Floats, Shape

Cells = NDArray[np.int64]

BUFFER = 1 << 24
TICK = 1 << 42


def constant(values: ArrayLike) -> Cells:
    return np.asarray(-1 - np.asarray(values, np.float32).view(np.uint32).astype(np.int64))


def is_constant(cells: Cells) -> bool:
    return bool((cells < 0).all())


def values_of(cells: Cells) -> Floats:
    return np.asarray(-1 - cells).astype(np.uint32).view(np.float32)


def locate(cell: int) -> tuple[int, int, int]:
    """The buffer, the offset and the lag."""
    return cell % TICK // BUFFER, cell % BUFFER, cell // TICK


def delayed(cells: Cells, ticks: ArrayLike) -> Cells:
    return np.where(cells < 0, cells, cells + np.asarray(ticks, np.int64) * TICK)


def newest_lags(rows: Cells) -> Cells:
    """For each row of a matrix, how old its newest value is."""
    lags = np.where(rows < 0, TICK, rows // TICK).min(axis=1)
    return np.where(lags == TICK, 0, lags)


def strides(cells: Cells) -> Shape | None:
    """The step along each axis, if the cells lie evenly spaced in one buffer at one tick."""
    first = int(cells.flat[0])
    if first < 0 or (cells // BUFFER != first // BUFFER).any():
        return None
    steps = tuple(
        int(cells.take(1, axis).flat[0]) - first if n > 1 else 0 for axis, n in enumerate(cells.shape)
    )
    expected = first + np.tensordot(np.array(steps, np.int64), np.indices(cells.shape), 1)
    return steps if (cells == expected).all() else None


def memory_order(cells: Cells) -> list[int]:
    """The axes from outermost to innermost, by how far apart neighbours along each usually lie."""

    def spacing(axis: int) -> float:
        if cells.shape[axis] == 1 or is_constant(cells):
            return np.inf
        return float(np.median(abs(np.diff(cells, axis=axis)))) or np.inf

    return sorted(range(cells.ndim), key=spacing, reverse=True)


def without_repeats(cells: Cells) -> Cells:
    """Undoes broadcasting: an axis along which nothing changes gets length 1."""
    for axis in range(cells.ndim):
        if (cells == (first := cells.take([0], axis))).all():
            cells = first
    return cells
