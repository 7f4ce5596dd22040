"""Imported nets give torch's answers on every back end, from the first full window."""

import io
import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pandas as pd
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

import edgethermo
from edgethermo.simulation import transformer
from edgethermo_export.exporting import export
from edgethermo_export.program.model import Model
from edgethermo_export.program.reference import plain_session
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import STATUSES
from tests.models.imported.torch_nets import (
    WINDOW,
    Activations,
    Attentive,
    Convolutional,
    Recurrent,
    Resampling,
    Stateful,
    TimeFirst,
    exported,
)

SAMPLES = np.random.default_rng(1).normal(size=(60, 3)).astype(np.float32)
BOTH = ["oil", "winding"]


def made(kind):
    torch.manual_seed(0)
    return kind().eval()


def by_torch(net):
    with torch.no_grad():
        outputs = net(torch.tensor(sliding_window_view(SAMPLES, WINDOW, axis=0)).transpose(1, 2))
    return np.column_stack(outputs if isinstance(outputs, tuple) else [outputs])


def text_model(signature, body, opset=17):
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}]> net {signature} {{ {body} }}'
    )


def summing(shape="N, 2, 3", kind="float", opset=17):
    return text_model(f"({kind}[{shape}] x) => ({kind}[1] y)", "y = ReduceSum <keepdims = 0> (x)", opset)


def statuses(outputs):
    assert (outputs[:, :, -1] == outputs[0, :, -1]).all()
    return [STATUSES[int(code)] for code in outputs[0, :, -1]]


@pytest.mark.parametrize(
    ("kind", "opset"),
    [
        (Recurrent, 9),
        (Recurrent, 20),
        (Convolutional, 11),
        (Convolutional, 20),
        (Attentive, 18),
        (Activations, 20),
        (Resampling, 17),
        (Resampling, 20),
    ],
)
def test_a_torch_net_matches_from_its_first_full_window(imported, everywhere, kind, opset):
    net = made(kind)
    outputs = everywhere(imported(exported(net, opset), BOTH), SAMPLES)
    assert np.isnan(outputs[:, : WINDOW - 1, :2]).all()
    np.testing.assert_allclose(outputs[:, WINDOW - 1 :, :2], [by_torch(net)] * 3, atol=1e-4)
    assert statuses(outputs) == ["warming_up"] * (WINDOW - 1) + ["good"] * (len(SAMPLES) - WINDOW + 1)


@pytest.mark.filterwarnings("ignore")
def test_torchs_default_export_with_weights_in_a_side_file(imported, everywhere, tmp_path):
    net = made(Activations)
    torch.onnx.export(net, (torch.zeros(1, WINDOW, 3),), tmp_path / "net.onnx", verbose=False)
    assert (tmp_path / "net.onnx.data").stat().st_size
    program = imported(tmp_path / "net.onnx", BOTH)
    (tmp_path / "net.onnx.data").unlink()
    np.testing.assert_allclose(
        everywhere(program, SAMPLES)[:, WINDOW - 1 :, :2], [by_torch(net)] * 3, atol=1e-4
    )
    with pytest.raises(BadInput, match=r"net\.onnx\.data"):
        imported(tmp_path / "net.onnx", BOTH)


@pytest.mark.parametrize("hole", [np.nan, np.inf, -3276.8])
def test_a_gap_empties_the_outputs_until_the_window_is_real_again(imported, everywhere, hole):
    outputs = everywhere(imported(summing()), [[1, 2, 3], [1, 1, 1], [1, hole, 1], [2, 2, 2], [-3000, 0, 0]])
    np.testing.assert_allclose(outputs[..., 0], [[np.nan, 9, np.nan, np.nan, -2994]] * 3)
    assert statuses(outputs) == ["warming_up", "good", "invalid", "warming_up", "good"]


def test_an_answer_that_is_not_finite_is_invalid(imported, everywhere):
    program = imported(text_model("(float[1, 3] x) => (float[1, 3] y)", "y = Log(x)"), list("abc"))
    assert statuses(everywhere(program, [[1, 2, 3], [0, 2, 3], [-1, 2, 3]])) == ["good", "invalid", "invalid"]


def test_sensor_checks_exist_only_when_configured(imported, everywhere):
    config = {"sensors": {"hold": "1h", "channels": {"load": {"low": 0, "high": 100}}}}
    outputs = everywhere(imported(summing("1, 3"), config=config), [[1, 2, 3], [500, 2, 4], [500, 2, 5]])
    np.testing.assert_array_equal(outputs[..., 0], [[6, 7, np.nan]] * 3)
    assert statuses(outputs) == ["good", "held", "invalid"]


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ("N, T, C", {"window": 2}, [1, 2, 3, 4, 5, 6]),
        ("1, 6", {"window": 2}, [1, 2, 3, 4, 5, 6]),
        ("1, 3, 2", {"channels_first": True}, [1, 4, 2, 5, 3, 6]),
    ],
)
def test_other_layouts_get_the_oldest_sample_first(imported, everywhere, shape, options, expected):
    model = text_model(f"(float[{shape}] x) => (float[1, 6] y)", "y = Flatten(x)")
    outputs = everywhere(imported(model, list("abcdef"), **options), [[1, 2, 3], [4, 5, 6]])
    np.testing.assert_array_equal(outputs[:, 1, :-1], [expected] * 3)


def test_the_newest_opset_converts(imported, everywhere):
    model = summing(opset=onnx.defs.onnx_opset_version())
    model.ir_version = onnx.IR_VERSION
    assert (everywhere(imported(model), [[1, 2, 3], [4, 5, 6]])[:, 1, 0] == 21).all()


@pytest.mark.parametrize(
    ("model", "operator"),
    [
        (text_model("(float[1, 3] x) => (float[1] y)", "h = Hardmax(x) y = ReduceSum(h)"), "Hardmax"),
        (text_model("(float[1, 3] x) => (float[1] y)", "h = Atan(x) y = ReduceSum(h)"), "Atan"),
    ],
)
def test_an_unsupported_operator_is_named_and_runs_on_onnx(imported, tmp_path, model, operator):
    imported(model)
    with pytest.raises(BadInput, match=f"{operator}.*--backend onnx"):
        export(tmp_path / "model", tmp_path / "native.etb")
    with pytest.raises(BadInput, match=f"{operator}.*runs native code alone"):
        export(tmp_path / "model", tmp_path / "native.etb", target="cortex-m7")
    assert export(tmp_path / "model", tmp_path / "onnx.etb", backend="onnx").checks[0].result == "passed"


def test_data_gives_the_golden_trace_its_range_and_the_model_its_grid(imported, tmp_path):
    table = pd.DataFrame(SAMPLES + 20, columns=["flow", "Ambient (°C)", "load"])
    table.insert(0, "time", pd.date_range("2024-01-01 00:30", periods=len(table), freq="h", tz="UTC"))
    interface = imported(summing(), data=table).interface
    assert [channel.name for channel in interface.channels] == ["load", "Ambient (°C)", "flow"]
    assert interface.timing.phase_s == 1800
    made_up = Model.load(tmp_path / "model").golden.inputs[:, 1:]
    assert np.nanmean(made_up) == pytest.approx(20, abs=0.3)
    assert np.isin(made_up, SAMPLES + 20).mean() < 0.01


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (summing("1, 3, 24"), {}, "Add --channels-first"),
        (summing("1, 24, 5"), {}, r"\[1, 24, 5\], but 3 --input"),
        (summing("1, T, 3"), {}, "--window"),
        (summing("1, 5000, 3"), {}, "1 to 4096"),
        (text_model("(float[8, 3] x) => (float[8, 3] y)", "y = Relu(x)"), {}, "a batch of 8"),
        (summing("1, 3, 3"), {}, "--channels-first or --channels-last"),
        (
            text_model(
                "(float[1, 3] x) => (float[1, 3] y) <float p = {0.5}, bool t = {1}>", "y = Dropout(x, p, t)"
            ),
            {},
            "evaluation mode",
        ),
        (summing("1, 3", "int64"), {}, "not a tensor of floats"),
        (
            text_model("(float[1, 3] x, float[1, 1] h) => (float[1, 3] y)", "y = Add(x, h)"),
            {},
            "'h'.*next value",
        ),
        (
            text_model("(float[1, 3] x) => (float[1, 3] y)", "y = Mystery(x)"),
            {},
            "Mystery, which is no operator",
        ),
        (
            text_model("(float[1, 3] x) => (float[1] y)", "r = RandomNormalLike(x) y = ReduceSum(r)"),
            {},
            "Random",
        ),
        (summing(), {"inputs": ["a", "b", "a"]}, "'a' is taken"),
        (summing(), {"period": None}, "--period"),
        (summing(), {"config": {"alarms": {}}}, "alarms"),
    ],
)
def test_a_net_that_does_not_fit_is_refused_with_the_way_out(imported, tmp_path, model, options, message):
    with pytest.raises(BadInput, match=message):
        imported(model, **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({"model": 1}), "pickle"),
        (b"", "not a model file"),
        (b"time,oil\n", "not a model file"),
        (b'{"a": 1}', "Cannot import"),
        (summing().SerializeToString()[:40], "Cannot import"),
    ],
    ids=["pickle", "empty", "table", "other JSON", "cut short"],
)
def test_a_file_that_is_no_model_is_refused(imported, tmp_path, content, message):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(BadInput, match=message):
        imported(tmp_path / "net.onnx")


def test_the_command_imports_and_run_gives_the_outputs(cli, tmp_path):
    onnx.save(summing(), tmp_path / "net.onnx")
    names = ["--input", "a", "--input", "b", "--input", "c", "--predict", "oil"]
    result = cli("import", "net.onnx", *names, "--period", "1h", "-o", "model", cwd=tmp_path)
    assert "rows agree" in result.stdout
    assert not result.stderr
    (tmp_path / "rows.csv").write_text("time,c,b,a\n2024-01-01T00:00,1,2,3\n2024-01-01T01:00,4,5,6\n")
    cli("run", "model", "rows.csv", "-o", "out.csv", cwd=tmp_path)
    written = pd.read_csv(tmp_path / "out.csv")
    assert written.iloc[1].to_dict() == {"time": "2024-01-01T01:00:00", "oil_estimate": 21, "status": "good"}


WINDOWS = sliding_window_view(SAMPLES, WINDOW, axis=0).transpose(0, 2, 1).copy()


def saved(net, *example, **options):
    file = io.BytesIO()
    torch.onnx.export(net, example, file, dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("open_axes", [{}, {0: "time"}, {0: "time", 1: "batch"}, None])
def test_a_net_with_time_first_gets_its_samples_in_order(imported, everywhere, open_axes):
    """It answers for every tick of its window, of which the newest counts. None is the module itself."""
    net = source = made(TimeFirst)
    if open_axes is not None:
        source = saved(net, torch.zeros(WINDOW, 1, 3), input_names=["x"], dynamic_axes={"x": open_axes})
    expected = net(torch.tensor(WINDOWS).transpose(0, 1))[-1].detach()
    outputs = everywhere(imported(source, window=None if open_axes == {} else WINDOW), SAMPLES)
    np.testing.assert_allclose(outputs[:, WINDOW - 1 :, :1], [expected] * 3, atol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_state_is_kept_through_a_short_gap_and_cleared_by_a_long_one(imported, everywhere):
    net, zeros = made(Stateful), torch.zeros(1, 1, 4)
    names = {"input_names": ["x", "h0", "c0"], "output_names": ["y", "cn", "hn"]}
    program = imported(saved(net, torch.zeros(1, 1, 3), zeros, zeros + 0, **names), window=5)
    samples, expected = SAMPLES.copy(), np.full(60, np.nan)
    samples[10:14, 1] = samples[30:35, 0] = np.nan
    for run in (np.r_[:10, 14:30], np.r_[35:60]):
        expected[run] = net(torch.tensor(SAMPLES[None, run]), zeros, zeros)[0].detach().ravel()
    outputs = everywhere(program, samples)
    np.testing.assert_allclose(outputs[..., 0], [expected] * 3, atol=1e-4)
    assert [status == "invalid" for status in statuses(outputs)] == np.isnan(expected).tolist()
    assert [statuses(outputs)[at] for at in (0, 14, 29, 35, 59)] == [
        "warming_up",
        "warming_up",
        "good",
        "warming_up",
        "good",
    ]
    assert program.interface.memory >= 5


class Lagging(torch.nn.Module):
    def __init__(self, ticks):
        super().__init__()
        self.ticks = ticks

    def forward(self, sample, rise):
        rise = rise + (0.1 * sample[:, :1] - rise) / self.ticks
        return sample[:, 1:2] + rise, rise


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("ticks", "with_data"), [(3, False), (60, False), (60, True)])
def test_a_stateful_net_is_good_only_once_it_has_settled(imported, everywhere, ticks, with_data):
    names = {"input_names": ["x", "rise"], "output_names": ["y", "next_rise"]}
    samples = np.tile(np.float32([1170, 20, 1]), (900, 1))
    data = pd.DataFrame(samples, pd.date_range("2024", periods=900, freq="h"), ["load", "ambient", "flow"])
    source = saved(Lagging(ticks), torch.zeros(1, 3), torch.zeros(1, 1), **names)
    program = imported(source, data=data if with_data else None)
    samples[400:424] = np.nan
    outputs = everywhere(program, samples)
    good = np.array(statuses(outputs)) == "good"
    assert np.abs(outputs[0, good, 0] - 137).max() < 1
    assert good[6 * ticks : 400].all()
    assert good[424 + 6 * ticks :].all()
    assert program.interface.memory >= good.argmax()


@pytest.mark.filterwarnings("ignore")
def test_a_net_that_is_settling_raises_no_fault_alarm(imported, tmp_path):
    names = {"input_names": ["x", "rise"], "output_names": ["y", "next_rise"]}
    data = transformer.history(15, period_s=600, dropouts=False)
    data["top_oil"] = data["ambient"] + (0.1 * data["load"]).ewm(alpha=1 / 30, adjust=False).mean()
    source = saved(Lagging(30), torch.zeros(1, 2), torch.zeros(1, 1), **names)
    imported(source, ["top_oil"], inputs=["load", "ambient"], period="10min", monitor=data)
    data.loc[400:435, "load"] = np.nan
    assert not edgethermo.run(tmp_path / "model", data[:700])["alarm_residual"].any()


@pytest.mark.filterwarnings("ignore")
def test_keras_layers_match_keras(imported, everywhere, tmp_path):
    os.environ["KERAS_BACKEND"] = "torch"
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((WINDOW, 3)),
            layers.Conv1D(4, 3, strides=3, activation="relu"),
            layers.LSTM(4, activation="relu", return_sequences=True),
            layers.GRU(4),
            layers.Dense(1),
        ]
    )
    expected = model.predict(WINDOWS, verbose=0)
    model.export(tmp_path / "net.onnx", format="onnx", verbose=False)
    outputs = everywhere(imported(tmp_path / "net.onnx"), SAMPLES)
    np.testing.assert_allclose(outputs[:, WINDOW - 1 :, :1], [expected] * 3, atol=1e-4)


def test_tensorflows_loop_is_written_out(imported, everywhere):
    path = Path(__file__).with_name("files") / "keras_gru.onnx"
    session = plain_session(onnx.load(path))
    (expected,) = session.run(None, {session.get_inputs()[0].name: 100 * WINDOWS})
    outputs = everywhere(imported(path), 100 * SAMPLES)
    np.testing.assert_allclose(outputs[:, WINDOW - 1 :, :1], [expected] * 3, atol=1e-4)


def test_a_loop_that_the_data_ends_runs_on_onnx_alone(imported, tmp_path, capsys):
    body = """s = ReduceMax <keepdims = 0> (x)
        y = Loop (n, t, s) <body = b (int64 i, bool c, float v) => (bool more, float half) {
            half = Mul(v, k) more = Greater(half, k) }>"""
    imported(text_model("(float[1, 3] x) => (float y) <int64 n = {9}, bool t = {1}, float k = {0.5}>", body))
    assert "a Loop whose length depends on the data" in capsys.readouterr().err
    assert export(tmp_path / "model", tmp_path / "onnx.etb", backend="onnx").checks[0].result == "passed"


@pytest.mark.parametrize("opset", [13, 21])
def test_quantised_weights_become_constants(imported, everywhere, opset):
    weights = "<int8[3, 2] q = {1, -2, 3, 4, -128, 127}, float[2] s = {0.5, 0.25}, int8[2] z = {0, 1}>"
    body = "w = DequantizeLinear <axis = 1> (q, s, z) y = MatMul(x, w)"
    program = imported(text_model(f"(float[1, 3] x) => (float[1, 2] y) {weights}", body, opset), BOTH)
    np.testing.assert_array_equal(everywhere(program, [[1, 2, 1]])[:, 0, :2], [[-60.5, 32.25]] * 3)
