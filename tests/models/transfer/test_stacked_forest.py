import json
import tempfile

import numpy as np
import pandas as pd
import pytest

from edgethermo.models.transfer.corrections import NAMES, Contest
from edgethermo.models.transfer.gan import GanOptions
from edgethermo.models.transfer.points import Points
from edgethermo.models.transfer.stack import Stack, StackOptions
from edgethermo.report import evaluate
from edgethermo.simulation import simulate
from edgethermo.training import train
from edgethermo_export.program.reference import Reference
from edgethermo_export.signals import channel, concat
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import STATUSES
from tests.export.backends.engines import assert_all_agree, program_of

QUICK = {"trees": 4, "gan": {"steps": 30}}


def device(rows, gain=1.0, offset=0.0, seed=0):
    """Two chips whose rise is `gain` times the simulation's, plus `offset`."""
    power, air = np.random.default_rng(seed).uniform([2, 10], [10, 60], (rows, 2)).T
    rise = gain * 6 * power**0.8 + offset
    return pd.DataFrame({"power": power, "air": air, "CPU": air + rise, "MOS": air + 0.6 * rise})


def points(table):
    return Points(table[["power", "air"]].to_numpy(), table[["CPU", "MOS"]].to_numpy(), ambient=1)


def trained(measured, simulated=None, options=(), **request):
    simulated = device(150, seed=9) if simulated is None else simulated
    config = {"stacked-forest": QUICK | dict(options)}
    with tempfile.TemporaryDirectory() as folder:
        given = {"predict": ["CPU", "MOS"]} | request
        return train(measured, output=folder, simulated=simulated, config=config, **given)


def with_clock(rows):
    return np.column_stack([np.zeros(len(rows)), rows]).astype(np.float32)


def contest(measured, steps=30, seed=0):
    expected = points(device(len(measured), seed=seed))
    return Contest(points(device(150, seed=9)), expected, points(measured), GanOptions(steps=steps), 0)


@pytest.fixture(scope="module")
def hotter():
    return trained(device(5, gain=1.3), limit=90)


def test_the_simulated_relay_is_under_two_per_cent(tmp_path):
    simulate("relay", tmp_path / "relay")
    result = train(
        tmp_path / "relay/chamber.csv",
        simulated=tmp_path / "relay/simulation.csv",
        predict=["CPU", "FPGA1", "FPGA2", "MOS"],
        config={"stacked-forest": QUICK},
        output=tmp_path / "model",
    )
    for scores in result.metrics["outputs"].values():
        assert scores["mape"] < 2 < 5 < scores["baselines"]["simulation alone"]["mape"]
    field = evaluate(tmp_path / "model", tmp_path / "relay/field.csv").metrics["outputs"]
    assert max(scores["mape"] for scores in field.values()) < 2


def test_five_measurements_correct_the_whole_range(hotter):
    unseen = points(device(100, gain=1.3, seed=5))
    outputs = Reference(hotter.model.program).replay(with_clock(unseen.inputs))
    assert np.abs(outputs[:, :2] - unseen.temperatures).max() < 0.5
    np.testing.assert_array_equal(outputs[:, 2], outputs[:, 0] > 90)
    details = json.loads(hotter.assessment.json)["details"]
    assert (details["correction"], details["ambient"]) == ("scale", "air")
    assert set(details["left_out_mae"]) == set(NAMES)


def test_outside_the_table_is_extrapolating_and_missing_is_invalid(hotter):
    rows = [[5, 30], [12, 30], [5, -10], [np.nan, 30], [5, np.inf], [5, -3276.8]]
    outputs = Reference(hotter.model.program).replay(with_clock(rows))
    assert [STATUSES[int(code)] for code in outputs[:, -1]] == [
        "good",
        *["extrapolating"] * 2,
        *["invalid"] * 3,
    ]
    assert outputs[2, 0] == pytest.approx(outputs[0, 0] - 40, abs=1)
    assert np.isnan(outputs[3:, :2]).all()


def test_points_get_the_monitor_and_their_order_does_not_matter():
    noisy = device(12, gain=1.3).assign(CPU=lambda rows: rows.CPU + np.tile([-1, 0, 1], 4))
    program = trained(noisy, predict=["CPU"], inputs=["power", "air"], limit=90).model.program
    roles = [output.role for output in program.interface.outputs]
    assert {"low", "high", "alarm_limit", "alarm_sensor"} <= set(roles)
    rows = with_clock([[5, 30], [10, 60], [np.nan, 30], [-999.9, 30], [5, 0]])
    forwards, backwards = Reference(program).replay(rows), Reference(program).replay(rows[::-1])
    np.testing.assert_array_equal(forwards, backwards[::-1])
    assert forwards[:, roles.index("alarm_sensor")].tolist() == [0, 0, 1, 1, 0]
    assert 1 < forwards[0, roles.index("high")] - forwards[0, roles.index("low")] < 4


def test_every_back_end_agrees_on_the_golden_trace(hotter):
    golden = hotter.model.golden
    assert len(set(golden.outputs[:, -1])) == 3
    assert_all_agree(hotter.model.program, golden.inputs, engines=["onnx", "avx2"], atol=1e-3)


@pytest.mark.parametrize("trend", ["quadratic", "none"])
def test_the_program_matches_scikit_learn_on_each_threshold_and_its_neighbours(trend):
    table = points(device(150).round(1))
    stack = Stack(table, StackOptions(trees=3, trend=trend), seed=0)
    rows = [table.inputs.astype(np.float32)]
    for tree in (estimator.tree_ for estimator in stack.forest.estimators_[:3]):
        for node in np.flatnonzero(tree.feature >= 0):
            at = np.float32(tree.threshold[node])
            rows.append(rows[0][:3].copy())
            rows[-1][:, tree.feature[node]] = np.nextafter(at, np.float32([-np.inf, at, np.inf]))
    program = program_of(stack.signal(concat([channel("x0"), channel("x1")])), 2)
    outputs = assert_all_agree(program, with_clock(np.vstack(rows)), engines=["onnx", "avx2"], atol=1e-4)
    np.testing.assert_allclose(outputs, stack.predict(np.vstack(rows)), atol=1e-4)


@pytest.mark.parametrize(
    ("gain", "offset", "winner"), [(1.3, 0, "scale"), (1, 6, "offset"), (1.4, -8, "gain-offset")]
)
def test_the_correction_that_explains_the_measurements_wins(gain, offset, winner):
    assert contest(device(6, gain, offset)).winner() == winner


def test_the_gan_wins_where_the_gap_depends_on_the_conditions():
    measured = device(12)
    measured[["CPU", "MOS"]] += points(measured).rise * ((measured[["air"]].to_numpy() - 10) / 100)
    rivals = contest(measured, steps=300)
    errors = {name: np.abs(rivals.left_out(name) - points(measured).temperatures).mean() for name in NAMES}
    assert rivals.winner() == "gan"
    assert errors["gan"] < 0.6 * errors["scale"]


def test_a_measurement_has_no_influence_on_its_own_score():
    measured = device(4, gain=1.3)
    spoiled = measured.assign(CPU=measured["CPU"] + [0, 0, 25, 0])
    for correction in ("best", "gan"):
        before, after = (
            trained(table, options={"correction": correction}).assessment.outcomes[0].predicted
            for table in (measured, spoiled)
        )
        assert before[2] == pytest.approx(after[2], abs=1e-4)
        assert abs(before[0] - after[0]) > 0.1 or correction == "best"


def test_an_option_forces_the_gan_and_a_seed_fixes_it():
    first, second = (
        trained(device(4, 1.3), options={"correction": "gan"}, predict=["CPU"]) for _ in range(2)
    )
    assert first.metrics["details"]["correction"] == "gan"
    np.testing.assert_array_equal(first.model.golden.outputs, second.model.golden.outputs)


def test_the_table_may_have_other_units_order_and_extra_columns():
    table = device(150, seed=9)
    export = pd.DataFrame(
        {"Trial": range(150), "CPU [K]": table["CPU"] + 273.15, "Air [K]": table["air"] + 273.15}
    )
    export["Power [W]"] = table["power"]
    measured = device(5, gain=1.3).rename(columns={"CPU": "CPU (°C)", "air": "air (°C)"})
    result = trained(measured, export, predict=["cpu"])
    model, assessment = result.model, result.assessment
    assert [c.name for c in model.program.interface.channels] == ["power", "air (°C)"]
    assert assessment.metrics["outputs"]["CPU (°C)_estimate"]["mae"] < 0.3


def test_many_measurements_are_left_out_in_groups():
    assert len(contest(device(45, gain=1.3), steps=1).groups) == 20


@pytest.mark.parametrize(
    ("measured", "simulated", "message"),
    [
        (device(5), None, "needs --simulated"),
        (device(3), device(50), "3 complete rows in the measurements.*at least 4"),
        (device(4).assign(MOS=[1, 2, np.nan, 3]), device(50), "3 complete rows"),
        (device(5), device(6), "6 complete rows in the simulated table"),
        (device(5), device(50).drop(columns="MOS"), "In the simulated table: There is no column 'MOS'"),
        (device(5)[["CPU", "MOS"]], device(50), "no input in common"),
    ],
)
def test_unusable_tables_are_refused_with_the_reason(measured, simulated, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        train(measured, output=tmp_path, simulated=simulated, model="stacked-forest", predict=["CPU", "MOS"])
