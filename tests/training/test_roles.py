"""What `train` takes for the load and the ambient when it is not told, and what it leaves alone."""

import numpy as np
import pytest

import edgethermo
from benchmarks.extremes.plants import PLANTS
from benchmarks.figures import outputs_of
from tests.training.rig import task_of, unit

RANDOM = np.random.default_rng(0)


def test_an_overload_is_foreseen_and_a_fault_caught_with_no_role_named(tmp_path):
    plant = PLANTS["forced oil, hourly"]
    history = plant.history(70).rename(columns={"load": "a", "ambient": "b"})
    trained = edgethermo.train(history, predict="oil", horizon="3h", model="linear", output=tmp_path / "m")
    assert "Took a as the load, and b as the ambient." in (trained.path / "report.html").read_text()
    rows = plant.overloaded(plant.history(70), 1500, 1.5 * history.a.max()).rename(
        columns={"load": "a", "ambient": "b"}
    )
    outputs = outputs_of(trained, rows)[-15:]
    assert (outputs["oil+3h"] - outputs.oil.shift(-3))[1:].abs().max() < 3.5
    faulty = outputs_of(trained, history.assign(oil=history.oil + 8 * (history.index >= 1500)))
    assert faulty.alarm_residual.argmax() in range(1500, 1506)


def test_phases_are_taken_together_and_noise_is_not():
    frame = unit().assign(
        hum=RANDOM.uniform(30, 90, 900), other=lambda rows: rows.load * RANDOM.normal(1, 0.02, 900)
    )
    task, _ = task_of(frame)
    assert (task.load, task.ambient) == (("load", "other"), "ambient")


@pytest.mark.parametrize(
    ("frame", "config"),
    [(unit().assign(load=RANDOM.uniform(0, 1, 900)), None), (unit(), {"thermal": {"guess": False}})],
)
def test_nothing_is_taken_that_is_not_plain_or_not_wanted(frame, config):
    task, _ = task_of(frame, config)
    assert (task.load, task.ambient) == ((), None)


@pytest.mark.parametrize("copy", [lambda oil: oil + 1, lambda oil: 1.8 * oil + 32])
def test_a_second_copy_of_the_column_does_not_hide_a_fault(copy, tmp_path):
    frame = unit().assign(twin=lambda rows: copy(rows.oil))
    trained = edgethermo.train(frame, predict="oil", virtual=True, model="linear", output=tmp_path / "m")
    oil = frame.oil + 10 * (frame.index >= 800)
    assert outputs_of(trained, frame.assign(oil=oil, twin=copy(oil))).alarm_residual[808:].all()
