"""An ONNX model as a program's net: one float32 input and output, static shapes and opset 17."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from edgethermo.models.imported.opsets import at_opset, opset_of
from edgethermo.models.imported.source import MAX_BYTES, Source
from edgethermo_export import signals
from edgethermo_export.program import IR_VERSION, OPSET, Floats, Shape, declared_shape
from edgethermo_export.program.reference import plain_session
from edgethermo_export.signals import Signal
from edgethermo_runtime.errors import BadInput

INPUT, OUTPUT = "import/input", "import/outputs"
MAX_WINDOW = 4096
REAL_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
NEWEST_RUNNABLE_OPSET, NEWEST_RUNNABLE_IR = 22, 10
"""What the oldest onnxruntime that we support can load."""


def load(path: Path) -> onnx.ModelProto:
    """The model, with any weights that lie in files beside it."""
    model = onnx.load(path, "protobuf", load_external_data=False)
    if sum(4 * math.prod(tensor.dims) for tensor in model.graph.initializer) > MAX_BYTES:
        raise BadInput(f"{path} has more than {MAX_BYTES >> 20} MiB of weights, which is the limit.")
    external_data_helper.load_external_data_for_model(model, str(path.resolve().parent))
    return model


def from_onnx(
    original: onnx.ModelProto, channels: int, window: int | None, channels_first: bool, seed: int
) -> Source:
    net = sealed_net(original, channels, window, channels_first)
    shape = declared_shape(net.graph.input[0])
    length = math.prod(shape) // channels
    order = np.arange(length * channels).reshape(length, channels)
    order = (order.T if channels_first else order).reshape(shape)

    def formula(sample: Signal) -> Signal:
        recent = signals.window(sample, length) if length > 1 else sample
        return signals.net(net, recent.reshape(-1)[order] if channels_first else recent)

    unconverted = _sealed(original, channels, window, channels_first)
    if opset_of(unconverted) > NEWEST_RUNNABLE_OPSET:
        unconverted = at_opset(unconverted, NEWEST_RUNNABLE_OPSET)
    unconverted.ir_version = min(unconverted.ir_version, NEWEST_RUNNABLE_IR)
    session = plain_session(unconverted)

    def predict(windows: Floats) -> Floats:
        return np.array([session.run(None, {INPUT: one.ravel()[order]})[0] for one in windows])

    return Source("ONNX", formula, predict, _samples(length, channels, seed), length)


def sealed_net(
    original: onnx.ModelProto, channels: int, window: int | None = None, channels_first: bool = False
) -> onnx.ModelProto:
    net = at_opset(_sealed(original, channels, window, channels_first), OPSET)
    net.ir_version = IR_VERSION
    # Shape inference gives up on some graphs, and a run does not.
    (result,) = plain_session(net).run(None, {INPUT: np.ones(declared_shape(net.graph.input[0]), np.float32)})
    net.graph.output[0].CopyFrom(helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, result.shape))
    return net


def _sealed(
    original: onnx.ModelProto, channels: int, window: int | None, channels_first: bool
) -> onnx.ModelProto:
    """A copy with one static float32 input, and all the outputs in one float32 vector."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph = model.graph
    # Older exporters list the weights among the inputs.
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) != 1:
        raise BadInput(
            f"The model has {len(inputs)} inputs ({', '.join(value.name for value in inputs)}). Export it "
            "with one, of shape [1, channels] or [1, window, channels], and any initial state as a constant."
        )
    for value in (*inputs, *graph.output):
        if value.type.tensor_type.elem_type not in REAL_TYPES:
            raise BadInput(
                f"The model's {value.name!r} is not a tensor of floats. Import a regression model."
            )
    for node in graph.node:
        if node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
            raise BadInput(
                f"The model uses {node.op_type}, so no two runs agree. Export it in evaluation mode."
            )
    shape = _input_shape(declared_shape(inputs[0]), channels, window, channels_first)

    domains = {entry.domain.removesuffix("ai.onnx"): entry.version for entry in model.opset_import}
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in ({"": OPSET} | domains).items())
    model.ir_version = max(model.ir_version, IR_VERSION)
    element = inputs[0].type.tensor_type.elem_type
    graph.node.insert(0, helper.make_node("Cast", [INPUT], [inputs[0].name], to=element))
    graph.initializer.append(numpy_helper.from_array(np.array([-1], np.int64), "import/flat"))
    parts = [f"import/output{number}" for number in range(len(graph.output))]
    for value, part in zip(graph.output, parts, strict=True):
        graph.node.append(helper.make_node("Cast", [value.name], [f"{part}/float"], to=TensorProto.FLOAT))
        graph.node.append(helper.make_node("Reshape", [f"{part}/float", "import/flat"], [part]))
    graph.node.append(helper.make_node("Concat", parts, [OUTPUT], axis=0))
    del graph.input[:], graph.output[:], graph.value_info[:]
    graph.input.append(helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, shape))
    graph.output.append(helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["outputs"]))
    return model


def _input_shape(declared: Shape, channels: int, window: int | None, channels_first: bool) -> Shape:
    """A size that is not positive is dynamic."""
    shown = f"The model's input has shape [{', '.join(str(size) if size > 0 else '?' for size in declared)}]"
    if len(declared) not in (2, 3) or declared[0] > 1:
        raise BadInput(f"{shown}. Export it with [1, channels] or [1, window, channels].")
    if len(declared) == 2:
        length = window or 1
        shape: Shape = (1, length * channels)
    else:
        length = window or declared[2 if channels_first else 1]
        shape = (1, channels, length) if channels_first else (1, length, channels)
    if not 0 < length <= MAX_WINDOW:
        raise BadInput(
            f"{shown}. It needs a window of 1 to {MAX_WINDOW} ticks; --window sets one that is open."
        )
    if any(0 < size != wanted for size, wanted in zip(declared, shape, strict=True)):
        swapped = len(declared) == 3 and declared[1] == channels and not channels_first
        way_out = (
            "Add --channels-first" if swapped else "Give one --input for each channel, in the model's order"
        )
        raise BadInput(f"{shown}, but {channels} --input names make {list(shape)}. {way_out}.")
    return shape


def _samples(window: int, channels: int, seed: int) -> Floats:
    """A stretch about 0 and a positive one, each longer than the window, with a gap between them."""
    random = np.random.default_rng(seed)
    size = (window + 100, channels)
    gap = np.full((2, channels), np.nan)
    gap[0, 1:] = 1
    return np.vstack([random.standard_normal(size), gap, random.uniform(0.5, 2, size)], dtype=np.float32)
