"""Element-wise formulas and reductions, as maps of the loop form."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgethermo_export.backends.native.ir import cells as cell
from edgethermo_export.backends.native.ir.cells import Cells
from edgethermo_export.backends.native.ir.expressions import (
    A,
    B,
    C,
    D,
    Expression,
    apply,
    number,
    substitute,
    truth,
)
from edgethermo_export.backends.native.ir.function import Function
from edgethermo_export.backends.native.ir.loops import COPY, Map
from edgethermo_export.backends.native.lower.streaming import shared


class Reduction(NamedTuple):
    """A way to reduce values, whose order does not matter."""

    template: Expression
    start: float
    truth: bool = False


MAX_ROWS, MIN_ROW = 24, 4

SUM = Reduction(A + B, 0)
LARGEST, SMALLEST = Reduction(apply("max", A, B), -math.inf), Reduction(apply("min", A, B), math.inf)
ANY = Reduction(number(truth(A) | truth(B)), 0, truth=True)


def formula(step: Function, template: Expression, *operands: Cells, passes_nan: bool = True) -> Cells:
    """Applies a template such as `A * B` to each element, broadcasting the operands."""
    arrays = np.broadcast_arrays(*operands)
    axes = arrays[0].ndim if passes_nan or step.in_net else 0
    return shared(step, lambda *slices: _map(step, template, slices), *arrays, axes=axes)


def condition(step: Function, template: Expression, *operands: Cells) -> Cells:
    """A formula whose result is a truth value."""
    arrays = np.broadcast_arrays(*operands)
    axes = arrays[0].ndim if step.in_net else 0
    return shared(step, lambda *slices: _map(step, number(template), slices, truth=True), *arrays, axes=axes)


def mapped(step: Function, kernel: str, operand: Cells) -> Cells:
    """Applies a kernel that works on whole arrays."""

    def compute(array: Cells) -> Cells:
        order = _memory_order([array])
        source = step.contiguous(array.transpose(order))
        result = step.buffer(source.shape)
        step.call(kernel, [result], [source], source.size)
        return result.transpose(np.argsort(order))

    return shared(step, compute, operand, axes=operand.ndim)


def reduction(step: Function, fold: Reduction, term: Expression, *operands: Cells) -> Cells:
    """Folds `term` of the operands along their last axis."""

    def compute(*arrays: Cells) -> Cells:
        if arrays[0].shape[-1] > 2 and not step.straight(term, arrays[0].size):
            return _accumulated(step, fold, term, arrays)
        return _halved(step, fold, arrays[0] if term is COPY else _map(step, term, arrays))

    arrays = np.broadcast_arrays(*operands)
    return shared(step, compute, *arrays, axes=arrays[0].ndim - 1)


def _map(step: Function, template: Expression, arrays: Sequence[Cells], truth: bool = False) -> Cells:
    if _by_rows(step, arrays):
        return np.stack([_map(step, template, rows, truth) for rows in zip(*arrays, strict=True)])
    key = (template, arrays[0].shape, *(array.tobytes() for array in arrays))
    if key not in step.computed:
        straight = step.straight(template, arrays[0].size)
        placed = arrays if straight else [_in_one_place(step, array) for array in arrays]
        order = _memory_order(placed)
        operands = tuple(array.transpose(order) for array in placed)
        result = step.buffer(operands[0].shape, truth=truth)
        step.statements.append(Map((result,), operands, template, straight=straight))
        step.computed[key] = result.transpose([order.index(axis) for axis in range(len(order))])
    return step.computed[key]


def _by_rows(step: Function, arrays: Sequence[Cells]) -> bool:
    """Scattered or past rows are mapped one by one. That gathers nothing, and a sum over them fuses."""
    if step.in_net or arrays[0].ndim != 2 or len(arrays[0]) > MAX_ROWS or arrays[0].shape[1] < MIN_ROW:
        return False
    variables = [array for array in arrays if not cell.is_fixed(array)]
    return any(step.strides(array) is None or array.max() >= cell.TICK for array in variables)


def _halved(step: Function, fold: Reduction, values: Cells) -> Cells:
    """Splits at powers of two, so that whole vectors meet until one is left."""
    while (count := values.shape[-1]) > 1:
        half = 1 << (count - 1).bit_length() - 1
        pairs = _map(step, fold.template, [values[..., : count - half], values[..., half:]], fold.truth)
        values = np.concatenate([pairs, values[..., count - half : half]], axis=-1)
    return values[..., 0]


def _accumulated(step: Function, fold: Reduction, term: Expression, arrays: Sequence[Cells]) -> Cells:
    placed = [_in_one_place(step, array) for array in arrays]
    order = _memory_order([array[..., 0] for array in placed])
    result = step.buffer(placed[0].transpose(*order, -1).shape[:-1], truth=fold.truth)
    step.statements.append(Map((result,), (np.broadcast_to(cell.constant(fold.start), result.shape),), COPY))
    # The folded axis runs just outside the innermost one, which stays free to be vectorised.
    operands = [array.transpose(*order[:-1], -1, *order[-1:]) for array in placed]
    running = np.broadcast_to(np.expand_dims(result, max(result.ndim - 1, 0)), operands[0].shape)
    template = substitute(fold.template, [A, substitute(term, [B, C, D])])
    step.statements.append(Map((running,), (running, *operands), template, accumulates=True))
    return result.transpose([order.index(axis) for axis in range(len(order))])


def _in_one_place(step: Function, array: Cells) -> Cells:
    """A loop reads each operand from one buffer or one table."""
    return array if array.size == 1 or cell.is_fixed(array) or step.place(array) else step.strided(array)


def _memory_order(arrays: Sequence[Cells]) -> list[int]:
    if arrays[0].ndim < 2:
        return list(range(arrays[0].ndim))
    variables = [array for array in arrays if not cell.is_fixed(array)] or arrays
    return cell.memory_order(max(variables, key=lambda array: cell.without_repeats(array).size))
