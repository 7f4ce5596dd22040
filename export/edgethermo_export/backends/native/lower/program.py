"""From a program's nodes to the loop form."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from edgethermo_export import program as ir
from edgethermo_export.backends.native.ir import cells as cell
from edgethermo_export.backends.native.ir.cells import Cells
from edgethermo_export.backends.native.ir.function import Function
from edgethermo_export.backends.native.lower import arithmetic, layers, movement, recurrent
from edgethermo_export.backends.native.lower.forests import forest
from edgethermo_export.backends.native.lower.operator import Operator
from edgethermo_export.backends.native.options import Options
from edgethermo_export.program.checker import check
from edgethermo_export.program.parameters import is_parameter
from edgethermo_export.program.reference import plain_session

RULES = arithmetic.RULES | layers.RULES | movement.RULES | recurrent.RULES
# Beside nets with this many weights, the time that unrolling saves is not worth its flash.
LARGE_NETS = 30_000


def lower(program: ir.Program, options: Options) -> Function:
    shapes = check(program)
    nets = [node for node in program.nodes if isinstance(node, ir.Graph) and node.is_net]
    weights = sum(math.prod(tensor.dims) for net in nets for tensor in net.model.graph.initializer)
    step = Function(replace(options, unroll=0) if weights > LARGE_NETS else options)
    signals = {name: step.buffer(shapes[name], name) for name in (ir.INPUTS, ir.SETTINGS)}
    delays = [node for node in program.nodes if isinstance(node, ir.Delay)]
    for node in program.nodes:
        match node:
            case ir.Graph(is_net=True) if options.delegate_nets:
                source, result = (
                    step.contiguous(signals[node.inputs[0]]),
                    step.buffer(shapes[node.outputs[0]]),
                )
                step.call("et_delegate", [result], [source], "net", nets.index(node))
                signals[node.outputs[0]] = result
            case ir.Graph():
                step.in_net, step.in_integers = node.is_net, node.in_integers is not None
                step.integer_gates = node.integer_gates
                step.rounded_to = node.rounded_to if options.narrow_weights else None
                results = _graph(
                    step, node.in_integers or node.model, [signals[name] for name in node.inputs]
                )
                signals.update(zip(node.outputs, results, strict=True))
                step.in_net = step.in_integers = False
            case ir.Forest():
                signals[node.output] = forest(step, node.model, signals[node.input])
            case ir.Window():
                source = _own_buffer(step, signals[node.input])
                ages = np.arange(node.length)[::-1].reshape(-1, *[1] * source.ndim)
                signals[node.output] = cell.delayed(source[None], ages)
            case ir.Delay():
                signals[node.output] = step.delay(node)
    step.store(step.buffer(shapes[ir.OUTPUTS], ir.OUTPUTS), signals[ir.OUTPUTS])
    # Delays all change at once, so a next value that is another delay's is first put out of reach.
    held = {number for node in delays for number in cell.buffers(signals[node.output])}
    following = [signals[node.input] for node in delays]
    following = [step.gather(cells) if cell.buffers(cells) & held else cells for cells in following]
    for node, cells in zip(delays, following, strict=True):
        step.store(signals[node.output], cells)
    return step


def _own_buffer(step: Function, cells: Cells) -> Cells:
    """History is kept per temporary, so a window's input gets one that holds nothing else."""
    placed = step.place(cells)
    return cells if placed and placed[0].temporary and placed[0].size <= cells.size else step.gather(cells)


def _graph(step: Function, model: onnx.ModelProto, inputs: list[Cells]) -> list[Cells]:
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    variables = {value.name: cells for value, cells in zip(graph.input, inputs, strict=True)}
    variables |= {t.name: step.parameters(constants[t.name]) for t in graph.initializer if is_parameter(t)}
    for node in graph.node:
        op = Operator(node, step, constants, variables)
        if node.op_type == "Shape":
            constants[node.output[0]] = np.array(op.input(0).shape, np.int64)[
                op.attribute("start") : op.attribute("end")
            ]
        elif _is_fixed(op):
            constants |= (values := _evaluate(node, constants, model))
            if any(name in variables for name in node.input):
                variables |= _derived(op, values)
        elif node.domain or node.op_type not in RULES:
            op.refuse()
        else:
            variables |= _applied(op)
    return [
        variables[v.name] if v.name in variables else cell.constant(constants[v.name]) for v in graph.output
    ]


def _is_fixed(op: Operator) -> bool:
    varies = op.node.op_type.startswith(("Random", "Bernoulli", "Multinomial", "If", "Loop", "Scan"))
    return not varies and all(name in op.constants for name in op.node.input if name)


def _derived(op: Operator, values: dict[str, Any]) -> dict[str, Cells]:
    """What an operator makes of parameters is a parameter too: the same one, if it is only moved."""
    if op.node.op_type in movement.RULES:
        return _applied(op)
    return {name: op.step.parameters(np.asarray(value)) for name, value in values.items()}


def _applied(op: Operator) -> dict[str, Cells]:
    made = RULES[op.node.op_type](op)
    results = made if isinstance(made, list) else [made]
    if any(op.node.output[len(results) :]):
        op.refuse("with more than one output")
    return dict(zip(op.node.output, map(np.asarray, results), strict=False))


def _evaluate(
    node: onnx.NodeProto, constants: dict[str, NDArray[Any]], model: onnx.ModelProto
) -> dict[str, Any]:
    operands = [numpy_helper.from_array(constants[name], name) for name in dict.fromkeys(node.input) if name]
    results = [name for name in node.output if name]
    graph = helper.make_graph(
        [node], "fixed", [], list(map(helper.make_empty_tensor_value_info, results)), operands
    )
    alone = helper.make_model(graph, opset_imports=model.opset_import, ir_version=ir.IR_VERSION)
    return dict(zip(results, plain_session(alone).run(None, {}), strict=True))
