"""An ONNX model or a torch module as a program's net: one float32 input and output, and static shapes."""

import copy
import json
import logging
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray
from onnx import TensorProto, external_data_helper, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from edgethermo.models.imported.features import Findings, probes
from edgethermo.models.imported.ports import Ports, Run, find_ports
from edgethermo.models.imported.source import MAX_BYTES, Doubles, ForeignModel, InputLayout
from edgethermo.models.imported.tree_graphs import TREES, as_formula, thresholds
from edgethermo.progress import note
from edgethermo_export import signals
from edgethermo_export.onnx_import.lowering import lower
from edgethermo_export.onnx_import.opsets import at_opset, every_node, opset_of
from edgethermo_export.onnx_import.tracing import NotStatic
from edgethermo_export.program import IR_VERSION, OPSET, Floats, declared_shape
from edgethermo_export.program.reference import plain_session
from edgethermo_export.signals import Feedback, Signal, any_of, isnan, where
from edgethermo_runtime.errors import BadInput

INPUT, OUTPUT = "import/input", "import/outputs"
REAL_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
NEWEST_RUNNABLE_OPSET, NEWEST_RUNNABLE_IR = 22, 10
"""What the oldest onnxruntime that we support can load."""
MEMORY = 24
"""The ticks that a stateful net is taken to remember, unless --window says."""
_ERFC = """<domain: "local", opset_import: ["": OPSET]>
    Erfc (x) => (y) { one = Constant <value = float {1}> () erf = Erf(x) y = Sub(one, erf) }"""


def load(path: Path) -> onnx.ModelProto:
    """The model, with any weights that lie in files beside it."""
    model = onnx.load(path, "protobuf", load_external_data=False)
    if sum(4 * math.prod(tensor.dims) for tensor in model.graph.initializer) > MAX_BYTES:
        raise BadInput(f"{path} has more than {MAX_BYTES >> 20} MiB of weights, which is the limit.")
    external_data_helper.load_external_data_for_model(model, str(path.resolve().parent))
    return model


def from_onnx(original: onnx.ModelProto, layout: InputLayout, predictions: int, seed: int) -> ForeignModel:
    model = _tidied(original)
    _require_regression(model)
    run = _runner(model)
    # Until the ports are known, no made-up sample can be relied on to hold a known category.
    lenient = copy.deepcopy(model)
    strict = [entry for node in lenient.graph.node for entry in node.attribute if entry.name == "zeros"]
    for entry in strict:
        entry.i = 1
    declared = {v.name: tuple(max(size, 0) for size in declared_shape(v)) for v in model.graph.input}
    ports = find_ports(declared, _runner(lenient) if strict else run, layout, predictions)
    source = _source("ONNX", model, run, ports, layout, seed)
    source = replace(source, holds_rows=_holds_rows(model))
    if not _lacks_log_link(model):
        return source
    formula, predict = source.formula, source.predict
    assert predict
    return replace(source, formula=lambda x: signals.exp(formula(x)), predict=lambda x: np.exp(predict(x)))


def _lacks_log_link(model: onnx.ModelProto) -> bool:
    """CatBoost's file gives the trees' sum, and leaves out the exponential that some losses call for."""
    if model.producer_name != "CatBoost" or [node.op_type for node in model.graph.node] != [TREES]:
        return False
    if params := next((entry.value for entry in model.metadata_props if entry.key == "params"), None):
        return json.loads(params)["loss_function"]["type"] in ("Poisson", "Tweedie")
    # Those losses do not start from the mean.
    if not any(entry.name == "base_values" and any(entry.floats) for entry in model.graph.node[0].attribute):
        raise BadInput(
            "This CatBoost file does not say its loss, and with Poisson or Tweedie it would lack the link. "
            "Save it again with a newer CatBoost."
        )
    return False


def _holds_rows(model: onnx.ModelProto) -> bool:
    """Support vectors are rows, and skl2onnx scans the rows for their distances or kernels."""
    return any(
        (node.op_type in ("Scan", "CDist", "TopK") and model.producer_name == "skl2onnx")
        or any(entry.name == "support_vectors" and entry.floats for entry in node.attribute)
        for node in every_node(model.graph)
    )


def _runner(model: onnx.ModelProto) -> Run:
    """ONNX Runtime on the model as it was given."""
    is_too_new = opset_of(model) > NEWEST_RUNNABLE_OPSET
    runnable = at_opset(model, NEWEST_RUNNABLE_OPSET) if is_too_new else copy.deepcopy(model)
    runnable.ir_version = min(runnable.ir_version, NEWEST_RUNNABLE_IR)
    # On x86 without VNNI, ONNX Runtime's products of bytes saturate. The onnx package's own are exact.
    has_bytes = any(node.op_type in ("MatMulInteger", "QLinearMatMul") for node in model.graph.node)
    is_standard = not any(node.domain for node in model.graph.node)
    session: Any = ReferenceEvaluator(runnable) if has_bytes and is_standard else plain_session(runnable)
    types = {v.name: helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type) for v in model.graph.input}

    def run(feed: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        results = session.run(None, {name: value.astype(types[name]) for name, value in feed.items()})
        return dict(zip((value.name for value in model.graph.output), results, strict=True))

    return run


def from_torch(original: Any, layout: InputLayout, predictions: int, seed: int) -> ForeignModel:
    """The module takes one tensor. It is checked against itself, and not against its export."""
    import torch

    module = copy.deepcopy(original).cpu().eval()
    dtype = next((weights.dtype for weights in module.parameters()), torch.float32)

    def run(feed: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        with torch.no_grad():
            result = module(torch.tensor(feed["x"], dtype=dtype))
        parts = torch.utils._pytree.tree_leaves(result)
        return {f"y{at}": part.numpy() for at, part in enumerate(parts)}

    failures = []
    for shape in [(0, 0, 0), (1, 0)] if layout.window else [(1, 0)]:
        try:
            ports = find_ports({"x": shape}, run, layout, predictions)
            break
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            failures.append(str(error).partition("\n")[0][:200])
    else:
        raise BadInput(
            f"The module does not run on {len(layout.names)} channels ({failures[0]}). Check the --input "
            "names, --window and --channels-first. Export a module that takes its state to ONNX first."
        )
    feed = ports.feed(np.ones((ports.window, len(layout.names))))
    if any(
        not np.array_equal(y, run(feed)[name], equal_nan=True)
        for _ in range(9)
        for name, y in run(feed).items()
    ):
        raise BadInput("No two runs of the module agree. Give any dropout `training=self.training`.")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        example = (torch.tensor(feed["x"], dtype=dtype),)
        exported = torch.onnx.export(
            module, example, input_names=["x"], output_names=list(run(feed)), verbose=False
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise BadInput(
            f"torch cannot export the module ({cause}). Write that step with tensor operations."
        ) from None
    assert exported
    return _source("torch", _tidied(exported.model_proto), run, ports, layout, seed)


def _source(
    library: str, model: onnx.ModelProto, run: Run, ports: Ports, layout: InputLayout, seed: int
) -> ForeignModel:
    channels, memory = len(layout.names), (layout.window or MEMORY) if ports.states else 0
    net = _native_form(_sealed(model, ports, channels))
    has_trees = any(node.op_type == TREES for node in net.graph.node) and bool(net.graph.value_info)
    has_trees &= ports.window == 1 and not memory
    count = sum(map(len, ports.answers.values()))
    is_classical = has_trees or any(node.op_type == "Imputer" for node in model.graph.node)

    def formula(sample: Signal) -> Signal:
        if has_trees:
            return as_formula(net, sample)
        known = sample if is_classical else signals.fill(sample, 0)
        if memory:
            return _with_state(net, known, any_of(isnan(sample)), count, memory)
        return signals.net(net, signals.window(known, ports.window) if ports.window > 1 else known)

    def predict(samples: Doubles) -> Doubles:
        answers, state, gap = np.full((len(samples), count), np.nan), None, 0
        for tick in range(ports.window - 1, len(samples)):
            window = samples[tick + 1 - ports.window : tick + 1]
            gap = 0 if is_classical or np.isfinite(window).all() else gap + 1
            if gap:
                state = state if gap < memory else None
            elif results := _attempt(run, ports.feed(window, state)):
                answers[tick] = np.concatenate([results[y].ravel()[at] for y, at in ports.answers.items()])
                state = {name: results[y].reshape(shape) for name, (y, shape) in ports.states.items()}
        return answers

    findings = thresholds(net, channels) if has_trees else Findings()
    samples = probes(findings, channels, seed) if has_trees else _samples(ports.window, channels, seed)
    for name, values in _categories(model).items():
        for column in np.unique(ports.readings[name] % channels) if name in ports.readings else ():
            samples[:, column] = np.random.default_rng([seed, column]).choice(values, len(samples))
    names = list(ports.readings) if len(ports.readings) == channels > 1 else ()
    return ForeignModel(
        library, formula, predict, samples, ports.window, is_classical, names, memory, ties=findings.ties
    )


def _categories(model: onnx.ModelProto) -> dict[str, Any]:
    """Values for the inputs that take whole numbers alone."""
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    found: dict[str, Any] = {n: [0, 1, 2] for n, kind in types.items() if kind not in REAL_TYPES}
    origins = {name: name for name in types}
    for node in model.graph.node:
        if origin := origins.get(node.input[0]) if node.input else None:
            if node.op_type in ("Cast", "Identity", "Reshape", "Gather"):
                origins[node.output[0]] = origin
            for entry in node.attribute:
                if entry.name == "cats_int64s":
                    found[origin] = list(entry.ints)
    return found


def _attempt(run: Run, feed: Mapping[str, Any]) -> dict[str, Any] | None:
    """None for input that the model refuses, such as an index past its embedding."""
    try:
        return run(feed)
    except Exception:  # ONNX Runtime's errors share no base class.
        return None


def _with_state(net: onnx.ModelProto, sample: Signal, is_missing: Signal, count: int, memory: int) -> Signal:
    """A tick with an input missing leaves the state as it was, and `memory` of them in a row clear it."""
    state = Feedback(np.zeros(declared_shape(net.graph.output[0])[0] - count))
    results = signals.net(net, signals.concat([sample, state]))
    is_lost = signals.total(signals.window(is_missing, memory)) >= memory
    following = where(is_missing, state, results[count:])
    state.feed(where(is_lost | any_of(isnan(following - following)), 0, following))
    return results[:count]


def _tidied(original: onnx.ModelProto) -> onnx.ModelProto:
    """A copy without the quirks of older exporters: weights among the inputs, and odd lists of opsets."""
    model = copy.deepcopy(original)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    domains = {re.sub("^ai.onnx$", "", entry.domain): entry.version for entry in model.opset_import}
    # skl2onnx states opset 1 where it uses no standard operator.
    if all(node.domain or node.op_type == "Identity" for node in model.graph.node):
        domains[""] = OPSET
    # tf2onnx writes Keras's GELU with Erfc, which ONNX lacks.
    if complements := [n for n in every_node(model.graph) if (n.domain, n.op_type) == ("", "Erfc")]:
        for node in complements:
            node.domain, domains["local"] = "local", 1
        model.functions.append(onnx.parser.parse_function(_ERFC.replace("OPSET", str(domains[""]))))
    del model.opset_import[:], model.graph.input[:]
    model.graph.input.extend(inputs)
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in ({"": OPSET} | domains).items())
    model.ir_version = max(model.ir_version, IR_VERSION)
    return model


def _require_regression(model: onnx.ModelProto) -> None:
    graph, functions = model.graph, {(f.domain, f.name) for f in model.functions}
    for value in graph.output:
        if value.type.tensor_type.elem_type not in REAL_TYPES:
            raise BadInput(
                f"The model's {value.name!r} is not a tensor of floats. Import a regression model."
            )
    for value in graph.input:
        if value.type.tensor_type.elem_type in (TensorProto.UNDEFINED, TensorProto.STRING):
            raise BadInput(
                f"The model's input {value.name!r} is no number. Train it on what a channel reports."
            )
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in every_node(graph):
        if node.op_type == "Constant":
            constants[node.output[0]] = node.attribute[0].t
        switch = constants.get("".join(node.input[2:3])) if node.op_type == "Dropout" else None
        is_live = switch is not None and switch.data_type and numpy_helper.to_array(switch).any()
        if is_live or node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
            raise BadInput(
                f"The model uses {node.op_type} at random, so no two runs agree. Export in evaluation mode."
            )
        is_known = onnx.defs.has(node.op_type, node.domain) or (node.domain, node.op_type) in functions
        if not is_known and not node.domain.startswith("com.microsoft"):
            raise BadInput(
                f"The model uses {'.'.join(filter(None, [node.domain, node.op_type]))}, which is no "
                "operator of ONNX. Export the model without custom operators."
            )


def _sealed(original: onnx.ModelProto, ports: Ports, channels: int) -> onnx.ModelProto:
    """With one flat float32 input, of the window and then the state, and likewise one output."""
    model = copy.deepcopy(original)
    graph = model.graph
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        names = [x if isinstance(x, str) else f"import/{len(nodes)}/{at}" for at, x in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                graph.initializer.append(numpy_helper.from_array(np.asarray(value, np.int64), name))
        nodes.append(helper.make_node(operator, names, [output or f"import/{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    size, places = ports.window * channels, dict(ports.readings)
    for name, (_, shape) in ports.states.items():
        places[name], size = size + np.arange(math.prod(shape)).reshape(shape), size + math.prod(shape)
    for value in graph.input:
        is_whole = np.array_equal(places[value.name].ravel(), np.arange(size))
        part = (
            add("Reshape", INPUT, places[value.name].shape)
            if is_whole
            else add("Gather", INPUT, places[value.name])
        )
        add("Cast", part, output=value.name, to=value.type.tensor_type.elem_type)
    nodes += graph.node

    def flat(name: str) -> str:
        return add("Reshape", add("Cast", name, to=TensorProto.FLOAT), [-1])

    parts = [add("Gather", flat(name), kept) for name, kept in ports.answers.items()]
    add("Concat", *parts, *(flat(name) for name, _ in ports.states.values()), output=OUTPUT, axis=0)
    nodes = copy.deepcopy(nodes)
    results = size - ports.window * channels + sum(map(len, ports.answers.values()))
    del graph.node[:], graph.input[:], graph.output[:], graph.value_info[:]
    graph.node.extend(nodes)
    graph.input.append(helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, [size]))
    graph.output.append(helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, [results]))
    return model


def _native_form(sealed: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return lower(sealed)
    except NotStatic as obstacle:
        note(f"The model has {obstacle}, so only --backend onnx can run it.")
    net = at_opset(sealed, OPSET)
    net.ir_version = IR_VERSION
    del net.graph.value_info[:]
    return net


def _samples(window: int, channels: int, seed: int) -> Floats:
    """A stretch about 0 and a positive one, each longer than the window, with a gap between them."""
    random = np.random.default_rng(seed)
    size = (window + 100, channels)
    gap = np.full((2, channels), np.nan)
    gap[0, 1:] = 1
    return np.vstack([random.standard_normal(size), gap, random.uniform(0.5, 2, size)], dtype=np.float32)
