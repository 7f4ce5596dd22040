"""Products with constant weights, packed in the order that the kernel reads them."""

from math import ceil

import numpy as np

from edgethermo_export.backends.native import cells as cell
from edgethermo_export.backends.native.cells import Cells
from edgethermo_export.backends.native.function import Function
from edgethermo_export.backends.native.options import Options
from edgethermo_export.backends.native.streaming import shared
from edgethermo_export.backends.native.text import c_fields
from edgethermo_export.program import Floats
from edgethermo_runtime.errors import BadInput

PARAMETERS = "float *restrict out, const float *restrict in"
# Two multiply-adds start in each cycle and take four, so a tile needs eight sums to keep the core busy.
SUMS_IN_FLIGHT = 8
MAX_TILE_VECTORS = 8


def dense(step: Function, rows: Cells, weights: Floats, bias: Floats | None = None) -> Cells:
    """`rows @ weights + bias`, for `rows` of any rank and `weights` of rank 2."""
    depth, width = weights.shape
    offset = np.zeros(width, np.float32) if bias is None else bias
    if cell.is_constant(rows):
        return cell.constant(cell.values_of(rows) @ weights + offset)

    def compute(array: Cells) -> Cells:
        narrow = 2 * width <= step.options.lanes <= depth
        product = _dots if narrow else _tiles
        return product(step, array.reshape(-1, depth), weights, offset).reshape(*array.shape[:-1], width)

    return shared(step, compute, rows, axes=rows.ndim - 1)


def _dots(step: Function, rows: Cells, weights: Floats, bias: Floats) -> Cells:
    """Too few columns to fill a vector, so vectors run along the depth."""
    rows = step.contiguous(rows)
    result = step.buffer((len(rows), len(bias)))
    tables = f"{step.table('weights', weights.T)}, {step.table('bias', bias)}"
    kernel = step.define(
        "dots", PARAMETERS, f"et_dots(out, in, {tables}, {len(rows)}, {len(weights)}, {len(bias)});"
    )
    step.emit(f"{kernel}({step.pointer(result)}, {step.pointer(rows)});", result)
    return result


def _tiles(step: Function, rows: Cells, weights: Floats, bias: Floats) -> Cells:
    rows = step.strided(rows)
    row_stride, column_stride = cell.strides(rows) or ()
    depth, width = weights.shape
    tile_rows, tile_vectors = _tile(len(rows), width, step.options)
    panel = tile_vectors * step.options.lanes
    padding = -width % panel
    packed = np.pad(weights, ((0, 0), (0, padding))).reshape(depth, -1, panel).swapaxes(0, 1)
    half = step.options.float16 and step.in_net
    layer = {
        "weights": step.table("weights", _half(packed) if half else packed),
        "bias": step.table("bias", np.pad(bias, (0, padding))),
        "half": int(half),
        "rows": len(rows),
        "depth": depth,
        "width": width + padding,
        "row_stride": row_stride,
        "column_stride": column_stride,
        "tile_rows": tile_rows,
        "tile_vectors": tile_vectors,
    }
    kernel = step.define("dense", PARAMETERS, f"et_dense(out, in, (et_layer){c_fields(layer)});")
    result = step.buffer((len(rows), width + padding))
    step.emit(f"{kernel}({step.pointer(result)}, {step.pointer(rows)});", result)
    return result[:, :width]


def _tile(rows: int, width: int, options: Options) -> tuple[int, int]:
    """The rows and vectors of sums to hold in registers, by a count of multiply-adds and loads."""

    def cost(tile: tuple[int, int]) -> tuple[int, int]:
        height, vectors = tile
        heights = [height] * (rows // height) + [rows % height] * (rows % height > 0)
        panels = ceil(width / (vectors * options.lanes))
        loads = sum(h + 2 * vectors for h in heights)
        return panels * sum(max(h * vectors, h + vectors, SUMS_IN_FLIGHT) for h in heights), panels * loads

    fitting = [
        (height, vectors)
        for height in range(1, min(rows, options.registers) + 1)
        for vectors in range(1, MAX_TILE_VECTORS + 1)
        if height * vectors + (vectors if height > 1 else 0) + 1 <= min(options.registers, 32)
    ]
    return min(fitting, key=lambda tile: cost(tile)[0] + cost(tile)[1] / 4)


def _half(weights: Floats) -> np.typing.NDArray[np.int16]:
    limits = np.finfo(np.float16)
    if (abs(weights) > limits.max).any():
        raise BadInput("A weight is too large for float16. Export with float32 weights.")
    # The kernel widens with integer shifts, and a subnormal would be slow or lost there.
    return np.where(abs(weights) < limits.smallest_normal, 0, weights).astype(np.float16).view(np.int16)
