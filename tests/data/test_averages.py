"""A load's sample heats as its readings do."""

import numpy as np
import pandas as pd
import pytest

import edgethermo
from edgethermo.data import ReadOptions, read_history
from edgethermo.simulation import transformer
from edgethermo_runtime.interface import Channel, Interface, Standing, Timing, averaged


def sampled(seconds, values, **channel):
    table = pd.DataFrame(
        {"time": pd.to_datetime(1_700_000_040 + np.array(seconds), unit="s"), "load": values}
    )
    like = Interface((Channel("load", **channel),), (), timing=Timing(60))
    return read_history(table, like=like).column("load").tolist()


def test_the_root_mean_square_keeps_the_sign():
    readings = [20, 40, 80, 100, 140, 160, 200], [1, 7, -1, -7, 1, -7, 0]
    assert sampled(*readings, average="rms") == [5, -5, -5, 0]
    assert sampled(*readings) == [4, -4, -3, 0]


def test_a_value_that_stands_is_squared_for_as_long():
    assert sampled([0, 45, 60], [0, 10, 0], average="rms", standing=Standing(600))[1] == 5


def test_one_reading_is_its_own_sample():
    values = np.random.default_rng(0).normal(size=5000) * np.geomspace(1e-20, 1e14, 5000)
    seconds = np.arange(5000) * 120
    np.testing.assert_array_equal(sampled(seconds, values, average="rms"), sampled(seconds, values))
    assert [averaged("rms", value, value * value, 1) for value in values.tolist()] == values.tolist()


def test_a_load_that_reverses_within_a_tick_trains_and_ages_as_a_steady_one(tmp_path):
    steady = transformer.history(20, period_s=1800, dropouts=False)
    plate = {
        "cooling": "ONAF",
        "rated_load": 1000,
        "top_oil_rise": 52,
        "hot_spot_gradient": 26,
        "loss_ratio": 6,
    }
    options = {"predict": "top_oil", "load": "load", "ambient": "ambient", "model": "persistence"}
    reversing = steady.assign(load=steady["load"] * (-1) ** np.arange(len(steady)))
    edgethermo.train(
        reversing,
        output=tmp_path / "m",
        config={"nameplate": plate},
        reading=ReadOptions(period="1h"),
        **options,
    )
    expected, found = (edgethermo.run(tmp_path / "m", table[:200]) for table in (steady, reversing))
    assert (found["status"][30:] == "good").all()
    assert found["life_used"].iloc[-1] == pytest.approx(expected["life_used"].iloc[-1])
    assert found["life_estimated"].iloc[-1] == 0
