"""Casts, whole-number arithmetic, and the element-wise operators and reductions that others can spell."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np
from onnx import TensorProto, helper

from edgethermo_export.onnx_import.tracing import Call, NotStatic, Rule, Value


def number(value: Value) -> Value:
    """A truth value as 0 or 1."""
    return value.graph.Cast(value, to=TensorProto.FLOAT) if value.example.dtype != np.float32 else value


def whole(value: Value) -> Value:
    return replace(value, is_integer=True)


def rounded(x: Value) -> Value:
    """To the nearest whole number, and from a half to the even one."""
    g = x.graph
    below = g.Floor(x)
    is_odd = g.Less(g.Floor(below / 2) * 2, below)
    return below + number(g.Or(g.Greater(x - below, 0.5), g.And(g.Equal(x - below, 0.5), is_odd)))


def _truncated(x: Value) -> Value:
    g = x.graph
    return g.Where(g.Less(x, 0), g.Neg(g.Floor(g.Neg(x))), g.Floor(x))


def _is_whole(value: Value) -> bool:
    return value.is_integer or value.example.dtype.kind in "iub"


def _cast(op: Call) -> Value:
    x, kind = op[0], helper.tensor_dtype_to_np_dtype(op.get("to"))
    if not x.name:
        return op.graph.constant(x.example.astype(kind))
    if kind.kind == "b":
        return op.graph.Cast(x, to=TensorProto.BOOL)
    if kind.kind in "iu":
        return whole(number(x) if _is_whole(x) else _truncated(x))
    if kind not in (np.float32, np.float64):
        raise NotStatic(f"arithmetic in {kind}")
    return replace(number(x), is_integer=False)


def _div(op: Call) -> Value:
    quotient = op.graph.Div(op[0], op[1])
    return whole(_truncated(quotient)) if _is_whole(op[0]) else quotient


def _mod(op: Call) -> Value:
    g, quotient = op.graph, op.graph.Div(op[0], op[1])
    rest = g.Sub(op[0], (_truncated(quotient) if op.get("fmod") else g.Floor(quotient)) * op[1])
    return replace(rest, is_integer=_is_whole(op[0]))


def _is_inf(op: Call) -> Value:
    g, largest = op.graph, np.finfo(np.float32).max
    above = g.Greater(op[0], largest if op.get("detect_positive", 1) else np.inf)
    return g.Or(above, g.Less(op[0], -largest if op.get("detect_negative", 1) else -np.inf))


def _reduction(finish: Callable[[Value], Value]) -> Rule:
    """`finish` reduces the last axis."""

    def rule(op: Call) -> Value:
        x = op[0]
        axes = [axis % len(x.shape) for axis in op.get("axes") or range(len(x.shape))]
        kept = [axis for axis in range(len(x.shape)) if axis not in axes]
        result = finish(x.transpose(*kept, *axes).reshape(*(x.shape[axis] for axis in kept), -1))
        return result.reshape(*x.example.sum(tuple(axes), keepdims=bool(op.get("keepdims", 1))).shape)

    return rule


def total(x: Value, axis: int = -1) -> Value:
    return x.graph.ReduceSum(x, [axis])


def _log_sum_exp(x: Value) -> Value:
    largest = x.graph.ReduceMax(x, axes=[-1])
    return x.graph.Log(total(x.graph.Exp(x - largest))) + largest


def normalised(x: Value, norm: Value) -> Value:
    return x / x.graph.Where(x.graph.Equal(norm, 0), 1, norm)


def _lp_normalisation(op: Call) -> Value:
    g, x, axis = op.graph, op[0], op.get("axis", -1)
    return normalised(x, total(g.Abs(x), axis) if op.get("p", 2) == 1 else g.Sqrt(total(x * x, axis)))


RULES: dict[str, Rule] = {
    "Cast": _cast,
    "Cosh": lambda op: (op.graph.Exp(op[0]) + op.graph.Exp(op.graph.Neg(op[0]))) / 2,
    "Div": _div,
    "IsInf": _is_inf,
    "LpNormalization": _lp_normalisation,
    "Mean": lambda op: op.graph.Sum(*op.inputs) / len(op.inputs),
    "Mod": _mod,
    "ReduceL1": _reduction(lambda x: total(x.graph.Abs(x))),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ReduceProd": _reduction(lambda x: reduce(Value.__mul__, [x[..., at] for at in range(x.shape[-1])])),
    "ReduceSumSquare": _reduction(lambda x: total(x * x)),
    "Round": lambda op: rounded(op[0]),
    "Sign": lambda op: number(op.graph.Greater(op[0], 0)) - number(op.graph.Less(op[0], 0)),
    "Tan": lambda op: op.graph.Sin(op[0]) / op.graph.Cos(op[0]),
    "ThresholdedRelu": lambda op: op.graph.Where(op.graph.Greater(op[0], op.get("alpha", 1.0)), op[0], 0),
    "Xor": lambda op: op.graph.Not(op.graph.Equal(number(op[0]), number(op[1]))),
}
