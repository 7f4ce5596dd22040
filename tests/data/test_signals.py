"""Tags, quality, missing readings, units, and several files."""

import numpy as np
import pandas as pd
import pytest

from edgethermo.data import ReadOptions, match_column, read_history
from edgethermo.data.names import split_unit
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import (
    REJECTED,
    TEMPERATURE,
    TEMPERATURE_DIFFERENCE,
    Channel,
    Interface,
    Output,
    Rules,
    Timing,
)


def melted(frame, tag="tag", value="value"):
    return frame.melt("time", var_name=tag, value_name=value)


def model(*channels):
    return Interface(
        tuple(c if isinstance(c, Channel) else Channel(*c) for c in channels), (), timing=Timing(3600)
    )


@pytest.mark.parametrize(("tag", "value"), [("TagName", "Value"), ("_field", "_value"), ("what", "howmuch")])
@pytest.mark.parametrize("by_time", [False, True])
def test_a_tag_value_export_reads_as_its_wide_table(tag, value, by_time, clean, read, assert_reads_as):
    long = melted(clean, tag, value).assign(site="north")[[tag, "time", value, "site"]]
    assert_reads_as(read(long.sort_values("time", kind="stable") if by_time else long), clean)


def test_tags_logged_at_their_own_moments_share_ticks(clean, read, assert_reads_as):
    long = melted(clean)
    long["time"] -= pd.to_timedelta(np.repeat([3, 500, 1700], 72), unit="s")
    assert_reads_as(read(long), clean)


def test_numbered_tags_and_their_units_are_read(clean, read):
    long = melted(clean.set_axis(["time", 7, 8, 9], axis=1), "sensor_id").assign(
        unit=np.repeat(["degC", "A", "K"], 72)
    )
    assert [tuple(c[:2]) for c in read(long).channels] == [("7", "°C"), ("8", "A"), ("9", "K")]


def test_assets_in_one_table_are_never_averaged_together(clean, read, assert_reads_as):
    both = pd.concat([clean.assign(asset="T1"), clean.assign(asset="T2", oil=clean["oil"] + 5)])
    assert read(both).names == [
        f"{asset}/{name}" for asset in ("T1", "T2") for name in ("oil", "load", "ambient")
    ]
    assert_reads_as(read(both, where={"asset": "t1"}), clean)
    assert read(both.melt(["time", "asset"], var_name="signal")).column("T2/oil")[0] == 45


def test_a_column_of_words_beside_readings_names_no_signal(clean, read, assert_reads_as):
    weather = np.random.default_rng(0).choice(["sun", "rain", "fog"], 72)
    assert_reads_as(read(clean.assign(weather=weather, source="simulated")), clean)
    assert read(clean[["time", "oil"]].assign(weather=weather)).names == ["oil"]


def test_signals_with_a_time_column_each_are_joined(clean, read, assert_reads_as):
    columns = {}
    for name in ("oil", "load", "ambient"):
        columns |= {f"{name} Time": clean["time"], name: clean[name]}
    columns["load Time"], columns["load"] = clean["time"].to_numpy()[::-1], clean["load"].to_numpy()[::-1]
    assert_reads_as(read(pd.DataFrame(columns)), clean)
    with_duration = clean.rename(columns={"load": "run time"})
    assert_reads_as(read(with_duration), with_duration)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("Quality", "Good", "Bad: sensor failure"),
        ("Quality", 192, 24),
        ("Validity", 1, 2),
        ("Status", "OK", "Uncertain"),
        ("quality", 0, 0x80000000),
        ("Quality", 1, 0),
        ("Quality", 0, 1),
        ("valid", True, False),
    ],
)
def test_bad_quality_is_no_reading(name, good, bad, clean, read, assert_reads_as):
    long = melted(clean).assign(**{name: [bad if row in (5, 6) else good for row in range(216)]})
    clean.loc[[5, 6], "oil"] = np.nan
    assert_reads_as(read(long), clean)


def test_a_quality_column_may_judge_one_channel(clean, read, assert_reads_as):
    judged = clean.assign(oil_quality=["Bad"] + ["Good"] * 71)
    clean.loc[0, "oil"] = np.nan
    assert_reads_as(read(judged), clean)


def test_evenly_split_quality_codes_need_the_option(clean, read):
    long = melted(clean).assign(quality=[0, 1] * 108)
    with pytest.raises(BadInput, match="--good-quality"):
        read(long)
    assert np.isnan(read(long, good_quality="1", period="1h").column("oil")[::2]).all()


def test_a_status_or_a_q_that_is_a_reading_stays_a_channel(clean, read):
    frame = clean.assign(status=[0, 1] * 36, Q=[0, 50] * 36, fan=["On", "off"] * 36)
    assert read(frame).samples[:2, 3:].tolist() == [[0, 0, 1], [1, 50, 0]]


@pytest.mark.parametrize(
    "word",
    [
        "",
        "NaN",
        "n/a",
        "NULL",
        "---",
        "#DIV/0!",
        "inf",
        "Bad Input",
        "Scan Off",
        "-9999",
        "-999.0",
        "-200",
        "32767",
        "-3276.8",
        "9.9e37",
        "1e300",
        "-127",
    ],
)
def test_a_word_or_code_in_place_of_a_reading_is_missing(word, clean, read, assert_reads_as):
    frame = clean.astype({"oil": str})
    frame.loc[[30, 31, 50], "oil"] = word
    clean.loc[[30, 31, 50], "oil"] = np.nan
    assert_reads_as(read(frame), clean)


@pytest.mark.parametrize(
    "values",
    [
        [50, -80, -150, -200, -120],
        [0, 0, -200, -200, 200],
        [999.9, 1001, 999, 998],
        [9000, 9999, 10500],
        [-700, -999, -1100],
        [30000, 32767, 33000],
        [100, 800, 999.9],
    ],
)
def test_a_plausible_value_is_never_a_sentinel(values, clean, read):
    frame = clean[: len(values)].assign(load=values)
    np.testing.assert_array_equal(read(frame).column("load"), np.float32(values))


def test_the_user_can_add_codes_or_keep_them_all(clean, read):
    frame = clean[:4].assign(oil=[0, 40, -9999, 41], load=[0, 5, 6, 7])
    np.testing.assert_array_equal(
        read(frame, missing="oil=0").samples[:, :2].T, [[np.nan, 40, np.nan, 41], [0, 5, 6, 7]]
    )
    assert read(frame, missing="keep").column("oil").tolist() == [0, 40, -9999, 41]


def test_a_model_with_a_sensor_alarm_sees_a_lone_fault_code_as_a_device_does(clean):
    like = model(Channel("oil", "K", quantity=TEMPERATURE))._replace(
        outputs=(Output("alarm_sensor", "alarm", role="alarm_sensor"),)
    )
    frame = clean.loc[[0, 1, 2, 2, 3, 4], ["time"]].assign(**{"oil (°C)": [20, -3276.8, -9999, 22, -200, 23]})
    expected = np.float32([293.15, REJECTED, 295.15, REJECTED, 296.15])
    np.testing.assert_array_equal(read_history(frame, like=like).column("oil"), expected)
    assert np.isnan(read_history(frame, ReadOptions(period="1h")).samples[1, 0])


def test_later_rows_change_no_earlier_sample(clean):
    rng, like = np.random.default_rng(0), model(["oil"], ["load"], ["ambient"])
    frame = clean.assign(
        time=clean["time"] - pd.to_timedelta(rng.integers(0, 5000, 72), unit="s")
    ).sort_values("time")
    for name in ("oil", "load", "ambient"):
        frame.loc[rng.choice(72, 12), name] = rng.choice([-200, -9999, 999.9, -150, np.nan, 32767], 12)
    whole = read_history(frame, like=like)
    for rows in range(3, 72, 2):
        cut = read_history(frame[:rows], like=like)
        np.testing.assert_array_equal(cut.samples[:-1], whole.samples[: len(cut) - 1])


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("Oil (deg C)", ("Oil", "°C")),
        ("Oil [℃]", ("Oil", "°C")),
        ("oil_temp_F", ("oil_temp", "°F")),
        ("Water Temp, °C (LGR S/N: 1)", ("Water Temp", "°C")),
        ("Öl in °C", ("Öl", "°C")),
        ("load_kW", ("load", "kW")),
        ("Flow (m3/h)", ("Flow", "m³/h")),
        ("CO(GT)", ("CO(GT)", None)),
        ("Current (C)", ("Current (C)", None)),
        ("T_WR(1(47596))", ("T_WR(1(47596))", None)),
        ("MOG_A", ("MOG_A", None)),
    ],
)
def test_a_header_gives_its_unit(name, parts):
    assert split_unit(name) == parts


def test_a_name_matches_in_any_case_and_spacing_with_or_without_its_unit():
    names = ["Top Oil (°C)", "t", "T", "P (kW)", "P (kvar)"]
    assert {match_column(name, names) for name in ("top_oil", " TOP OIL (°c)", "TopOil")} == {"Top Oil (°C)"}
    assert [match_column(name, names) for name in ("t", "T")] == ["t", "T"]
    with pytest.raises(BadInput, match=r"could mean 'P \(kW\)' or 'P \(kvar\)'"):
        match_column("P", names)
    with pytest.raises(BadInput, match=r"Did you mean 'Top Oil \(°C\)'"):
        match_column("Top Oli", names)


def test_a_model_gets_its_channels_in_its_order_and_units(clean, read, assert_reads_as):
    like = model(["Oil (°C)", "°C"], ["load", "A"], ["ambient", "°C"], ["spare", None, True])
    other = pd.DataFrame(
        {
            "AMBIENT": [f"{x + 273.15:.2f} K" for x in clean["ambient"]],
            "time": clean["time"],
            "Load [kA]": clean["load"] / 1000,
            "oil (deg F)": clean["oil"] * 1.8 + 32,
        }
    )
    history = read(other, like=like)
    assert [c[:2] for c in history.channels] == [c[:2] for c in like.channels[:3]]
    np.testing.assert_allclose(history.samples, clean.drop(columns="time"), atol=1e-4)


@pytest.mark.parametrize("name", ["DT1 oil", "Delta winding", "Riser temp", "TopOilRise", "oil"])
def test_no_name_decides_a_conversion(name, clean, read):
    trained = clean[["time"]].assign(**{f"{name} (°C)": 40.0})
    later = clean[["time"]].assign(**{f"{name} (°F)": 140.0})
    assert read(later, like=model(*read(trained).channels)).samples[0, 0] == 60
    assert read(later, like=model([name, "°C"])).samples[0, 0] == 60
    stated = {"quantities": {name: "difference"}}
    assert read(later, like=model(*read(trained, **stated).channels)).samples[0, 0] == pytest.approx(
        77.778, abs=1e-3
    )
    assert read(later, like=model([name, "°C"]), **stated).samples[0, 0] == pytest.approx(77.778, abs=1e-3)


def test_values_tell_what_kelvins_measure(clean, read):
    frame = clean[["time"]].assign(**{"a (K)": 30.0, "b (K)": 330.0, "c (K)": 170.0, "d (A)": 5.0, "e": 1.0})
    quantities = [channel.quantity for channel in read(frame).channels]
    assert quantities == [TEMPERATURE_DIFFERENCE, TEMPERATURE, None, "current", None]
    np.testing.assert_allclose(read(frame, like=model(["a", "°C"], ["b", "°C"])).samples[0], [30, 56.85])


@pytest.mark.parametrize(
    ("channel", "header", "value"),
    [
        (Channel("oil", "K"), "oil (°C)", 40),
        (Channel("oil", "°C"), "oil (K)", 170),
        (Channel("oil", "°C", quantity=TEMPERATURE), "oil (K)", 30),
        (Channel("oil", "°C", quantity=TEMPERATURE_DIFFERENCE), "oil (K)", 330),
        (Channel("oil", "°C", quantity=TEMPERATURE, rules=Rules(0, 30)), "oil (°F)", 18),
    ],
)
def test_a_conversion_in_doubt_names_the_option(channel, header, value, clean, read):
    frame = clean[["time"]].assign(**{header: value})
    with pytest.raises(BadInput, match="--quantity"):
        read(frame, like=model(channel))
    assert np.isfinite(read(frame, like=model(channel), quantities={"oil": "difference"}).samples).all()


def test_the_letter_of_a_phase_is_no_unit_of_a_temperature(clean, read):
    frame = clean.rename(columns={"oil": "Contact temp (A)"})
    (stated, *_) = read(frame, quantities={"Contact temp": "temperature"}).channels
    assert (stated.unit, stated.quantity) == (None, TEMPERATURE)
    for channel in (stated, stated._replace(unit="°C")):
        assert read(frame, like=model(channel)).samples[0, 0] == 40
    with pytest.raises(BadInput, match="no column 'Contact temp"):
        read(clean.rename(columns={"oil": "Contact temp (C)"}), like=model(stated))


@pytest.mark.parametrize(
    ("channel", "header", "message"),
    [
        (["oil", "°C"], "oil (kW)", "is in kW, but is needed in °C"),
        (["oil"], "oil (°F)", "stated no unit"),
        (["top oil"], "top oli", "a.csv: There is no column 'top oil'. Did you mean 'top oli'"),
    ],
)
def test_a_column_that_a_model_cannot_use_is_refused(channel, header, message, clean, read):
    with pytest.raises(BadInput, match=message):
        read(clean.rename(columns={"oil": header}), like=model(channel))


def test_the_unit_option_corrects_a_header(clean, read):
    frame = clean.rename(columns={"oil": "oil (°F)"})
    assert read(frame, like=model(["oil"]), units={"oil": ""}).samples[0, 0] == 40
    assert read(clean, like=model(Channel("oil", "K", quantity=TEMPERATURE)), units={"oil": "degC"}).samples[
        0, 0
    ] == np.float32(313.15)


def test_a_dead_sensor_is_missing_for_a_model_and_no_input_for_training(clean, read):
    frame = clean.assign(load=np.nan)
    assert np.isnan(read(frame, like=model(["oil"], ["load"])).column("load")).all()
    assert read(frame).names == ["oil", "ambient"]


def test_files_are_stacked_and_joined_on_time(clean, read, assert_reads_as):
    left = clean[["time", "oil", "load"]]
    later = left[30:].set_axis(["TIME", "Oil ", "LOAD"], axis=1)
    assert_reads_as(read(left[:40], later, clean[["time", "ambient"]][::-1]), clean)


def test_a_later_file_in_another_unit_is_converted(clean, read):
    frame = clean[["time", "oil"]]
    later = frame[40:].assign(oil=frame["oil"] * 1.8 + 32).rename(columns={"oil": "oil (°F)"})
    later.iloc[0, 1] = -9999
    history = read(frame[:40].rename(columns={"oil": "oil (°C)"}), later)
    np.testing.assert_allclose(history.column("oil (°C)"), frame["oil"].mask(frame.index == 40), atol=1e-4)


def test_two_assets_files_are_not_averaged_together(clean, read):
    with pytest.raises(BadInput, match=r"a\.csv and .*b\.csv give different readings of 'oil'"):
        read(clean, clean.assign(oil=clean["oil"] + 5))


def test_a_pattern_stacks_files_without_time_in_natural_order(tmp_path):
    for number in (10, 2, 1):
        (tmp_path / f"part{number}.csv").write_text(f"oil\n{number}\n{number}\n")
    assert read_history(str(tmp_path / "part*.csv"), like=model(["oil"])).samples.ravel().tolist() == [
        1,
        1,
        2,
        2,
        10,
        10,
    ]


def test_operating_points_keep_their_rows_whatever_their_dates(read):
    history = read(
        "case,date,current,rise\nb,01/02/2024,800,31\na,01/02/2024,400,9\nmax,01/02/2024,900,40\n",
        timed=False,
    )
    assert (history.timing, history.samples.tolist()) == (None, [[800, 31], [400, 9], [900, 40]])


def test_saved_columns_and_formats_apply_only_where_they_fit(clean, assert_reads_as):
    kept = {"time_column": ["at"], "time_format": "%H %j %Y", "quality_column": "q", "good_quality": ["7"]}
    options = ReadOptions().for_model({"reading": kept | {"missing": ["gone=1"]}})
    same = clean.assign(at=clean["time"].dt.strftime("%H %j %Y"), q=[7] * 5 + [3] * 66 + [7])
    history = read_history(same.drop(columns="time"), options, like=model(["oil"]))
    np.testing.assert_array_equal(history.column("oil"), np.float32(same["oil"].where(same["q"] == 7)))
    assert_reads_as(read_history(clean.astype({"time": str}), options), clean)


def test_a_saved_code_is_a_reading_in_another_unit(clean):
    options, like = ReadOptions().for_model({"reading": {"missing": ["oil=86"]}}), model(["oil", "°C"])
    for name, expected in (("oil (°C)", np.nan), ("oil (°F)", 30)):
        frame = clean[["time"]].assign(**{name: 86.0})
        np.testing.assert_array_equal(read_history(frame, options, like=like).column("oil"), expected)


@pytest.mark.parametrize("respelt", [slice(30, 30), slice(40, None)])
def test_a_tag_in_another_case_is_the_same_signal_unless_both_run_side_by_side(
    clean, read, assert_reads_as, respelt, capsys
):
    clean = clean.rename(columns={"oil": "Öl"})
    long = clean.melt("time", var_name="tag")
    rows = long.index[long["tag"] == "Öl"].to_series().loc[respelt]
    assert_reads_as(read(long.assign(tag=long["tag"].mask(long.index.isin(rows), "o\u0308L"))), clean)
    assert "taken as one signal" in capsys.readouterr().err
    assert read(long.replace({"tag": {"load": "ÖL"}})).names == ["Öl", "ÖL", "ambient"]
