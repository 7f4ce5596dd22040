from dataclasses import replace

import numpy as np
import pytest
import torch

from edgethermo.models.families import cnn, load_family
from edgethermo.models.families.arima_lstm_xgboost import EnsembleOptions, stack
from edgethermo.models.nets.training import Examples, TrainingOptions, train_net
from edgethermo.task import Fit
from edgethermo_export.signals import channel, concat
from edgethermo_runtime.errors import BadInput
from tests.models.nets.rig import TINY, hourly, task_of

SAMPLES = np.random.default_rng(0).normal(size=(400, 2)).astype(np.float32)
COPY = Examples(SAMPLES, SAMPLES, 1, np.arange(320), np.arange(320, 400))


def trained(examples=COPY, seed=0, **options):
    def build():
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Dropout(0.01), torch.nn.Linear(2, 2))

    net, facts = train_net(build, examples, TrainingOptions(learning_rate=0.02, **options), seed)
    return net[-1].weight.detach().numpy(), facts


def test_the_seed_alone_decides_the_weights_and_torch_is_left_as_it_was():
    before = torch.get_rng_state()
    first, again, other = (trained(seed=seed, steps=20)[0] for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()
    assert torch.equal(before, torch.get_rng_state())


def test_each_output_learns_from_the_targets_that_it_has():
    targets = np.where(np.arange(400)[:, None] % 2 == [0, 1], SAMPLES, np.float32("nan"))
    np.testing.assert_allclose(trained(replace(COPY, targets=targets), steps=400)[0], np.eye(2), atol=0.05)


def test_training_stops_early_and_keeps_the_best_epoch():
    contrary = replace(COPY, targets=np.concatenate([SAMPLES[:320], -SAMPLES[320:]]))
    weights, facts = trained(contrary, patience=3)
    assert (facts["best_epoch"], facts["epochs"]) == (1, 4)
    np.testing.assert_array_equal(weights, trained(contrary, epochs=1)[0])


@pytest.mark.parametrize(("budget", "steps"), [(3, 3), (23, 20)])
def test_the_budget_of_steps_is_kept(budget, steps):
    assert trained(steps=budget)[1]["steps"] == steps


def test_the_stack_trusts_what_a_member_does_on_rows_it_did_not_train_on():
    y, noise = np.random.default_rng(0).normal(size=(2, 1000))
    truth = np.roll(y, -1)
    frame = hourly(y=y, honest=truth + 0.1 * noise, overfitted=np.where(np.arange(1000) < 700, truth, noise))
    task = task_of(frame)
    members = tuple(Fit({task.goals[0]: channel(name)}) for name in ("honest", "overfitted"))
    weights = stack(task, members, EnsembleOptions()).details["stack"]["y+1h"]
    assert weights == pytest.approx({"arima + lstm": 1, "xgboost": 0, "intercept": 0}, abs=0.05)


def test_a_forecast_follows_a_daily_cycle_that_shrinks():
    hours = np.arange(1200)
    cycle = np.where(hours < 840, 10, 3) * np.sin(hours * np.pi / 12)
    task = task_of(hourly(y=50 + cycle + np.random.default_rng(0).normal(0, 0.1, 1200)), [6], config=TINY)
    ((goal, forecast),) = cnn.fit(task).predictions.items()
    assert np.nanmean(np.abs(task.history.trace(forecast) - task.truth(goal))[940:]) < 1


def test_importance_names_the_channel_that_matters():
    cause, other = SAMPLES.T
    frame = hourly(y=2 * cause, cause=cause, other=other, stuck=np.ones(400))
    shares = cnn.fit(task_of(frame, [0], config=TINY)).details["importance"]["y+0h"]
    assert shares["cause"] > 0.6
    assert shares["stuck"] == 0


@pytest.mark.parametrize("family", ["cnn", "arima-lstm-xgboost"])
def test_several_columns_each_get_their_own_outputs(family):
    wave = np.sin(np.arange(400) / 3) + 0.01 * SAMPLES[:, 0]
    task = task_of(hourly(a=80 + 5 * wave, b=3000 - 100 * wave), [1, 3], ["a", "b"], TINY)
    predictions = load_family(family).fit(task).predictions
    errors = task.history.trace(concat([*predictions.values()])) - np.transpose(
        [*map(task.truth, predictions)]
    )
    assert (np.nanmean(np.abs(errors[280:]), axis=0) < [1, 1, 20, 20]).all()


def test_the_input_that_leaves_no_validation_windows_is_named():
    frame = hourly(y=SAMPLES[:, 0], failed=np.where(np.arange(400) < 282, SAMPLES[:, 1], np.nan))
    with pytest.raises(BadInput, match=r"validation part has 2 windows of 24 .* 'failed' is missing in 118"):
        cnn.fit(task_of(frame))


@pytest.mark.parametrize(
    ("family", "table", "message"),
    [
        ("lstm", {"window": 300}, "training part has 0 windows of 300 samples"),
        ("cnn", {"window": 9}, "need a `window` of 10 samples"),
        ("graph-lstm", {"window": 4}, "need a `window` of 5 samples"),
        ("cnn-lstm", {"unit": [8]}, "Did you mean 'units'"),
        ("graph-lstm", {"wavelet": "morlet"}, "graph-lstm.wavelet cannot be 'morlet'"),
        ("arima-lstm-xgboost", {"lstm": {"dropout": 1}}, "arima-lstm-xgboost.lstm.dropout cannot be 1"),
        ("arima", {"order": [1, 3, 1]}, "arima.order.1 cannot be 3"),
    ],
)
def test_a_bad_configuration_is_named(family, table, message):
    with pytest.raises(BadInput, match=message):
        load_family(family).fit(task_of(hourly(y=SAMPLES[:, 0]), config={family: table}))
