"""The static program must write what the Python runtime writes, to the character."""

import io
import re
import subprocess
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from decimal import Decimal, localcontext
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from edgethermo_export import signals as s
from edgethermo_export.assembly import build
from edgethermo_export.build.targets import load_target
from edgethermo_export.exporting import export
from edgethermo_export.program.model import GoldenTrace, Model
from edgethermo_export.verify.execution import launcher
from edgethermo_runtime import load
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.manifest import STATIC_PROGRAM
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Channel, Output, Timing
from edgethermo_runtime.stepping.piping import Pipe
from edgethermo_runtime.stepping.samples import MISSING_WORDS

HEADER = 'time,oil,"Load, A"\n'


@cache
def program(bundle):
    path = bundle.with_name("model")
    path.write_bytes(Bundle(bundle).read(STATIC_PROGRAM))
    path.chmod(0o755)
    return [*launcher(load_target(Bundle(bundle).manifest.target.name)), path]


def static(bundle, text, *arguments, status=0):
    result = subprocess.run([*program(bundle), *arguments], input=text.encode(), capture_output=True)
    assert result.returncode == status, result.stderr
    return result.stdout.decode(), result.stderr.decode()


def runtime(bundle, text, settings=None, note=lambda text: None):
    sink = io.BytesIO()
    Pipe(load(bundle, settings), sink, note).run(io.BytesIO(text.encode()), "input")
    return sink.getvalue().decode()


def history(stamps):
    return HEADER + "".join(f"{stamp},{50 + i % 11 * 0.7},{400 + i}\n" for i, stamp in enumerate(stamps))


@pytest.fixture(scope="module")
def timed(small_model, tmp_path_factory):
    return cache(
        lambda *timing: export(small_model(8, Timing(*timing)), tmp_path_factory.mktemp("t") / "m.etb").path
    )


@pytest.fixture(scope="module")
def echo(model_of, emulator, tmp_path_factory):
    @cache
    def make(target):
        emulator(target)
        return export(model_of(lambda x: x), tmp_path_factory.mktemp("echo") / "m.etb", target=target).path

    return make


@pytest.mark.parametrize(("target", "count"), [("host", 10_000), ("armv7", 500)])
def test_decimals_become_the_same_float32_and_the_same_text(target, count, echo):
    random = np.random.default_rng(0)
    anything = random.integers(0, 0x7F7FFFF0, count, np.uint32).view(np.float32)
    floats = np.concatenate(
        [anything, random.normal(50, 30, count).astype(np.float32), np.float32([0, 1e-45])]
    )
    ties = (floats.astype(float) + np.nextafter(floats, np.float32(np.inf))) / 2
    texts = [form % value for value in ties for form in ("%.17g", "%.16g", "%.9g", "%.3f")]
    with localcontext(prec=400):
        # Either side of where rounding to a double first makes a tie.
        for tie in ties[::10]:
            for neighbour in np.nextafter(tie, [-np.inf, np.inf]):
                edge = (Decimal(tie) + Decimal(neighbour)) / 2
                texts += map(str, (edge, edge.next_plus(), edge.next_minus()))
    texts += ["1e39", "-1e-60", "+.5", "5.", "007", "1E2", "9999999.5", "0.0001", "0.00001", "1e999999999999"]
    texts += [" 1.5 ", '""']
    text = "x\n" + "\n".join(texts)
    assert static(echo(target), text)[0].splitlines() == runtime(echo("host"), text).splitlines()


@given(st.from_regex(re.compile(MISSING_WORDS, re.IGNORECASE | re.ASCII), fullmatch=True))
@settings(max_examples=300)
def test_whatever_the_runtime_takes_for_missing_is_missing(echo, word):
    assume("\0" not in word and word == word.strip())
    assert static(echo("host"), 'x\n"' + word.replace('"', '""') + '"')[0] == "y\n\n"


@pytest.mark.parametrize("target", ["host", "aarch64", "armv7", "riscv64"])
def test_columns_go_by_name_and_missed_ticks_get_rows(target, exported):
    text = '\ufeff"load, a",note, OIL ,Date\r\n\r\n'
    for hour in (0, 1, 2, 6, 7):
        oil = "" if hour == 2 else 54.25 + hour
        text += f'{500 + hour},"two\nlines, ""quoted""",{oil},2024-02-29 {hour:02}:00\r\n'
    output, _ = static(exported(target).path, text)
    assert output == runtime(exported().path, text)
    assert len(output.splitlines()) == 1 + 8


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Lord_Howe", "-03:30"])
def test_a_zone_is_honoured_through_a_year_in_every_spelling(zone, timed):
    bundle = timed(1800, 0, zone)
    local = ZoneInfo(zone) if "/" in zone else datetime.fromisoformat(f"2000-01-01T00:00{zone}").tzinfo
    times = [datetime(2040, 1, 1, tzinfo=UTC) + timedelta(minutes=30 * i) for i in range(366 * 48)]
    spellings = [
        [time.astimezone(local).replace(tzinfo=None).isoformat() for time in times],
        [time.strftime("%Y-%m-%dT%H:%M:%SZ") for time in times],
        [time.astimezone(local).strftime("%Y-%m-%d %H:%M:%S%z") for time in times],
    ]
    expected = runtime(bundle, history(spellings[1])).splitlines()
    for stamps in spellings:
        assert static(bundle, history(stamps))[0].splitlines() == expected


def test_times_off_the_grid_fall_in_the_same_ticks(timed):
    times = [datetime(1969, 12, 31, 23, 59, 50) + timedelta(seconds=0.137 * i) for i in range(200)]
    text = history(time.isoformat() for time in times)
    assert static(timed(0.1, 0.025), text)[0] == runtime(timed(0.1, 0.025), text)


@pytest.mark.parametrize("minutes", [60, 10])
def test_a_wall_clock_s_repeated_hour_is_skipped_with_one_note(minutes, timed):
    start, zone = datetime(2024, 10, 26, 23, tzinfo=UTC), ZoneInfo("Europe/Berlin")
    times = [(start + timedelta(minutes=m)).astimezone(zone) for m in range(0, 240, minutes)]
    text, notes = history(time.replace(tzinfo=None).isoformat() for time in times), []
    once = HEADER + "".join(
        row for row, t in zip(text.splitlines(True)[1:], times, strict=True) if not t.fold
    )
    bundle = timed(60 * minutes)
    output, said = static(bundle, text)
    assert output == runtime(bundle, text, note=notes.append) == runtime(bundle, once)
    assert len(notes) == said.count("the time goes back") == 1


def test_a_model_with_a_zone_skips_nothing(timed):
    bundle, text = timed(1800, 0, "Europe/Berlin"), history(["2024-01-01T01:00", "2024-01-01T00:30"])
    with pytest.raises(BadInput, match="not after"):
        runtime(bundle, text)
    assert "not after" in static(bundle, text, status=2)[1]


@pytest.fixture(scope="module")
def with_units(tmp_path_factory):
    """Gives back its optional channels, of which the first counts as predicted."""
    units = {"OT (°C)": "°C", "P_MW": "MW", "air": None, "I (A)": "A", "I (kA)": "kA"}
    outputs = [
        (Output(name, role="estimate" if "OT" in name else None, column=name), s.channel(name))
        for name in units
    ]
    program = build([Channel(name, unit, optional=True) for name, unit in units.items()], outputs, None)
    model = Model(program, GoldenTrace.record(program, np.ones((4, 6), np.float32)), {"trained_at": 1})
    return export(model, tmp_path_factory.mktemp("units") / "m.etb").path


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("ot,P,air (°C)", "1,2,3,,"),
        ("OT [degC] ,p (MW),I", "1,2,,,"),
        ("OT,OT (°C),I (kA)", "2,,,,3"),
        ("OT (top),P (top),air (top)", ",,,,"),
    ],
)
def test_a_column_is_found_with_or_without_its_unit_and_never_in_another(header, row, with_units):
    text, notes = f"{header}\n1,2,3\n", []
    output, said = static(with_units, text)
    assert output == runtime(with_units, text, note=notes.append)
    assert output.splitlines()[1] == row
    assert len(notes) == said.count("no column 'OT (°C)'") == row.startswith(",")


@pytest.mark.parametrize("header", ["OT (°F)", "P (mW)", "air [K]"])
def test_an_optional_column_in_another_unit_is_refused(header, with_units):
    assert "in another unit" in static(with_units, f"{header}\n1\n", status=2)[1]
    with pytest.raises(BadInput, match="not in the unit"):
        runtime(with_units, f"{header}\n1\n")


@pytest.mark.parametrize(
    ("text", "accepted"),
    [
        *((f"{HEADER}2024-06-03,{cell},1\n", False) for cell in ["6_0", "٦٠", "1e", "0x10", "1\u00a0"]),
        *((f"{HEADER}2024-06-03,{cell},1\n", True) for cell in ["6e1", "\t60 ", "-INF", "+.5"]),
        *(
            (history([stamp]), True)
            for stamp in ["20240603T000000", "20240603", "2024-06-03T07", "2024-06-03t0730"]
        ),
        *(
            (history([stamp]), False)
            for stamp in ["2024-W23-1", "2024-06-03x00:00", "2024-06-03T24:00", "2024-06-03T00:00:00."]
        ),
        (history(['"2024-06-03T00:00:00,5"']), True),
        *((history(["2024-06-03", "2024-06-04"]).replace("\n", end), True) for end in ["\r", "\r\n"]),
    ],
)
def test_both_readers_take_and_refuse_the_same_text(text, accepted, exported):
    output, _ = static(exported().path, text, status=0 if accepted else 2)
    with nullcontext() if accepted else pytest.raises(BadInput):
        assert runtime(exported().path, text) == output


def test_a_label_is_written_as_text(tmp_path):
    labels = ("oil: above its limit", '=a, "b"')
    program = build([Channel("x")], [(Output("cause", "label", labels=labels), s.channel("x") + 0)], None)
    model = Model(program, GoldenTrace.record(program, np.ones((4, 2), np.float32)), {"trained_at": 1})
    bundle, text = export(model, tmp_path / "m.etb").path, "x\n0\n1\nnan\n"
    assert (
        static(bundle, text)[0] == runtime(bundle, text) == 'cause\noil: above its limit\n"\'=a, ""b"""\n\n'
    )
    assert [load(bundle).step(None, {"x": x})["cause"] for x in (0, 1, None)] == [*labels, None]


def test_a_long_outage_takes_bounded_work(exported):
    text = history(["1970-01-01", "1970-01-01T01:00", "2400-12-31T23:00", "2401-01-01"])
    output, notes = static(exported().path, text)
    assert output == runtime(exported().path, text)
    assert "line 4" in notes


def test_a_setting_changes_the_alarm(exported):
    text = history(["2024-01-01"])
    output, _ = static(exported().path, text, "--set", "limit=49.5")
    assert output == runtime(exported().path, text, {"limit": 49.5}) != runtime(exported().path, text)


def test_it_answers_each_row_before_the_next_arrives(exported):
    with subprocess.Popen(program(exported().path), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(history(["2024-01-01"]).encode())
        process.stdin.flush()
        assert process.stdout.readline().startswith(b"time,oil+1h,'=mean,")
        assert process.stdout.readline().startswith(b"2024-01-01T00:00:00,")


def test_it_tests_and_describes_itself(exported):
    assert static(exported().path, "", "--self-test")[0] == "self-test passed\n"
    assert "limit = 55  The alarm level." in static(exported().path, "", "--help")[0]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "empty"),
        ("time,oil\n", "no column 'Load, A'"),
        ('time,oil,oil,"Load, A"\n', "'oil' more than once"),
        (HEADER + "2024-01-01,1\n", "line 2: it has fewer cells"),
        (HEADER + '2024-01-01,"1,5",2\n', "line 2: '1,5' in 'oil' is not a number"),
        (HEADER + "2024-01-01,n,2\n", "'n' in 'oil' is not a number"),
        (HEADER + "2024-01-01,opened,2\n", "'opened' in 'oil' is not a number"),
        (HEADER + "2024-01-01,--1,2\n", "'--1' in 'oil' is not a number"),
        (HEADER + "2024-01-01,1\x002,2\n", "line 2"),
        (HEADER + '2024-01-01,"1,2\n', "never closed"),
        (history(["2023-02-29"]), "line 2: '2023-02-29' is not a time"),
        (history(["2024-01-01T00:00Z"]), "local wall-clock"),
        (history(["2024-01-01T02:00", "2024-01-01T00:59"]), "line 3: the time 2024-01-01T00:59 is not after"),
        (history(["2024-01-01T00:10", "2024-01-01T00:20"]), "line 3: the time 2024-01-01T00:20 is not after"),
        ('time,oil (°F),"Load, A"\n', "unit"),
        ('time,oil (°C),oil_degC,"Load, A"\n', "'oil' more than once"),
        (HEADER + "9" * (2 << 20), "over 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_what_the_runtime_refuses_is_refused_by_line(text, complaint, exported):
    with pytest.raises(BadInput):
        runtime(exported().path, text)
    assert complaint in static(exported().path, text, status=2)[1]


@pytest.mark.parametrize(
    ("stamp", "complaint"), [("2024-03-31T02:30", "does not exist"), ("2150-01-01", "2099")]
)
def test_a_time_that_the_zone_cannot_place_is_refused(stamp, complaint, timed):
    assert complaint in static(timed(1800, 0, "Europe/Berlin"), history([stamp]), status=2)[1]


@pytest.mark.parametrize("arguments", [["--set"], ["--set", "limt=1"], ["--set", "limit=hot"], ["data.csv"]])
def test_bad_options_are_refused(arguments, exported):
    assert static(exported().path, history(["2024-01-01"]), *arguments, status=2)[0] == ""
