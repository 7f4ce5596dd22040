"""Which of a program's numbers were fitted. The rest of it is its structure, from which code follows.

A parameter is an initializer that bears a mark, a setting's default, or a fitted initial value of a delay.
"""

import hashlib

import onnx

from edgethermo_runtime.interface import Interface

MARK = "parameter"
# Inputs that say what form an operator has: an exponent, a filling, or where a recurrence starts.
FORM_INPUTS = {"Pow": 1, "Pad": 2, "Clip": 1, "Dropout": 1, "Resize": 1, "LSTM": 5, "GRU": 5, "RNN": 5}


def marked(tensor: onnx.TensorProto) -> onnx.TensorProto:
    tensor.doc_string = MARK
    return tensor


def is_parameter(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.doc_string == MARK)


def with_weights_marked(net: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which every float initializer is a parameter, unless an operator's form needs it."""
    copy = onnx.ModelProto()
    copy.CopyFrom(net)
    graph = copy.graph
    varying = {value.name for value in graph.input}
    for node in graph.node:
        if node.op_type != "Shape" and varying.intersection(node.input):
            varying.update(filter(None, node.output))
    form: set[str] = set()
    for node in reversed(graph.node):
        first = 0 if form.intersection(node.output) else FORM_INPUTS.get(node.op_type, len(node.input))
        form.update(set(filter(None, node.input[first:])) - varying)
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and tensor.name not in form:
            marked(tensor)
    return copy


def meaning(interface: Interface) -> str:
    """What firmware takes each input, output and setting for, as text to hash."""
    channels = [(c.name, c.unit, c.role, c.column, float(c.horizon_s), c.average) for c in interface.channels]
    outputs = [(o.name, o.kind, o.unit, tuple(o.labels)) for o in interface.outputs]
    settings = [(s.name, s.unit) for s in interface.settings]
    return repr([channels, outputs, settings, interface.timing and float(interface.timing.period_s)])


def without_values(model: onnx.ModelProto) -> str:
    """A hash of all but the parameters' values."""
    graph = model.graph
    tensors = [
        onnx.TensorProto(name=t.name, dims=t.dims) if is_parameter(t) else t for t in graph.initializer
    ]
    bare = onnx.GraphProto(node=graph.node, input=graph.input, output=graph.output, initializer=tensors)
    return hashlib.sha256(bare.SerializeToString(deterministic=True)).hexdigest()
