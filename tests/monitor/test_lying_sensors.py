"""A reading that nothing bears out changes nothing lasting, and a thermometer that reads low is caught."""

from dataclasses import replace

import numpy as np
import pytest

from edgethermo.task import Fit, Goal
from edgethermo_runtime.errors import BadInput
from tests.monitor.rig import PLATE, around, changed, rig, screened, simulated


@pytest.fixture(scope="module")
def plated(year):
    return rig(year, limit=95, nameplate=PLATE)


@pytest.mark.parametrize("rows", [1, 2, 3, 12])
@pytest.mark.parametrize(
    ("column", "value"), [("load", 5000), ("load", -3000), ("top_oil", 200), ("ambient", 120)]
)
def test_wild_readings_age_nothing(plated, days, column, value, rows):
    clean, wild = plated.run(days), plated.run(changed(days, column, slice(100, 100 + rows), value))
    assert wild.life_used.max() == pytest.approx(clean.life_used.max(), rel=0.15)
    assert "good" not in set(wild.status[100 : 100 + rows])
    good = wild.status == "good"
    assert (wild.top_oil_estimate - clean.top_oil_estimate)[good].abs().max() < 8
    assert wild.alarm_sensor.any() == (rows > 3)


def test_a_thermometer_that_misses_a_reading_does_not_prove_a_wild_load(plated, days):
    wild = changed(changed(days, "load", slice(100, 112), 5000), "top_oil", 105, np.nan)
    assert plated.run(wild).life_used.max() == pytest.approx(plated.run(days).life_used.max(), rel=0.15)


def test_a_wild_load_after_an_outage_heats_nothing(plated, days):
    silent = changed(days, None, slice(94, 100), np.nan)
    outputs = plated.run(changed(silent, "load", 100, 9000))
    assert outputs.top_oil_estimate.max() < days.column("top_oil").max() + 5
    assert not outputs.alarm_residual.any()


@pytest.mark.parametrize("load", [2200, 9000])
def test_a_garbled_row_ages_nothing(load):
    history = simulated(30, period_s=600)
    monitor = rig(history, nameplate=PLATE)
    garbled = changed(changed(history, "load", 500, load), "top_oil", 500, 160)
    assert monitor.run(garbled).life_used.max() == pytest.approx(
        monitor.run(history).life_used.max(), rel=0.01
    )


@pytest.mark.parametrize("beyond", [22, 55])
def test_the_network_starts_from_heat_that_an_outage_hid(plated, days, beyond):
    hottest = plated.screening.sensors.limits["top_oil"].usual_high
    back = changed(changed(days, None, slice(92, 100), np.nan), "top_oil", slice(100, 102), hottest + beyond)
    assert plated.run(back).top_oil_estimate[100:102].max() == pytest.approx(hottest + beyond, abs=5)


@pytest.mark.parametrize(("column", "value"), [("load", 1900), ("top_oil", 90)])
def test_a_moderate_jump_ages_the_asset_only_if_the_next_reading_agrees(plated, days, column, value):
    hot = int(days.column("top_oil")[:200].argmax())
    clean, once, twice = (plated.run(changed(days, column, slice(hot, hot + n), value)) for n in (0, 1, 2))
    assert abs(clean.life_used.max() - once.life_used.max()) < 1.5 * clean.ageing_rate[hot]
    assert twice.life_used.max() > clean.life_used.max() + 1


def test_no_ageing_is_lost_while_a_moderate_load_waits_to_be_borne_out(plated, days):
    outputs = plated.run(changed(days, "load", slice(100, 104), 1900))
    assert outputs.status[100] == "held"
    spent = outputs.life_used[103] - outputs.life_used[99]
    assert spent == pytest.approx(outputs.ageing_rate[100:104].sum(), rel=1e-4)


def test_a_real_step_counts_from_its_first_tick(plated, days):
    heated = changed(changed(days, "load", 100, 1900), "top_oil", 100, 105)
    outputs = plated.run(heated)
    assert outputs.status[100] == "extrapolating"
    assert outputs.life_used[100] - outputs.life_used[99] == pytest.approx(outputs.ageing_rate[100], rel=1e-3)
    assert (outputs.alarm_hot_spot[100], outputs.hot_spot_level[100]) == (1, 120)
    assert outputs.hot_spot_value[100] == outputs.hot_spot[100] > 150


def test_a_spike_in_training_is_no_part_of_the_usual_range(year):
    limits = screened(changed(year, "load", [500, 900], 5000), 6000, load=["load"]).sensors.limits
    assert limits["load"].usual_high == np.nanmax(year.column("load")[:6000])


def test_a_loose_probe_alarms_for_good_and_teaches_nothing(plated, days):
    clean = plated.run(days)
    loose = plated.run(changed(days, "top_oil", slice(100, None), days.column("top_oil")[100:] - 14))
    assert loose.alarm_residual[108:].all()
    assert loose.residual_cause[108] == "top_oil: far below its estimate"
    assert loose.residual_value[108] == pytest.approx(-14, abs=2)
    width = loose.top_oil_estimate_high - loose.top_oil_estimate_low
    assert width[100:].max() < 1.5 * (clean.top_oil_estimate_high - clean.top_oil_estimate_low).max()
    assert (loose.hot_spot - clean.hot_spot)[101:].abs().max() < 2.5
    assert (loose.permissible_load_2h - clean.permissible_load_2h)[101:].max() < 20
    assert (loose["top_oil+1h"] - days.ahead("top_oil", 1))[108:].mean() > -2


def test_a_moment_just_inside_the_low_level_does_not_restart_the_delay(plated, days):
    clean, readings = plated.run(days), days.column("top_oil")[100:] - 14
    level = plated.run(changed(days, "top_oil", slice(100, None), readings)).residual_level[108]
    readings[2::3] = clean.top_oil_estimate[102::3] + 0.9 * level
    assert plated.run(changed(days, "top_oil", slice(100, None), readings)).alarm_residual[108:].all()


def test_a_forecaster_with_a_load_notices_a_loose_probe_too(forecaster, days):
    loose = forecaster.run(changed(days, "top_oil", slice(100, None), days.column("top_oil")[100:] - 14))
    assert loose.alarm_sensor[108:].all()
    assert loose.sensor_cause[108] == "top_oil: far below its estimate"


def test_a_fan_that_starts_in_an_overload_is_no_loose_probe(forecaster, year, days):
    hottest, hours = np.nanmax(year.column("top_oil")), np.arange(60)
    load = np.nanmax(year.column("load")) * (1.5 + 0.3 * np.sin(hours))
    held_down = changed(days, "top_oil", slice(100, 160), hottest + 0.3 * np.cos(3 * hours))
    outputs = forecaster.run(changed(held_down, "load", slice(100, 160), load))
    assert not outputs.sensor_cause[:160].str.contains("far below").any()
    assert (outputs["top_oil+1h"][120:160] - hottest).abs().max() < 3


def test_a_transformer_that_is_switched_off_has_no_loose_probe(full, days):
    off = changed(days, "load", slice(100, None), 0)
    outputs = full.run(changed(off, "top_oil", slice(100, None), days.column("ambient")[100:]))
    assert not outputs.alarm_residual.any()


@pytest.mark.parametrize(
    ("key", "value"), [("rated_load", 50), ("rated_load", 1e5), ("rated_load", 4000), ("top_oil_rise", 520)]
)
def test_a_nameplate_that_the_history_contradicts_is_refused_by_key(year, key, value):
    with pytest.raises(BadInput, match=key):
        rig(year[:2000], nameplate=PLATE | {key: value})


def test_a_tap_position_may_rest_and_an_asset_may_be_off_at_night(year):
    taps = np.repeat(np.random.default_rng(0).integers(5, 12, len(year)), 9)[: len(year)]
    history = changed(year, "ambient", slice(None), taps)
    night = (year.clock % 86400 < 6 * 3600) | (year.clock % 86400 >= 20 * 3600)
    history = changed(history, "top_oil", night, np.nan)
    screening = screened(history[:7400], 6100)
    fits = [
        Fit(
            {
                Goal("top_oil+1h", "top_oil", 1): screening.signals["top_oil"]
                + 0 * screening.signals["ambient"]
            }
        )
    ]
    monitor, days = around(screening, fits), history[2400:2640]
    assert not monitor.run(changed(days, "ambient", slice(20, None), 8)).alarm_sensor.any()
    dead = monitor.run(changed(days, "top_oil", slice(95, None), np.nan))
    assert not dead.alarm_sensor[:96].any()
    assert dead.alarm_sensor[96 + 20 :].all()
    # A model that remembers more than a day is not warming up again each morning.
    slow = around(screening, [replace(fits[0], memory=48)]).run(days)
    assert set(slow.status[np.isfinite(days.column("top_oil"))][100:]) == {"good"}
