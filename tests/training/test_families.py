from dataclasses import replace

import numpy as np
import pytest

from edgethermo.models.families import auto, linear, thermal, xgboost
from edgethermo.models.learners.boosting import OBJECTIVES, Boosting, fit_booster
from edgethermo.models.learners.candidates import Problem
from edgethermo.models.learners.features import Features, Kind
from edgethermo.training.configuration import configure
from edgethermo.training.dataset import read_dataset
from edgethermo_export.assembly import tracing
from edgethermo_export.program.reference import Reference
from edgethermo_export.signals import channel, concat, forest
from tests.export.backends.engines import assert_all_agree, program_of, stream
from tests.training.rig import answers, task_of, unit

FEW_TREES = {"xgboost": {"trees": 30, "learning_rate": 0.2}}


@pytest.fixture(scope="module")
def forecasting():
    return task_of(unit(), FEW_TREES, horizon=["1h", "30h"])


@pytest.fixture(scope="module")
def forecasts(forecasting):
    return {family: family.fit(forecasting[0]) for family in (linear, xgboost)}


def with_gap(history, rows, names):
    samples = history.samples.copy()
    samples[rows, [[history.names.index(name)] for name in names]] = np.nan
    return replace(history, samples=samples)


def test_no_label_of_a_fit_reaches_the_rows_that_check_it(forecasting):
    task, _ = forecasting
    problem = Problem(task, task.goals[1], Features(task, "oil"), folds=3)
    assert len(problem.folds) == 3
    assert all(fit.max() + 30 < check.min() for fit, check, _ in problem.folds)
    assert problem.folds[-1].check.min() == task.train_rows
    assert problem.rows.max() + 30 < len(task.history)


@pytest.mark.parametrize("family", [linear, xgboost])
def test_forecasts_resume_at_once_after_a_gap_and_outlive_a_dead_input(forecasting, forecasts, family):
    _, history = forecasting
    oil = history.column("oil")
    persistence = np.abs(np.diff(oil)).mean()
    # Gaps of six hours at every time of day, each judged on the three ticks that follow it.
    starts = np.arange(250, 850, 25)
    gaps = with_gap(history, (starts[:, None] + np.arange(6)).ravel(), history.names)
    after = (starts[:, None] + np.arange(6, 9)).ravel()
    assert np.abs(answers(forecasts[family], gaps)[after, 0] - oil[after + 1]).mean() < persistence
    blinded = answers(forecasts[family], with_gap(history, np.arange(700, 900), ["ambient"]))
    assert np.abs(blinded[700:-1, 0] - oil[701:]).mean() < persistence


def test_later_rows_change_no_earlier_forecast(forecasting, forecasts):
    _, history = forecasting
    altered = replace(history, samples=history.samples + 5 * (np.arange(900) >= 500)[:, None].astype("f4"))
    for fit in forecasts.values():
        np.testing.assert_array_equal(answers(fit, altered)[:500], answers(fit, history)[:500])


def test_held_out_answers_come_from_a_fit_that_never_saw_them():
    frame = unit(300)
    frame["oil"] = np.random.default_rng(1).normal(50, 1, 300)
    memorising = {"xgboost": {"trees": 1, "depth": 10, "min_leaf": 0, "learning_rate": 1, "row_share": 1}}
    task, _ = task_of(frame, memorising, virtual=True)
    fit, (goal,) = xgboost.fit(task), task.goals
    truth, validation = task.truth(goal), slice(task.train_rows, None)
    shipped = np.abs(answers(fit, task.history)[:, 0] - truth)[validation].mean()
    assert np.abs(fit.held_out[goal] - truth)[validation].mean() > 1.5 * shipped


@pytest.mark.parametrize(("period", "rows"), [("1s", 300), ("5min", 4000), ("7min", 1500), ("1D", 120)])
def test_features_suit_any_period_within_bounded_memory(period, rows):
    task, history = task_of(unit(rows, period), {"features": {"window": 512}})
    matrix = Features(task, "oil").matrix(task.goals[0], ~Kind.NETWORK)
    values = matrix.at(np.arange(len(task.history)))
    np.testing.assert_array_equal(values, task.history.trace(matrix.bounded))
    assert np.isfinite(values).all()
    assert len(matrix.names) == values.shape[1] == matrix.signal.size
    assert tracing(history.channels, matrix.signal).interface.memory <= 512


def test_running_means_come_to_rest_in_an_outage_and_start_afresh_after_it():
    task, history = task_of(unit(400), virtual=True)
    matrix = Features(task, "oil").matrix(task.goals[0], Kind.LAGGED)
    inputs = history.inputs(history.channels)
    reference = Reference(tracing(history.channels, matrix.signal))
    fresh = reference.replay(inputs[:60])
    reference.replay(np.full((matrix.memory + 4, inputs.shape[1]), np.nan))
    rested = dict(reference.state)
    reference.replay(np.full((5, inputs.shape[1]), np.nan))
    np.testing.assert_equal(reference.state, rested)
    np.testing.assert_allclose(reference.replay(inputs[:60]), fresh, rtol=1e-5)


def test_only_the_most_telling_inputs_are_read():
    frame = unit(300).assign(**{f"noise{i}": np.random.default_rng(i + 1).normal(size=300) for i in range(5)})
    task, _ = task_of(frame, {"features": {"inputs": 2}}, virtual=True, load="load")
    names = Features(task, "oil").matrix(task.goals[0], Kind.STEADY).names
    assert names == ["load", "ambient", "load squared"]


@pytest.mark.parametrize("afterwards", [np.nan, -9999])
def test_a_sensor_that_died_before_validation_is_not_read(afterwards):
    frame = unit(300)
    task, _ = task_of(frame.assign(fan=frame["load"].where(frame.index < 150, afterwards)))
    assert not any("fan" in name for name in Features(task, "oil").matrix(task.goals[0], ~Kind.NETWORK).names)


def test_an_ambient_that_froze_before_validation_is_still_read():
    frame = unit()
    task, _ = task_of(frame.assign(ambient=frame.ambient.where(frame.index < 600, 15)), ambient="ambient")
    assert np.isnan(task.trusted.column("ambient")[task.train_rows :]).all()
    assert "ambient" in Features(task, "oil").matrix(task.goals[0], ~Kind.NETWORK).names


def test_auto_keeps_persistence_on_a_random_walk():
    frame = unit().assign(oil=50 + np.random.default_rng(5).normal(0, 0.3, 900).cumsum())
    task, _ = task_of(frame, FEW_TREES)
    assert auto.fit(task).details["chosen"] == {"oil+1h": "persistence"}


def test_auto_forgets_rows_from_before_a_sensor_was_replaced():
    frame = unit()
    frame.loc[:250, "oil"] += 4
    task, history = task_of(
        frame, {"auto": {"consider": ["thermal"]}}, virtual=True, load="load", ambient="ambient"
    )
    assert np.abs(answers(auto.fit(task), history)[:, 0] - history.column("oil"))[765:].mean() < 0.15


def test_two_columns_with_different_means_each_get_their_own_trees():
    frame = unit(400)
    task, history = task_of(
        frame.assign(gas=frame["oil"] + 3000), FEW_TREES, predict=["oil", "gas"], virtual=True
    )
    fit = xgboost.fit(task)
    assert set(task.signals) == {"load", "ambient"}
    program = tracing(history.channels, concat(list(fit.predictions.values())))
    said = assert_all_agree(program, history.inputs(history.channels), engines=["avx2"], atol=1e-3, rtol=2e-6)
    np.testing.assert_allclose(said.mean(axis=0), frame["oil"].mean() + np.array([0, 3000]), atol=1)


def test_every_loss_ships_the_trees_that_were_scored_at_any_level():
    inputs = stream(400, 3, missing=0.05)
    features = inputs[:, 1:]
    wanted = np.nan_to_num(features[:, 0]) + np.random.default_rng(1).normal(size=400)
    boosters = []
    for loss in OBJECTIVES:
        for level in (80, 3000):
            options = Boosting(loss=loss, patience=50, learning_rate=0.3)
            truth = np.float32(level + wanted)
            booster = fit_booster(features[:300], truth[:300], options, 0, (features[300:], truth[300:]))
            assert booster.model.num_tree == np.argmin(booster.errors) + 1 == len(booster.errors) - 50
            boosters.append(booster)
    vector = concat([channel(f"x{i}") for i in range(3)])
    program = program_of(concat([forest(booster.model, vector) for booster in boosters]), 3)
    said = assert_all_agree(program, inputs, engines=["onnx", "avx2"], atol=1e-3, rtol=2e-6)
    scored = np.column_stack([booster.predict(features) for booster in boosters])
    np.testing.assert_allclose(said, scored, atol=1e-3, rtol=2e-6)


def test_an_estimate_holds_in_a_season_that_the_history_lacks():
    frame = unit()
    frame.loc[765:, ["ambient", "oil"]] += 25
    task, history = task_of(frame, FEW_TREES, virtual=True, ambient="ambient")
    for family in (linear, xgboost):
        missed = np.abs(answers(family.fit(task), history)[:, 0] - history.column("oil"))
        assert missed[820:].mean() < 1.5 * missed[50:765].mean() + 0.1


def forecast_errors(family, frame, seen, ticks):
    """At the hours after those that it has `seen`."""
    task, _ = task_of(frame[:seen], horizon=f"{ticks}h")
    history = task_of(frame, horizon=f"{ticks}h")[1]
    return np.abs(answers(family.fit(task), history)[:, 0] - frame.oil.shift(-ticks))[seen:]


def test_a_line_does_not_lean_on_levels_that_only_wander():
    walks = np.cumsum(np.random.default_rng(4).normal(0, 0.15, (2500, 4)), axis=0)
    oil = 20 + 5 * np.sin(np.arange(2500) * np.pi / 12) + walks[:, 0]
    frame = unit(2500)[["time"]].assign(oil=oil, a=walks[:, 1] + 1000, b=walks[:, 2] + 50, c=walks[:, 3])
    assert forecast_errors(linear, frame, 600, 6).mean() < 0.6


@pytest.mark.parametrize("seed", range(6))
def test_the_shipped_line_is_as_steep_as_the_one_that_validated(seed):
    """Many weak causes on few rows, which call for a strong penalty."""
    noise, *causes = np.random.default_rng(seed).normal(0, 1, (9, 300))
    oil = 40 + np.cumsum(noise) + 0.25 * np.roll(sum(causes), 1)
    frame = unit(300)[["time"]].assign(oil=oil, **dict(zip("abcdefgh", causes, strict=True)))
    task, _ = task_of(frame, horizon="1h")
    fit, (goal,) = linear.fit(task), task.goals
    both = np.array([answers(fit, task.history)[:, 0], fit.held_out[goal]]) - task.history.column("oil")
    shipped, validated = np.nanstd(both[:, task.train_rows :], axis=1)
    assert shipped == pytest.approx(validated, rel=0.25)


def test_one_dull_day_in_validation_does_not_cost_the_daily_cycle():
    hours = np.arange(400)
    swing = np.where((hours >= 204) & (hours < 240), 3, 15)
    oil = 40 + swing * np.sin(hours * np.pi / 12) + np.random.default_rng(0).normal(0, 0.5, 400)
    assert forecast_errors(auto, unit(400)[["time"]].assign(oil=oil), 282, 6).mean() < 1.5


def test_a_forecast_follows_an_asset_that_has_come_to_run_above_its_network():
    frame = unit(700, noise=0.3, load=np.random.default_rng(0).uniform(0.3, 1, 28).repeat(25))
    frame.loc[500:, "oil"] += 1
    assert forecast_errors(thermal, frame, 500, 1)[20:].median() < 0.5


def test_trees_find_the_level_at_which_a_fan_starts():
    flow, oil = np.random.default_rng(0).uniform(0.3, 1, 100).repeat(25), [40.0]
    is_on = False
    for heat in 60 * flow[1:]:
        is_on = oil[-1] > (48 if is_on else 55)
        oil.append(oil[-1] + (20 + heat / (1 + 1.5 * is_on) - oil[-1]) / 8)
    frame = unit(2500)[["time"]].assign(oil=oil, flow=flow)
    assert forecast_errors(xgboost, frame, 2200, 4).mean() < 1.55


def test_an_input_that_gives_the_estimate_away_is_named():
    frame, asked = unit(100), configure(None, None, {"predict": "oil", "virtual": True})
    remarks = read_dataset(frame.assign(peak=frame["oil"] + 0.5), asked).screening.remarks
    assert [remark.split()[0] for remark in remarks if "oil" in remark] == ["peak"]


@pytest.mark.filterwarnings("error")
def test_a_short_history_of_an_idle_unit_gives_its_constant_temperature():
    frame = unit(60).assign(load=0.0, ambient=20.0, oil=20.0)
    task, history = task_of(frame, FEW_TREES, virtual=True, load="load", ambient="ambient")
    np.testing.assert_allclose(answers(auto.fit(task), history), 20, atol=1e-3)
