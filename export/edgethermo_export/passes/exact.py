"""Functions that back ends round differently, written with operations that IEEE 754 fixes to the bit.

Whatever feeds a rounding to integers needs them, since one bit there can move the result by a whole step.
"""

import math
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from edgethermo_export.onnx_import.tracing import Call, NotStatic, Rule, Value

Number = TypeVar("Number", bound=Any)

# edgethermo_nets.h has the same numbers.
TANH_LIMIT, SIGMOID_LIMIT = 5.0, 10.0
# Up to this depth a product is a chain of sums, which needs no memory between them.
MAX_CHAIN = 8


def tanh_within_limit(x: Number) -> Any:
    """A minimax ratio of polynomials, within 5e-5."""
    square = x * x
    return (
        x
        * ((square + 155.28436) * square + 1526.1584)
        / ((square * 19.29577 + 663.2586) * square + 1526.4476)
    )


def sigmoid_within_limit(x: Number) -> Any:
    square = x * x
    ratio = (
        x
        * ((square + 621.13745) * square + 24418.535)
        / ((square * 77.18308 + 10612.138) * square + 97692.65)
    )
    return ratio + 0.5


def tanh(x: Value) -> Any:
    return tanh_within_limit(_clipped(x, -TANH_LIMIT, TANH_LIMIT))


def sigmoid(x: Value) -> Any:
    return sigmoid_within_limit(_clipped(x, -SIGMOID_LIMIT, SIGMOID_LIMIT))


@cache
def tanh_table() -> NDArray[np.uint16]:
    """2^15 tanh at each 32nd up to 6. Half of the smallest step is added, since the input is rounded down."""
    return np.asarray(np.round(2**15 * np.tanh(np.arange(6 * 32 + 1) / 32 + 2**-14)), np.uint16)


def integer_tanh(x: Value) -> Value:
    """That table, interpolated in 256 steps, within 2e-4. Every value on the way is a whole number."""
    graph, table = x.graph, tanh_table().astype(np.float32)
    steps = graph.Floor(graph.Min(graph.Abs(x) * 2**13, 6 * 2**13 - 1))
    row = graph.Floor(steps / 256)
    at = graph.Cast(graph.Where(graph.IsNaN(x), 0, row), to=TensorProto.INT64)
    size = graph.Gather(table * 256, at) + graph.Gather(np.diff(table), at) * (steps - row * 256)
    return graph.Where(graph.Less(x, 0), graph.Neg(size), size) * 2**-23


def product(left: Value, right: Value) -> Value:
    if min(len(left.shape), len(right.shape)) < 2:
        raise NotStatic("a product with a vector")
    if (depth := left.shape[-1]) > MAX_CHAIN:
        return _total(left[..., None] * right[..., None, :, :], -2)[..., 0, :]
    first, *others = (left[..., k, None] * right[..., None, k, :] for k in range(depth))
    return sum(others, first)


def _clipped(x: Value, low: float, high: float) -> Value:
    return x.graph.Min(x.graph.Max(x, low), high)


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    """The lowest power comes first."""
    result = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        result = (result + coefficient) * x
    return result + coefficients[0]


def _exp(x: Value) -> Value:
    """The 128th power of e^(x / 128). Below 1e-26 it stays there, which keeps subnormal numbers out."""
    result = _polynomial(_clipped(x, -60, 90), [1 / (128**n * math.factorial(n)) for n in range(6)])
    for _ in range(7):
        result = result * result
    return result


def _wave(x: Value, quarters: int) -> Value:
    """sin(x + quarters * pi / 2), from the Taylor series at the nearest zero. For |x| < 10^4."""
    zeros = x.graph.Floor(x * (1 / math.pi) + (quarters + 1) / 2)
    turns = zeros - quarters / 2
    rest = x - turns * 3.140625 - turns * 9.6765359e-4
    series = _polynomial(rest * rest, [(-1) ** n / math.factorial(2 * n + 1) for n in range(6)])
    return rest * series * (x.graph.Floor(zeros * 0.5) * 4 - zeros * 2 + 1)


def _total(x: Value, axis: int) -> Value:
    """The sum along an axis, which stays with length 1."""
    before = (slice(None),) * (axis % len(x.shape))
    if (count := x.shape[axis]) <= MAX_CHAIN:
        first, *others = (x[(*before, [n])] for n in range(count))
        return sum(others, first)
    half = count // 2
    pairs = _total(x[(*before, slice(half))] + x[(*before, slice(half, 2 * half))], axis)
    return pairs + x[(*before, [-1])] if count % 2 else pairs


def _softmax(op: Call) -> Value:
    axis = op.get("axis", -1)
    powers = _exp(op[0] - op.graph.ReduceMax(op[0], axes=[axis]))
    return powers / _total(powers, axis)


def _reduced(op: Call) -> Value:
    result: Value = op[0]
    shape = op.unchanged()[0].shape
    for axis in np.ravel(op.fixed(1, op.get("axes", []))).tolist() or range(len(result.shape)):
        result = _total(result, axis) if math.prod(shape) < result.example.size else result
    if op.node.op_type == "ReduceMean":
        result = result / (op[0].example.size / result.example.size)
    return result.reshape(*shape)


def _batch_normalisation(op: Call) -> Any:
    gain = op.fixed(1) / np.sqrt(op.fixed(4) + op.get("epsilon", 1e-5))
    shape = (-1, *[1] * (len(op[0].shape) - 2))
    return (op[0] - op[3].reshape(*shape)) * op.graph.parameter(gain.reshape(shape)) + op[2].reshape(*shape)


WAVES: dict[str, Rule] = {"Cos": lambda op: _wave(op[0], 1), "Sin": lambda op: _wave(op[0], 0)}
RULES: dict[str, Rule] = WAVES | {
    "BatchNormalization": _batch_normalisation,
    "Elu": lambda op: op.graph.Where(
        op.graph.Less(op[0], 0), (_exp(op[0]) - 1) * op.get("alpha", 1.0), op[0]
    ),
    "Erf": lambda op: tanh(op[0] * (op[0] * op[0] * 0.1012 + 1.1284)),
    "Exp": lambda op: _exp(op[0]),
    "ReduceMean": _reduced,
    "ReduceSum": _reduced,
    "Sigmoid": lambda op: sigmoid(op[0]),
    "Softmax": _softmax,
    "Tanh": lambda op: tanh(op[0]),
}
