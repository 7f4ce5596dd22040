"""Rounds the nets' weights to values that take less room.

The program goes on holding float32, so the reference and every back end compute the same rounded model.
The native back end sees that a matrix fits a narrower form, and stores it so.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from edgethermo_export.program import Floats
from edgethermo_runtime.errors import BadInput

Form = Literal["float16", "int8"]

# With fewer inputs than this, a column's scale takes as much room as its bytes save.
MIN_DEPTH = 5


def as_bytes(weights: Floats, axis: int) -> tuple[NDArray[np.int8], Floats]:
    """Steps, and the scale of each slice along `axis`. A scale has 16 bits, so their products are exact."""
    others = tuple(other for other in range(weights.ndim) if other != axis % weights.ndim)
    fraction, exponent = np.frexp(abs(weights).max(axis=others, keepdims=True) / 127)
    scales = np.ldexp(np.round(fraction * 2**16), exponent - 16).astype(np.float32)
    scales[~(scales > np.finfo(np.float32).tiny)] = 1
    with np.errstate(invalid="ignore"):
        return np.round(weights / scales).astype(np.int8), scales


def as_halves(weights: Floats) -> NDArray[np.float16]:
    """The kernel widens with integer shifts, where a subnormal would be slow or lost, so those become 0."""
    with np.errstate(over="ignore"):
        return np.where(abs(weights) < np.finfo(np.float16).smallest_normal, 0, weights).astype(np.float16)


def rounded_net(net: onnx.ModelProto, form: Form) -> onnx.ModelProto:
    copy = onnx.load_from_string(net.SerializeToString())
    axes = dict(pair for node in copy.graph.node for pair in _matrices(node))
    for tensor in copy.graph.initializer:
        if tensor.name in axes and tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) > 1:
            weights, axis = numpy_helper.to_array(tensor), axes[tensor.name]
            tensor.ClearField("float_data")
            tensor.raw_data = _rounded_matrix(weights, axis, form).astype("<f4").tobytes()
    return copy


def _rounded_matrix(weights: Floats, axis: int, form: Form) -> Floats:
    if form == "float16":
        if not np.isfinite(halves := as_halves(weights)).all():
            raise BadInput("A weight is too large for float16. Export with float32 weights.")
        return halves.astype(np.float32)
    if weights.ndim == 3 and axis == 1:
        # Each direction of a recurrence has matrices of its own.
        return np.stack([_rounded_matrix(matrix, 0, form) for matrix in weights])
    steps, scales = as_bytes(weights, axis)
    return steps * scales if weights.size >= MIN_DEPTH * scales.size else weights


def _matrices(node: onnx.NodeProto) -> Iterator[tuple[str, int]]:
    """The inputs of a node that may be matrices of weights, each with the axis of its outputs."""
    match node.op_type:
        case "Conv":
            yield node.input[1], 0
        case "MatMul":
            yield from ((node.input[0], -2), (node.input[1], -1))
        case "Gemm":
            yield node.input[1], 1 - any(a.name == "transB" and a.i for a in node.attribute)
        case "LSTM" | "GRU" | "RNN":
            yield from ((node.input[1], 1), (node.input[2], 1))
