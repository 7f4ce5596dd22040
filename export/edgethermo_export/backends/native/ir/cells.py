"""A tensor at compile time: an integer array that says where each of its values will be.

A cell names a buffer, an offset in it, and how many ticks ago; or, when negative, a fixed value.
That is a constant's bits, or a parameter's number, from which no pass can learn its value. Transposes,
slices, padding and windows are then numpy operations on cells, and cost nothing when the step runs.
"""

import struct

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgethermo_export.program import Floats, Shape

Cells = NDArray[np.int64]

BUFFER = 1 << 24
TICK = 1 << 42
FIRST_PARAMETER = -1 - (1 << 32)


def constant(values: ArrayLike) -> Cells:
    return np.asarray(-1 - np.asarray(values, np.float32).view(np.uint32).astype(np.int64))


def is_fixed(cells: Cells) -> bool:
    """Whether they are all constants or parameters."""
    return bool(cells.flat[0] < 0 and cells.max() < 0) if cells.size else True


def is_constant(cells: Cells) -> bool:
    return is_fixed(cells) and not (cells <= FIRST_PARAMETER).any()


def values_of(cells: Cells) -> Floats:
    """For constants."""
    return np.asarray(-1 - cells).astype(np.uint32).view(np.float32)


def value_of(one: int) -> float:
    return float(struct.unpack("f", struct.pack("I", -1 - one))[0])


def buffer_of(cells: Cells) -> Cells:
    return cells % TICK // BUFFER


def buffers(cells: Cells) -> set[int]:
    """The buffers that any of the cells lie in, at any tick."""
    # Most tensors are tiny, and there Python is quicker than numpy.
    if cells.size <= 32:
        return {each % TICK // BUFFER for each in cells.ravel().tolist() if each >= 0}
    return set(buffer_of(cells[cells >= 0]).tolist())


def delayed(cells: Cells, ticks: ArrayLike) -> Cells:
    return np.where(cells < 0, cells, cells + np.asarray(ticks, np.int64) * TICK)


def newest_lags(rows: Cells) -> Cells:
    """For each row of a matrix, how old its newest value is."""
    lags = np.where(rows < 0, TICK, rows // TICK).min(axis=1)
    return np.where(lags == TICK, 0, lags)


def strides(positions: NDArray[np.int64]) -> Shape | None:
    """The step along each axis, if the positions are evenly spaced."""
    steps = []
    for axis, length in enumerate(positions.shape):
        apart = np.diff(positions, axis=axis) if length > 1 else np.zeros(1, np.int64)
        if (apart != apart.flat[0]).any():
            return None
        steps.append(int(apart.flat[0]))
    return tuple(steps)


def memory_order(cells: Cells) -> list[int]:
    """The axes from outermost to innermost, by how far apart neighbours along each usually lie."""

    def spacing(axis: int) -> float:
        if cells.shape[axis] == 1 or is_fixed(cells):
            return np.inf
        return float(np.median(abs(np.diff(cells, axis=axis)))) or np.inf

    return [0] if cells.ndim == 1 else sorted(range(cells.ndim), key=spacing, reverse=True)


def without_repeats(cells: Cells) -> Cells:
    """Undoes broadcasting: an axis along which nothing changes gets length 1."""
    for axis in range(cells.ndim):
        if cells.shape[axis] > 1 and (cells == (first := cells.take([0], axis))).all():
            cells = first
    return cells
