"""Operators that pick values. A fixed index becomes a Gather, and one from the data a sum of matches."""

import numpy as np

from edgethermo_export.onnx_import.control import stack
from edgethermo_export.onnx_import.elementwise import number, total, whole
from edgethermo_export.onnx_import.tracing import Call, NotStatic, Rule, Value

MAX_PROBED = 20_000
"""The most values that a Resize may read."""


def matches(index: Value, size: int) -> Value:
    """One-hot, on a new last axis. A negative index counts from the end."""
    g, column = index.graph, index.reshape(*index.shape, 1)
    return number(g.Equal(g.Where(g.Less(column, 0), column + size, column), np.arange(size)))


def gather(data: Value, index: Value, axis: int) -> Value:
    g, axis = data.graph, axis % len(data.shape)
    if not index.name:
        return g.Gather(data, index, axis=axis)
    size, before, after = data.shape[axis], data.shape[:axis], data.shape[axis + 1 :]
    chosen = matches(index.reshape(-1), size)
    picked = chosen @ number(data).moved(axis, 0).reshape(size, -1)
    # An index out of range is an error in ONNX, so it gives no answer.
    picked = g.Where(g.Greater(total(chosen), 0), picked, np.nan)
    return picked.reshape(-1, *before, *after).moved(0, axis).reshape(*before, *index.shape, *after)


def _gather_elements(op: Call) -> Value:
    if not op[1].name:
        return _rearranged(op, 0)
    axis = op.get("axis", 0)
    data, index = (
        op[0][tuple(slice(None if a == axis % len(op[0].shape) else n) for a, n in enumerate(op[1].shape))],
        op[1],
    )
    data, index = data.moved(axis, -1), index.moved(axis, -1)
    picked = total(matches(index, data.shape[-1]) * data.reshape(*data.shape[:-1], 1, -1))
    return picked.reshape(*index.shape).moved(-1, axis)


def _rearranged(op: Call, *data: int) -> Value:
    """For an operator that only moves the inputs at `data`: running it on their positions shows where to."""
    if op.get("reduction", "none") != "none":
        raise NotStatic(f"the operator {op.node.op_type} with a reduction")
    inputs, start = [None if at in data else op.fixed(at) for at in range(len(op.inputs))], 1
    for at in data:
        inputs[at] = np.arange(start, start + op[at].example.size, dtype=np.float32).reshape(op[at].shape)
        start += op[at].example.size
    (places,) = op.graph.run(op.node, inputs)
    values = op.graph.Concat([0], *(number(op[at]).reshape(-1) for at in data), axis=0)
    picked = op.graph.Gather(values, places.astype(np.int64))
    return op.graph.Greater(picked, 0) if op[0].example.dtype == bool else picked


def _resize(op: Call) -> Value:
    """Each result is a weighted sum of a few inputs, and running it on one input at a time shows which."""
    x, others = op[0], [op.fixed(at) for at in range(1, len(op.inputs))]
    if x.example.size > MAX_PROBED:
        raise NotStatic(f"a Resize of over {MAX_PROBED:,} values")

    def response(values: np.ndarray) -> np.ndarray:
        return np.asarray(op.graph.run(op.node, [values.reshape(x.shape), *others], min(op.opset, 22))[0])

    offset = response(np.zeros(x.example.size, np.float32))
    taps: list[list[tuple[int, float]]] = [[] for _ in range(offset.size)]
    for at in range(x.example.size):
        weights = (response(np.eye(1, x.example.size, at, np.float32)) - offset).ravel()
        for place in np.flatnonzero(weights):
            taps[place].append((at, weights[place]))
    terms = []
    for tap in range(max(map(len, taps))):
        places, factors = np.array([own[tap] if tap < len(own) else (0, 0) for own in taps]).T
        picked = op.graph.Gather(x.reshape(-1), places.astype(np.int64).reshape(offset.shape))
        terms.append(picked if (factors == 1).all() else picked * factors.reshape(offset.shape))
    return op.graph.Sum(*terms, *[offset] * bool(offset.any()))


def _largest(x: Value, last: bool = False) -> tuple[Value, Value]:
    """Along the last axis, which stays: the largest value and its place."""
    g, places = x.graph, np.arange(x.shape[-1])
    value = g.ReduceMax(x, axes=[-1])
    found = g.Where(g.Equal(x, value), places if last else -places, -len(places))
    return value, g.Abs(g.ReduceMax(found, axes=[-1]))


def _arg(op: Call) -> Value:
    x, axis = op[0].moved(op.get("axis", 0), -1), op.get("axis", 0)
    _, place = _largest(x if op.node.op_type == "ArgMax" else op.graph.Neg(x), op.get("select_last_index"))
    return whole(place.moved(-1, axis) if op.get("keepdims", 1) else place.reshape(*place.shape[:-1]))


def _top(op: Call) -> list[Value]:
    g, axis, sign = op.graph, op.get("axis", -1), 1 if op.get("largest", 1) else -1
    left, found = op[0].moved(axis, -1) * sign, []
    for _ in range(op.fixed(1).item()):
        value, place = _largest(left)
        found.append((value[..., 0] * sign, place[..., 0]))
        left = g.Where(g.Equal(place, np.arange(left.shape[-1])), -np.inf, left)
    values, places = (stack(part, -1).moved(-1, axis) for part in zip(*found, strict=True))
    return [values, whole(places)]


def _one_hot(op: Call) -> Value:
    (off, on), chosen = op.fixed(2), matches(op[0], int(op.fixed(1).item()))
    return op.graph.Where(op.graph.Greater(chosen, 0), on, off).moved(-1, op.get("axis", -1))


def _pad(op: Call) -> Value | list[Value]:
    """A negative width may cut more than there is, and so comes after the padding."""
    if op[1].name or op.get("mode", "constant") != "constant" or (op.fixed(1) >= 0).all():
        return op.unchanged()
    padded, cuts = (
        op.graph.Pad(op[0], op.fixed(1).clip(min=0), op[2]),
        (-op.fixed(1)).clip(min=0).reshape(2, -1),
    )
    return padded[
        tuple(slice(start, size - end) for size, start, end in zip(padded.shape, *cuts, strict=True))
    ]


def _shape(op: Call) -> Value:
    return op.graph.constant(np.array(op[0].shape, np.int64)[op.get("start") : op.get("end")])


RULES: dict[str, Rule] = {
    "ArgMax": _arg,
    "ArgMin": _arg,
    "Gather": lambda op: gather(op[0], op[1], op.get("axis", 0)),
    "GatherElements": _gather_elements,
    "OneHot": _one_hot,
    "Pad": _pad,
    "Resize": _resize,
    "ScatterElements": lambda op: _rearranged(op, 0, 2),
    "ScatterND": lambda op: _rearranged(op, 0, 2),
    "Shape": _shape,
    "Size": lambda op: op.graph.constant(np.int64(op[0].example.size)),
    "TopK": _top,
    **dict.fromkeys(
        ["DepthToSpace", "GatherND", "ReverseSequence", "SpaceToDepth", "Trilu"],
        lambda op: _rearranged(op, 0),
    ),
}
