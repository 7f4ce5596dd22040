"""Rewrites an ONNX model with the operators that every back end has: static, unrolled and in float32."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgethermo_export.onnx_import import classical, control, elementwise, indexing, layers, quantised
from edgethermo_export.onnx_import.opsets import SET_ASIDE, at_opset, opset_of
from edgethermo_export.onnx_import.tracing import Call, NotStatic, Tracer
from edgethermo_export.program import OPSET, declared_shape

RULES = classical.RULES | control.RULES | elementwise.RULES | indexing.RULES | layers.RULES | quantised.RULES
_REDUCTIONS = {
    f"Reduce{kind}" for kind in ("L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
}
ANY_OPSET = frozenset({*quantised.RULES, *_REDUCTIONS, "Resize"})
"""Their rules know the newer forms too, so these need no conversion."""


def lower(model: onnx.ModelProto) -> onnx.ModelProto:
    """`model` has float32 inputs and outputs of static shapes. Raises NotStatic."""
    opset = opset_of(model)
    converted = at_opset(model, OPSET, set_aside=ANY_OPSET if opset > OPSET else ()).graph
    graph = Tracer()
    inputs = [
        graph.input(np.ones(declared_shape(value), np.float32), value.name) for value in converted.input
    ]
    results = _trace(graph, converted, inputs, ChainMap(), opset)
    return graph.model({value.name: result for value, result in zip(converted.output, results, strict=True)})


def _trace(
    graph: Tracer, source: onnx.GraphProto, inputs: Sequence[Any], outer: ChainMap[str, Any], opset: int
) -> list[Any]:
    scope = outer.new_child({t.name: graph.constant(numpy_helper.to_array(t)) for t in source.initializer})
    scope.update(zip((value.name for value in source.input), inputs, strict=True))
    for node in source.node:

        def subgraph(name: str, given: Sequence[Any], node: onnx.NodeProto = node) -> list[Any]:
            return _trace(graph, next(a.g for a in node.attribute if a.name == name), given, scope, opset)

        is_set_aside = node.domain == SET_ASIDE
        plain = onnx.NodeProto(op_type=node.op_type, output=node.output, attribute=node.attribute)
        operands = [scope[name] if name else None for name in node.input]
        call = Call(
            graph, plain if is_set_aside else node, operands, opset if is_set_aside else OPSET, subgraph
        )
        scope.update(zip(node.output, _apply(call), strict=False))
    return [scope[value.name] for value in source.output]


def _apply(call: Call) -> list[Any]:
    operator = call.node.op_type
    if operator in _REDUCTIONS and call.opset > OPSET:
        # Opset 18 made their axes an input, which in a loop only tracing can tell to be constant.
        axes = np.ravel(call.fixed(1, [])).tolist()
        if (not axes and call.get("noop_with_empty_axes")) or call[0].example.dtype == bool:
            raise NotStatic(f"the operator {operator} over no axes, or of truth values")
        node = helper.make_node(operator, [], ["y"], keepdims=call.get("keepdims", 1), axes=axes or None)
        call = replace(call, node=node, inputs=call.inputs[:1], opset=OPSET)
    is_fixed = not any(isinstance(value, tuple) or (value and value.name) for value in call.inputs)
    if operator in RULES and (not is_fixed or operator in {*control.RULES, *quantised.RULES, "Cast"}):
        made = RULES[operator](call)
        return made if isinstance(made, list) else [made]
    if is_fixed:
        examples = [value and value.example for value in call.inputs]
        return list(map(call.graph.constant, call.graph.run(call.node, examples, min(call.opset, 22))))
    if operator in ("NonZero", "Compress", "Unique", "Range"):
        raise NotStatic(f"the operator {operator}, whose result has a size that depends on the data")
    return call.unchanged()
