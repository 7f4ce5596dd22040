"""From a simulated motor's bench runs to estimates with no sensor."""

import shlex

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import edgethermo
import edgethermo_runtime
from benchmarks.figures import outputs_of
from edgethermo.cli import app
from edgethermo.simulation import motor
from edgethermo_runtime.errors import BadInput
from tests.manual.test_commands import commands
from tests.training.rig import task_of

PARTS = ["winding", "magnet"]
BENCH = {"load": "current", "speed": "speed", "ambient": "ambient", "sensorless": True}
RUNS = edgethermo.ReadOptions(run_column="run")
PERIOD_S = 10


def bench(days, seed):
    return motor.history(days, seed, period_s=PERIOD_S).drop(columns=["tooth", "yoke"])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    options = {"predict": PARTS, "limit": 110, "horizon": "2min", "reading": RUNS, **BENCH}
    return edgethermo.train(bench(0.75, 1), output=tmp_path_factory.mktemp("motor") / "model", **options)


@pytest.fixture(scope="module")
def bundle(trained):
    return edgethermo.export(trained.path, trained.path.with_name("motor.etb")).path


@pytest.fixture(scope="module")
def field():
    return bench(0.25, 2)


def errors(said, truth):
    return np.abs([said[f"{part}_estimate"].to_numpy() - truth[part].to_numpy() for part in PARTS])


def one_run(amps, turns):
    """Ticks of a run at 25 °C all round, with the true temperatures."""
    current, speed = (np.repeat(np.asarray(each, float), PERIOD_S)[:, None] for each in (amps, turns))
    parts = motor.heated(current, speed, *2 * [np.full(current.shape, 25.0)])
    return pd.DataFrame(
        {
            "time": PERIOD_S * np.arange(len(amps)),
            "current": motor.MOST_CURRENT * np.asarray(amps),
            "speed": motor.MOST_SPEED * np.asarray(turns),
            "coolant": 25.0,
            "ambient": 25.0,
            **{name: parts[name][PERIOD_S - 1 :: PERIOD_S, 0] for name in PARTS},
        }
    )


def test_unseen_runs_are_estimated_from_their_first_tick_with_nothing_raised(bundle, field, capsys):
    said = edgethermo.run(bundle, field.drop(columns=PARTS))
    assert "no column" not in capsys.readouterr().err
    pd.testing.assert_frame_equal(said[["run", "time"]], field[["run", "time"]], check_dtype=False)
    assert errors(said, field).mean(axis=1).max() < 0.5
    assert errors(said, field).max() < 4
    assert set(said.status) <= {"good", "extrapolating"}
    assert not said.alarm_sensor.any()
    for part in PARTS:
        assert field[part].between(said[f"{part}_estimate_low"], said[f"{part}_estimate_high"]).mean() > 0.85


def test_a_run_owes_nothing_to_the_one_before(bundle, field):
    blind = field.drop(columns=PARTS)
    together, alone = (edgethermo.run(bundle, rows)[-360:] for rows in (blind, blind[-360:]))
    np.testing.assert_array_equal(together.winding_estimate, alone.winding_estimate)


def test_the_split_takes_whole_runs_and_the_scores_see_no_reading(trained):
    assert trained.metrics["runs"] == ["16", "17", "18"]
    test = bench(0.75, 1)[-3 * 360 :]
    said = outputs_of(trained, test.drop(columns=PARTS), RUNS)
    assert trained.metrics["outputs"]["winding_estimate"]["mae"] == pytest.approx(
        errors(said, test)[0].mean(), 1e-4
    )
    assert trained.metrics["details"]["chosen"] == {f"{part}_estimate": "thermal" for part in PARTS}


def test_the_limit_watches_the_estimate_and_the_forecast_leads_it(trained):
    run = one_run([0.95] * 120, [0.4] * 120)
    said = outputs_of(trained, run.drop(columns=PARTS))
    assert said.alarm_limit.argmax() == pytest.approx((run.winding > 110).argmax(), abs=6)
    assert said.limit_cause.iloc[-1] == "winding: estimate above its limit"
    assert said.alarm_limit.argmax() - said.alarm_forecast.argmax() == pytest.approx(12, abs=2)
    np.testing.assert_allclose(said["winding+2min"][1:-12], run.winding[13:], atol=4)


@pytest.mark.parametrize("ticks", [30, 70, 200])
def test_it_cools_through_a_power_cut(bundle, ticks):
    run = one_run(*(np.repeat([level, 0, level], [150, ticks, 60]) for level in (0.9, 0.5)))
    stream, kept = edgethermo_runtime.load(bundle), run.drop(index=range(150, 150 + ticks))
    rows = kept.drop(columns=PARTS).set_index("time").to_dict("index")
    said = pd.DataFrame([stream.step(float(time), readings) for time, readings in rows.items()])
    assert errors(said, kept)[:, 150:].max() < 4


def test_a_short_gap_under_load_costs_nothing_and_a_long_one_widens_the_interval(trained):
    run = one_run([0.8] * 400, [0.5] * 400)
    short, long = (outputs_of(trained, run.drop(columns=PARTS, index=range(250, end))) for end in (252, 340))
    assert errors(short, run)[:, 252:].max() < 2
    assert (long.winding_estimate_high.to_numpy() >= run.winding - 3)[340:].all()
    assert long.status.iloc[340] == "warming_up"


def test_a_lost_speed_does_not_cool_a_motor_that_draws_current(trained):
    run = one_run([0.8] * 300, [0.5] * 300)
    blind = run.drop(columns=PARTS).assign(speed=run.speed.mask(run.index.isin(range(200, 280))))
    assert np.nanmax(errors(outputs_of(trained, blind), run)) < 4


def test_a_first_reading_sets_a_hot_start_and_later_ones_change_nothing(bundle):
    run = one_run(*(np.repeat([level, level / 2], [200, 100]) for level in (0.9, 0.5)))[215:]
    first = run.assign(**{part: run[part].where(run.index == 215) for part in PARTS})
    given, every, cold = (edgethermo.run(bundle, rows) for rows in (first, run, run.drop(columns=PARTS)))
    assert errors(given, run).max() < 4 < 20 < errors(cold, run).max()
    pd.testing.assert_frame_equal(given, every)


def test_the_interval_covers_the_hot_starts_that_training_saw(tmp_path):
    rows = bench(0.75, 3).query("run % 3 > 0 or time >= 1200").reset_index(drop=True)
    options = {"predict": PARTS, "reading": RUNS, "model": "thermal", **BENCH}
    trained = edgethermo.train(rows, output=tmp_path / "m", **options)
    said, is_hot = outputs_of(trained, rows.drop(columns=PARTS), RUNS).reset_index(), rows.run % 3 == 0
    assert errors(said, rows)[:, ~is_hot].mean() < 1 < 20 < errors(said, rows)[:, is_hot].max()
    for part in PARTS:
        assert (said[f"{part}_estimate_high"] >= rows[part])[is_hot].mean() > 0.9
    # With the start measured that allowance is gone, and the interval must still hold the model's own errors.
    unseen = bench(0.25, 2)
    said = outputs_of(trained, unseen, RUNS).reset_index()
    for part in PARTS:
        assert unseen[part].between(said[f"{part}_estimate_low"], said[f"{part}_estimate_high"]).mean() > 0.85


@pytest.mark.parametrize("runs", [1, 2])
def test_the_intervals_of_few_runs_cover_new_ones_without_being_useless(runs, field, tmp_path):
    covered, widths = [], []
    for seed in range(40, 44):
        options = {"predict": "winding", "reading": RUNS, "model": "thermal", **BENCH}
        rows = bench(runs / 24, seed).drop(columns="magnet")
        trained = edgethermo.train(rows, output=tmp_path / str(seed), **options)
        said = outputs_of(trained, field.drop(columns=PARTS), RUNS).reset_index()
        covered.append(field.winding.between(said.winding_estimate_low, said.winding_estimate_high).mean())
        widths.append((said.winding_estimate_high - said.winding_estimate_low).median())
    assert np.mean(covered) > 0.85
    # Without a model, nine readings in ten would need that whole range.
    assert np.median(widths) < np.ptp(field.winding.quantile([0.05, 0.95])) / 2 / runs


@pytest.mark.parametrize(
    ("runs", "seed", "part", "most"),
    [
        pytest.param(2, 41, "winding", 5, id="a coolant that warms by itself is no flow of heat"),
        pytest.param(5, 209, "magnet", 2, id="a part cools at rest though the bench seldom stopped"),
        pytest.param(5, 212, "magnet", 2, id="a hidden node may be far hotter than the column"),
    ],
)
def test_a_short_bench_gives_a_network_that_holds_at_other_coolants(runs, seed, part, most, field, tmp_path):
    rows = bench(runs / 24, seed).drop(columns=[other for other in PARTS if other != part])
    trained = edgethermo.train(rows, output=tmp_path / "m", predict=part, reading=RUNS, **BENCH)
    said = outputs_of(trained, field.drop(columns=PARTS), RUNS).reset_index()
    assert (said[f"{part}_estimate"] - field[part]).abs().mean() < most


@pytest.mark.parametrize(
    ("channel", "lost"),
    [
        ("coolant", "run == 3"),
        ("coolant", "run in [2, 7] and time > 600"),
        pytest.param("coolant", "time % 60 > 0", id="a slow channel with no unit is still a temperature"),
        pytest.param("speed", "5 <= run <= 7", id="in the runs of a fold"),
        pytest.param("current", "run in [9, 10]", id="in the runs that would validate"),
    ],
)
def test_readings_that_the_bench_lost_do_not_cost_the_channel(channel, lost, field, tmp_path):
    rows = bench(0.5, 5).drop(columns="magnet")
    rows.loc[rows.query(lost).index, channel] = np.nan
    trained = edgethermo.train(rows, output=tmp_path / "m", predict="winding", reading=RUNS, **BENCH)
    said = outputs_of(trained, field.drop(columns=PARTS), RUNS)
    assert np.abs(said.winding_estimate.to_numpy() - field.winding).mean() < 1


def test_a_load_that_was_logged_only_later_still_gives_the_network(tmp_path):
    levels = np.random.default_rng(0).uniform(0, 0.8, (2, 60)).repeat(40, axis=1)
    rows = one_run(*levels).drop(columns="magnet")
    late = rows.assign(current=rows.current.where(rows.index > 1000))
    trained = edgethermo.train(late, output=tmp_path / "m", predict="winding", **BENCH)
    assert trained.metrics["details"]["chosen"] == {"winding_estimate": "thermal"}
    assert trained.metrics["outputs"]["winding_estimate"]["mae"] < 1


def test_the_report_draws_the_network(trained):
    page = (trained.path / "report.html").read_text()
    drawing = page[page.index('<svg class="network"') : page.index("As a whole, it has the time constants")]
    assert all(f"<title>{name}</title>" in drawing for name in (*PARTS, "coolant"))


def test_a_short_overload_test_says_when_its_scores_begin(trained):
    page = (trained.path / "report.html").read_text()
    assert "lasts for 2h" in page
    assert "Output, from 10min in" in page


def test_parts_that_are_said_not_to_touch_get_no_link():
    touching = [["winding", "tooth"], ["tooth", "magnet"], ["tooth", "coolant"]]
    rows = motor.history(0.25, period_s=30).drop(columns="yoke")
    config = {"thermal": {"touching": touching, "hidden": False}, "data": {"run_column": "run"}}
    task, _ = task_of(rows, config, predict=["winding", "tooth", "magnet"], **BENCH)
    links = {frozenset(term[:2]) for term in task.networks["winding"].network.terms if term.toward}
    assert {link for link in links if "(ambient)" not in link} == {*map(frozenset, touching)}


def test_a_forecast_with_no_sensor_needs_the_load(tmp_path):
    with pytest.raises(BadInput, match="--load"):
        edgethermo.train(
            bench(0.1, 0), predict=PARTS, sensorless=True, horizon="1min", reading=RUNS, output=tmp_path / "m"
        )


def test_a_real_cell_goes_to_a_board_by_the_manuals_commands(real_data, tmp_path, monkeypatch, installed):
    installed("qemu-system-arm")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "battery").symlink_to(real_data / "data/battery")
    for command in (line for line in commands("sensorless.md") if "cell" in line):
        assert CliRunner().invoke(app, shlex.split(command)[1:]).exit_code == 0, command
    (scores,) = edgethermo.evaluate("cell", "battery/cycle_2.csv").metrics["outputs"].values()
    assert scores["rmse"] < 0.1
    assert scores["coverage"] > 0.85
    # Its surface is a boundary, and has to heat up too.
    assert (
        edgethermo.what_if("cell", "battery/cycle_1.csv", load=15, duration="30min").peaks["core (°C)"] > 25
    )
