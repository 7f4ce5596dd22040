"""The nets as ONNX, which the device builds into TensorRT engines, and the rest as native code."""

from collections.abc import Iterator
from dataclasses import replace

import onnx
from onnx import TensorProto, helper

from edgethermo_export.backends import native
from edgethermo_export.program import IR_VERSION, OPSET, Graph, Program
from edgethermo_runtime.bundle.manifest import TENSORRT_NET
from edgethermo_runtime.errors import BadInput

ARCHITECTURES = ("aarch64", "x86_64")

# Those that both the ONNX parser of TensorRT 8.6 and the native fallback take.
OPERATORS = frozenset(
    """
    Abs Add And AveragePool BatchNormalization Cast Ceil Celu Clip Concat Constant ConstantOfShape Conv Cos
    Div Dropout Elu Equal Erf Exp Expand Flatten Floor GRU Gather Gemm GlobalAveragePool GlobalMaxPool
    Greater GreaterOrEqual HardSigmoid HardSwish Identity InstanceNormalization IsNaN LSTM
    LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax MatMul Max MaxPool Min Mul Neg Not Or PRelu
    Pad Pow RNN Reciprocal ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Selu Shape Sigmoid
    Sin Slice Softmax Softplus Softsign Split Sqrt Squeeze Sub Sum Tanh Tile Transpose Unsqueeze Where
    """.split()  # noqa: SIM905
)
# The parser refuses any value but zero for some of these, and for `layout` builds the wrong net in silence.
MUST_BE_ZERO = ("layout", "input_forget", "storage_order", "training_mode")
CONSTANT_INPUTS = {
    "Conv": (1,),
    "InstanceNormalization": (1, 2),
    "Slice": (3,),
    "Squeeze": (1,),
    "Unsqueeze": (1,),
}
ELEMENT_TYPES = (TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT32, TensorProto.INT64)


def emit(program: Program, options: native.Options) -> tuple[dict[str, bytes], native.Sources]:
    """The nets as a bundle's members, and the C that calls them."""
    nets = [node.model for node in program.nodes if isinstance(node, Graph) and node.is_net]
    if problems := dict.fromkeys(problem for net in nets for problem in lint(net)):
        raise BadInput(
            f"The tensorrt back end cannot take {'; '.join(problems)}. Export with --backend onnx."
        )
    sources = native.generate(program, replace(options, delegate_nets=True))
    files = {TENSORRT_NET.format(i): net.SerializeToString(deterministic=True) for i, net in enumerate(nets)}
    return files, sources


def lint(net: onnx.ModelProto) -> Iterator[str]:
    """Whatever some TensorRT from 8.6 on would refuse or misread. The newest ones accept more."""
    opset = next(entry.version for entry in net.opset_import if not entry.domain)
    if opset > OPSET or net.ir_version > IR_VERSION:
        yield f"opset {opset} with IR version {net.ir_version}"
    graph = net.graph
    constants = {tensor.name for tensor in graph.initializer}
    constants |= {node.output[0] for node in graph.node if node.op_type == "Constant"}
    for node in graph.node:
        if node.domain or node.op_type not in OPERATORS:
            yield f"the operator {node.op_type}"
        else:
            yield from (f"{node.op_type} with {form}" for form in _odd_forms(node, constants))


def _odd_forms(node: onnx.NodeProto, constants: set[str]) -> Iterator[str]:
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    yield from (f"{name}={attributes[name]}" for name in MUST_BE_ZERO if attributes.get(name))
    for position in CONSTANT_INPUTS.get(node.op_type, ()):
        if position < len(node.input) and node.input[position] not in {"", *constants}:
            yield f"a computed input {position}"
    activations = attributes.get("activations", [])
    half = len(activations) // 2
    if attributes.get("direction") == b"bidirectional" and activations[:half] != activations[half:]:
        yield "other activations backwards than forwards"
    if node.op_type == "MaxPool" and (any(node.output[1:]) or set(attributes.get("dilations", [])) - {1}):
        yield "indices or dilation"
    # Half precision overflows on readings such as 132,000 V, and TensorRT narrows doubles.
    if node.op_type == "Cast" and attributes["to"] not in ELEMENT_TYPES:
        yield f"the type {TensorProto.DataType.Name(attributes['to'])}"
