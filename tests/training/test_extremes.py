"""Overloads, cooling, plans, phases and what-if, through `train` on plants that differ from the model."""

import json

import numpy as np
import pandas as pd
import pytest

import edgethermo
from benchmarks.extremes.plants import PLANTS
from benchmarks.figures import outputs_of
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.stepping.plan import value_at
from tests.training.rig import task_of, unit

PLANT = PLANTS["heavy tank, 30 min"]
PLATE = {"cooling": "ONAF", "rated_load": 1000, "top_oil_rise": 55, "hot_spot_gradient": 20, "loss_ratio": 4}
ROLES = {"predict": "oil", "load": "load", "ambient": "ambient"}


@pytest.fixture(scope="module")
def history():
    return PLANT.history(40)


@pytest.fixture(scope="module")
def trained(history, tmp_path_factory):
    """Trees, which alone would stay flat."""
    config = {"nameplate": PLATE, "xgboost": {"trees": 30}, "features": {"full": False}}
    options = {"model": "xgboost", "horizon": "3h", "virtual": True, "limit": "oil=85", "warning": 75}
    return edgethermo.train(
        history, output=tmp_path_factory.mktemp("t") / "m", config=config, **ROLES, **options
    )


@pytest.mark.parametrize("times", [1.2, 1.6])
def test_forecasts_and_estimates_follow_an_overload(trained, history, times):
    rows = PLANT.overloaded(history, len(history) - 100, times * history.load.max())
    outputs = outputs_of(trained, rows)[-30:]
    later = outputs.oil.shift(-6)[1:-6]
    assert (outputs["oil+3h"] - later).dropna().between(-3, 3).all()
    assert (outputs["oil+3h_high"][1:-6] >= later).all()
    assert (outputs.oil_estimate - outputs.oil)[1:].abs().max() < 4
    assert not outputs[["alarm_residual", "alarm_sensor"]].any(axis=None)
    if times > 1.5:
        assert outputs.alarm_limit.argmax() - outputs.alarm_forecast.argmax() >= 3
        assert outputs.alarm_warning.argmax() < outputs.alarm_limit.argmax()
        last = outputs.iloc[-1]
        assert (last.limit_cause, last.limit_value, last.limit_level) == (
            "oil: above its limit",
            last.oil,
            85,
        )


def test_with_no_load_a_forecast_stays_by_a_reading_hotter_than_any_in_training(tmp_path):
    frame = unit()[["time", "oil"]]
    trained = edgethermo.train(frame, predict="oil", horizon="6h", model="linear", output=tmp_path / "m")
    hot = frame[:400].assign(oil=frame.oil[:400] + np.clip(np.arange(400) - 300, 0, 10) * 4)
    outputs = outputs_of(trained, hot)
    assert abs((outputs["oil+6h"] - outputs.oil)[310:].mean()) < 1


def test_the_interval_holds_in_a_spell_warmer_than_training(tmp_path):
    hours, weather = np.arange(1000), np.cumsum(np.random.default_rng(0).normal(0, 0.1, 1000))
    frame = unit(1000)[["time"]].assign(air=20 + 8 * np.sin(hours * np.pi / 12) + weather)
    trained = edgethermo.train(frame, predict="air", horizon="6h", model="linear", output=tmp_path / "m")
    outputs = outputs_of(trained, frame.assign(air=frame.air + np.interp(hours, [700, 800], [0, 6])))
    covered = outputs.air.shift(-6).between(outputs["air+6h_low"], outputs["air+6h_high"])
    assert covered[outputs.air > frame.air.max()][:-6].mean() > 0.85


def test_the_report_gives_a_verdict_an_overload_test_and_the_nameplate(trained, history):
    page = (trained.path / "report.html").read_text()
    assert (
        page.index("Verdict") < page.index("Scores") < page.index("Overload test") < page.index("hot_spot<")
    )
    assert "Trust it within what training saw: load from" in page
    assert "lead times could not be scored" in page
    metrics = json.loads((trained.path / "metrics.json").read_text())
    overload = metrics["overload"]
    assert overload["load"] == pytest.approx(1.4 * history.load[:1632].max(), rel=0.01)
    true_peak = PLANT.overloaded(history, len(history) - 100, overload["load"], 12).oil.max()
    assert overload["peaks"]["oil"] == pytest.approx(true_peak, abs=5)
    for own in overload["outputs"].values():
        assert -2 < own["lowest"] <= own["highest"] < 2
        assert own["under_bound"] == 1
    assert [*overload["outputs"]] == ["oil+3h", "oil_estimate"]
    assert "Size against error" in page
    assert " degrees on average" in page
    assert metrics["alarms"]["alarm_residual"]["false_per_year"] is None
    scores = metrics["outputs"]["oil+3h"]
    assert scores["baselines"][scores["baseline"]]["mae"] == min(
        b["mae"] for b in scores["baselines"].values()
    )


def test_missed_warnings_and_lead_times_are_scored(trained, history):
    rows = PLANT.overloaded(history, len(history) - 100, 1.4 * history.load.max())
    warnings = edgethermo.evaluate(trained.path, rows).metrics["warnings"]
    assert (warnings["crossings"], warnings["missed"]) == (1, 0)
    assert warnings["least_lead_s"] >= 5400


def test_a_what_if_comes_true(trained, history, tmp_path):
    load = 1.5 * history.load.max()
    truth = PLANT.overloaded(history, len(history) - 100, load, hours=8)
    result = edgethermo.what_if(trained.path, truth[:-16], load=load, duration="8h", output=tmp_path / "w")
    np.testing.assert_allclose(result.rows.oil, truth.oil[-16:], atol=4)
    assert result.minutes_to["oil limit 85"] == pytest.approx(30 * (truth.oil[-16:] > 85).argmax(), abs=75)
    assert result.life_spent_h == pytest.approx((2 ** ((result.rows.hot_spot - 98) / 6)).sum() / 2, rel=1e-3)
    assert len(pd.read_csv(tmp_path / "w/what-if.csv")) == 16
    assert (tmp_path / "w/what-if.png").stat().st_size > 10_000
    schedule = pd.DataFrame({"time": truth.time.iloc[[-16, -1]], "load": load})
    planned = edgethermo.what_if(trained.path, truth[:-16], plan=schedule)
    assert planned.peaks == pytest.approx(result.peaks)
    with pytest.raises(BadInput, match="ends before the history"):
        edgethermo.what_if(trained.path, truth, plan=schedule)


def test_a_what_if_reads_a_plan_as_a_device_does(trained, history):
    times = history.time.iloc[-1] + pd.to_timedelta([20, 130, 245], "min")
    proposed = edgethermo.what_if(
        trained.path, history, plan=pd.DataFrame({"time": times, "load": [600, 1200, 900]})
    )
    points = [[time.timestamp() for time in times], [600, 1200, 900]]
    assert proposed.rows.load.tolist() == pytest.approx(
        [value_at(points, t.timestamp()) for t in proposed.rows.time]
    )
    assert len(proposed.rows) == 8


def test_a_plan_sharpens_a_forecast_and_its_absence_is_said(tmp_path):
    frame = unit(load=np.repeat(np.random.default_rng(0).uniform(0.2, 1, 300), 3))
    options = {"horizon": "6h", "planned": ["load", "ambient"], "model": "linear", "output": tmp_path / "m"}
    trained = edgethermo.train(frame, **ROLES, **options)
    scores = trained.metrics["outputs"]["oil+6h"]
    assert scores["mae"] < 0.15 * scores["baselines"]["persistence"]["mae"]
    assert "was perfect" in (trained.path / "report.html").read_text()
    last = outputs_of(trained, frame)[-7:]
    assert last.plan.tolist() == ["followed"] + ["missing"] * 6
    assert last.status.tolist()[1:] == ["held"] * 6
    width = last["oil+6h_high"] - last["oil+6h_low"]
    assert width.iloc[-1] > 4 * width.iloc[0]
    # An overload that is only planned so far.
    coming = unit(load=np.where(np.arange(900) > 890, 1.5, frame.load))
    assert outputs_of(trained, coming)["oil+6h"].iloc[890] == pytest.approx(coming.oil[896], abs=5)


def test_fans_change_the_network_and_the_rating(tmp_path):
    fan = np.repeat(np.random.default_rng(1).integers(0, 2, 45), 20)
    frame = unit().assign(fan=fan)
    oil = (
        (frame.ambient + 50 * ((1 + 6 * frame.load**2) / 7) ** 0.8 * np.where(fan, 1, 1.4)).to_numpy().copy()
    )
    for row in range(1, 900):
        oil[row] += np.exp(-1 / (3 if fan[row] else 4)) * (oil[row - 1] - oil[row])
    frame["oil"] = oil
    plate = PLATE | {"rated_load": 1, "top_oil_rise": 50, "loss_ratio": 6, "load_limit": 2}
    options = {"virtual": True, "model": "thermal", "output": tmp_path / "m", **ROLES}
    trained = edgethermo.train(frame, cooling="fan", config={"nameplate": plate}, **options)
    assert trained.metrics["outputs"]["oil_estimate"]["mae"] < 0.1
    on, off = (outputs_of(trained, frame[:50].assign(fan=state)).iloc[-1] for state in (1, 0))
    assert off.permissible_load_2h < 0.9 * on.permissible_load_2h
    standard = edgethermo.train(frame, config={"thermal": {"form": "top-oil"}}, **options)
    assert "No output uses fan" in standard.assessment.documents["report.html"]


def test_one_hot_phase_is_named_and_a_standing_imbalance_is_reported(tmp_path):
    random, frame = np.random.default_rng(0), unit()[["time", "ambient"]]
    for name, gain in (("a", 1), ("b", 1), ("c", 1.4)):
        own = unit(load=unit().load * np.repeat(random.uniform(0.8, 1.2, 75), 12), seed=0)
        frame[f"i{name}"], frame[name] = own.load, own.ambient + gain * (own.oil - own.ambient)
    options = {"phase": ["a", "b", "c"], "load": ["ia", "ib", "ic"], "model": "persistence"}
    trained = edgethermo.train(frame, predict="a", limit=["90", "c=50"], output=tmp_path / "m", **options)
    assert "standing imbalance: c runs" in (trained.path / "report.html").read_text()
    healthy = outputs_of(trained, frame)
    assert not healthy.alarm_phase.any()
    assert set(healthy.limit_cause.dropna()) == {"c: above its limit"}
    faulty = outputs_of(trained, frame.assign(b=frame.b + 6 * (frame.index >= 800)))
    assert set(faulty.phase_cause[805:]) == {"b: hotter than the other phases"}


def test_a_nameplate_alone_makes_a_monitor(history, tmp_path):
    options = {"period": "30min", "horizon": "3h", "limit": 85, "config": {"nameplate": PLATE}}
    trained = edgethermo.train(output=tmp_path / "m", **ROLES, **options)
    rows = PLANT.overloaded(history, 1000, 1600)
    measured, blind = outputs_of(trained, rows), outputs_of(trained, rows.drop(columns="oil"))
    assert (blind.oil_estimate - rows.oil.to_numpy())[:-30].abs().mean() < 5
    assert (
        blind.alarm_hot_spot.iloc[-1] == blind.alarm_forecast.iloc[-1] == measured.alarm_limit.iloc[-1] == 1
    )
    assert not blind.alarm_sensor.any()
    assert set(blind.status[20:-30]) == {"good"}
    assert edgethermo.what_if(trained.path, rows[:-30], load=1600, duration="12h").life_spent_h > 100
    (tmp_path / "tiny.toml").write_text('extends = "cortex-m4f"\nflash = "2 KiB"')
    with pytest.raises(edgethermo.CheckFailed, match="too large for tiny"):
        edgethermo.train(output=tmp_path / "n", target=str(tmp_path / "tiny.toml"), **ROLES, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 80, "warning": 90}, "must be below its --limit"),
        ({"limit": ["80", "90"]}, "two levels"),
        ({"limit": "oyl=80"}, "Did you mean 'oil'"),
        ({"phase": "oil"}, "two columns or more"),
        ({"phase": ["oil", "load"], "load": "load"}, "is the load"),
        ({"planned": "oil"}, "is predicted"),
        ({"planned": "load", "virtual": True}, "Add a --horizon"),
        ({"planned": "load", "model": "persistence"}, "cannot use a plan"),
        ({"cooling": "ambient"}, "--load"),
    ],
)
def test_contradictory_options_are_refused(options, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        edgethermo.train(unit(200), predict="oil", output=tmp_path / "m", **options)


@pytest.mark.parametrize(("inputs", "expected"), [((), {"load", "ambient"}), (["twin"], {"twin"})])
def test_an_estimate_reads_another_phase_only_if_asked(inputs, expected):
    frame = unit(200).assign(twin=lambda rows: rows.oil + 2)
    task, _ = task_of(frame, virtual=True, phase=["oil", "twin"], input=inputs)
    assert set(task.signals) == expected
