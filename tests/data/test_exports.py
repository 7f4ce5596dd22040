"""Made-up files in the layouts of historians, meters and test rigs."""

from itertools import zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from edgethermo.data import ReadOptions, read_history
from edgethermo.inspection import inspect
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Channel, Interface, Timing

FILES = Path(__file__).with_name("files")


@pytest.mark.parametrize(
    ("name", "period_s", "start", "end", "units"),
    [
        ("date_and_span.csv", 1800, "2024-05-13T00:30:00", "06:00:00", {"Reading": None}),
        ("milliseconds_column.csv", 0.25, "2024-03-13T08:00:00", "02.750000", {"Contact": None}),
        (
            "milliwatt_hours.csv",
            60,
            "2024-03-13T08:00:00",
            "11:00",
            {"energy (mWh)": "mWh", "cell (°C)": "°C"},
        ),
        (
            "on_off_among_tags.csv",
            600,
            "2024-03-13T08:00:00",
            "09:50:00",
            dict.fromkeys(["oil", "load", "fan"]),
        ),
        ("scope_pairs.csv", 0.5, "1970-01-01T00:00:00", "00:11", dict.fromkeys(["winding", "current"])),
        (
            "tab_before_stamp.csv",
            60,
            "2024-09-20T08:10:00.500000",
            "21:00.500000",
            {"Current (A)": "A", "Cell (C)": "°C"},
        ),
        ("tilde_header.txt", 10, "2023-06-19T17:56:50", "17:58:40", {"I[A]": "A", "T1[°C]": "°C"}),
        ("time_value_pairs.csv", 600, "2024-03-13T08:00:00", "11:40:00", dict.fromkeys(["Oil", "Load"])),
        (
            "unit_after_slash.txt",
            10,
            "1970-01-04T06:03:20",
            "05:10",
            {"mode": None, "I/mA": "mA", "Temperature/°C": "°C"},
        ),
        ("zone_above_header.csv", 600, "2024-03-13T08:00:00+05:30", "09:50:00+05:30", {"Oil": None}),
    ],
)
def test_an_export_needs_no_options(name, period_s, start, end, units):
    found = inspect(FILES / name)
    assert (found["period_s"], found["start"], found["end"][-len(end) :]) == (period_s, start, end)
    assert {name: (c["unit"], c["count"]) for name, c in found["channels"].items()} == {
        name: (unit, 12) for name, unit in units.items()
    }
    assert not found["warnings"]


def test_a_word_is_a_state_only_in_a_tag_that_switches(read):
    text = (FILES / "on_off_among_tags.csv").read_text().replace("50.5", "off")
    history = read(text)
    assert history.column("fan").mean() == pytest.approx(1 / 3)
    assert np.isnan(history.column("oil")[1])


def test_a_switch_on_the_last_line_is_no_footer(read):
    rows = [f"{tag},{second},{value}" for second in range(9) for tag, value in (("oil", 50.5), ("fan", "on"))]
    assert read("\n".join(["tag,time,value", *rows, ""])).column("fan").tolist() == [1] * 9


def test_seconds_that_could_be_a_spreadsheets_days_are_refused():
    with pytest.raises(BadInput, match=r"ambiguous.*--time-format s or"):
        read_history(FILES / "elapsed_seconds.csv")
    assert read_history(FILES / "elapsed_seconds.csv", ReadOptions(time_format="s")).period_s == 0.5


def beside(head, *columns):
    return "\n".join([*head, *map(",".join, zip_longest(*columns, fillvalue=""))]) + "\n"


def waves(count, level):
    return [f"{level + 3 * np.sin(at):.2f}" for at in range(count)]


@pytest.mark.parametrize("is_dated", [False, True])
@pytest.mark.parametrize(
    "head", [[], [",Oil,,Load"], ["Oil,,Load,"], ["Time,Oil,Time,Load"], ["X1,Oil,X2,Load"]]
)
def test_each_signal_may_have_its_own_time_column_and_rate(read, head, is_dated):
    def times(count, step):
        seconds = np.arange(count) * step
        return list(
            map(str, pd.Timestamp("2024-03-13") + pd.to_timedelta(seconds, "s") if is_dated else seconds)
        )

    history = read(beside(head, times(12, 5), waves(12, 50), times(60, 1), waves(60, 400)))
    assert history.names == (["Oil", "Load"] if head else ["column 2", "column 4"])
    np.testing.assert_array_equal(history.samples[::5, 0], np.float32(waves(12, 50)))
    np.testing.assert_array_equal(history.samples[:, 1], np.float32(waves(60, 400)))


def test_readings_that_rise_are_no_time_columns(read):
    warming = [[f"{20 + rate * at:.1f}" for at in range(30)] for rate in (0.7, 2, 1.5, 0.3)]
    assert read(beside(["T1,T2,T3,T4"], *warming), period="1s").names == ["T1", "T2", "T3", "T4"]


@pytest.mark.parametrize(
    ("head", "form"),
    [
        ("Date,Period", "{0:%d %b %Y},{0:%H:%M}-{1:%H:%M}"),
        ("Date,Slot", "{0:%Y-%m-%d},{2}"),
        ("Time", "{0:%Y-%m-%d %H:%M}-{1:%H:%M}"),
        ("MTU", "{0:%d.%m.%Y %H:%M} - {1:%d.%m.%Y %H:%M}"),
    ],
)
def test_a_span_is_stamped_at_its_end(read, head, form):
    edges = pd.date_range("2024-05-13", periods=97, freq="30min")
    spans = [form.format(edges[at], edges[at + 1], at % 48 + 1) for at in range(96)]
    history = read(beside([f"{head},kW"], spans, waves(96, 9)))
    assert (history.names, history.times.tolist()) == (["kW"], [edge.timestamp() for edge in edges[1:]])


def test_a_rising_column_in_a_unit_of_time_is_the_time(read):
    assert read(beside(["Dauer [min],Oil"], map(str, range(0, 60, 5)), waves(12, 50))).period_s == 300


def test_files_that_count_from_their_own_starts_are_runs(read):
    text = (FILES / "tilde_header.txt").read_text()
    assert read(text, text.replace("19.06", "23.06")).runs == (("a", 0), ("b", 12))


@pytest.mark.parametrize("unit", [None, "MWh"])
def test_a_header_keeps_the_meaning_that_an_earlier_model_gave_it(unit):
    like = Interface((Channel("energy (mWh)", unit),), (), timing=Timing(60))
    assert read_history(FILES / "milliwatt_hours.csv", like=like).samples[0, 0] == 100


@pytest.mark.parametrize("megabytes", [1.1, 3])
def test_a_line_that_is_too_long_is_named_wherever_it_is(read, clean, megabytes):
    with pytest.raises(BadInput, match="a line of over 1 MiB"):
        read(clean.to_csv(index=False) + "9" * int(megabytes * 2**20) + "\n" + clean.to_csv(index=False))
