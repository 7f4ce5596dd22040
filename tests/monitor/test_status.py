from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from edgethermo.task import Fit, Goal
from edgethermo_export.program.reference import Reference
from edgethermo_export.signals import equal, lag, where
from tests.monitor.rig import PLATE, around, changed, rig, screened


def test_persistence_answers_while_the_window_fills(forecaster, days):
    outputs = forecaster.run(days)
    assert outputs.status.tolist() == ["warming_up"] * 24 + ["good"] * 216
    np.testing.assert_array_equal(outputs["top_oil+6h"][:24], days.column("top_oil")[:24])


def test_forecasts_resume_at_once_after_a_six_hour_gap(forecaster, days):
    outputs = forecaster.run(changed(days, None, slice(100, 106), np.nan))
    assert outputs.status[99:107].tolist() == ["good", *["held"] * 3, *["invalid"] * 3, "warming_up"]
    values = outputs.filter(like="top_oil")
    np.testing.assert_array_equal(values.isna().any(axis=1), outputs.status == "invalid")
    assert values[103:106].isna().all(axis=None)
    assert set(outputs.status[130:]) == {"good"}


def test_a_short_gap_costs_only_its_own_ticks(forecaster, days):
    outputs = forecaster.run(changed(days, None, slice(100, 102), np.nan))
    assert outputs.status[99:].tolist() == ["good", "held", "held", *["good"] * 138]
    assert not outputs.alarm_sensor.any()


def test_the_estimate_stands_in_for_a_lost_sensor(full, days):
    outputs = full.run(changed(days, "top_oil", slice(100, None), np.nan))
    lost = outputs[103:]
    assert set(lost.status) == {"held"}
    assert lost.alarm_sensor.all()
    np.testing.assert_array_equal(lost["top_oil+1h"], lost.top_oil_estimate)
    width = outputs["top_oil+1h_high"] - outputs["top_oil+1h_low"]
    assert width[103] > width[99]


def test_a_virtual_sensor_needs_no_sensor(virtual, days):
    without = replace(days, channels=days.channels[:2], samples=days.samples[:, :2])
    absent, present = virtual.run(without), virtual.run(days)
    pd.testing.assert_series_equal(absent.top_oil_estimate, present.top_oil_estimate)
    assert set(absent.status[8:]) == {"good"}
    assert not absent.filter(like="alarm").any(axis=None)
    assert absent.loc[:, :"alarm_sensor"].notna().all(axis=None)


def test_an_optional_sensor_that_dies_raises_the_alarm_until_the_site_lets_it_go(virtual, days):
    dying = changed(days, "top_oil", slice(100, None), np.nan)
    assert virtual.run(dying).alarm_sensor[103:].all()
    assert not virtual.run(dying, watch_optional=0).alarm_sensor.any()


def test_an_estimate_falls_back_on_its_inputs_and_never_on_the_sensor(virtual, days):
    screening = virtual.screening
    slow = screening.signals["ambient"] + lag(screening.signals["load"], 10) / 20
    fits = [Fit({Goal("top_oil_estimate", "top_oil", 0): slow})]
    monitor = around(screening, fits)
    outputs = monitor.run(changed(days, "top_oil", slice(None), np.nan))
    assert outputs.status[:11].tolist() == ["warming_up"] * 10 + ["good"]
    assert np.abs(outputs.top_oil_estimate - days.column("top_oil"))[:10].mean() < 4


def test_a_channel_that_no_fit_reads_is_not_needed(year, days):
    screening, goal = screened(year[:7400], 6100), Goal("top_oil+1h", "top_oil", 1)
    fits = [Fit({goal: screening.signals["top_oil"]})]
    forecaster = around(screening, fits)
    optional = {channel.name: channel.optional for channel in forecaster.program.interface.channels}
    assert optional == {"load": True, "ambient": True, "top_oil": False}
    pd.testing.assert_frame_equal(
        forecaster.run(changed(days, "load", slice(50, 90), 1e9)), forecaster.run(days)
    )


@pytest.mark.parametrize("config", [{}, {"nameplate": PLATE, "alarms": {"sensor_delay_s": 200_000}}])
def test_the_program_comes_to_rest_within_its_memory(year, days, config):
    program = rig(year, limit=60, **config).program
    running, inputs = Reference(program), days.inputs(program.interface.channels)
    running.replay(inputs[:60])
    running.replay(np.full((program.interface.memory, 4), np.nan))
    rested = dict(running.state)
    running.step(np.full(4, np.nan, np.float32))
    np.testing.assert_equal(running.state, rested)


def test_an_infinite_answer_is_never_good(days):
    screening = screened(days, len(days) * 7 // 10)
    oil = screening.signals["top_oil"]
    overflowing = Fit({Goal("top_oil+1h", "top_oil", 1): where(equal(oil, 61.25), np.inf, oil)})
    outputs = around(screening, [overflowing]).run(changed(days, "top_oil", slice(100, 102), 61.25))
    infinite = np.isinf(outputs["top_oil+1h"])
    assert infinite.any()
    assert set(outputs.status[infinite]) == {"invalid"}
