"""Products with fixed weights, packed in the order that the kernel reads them."""

from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgethermo_export.backends.native.ir import cells as cell
from edgethermo_export.backends.native.ir.cells import Cells
from edgethermo_export.backends.native.ir.function import Function
from edgethermo_export.backends.native.ir.loops import Argument, Buffer, Kernel, Struct
from edgethermo_export.backends.native.lower.streaming import shared
from edgethermo_export.backends.native.options import Options
from edgethermo_export.passes.integers import activation_limit
from edgethermo_export.passes.weights import MIN_DEPTH, as_bytes, as_halves
from edgethermo_export.program import Floats

# Two multiply-adds start in each cycle and take four, so a tile needs eight sums to keep the core busy.
CONCURRENT_SUMS = 8
MAX_TILE_VECTORS = 8
# A microcontroller loads up to this many weights with one instruction, into registers that are set aside.
WEIGHTS_AT_ONCE = 7
ZERO = cell.constant(0)


def dense(step: Function, rows: Cells, weights: Cells, bias: Cells | None = None) -> Cells:
    """`rows @ weights + bias`, for `rows` of any rank and `weights` of rank 2."""
    depth, width = weights.shape
    offset = np.full(width, ZERO) if bias is None else bias
    # A recurrence starts from zeros. What a net makes of weights that are not finite is unspecified.
    if step.in_net and (rows == ZERO).all():
        return np.broadcast_to(offset, (*rows.shape[:-1], width))
    if cell.is_fixed(rows) and not step.in_integers:
        return step.derived(lambda x, matrix, shift: x @ matrix + shift, rows, weights, offset)

    def compute(array: Cells) -> Cells:
        narrow = 2 * width <= step.options.lanes <= depth
        product = _in_integers if step.in_integers else _dots if narrow else _tiles
        return product(step, array.reshape(-1, depth), weights, offset).reshape(*array.shape[:-1], width)

    return shared(step, compute, rows, axes=rows.ndim - 1)


def _kernel(kind: str, *arguments: Argument) -> Kernel:
    return Kernel(kind, ("out",), ("in",), ((f"et_{kind}", ("out", "in", *arguments)),))


def _dots(step: Function, rows: Cells, weights: Cells, bias: Cells) -> Cells:
    """Too few columns to fill a vector, so vectors run along the depth."""
    rows = step.contiguous(rows)
    result = step.buffer((len(rows), len(bias)))
    tables = step.table_of("weights", weights.T), step.table_of("bias", bias)
    kernel = _kernel("dots", *tables, len(rows), len(weights), len(bias))
    step.call(kernel, [result], [rows])
    return result


def _tiles(step: Function, rows: Cells, weights: Cells, bias: Cells) -> Cells:
    rows = step.strided(rows)
    row_stride, column_stride = step.strides(rows) or ()
    depth, width = weights.shape
    form, stored, scales = _narrowest(step.values(weights), step.rounded_to)
    tile_rows, tile_vectors = _tile(len(rows), width, step.options, widening=form != "ET_FLOAT32")
    panel = tile_vectors * step.options.lanes
    padding = -width % panel

    def packed(matrix: NDArray[Any], filling: Any = 0) -> NDArray[Any]:
        filled = np.pad(matrix, ((0, 0), (0, padding)), constant_values=filling)
        return filled.reshape(depth, -1, panel).swapaxes(0, 1)

    layer: dict[str, Argument] = {
        "weights": step.table("weights", packed(stored), packed(weights, ZERO)),
        "form": form,
        "scales": None if scales is None else _scales(step, scales, weights, padding),
        "bias": _bias(step, bias, padding),
        "rows": len(rows),
        "depth": depth,
        "width": width + padding,
        "row_stride": row_stride,
        "column_stride": column_stride,
        "tile_rows": tile_rows,
        "tile_vectors": tile_vectors,
    }
    kernel = _kernel("dense", Struct.of("et_layer", layer))
    result = step.buffer((len(rows), width + padding))
    step.call(kernel, [result], [rows])
    return result[:, :width]


def _in_integers(step: Function, rows: Cells, weights: Cells, bias: Cells) -> Cells:
    rows, (depth, width), options = by_row(step, rows), weights.shape, step.options
    if options.small_core:
        # Helium adds eight products to a sum at once. A Cortex-M0+ has registers for one row alone.
        run, panel = 8 if options.lanes > 1 else 1, 2
        tile_rows = 1 if options.lanes == 1 and options.registers <= 8 else min(len(rows), 3)
    else:
        tile_rows, vectors = _tile(len(rows), width, options, widening=True)
        run, panel = 1 + options.pairs, vectors * options.lanes
    steps, scales = as_bytes(step.values(weights), axis=1)
    span, padding = depth + -depth % max(run, 2), -width % panel

    def packed(matrix: NDArray[Any], filling: Any = 0) -> NDArray[Any]:
        filled = np.pad(matrix, ((0, span - depth), (0, padding)), constant_values=filling)
        return filled.reshape(span // run, run, -1, panel).transpose(2, 0, 3, 1)

    layer: dict[str, Argument] = {
        "weights": step.table("weights", packed(steps), packed(weights, ZERO)),
        "scales": _scales(step, scales, weights, padding),
        "bias": _bias(step, bias, padding),
        "rows": len(rows),
        "depth": depth,
        "width": width + padding,
        "row_stride": (step.strides(rows) or (0,))[0],
        "run": run,
        "span": span,
        "limit": activation_limit(depth),
        "tile_rows": tile_rows,
        "panel": panel,
    }
    call = "et_integer_dense", ("out", "work", "in", Struct.of("et_integer_layer", layer))
    result, work = (
        step.buffer((len(rows), width + padding)),
        step.buffer((len(rows) * (1 + span // 2) + span,)),
    )
    step.call(Kernel("dense", ("out", "work"), ("in",), (call,)), [result, work], [rows])
    return result[:, :width]


def _scales(step: Function, scales: Floats, weights: Cells, padding: int) -> Buffer:
    source = np.pad(weights, ((0, 0), (0, padding)), constant_values=ZERO)
    return step.table("scales", np.pad(scales.ravel(), (0, padding)), source)


def _bias(step: Function, bias: Cells, padding: int) -> Buffer | None:
    if (bias == ZERO).all():
        return None
    return step.table_of("bias", np.pad(bias, (0, padding), constant_values=ZERO))


def by_row(step: Function, matrix: Cells) -> Cells:
    """The same values, with each row contiguous and the rows evenly spaced."""
    steps = step.strides(matrix)
    return matrix if steps and (steps[1] == 1 or matrix.shape[1] == 1) else step.contiguous(matrix)


def _narrowest(weights: Floats, form: str | None) -> tuple[str, NDArray[Any], Floats | None]:
    """That form, if the weights were rounded to it: its C name, its values and each column's scale."""
    if form == "int8" and len(weights) >= MIN_DEPTH:
        steps, scales = as_bytes(weights, axis=1)
        if np.array_equal(steps * scales, weights):
            return "ET_INT8", steps, scales.ravel()
    if form == "float16" and np.array_equal(halves := as_halves(weights), weights):
        return "ET_FLOAT16", halves.view(np.int16), None
    return "ET_FLOAT32", weights, None


def _tile(rows: int, width: int, options: Options, widening: bool) -> tuple[int, int]:
    """The rows and vectors of sums to hold in registers, by a count of multiply-adds and loads."""
    scalar, per_weight = options.lanes == 1, 3 if widening else 1
    at_once = scalar and options.registers > 16 and not widening

    def cost(height: int, vectors: int) -> float:
        if options.small_core:
            return height * vectors + height + (1 if at_once else per_weight * vectors) + 1
        busy = max(height * vectors + (per_weight - 1) * vectors, height + vectors, CONCURRENT_SUMS)
        return busy + (height + 2 * vectors) / 4

    def total(tile: tuple[int, int]) -> float:
        height, vectors = tile
        heights = [height] * (rows // height) + [rows % height] * (rows % height > 0)
        return ceil(width / (vectors * options.lanes)) * sum(cost(h, vectors) for h in heights)

    def fits(height: int, vectors: int) -> bool:
        # Helium, which has eight registers, takes a product's scalar from the core's.
        weights, scalars = WEIGHTS_AT_ONCE if at_once else vectors * (height > 1), options.registers > 8
        products = 2 * options.slow_fma
        others = max(weights + scalars, 1) + widening + products
        return height * vectors + others <= min(options.registers, 32)

    widths = range(1, 1 + (WEIGHTS_AT_ONCE if scalar else MAX_TILE_VECTORS))
    # Beside a single vector of narrow weights, the loads of the rows would set the pace.
    tallest = options.registers // 3 if widening and not options.small_core else options.registers
    heights = range(1, 1 + min(rows, tallest))
    return min(((h, v) for h in heights for v in widths if fits(h, v)), key=total)
