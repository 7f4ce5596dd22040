"""Imported nets give torch's answers on every back end, from the first full window."""

import pickle

import numpy as np
import onnx
import onnx.parser
import pandas as pd
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

from edgethermo_export.exporting import export
from edgethermo_export.program.model import Model
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import STATUSES
from tests.models.imported.torch_nets import (
    WINDOW,
    Activations,
    Attentive,
    Convolutional,
    Recurrent,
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
        (summing("1, 3", "double"), "Cast"),
    ],
)
def test_an_unsupported_operator_is_named_and_runs_on_onnx(imported, tmp_path, model, operator):
    imported(model)
    with pytest.raises(BadInput, match=f"{operator}.*--backend onnx"):
        export(tmp_path / "model", tmp_path / "native.etb")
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
        (summing("8, 3"), {}, r"\[1, channels\]"),
        (summing("1, 3", "int64"), {}, "not a tensor of floats"),
        (text_model("(float[1, 3] x, float[1, 3] h) => (float[1, 3] y)", "y = Add(x, h)"), {}, r"\(x, h\)"),
        (text_model("(float[1, 3] x) => (float[1, 3] y)", "y = Mystery(x)"), {}, "Mystery"),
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
