"""Quantised operators in float32. Weights become plain constants, and activations keep their rounding."""

from typing import Any

import ml_dtypes
import numpy as np
from onnx import helper

from edgethermo_export.onnx_import.elementwise import rounded, whole
from edgethermo_export.onnx_import.tracing import Call, NotStatic, Rule, Value


def _spread(op: Call, at: int, shape: tuple[int, ...], axis: int) -> Any:
    """A scale or zero point, for the whole tensor, along an axis or in blocks, made to broadcast."""
    if op[at] is None:
        return 0
    if op[at].example.size == 1:
        return op[at].reshape() if op[at].name else op[at].example.reshape(())
    if block := op.get("block_size"):
        return op.fixed(at).take(np.arange(shape[axis]) // block, axis)
    given = op.fixed(at)
    return given.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape))) if given.ndim == 1 else given


def _centred(op: Call, at: int, zero: int, axis: int) -> Value:
    return op.graph.Sub(op[at], _spread(op, zero, op[at].shape, axis))


def _real(op: Call, at: int = 0, axis: int = 1) -> Value:
    """The input at `at`, which its scale and its zero point follow."""
    result = _centred(op, at, at + 2, axis) * _spread(op, at + 1, op[at].shape, axis)
    return Value(op.graph, result.example, result.name)


def _quantised(op: Call, x: Value, scale: int, axis: int = 1) -> Value:
    stated = helper.tensor_dtype_to_np_dtype(op.get("output_dtype") or 2)
    kind = stated if op[scale + 1] is None else op.fixed(scale + 1).dtype
    if "int" not in kind.name:
        raise NotStatic(f"the operator {op.node.op_type} to {kind}")
    steps = rounded(x / _spread(op, scale, x.shape, axis)) + _spread(op, scale + 1, x.shape, axis)
    ends = ml_dtypes.iinfo(kind)  # type: ignore[no-untyped-call]
    return whole(op.graph.Clip(steps, ends.min, ends.max))


def _dynamic(op: Call) -> list[Value]:
    g, x = op.graph, op[0]
    low, high = g.Min(g.ReduceMin(x, keepdims=0), 0), g.Max(g.ReduceMax(x, keepdims=0), 0)
    scale = g.Where(g.Equal(low, high), 1, (high - low) / 255)
    zero = rounded(g.Clip(g.Neg(low) / scale, 0, 255))
    return [whole(g.Clip(rounded(x / scale) + zero, 0, 255)), scale, whole(zero)]


def _convolved(op: Call, *inputs: Value) -> Value:
    node = helper.make_node("Conv", [], ["y"])
    node.attribute.extend(op.node.attribute)
    return op.graph.add(node, inputs)[0]


def _linear_conv(op: Call) -> Value:
    bias = [op.graph.Mul(op[8], op.fixed(1) * op.fixed(4))] if op[8] else []
    return _quantised(op, _convolved(op, _real(op), _real(op, 3, 0), *bias), 6)


RULES: dict[str, Rule] = {
    "ConvInteger": lambda op: whole(_convolved(op, _centred(op, 0, 2, 1), _centred(op, 1, 3, 0))),
    "DequantizeLinear": lambda op: _real(op, 0, op.get("axis", 1)),
    "DynamicQuantizeLinear": _dynamic,
    "MatMulInteger": lambda op: whole(_centred(op, 0, 2, -2) @ _centred(op, 1, 3, -1)),
    "QLinearConv": _linear_conv,
    "QLinearMatMul": lambda op: _quantised(op, _real(op, 0, -2) @ _real(op, 3, -1), 6),
    "QuantizeLinear": lambda op: _quantised(op, op[0], 1, op.get("axis", 1)),
}
