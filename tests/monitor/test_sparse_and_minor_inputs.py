"""Inputs that are logged seldom, and inputs that explain little."""

from dataclasses import replace

import numpy as np
import pytest

from edgethermo.monitor.limits import learn_limits
from edgethermo.task import Fit, Goal
from edgethermo_runtime.interface import Channel
from tests.monitor.rig import around, changed, screened, true_estimate

DAYS = slice(2400, 2640)


def with_extra(year, every):
    """A monitor whose estimate also reads a column of noise, and ten healthy days for it."""
    noise = np.random.default_rng(0).normal(5, 1, len(year)).astype(np.float32)
    noise[np.arange(len(year)) % every > 0] = np.nan
    history = replace(
        year, channels=(*year.channels, Channel("extra")), samples=np.column_stack([year.samples, noise])
    )
    screening = screened(history[:7400], 6100, load=["load"], ambient="ambient")
    load, ambient, extra = (screening.signals[name] for name in ("load", "ambient", "extra"))
    estimate = true_estimate(load, ambient, 3600) + extra / 1000
    fits = [Fit({Goal("top_oil_estimate", "top_oil", 0): estimate}, memory=4)]
    return around(screening, fits), history[DAYS]


def overheated(history, rows):
    return changed(history, "top_oil", rows, history.column("top_oil")[rows] + 25)


@pytest.fixture(scope="module")
def sparse(year):
    return with_extra(year, every=12)


@pytest.fixture(scope="module")
def noisy(year):
    return with_extra(year, every=1)


def test_outages_and_stray_readings_make_no_cadence():
    ticks = np.arange(1200)
    kept = [ticks % 12 == 0, ticks % 100 < 50, ticks % 5 > 0, ticks % 400 == 0]
    learnt = [learn_limits(np.where(each, ticks, np.nan), 3600, temperature=False) for each in kept]
    assert [limits.cadence for limits in learnt] == [12, 1, 1, 1]


def test_a_reading_within_its_cadence_is_sound(sparse):
    monitor, days = sparse
    outputs = monitor.run(overheated(days, slice(200, None)))
    assert set(outputs.status[4:]) == {"good"}
    assert not outputs.alarm_sensor.any()
    assert not outputs.alarm_residual[:200].any()
    assert outputs.alarm_residual[205:].all()


def test_an_overdue_reading_is_held_and_then_stale(sparse):
    monitor, days = sparse
    outputs = monitor.run(changed(days, "extra", 120, np.nan))
    assert outputs.status[119:132].tolist() == ["good", *["held"] * 12]
    assert outputs.alarm_sensor.idxmax() == 123


def test_a_rejected_reading_keeps_the_alarm_on_until_the_next_good_one(sparse):
    monitor, days = sparse
    outputs = monitor.run(changed(days, "extra", 110, -3276.8))
    assert np.flatnonzero(outputs.alarm_sensor).tolist() == list(range(110, 121))


def test_the_fallback_and_its_alarm_outlive_a_minor_input(noisy):
    monitor, days = noisy
    outputs = monitor.run(overheated(changed(days, "extra", slice(50, None), np.nan), slice(200, None)))
    assert set(outputs.status[50:]) == {"held"}
    assert np.abs(outputs.top_oil_estimate - days.column("top_oil"))[53:].mean(skipna=False) < 4
    assert not outputs.alarm_residual[:200].any()
    assert outputs.alarm_residual[210:].all()


def test_the_fallback_never_clears_the_alarm(noisy):
    monitor, days = noisy
    outputs = monitor.run(overheated(changed(days, "extra", slice(50, 200), np.nan), slice(30, 50)))
    assert outputs.alarm_residual[40:200].all()
    assert outputs.status[200] == "warming_up"
    assert not outputs.alarm_residual[220:].any()


def test_no_mean_stands_in_for_a_main_input(noisy):
    monitor, days = noisy
    assert set(monitor.run(changed(days, "load", slice(50, None), np.nan)).status[53:]) == {"invalid"}
