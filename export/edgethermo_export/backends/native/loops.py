"""Element-wise formulas and reductions as C loops, laid out so that the compiler can vectorise them."""

from collections.abc import Sequence

import numpy as np

from edgethermo_export.backends.native import cells as cell
from edgethermo_export.backends.native.cells import Cells
from edgethermo_export.backends.native.function import Function
from edgethermo_export.backends.native.streaming import shared
from edgethermo_export.backends.native.text import indent


def formula(step: Function, template: str, *operands: Cells, passes_nan: bool = True) -> Cells:
    """Applies a C expression such as "{0} * {1}" to each element, broadcasting the operands."""

    def compute(*arrays: Cells) -> Cells:
        key = (template, arrays[0].shape, *(array.tobytes() for array in arrays))
        if key not in step.computed:
            placed = [_placed(step, array) for array in arrays]
            order = _memory_order(placed)
            result = step.buffer(placed[0].transpose(order).shape)
            _nest(step, template, result, [array.transpose(order) for array in placed])
            step.computed[key] = result.transpose(np.argsort(order))
        return step.computed[key]

    arrays = np.broadcast_arrays(*operands)
    return shared(step, compute, *arrays, axes=arrays[0].ndim if passes_nan or step.in_net else 0)


def mapped(step: Function, kernel: str, operand: Cells) -> Cells:
    """Applies a kernel that works on whole arrays."""

    def compute(array: Cells) -> Cells:
        order = _memory_order([array])
        source = step.contiguous(array.transpose(order))
        result = step.buffer(source.shape)
        step.emit(f"{kernel}({step.pointer(result)}, {step.pointer(source)}, {source.size});", result)
        return result.transpose(np.argsort(order))

    return shared(step, compute, operand, axes=operand.ndim)


def reduction(step: Function, combine: str, term: str, *operands: Cells) -> Cells:
    """Folds `term` of the operands along their last axis with `combine`, such as "{0} + {1}"."""

    def compute(*arrays: Cells) -> Cells:
        placed = [_placed(step, array) for array in arrays]
        order = _memory_order([array[..., 0] for array in placed])
        placed = [array.transpose(*order, -1) for array in placed]
        result = step.buffer(placed[0].shape[:-1])
        _nest(step, term, result, [array[..., 0] for array in placed])
        if placed[0].shape[-1] > 1:
            # The folded axis runs just outside the innermost one, which stays free to be vectorised.
            rest = [np.moveaxis(array[..., 1:], -1, max(result.ndim - 1, 0)) for array in placed]
            running = np.broadcast_to(np.expand_dims(result, max(result.ndim - 1, 0)), rest[0].shape)
            _nest(step, combine.format(f"{{{len(rest)}}}", term), running, [*rest, running])
        return result.transpose(np.argsort(order))

    arrays = np.broadcast_arrays(*operands)
    return shared(step, compute, *arrays, axes=arrays[0].ndim - 1)


def _placed(step: Function, array: Cells) -> Cells:
    """One constant all through becomes a literal, and anything else lies evenly spaced in memory."""
    return array if array.flat[0] < 0 and (array == array.flat[0]).all() else step.strided(array)


def _memory_order(arrays: Sequence[Cells]) -> list[int]:
    return cell.memory_order(max(arrays, key=lambda array: cell.without_repeats(array).size))


def _nest(step: Function, template: str, result: Cells, operands: Sequence[Cells]) -> None:
    arrays = [result, *operands]
    spacing = np.array([cell.strides(array) or (0,) * result.ndim for array in arrays], np.int64)
    loops: list[tuple[int, Cells]] = []
    for length, steps in zip(result.shape, spacing.T, strict=True):
        if length > 1 and loops and (loops[-1][1] == steps * length).all():
            loops[-1] = (loops[-1][0] * length, steps)
        elif length > 1:
            loops.append((length, steps))
    counters = "ijklmnpq"[: len(loops)]

    def access(i: int) -> str:
        terms = [(int(steps[i]), counter) for (_, steps), counter in zip(loops, counters, strict=True)]
        index = " + ".join(counter if n == 1 else f"{n} * {counter}" for n, counter in terms if n)
        text = step.element(arrays[i], index)
        return f"({text})" if text.startswith("-") else text

    text = f"{access(0)} = {template.format(*map(access, range(1, len(arrays))))};"
    for (length, _), counter in reversed(list(zip(loops, counters, strict=True))):
        text = f"for (int {counter} = 0; {counter} < {length}; {counter}++)\n{indent(text)}"
    step.emit(text, result)
