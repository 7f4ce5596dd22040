"""Histories that store a value only when it moves."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edgethermo
from benchmarks.change_only import thinned
from benchmarks.figures import outputs_of, trained_on
from edgethermo.data import ReadOptions, read_history
from edgethermo.data.sampling import SAMPLES_OF, read_for_training
from edgethermo.simulation import transformer
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Interface

BANDS = {"load": 10, "ambient": 0.25, "top_oil": 0.25}
HEATER = Path(__file__).with_name("files") / "change_only.csv"


@pytest.fixture(scope="module")
def polled():
    return transformer.history(30, period_s=600, dropouts=False)


@pytest.fixture(scope="module")
def stored(polled):
    return thinned(polled, BANDS)


def taken(data, **options):
    channels = edgethermo.inspect(data, ReadOptions(**options))["channels"]
    return {name for name, channel in channels.items() if channel["change_only"]}


def between(table, first_day, last_day):
    return (table["time"] - table["time"].min()).dt.days.between(first_day, last_day)


def test_a_heater_that_is_mostly_off_has_its_true_mean():
    found = edgethermo.inspect(HEATER)
    assert found["channels"]["state"]["mean"] == pytest.approx(2005 / 24)
    assert not found["gaps"]["ticks"]
    assert read_history(HEATER, ReadOptions(period="2h")).column("state")[[11, 12]].tolist() == [0, 1002.5]
    assert edgethermo.inspect(HEATER, ReadOptions(polled="all"))["channels"]["state"]["mean"] > 1700


def test_a_full_row_at_any_change_is_recognised_and_lost_polls_are_not(polled):
    coarse = polled.assign(**(polled[[*BANDS]] / [100, 1, 1]).round())
    moved = coarse[coarse[[*BANDS]].diff().ne(0).any(axis=1)]
    assert taken(moved) >= set(BANDS)
    assert np.array_equal(read_history(moved).column("top_oil")[:4000], coarse["top_oil"][:4000])
    assert not taken(coarse.sample(len(moved), random_state=0).sort_index())


@pytest.mark.parametrize("heading", ["Value", "state"])
def test_a_file_for_each_tag_gives_a_channel_for_each(stored, tmp_path, heading):
    for at, (tag, rows) in enumerate(stored.groupby("tag")):
        rows = rows.assign(time=rows["time"] - pd.Timedelta(seconds=at)).rename(columns={"value": heading})
        if heading == "Value":
            rows.drop(columns="tag").to_csv(tmp_path / f"{tag}.csv", index=False)
        else:
            rows.to_csv(tmp_path / f"history {at}.csv", index=False)
    assert taken(tmp_path) == set(BANDS)


def test_two_assets_are_refused_even_if_their_clocks_differ(polled):
    oil = polled[["time", "top_oil"]]
    later = oil.assign(time=oil["time"] + pd.Timedelta(seconds=7))
    assert read_history([oil, later]).names == ["top_oil"]
    with pytest.raises(BadInput, match="different assets"):
        read_history([oil, later.assign(top_oil=later["top_oil"] + 8)])


@pytest.mark.parametrize("is_wide", [False, True])
def test_a_deadband_is_recognised_and_the_polled_file_restored(polled, stored, is_wide):
    table = stored.pivot(index="time", columns="tag", values="value") if is_wide else stored
    assert taken(table) == set(BANDS)
    history = read_history(table)
    for name, band in BANDS.items():
        assert np.abs(history.column(name) - polled[name][: len(history)]).max() <= band + 1e-3
    later = read_history(table, ReadOptions(start=str(polled["time"][1000])))
    np.testing.assert_array_equal(later.samples, history.samples[-len(later) :])


@pytest.mark.parametrize("period", [None, "1h"])
@pytest.mark.parametrize("latest_s", [0, 400])
def test_without_a_deadband_the_ticks_are_those_of_the_polled_file(polled, period, latest_s):
    delays = pd.to_timedelta(np.random.default_rng(0).uniform(0.01, 1, len(polled)) * latest_s, unit="s")
    table = polled.round({"ambient": 0, "top_oil": 1}).assign(time=polled["time"] + delays.round("ms"))
    table["fan"] = (table["top_oil"] > table["top_oil"].median()) * 1.0
    table.loc[900:920, "load"] = np.nan
    expected = read_history(table, ReadOptions(period=period))
    stored = thinned(table, dict.fromkeys(expected.names, 0))
    found = read_history(stored, ReadOptions(period=period))
    for history in found, read_history(stored, like=Interface(found.channels, (), timing=found.timing)):
        assert history.timing == expected.timing
        np.testing.assert_allclose(history.samples, expected.samples, rtol=1e-6)


def test_a_change_at_no_set_time_counts_from_its_moment():
    rng = np.random.default_rng(0)
    seconds, values = np.cumsum(rng.integers(1, 900, 300)), rng.uniform(0, 100, 300)
    table = pd.DataFrame({"time": pd.to_datetime(1_700_002_800 + seconds, unit="s"), "load": values})
    found = read_history(table, ReadOptions(period="1h", change_only="all")).column("load")
    each_second = values[np.searchsorted(seconds, np.arange(3600, 36_000), "right") - 1]
    np.testing.assert_allclose(found[1:10], each_second.reshape(9, 3600).mean(axis=1), rtol=1e-6)


def test_polled_signals_with_holes_are_not_mistaken(polled):
    long = polled.melt("time", var_name="tag")
    smooth = polled.assign(load=np.sin(np.arange(len(polled)) * np.pi / 12))[["time", "load"]]
    is_day = polled["time"].dt.hour.between(6, 18)
    dusk = polled.assign(load=polled["load"].where(polled["time"].dt.hour < 18, 0).where(is_day))
    for table in (long, long.round({"value": 0}), smooth):
        assert not taken(table.sample(frac=0.6, random_state=0).sort_values("time"))
    assert not taken(dusk)
    assert taken(dusk, change_only="load") == {"load"}


def test_a_logger_that_sleeps_at_night_is_not_mistaken(polled):
    hours = polled["time"].dt.hour + polled["time"].dt.minute / 60
    power = np.maximum(np.sin((hours - 7) * np.pi / 10), 0) * polled["load"]
    awake = polled.assign(load=power.round(1))[hours.between(7, 17)].drop(columns="ambient")
    assert not any(channel.standing for channel in read_history(awake).channels)


def solar(days, seed):
    """Whole kilowatts every quarter of an hour, from a logger that runs only by daylight."""
    rng, times = np.random.default_rng(seed), pd.date_range("2024-05-01", periods=96 * days, freq="15min")
    height = np.sin((times.hour + times.minute / 60 - 6) * np.pi / 12).to_numpy()
    power = 900 * height**2 * rng.uniform(0.5, 1, len(times)) + rng.uniform(0, 0.7, len(times))
    return pd.DataFrame({"time": times, "power": power.round()})[height > -0.01]


@pytest.mark.parametrize("days", [3, 8, 40])
def test_power_alone_from_a_logger_that_sleeps_is_not_mistaken(days):
    assert not any(read_history(solar(days, seed)).channels[0].standing for seed in range(8))


def test_power_that_fades_out_is_recognised_once_it_has_rested_often():
    table = solar(20, 0)
    table.loc[table["power"] < 2, "power"] = 0
    assert taken(table[table["power"].diff() != 0]) == {"power"}


def test_a_polled_signal_that_seldom_gets_through_is_not_mistaken(polled):
    arrives = np.random.default_rng(0).random(len(polled)) < 0.1
    assert not taken(
        polled.assign(top_oil=polled["top_oil"].where(arrives)).melt("time", var_name="tag").dropna()
    )


def test_a_source_that_has_died_is_missing(stored):
    dead = stored[~between(stored, 5, 5) & ~(between(stored, 10, 13) & (stored["tag"] == "load"))].copy()
    dead["quality"] = np.where(between(dead, 20, 20) & (dead["tag"] == "ambient"), "Bad", "Good")
    history = read_history(dead)
    days = pd.DataFrame(np.isnan(history.samples), columns=history.names).groupby(
        np.arange(len(history)) // 144
    )
    lost = {name: np.flatnonzero(share > 0.8).tolist() for name, share in days.mean().items()}
    assert lost == {"load": [5, 10, 11, 12, 13], "ambient": [5, 20], "top_oil": [5]}
    assert not np.isnan(read_history(dead, ReadOptions(change_only="load=9d")).column("load")).any()


def test_a_models_rule_looks_only_backwards_and_leaves_samples_alone(polled, stored):
    whole = read_history(stored)
    like = Interface(whole.channels, (), timing=whole.timing)
    cut = read_history(stored[~between(stored, 5, 6)], like=like)
    np.testing.assert_array_equal(cut.samples[:720], whole.samples[:720])
    assert np.isnan(cut.samples[800:1000]).all()
    samples = read_history(polled[~between(polled, 5, 6)], like=like).samples
    assert np.isnan(samples[720:1008]).all()


def test_retraining_on_samples_keeps_the_rule_and_their_gaps(polled, stored):
    channels, samples = read_history(stored).channels, polled.set_index("time")
    samples.iloc[500:503, 0] = np.nan
    samples.attrs[SAMPLES_OF] = channels
    first, resample = read_for_training(samples, ReadOptions(), (), 0.7)
    history = resample(first.channels)
    assert [c.standing for c in history.channels] == [c.standing for c in channels]
    np.testing.assert_array_equal(history.samples, samples.to_numpy(np.float32))


def test_the_model_is_as_good_as_one_from_the_polled_file(polled, stored, tmp_path):
    errors = []
    for at, table in enumerate((polled, stored)):
        options = {"predict": "top_oil", "load": "load", "ambient": "ambient", "model": "linear"}
        edgethermo.train(table, output=tmp_path / str(at), virtual=True, **options)
        edgethermo.export(tmp_path / str(at), tmp_path / f"{at}.etb")
        rows = edgethermo.run(tmp_path / f"{at}.etb", table)
        assert not rows["alarm_sensor"].any()
        errors.append((rows["top_oil_estimate"] - polled["top_oil"])[-600:].abs().mean())
    assert errors[1] < errors[0] + 0.1


def test_an_input_that_has_died_is_no_fault_of_the_asset(polled):
    bands = {"load": 30, "ambient": 1, "top_oil": 1}
    options = {
        "predict": "top_oil",
        "load": "load",
        "ambient": "ambient",
        "virtual": True,
        "model": "thermal",
    }
    trained = trained_on(thinned(polled, bands), reading=ReadOptions(period="1h"), **options)
    later = thinned(transformer.history(9, 1, period_s=600, dropouts=False), bands)
    for tag, hour in ("load", 4), ("load", 18), ("ambient", 6):
        death = later["time"].min() + pd.Timedelta(days=6, hours=hour)
        rows = outputs_of(trained, later[(later["tag"] != tag) | (later["time"] < death)])
        assert not rows["alarm_residual"].any()
        assert rows["sensor_cause"].iloc[-1] == f"{tag}: missing"
    faulty = thinned(transformer.history(9, 1, 6, period_s=600, dropouts=False), bands)
    assert outputs_of(trained, faulty)["alarm_residual"].iloc[6 * 24 + 12 :].all()
