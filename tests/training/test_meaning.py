"""What a reading or an output means is in the interface, so every way of running a model agrees."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor

import edgethermo
import edgethermo_runtime
from edgethermo_runtime import snapshot
from tests.training.rig import unit

FRAME = unit(400).assign(load=lambda rows: (1000 * rows.load).round(1))
PLATE = {"cooling": "ONAF", "rated_load": 1000, "top_oil_rise": 50, "hot_spot_gradient": 26, "loss_ratio": 6}


def bundle_of(frame, folder, predict):
    options = {"model": "persistence", "load": "load", "ambient": "ambient", "limit": 80}
    edgethermo.train(frame, predict=predict, output=folder, config={"nameplate": PLATE}, **options)
    return edgethermo.export(folder, folder.with_suffix(".etb")).path


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return bundle_of(FRAME, tmp_path_factory.mktemp("meaning") / "model", "oil")


@pytest.mark.parametrize("code", [-999.9, 9999.99, -6999, 3e5, -200])
def test_a_code_gets_the_same_answer_from_a_file_and_on_a_device(bundle, code):
    rows = FRAME[:30].assign(load=FRAME.load.mask(FRAME.index == 20, code))
    replayed = edgethermo.run(bundle, rows)
    device = edgethermo_runtime.load(bundle)
    stepped = pd.DataFrame(device.step(row.pop("time"), row) for row in rows.to_dict("records"))
    for name in ("hot_spot", "life_used", "alarm_sensor"):
        np.testing.assert_array_equal(replayed[name], stepped[name])
    assert replayed.status.tolist() == stepped.status.tolist()
    assert replayed.alarm_sensor[20] == (code != -200)


@pytest.mark.parametrize("wild", [-999, 900, 0])
def test_a_bad_reading_is_rejected_before_the_mean(bundle, wild):
    extra = FRAME[20:21].assign(time=FRAME.time[20] - pd.Timedelta("10min"), oil=wild)
    rows = edgethermo.run(bundle, pd.concat([FRAME[:20], extra, FRAME[20:30]]))
    assert rows["oil+1h"][20] == pytest.approx(FRAME.oil[20])


def test_renaming_a_column_keeps_its_alarm_and_the_life_used(bundle, tmp_path):
    before = edgethermo_runtime.load(bundle)
    for hour, oil in enumerate([70, 76, 82]):
        last = before.step(3600 * hour, {"oil": oil, "load": 900, "ambient": 20})
    snapshot.save(before, tmp_path / "state")
    after = edgethermo_runtime.load(bundle_of(FRAME.rename(columns={"oil": "top"}), tmp_path / "new", "top"))
    snapshot.restore(after, tmp_path / "state")
    # Under the limit, but not by the hysteresis: only a latch that was carried over is on.
    result = after.step(3 * 3600, {"top": 79, "load": 900, "ambient": 20})
    assert result["alarm_limit"] == 1
    assert result["life_used"] == pytest.approx(last["life_used"] + result["ageing_rate"])


def test_the_letter_of_a_phase_is_no_unit(tmp_path):
    frame = FRAME.rename(columns={"oil": "Contact temp (A)"})
    trained = edgethermo.train(frame, predict="Contact temp (A)", model="persistence", output=tmp_path / "m")
    interface = trained.model.program.interface
    assert [(c.unit, c.quantity) for c in interface.channels if c.role == "predicted"] == [
        (None, "temperature")
    ]
    assert interface.outputs[0].unit is None


def test_an_imported_model_gets_the_same_monitor_and_report(tmp_path):
    features, later = FRAME[["load", "oil"]][:-2], FRAME.oil[2:]
    forest = RandomForestRegressor(5, max_depth=6, random_state=0).fit(features[:280], later[:280])
    options = {"inputs": ["load", "oil"], "predict": ["oil"], "period": "1h", "output": tmp_path / "m"}
    edgethermo.import_model(forest, monitor=FRAME, horizon="2h", limit=45, **options)
    rows = edgethermo.run(tmp_path / "m", FRAME.assign(load=FRAME.load.mask(FRAME.index == 399, 1e6)))
    np.testing.assert_allclose(rows["oil+2h"][:-2], forest.predict(features), atol=1e-3)
    assert (
        later[300:].between(rows["oil+2h_low"][300:-2].values, rows["oil+2h_high"][300:-2].values).mean()
        > 0.75
    )
    assert rows.alarm_forecast.any()
    assert (rows.alarm_sensor[399], rows.status[399]) == (1, "held")
    assert "persistence" in (tmp_path / "m/report.html").read_text()
