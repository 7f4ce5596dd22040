import csv
import io
import json
import random
import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import pytest

from edgethermo.running import run
from edgethermo_runtime import BadInput, load, snapshot
from edgethermo_runtime.interface import STATUSES, Interface, Output, Timing
from edgethermo_runtime.stepping.rows import RowFormat, number_cells

HEADER = "time,oil+1h,life,alarm_hot,status\n"


def as_csv(inputs, rows):
    lines = [
        f"{datetime(2024, 1, 1) + timedelta(hours=row)},{','.join(number_cells(inputs[row, 1:].tolist()))}\n"
        for row in rows
    ]
    return "time,oil,load,ambient\n" + "".join(lines)


def test_outputs_equal_the_reference(device, bundle, inputs, expected):
    header, *rows = csv.reader(io.StringIO(device("run", bundle, stdin=as_csv(inputs, range(2000))).out))
    assert (",".join(header) + "\n", rows[25][0]) == (HEADER, "2024-01-02T01:00:00")
    table = [[float(row[1] or "nan"), float(row[2]), int(row[3]), STATUSES.index(row[4])] for row in rows]
    np.testing.assert_allclose(table, expected, atol=1e-3)


def test_a_missed_tick_gets_its_row(device, bundle, inputs):
    holed = inputs[:700].copy()
    holed[5:690] = np.nan
    skipping = device("run", bundle, stdin=as_csv(inputs, [*range(5), *range(690, 700)]))
    assert skipping.out == device("run", bundle, stdin=as_csv(holed, range(700))).out


def test_both_run_commands_write_the_same_text(device, bundle, inputs, tmp_path):
    text = as_csv(inputs, [*range(100), *range(130, 300)])
    (tmp_path / "in.csv").write_text(text)
    run(bundle, tmp_path / "in.csv", tmp_path / "out.csv")
    assert device("run", bundle, stdin=text).out == (tmp_path / "out.csv").read_text()


def test_a_clock_that_leaps_from_1970_costs_bounded_work(device, bundle):
    result = device("run", bundle, stdin="time,oil,load\n1970-01-01,60,0\n2024-01-01,60,0\n")
    assert result.out.splitlines()[2:] == ["2024-01-01T00:00:00,60,0.12,0,warming_up"]
    assert "line 3: over 100,000 missed ticks" in result.err


def test_an_untidy_export_reads_like_a_tidy_one(device, bundle):
    tidy = "time,oil,load\n2024-01-01T00:00:00,60.5,\n2024-01-01T01:00:00,,2\n2024-01-01T02:00:00,61,\n"
    untidy = (
        '\ufeff"LOAD",note, Oil ,Date\r\nN/A,"a,\r\nb", 60.5,2024-01-01 00:00\r\n\r\n'
        '"2",\xb0,null,2024-01-01 00:59:58\r\nNaN,,6.1e1,2024-01-01 02:00'
    )
    assert device("run", bundle, stdin=untidy).out == device("run", bundle, stdin=tidy).out


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "is empty"),
        ("time,oil,lod\n", "no column 'load'. Did you mean 'lod'?"),
        ("time;oil;load\n", "not separated by commas"),
        ("oil,load\n", "no column 'time'"),
        ("time,oil,load,oil\n", "'oil' 2 times"),
        ("time,oil,load\n2024-01-01,60,5,1\n", "line 2: it has 4 cells"),
        ("time,oil,load\n2024-01-01,6O,1\n", "line 2: '6O' in 'oil' is not a number"),
        ("time,oil,load\n01/02/2024,60,1\n", "line 2: '01/02/2024' is not a time"),
        ('time,oil,load\n2024-01-01,60,"1', "line 2"),
        ("x" * (2 << 20), "over 1 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_input_is_named_and_writes_nothing(device, bundle, text, reason):
    result = device("run", bundle, stdin=text, status=2)
    assert reason in result.err
    assert result.out == ""


def test_a_header_alone_gives_a_header(device, bundle):
    assert device("run", bundle, stdin="time,oil,load\n").out == HEADER


def test_a_state_file_joins_runs_even_after_a_refused_row(device, bundle, inputs, tmp_path):
    command = ("run", bundle, "--state", tmp_path / "state")
    first = device(*command, stdin=as_csv(inputs, [*range(40), 3]), status=2)
    assert "line 42" in first.err
    second = device(*command, stdin=as_csv(inputs, range(42, 80)))
    whole = device("run", bundle, stdin=as_csv(inputs, [*range(40), *range(42, 80)]))
    assert first.out + second.out.removeprefix(HEADER) == whole.out


@pytest.mark.parametrize(("wrong", "rest"), [("2042-01-01", ""), ("2024-02-01", "2024-01-03,60,0,\n")])
def test_one_wrong_stamp_does_not_spoil_a_state_file(device, bundle, inputs, tmp_path, wrong, rest):
    command = ("run", bundle, "--state", tmp_path / "state")
    device(*command, stdin=as_csv(inputs, range(40)) + f"{wrong},60,0,\n{rest}", status=2 if rest else 0)
    second = device(*command, stdin=as_csv(inputs, range(40, 80)))
    assert f"{wrong}T00:00:00, was wrong" in second.err
    assert (
        second.out.splitlines()[1:]
        == device("run", bundle, stdin=as_csv(inputs, range(80))).out.splitlines()[41:]
    )
    assert "not after" in device(*command, stdin=as_csv(inputs, [50]), status=2).err


def test_a_damaged_state_file_is_always_refused(bundle, tmp_path):
    stream, path, chance = load(bundle), tmp_path / "state", random.Random(0)
    snapshot.save(stream, path)
    content = path.read_bytes()
    for _ in range(1000):
        at = chance.randrange(len(content))
        flipped = content[:at] + bytes([content[at] ^ 1 << chance.randrange(8)]) + content[at + 1 :]
        path.write_bytes(chance.choice([flipped, content[:at], content[:at] + b"[" * 9 + content[at:]]))
        with pytest.raises(BadInput, match="damaged"):
            snapshot.restore(stream, path)


def test_a_file_that_is_no_state_is_refused_and_kept(device, bundle, tmp_path):
    (tmp_path / "notes").write_text("{mine}")
    assert "not a saved state" in device("run", bundle, "--state", tmp_path / "notes", status=2).err
    assert (tmp_path / "notes").read_text() == "{mine}"


def test_settings_come_from_the_command_line(device, bundle):
    assert (
        ",1,warming_up"
        in device("run", bundle, "--set", "limit=50", stdin="time,oil,load\n2024-01-01,60,0").out
    )
    for wrong in ("limit", "limit=nan", "limit=inf", "level=3"):
        device("run", bundle, "--set", wrong, stdin="time,oil,load\n", status=2)


def test_operating_points_have_no_time(device, make_bundle):
    result = device("run", make_bundle(timing=None), stdin="load,oil\n0,60\n0,80\n")
    assert result.out.splitlines() == [
        "oil+1h,life,alarm_hot,status",
        "60,0.06,0,warming_up",
        "80,0.14,1,warming_up",
    ]


def test_a_zoned_model_answers_in_its_zone(device, make_bundle):
    bundle = make_bundle(timing=Timing(3600, 0, "Europe/Berlin"))
    result = device("run", bundle, stdin="time,oil,load\n2024-03-31T00:00Z,60,0\n2024-03-31 03:00,60,0\n")
    stamps = [line.split(",")[0] for line in result.out.splitlines()[1:]]
    assert stamps == ["2024-03-31T01:00:00+01:00", "2024-03-31T03:00:00+02:00"]


def test_local_stamps_cross_the_hour_that_daylight_saving_repeats(device, make_bundle):
    bundle = make_bundle(timing=Timing(3600, 0, "Europe/Berlin"))
    rows = "".join(f"2024-10-27 02:00,{oil},0\n" for oil in (60, 61, 62))
    result = device("run", bundle, stdin=f"time,oil,load\n{rows}", status=2)
    assert [line[19:25] for line in result.out.splitlines()[1:]] == ["+02:00", "+01:00"]
    assert "line 4" in result.err


def test_each_row_is_answered_before_the_next_arrives_and_a_closed_pipe_is_quiet(bundle):
    command = [sys.executable, "-m", "edgethermo_runtime", "run", bundle]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as process:
        process.stdin.write("time,oil,load\n2024-01-01,60,0\n")
        assert process.stdout.readline() == HEADER
        assert process.stdout.readline().startswith("2024-01-01T00:00:00,60,")
        process.stdout.close()
        process.stdin.write("2024-01-02,60,0\n")
        assert (process.wait(), process.stderr.read()) == (141, "")


def test_a_run_that_is_stopped_saves_its_state(device, bundle, tmp_path):
    command = [sys.executable, "-m", "edgethermo_runtime", "run", bundle, "--state", tmp_path / "state"]
    with subprocess.Popen(
        command, text=True, bufsize=1, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdin.write("time,oil,load\n2024-01-01,60,0\n2024-01-01T01:00,6")
        process.stdout.readline(), process.stdout.readline()
        process.terminate()
        assert process.wait() == 130
    assert ",0.12," in device(*command[3:], stdin="time,oil,load\n2024-01-01T01:00,60,0\n").out


def test_numbers_read_back_exactly_and_are_as_short_as_numpy_makes_them():
    random = np.random.default_rng(0)
    anything = random.integers(0, 2**32, 20_000, np.uint32).view(np.float32)
    anything = anything[~np.isnan(anything)]
    assert np.array_equal(np.array(number_cells(anything.tolist())).astype(np.float32), anything)
    temperatures = np.append(random.uniform(-50, 200, 5000), [0.1, 61.3]).astype(np.float32)
    assert number_cells(temperatures.tolist()) == [str(value).removesuffix(".0") for value in temperatures]


def test_a_name_stays_text_in_a_spreadsheet():
    header = RowFormat(Interface((), (Output("=cmd()"), Output('a,"b"')))).header()
    assert next(csv.reader([header])) == ["'=cmd()", 'a,"b"']


def test_bench_gives_ordered_figures(device, bundle):
    figures = json.loads(device("bench", bundle, "--json", "--seconds", "0").out)
    assert 0 < figures["min_us"] <= figures["median_us"] <= figures["p99_us"]
