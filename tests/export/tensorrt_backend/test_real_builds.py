"""TensorRT-RTX parses and builds with no GPU, though it cannot load or run what it builds."""

from types import SimpleNamespace

import numpy as np
import onnx.parser
import pytest
import torch

from edgethermo.models.imported.nets import from_onnx
from edgethermo.models.imported.source import InputLayout
from edgethermo.models.nets.architectures import CnnLstm, GraphLstm, Lstm, WithLinearPath
from edgethermo.models.nets.export import to_onnx
from edgethermo_export.backends import native
from edgethermo_export.backends.tensorrt import OPERATORS, lint
from edgethermo_export.program import declared_shape
from edgethermo_export.signals import number
from edgethermo_runtime.errors import CheckFailed
from edgethermo_runtime.runners.engine import build_engine
from tests.models.imported.torch_nets import Convolutional, Recurrent, exported


def imported(module):
    return from_onnx(exported(module), InputLayout("abc"), 2, 0).formula(number(np.zeros(3))).details["model"]


NETS = {
    "lstm": lambda: to_onnx(Lstm(1, 1, (100, 50)), 10, 1),
    "cnn-lstm": lambda: to_onnx(WithLinearPath(CnnLstm(24, 9, 1), 24, 9, 1), 24, 9),
    "graph-lstm": lambda: to_onnx(GraphLstm(np.eye(5) * 0.5 + 0.1, np.eye(5, dtype=bool), 1), 24, 5),
    "imported GRU": lambda: imported(Recurrent()),
    "imported convolution": lambda: imported(Convolutional()),
}


@pytest.fixture
def rtx():
    """The real module, but building for one GPU architecture, and keeping each network and configuration."""
    real = pytest.importorskip(
        "tensorrt_rtx_bindings", reason="TensorRT-RTX is not installed; see docs/jetson.md"
    )
    built = []

    class Builder(real.Builder):
        def build_serialized_network(self, network, config):
            config.num_compute_capabilities = 1
            config.set_compute_capability(real.ComputeCapability.SM86, 0)
            built.append((network, config))
            return super().build_serialized_network(network, config)

    return SimpleNamespace(**vars(real) | {"Builder": Builder, "built": built})


def lstm(attributes):
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        net (float[1, 1, 1] x) => (float[1, 1, 1, 1] y)
        <float[1, 4, 1] w = {{1, 2, 3, 4}}> {{ y = LSTM <hidden_size = 1, {attributes}> (x, w, w) }}
    """)


@pytest.mark.parametrize("name", NETS)
def test_each_net_passes_the_lint_and_builds_without_tf32(rtx, name):
    torch.manual_seed(0)
    net = NETS[name]()
    assert not list(lint(net))
    assert len(build_engine(rtx, rtx.Logger(rtx.Logger.ERROR), net.SerializeToString())) > 1000
    ((network, config),) = rtx.built
    assert not config.get_flag(rtx.BuilderFlag.TF32)
    assert (network.num_inputs, network.num_outputs) == (1, 1)
    for tensor, value in (network.get_input(0), *net.graph.input), (network.get_output(0), *net.graph.output):
        assert (tensor.name, tuple(tensor.shape)) == (value.name, declared_shape(value))
        assert tensor.dtype == rtx.DataType.FLOAT


@pytest.mark.filterwarnings("ignore:Use del obj")
def test_the_parsers_refusal_is_reported(rtx):
    with pytest.raises(CheckFailed, match="cannot parse a net"):
        build_engine(rtx, rtx.Logger(rtx.Logger.INTERNAL_ERROR), lstm("input_forget = 1").SerializeToString())


@pytest.mark.parametrize(
    ("attributes", "problem"),
    [
        ("layout = 1", "LSTM with layout=1"),
        ("input_forget = 1", "LSTM with input_forget=1"),
        (
            'direction = "bidirectional", activations = ["Tanh", "Tanh", "Tanh", "Tanh", "Relu", "Tanh"]',
            "LSTM with other activations backwards than forwards",
        ),
    ],
)
def test_the_lint_names_what_tensorrt_refuses_or_misreads(attributes, problem):
    assert list(lint(lstm(attributes))) == [problem]


def test_the_lint_refuses_half_precision_newer_opsets_and_unknown_operators():
    net = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18]>
        net (float[1] x) => (float16[1] y) { soft = Mish(x)  y = Cast <to = 10> (soft) }
    """)
    assert list(lint(net)) == [
        "opset 18 with IR version 8",
        "the operator Mish",
        "Cast with the type FLOAT16",
    ]


def test_the_fallback_can_compile_every_operator_that_the_lint_allows():
    assert {"Constant", "ConstantOfShape"} == OPERATORS - native.SUPPORTED_OPERATORS
