"""Layouts of recorders, with labelled rows, counters and codes. `oil` has a mean of 42.75, and `air` 15.3."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from edgethermo.inspection import inspect

PLAIN = {"oil": 42.75, "air": 15.3}
MEANS = {
    "nine_nines.csv": {"oil (°C)": 42.7273, "air (°C)": 15.3273},
    "recorder_labelled_rows.txt": {
        "oil Min": 42.75,
        "oil Max": 43.75,
        "air Min": 15.3,
        "air Max": 16.3,
        "Count": 0,
    },
    "settings_above_no_time.lvm": PLAIN,
    "headerless_long.csv": PLAIN,
    "counter_under_label.csv": PLAIN,
    "second_time_as_days.csv": {"oil": 42.75},
    "time_before_date.csv": {"oil (C)": 42.75, "air (C)": 15.3},
    "offset_and_place.csv": PLAIN,
}


@pytest.mark.parametrize("name", MEANS)
def test_a_recorders_file_needs_no_options(name):
    found = inspect(Path(__file__).with_name("files") / name)
    assert {name: round(channel["mean"], 4) for name, channel in found["channels"].items()} == MEANS[name]
    assert (found["period_s"], found["start"][:16]) == (
        (10, "1970-01-01T00:00") if name.endswith("lvm") else (600, "2024-05-14T08:00")
    )
    if not name.startswith(("headerless", "counter")):
        assert next(iter(found["channels"].values()))["unit"] == "°C"


@pytest.mark.parametrize(
    "extra",
    [
        lambda t: {"Scan #": range(500, 572)},
        lambda t: {"lfd": range(1, 73)},
        lambda t: {"utc2": t.to_numpy("datetime64[ms]").view(np.int64) - 3_600_000},
        lambda t: {"x": t.map(pd.Timestamp.to_julian_date)},
        lambda t: {"x": np.arange(72) * 3600},
        lambda t: {"since start (h)": np.arange(72) + 0.5},
    ],
)
def test_a_column_that_counts_rows_or_repeats_the_time_is_no_channel(extra, clean, read, assert_reads_as):
    assert_reads_as(read(clean.assign(**extra(clean["time"]))), clean)


@pytest.mark.parametrize(("name", "code"), [("oil", 8888888), ("oil", -1.2e12), ("oil (°C)", 4444.4)])
def test_an_absurd_value_is_missing(name, code, clean, read, assert_reads_as, capsys):
    frame = clean.rename(columns={"oil": name})
    at = frame.index.isin([0, 30, 31])
    assert_reads_as(
        read(frame.assign(**{name: frame[name].mask(at, code)})), frame.assign(**{name: frame[name].mask(at)})
    )
    assert "no reading in 3 cells" in capsys.readouterr().err


def test_a_value_that_is_only_far_out_is_kept_and_named(clean, read, capsys):
    clean.loc[9, "load"] = 90_000
    assert read(clean).column("load")[9] == 90_000
    assert "'load' reads 90000, far from" in capsys.readouterr().err
    standby = np.where(np.arange(72) < 60, 2.0, 2e6 + clean["oil"] * 1000)
    np.testing.assert_array_equal(read(clean.assign(load=standby)).column("load"), np.float32(standby))


def test_signals_that_alternate_without_a_header_stay_apart(clean, read):
    long = clean.melt("time")
    long["time"] -= pd.to_timedelta(np.repeat([1, 2, 3], 72), unit="s")
    history = read(long.sort_values("time").to_csv(header=False, index=False))
    np.testing.assert_array_equal(history.column("oil"), np.float32(clean["oil"]))
