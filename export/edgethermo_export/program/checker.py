"""The one place that says whether a program is legal."""

from collections import Counter

import onnx

from edgethermo_export.program import (
    INPUTS,
    OPSET,
    OUTPUTS,
    SETTINGS,
    Delay,
    Forest,
    Graph,
    Program,
    Shape,
    Window,
    declared_shape,
)
from edgethermo_runtime.errors import BadInput

MAX_WINDOW = 100_000

# IEEE 754 fixes these results to the bit, so every back end agrees on them.
EXACT_OPERATORS = frozenset(
    {"Add", "Sub", "Mul", "Div", "Neg", "Abs", "Floor", "Min", "Max", "ReduceMax", "Where", "Cast"}
    | {"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal", "IsNaN", "And", "Or", "Not"}
    | {"Identity", "Reshape", "Gather", "Concat", "Slice", "Squeeze", "Unsqueeze", "Flatten", "Transpose"}
)


def check(program: Program) -> dict[str, Shape]:
    """The shape of every signal. Raises BadInput when the program breaks a rule."""
    interface = program.interface
    for what, named in (
        ("channel", interface.channels),
        ("output", interface.outputs),
        ("setting", interface.settings),
    ):
        for name, count in Counter(item.name for item in named).items():
            _require(count == 1, f"the {what} {name!r} appears {count} times")
    shapes: dict[str, Shape] = {INPUTS: (1 + len(interface.channels),), SETTINGS: (len(interface.settings),)}

    def read(name: str, expected: Shape | None = None) -> Shape:
        _require(name in shapes, f"the signal {name!r} is read before any node makes it")
        _require(
            expected in (None, shapes[name]), f"the signal {name!r} has shape {shapes[name]}, not {expected}"
        )
        return shapes[name]

    def write(name: str, shape: Shape) -> None:
        _require(name not in shapes, f"two nodes make the signal {name!r}")
        shapes[name] = shape

    for node in program.nodes:
        match node:
            case Graph():
                _check_graph(node)
                for name, value in zip(node.inputs, node.model.graph.input, strict=True):
                    read(name, declared_shape(value))
                for name, value in zip(node.outputs, node.model.graph.output, strict=True):
                    write(name, declared_shape(value))
            case Forest():
                header = node.model.get_header_accessor()
                _require(max(header.get_field("num_class")) == 1, "a forest is a classifier, not a regressor")
                read(node.input, (node.model.num_feature,))
                write(node.output, (int(header.get_field("num_target")[0]),))
            case Window():
                _require(
                    0 < node.length <= MAX_WINDOW,
                    f"a window of {node.length} ticks is not in 1 to {MAX_WINDOW}",
                )
                write(node.output, (node.length, *read(node.input)))
            case Delay():
                write(node.output, node.initial.shape)
    delays = [node for node in program.nodes if isinstance(node, Delay)]
    for delay in delays:
        read(delay.input, delay.initial.shape)
    durable = [delay.durable for delay in delays if delay.durable]
    _require(len(set(durable)) == len(durable), "two delays share a durable identity")
    read(OUTPUTS, (len(interface.outputs),))
    _check_forests_read_exact_features(program)
    return shapes


def _check_graph(node: Graph) -> None:
    graph = node.model.graph
    opset = {entry.domain: entry.version for entry in node.model.opset_import}.get("")
    _require(opset == OPSET, f"a graph uses opset {opset}, not {OPSET}")
    bound = (len(node.inputs), len(node.outputs))
    _require(
        bound == (len(graph.input), len(graph.output)), "a graph is bound to the wrong number of signals"
    )
    _require(not node.is_net or bound == (1, 1), "a net must have one input and one output")
    for value in (*graph.input, *graph.output):
        _require(all(size > 0 for size in declared_shape(value)), f"{value.name!r} has no static shape")
    try:
        onnx.checker.check_model(node.model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise BadInput(f"The program is not legal: {error}") from error


def _check_forests_read_exact_features(program: Program) -> None:
    """A feature that differs in its last bit can take another branch, and move the answer by kelvins."""
    inexact = inexact_signals(program)
    for node in program.nodes:
        if isinstance(node, Forest):
            cause = inexact.get(node.input)
            _require(
                cause is None, f"a forest's features depend on {cause}, which back ends round differently"
            )


def inexact_signals(program: Program) -> dict[str, str]:
    """The signals whose bits may differ between back ends, each with the cause."""
    rounded: dict[str, str] = {}
    known = -1
    while known != len(rounded):
        known = len(rounded)
        for node in program.nodes:
            if isinstance(node, Graph):
                rounded |= _rounded_outputs(node, rounded)
            elif isinstance(node, Forest):
                rounded[node.output] = "another forest"
            elif node.input in rounded:
                rounded[node.output] = rounded[node.input]
    return rounded


def _rounded_outputs(node: Graph, rounded: dict[str, str]) -> dict[str, str]:
    graph = node.model.graph
    cause = {
        value.name: rounded[name]
        for value, name in zip(graph.input, node.inputs, strict=True)
        if name in rounded
    }
    for op in graph.node:
        inherited = next((cause[name] for name in op.input if name in cause), None)
        if inherited or op.op_type not in EXACT_OPERATORS:
            cause |= dict.fromkeys(op.output, inherited or op.op_type)
    return {
        name: cause[value.name]
        for value, name in zip(graph.output, node.outputs, strict=True)
        if value.name in cause
    }


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise BadInput(f"The program is not legal: {problem}.")
