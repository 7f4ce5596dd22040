from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import edgethermo
from edgethermo.models.families import auto, thermal, xgboost
from edgethermo.thermal.solver import follow, settled_rise
from tests.training.rig import answers, task_of, unit

PHYSICS = {"load": "load", "ambient": "ambient"}
RATED = {"thermal": {"rated_load": 1}}


def lagged(values, ticks):
    return lfilter([1 - np.exp(-1 / ticks)], [1, -np.exp(-1 / ticks)], values)


def late_error(fit, history, ticks=0):
    return np.abs(answers(fit, history)[765 : 900 - ticks, 0] - history.column("oil")[765 + ticks :]).mean()


@pytest.fixture(scope="module")
def overloaded():
    """Loads up to rated in training and validation, and half as much again in the test part."""
    load = np.repeat(np.random.default_rng(2).uniform(0.2, 1, 150), 6)
    return unit(load=np.where(np.arange(900) < 765, load, 1.3 + load / 5))


def test_it_finds_the_law_and_follows_an_overload_where_trees_stay_flat(overloaded):
    task, history = task_of(overloaded, RATED | {"xgboost": {"trees": 20}}, virtual=True, **PHYSICS)
    fit = thermal.fit(task)
    found = fit.details["thermal"]["oil_estimate"]
    assert found["form"] == "top-oil"
    assert found["time_constant_minutes"] == pytest.approx(180, rel=0.02)
    assert found["rated_rise"] + found["offset"] == pytest.approx(50, rel=0.02)
    assert late_error(fit, history) < 1
    assert late_error(xgboost.fit(task), history) > 20
    assert auto.fit(task).details["chosen"] == {"oil_estimate": "thermal"}


def test_a_forecast_starts_from_the_reading_and_heads_for_the_overload(overloaded):
    task, history = task_of(overloaded, horizon="2h", **PHYSICS)
    oil = history.column("oil")
    assert answers(thermal.fit(task), history)[765, 0] - oil[765] > 0.7 * (oil[767] - oil[765]) > 10


def test_phases_combine_as_rms_and_a_fahrenheit_ambient_is_converted():
    frame = unit()
    swing = np.random.default_rng(3).uniform(0, np.pi / 2, 900)
    load = frame.pop("load") * np.sqrt(2)
    frame = frame.assign(a=load * np.cos(swing), b=-load * np.sin(swing), ambient=frame["ambient"] * 1.8 + 32)
    frame = frame.rename(columns={"ambient": "air (°F)", "oil": "oil (°C)"})
    task, history = task_of(frame, virtual=True, load=["a", "b"], ambient="air")
    assert np.abs(answers(thermal.fit(task), history)[:, 0] - history.column("oil (°C)")).mean() < 0.12


def test_a_heater_with_a_slow_sensor_and_no_ambient_is_fitted_from_a_cold_start():
    load = np.repeat(np.random.default_rng(4).uniform(0.3, 1, 30), 30)
    rise = lagged(lagged(40 * load, 60), 8)
    task, history = task_of(unit(period="1s", load=load).assign(oil=22 + rise), virtual=True, load="load")
    fit = thermal.fit(task)
    assert task.networks["oil"].network.time_constants()[0] == pytest.approx(60, rel=0.02)
    assert late_error(fit, history) < 0.05


@pytest.mark.parametrize(("rows", "exponent"), [(330, 1), (330, 2), (500, 1), (500, 2)])
def test_one_short_run_from_cold_with_a_slow_sensor_gives_a_network_that_holds_for_a_long_one(rows, exponent):
    load = 0.5 + 0.5 * np.sin(2 * np.pi * np.arange(3000) / 300)
    oil = 22 + 70 * lagged(lagged(load**exponent, 140), 18)
    read = oil[:rows] + np.random.default_rng(rows).normal(0, 0.1, rows)
    task, _ = task_of(unit(rows, "1s", load=load[:rows]).assign(oil=read), virtual=True, load="load")
    said = follow(task.networks["oil"].network, {"load": load, "oil": oil})["oil"]
    assert np.abs(said - oil).mean() < 1


def test_a_slow_mass_that_the_fitted_rows_plainly_show_is_kept_though_the_held_out_ones_are_noisy():
    load, is_held_out = np.ones(900), (764 - np.arange(900)) * 24 // 765 % 4 == 0
    heat = 22 + lagged(20 * lagged(load, 100) + 20 * lagged(load, 200), 20)
    oil = heat + np.random.default_rng(0).normal(0, np.where(is_held_out, 1.5, 0.03))
    task, _ = task_of(unit(period="1s", load=load).assign(oil=oil), virtual=True, load="load")
    assert "oil (mass)" in task.networks["oil"].network.nodes


def test_the_fit_and_the_program_agree_across_gaps_and_keep_given_parameters():
    frame = unit()
    frame.loc[[*range(100, 110), *range(300, 302), *range(500, 560)], "load"] = np.nan
    given = {"form": "switchgear", "exponent": 1.8, "sensor_lag_minutes": 20}
    task, _ = task_of(frame, {"thermal": given}, virtual=True, **PHYSICS)
    network = task.networks["oil"]
    assert given.items() <= thermal.fit(task).details["thermal"]["oil_estimate"].items()
    assert np.isnan(network.fitted.values["oil"][510])
    np.testing.assert_allclose(
        task.history.trace(network.estimate("oil")), network.fitted.values["oil"], atol=1e-3
    )


def test_fixed_constants_give_the_standards_equation_exactly():
    frame = unit(noise=0)
    given = {
        "rated_load": 1,
        "rated_rise": 50,
        "loss_ratio": 6,
        "exponent": 0.8,
        "time_constant_minutes": 180,
    }
    fixed = given | {"form": "top-oil", "offset": 0, "sensor_lag_minutes": 0}
    task, history = task_of(frame, {"thermal": fixed}, virtual=True, **PHYSICS)
    np.testing.assert_allclose(answers(thermal.fit(task), history)[:, 0], frame["oil"], atol=1e-3)


@pytest.mark.parametrize(
    ("frame", "remark", "most_nodes"),
    [
        (unit(load=np.full(900, 0.7)), "load hardly varied", 1),
        (unit(200, "1s").assign(oil=lambda rows: 20 + np.cumsum(rows.load**2) / 10), "too short", 2),
    ],
)
def test_a_history_that_shows_little_gets_a_simple_network_and_says_so(frame, remark, most_nodes, tmp_path):
    trained = edgethermo.train(
        frame,
        predict="oil",
        virtual=True,
        model="thermal",
        config={"alarms": {"residual": False}},
        output=tmp_path / "m",
        **PHYSICS,
    )
    assert remark in (trained.path / "report.html").read_text()
    assert trained.metrics["outputs"]["oil_estimate"]["mae"] < 0.3
    (network,) = trained.metrics["training"]["networks"]
    assert len(network["nodes"]) <= most_nodes
    assert "oil (mass)" not in network["nodes"]


def test_the_parts_are_shares_of_the_rows_that_have_readings():
    frame = unit(2000)
    frame.loc[1000:, "oil"] = np.nan
    task, _ = task_of(frame, virtual=True, **PHYSICS)
    assert (task.train_rows, len(task.history)) == (700, 850)


def test_a_correction_learns_what_the_physics_leaves_out():
    frame = unit().assign(fan=np.random.default_rng(6).integers(0, 2, 900))
    frame["oil"] -= 3 * frame["fan"]
    task, history = task_of(frame, {"thermal": {"form": "top-oil"}}, virtual=True, **PHYSICS)
    for correction in ("linear", "xgboost"):
        config = {"thermal": {"correction": correction}, "xgboost": {"trees": 40, "learning_rate": 0.3}}
        fit = thermal.fit(replace(task, config=config))
        assert late_error(fit, history) < 0.4 * fit.details["candidates"]["oil_estimate"]["thermal"]


def test_a_unit_that_was_switched_on_only_at_the_end_of_validation_still_has_its_losses():
    frame = unit()
    task, _ = task_of(
        unit(load=np.where(frame.index >= 735, frame.load, 0)), virtual=True, load="load", ambient="ambient"
    )
    network = task.networks["oil"].network
    assert settled_rise(network, "oil", 0.7) == pytest.approx(50 * ((1 + 6 * 0.49) / 7) ** 0.8, abs=2)
    assert network.highest_load == pytest.approx(frame.load[735:765].max())


def test_a_part_that_cools_only_between_pulses_still_settles_under_a_steady_load():
    load = np.repeat(np.resize([1.0, 0], 150), np.random.default_rng(0).integers(3, 30, 150))
    oil = [20.0]
    for own in load[1:]:
        oil.append(oil[-1] + (0.3 if own else (20 - oil[-1]) / 50))
    frame = unit(len(load), "1s", load=load).assign(oil=oil, ambient=20 + np.sin(np.arange(len(load))) / 100)
    network = task_of(frame, virtual=True, **PHYSICS)[0].networks["oil"].network
    assert network.time_constants(running=False)[0] == pytest.approx(50, rel=0.1)
    assert network.time_constants()[0] < 5 * 50


def test_a_real_cell_that_never_rested_on_the_bench_settles_under_a_steady_current(real_data):
    options = {"predict": "core", "input": "current", "load": "current", "ambient": "coolant"}
    task, _ = task_of(pd.read_csv(real_data / "data/battery/cycle_2.csv"), sensorless=True, **options)
    assert 10 < settled_rise(task.networks["core (°C)"].network, "core (°C)", 15) < 40
