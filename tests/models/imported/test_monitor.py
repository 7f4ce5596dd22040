"""An imported forecaster reads lags and rolling means, and with a history becomes a monitor."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from typer.testing import CliRunner

from edgethermo.cli import app
from edgethermo.simulation import transformer
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import STATUSES

INPUTS = {
    "oil_2h": {"column": "top_oil", "lag": "2h"},
    "load_mean": {"column": "load", "mean": "6h", "lag": "1h"},
}
NAMES = ["top_oil", "oil_2h", "load_mean", "ambient"]


def cli(*arguments):
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0


@pytest.fixture(scope="module")
def forecaster():
    history = transformer.history(days=50, seed=0, dropouts=False).round(
        dict.fromkeys(["top_oil", "ambient"], 1)
    )
    lags = {"oil_2h": history["top_oil"].shift(2), "load_mean": history["load"].shift(1).rolling(6).mean()}
    features = history.assign(**lags)[NAMES]
    model = xgboost.XGBRegressor(n_estimators=20, max_depth=3).fit(features[6:800], history["top_oil"][9:803])
    return model, history, model.predict(features)


def test_lags_and_means_are_those_of_pandas_once_they_have_filled(imported, everywhere, forecaster):
    model, history, expected = forecaster
    program = imported(model, ["top_oil"], inputs=NAMES, config={"inputs": INPUTS}, horizon=["3h"])
    outputs = everywhere(program, history[[channel.name for channel in program.interface.channels]][:200])
    np.testing.assert_allclose(outputs[:, 6:, 0], [expected[6:200]] * 3, atol=1e-3)
    np.testing.assert_allclose(outputs[:, :6, 0], [history["top_oil"][:6]] * 3, atol=1e-3)
    assert [STATUSES[int(code)] for code in outputs[0, :7, 1]] == ["warming_up"] * 6 + ["good"]


def test_with_a_history_it_gets_intervals_a_fallback_alarms_and_a_report(tmp_path, monkeypatch, forecaster):
    monkeypatch.chdir(tmp_path)
    model, history, expected = forecaster
    model.save_model(tmp_path / "trees.json")
    history.to_csv(tmp_path / "history.csv", index=False)
    (tmp_path / "lags.toml").write_text(
        '[inputs]\noil_2h = { column = "top_oil", lag = "2h" }\n'
        'load_mean = { column = "load", mean = "6h", lag = "1h" }\n'
    )
    limit = round(history["top_oil"].quantile(0.8))
    options = (
        f"--predict top_oil --period 1h --horizon 3h --limit {limit} --monitor history.csv --config lags.toml"
    )
    cli("import", "trees.json", *(f"--input={name}" for name in NAMES), *options.split(), "-o", "m")
    assert "top_oil+3h" in json.loads((tmp_path / "m/metrics.json").read_text())["outputs"]
    assert (tmp_path / "m/report.html").is_file()

    history.assign(load=history["load"].mask(history.index >= 1150, -9999)).to_csv(
        tmp_path / "later.csv", index=False
    )
    cli("run", "m", "later.csv", "-o", "out.csv")
    out, truth = pd.read_csv(tmp_path / "out.csv"), history["top_oil"].shift(-3)
    np.testing.assert_allclose(out["top_oil+3h"][6:1150], expected[6:1150], atol=1e-3)
    assert truth.between(out["top_oil+3h_low"], out["top_oil+3h_high"])[850:1150].mean() > 0.8
    assert out["alarm_limit"].any()
    assert (out["status"].iloc[-1], out["alarm_sensor"].iloc[-1]) == ("held", 1)
    assert np.isfinite(out["top_oil+3h"].iloc[-1])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (INPUTS, "it is a forecast. Give its --horizon"),
        (INPUTS | {"oil_2h": {"column": "top_oil", "lag": "90min"}}, "90min must be the period"),
        (INPUTS | {"oil_2h": {"column": "top_oil", "lags": "2h"}}, "Did you mean 'lag'"),
        (INPUTS | {"oil_3h": INPUTS["oil_2h"]}, "oil_3h"),
    ],
)
def test_inputs_that_make_no_sense_are_refused(imported, forecaster, inputs, message):
    with pytest.raises(BadInput, match=message):
        imported(forecaster[0], ["top_oil"], inputs=NAMES, config={"inputs": inputs}, monitor=forecaster[1])
