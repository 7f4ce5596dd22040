from functools import cache

import numpy as np
import pytest

from benchmarks.accuracy import papers
from edgethermo.models.families import load_family
from edgethermo.simulation import transformer
from edgethermo_export.assembly import tracing
from edgethermo_export.build.replay import replay
from edgethermo_export.signals import concat
from edgethermo_runtime.errors import BadInput
from tests.export.backends.engines import assert_all_agree
from tests.models.nets.rig import TINY, task_of

HISTORY = transformer.history(days=84, dropouts=False)
STACK = "arima-lstm-xgboost"
LEARNERS = ["cnn", "lstm", "cnn-lstm", "graph-lstm", STACK]


def fit(family, ticks, config=TINY):
    """The task, and the program of its predictions."""
    task = task_of(HISTORY, ticks, ["top_oil"], config)
    return task, tracing(task.history.channels, concat([*load_family(family).fit(task).predictions.values()]))


@cache
def forecaster(family):
    return fit(family, [1, 6])


def inputs_of(task):
    return task.history.inputs(task.history.channels)


def errors_over_baseline(task, program):
    """By goal, on the validation rows. The baseline is persistence, or the mean for an estimate."""
    truth, oil = np.array([*map(task.truth, task.goals)]), task.history.column("top_oil")
    answers = replay(program, inputs_of(task)).T, oil if task.goals[0].ticks else oil.mean()
    own, baseline = (np.nanmean(np.abs(each - truth)[:, task.train_rows :], axis=1) for each in answers)
    return own / baseline


@pytest.mark.parametrize("family", LEARNERS)
def test_forecasts_clearly_beat_persistence(family):
    assert errors_over_baseline(*forecaster(family)).max() < 0.7


def test_the_graph_net_is_a_virtual_sensor_too():
    assert errors_over_baseline(*fit("graph-lstm", [0])).max() < 0.4


@pytest.mark.parametrize(
    ("family", "choices"),
    [
        ("cnn", papers.FAMILY | {"steps": 400, "learning_rate": 0.005}),
        (STACK, papers.STACK | {"lstm": papers.NET | TINY[STACK]["lstm"]}),
    ],
)
def test_the_papers_choices_learn_too(family, choices):
    assert errors_over_baseline(*fit(family, [6], {family: choices})).max() < 0.9


@pytest.mark.parametrize("family", LEARNERS)
def test_back_ends_agree_across_gaps_and_a_restart(family):
    task, program = forecaster(family)
    inputs = inputs_of(task)[:200]
    inputs[50:60, 1:] = inputs[120, 1:] = inputs[150:160, 1] = np.nan
    assert_all_agree(program, inputs, engines=["onnx", "avx2"], atol=1e-3)


@pytest.mark.parametrize("family", ["graph-lstm", STACK])
def test_later_rows_change_no_earlier_output_and_an_outage_ends_at_rest(family):
    task, program = forecaster(family)
    end, outage = 700 + program.interface.memory, inputs_of(task)
    outage[700:end, 1:] = np.nan
    outputs = replay(program, outage)
    np.testing.assert_array_equal(outputs[:700], replay(program, inputs_of(task))[:700])
    a_week_longer = np.insert(outage, 700, outage[700:868], axis=0)
    np.testing.assert_array_equal(outputs[end:], replay(program, a_week_longer)[end + 168 :])
    assert np.isfinite(outputs[end + 12 :]).all()


@pytest.mark.parametrize("family", ["arima", STACK])
def test_arima_cannot_be_a_virtual_sensor(family):
    with pytest.raises(BadInput, match="cannot be a virtual sensor"):
        fit(family, [0])
