import re
from functools import cache

import numpy as np
import pytest
import torch
from onnx import helper
from torch import nn

from edgethermo.models.nets.architectures import CnnLstm, GraphLstm, Lstm
from edgethermo.models.nets.export import to_onnx
from edgethermo_export import signals as s
from edgethermo_export.backends import native
from edgethermo_export.onnx_import.tracing import Call, Tracer
from edgethermo_export.passes import exact
from edgethermo_export.passes.rounding import rounded
from edgethermo_export.program.model import GoldenTrace, Model
from tests.export.backends.engines import assert_all_agree, on_native, program_of, stream

WINDOW, CHANNELS = 24, 3
INTEGER_ENGINES = {
    "avx512": on_native(lanes=16, registers=32, pairs=True),
    "avx2": on_native(lanes=8, registers=16, pairs=True),
    "sse": on_native(lanes=4, registers=16, pairs=True),
    "neon": on_native(lanes=4, registers=32),
    "scalar": on_native(lanes=1, registers=32, streaming=False),
    "portable": on_native(lanes=1, registers=16, portable=True),
}


class Net(nn.Module):
    def __init__(self, forward, *layers):
        super().__init__()
        self.layers, self.function = nn.ModuleList(layers), forward

    def forward(self, windows):
        return self.function(windows, *self.layers)


def over_time(*layers):
    return Net(lambda x, layers: layers(x.transpose(1, 2)).transpose(1, 2), nn.Sequential(*layers))


def last_of(recurrence):
    return Net(lambda x, layer: layer(x.transpose(0, 1))[0][-1], recurrence)


NETS = {
    "lstm": lambda: Lstm(CHANNELS, 2, (20, 5)),
    "cnn-lstm": lambda: CnnLstm(WINDOW, CHANNELS, 1, (8, 16), units=(18, 8)),
    "graph-lstm": lambda: GraphLstm(np.eye(3) * 0.5 + 0.1, np.eye(3, dtype=bool), 1, width=8, units=(8,)),
    "padded cnn-lstm": lambda: nn.Sequential(
        over_time(
            *(nn.Conv1d(CHANNELS, 8, 3, padding=1), nn.ReLU(), nn.MaxPool1d(2)),
            *(nn.Conv1d(8, 16, 3, padding=1), nn.ReLU(), nn.MaxPool1d(2)),
        ),
        last_of(nn.LSTM(16, 9)),
    ),
    "two positions arrive at once": lambda: nn.Sequential(
        over_time(nn.Conv1d(CHANNELS, 8, 5, padding=2)), last_of(nn.LSTM(8, 8))
    ),
    "gru": lambda: last_of(nn.GRU(CHANNELS, 10, 2)),
    "both directions": lambda: last_of(nn.LSTM(CHANNELS, 6, bidirectional=True)),
    "dilated and grouped": lambda: nn.Sequential(
        over_time(
            *(nn.Conv1d(CHANNELS, 8, 3, dilation=2, padding=2), nn.BatchNorm1d(8), nn.GELU()),
            *(nn.Conv1d(8, 8, 3, stride=2, groups=4), nn.SiLU(), nn.AvgPool1d(2, padding=1)),
        ),
        nn.LayerNorm(8),
        nn.Flatten(),
    ),
    "attention over time": lambda: Net(
        lambda x, layer: (lambda h: torch.softmax(h @ h.transpose(1, 2), -1) @ h)(layer(x)[0]).mean(1),
        nn.RNN(CHANNELS, 8, batch_first=True),
    ),
}


@cache
def windowed(name):
    torch.manual_seed(0)
    module = NETS[name]().eval()
    samples = s.window(s.concat([s.channel(f"x{i}") for i in range(CHANNELS)]), WINDOW)
    prediction = s.net(to_onnx(module, WINDOW, CHANNELS), samples)
    return module, program_of(s.where(s.any_of(s.isnan(samples)), np.nan, prediction), CHANNELS)


@pytest.mark.parametrize("name", NETS)
def test_streamed_nets_equal_torch_on_each_whole_window(name):
    module, program = windowed(name)
    inputs = stream(120, CHANNELS)
    inputs[50, 1] = np.nan
    expected = assert_all_agree(program, inputs, atol=1e-5)
    with torch.no_grad():
        np.testing.assert_allclose(
            expected[-1], module(torch.tensor(inputs[None, -WINDOW:, 1:])).ravel(), atol=1e-5
        )


@pytest.mark.parametrize("name", ["cnn-lstm", "graph-lstm"])
def test_layers_before_the_recurrence_work_on_one_sample(name):
    def most_rows(streaming):
        code = native.generate(windowed(name)[1], native.Options(streaming=streaming)).files["model.c"]
        # The recurrence's own product is the one with no bias.
        return max(map(int, re.findall(r"bias_\d+,\s+\.rows = (\d+)", code[: code.index("void lstm_")])))

    assert most_rows(streaming=True) <= CHANNELS
    assert most_rows(streaming=False) >= 20


@pytest.mark.parametrize(("form", "lanes"), [("float16", 1), ("float16", 8), ("int8", 1), ("int8", 8)])
def test_rounded_weights_are_stored_narrow_and_lose_nothing_more(form, lanes):
    program, inputs = windowed("cnn-lstm" if lanes == 1 else "gru")[1], stream(60, CHANNELS)
    model, cost, _ = rounded(Model(program, GoldenTrace.record(program, inputs), {}), form)
    assert 1e-6 < cost < 0.01
    code = native.generate(model.program, native.Options(lanes=lanes, narrow_weights=True)).files["model.c"]
    assert not re.search(r"ET_FLOAT32[^}]*depth = \d\d", code)
    actual = on_native(lanes=lanes, narrow_weights=True)(model.program, inputs)
    np.testing.assert_allclose(actual, model.golden.outputs, atol=2e-6)


def in_integers(program, inputs):
    return rounded(Model(program, GoldenTrace.record(program, inputs), {}), "int8", integers=True)


@pytest.mark.parametrize(
    "name", ["lstm", "graph-lstm", "padded cnn-lstm", "gru", "both directions", "attention over time"]
)
def test_nets_in_integers_give_the_reference_s_bits_and_stay_near_the_float_net(name):
    inputs = stream(70, CHANNELS)
    inputs[30, 1] = np.nan
    model, cost, obstacles = in_integers(windowed(name)[1], inputs)
    assert not obstacles
    assert 1e-6 < cost < 0.02
    assert "et_dense(" not in native.generate(model.program, native.Options()).files["model.c"]
    engines = list(INTEGER_ENGINES.values())
    for engine in engines if name == "lstm" else [engines[list(NETS).index(name) % len(engines)]]:
        # That net ends in a mean, which feeds no layer and so is left as it is.
        atol = 1e-6 * (name == "attention over time")
        np.testing.assert_allclose(engine(model.program, inputs), model.golden.outputs, rtol=0, atol=atol)


def test_gates_in_integers_give_the_reference_s_bits():
    program, inputs = windowed("lstm")[1], stream(70, CHANNELS)
    inputs[30, 1], inputs[60:, 1:] = np.nan, inputs[60:, 1:] * 300
    model, cost, _ = rounded(Model(program, GoldenTrace.record(program, inputs), {}), "int8", True, True)
    assert cost < 0.1
    engine = on_native(lanes=1, registers=8, soft_float=True)
    np.testing.assert_array_equal(engine(model.program, inputs), model.golden.outputs)
    x = Tracer().input(np.linspace(-9, 9, 100_001, dtype=np.float32), "x")
    np.testing.assert_allclose(exact.integer_tanh(x).example, np.tanh(x.example), atol=2e-4)


def test_no_overload_wraps_or_clips_a_net_in_integers():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Flatten(), nn.Linear(900, 40), nn.ReLU(), nn.Linear(40, 1))
    nn.init.constant_(module[1].weight, 0.01)
    samples = s.window(s.concat([s.channel("x0"), s.channel("x0"), s.sin(s.clock())]), 300)
    program, inputs = program_of(s.net(to_onnx(module, 300, 3), samples), 1), stream(320, 1)
    model = in_integers(program, inputs).model
    inputs[:, 1] = 1e9
    actual = INTEGER_ENGINES["avx2"](model.program, inputs)
    np.testing.assert_allclose(actual[-1], GoldenTrace.record(program, inputs).outputs[-1], rtol=0.05)
    np.testing.assert_array_equal(actual[-1], GoldenTrace.record(model.program, inputs).outputs[-1])


@pytest.mark.parametrize("name", ["Cos", "Elu", "Erf", "Exp", "Sigmoid", "Sin", "Softmax", "Tanh"])
def test_the_exact_form_of_a_function_is_close_to_it(name):
    graph = Tracer()
    x = graph.input(np.linspace(-30, 30, 2001, dtype=np.float32), "x")
    op = Call(graph, helper.make_node(name, ["x"], ["y"]), [x], 17, None)
    np.testing.assert_allclose(exact.RULES[name](op).example, op.unchanged()[0].example, rtol=1e-4, atol=4e-4)


def test_a_net_that_back_ends_would_round_differently_stays_in_float32():
    net = to_onnx(nn.Sequential(nn.Flatten(), nn.Linear(8, 2)), 8, 1)
    program = program_of(s.net(net, s.window(s.exp(s.channel("x0")), 8)), 1)
    assert in_integers(program, stream(20, 1)).obstacles == ["an input that depends on Exp"]
