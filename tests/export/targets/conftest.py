import zipfile
from functools import cache

import numpy as np
import pytest
import treelite.model_builder as trees
from onnx import TensorProto, helper, numpy_helper

from edgethermo_export import signals as s
from edgethermo_export.assembly import build
from edgethermo_export.build.targets import load_target
from edgethermo_export.exporting import export
from edgethermo_export.program import IR_VERSION, OPSET
from edgethermo_export.program.model import GoldenTrace, Model
from edgethermo_runtime.bundle import Bundle, pack
from edgethermo_runtime.interface import Channel, Output, Timing

EMULATORS = {
    "x86_64": "qemu-x86_64",
    "aarch64": "qemu-aarch64",
    "armv7": "qemu-arm",
    "riscv64": "qemu-riscv64",
    "cortex-m": "qemu-system-arm",
    "riscv32": "qemu-system-riscv32",
}
WINDOW = 12


def lstm(width, random):
    """An LSTM over a window of two channels."""

    def weights(name, *shape):
        return numpy_helper.from_array(random.normal(0, 0.2, shape).astype(np.float32), name)

    nodes = [
        helper.make_node("Transpose", ["x"], ["steps"], perm=[1, 0, 2]),
        helper.make_node("LSTM", ["steps", "w", "r"], ["", "last"], hidden_size=width),
        helper.make_node("MatMul", ["last", "head"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, WINDOW, 2])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 1, 1])],
        [weights("w", 1, 4 * width, 2), weights("r", 1, 4 * width, width), weights("head", width, 1)],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def _stump():
    builder = trees.ModelBuilder(
        threshold_type="float32",
        leaf_output_type="float32",
        metadata=trees.Metadata(2, "kRegressor", False, 1, [1], (1, 1)),
        tree_annotation=trees.TreeAnnotation(1, [0], [0]),
        postprocessor=trees.PostProcessorFunc("identity"),
        base_scores=[0.0],
    )
    builder.start_tree()
    builder.start_node(0)
    builder.numerical_test(0, 50.0, default_left=True, opname="<", left_child_key=1, right_child_key=2)
    builder.end_node()
    for key, value in ((1, -1.5), (2, 2.5)):
        builder.start_node(key)
        builder.leaf(value)
        builder.end_node()
    builder.end_tree()
    return builder.commit()


def _model(program, inputs):
    return Model(
        program, GoldenTrace.record(program, inputs), {"family": "test", "trained_at": 1_700_000_000}
    )


@pytest.fixture(scope="session")
def small_model():
    """Makes a model with one of everything: a net, a tree, feedback, the clock, a setting and an alarm."""

    @cache
    def make(width=16, timing=Timing(3600)):  # noqa: B008
        random = np.random.default_rng(0)
        oil, load, last = s.channel("oil"), s.channel("Load, A"), s.Feedback(0.0)
        recent = s.window(s.concat([oil / 50, load / 500]), WINDOW)
        broken = s.any_of(s.isnan(recent))
        forecast = oil + s.where(broken, 0, s.net(lstm(width, random), s.fill(recent, 0)).reshape())
        outputs = [
            (Output("oil+1h"), forecast + s.forest(_stump(), s.concat([oil, load]))[0]),
            (Output("=mean"), last.feed(0.9 * last + 0.1 * s.fill(oil, 0))),
            (Output("clock"), s.clock()),
            (Output("spare"), s.channel("spare")),
            (Output("alarm_hot", "alarm"), s.number(oil > s.setting("limit", 55, "The alarm level."))),
            (Output("status", "status"), s.where(s.isnan(oil), 4, s.number(broken))),
        ]
        channels = [Channel("oil", "°C"), Channel("Load, A"), Channel("spare", optional=True)]
        inputs = random.normal([0, 50, 500, 0], [0, 5, 100, 1], (64, 4)).astype(np.float32)
        inputs[:, 0] = 3600 * np.arange(64)
        inputs[30:33, 1:] = np.nan
        return _model(build(channels, outputs, timing), inputs)

    return make


@pytest.fixture(scope="session")
def model_of():
    """Makes a model whose one output is a formula of the channel `x`."""

    def make(formula, timing=None):
        program = build([Channel("x")], [(Output("y"), formula(s.channel("x")))], timing)
        return _model(program, np.linspace([0, 1], [0, 2], 32, dtype=np.float32))

    return make


@pytest.fixture(scope="session")
def emulator(installed):
    """Skips unless this machine can run the target's code."""

    def require(name):
        target = load_target(name)
        if not target.runs_here():
            installed(EMULATORS[target.architecture])

    return require


@pytest.fixture(scope="session")
def exported(small_model, emulator, tmp_path_factory):
    """The small model's export for a target, made once."""

    @cache
    def make(target="host", width=16):
        emulator(target)
        return export(small_model(width), tmp_path_factory.mktemp(target) / "small.etb", target=target)

    return make


@pytest.fixture
def repacked(tmp_path):
    """A copy of a bundle with other members, and hashes that match them."""

    def make(path, changes):
        bundle = Bundle(path)
        files = {name: bundle.read(name) for name in bundle.manifest.files}
        copy = tmp_path / "repacked.etb"
        copy.write_bytes(pack(bundle.manifest, files | changes))
        return copy

    return make


@pytest.fixture(scope="session")
def member():
    def read(path, name):
        with zipfile.ZipFile(path) as archive:
            return archive.read(name)

    return read
