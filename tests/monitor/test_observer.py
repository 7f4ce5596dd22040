"""Slow faults, slow states, and what a history with a fault in it teaches."""

from dataclasses import replace

import numpy as np
import pytest

from edgethermo.data import ReadOptions, read_history
from edgethermo.simulation import transformer
from edgethermo_export.build.replay import compiled
from edgethermo_export.build.targets import load_target
from edgethermo_export.signals import channel
from tests.monitor.rig import PLATE, changed, rig, screened, simulated, true_estimate


@pytest.fixture(scope="module")
def service():
    return simulated(365, seed=5)


def hotter(history, share=0, degrees=0):
    oil = history.column("top_oil")
    return changed(history, "top_oil", slice(None), oil + share * (oil - history.column("ambient")) + degrees)


def test_a_healthy_year_raises_nothing_and_shows_no_drift(virtual, service):
    outputs = virtual.run(service)
    assert not outputs.filter(like="alarm").any(axis=None)
    assert outputs.top_oil_drift.abs().max() < 3


def test_a_precise_model_catches_no_less_than_a_rough_one(year):
    rough = year[:2400]
    said = rough.trace(true_estimate(channel("load"), channel("ambient"), 3600)).ravel()
    precise = changed(rough, "top_oil", slice(None), said + np.random.default_rng(0).normal(0, 0.03, 2400))
    outputs = rig(precise, forecast=False).run(hotter(precise[:240], degrees=10 * (np.arange(240) >= 48)))
    assert 48 < outputs.alarm_residual.argmax() <= 48 + 12


def test_a_fault_under_the_level_is_caught_within_two_weeks(virtual, service):
    outputs = virtual.run(hotter(service, degrees=1.4 * (np.arange(len(service)) >= 2400)))
    assert not outputs.alarm_residual[:2400].any()
    assert "top_oil: above its estimate for days" in set(outputs.residual_cause[: 2400 + 14 * 24])


def test_a_creep_is_followed_and_stated_but_never_learnt_as_normal(virtual, service):
    years = replace(
        service,
        samples=np.tile(service.samples, (5, 1)),
        times=np.arange(5 * 8760),
        clock=np.tile(service.clock, 5),
    )
    outputs = virtual.run(hotter(years, np.minimum(np.arange(len(years)) / 8760 * 0.06, 0.24)))
    assert outputs.top_oil_drift[2 * 8760] == pytest.approx(12, abs=2)
    assert not outputs.alarm_residual[: 2 * 8760].any()
    assert outputs.alarm_residual[4 * 8760 :].all()
    assert outputs.residual_cause.iloc[-1] == "top_oil: hotter than when it was trained"


@pytest.mark.parametrize("share", [-0.15, 0.3])
def test_the_drift_tells_the_size_of_a_step_however_quiet_the_asset(virtual, service, share):
    assert virtual.run(hotter(service, share * (np.arange(len(service)) >= 2400))).top_oil_drift.iloc[
        -1
    ] == pytest.approx(100 * share, abs=3)


def test_an_asset_that_ran_cool_may_return_to_normal(virtual, service):
    assert not virtual.run(
        hotter(service, degrees=-4 * (np.arange(len(service)) < 5000))
    ).alarm_residual.any()


def test_a_higher_level_makes_every_test_more_tolerant(virtual, service):
    assert not virtual.run(hotter(service, 0.25), residual_level=30).alarm_residual.any()


def test_a_glitch_changes_nothing_lasting(virtual, service):
    clean, glitch = virtual.run(service), virtual.run(changed(service, "top_oil", [1000, 2000], [75, 5]))
    assert (glitch.top_oil_drift - clean.top_oil_drift).abs().max() < 0.05


def test_the_drift_outlives_a_release_of_the_model_but_not_a_repair_or_another_model(
    virtual, full, service, year
):
    def drift(monitor, durable, rows, **settings):
        runner, interface = compiled(monitor.program, load_target()), monitor.program.interface
        runner.set_durable(durable)
        runner.configure(settings)
        outputs = runner.replay(hotter(service, 0.1)[:rows].inputs(interface.channels))
        return dict(
            zip([o.name for o in interface.outputs], outputs[-len(interface.outputs) :], strict=True)
        )["top_oil_drift"], runner.durable()

    before, durable = drift(virtual, {}, 8000)
    # The rig's estimate leaves out the sun, which is worth 1.5 % by itself.
    assert before == pytest.approx(11.5, abs=1)
    assert drift(virtual, durable, 1)[0] == pytest.approx(before, abs=0.1)
    assert abs(drift(virtual, durable, 1, repairs=1)[0]) < 0.5
    assert abs(drift(rig(year[:4000], forecast=False), durable, 1)[0]) < 0.5


def test_a_fault_in_the_history_is_set_aside_by_name_and_raises_no_level(full, year):
    monitor = rig(hotter(year, degrees=8 * np.isin(np.arange(len(year)) // 24, range(100, 160))))
    assert monitor.screening.remarks[0].startswith("From 2024-04-10 to 2024-06-08, top_oil ran ")
    assert np.isnan(monitor.screening.trusted.column("top_oil")[2400:3840]).all()
    assert monitor.settings["residual_level"] == pytest.approx(full.settings["residual_level"], rel=0.1)
    assert not full.screening.remarks


def test_a_hold_under_the_period_switches_no_other_check_off(year, days):
    monitor = rig(year[:2000], nameplate=PLATE, sensors={"hold": "10min"})
    clean, wild = monitor.run(days), monitor.run(changed(days, "load", 100, 5000))
    assert wild.life_used.max() == pytest.approx(clean.life_used.max(), rel=0.1)


def test_delays_are_the_same_at_any_period():
    screenings = [screened(simulated(4, period_s=period), 4 * 86400 // period) for period in (10, 600)]
    assert {own.pace * own.history.period_s for own in screenings} == {3600}
    assert {own.sensors.hold * own.history.period_s for own in screenings} == {3600}


def test_levels_are_the_same_in_fahrenheit(virtual):
    frame = transformer.history(365, dropouts=False)
    for name in ("ambient", "top_oil"):
        frame[name] = frame[name] * 1.8 + 32
    history = read_history(frame, ReadOptions(units={"ambient": "°F", "top_oil": "°F"}))
    theirs = rig(
        history,
        forecast=False,
        estimate=lambda load, ambient: 1.8 * true_estimate(load, (ambient - 32) / 1.8, 3600) + 32,
    ).settings
    for name in ("residual_level", "residual_low_level"):
        assert theirs[name] == pytest.approx(1.8 * virtual.settings[name], rel=0.01)
