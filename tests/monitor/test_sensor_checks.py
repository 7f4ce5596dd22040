from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from edgethermo.data import read_history
from edgethermo.monitor.limits import frozen_rows, learn_limits
from edgethermo.monitor.screening import screen
from edgethermo_runtime.errors import BadInput
from tests.monitor.rig import changed, rig, screened


@pytest.mark.parametrize("code", [-3276.8, 6553.5, 850, -127, 0])
def test_a_dead_sensor_raises_the_sensor_alarm_and_pollutes_nothing(full, days, code):
    coded = full.run(changed(days, "top_oil", slice(100, 110), code))
    missing = full.run(changed(days, "top_oil", slice(100, 110), np.nan))
    assert set(coded.status[100:110]) == {"held"}
    assert coded.alarm_sensor[100:110].all()
    assert not coded[["alarm_limit", "alarm_forecast", "alarm_residual"]].any(axis=None)
    assert (coded.sensor_cause[100], coded.sensor_value[100]) == (
        "top_oil: rejected as no measurement",
        pytest.approx(code),
    )
    assert missing.sensor_cause[109] == "top_oil: missing"
    others = coded.columns[~coded.columns.str.contains("sensor")]
    pd.testing.assert_frame_equal(coded[others], missing[others])


def test_a_sentinel_that_a_load_could_reach_is_still_rejected(full, days):
    assert full.run(changed(days, "load", 100, 6553.5)).alarm_sensor[100]
    assert not full.run(changed(days, "load", 100, 6500)).alarm_sensor[100]


@pytest.mark.parametrize("infinity", [np.inf, -np.inf])
def test_infinity_is_a_missing_reading(full, days, infinity):
    infinite, missing = (
        full.run(changed(days, None, slice(100, 102), value)) for value in (infinity, np.nan)
    )
    pd.testing.assert_frame_equal(infinite, missing)


def test_a_steady_overload_is_believed(full, days):
    overloaded = changed(days, "load", slice(100, 140), 3000)
    outputs = full.run(changed(overloaded, "top_oil", slice(100, 140), 300 - 240 * 0.9 ** np.arange(1, 41)))
    assert set(outputs.status[101:140]) == {"extrapolating"}
    assert outputs.top_oil_estimate[139] > 230
    assert not outputs.alarm_sensor[:140].any()


def test_heat_that_builds_up_is_followed_past_the_learnt_range(forecaster, days):
    outputs = forecaster.run(changed(days, "top_oil", slice(100, 140), np.linspace(70, 600, 40)))
    assert forecaster.screening.sensors.limits["top_oil"].high < 400
    assert set(outputs.status[105:140]) == {"extrapolating"}


def test_a_frozen_thermometer_is_flagged_and_not_used_until_it_moves(forecaster, days):
    outputs = forecaster.run(changed(days, "top_oil", slice(100, 124), 50))
    assert set(outputs.status[106:124]) == {"held"}
    assert outputs.alarm_sensor[106:124].all()
    assert outputs.status[124] != "held"
    # The network stands in for it.
    assert np.abs(outputs["top_oil+1h"] - days.column("top_oil"))[106:124].max() < 3


def test_a_steady_temperature_at_a_steady_load_is_not_frozen(full, days):
    steady = changed(changed(days, "load", slice(100, 140), 0), "top_oil", slice(104, 140), 25)
    assert not full.run(steady).alarm_sensor.any()


def test_a_load_at_zero_is_no_fault(full, days):
    outputs = full.run(changed(days, "load", slice(50, 200), 0))
    assert "held" not in set(outputs.status)
    assert not outputs.alarm_sensor.any()


@pytest.mark.parametrize("temperature", [True, False])
@pytest.mark.parametrize("kind", ["coarse", "stepwise", "constant", "mostly off"])
def test_channels_that_rest_by_nature_lose_no_rows(kind, temperature):
    random = np.random.default_rng(0)
    readings = {
        "coarse": np.round(40 + 3 * np.sin(np.arange(20_000) / 230) + 0.02 * random.normal(size=20_000)),
        "stepwise": np.repeat(random.integers(20, 60, 100), random.integers(100, 400, 100)),
        "constant": np.full(5000, 21.5),
        "mostly off": np.where(np.arange(20_000) % 1000 < 10, 80 + random.random(20_000), 0),
    }[kind].astype(np.float32)
    limits = learn_limits(readings[: len(readings) // 2], 600, temperature=temperature)
    assert not frozen_rows(readings, limits).any()
    assert limits.low < readings.min() <= readings.max() < limits.high


def test_faults_in_training_do_not_stretch_the_limits(year, capsys):
    faulty = changed(
        changed(year, "top_oil", slice(0, None, 20), 6553.5), "top_oil", slice(5, None, 100), 850
    )
    screening = screened(faulty, 6000)
    assert np.nanmax(screening.trusted.column("top_oil")) < 100
    assert screen(screening.history, screening.sensors, screening.excluded)[1] == {
        "top_oil": {"implausible": 438 + 88}
    }
    assert "526 of 8,760 rows" in capsys.readouterr().err


def test_limits_come_from_training_rows_alone(year):
    later = changed(year, None, slice(6000, None), 1.5 * year.samples[6000:])
    first, second = (screened(history, 6000).sensors.limits for history in (year, later))
    assert first == second


def test_training_loses_all_of_a_frozen_stretch_and_of_an_excluded_period(year):
    frozen = changed(year, "top_oil", slice(100, 124), 50)
    config = {"sensors": {"exclude": [["2024-02-01", "2024-02-03"]]}}
    screening = screened(frozen, 6000, config=config)
    lost = np.flatnonzero(np.isnan(screening.trusted.column("top_oil")))
    assert lost.tolist() == [*range(101, 124), *range(31 * 24, 33 * 24)]
    assert screen(screening.history, screening.sensors, screening.excluded)[1]["top_oil"] == {
        "excluded": 48,
        "frozen": 23,
    }


def test_an_excluded_period_is_read_in_the_zone_of_the_history(year):
    zoned = replace(year, timing=year.timing._replace(zone="+08:00"))
    config = {"sensors": {"exclude": [["2024-01-02", "2024-01-02T01:00"]]}}
    trusted = screened(zoned, 6000, config=config).trusted
    assert np.flatnonzero(np.isnan(trusted.column("load"))).tolist() == [16]


def test_configured_limits_replace_the_learnt_ones(year, days):
    channels = {"TOP_OIL": {"high": 100, "sentinels": [85], "frozen": False}}
    monitor = rig(year, virtual=False, sensors={"hold": "1h", "channels": channels})
    history = changed(changed(days, "top_oil", [50, 70, 71], [85, 101, 101]), "top_oil", slice(150, 200), 50)
    status = monitor.run(history).status
    assert status[[50, 70, 71, 199]].tolist() == ["held", "held", "invalid", "good"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"sensors": {"exclude": [["01/02/2024", "2024-03-01"]]}}, "01/02/2024"),
        ({"sensors": {"exclude": [["2024-03-01", "2024-02-01"]]}}, "must come before"),
        ({"sensors": {"exclude": [["2024-03-01T00:00Z", "2024-04-01"]]}}, "offset"),
        ({"sensors": {"channels": {"top_oli": {}}}}, "top_oil"),
        ({"sensors": {"channels": {"load": {"low": 5, "high": 1}}}}, "below"),
        ({"alarms": {"limit_delay": 1}}, "limit_delay_s"),
        ({"intervals": {"coverage": 90}}, "coverage"),
    ],
)
def test_a_bad_table_is_refused_before_any_fit(days, config, message):
    with pytest.raises(BadInput, match=message):
        screened(days, 200, config=config)


def test_the_frozen_days_of_etth1_are_found(real_data):
    history = read_history(real_data / "data" / "ETTh1.csv")
    trusted = screened(history, 12_000, predict="OT").trusted
    when = pd.to_datetime(history.times, unit="s")
    lost = np.isnan(trusted.column("OT"))
    assert lost[(when.day == 31) & (when.hour > 0)].all()
    assert lost[when.day != 31].mean() < 0.005
