"""Einsum, CumSum, ConvTranspose, and recurrences that are not of the usual form."""

import math
from dataclasses import replace
from string import ascii_uppercase

import numpy as np
from onnx import helper

from edgethermo_export.onnx_import.control import stack
from edgethermo_export.onnx_import.tracing import Call, NotStatic, Rule, Value

_USUAL = {"LSTM": [b"Sigmoid", b"Tanh", b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"], "RNN": [b"Tanh"]}
_PARAMETERS = {
    "LeakyRelu": ["alpha"], "Elu": ["alpha"], "HardSigmoid": ["alpha", "beta"], "Affine": ["alpha", "beta"],
    "ScaledTanh": ["alpha", "beta"], "ThresholdedRelu": ["alpha"],
}  # fmt: skip


def _einsum(op: Call) -> Value:
    equation = op.get("equation").replace(" ", "")
    given, arrow, wanted = equation.partition("->")
    spare = "".join(letter for letter in ascii_uppercase if letter not in equation)
    extra = [
        len(x.shape) - len(term.replace("...", ""))
        for term, x in zip(given.split(","), op.inputs, strict=True)
    ]
    batch = spare[: max(extra)]
    terms = [t.replace("...", batch[len(batch) - n :]) for t, n in zip(given.split(","), extra, strict=True)]
    once = sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1)
    wanted = wanted.replace("...", batch) if arrow else batch + "".join(once)

    def alone(x: Value, term: str, needed: str) -> tuple[Value, str]:
        """With its diagonals taken, and summed over the axes that nothing else needs."""
        distinct = "".join(dict.fromkeys(term))
        if distinct != term:
            places = np.einsum(f"{term}->{distinct}", np.arange(x.example.size).reshape(x.shape))
            x = op.graph.Gather(x.reshape(-1), places)
        summed = [at for at, letter in enumerate(distinct) if letter not in needed]
        kept = "".join(letter for letter in distinct if letter in needed)
        return op.graph.ReduceSum(x, summed, keepdims=0) if summed else x, kept

    result, own = alone(op[0], terms[0], "".join([wanted, *terms[1:]]))
    for at in range(1, len(terms)):
        later = "".join([wanted, *terms[at + 1 :]])
        other, theirs = alone(op[at], terms[at], own + later)
        shared, inner = ([c for c in own if c in theirs and (c in later) == kept] for kept in (True, False))
        rows, columns = [c for c in own if c not in theirs], [c for c in theirs if c not in own]
        left = result.transpose(*map(own.index, shared + rows + inner))
        right = other.transpose(*map(theirs.index, shared + inner + columns))
        first, depth = len(shared), math.prod(left.shape[len(shared + rows) :])
        product = left.reshape(*left.shape[:first], -1, depth) @ right.reshape(
            *right.shape[:first], depth, -1
        )
        sizes = (*left.shape[first : first + len(rows)], *right.shape[first + len(inner) :])
        result, own = product.reshape(*product.shape[:first], *sizes), "".join(shared + rows + columns)
    return result.transpose(*map(own.index, wanted))


def _cumulative_sum(op: Call) -> Value:
    axis = op.fixed(1).item()
    sums = np.triu(np.ones((op[0].shape[axis],) * 2), op.get("exclusive", 0))
    return (op[0].moved(axis, -1) @ (sums.T if op.get("reverse") else sums)).moved(-1, axis)  # type: ignore[no-any-return]


def _conv_transpose(op: Call) -> Value:
    """A convolution with the mirrored kernel, over the input spread out with zeros."""
    g, x, weights, groups = op.graph, op[0], op.fixed(1), op.get("group", 1)
    rank, kernel = weights.ndim - 2, np.array(weights.shape[2:])
    strides, dilations = (np.array(op.get(name, [1] * rank)) for name in ("strides", "dilations"))
    reach, spread = (kernel - 1) * dilations, (np.array(x.shape[2:]) - 1) * strides + 1
    sizes = np.array(g.run(op.node, [x.example, weights])[0].shape[2:])
    start = np.array(op.get("pads", [0] * rank)[:rank])
    if op.get("output_shape") or op.get("auto_pad", "").startswith("SAME"):
        cut = (spread + reach + op.get("output_padding", 0) - sizes).clip(min=0)
        start = cut // 2 if op.get("auto_pad") == "SAME_UPPER" else cut - cut // 2
    for axis in range(rank):
        places = np.arange(sizes[axis] + reach[axis]) - reach[axis] + start[axis]
        is_real = (places >= 0) & (places < spread[axis]) & (places % strides[axis] == 0)
        padded = g.Pad(x, np.eye(1, 2 * rank + 4, rank + 4 + axis, np.int64)[0])
        x = g.Gather(padded, np.where(is_real, places // strides[axis], x.shape[2 + axis]), axis=2 + axis)
    by_group = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    mirrored = np.flip(by_group.reshape(-1, *by_group.shape[2:]), tuple(range(2, 2 + rank)))
    return g.Conv(x, mirrored, *op.inputs[2:], group=groups, dilations=dilations.tolist())


def _recurrence(op: Call) -> list[Value]:
    """Written out step by step, unless it has the usual form, for which back ends have faster code."""
    g, kind, directions = op.graph, op.node.op_type, op[1].shape[0]
    names = op.get("activations", _USUAL[kind] * directions)
    x = op[0]
    if np.any(op.fixed(4, x.shape[0]) != x.shape[0]):
        raise NotStatic(f"the operator {kind} with sequences of several lengths")
    is_unusual = op.get("clip") or op.get("input_forget") or np.any(op.fixed(7, 0))
    if not is_unusual and names[: directions * len(_USUAL[kind])] == _USUAL[kind] * directions:
        return op.unchanged()
    given = {name: iter(op.get(f"activation_{name}", [])) for name in ("alpha", "beta")}
    functions = [
        (
            name,
            {
                key: value
                for key in _PARAMETERS.get(name, [])
                if (value := next(given[key], None)) is not None
            },
        )
        for name in (name.decode() for name in names)
    ]
    outputs, finals = [], []
    for index in range(directions):
        order = -1 if index or op.get("direction") == "reverse" else 1
        own = functions[index * len(_USUAL[kind]) :]
        zeros = g.constant(np.zeros((x.shape[1], op[2].shape[2]), np.float32))
        state = [op[at][index] if op[at] else zeros for at in ((5, 6) if kind == "LSTM" else (5,))]
        bias = np.split(op.fixed(3, np.zeros((directions, 2 * op[1].shape[1])))[index], 2)
        projected, steps = x @ op.fixed(1)[index].T + bias[0], []
        for step in range(x.shape[0])[::order]:
            state = _cell(op, own, projected[step], state, index, bias[1])
            steps.append(state[0])
        outputs.append(stack(steps[::order]))
        finals.append(state)
    return [stack(outputs, 1), *map(stack, zip(*finals, strict=True))]


def _in_any_layout(op: Call) -> list[Value]:
    if not op.get("layout"):
        return _recurrence(op)
    node = helper.make_node(op.node.op_type, [], op.node.output)
    node.attribute.extend(entry for entry in op.node.attribute if entry.name != "layout")
    inputs = [x.transpose(1, 0, 2) if x and at in (0, 5, 6) else x for at, x in enumerate(op.inputs)]
    everything, *finals = _recurrence(replace(op, node=node, inputs=inputs))
    return [everything.moved(2, 0), *(final.transpose(1, 0, 2) for final in finals)]


def _cell(
    op: Call,
    functions: list[tuple[str, dict[str, float]]],
    projected: Value,
    state: list[Value],
    index: int,
    bias: np.ndarray,
) -> list[Value]:
    g, hidden, weights, size = op.graph, state[0], op.fixed(2)[index].T, state[0].shape[1]

    def activate(which: int, x: Value, clipped: bool = True) -> Value:
        name, parameters = functions[which]
        x = g.Clip(x, -op.get("clip"), op.get("clip")) if op.get("clip") and clipped else x
        alpha, beta = parameters.get("alpha", 1.0), parameters.get("beta", 0.0)
        if name in ("Affine", "ScaledTanh"):
            return x * alpha + beta if name == "Affine" else g.Tanh(x * beta) * alpha
        return g.add(helper.make_node(name, [], ["y"], **parameters), [x])[0]  # type: ignore[arg-type]

    def gate(x: Value, number: int) -> Value:
        return x[:, number * size : (number + 1) * size]

    recalled = hidden @ weights + bias
    both = projected + recalled
    if op.node.op_type == "RNN":
        return [activate(0, both)]
    if op.node.op_type == "GRU":
        update, reset = activate(0, gate(both, 0)), activate(0, gate(both, 1))
        if op.get("linear_before_reset"):
            kept = reset * gate(recalled, 2)
        else:
            kept = (reset * hidden) @ weights[:, 2 * size :] + bias[2 * size :]
        candidate = activate(1, gate(projected, 2) + kept)
        return [candidate + update * (hidden - candidate)]

    def opening(number: int, cell: Value) -> Value:
        peephole = op.fixed(7)[index].reshape(3, -1)[number] if op[7] else None
        return activate(0, gate(both, number) if peephole is None else gate(both, number) + cell * peephole)

    entering = opening(0, state[1])
    staying = g.Sub(1, entering) if op.get("input_forget") else opening(2, state[1])
    cell = staying * state[1] + entering * activate(1, gate(both, 3))
    return [opening(1, cell) * activate(2, cell, clipped=False), cell]


RULES: dict[str, Rule] = {
    "ConvTranspose": _conv_transpose,
    "CumSum": _cumulative_sum,
    "Einsum": _einsum,
    **dict.fromkeys(_USUAL, _in_any_layout),
}
