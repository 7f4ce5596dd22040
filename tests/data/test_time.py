"""Stamps in every spelling, zones and daylight saving, and the tick grid."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgethermo.data import ReadOptions, read_history
from edgethermo.data.durations import format_duration, parse_duration
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Channel, Interface, Timing
from edgethermo_runtime.stepping.clock import Clock


def spelled(frame, form):
    return frame.assign(time=frame["time"].dt.strftime(form))


def ramp(times):
    return pd.DataFrame({"time": times, "oil": np.arange(len(times), dtype=float)})


def model(timing):
    return Interface((Channel("oil"),), (), timing=timing)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S.%f", "%Y/%m/%d %H:%M", "%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p",
        "%d.%m.%y %H:%M", "%d-%m-%Y %H:%M", "%m/%d/%y %I:%M %p", "%d-%b-%y %H:%M:%S", "%d %B %Y, %H:%M",
        "%b %d, %Y %I:%M %p", "%a %b %d %H:%M:%S %Y", "%a, %d %b %Y %H:%M:%S", "%Y%m%d%H%M%S",
        "%Y%m%d%H%M", "%Y%m%d%H", "%Y%m%dT%H%M%S", "%Y%m%d %H:%M", "%Y-%m-%d_%H-%M-%S",
        "%d/%m/%Y %H.%M.%S", "%d.%m.%Y %H:%M:%S,000", "%Y年%m月%d日 %H:%M", "%H:%M:%S %d/%m/%Y",
        "%Y-%m-%d %H", "%d. Mär %Y %H:%M", "%d%b%Y:%H:%M:%S", "%Y.%m.%d %H:%M", "%H:%M:%S %d/%b/%Y",
        "%I:%M %p %m/%d/%Y", "%Y-%m-%d %H:%M:%S.%f000000", "%Y-%m-%d %I %p",
        "%d/%m/%Y %Hh%M", "%d%b%y:%H:%M:%S",
    ],
)  # fmt: skip
def test_a_date_spelling_reads_the_same(form, clean, read, assert_reads_as):
    assert_reads_as(read(spelled(clean, form)), clean)


def days(times):
    return (times - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)


@pytest.mark.parametrize(
    "columns",
    [
        lambda t: {"Date": t.dt.strftime("%d/%m/%Y"), "Time": t.dt.strftime("%H.%M.%S")},
        lambda t: {"Hora": t.dt.strftime("%I:%M %p"), "Fecha": t.dt.strftime("%m/%d/%Y")},
        lambda t: {"date": t.dt.strftime("%Y-%m-%d").where(t.dt.hour == 0), "time": t.dt.strftime("%H:%M")},
        lambda t: {"date": t.dt.strftime("%Y%m%d"), "time": t.dt.strftime("%H%M")},
        lambda t: {"date": t.dt.strftime("%Y-%m-%d"), "hour": t.dt.hour},
        lambda t: {
            "date": (t - pd.Timedelta("1h")).dt.date,
            "time": [f"{(h - 1) % 24 + 1}:00" for h in t.dt.hour],
        },
        lambda t: {"year": t.dt.year, "month": t.dt.month, "day": t.dt.day, "hour": t.dt.hour},
        lambda t: {"exported": "2024-04-01 10:30", "stamp": t},
        lambda t: {"time": days(t).round(5)},
        lambda t: {"date": days(t) // 1, "time": t.dt.strftime("%H:%M")},
        lambda t: {"timestamp": t.to_numpy("datetime64[s]").view(np.int64)},
        lambda t: {"time_ms": t.to_numpy("datetime64[ms]").view(np.int64)},
        lambda t: {"ts": t.to_numpy("datetime64[ns]").view(np.int64)},
    ],
)
def test_times_in_other_columns_read_the_same(columns, clean, read, assert_reads_as):
    frame = pd.DataFrame(columns(clean["time"])).join(clean.drop(columns="time"))
    assert_reads_as(read(frame), clean)
    assert_reads_as(read_history(frame), clean)


def test_a_pattern_reads_any_other_spelling(clean, read, assert_reads_as):
    assert_reads_as(read(spelled(clean, "%Y/%j %Hh"), time_column="time", time_format="%Y/%j %Hh"), clean)


@pytest.mark.parametrize(
    ("name", "values"),
    [("Time", [0, 60, 120]), ("time (min)", [0, 1, 2]), ("t", [0, 60, 120]), ("elapsed_ms", [0, 60e3, 120e3]),
     ("Time [h]", [0, 0.016667, 0.033333]), ("Time", ["0:00:00", "0:01:00", "0:02:00"])],
)  # fmt: skip
def test_elapsed_time_counts_from_1970(name, values, read):
    history = read(pd.DataFrame({name: values, "run_hours": [7, 8, 9]}))
    assert (history.times.tolist(), history.names) == ([0, 60, 120], ["run_hours"])


@pytest.mark.parametrize("times", ["22:00,23:00,00:00,01:00", "10:00 PM,11:00 PM,12:00 AM,1:00 AM"])
def test_a_time_of_day_passes_midnight(times, read):
    assert np.diff(read(ramp(times.split(","))).times).tolist() == [3600] * 3


@pytest.mark.parametrize("form", ["{}d {:02}:00:00.00", "{} days {:02}:00:00"])
def test_a_test_rigs_time_may_count_days(form, read):
    history = read(ramp([form.format(*divmod(hours, 24)) for hours in (22, 23, 24, 25)]))
    assert (history.times / 3600).tolist() == [22, 23, 24, 25]


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
def test_day_and_month_follow_from_the_whole_column(form, read, assert_reads_as):
    late_proof = ramp(pd.date_range("2024-03-01", "2024-03-13", freq="D"))
    assert_reads_as(read(spelled(late_proof, form)), late_proof)
    through_midnight = ramp(pd.date_range("2024-03-04", periods=50, freq="h"))
    assert_reads_as(read(spelled(through_midnight, form)), through_midnight)


@pytest.mark.parametrize("frequency", ["h", "D"])
def test_ambiguous_dates_name_the_option_that_settles_them(frequency, read, assert_reads_as):
    frame = ramp(pd.date_range("2024-03-04", periods=8, freq=frequency))
    with pytest.raises(BadInput, match=r"line 2.*4 March 2024 or 3 April 2024.*--date-order dmy"):
        read(spelled(frame, "%d/%m/%Y %H:%M"))
    assert_reads_as(read(spelled(frame, "%d/%m/%Y %H:%M"), date_order="dmy"), frame)


def test_an_ambiguous_file_takes_the_order_of_the_others(clean, read, assert_reads_as):
    frame = spelled(clean, "%m/%d/%Y %H:%M")
    assert_reads_as(read(frame[:24], frame[24:48], frame[48:]), clean)


@pytest.mark.parametrize(
    ("stamps", "message"),
    [
        (["13/03/2024 00:00", "03/14/2024 00:00"], "line 3.*does not fit"),
        (
            ["2024-02-28 00:00", "2024-02-29 00:00", "2024-02-30 00:00", "2024-03-01 00:00"],
            "line 4: cannot read",
        ),
        (["2024-02-28 00:00", "2024-02-28 01:00", "2024-02-28 25:61"], "line 4: cannot read"),
        (["2024-10-03", "2024-11-03", "2024-12-03", "13/03/2024", "14/03/2024"], "swapped day and month"),
        (["2024-01-01 00:00Z", "2024-01-01 01:00", "2024-01-01 02:00Z"], "line 3.*--zone"),
    ],
)
def test_a_wrong_stamp_is_named_by_line(stamps, message, read):
    with pytest.raises(BadInput, match=message):
        read(ramp(stamps))


@pytest.mark.parametrize("start", ["2024-03-30", "2024-10-26"])
@pytest.mark.parametrize("frequency", ["h", "15min"])
@pytest.mark.parametrize("direction", [1, -1])
def test_days_of_23_and_25_hours_give_a_regular_grid(start, frequency, direction, read):
    moments = pd.date_range(start, periods=250, freq=frequency, tz="Europe/Madrid")
    frame = ramp(moments)[::direction]
    local = read(spelled(frame, "%d.%m.%Y %H:%M"), zone="Europe/Madrid")
    abbreviated = read(spelled(frame, "%Y-%m-%d %H:%M %Z"))
    for history in (local, abbreviated, read(frame), read_history(frame)):
        assert history.times.tolist() == [moment.timestamp() for moment in moments]
        assert history.column("oil").tolist() == list(range(250))
    assert local.timing.zone == read_history(frame).timing.zone == "Europe/Madrid"


def test_each_tag_has_its_own_repeated_hour(read):
    frame = spelled(
        ramp(pd.date_range("2024-10-27", periods=6, freq="h", tz="Europe/Madrid")), "%Y-%m-%d %H:%M"
    )
    long = pd.concat([frame.assign(tag=tag) for tag in "ab"]).sort_index().rename(columns={"oil": "value"})
    assert read(long, zone="Europe/Madrid").samples.T.tolist() == [list(range(6))] * 2


def test_local_stamps_that_cannot_be_resolved_are_reported_by_line(read, capsys):
    with pytest.raises(BadInput, match=r"line 4: 2024-03-31 02:00:00 does not exist in Europe/Madrid"):
        read(ramp(pd.date_range("2024-03-31", periods=6, freq="h")), zone="Europe/Madrid")
    read(ramp(pd.date_range("2024-10-27", periods=6, freq="h")), zone="Europe/Madrid")
    assert "line 4 happened twice" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("header", "zone"),
    [("Date Time, GMT-04:00", "-04:00"), ("time_utc", "UTC"), ("Time (Asia/Tokyo)", "Asia/Tokyo")],
)
def test_a_header_states_the_zone(header, zone, clean, read):
    history = read(clean.rename(columns={"time": header}))
    assert history.timing.zone == zone
    assert Clock(history.timing).stamp(history.times[0]).startswith("2024-03-11T00:00:00")


def test_a_model_reads_stamps_on_its_own_clock(read):
    naive, zoned = ramp(["2024-07-01 12:00"]), ramp(["2024-07-01T12:00+02:00"])
    noon = pd.Timestamp("2024-07-01 12:00Z").timestamp()
    for frame in (naive, zoned):
        assert read(frame, like=model(Timing(3600, 0, "Europe/Madrid"))).times.tolist() == [noon - 7200]
        assert read(frame, like=model(Timing(3600))).times.tolist() == [noon]
    assert read(
        ramp(["2024-07-01T10:00Z"]), like=model(Timing(3600)), zone="Europe/Madrid"
    ).times.tolist() == [noon]


@pytest.mark.parametrize("zone", [None, "UTC", "+05:45", "America/New_York", "Australia/Lord_Howe"])
@pytest.mark.parametrize(("period", "phase"), [(3600, 0), (1800, 57), (86400, 3600), (700.1, 0.02)])
def test_ticks_and_clock_input_are_the_runtimes(zone, period, phase):
    timing, rng = Timing(period, phase, zone), np.random.default_rng(0)
    seconds = np.sort(1_709_000_000 + rng.integers(0, 45 * 86400, 3000))
    frame = pd.DataFrame(
        {"time": pd.to_datetime(seconds, unit="s", utc=bool(zone)), "oil": rng.normal(50, 9, 3000)}
    )
    history, clock = read_history(frame, like=model(timing)), Clock(timing)
    readings = {}
    for time, value in zip(seconds.tolist(), frame["oil"], strict=True):
        readings.setdefault(clock.tick(time), []).append(value)
    ticks = range(min(readings), max(readings) + 1)
    assert history.times.tolist() == [clock.time(tick) for tick in ticks]
    np.testing.assert_array_equal(history.clock, np.float32([clock.input(tick) for tick in ticks]))
    means = [sum(readings[tick]) / len(readings[tick]) if tick in readings else np.nan for tick in ticks]
    np.testing.assert_array_equal(history.column("oil"), np.float32(means))


def test_a_tick_holds_the_readings_up_to_and_at_its_time(read):
    history = read(
        ramp([f"2024-01-01 {t}" for t in ("10:00:00", "10:00:01", "11:00:00", "13:00:00")]), period="1h"
    )
    np.testing.assert_array_equal(history.column("oil"), [0, 1.5, np.nan, 3])


def test_regular_stamps_keep_their_phase_and_irregular_ones_get_the_round_grid(read, assert_reads_as):
    regular = ramp(pd.date_range("2024-01-01 00:00:57", periods=50, freq="7min"))
    assert_reads_as(read(regular), regular)
    steps = pd.to_timedelta(np.random.default_rng(0).integers(200, 400, 500).cumsum(), unit="s")
    assert read(ramp(pd.Timestamp("2024-01-01") + steps)).timing == Timing(300, 0)


def test_stamps_that_jitter_about_the_grid_leave_no_tick_empty(read):
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(-2, 3, 400), unit="s")
    frame = ramp(pd.date_range("2024-01-01", periods=400, freq="10min") + jitter)
    assert read(frame).column("oil").tolist() == list(range(400))
    assert read(frame, period="10min").timing == Timing(600, 0)


@pytest.mark.parametrize("stray", ["1970-01-01 00:00:07", "2099-12-31 23:00:00"])
def test_one_stray_stamp_allocates_no_decades(stray, clean, read, assert_reads_as, capsys):
    frame = clean.astype({"time": str})
    assert_reads_as(read(pd.concat([frame[:9], frame[:1].assign(time=stray), frame[9:]])), clean)
    assert f"stray stamp far from all the others: {stray[:10]}" in capsys.readouterr().err


def test_a_hollow_grid_is_refused_with_the_way_out(read):
    frame = pd.concat([ramp(pd.date_range(start, periods=60, freq="s")) for start in ("1970", "2024")])
    with pytest.raises(BadInput, match=r"from 1970-01-01T00:00:00 to 2024.*--start"):
        read(frame)
    assert len(read(frame, start="2024-01-01", end="2024-01-01T00:00:09")) == 10


def test_options_that_contradict_a_model_or_each_other_are_refused(clean):
    with pytest.raises(BadInput, match="model's period is 1h"):
        read_history(clean, ReadOptions(period="2h"), like=model(Timing(3600)))
    with pytest.raises(BadInput, match="Europe/Madird"):
        read_history(clean, ReadOptions(zone="Europe/Madird"))


@pytest.mark.parametrize(
    ("text", "seconds"), [("6h", 21600), ("1h30m", 5400), ("1.5 days", 129600), ("100ms", 0.1)]
)
def test_durations_are_read(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "6", "0s", "-1h", "1M", "1 month", "h", "nan s"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(BadInput, match="duration"):
        parse_duration(text)


@given(st.integers(1, 10**10))
def test_a_formatted_duration_reads_back(milliseconds):
    assert parse_duration(format_duration(milliseconds / 1000)) == milliseconds / 1000


def test_jitter_about_a_models_ticks_is_named_and_can_be_snapped(read, capsys):
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(-2, 3, 400), unit="s")
    frame, like = ramp(pd.date_range("2024-01-01", periods=400, freq="h") + jitter), model(Timing(3600))
    assert read(frame).column("oil").tolist() == list(range(400))
    assert read(frame, like=like, snap=True).column("oil").tolist() == list(range(400))
    assert "--snap" not in capsys.readouterr().err
    read(frame, like=like)
    assert "--snap" in capsys.readouterr().err


@pytest.mark.parametrize("place", ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe"])
def test_offsets_that_change_give_a_place_and_not_the_first_offset(place, read, capsys):
    frame = ramp(pd.date_range("2024-10-01", periods=1000, freq="h", tz=place))
    assert read(frame).timing.zone == place
    assert f"as they do in {place}" in capsys.readouterr().err
    clock = Clock(read(frame[:50], frame[-50:]).timing)
    assert clock.stamp(frame["time"].iloc[-1].timestamp()) == frame["time"].iloc[-1].isoformat()


def test_a_long_column_finds_its_order_and_its_one_wrong_date(read, assert_reads_as):
    frame = ramp(pd.date_range("2024-03-01", periods=60_000, freq="min"))
    written = spelled(frame, "%m/%d/%Y %H:%M")
    assert_reads_as(read(written), frame)
    written.loc[7, "time"] = "14/03/2024 00:00"
    with pytest.raises(BadInput, match="line 9"):
        read(written)
