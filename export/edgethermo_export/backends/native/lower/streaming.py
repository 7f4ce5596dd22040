"""Work that overlapping windows share is done once.

Row 5 of this tick's window was row 6 of the last. So where slices of an operation differ only in how old
their operands are, the step computes one of them as soon as its newest operand arrives, and the others are
earlier values of that result. Convolutions, pooling, dense layers and attention all shrink this way.

Earlier values start as NaN, like the window, so this suits only operations that pass NaN on.
"""

from collections.abc import Callable

import numpy as np

from edgethermo_export.backends.native.ir import cells as cell
from edgethermo_export.backends.native.ir.cells import Cells
from edgethermo_export.backends.native.ir.function import Function

# Slices narrower than this are too cheap to be worth keeping, unless all of them are the same.
WIDE_SLICE = 8
# Outside the nets, sharing may add this many values to the history for each one that it serves.
MAX_KEPT = 2


def shared(step: Function, compute: Callable[..., Cells], *operands: Cells, axes: int) -> Cells:
    """`compute(*operands)`, where slices along the first `axes` axes are independent and keep their place."""
    if not step.streaming or not axes or all(operand.max(initial=0) < cell.TICK for operand in operands):
        return compute(*operands)
    for axis in range(axes):
        length = operands[0].shape[axis]
        rows = np.hstack([np.moveaxis(operand, axis, 0).reshape(length, -1) for operand in operands])
        lags = cell.newest_lags(rows)
        if length == 1 or not lags.any():
            continue
        aligned = cell.delayed(rows, -lags[:, None])
        kinds: dict[bytes, int] = {}
        kind_of_row = np.array([kinds.setdefault(row.tobytes(), len(kinds)) for row in aligned])
        kept = len(kinds) * lags.max() * (operands[0].size // length - 1)
        if (kept > MAX_KEPT * operands[0].size and not step.in_net) or not _pays(aligned, len(kinds)):
            continue
        chosen = np.unique(kind_of_row, return_index=True)[1]
        fresh = [_delay_along(operand, -lags, axis).take(chosen, axis) for operand in operands]
        return _delay_along(shared(step, compute, *fresh, axes=axes).take(kind_of_row, axis), lags, axis)
    return compute(*operands)


def _pays(aligned: Cells, kinds: int) -> bool:
    if kinds == 1 or (kinds < len(aligned) and aligned.shape[1] >= WIDE_SLICE):
        return True
    # Rows with no value in common, such as a recurrence's outputs, need no more history after than before.
    variables = [np.unique(row[row >= 0] % cell.TICK) for row in aligned]
    return sum(map(len, variables)) == len(np.unique(np.concatenate(variables)))


def _delay_along(cells: Cells, lags: Cells, axis: int) -> Cells:
    return cell.delayed(cells, lags.reshape(-1, *[1] * (cells.ndim - axis - 1)))
