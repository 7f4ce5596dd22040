from itertools import pairwise

import numpy as np
import pytest

from edgethermo_export.build.golden import golden_trace
from edgethermo_runtime.interface import STATUSES
from tests.export.backends.engines import assert_all_agree
from tests.monitor.rig import PLATE, changed, rig, simulated

GOALS = {"top_oil+1h": 1, "top_oil+6h": 6, "top_oil_estimate": 0}


def covered(outputs, history, name):
    truth = history.column("top_oil")[GOALS[name] :]
    low, high = (outputs[name + end].to_numpy()[: len(truth)] for end in ("_low", "_high"))
    return (low <= truth) & (truth <= high), truth


@pytest.mark.parametrize("name", GOALS)
def test_intervals_cover_nine_in_ten_and_hold_up_in_hot_hours(full, name):
    history = simulated(365, seed=2)
    hits, truth = covered(full.run(history), history, name)
    assert 0.88 <= hits.mean() <= 0.92
    assert hits[truth >= np.quantile(truth, 0.9)].mean() >= 0.85


@pytest.mark.parametrize("name", GOALS)
def test_intervals_adapt_to_a_noisier_sensor(full, year, name):
    noise = np.random.default_rng(0).normal(0, 5, len(year))
    noisy = changed(year, "top_oil", slice(None), year.column("top_oil") + noise)
    hits, _ = covered(full.run(noisy), noisy, name)
    assert 0.88 <= hits[500:].mean() <= 0.92


def test_intervals_are_wider_where_hot_hours_err_more(virtual, year):
    oil = year.column("top_oil")
    noise = np.random.default_rng(0).normal(0, 1, len(year)) * np.where(oil > np.median(oil) + 8, 4, 0)
    outputs = virtual.run(changed(year, "top_oil", slice(None), oil + noise))
    width = outputs.top_oil_estimate_high - outputs.top_oil_estimate_low
    assert width[oil > np.quantile(oil, 0.9)].mean() > 2 * width[oil < np.median(oil)].mean()


def test_the_coverage_can_be_chosen(year):
    hits, _ = covered(rig(year, intervals={"coverage": 0.7}).run(year), year, "top_oil+1h")
    assert 0.68 <= hits.mean() <= 0.72


def test_the_bare_model_has_no_intervals(year):
    outputs = rig(year, intervals={"enabled": False}).program.interface.outputs
    assert [output.name for output in outputs if output.kind == "value" and not output.alarm] == [
        *GOALS,
        "top_oil_drift",
    ]


def test_later_rows_change_no_earlier_output(full, days):
    assert full.run(changed(days, None, slice(150, None), 70))[:150].equals(full.run(days)[:150])


def test_rounding_differences_do_not_grow(full):
    history = simulated(726, seed=3, dropouts=True)
    # Far more than any two back ends differ by.
    jitter = 1 + 1e-6 * np.random.default_rng(0).choice([-1, 1], history.samples.shape)
    shaken = changed(history, None, slice(None), history.samples * jitter)
    first, second = (full.run(h).filter(like="top_oil") for h in (history, shaken))
    assert len(first) > 17_420
    np.testing.assert_allclose(first, second, atol=1e-3, rtol=0)


def test_the_golden_trace_exercises_everything_and_all_back_ends_pass_it(year):
    program = rig(year, limit=95, nameplate=PLATE).program
    golden = golden_trace(program, year.samples)
    assert program.interface.memory < len(golden.inputs) <= 2000
    assert golden.outputs[:, [o.kind == "alarm" for o in program.interface.outputs]].any(axis=0).all()
    assert set(golden.outputs[:, -1]) == set(range(len(STATUSES)))
    assert_all_agree(program, golden.inputs, engines=["onnx", "avx2", "scalar-whole-window"], atol=1e-3)


def test_the_golden_trace_holds_no_reading_of_the_history(full, year):
    golden = golden_trace(full.program, year.samples)
    for made_up, real in zip(golden.inputs[:, 1:].T, year.samples.T, strict=True):
        assert not set(pairwise(made_up)) & set(pairwise(real))
        stretches = np.lib.stride_tricks.sliding_window_view(real, 100)
        assert np.nanmin(np.std(stretches - made_up[1:101], axis=1)) > 0.2 * np.nanstd(made_up[1:101])


def test_the_golden_trace_of_a_long_memory_fits_a_microcontroller():
    history = simulated(10, period_s=10)
    golden = golden_trace(rig(history, nameplate=PLATE).program, history.samples)
    assert golden.inputs.nbytes + golden.outputs.nbytes <= 150_000


def test_the_golden_trace_keeps_clear_of_a_level_that_readings_sit_on(year):
    whole_degrees = changed(year, "top_oil", slice(None), year.column("top_oil").round())
    program = rig(whole_degrees, virtual=False, limit=50, alarms={"limit_hysteresis": 0}).program
    golden = golden_trace(program, whole_degrees.samples)
    forecasts = golden.outputs[:, [0, 3]].max(axis=1)
    assert len(forecasts) > 200
    assert 0.003 < np.nanmin(np.abs(forecasts - 50)) < 0.5
