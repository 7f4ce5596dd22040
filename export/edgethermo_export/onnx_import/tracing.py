"""Builds a static ONNX graph while running it on an example, so that every shape and constant is known.

Whatever varies is float32 or boolean, as on a device. Whole numbers travel as floats.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from edgethermo_export.program import IR_VERSION, OPSET, Shape
from edgethermo_export.program.parameters import marked
from edgethermo_export.program.reference import plain_session

ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 3
MAX_NODES = 50_000
_MOVES = ("Concat", "Gather", "Reshape", "Transpose")
"""They keep a constant's type, since it may be an index."""


class NotStatic(Exception):
    """The graph cannot be laid out in advance. The message says what prevents it."""


@dataclass(eq=False)
class Value:
    """A tensor of the graph. `graph.Add(a, b)` and `a + b` give another."""

    graph: Tracer
    example: NDArray[Any]
    name: str | None = None
    """None for a constant, whose example is its value."""
    is_integer: bool = False
    is_parameter: bool = False
    """A constant that was fitted, which is never merged with an equal one."""
    __array_ufunc__ = None

    @property
    def shape(self) -> Shape:
        return self.example.shape

    def reshape(self, *shape: int) -> Value:
        shape = self.example.reshape(shape).shape
        return self if shape == self.shape else self.graph.Reshape(self, np.array(shape, np.int64))

    def transpose(self, *axes: int) -> Value:
        return self if list(axes) == sorted(axes) else self.graph.Transpose(self, perm=list(map(int, axes)))

    def moved(self, source: int, destination: int) -> Value:
        """With one axis in another place."""
        axes = list(range(len(self.shape)))
        axes.insert(destination % len(axes), axes.pop(source))
        return self.transpose(*axes)

    def __getitem__(self, key: Any) -> Value:
        return self.graph.Gather(self.reshape(-1), np.arange(self.example.size).reshape(self.shape)[key])

    def __add__(self, other: Any) -> Value:
        return self.graph.Add(self, other)

    def __sub__(self, other: Any) -> Value:
        return self.graph.Sub(self, other)

    def __mul__(self, other: Any) -> Value:
        return self.graph.Mul(self, other)

    def __truediv__(self, other: Any) -> Value:
        return self.graph.Div(self, other)

    def __matmul__(self, other: Any) -> Value:
        return self.graph.MatMul(self, other)


class Tracer:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._values: dict[str, Value] = {}
        self._inputs: list[str] = []
        self._constants: dict[Hashable, str] = {}
        self._sessions: dict[tuple[Any, ...], Any] = {}

    def input(self, example: NDArray[Any], name: str) -> Value:
        self._inputs.append(name)
        self._values[name] = Value(self, example, name)
        return self._values[name]

    def constant(self, value: Any) -> Value:
        return value if isinstance(value, Value) else Value(self, np.asarray(value))

    def parameter(self, value: NDArray[Any]) -> Value:
        return Value(self, value, is_parameter=True)

    def opaque(self, value: Any) -> Value:
        """A constant that keeps its type, because it passes for something that varies."""
        known = self.constant(value)
        return Value(self, known.example, self._name(known))

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        """For rules to build with: constants are float32, but for the int64 of shapes and indices."""

        def operand(value: Any, is_data: bool) -> Value | None:
            given = None if value is None else self.constant(value)
            return _as_float(given) if given and is_data else given

        def apply(*inputs: Any, **attributes: Any) -> Value:
            data = set() if operator in _MOVES else _data_inputs(operator, len(inputs))
            operands = [operand(value, at in data) for at, value in enumerate(inputs)]
            return self.add(helper.make_node(operator, [], ["y"], **attributes), operands)[0]

        return apply

    def add(self, node: onnx.NodeProto, inputs: Sequence[Value | None]) -> list[Value]:
        """The results of a node, which joins the graph unless its inputs are all constant."""
        if not any(value and value.name for value in inputs):
            fitted = any(value and value.is_parameter for value in inputs)
            results = self.run(node, [value and value.example for value in inputs])
            return [Value(self, result, is_parameter=fitted) for result in results]
        if len(self._nodes) > MAX_NODES:
            raise NotStatic(f"over {MAX_NODES:,} operators once its loops are written out")
        data = _data_inputs(node.op_type, len(inputs), node.domain)
        is_integer = any(
            value.is_integer or value.example.dtype.kind in "iu"
            for at, value in enumerate(inputs)
            if value and at in data and (at == 0 or node.op_type != "Pow")
        )
        inputs = [_as_float(value) if value and at in data else value for at, value in enumerate(inputs)]
        results = self.run(node, [value and value.example for value in inputs])
        names = [f"{node.op_type}_{len(self._nodes)}_{at}" for at in range(len(results))]
        self._nodes.append(_bound(node, [self._name(value) if value else "" for value in inputs], names))
        for name, result in zip(names, results, strict=True):
            self._values[name] = Value(self, result, name, is_integer and result.dtype == np.float32)
        return [self._values[name] for name in names]

    def run(self, node: onnx.NodeProto, inputs: Sequence[Any], opset: int = OPSET) -> list[Any]:
        """One operator on some arrays."""
        feed = {f"x{at}": np.asarray(value) for at, value in enumerate(inputs) if value is not None}
        names = [f"x{at}" if value is not None else "" for at, value in enumerate(inputs)]
        alone = _bound(node, names, [f"y{at}" for at in range(len(node.output))])
        key = (alone.SerializeToString(), opset, *(value.dtype for value in feed.values()))
        try:
            if key not in self._sessions:
                types = [_declared(name, value, None) for name, value in feed.items()]
                results = list(map(helper.make_empty_tensor_value_info, alone.output))
                self._sessions[key] = plain_session(
                    _model(helper.make_graph([alone], "one", types, results), opset)
                )
            return [np.asarray(result) for result in self._sessions[key].run(None, feed)]
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise NotStatic(f"the operator {node.op_type} in this form") from error

    def model(self, outputs: Mapping[str, Value]) -> onnx.ModelProto:
        """The graph that computes these, with every shape declared."""
        nodes = [helper.make_node("Identity", [self._name(value)], [name]) for name, value in outputs.items()]
        needed = {node.input[0] for node in nodes}
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(node.input)
        values = {**self._values, **outputs}

        def declared(names: Sequence[str]) -> list[onnx.ValueInfoProto]:
            return [_declared(name, values[name].example, values[name].shape) for name in names]

        constants = [
            numpy_helper.from_array(values[name].example, name)
            for name in self._constants.values()
            if name in needed
        ]
        graph = helper.make_graph(
            nodes[::-1],
            "net",
            declared(self._inputs),
            declared(list(outputs)),
            [marked(tensor) if values[tensor.name].is_parameter else tensor for tensor in constants],
            value_info=declared([name for node in nodes for name in node.output if name not in outputs]),
        )
        return _model(graph, OPSET)

    def _name(self, value: Value) -> str:
        if value.name:
            return value.name
        key = value if value.is_parameter else (value.example.dtype.str, value.shape, value.example.tobytes())
        name = self._constants.setdefault(key, f"constant_{len(self._constants)}")
        self._values[name] = value
        return name


def _as_float(value: Value) -> Value:
    if value.name or value.example.dtype in (np.float32, np.bool_):
        return value
    return Value(value.graph, value.example.astype(np.float32))


def _data_inputs(operator: str, count: int, domain: str = "") -> set[int]:
    """The inputs that hold numbers to compute with, and not shapes, axes or indices."""
    if domain or not onnx.defs.has(operator):
        return set()
    schema = onnx.defs.get_schema(operator, OPSET)
    kinds = [schema.inputs[min(at, len(schema.inputs) - 1)].types for at in range(count)]
    return {at for at, types in enumerate(kinds) if "tensor(float)" in types}


def _bound(node: onnx.NodeProto, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.NodeProto:
    return onnx.NodeProto(
        op_type=node.op_type,
        domain=node.domain or None,
        input=inputs,
        output=outputs,
        attribute=node.attribute,
    )


def _declared(name: str, example: NDArray[Any], shape: Shape | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(example.dtype), shape)


def _model(graph: onnx.GraphProto, opset: int) -> onnx.ModelProto:
    versions = {"": opset} | {
        n.domain: ML_OPSET if n.domain == ML_DOMAIN else 1 for n in graph.node if n.domain
    }
    opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION if opset == OPSET else 10)


@dataclass(frozen=True)
class Call:
    """An operator with its inputs, as the rule that rewrites it sees it."""

    graph: Tracer
    node: onnx.NodeProto
    inputs: Sequence[Any]
    opset: int
    """Of the model as it was given."""
    subgraph: Callable[[str, Sequence[Any]], list[Any]]
    """Traces the graph in an attribute on these inputs."""

    def __getitem__(self, position: int) -> Any:
        """An input, or None if it is left out."""
        return self.inputs[position] if position < len(self.inputs) else None

    def fixed(self, position: int, default: Any = None) -> Any:
        value = self[position]
        if value is not None and value.name:
            raise NotStatic(
                f"the operator {self.node.op_type} with an input {position} that depends on the data"
            )
        return default if value is None else value.example

    def get(self, name: str, default: Any = None) -> Any:
        for attribute in self.node.attribute:
            if attribute.name == name:
                value = helper.get_attribute_value(attribute)
                if isinstance(value, onnx.TensorProto):
                    return numpy_helper.to_array(value)
                return value.decode() if isinstance(value, bytes) else value
        return default

    def unchanged(self) -> list[Value]:
        return self.graph.add(self.node, self.inputs)


Rule = Callable[[Call], Any]
"""Gives the operator's result, or a list of them. A sequence is a tuple."""
