import numpy as np
import pytest
from scipy.signal import lfilter
from statsmodels.tsa.statespace.sarimax import SARIMAX

from edgethermo.models.families import arima
from edgethermo.models.families.arima import Arima, Filter
from edgethermo_export.build.replay import compiled, replay
from edgethermo_export.build.targets import load_target
from edgethermo_export.signals import channel, concat
from edgethermo_runtime.errors import BadInput
from tests.export.backends.engines import assert_all_agree
from tests.models.nets.rig import hourly, on_reference, program_of, rows_of, task_of

PAPER = Arima((0.9,), 1, (-0.85, -0.1))
MODELS = {
    "the paper's order": PAPER,
    "stationary": Arima((1.2, -0.4), 0, (0.3,), mean=60.0),
    "drift": Arima((0.5, -0.2, 0.1), 1, (), mean=0.02),
    "two differences": Arima((), 2, (-0.9,)),
    "random walk": Arima((), 1, ()),
    "root on the unit circle": Arima((0.6,), 1, (-0.9999,)),
}


def wandering(ticks, seed=0):
    noise = np.random.default_rng(seed).normal(size=ticks)
    return (60 + lfilter([1, 0.4], [1, -0.98], noise)).astype(np.float32)


def forecasts(model, ticks=(1, 6)):
    running = Filter(model, channel("y"))
    return concat([running.forecast(ahead) for ahead in ticks])


def statsmodels_filter(model, series):
    order = (len(model.ar), model.differences, len(model.ma))
    peer = SARIMAX(series.astype(float), order=order, trend="c", use_exact_diffuse=True, tolerance=0)
    return peer.filter([model.mean * (1 - sum(model.ar)), *model.ar, *model.ma, 1.0], cov_type="none")


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_forecasts_match_statsmodels_from_the_first_samples_on(model):
    series = wandering(400)
    ours = on_reference(forecasts(model), series)
    for seen in (3, 5, 24, 400):
        expected = statsmodels_filter(model, series[:seen]).forecast(6)[[0, 5]]
        np.testing.assert_allclose(ours[seen - 1], expected, rtol=0, atol=2e-4)


def test_a_barely_stationary_model_still_settles_on_statsmodels():
    model, series = Arima((1.998, -0.998001), 0, (-0.9, 0.2), mean=20.0), wandering(100)
    ours = on_reference(forecasts(model, [1]), series)[:, 0]
    assert np.abs(ours - series).max() < 10
    np.testing.assert_allclose(
        ours[30:-1], statsmodels_filter(model, series).fittedvalues[31:], rtol=0, atol=1e-3
    )


def test_residuals_match_statsmodels():
    series = wandering(300)
    ours = on_reference(Filter(PAPER, channel("y")).residual, series)[:, 0]
    np.testing.assert_allclose(ours[1:], statsmodels_filter(PAPER, series).resid[1:], rtol=0, atol=2e-4)


@pytest.mark.parametrize("name", ["the paper's order", "root on the unit circle"])
def test_100000_steps_grow_no_state_and_stay_on_the_fixed_filter(name):
    series = wandering(100_000)
    runner = compiled(program_of(forecasts(MODELS[name], [1])), load_target())
    size = len(runner.save())
    ours = np.array(runner.replay(rows_of(series)))
    assert len(runner.save()) == size
    expected = statsmodels_filter(MODELS[name], series).fittedvalues
    np.testing.assert_allclose(ours[1:-1], expected[2:], rtol=0, atol=1e-3)


def test_a_surprise_of_10_kelvin_moves_the_forecasts_by_the_impulse_response():
    series = wandering(600)
    surprised = series + 10 * (np.arange(600) == 599)
    moved = on_reference(forecasts(PAPER), surprised)[-1] - on_reference(forecasts(PAPER), series)[-1]
    response = lfilter([1, -0.85, -0.1], np.convolve([1, -0.9], [1, -1]), np.eye(7)[0])
    np.testing.assert_allclose(moved, 10 * response[[1, 6]], rtol=0, atol=1e-3)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_gap_gives_no_forecast_and_then_a_fresh_start(model):
    series = wandering(80)
    series[40:43] = np.nan
    program = program_of(forecasts(model))
    ours = assert_all_agree(program, rows_of(series), engines=["onnx", "avx2"])
    assert np.isnan(ours[40:43]).all()
    assert np.isfinite(ours[43 + model.differences :]).all()
    np.testing.assert_array_equal(ours[43:], replay(program, rows_of(series[43:])))


def test_warm_up_follows_the_slowest_moving_average_root():
    assert [Arima((), 1, ma).memory for ma in [(), (0.5,), (-0.9,), (-1.0,)]] == [1, 8, 45, 100]


@pytest.mark.parametrize(("level", "scale"), [(80, 1), (3000, 50), (0, 0.001)])
def test_a_known_process_is_found_at_any_scale_and_across_gaps(level, scale):
    series = level + scale * lfilter([1], [1, -0.6], np.random.default_rng(1).normal(size=1000))
    series[200:230] = np.nan
    config = {"arima": {"max_p": 1, "max_q": 1}}
    found = arima.fit(task_of(hourly(y=series), config=config)).details["arima"]["y"]
    assert found["order"] == [1, 0, 0]
    assert found["ar"] == pytest.approx([0.6], abs=0.06)
    assert found["mean"] == pytest.approx(level, abs=0.3 * scale)


@pytest.mark.parametrize("slope", [0, 0.5])
def test_a_series_without_noise_is_continued(slope):
    task = task_of(hourly(y=20 + slope * np.arange(100.0)), ticks=[4])
    (forecast,) = arima.fit(task).predictions.values()
    assert task.history.trace(forecast)[-1] == pytest.approx(20 + slope * 103, abs=0.01)


def test_too_few_readings_are_refused():
    with pytest.raises(BadInput, match="needs 30 readings of 'y'"):
        arima.fit(task_of(hourly(y=wandering(30))))
