"""Nets whose products are in integers: 8-bit weights by 16-bit activations, summed in 32 bits.

Each row of activations is scaled by its own largest value as the step runs. So there is no range to
calibrate, and no overload can wrap or clip. Rounded values meet parity only if every back end rounds alike,
so all the float32 work before a product uses operations that IEEE 754 fixes to the bit.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgethermo_export.onnx_import.tracing import Call, NotStatic, Rule, Tracer, Value
from edgethermo_export.passes import exact
from edgethermo_export.passes.weights import MIN_DEPTH, as_bytes
from edgethermo_export.program import OPSET, Floats, Graph, Node, Program, declared_shape
from edgethermo_export.program.checker import EXACT_OPERATORS, inexact_signals
from edgethermo_export.program.parameters import is_parameter

RECURRENCES = ("LSTM", "GRU", "RNN")
LAYERS = ("MatMul", "Gemm", "Conv", *RECURRENCES)
EXACT = EXACT_OPERATORS | {"Relu", "LeakyRelu", "PRelu", "Clip", "MaxPool", "GlobalMaxPool", "ReduceMin"}
EXACT |= {"Pad", "Split", "Expand", "Tile", "Dropout", "Ceil"}
# A row is scaled as if it reached this at least, so that zeros need no case of their own.
LEAST_REACH = 2.0**-60


def activation_limit(depth: int) -> int:
    """The largest whole number in a row, such that no sum overflows."""
    return min(2**15 - 1, (2**31 - 1) // (127 * depth))


def in_integers(program: Program, integer_gates: bool = False) -> tuple[Program, list[str]]:
    """The program with each net in integers that can be, and what keeps each of the others from it.

    With `integer_gates` an LSTM's tanh and sigmoid are in integers too, which suits a core with no FPU.
    """
    meanings = MEANINGS | {"LSTM": _recurrence(partial(_lstm, integer_gates), 2)}
    program = Program(program.interface, tuple(map(_with_exact_waves, program.nodes)))
    nodes, inexact, obstacles = list(program.nodes), inexact_signals(program), []
    for at, node in enumerate(nodes):
        if isinstance(node, Graph) and node.is_net:
            try:
                if cause := inexact.get(node.inputs[0]):
                    raise NotStatic(f"an input that depends on {cause}")
                compact = _rewritten(node.model, _made_exact(node.model))
                nodes[at] = replace(
                    node,
                    model=_rewritten(compact, _by(meanings)),
                    in_integers=compact,
                    integer_gates=integer_gates,
                )
            except NotStatic as obstacle:
                obstacles.append(str(obstacle))
    return Program(program.interface, tuple(nodes)), obstacles


def _with_exact_waves(node: Node) -> Node:
    """A net often reads the time of day as a sine and a cosine."""
    if (
        isinstance(node, Graph)
        and not node.is_net
        and any(op.op_type in exact.WAVES for op in node.model.graph.node)
    ):
        with suppress(NotStatic):
            return replace(node, model=_rewritten(node.model, _by(exact.WAVES)))
    return node


def _by(rules: Mapping[str, Rule]) -> Rule:
    return lambda op: rules.get(op.node.op_type, Call.unchanged)(op)


def _rewritten(model: onnx.ModelProto, rule: Rule) -> onnx.ModelProto:
    graph, source = Tracer(), model.graph
    scope: dict[str, Any] = {
        t.name: Value(graph, numpy_helper.to_array(t), is_parameter=is_parameter(t))
        for t in source.initializer
    }
    for value in source.input:
        kind = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        scope[value.name] = graph.input(np.ones(declared_shape(value), kind), value.name)
    for node in source.node:
        if node.domain or any(attribute.HasField("g") for attribute in node.attribute):
            raise NotStatic(f"the operator {node.op_type}")
        op = Call(graph, node, [scope.get(name) for name in node.input], OPSET, lambda *_: [])
        if node.op_type == "Shape":
            made: Any = graph.constant(graph.run(node, [op[0].example])[0])
        else:
            made = rule(op) if any(value and value.name for value in op.inputs) else op.unchanged()
        scope.update(zip(filter(None, node.output), _named(node, made), strict=False))
    # An output must not bear a name that the tracer gives.
    return graph.model({f"{value.name}_": scope[value.name] for value in source.output})


def _named(node: onnx.NodeProto, made: Any) -> list[Value]:
    results = made if isinstance(made, list) else [made]
    return [result for name, result in zip(node.output, results, strict=False) if name]


def _made_exact(net: onnx.ModelProto) -> Rule:
    """Leaves no layers but recurrences and products with a constant matrix, and makes their inputs exact."""
    feeding: set[str] = set()
    for node in reversed(net.graph.node):
        if node.op_type in LAYERS or feeding.intersection(node.output):
            feeding.update(filter(None, node.input))

    def rule(op: Call) -> Any:
        operator = op.node.op_type
        if operator in PRODUCTS:
            return PRODUCTS[operator](op)
        if operator in EXACT or operator in RECURRENCES or not feeding.intersection(op.node.output):
            return op.unchanged()
        if operator not in exact.RULES:
            raise NotStatic(f"the operator {operator} before a layer")
        return exact.RULES[operator](op)

    return rule


def _product(left: Value, right: Value) -> Value:
    if not right.name and len(right.shape) == 1:
        return _product(left, right.reshape(-1, 1))[..., 0]
    if not right.name and len(right.shape) == 2 and right.shape[0] >= MIN_DEPTH:
        return left @ right
    if not left.name and len(left.shape) == 2 <= len(right.shape) and left.shape[1] > exact.MAX_CHAIN:
        return (right.moved(-1, -2) @ left.moved(-1, -2)).moved(-1, -2)
    return exact.product(left, right)


def _gemm(op: Call) -> Any:
    left, right = (op[n].transpose(1, 0) if op.get(f"trans{name}") else op[n] for n, name in enumerate("AB"))
    result = _product(left, right) * op.get("alpha", 1.0)
    return result + op[2] * op.get("beta", 1.0) if op[2] else result


def _conv(op: Call) -> Value:
    """A product with what the kernel sees, which a convolution of the positions themselves finds."""
    weights, groups, (batch, channels, *size) = op.fixed(1), op.get("group", 1), op[0].shape
    taps, plane = weights[0, 0].size, int(np.prod(size))
    node = helper.make_node("Conv", [], ["y"])
    node.attribute.extend(attribute for attribute in op.node.attribute if attribute.name != "group")
    positions = np.arange(1, plane + 1, dtype=np.float32).reshape(1, 1, *size)
    pickers = np.eye(taps, dtype=np.float32).reshape(taps, 1, *weights.shape[2:])
    seen = np.moveaxis(op.graph.run(node, [positions, pickers])[0], 1, -1).astype(np.int64)[..., None]
    starts = plane * np.arange(batch * channels).reshape(batch, *[1] * (len(size) + 1), channels)
    # Place 0 is the padding. Channels go last, where each tick's values lie together.
    padded = op.graph.Concat(np.zeros(1, np.float32), op[0].reshape(-1), axis=0)
    places = np.split(np.where(seen, starts + seen, 0), groups, -1)
    matrices = np.split(np.moveaxis(weights, 1, -1).reshape(len(weights), -1), groups)
    parts = [
        _product(padded[own.reshape(*own.shape[:-2], -1)], op.graph.parameter(matrix.T))
        for own, matrix in zip(places, matrices, strict=True)
    ]
    result = op.graph.Concat(*parts, axis=-1)
    return (result + op[2] if op[2] else result).moved(-1, 1)


def _dense(rows: Value, weights: Floats, bias: Floats | None = None) -> Value:
    """What a product in integers means. Doubles hold its sums exactly."""
    graph, (steps, scales), limit = rows.graph, as_bytes(weights, axis=1), activation_limit(len(weights))
    reach = graph.Max(graph.ReduceMax(graph.Abs(rows), axes=[-1]), LEAST_REACH)
    whole = graph.Cast(graph.Round(rows * graph.Div(limit, reach)), to=TensorProto.DOUBLE)
    sums = graph.Cast(graph.opaque(whole) @ graph.opaque(steps.astype(np.float64)), to=TensorProto.FLOAT)
    result = sums * (reach * (np.float32(1) / np.float32(limit))) * scales.ravel()
    return result if bias is None else result + bias


State = list[Value]


def _lstm(
    integer_gates: bool, op: Call, projected: Value, state: State, weights: Floats, bias: Floats
) -> State:
    gates = (projected + _dense(state[0], weights)).reshape(-1, 4, len(weights))
    tanh = exact.integer_tanh if integer_gates else exact.tanh
    opened = tanh(gates[:, :3] * 0.5) * 0.5 + 0.5 if integer_gates else exact.sigmoid(gates[:, :3])
    cell = opened[:, 2] * state[1] + opened[:, 0] * tanh(gates[:, 3])
    return [opened[:, 1] * tanh(cell), cell]


def _gru(op: Call, projected: Value, state: State, weights: Floats, bias: Floats) -> State:
    (previous,), size = state, len(weights)
    gates, last = slice(2 * size), slice(2 * size, None)
    opened = exact.sigmoid(projected[:, gates] + _dense(previous, weights[:, gates], bias[gates]))
    update, reset = opened[:, :size], opened[:, size:]
    if op.get("linear_before_reset"):
        recalled = reset * _dense(previous, weights[:, last], bias[last])
    else:
        recalled = _dense(reset * previous, weights[:, last], bias[last])
    candidate = exact.tanh(projected[:, last] + recalled)
    return [candidate + update * (previous - candidate)]


def _rnn(op: Call, projected: Value, state: State, weights: Floats, bias: Floats) -> State:
    return [exact.tanh(projected + _dense(state[0], weights))]


def _recurrence(advance: Callable[[Call, Value, State, Floats, Floats], State], parts: int) -> Rule:
    def rule(op: Call) -> list[Value]:
        directions, rows, size = op.fixed(2).shape
        if op.get("layout"):
            raise NotStatic(f"the operator {op.node.op_type} with its batch first")
        graph, (length, batch, _) = op.graph, op[0].shape
        zeros = graph.constant(np.zeros((directions, batch, size), np.float32))
        outputs, finals = [], []
        for index in range(directions):
            bias, own_bias = np.split(op.fixed(3, np.zeros((directions, 2 * rows), np.float32))[index], 2)
            projected = _dense(op[0], op.fixed(1)[index].T, bias if advance is _gru else bias + own_bias)
            order = -1 if index or op.get("direction") == "reverse" else 1
            state, hidden = [(op[5 + part] or zeros)[index] for part in range(parts)], []
            for position in range(length)[::order]:
                state = advance(op, projected[position], state, op.fixed(2)[index].T, own_bias)
                hidden.append(state[0])
            outputs.append(graph.Concat(*hidden[::order], axis=0).reshape(length, 1, batch, size))
            finals.append(state)
        last = [graph.Concat(*part, axis=0).reshape(*zeros.shape) for part in zip(*finals, strict=True)]
        return [graph.Concat(*outputs, axis=1), *last]

    return rule


PRODUCTS: dict[str, Rule] = {"Conv": _conv, "Gemm": _gemm, "MatMul": lambda op: _product(op[0], op[1])}
MEANINGS: dict[str, Rule] = {
    "GRU": _recurrence(_gru, 1),
    "MatMul": lambda op: _dense(op[0], op.fixed(1)),
    "RNN": _recurrence(_rnn, 1),
}
