import numpy as np
import pytest

from edgethermo.report.alarms import episodes
from edgethermo_export.program import Delay
from edgethermo_runtime.errors import BadInput
from tests.monitor.rig import changed, rig, simulated


def alarms_of(monitor):
    return [output.name for output in monitor.program.interface.outputs if output.kind == "alarm"]


def test_which_alarms_exist_follows_the_options(full, forecaster, year):
    assert alarms_of(full) == ["alarm_limit", "alarm_forecast", "alarm_residual", "alarm_sensor"]
    assert alarms_of(forecaster) == ["alarm_residual", "alarm_sensor"]
    assert alarms_of(rig(year, alarms={"residual": False})) == ["alarm_sensor"]


def test_every_latch_is_durable(full):
    durable = {node.durable.role for node in full.program.nodes if isinstance(node, Delay) and node.durable}
    assert durable == {*alarms_of(full), "alarm_residual_low", "alarm_residual_slow", "drift"}


def test_the_limit_alarm_works_from_the_first_tick_with_hysteresis(full, days):
    outputs = full.run(changed(days, "top_oil", slice(0, 6), [96, 94, 93.5, 92.9, 95, 95.1]))
    assert outputs.alarm_limit[:7].tolist() == [1, 1, 1, 0, 0, 1, 0]


def test_delays_are_settings_and_need_an_unbroken_cause(full, days):
    history = changed(days, "top_oil", slice(0, 9), [96, 97, 80, 96, 97, 98, 80, 81, 82])
    outputs = full.run(history, limit_delay_s=7200, limit_clear_delay_s=3600)
    assert outputs.alarm_limit[:9].tolist() == [0, 0, 0, 0, 0, 1, 1, 0, 0]


def test_missing_readings_pause_a_delay_and_do_not_restart_it(full, days):
    history = changed(days, "top_oil", slice(0, 5), [96, np.nan, 97, np.nan, 98])
    assert full.run(history, limit_delay_s=7200).alarm_limit[:5].tolist() == [0, 0, 0, 0, 1]


@pytest.mark.parametrize("bad", [np.nan, -3276.8, -np.inf, 0])
@pytest.mark.parametrize("column", ["top_oil", None])
def test_bad_input_never_clears_an_alarm(full, days, column, bad):
    hot = changed(days, "top_oil", slice(94, 100), [109, 110, 111, 112, 113, 114])
    outputs = full.run(changed(hot, column, slice(100, None), bad))
    assert outputs[["alarm_limit", "alarm_forecast", "alarm_residual"]][99:].all(axis=None)


def test_the_forecast_alarm_comes_before_the_limit_alarm(full, days):
    outputs = full.run(days[24:], limit=float(np.quantile(days.column("top_oil"), 0.8)))
    leads = [outputs.alarm_forecast[on - 3] for on, _ in episodes(outputs.alarm_limit) if on > 30]
    assert np.mean(leads) > 0.5


def test_a_cooling_fault_is_caught_and_never_becomes_the_new_normal(full):
    outputs = full.run(simulated(365, seed=1, fault_from_day=100))
    [(raised, cleared)] = episodes(outputs.alarm_residual)
    assert 2400 <= raised < 2400 + 6
    assert cleared == len(outputs)


def test_a_lost_load_sensor_is_not_taken_for_a_cooling_fault(full, days):
    outputs = full.run(changed(days, "load", slice(100, 200), np.nan))
    assert outputs.alarm_sensor[103:200].all()
    assert not outputs.alarm_residual.any()


def test_an_interval_and_a_residual_level_are_never_guessed(year):
    with pytest.raises(BadInput, match="No validation row"):
        rig(changed(year, "top_oil", slice(6132, None), np.nan), alarms={"residual": False})
    blind, bare = changed(year, "top_oil", slice(5, None), np.nan), {"enabled": False}
    with pytest.raises(BadInput, match="residual_level"):
        rig(blind, forecast=False, intervals=bare)
    assert (
        rig(blind, forecast=False, intervals=bare, alarms={"residual_level": 7}).settings["residual_level"]
        == 7
    )


def test_the_residual_delay_outlasts_a_daily_spell_of_sun_seen_in_training(full, year):
    hours = np.arange(len(year))
    sun = 8 * (np.isin(hours % 24, [12, 13, 14]) & (hours > 4000) & (hours < 5000))
    sunny = changed(year, "top_oil", slice(None), year.column("top_oil") + sun)
    monitor = rig(sunny)
    assert (full.settings["residual_delay_s"], monitor.settings["residual_delay_s"]) == (2 * 3600, 4 * 3600)
    assert monitor.settings["residual_level"] == pytest.approx(full.settings["residual_level"], rel=0.2)
    assert monitor.run(sunny).alarm_residual.mean() < 0.01
