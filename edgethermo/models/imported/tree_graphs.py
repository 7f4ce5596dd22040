"""An ONNX graph with trees in it, as skl2onnx writes them: the trees become forests, the rest a formula."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgethermo.models.imported.features import FeatureColumn, FeatureTable, Findings
from edgethermo.models.imported.forests import forest, from_attributes
from edgethermo_export.assembly import tracing
from edgethermo_export.program import declared_shape
from edgethermo_export.program.reference import Reference
from edgethermo_export.signals import Signal, channel, concat, total
from edgethermo_runtime.interface import Channel

TREES = "TreeEnsembleRegressor"


def thresholds(net: onnx.ModelProto, channels: int) -> Findings:
    """The readings at which the trees branch, for the check."""
    findings = Findings()
    as_formula(net, concat([channel(str(at)) for at in range(channels)]), findings)
    return findings


def as_formula(net: onnx.ModelProto, sample: Signal, findings: Findings | None = None) -> Signal:
    """`net` is lowered, so that every shape is declared."""
    graph = net.graph
    declared = {value.name: value for value in (*graph.value_info, *graph.output)}
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    values = {
        name: Signal("constant", [], value.shape, value=value, boolean=value.dtype == bool)
        for name, value in constants.items()
    }
    values[graph.input[0].name] = sample
    for node in graph.node:
        operands = [values[name] for name in node.input if name]
        given = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
        shapes = [declared_shape(declared[name]) for name in node.output]
        if node.op_type == TREES:
            for name in [name for name in given if name.endswith("_as_tensor")]:
                given[name.removesuffix("_as_tensor")] = numpy_helper.to_array(given[name]).tolist()
            x, own = operands[0].reshape(-1), Findings()
            features = FeatureTable(x, x, [FeatureColumn(at) for at in range(x.size)], own)
            results = [forest(from_attributes(given, x.size), features, single=True).reshape(*shapes[0])]
            if findings is not None:
                _trace_back(own, x, sample.size, findings)
        elif (
            node.op_type == "MatMul"
            and len(operands[1].shape) == 2
            and operands[0].size == operands[1].shape[0]
        ):
            # In an order that every back end keeps, since trees may read it.
            results = [total(operands[0].reshape(-1, 1) * operands[1]).reshape(*shapes[0])]
        elif node.op_type == "Split":
            axis = given.get("axis", 0)
            parts = np.split(
                np.arange(operands[0].shape[axis]), np.cumsum([shape[axis] for shape in shapes])[:-1]
            )
            results = [operands[0][(*[slice(None)] * (axis % len(shapes[0])), part)] for part in parts]
        else:
            is_boolean = declared[node.output[0]].type.tensor_type.elem_type == TensorProto.BOOL
            details = {
                key: tuple(value) if isinstance(value, list) else value for key, value in given.items()
            }
            results = [Signal(node.op_type, operands, shapes[0], boolean=is_boolean, **details)]
        values.update(zip(node.output, results, strict=True))
    return values[graph.output[0].name]


def _trace_back(own: Findings, features: Signal, channels: int, findings: Findings) -> None:
    """Finds the features that move with one reading alone, and takes their thresholds back to it."""
    program = tracing([Channel(str(at)) for at in range(channels)], features)
    findings.ties = own.ties
    base, *moved = Reference(program).replay(1 + np.eye(channels + 1, dtype=np.float32) * 1024)
    for at, gains in enumerate(np.transpose(np.array(moved, float) - base) / 1024):
        if len(origins := np.flatnonzero(np.abs(gains) > 0)) == 1:
            origin = int(origins[0])
            findings.values[origin].append(
                1 + (np.concatenate([[], *own.values[at]]) - base[at]) / gains[origin]
            )
            if at in own.categories:
                findings.categories[origin] = own.categories[at]
