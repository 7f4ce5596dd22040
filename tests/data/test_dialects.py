"""However a clean table is saved, it gives the same history."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest

from edgethermo.data import ReadOptions, limits, read_history
from edgethermo_runtime.errors import BadInput


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


def european(frame):
    return csv(frame, sep=";", decimal=",")


def insert(text, at, *lines):
    rows = text.splitlines()
    return "\n".join([*rows[:at], *lines, *rows[at:]]) + "\n"


SAVED = {
    "semicolons and decimal commas": european,
    "tabs and decimal commas": lambda f: csv(f, sep="\t", decimal=","),
    "quoted decimal commas": lambda f: csv(f, decimal=","),
    "quoted text and decimal commas": lambda f: re.sub(r"(?m)^([^;]+)", r'"\1"', european(f).strip()),
    "pipes": lambda f: csv(f, sep="|"),
    "aligned with spaces": lambda f: csv(f, date_format="%Y-%m-%dT%H:%M").replace(",", "    "),
    "all quoted": lambda f: csv(f, quoting=1),
    "space after separator": lambda f: csv(f).replace(",", ", "),
    "windows line ends": lambda f: csv(f, lineterminator="\r\n"),
    "old mac line ends": lambda f: csv(f, lineterminator="\r"),
    "no last line end": lambda f: csv(f).strip(),
    "utf-16": lambda f: csv(f, sep="\t").encode("utf-16"),
    "utf-16 unmarked": lambda f: csv(f).encode("utf-16-be"),
    "byte-order mark": lambda f: csv(f).encode("utf-8-sig"),
    "title": lambda f: "Substation 4, bay 2\n\n" + csv(f),
    "preamble": lambda f: "sep=,\nSerial,10246\nFrom,2024-03-11\nTo,2024-03-13 23:00\n,,,\n" + csv(f),
    "comments": lambda f: "# logger 7; firmware 2.1\n# " + csv(f),
    "statistics below the header": lambda f: insert(csv(f), 1, "Min,1,2,3", "Max,7,8,9"),
    "groups above the header": lambda f: ",Tank,Feeder,Site\n" + csv(f),
    "footer": lambda f: csv(f) + "Average,41,1200,0\n\n(72 rows affected)\nDone: 2024-04-01 10:00\n",
    "empty rows": lambda f: insert(csv(f), 9, "", "  ", ",,,") + ",,,\n" * 200,
    "header again": lambda f: insert(csv(f), 30, "time,oil,load,ambient"),
    "trailing separators": lambda f: csv(f).replace("\n", ",,\n"),
    "row numbers": lambda f: f.to_csv(),
    "thousands marks": lambda f: csv(f.assign(load=f["load"].map("{:,.1f}".format))),
    "thousands points": lambda f: re.sub(r";(\d)(\d{3},)", r";\1.\2", european(f)),
    "typographic minus": lambda f: re.sub(r",-", ",−", csv(f)),
    "a text column": lambda f: csv(f.assign(note=['so; "fine",\nsecond line', "", "sunny"] * 24)),
    "newest first": lambda f: csv(f[::-1]),
    "shuffled": lambda f: csv(f.sample(frac=1, random_state=0)),
    "repeated rows": lambda f: csv(pd.concat([f, f[10:20]])),
    "zeros from a power cut": lambda f: insert(csv(f), 20, "\0" * 50),
}  # fmt: skip


@pytest.mark.parametrize("saved", SAVED)
def test_a_resaved_table_reads_the_same(saved, clean, read, assert_reads_as):
    assert_reads_as(read(SAVED[saved](clean)), clean)


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        (["Öl (°C)", "Last", "Außen"], "cp1252"),
        (["oil °C", "load", "air"], "cp1252"),
        (["Température", "Débit", "Extérieur"], "cp1252"),
        (["油温", "负载电流", "环境温度"], "gbk"),
        (["油温度", "負荷電流", "外気温"], "cp932"),
        (["Температура масла", "Ток", "Воздух"], "cp1251"),
        (["Öl (°C)", "负载", "Воздух"], "utf-8"),
    ],
)
def test_names_survive_their_encoding(names, encoding, clean, read, assert_reads_as):
    text = csv(clean.set_axis(["time", *names], axis=1), sep=";")
    assert_reads_as(read(text.encode(encoding)), clean, names)


def test_every_container_gives_the_same_bits(clean, tmp_path, assert_reads_as):
    clean["oil"] += np.random.default_rng(0).random(72).round(12)
    clean["oil"] = clean["oil"].round(12)
    clean.set_index("time").to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a [1].csv.gz").write_bytes(gzip.compress(csv(clean).encode()))
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Site": ["Serial"], "North": [4711]}).to_excel(book, sheet_name="Notes", index=False)
        clean[:40].to_excel(book, sheet_name="First", index=False, startrow=2, startcol=1)
        clean[40:].to_excel(book, sheet_name="Second", index=False)
    for source in [
        *tmp_path.iterdir(),
        clean,
        clean.set_index("time"),
        clean.astype(str),
        clean.astype(object),
    ]:
        assert_reads_as(read_history(source), clean)
    assert len(read_history(tmp_path / "a.xlsx", ReadOptions(sheet="second"))) == 32


def test_a_workbook_number_is_not_taken_for_thousands_beside_decimal_commas(clean, tmp_path):
    clean.assign(oil=1.234, load="12,5").to_excel(tmp_path / "a.xlsx", index=False)
    assert read_history(tmp_path / "a.xlsx").samples[0, :2].tolist() == [np.float32(1.234), 12.5]


def test_a_campbell_header_gives_names_and_units(clean, read):
    head = '"TOA5","Bay","CR1000","7","Std.32","a.CR1","1","T"\n"TIMESTAMP","RECORD","oil","load","air"\n'
    head += '"TS","RN","Deg C","amps","Deg F"\n"","","Avg","Avg","Smp"\n'
    history = read(
        head + csv(clean.assign(n=range(72))[["time", "n", "oil", "load", "ambient"]], header=False)
    )
    assert [tuple(c[:2]) for c in history.channels] == [("oil", "°C"), ("load", "A"), ("air", "°F")]


def test_groups_tell_repeated_names_apart(clean, read):
    text = csv(clean.assign(x=1.5), header=False)
    assert read(",T1,,T2,\ntime,oil,load,oil,load\n" + text).names == [
        "T1 oil",
        "T1 load",
        "T2 oil",
        "T2 load",
    ]
    assert read("time,oil,load,oil,x\n" + text).names == ["oil #1", "load", "oil #2", "x"]


def test_a_table_without_a_header_keeps_its_first_row(clean, read, assert_reads_as):
    assert_reads_as(read(csv(clean, header=False)), clean, ["column 2", "column 3", "column 4"])


def test_without_stamps_an_empty_row_keeps_its_tick_and_a_total_has_none(read):
    history = read("oil,load\n°C,A\n1,2\n\n3,4\n,\n5,6\nTotal,12\n", period="1h")
    np.testing.assert_array_equal(history.column("oil"), [1, 3, np.nan, 5])


def test_a_last_line_cut_in_a_number_is_left_out(clean, read, capsys):
    assert len(read(csv(clean) + "2024-03-14 00:00:00,4")) == 72
    assert "cut short" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "a.csv is empty"),
        ("\n \n", "a.csv is empty"),
        ("time,oil\n", "no rows"),
        ("time,oil\n2024-01-01 00:00,1\n", "one time only"),
        ("time,oil\n2024-01-01 00:00,\n2024-01-01 01:00,n/a\n", "no readings"),
        ("time,oil\n2024-01-01 00:00,1\n\n2024-01-01 01:00,1,5\n", "line 4: there are more cells"),
        (
            'time,oil,note\n2024-01-01 00:00,1,"a\n2024-01-01 01:00,2,b\n2024-01-01 02:00,3,c"\n',
            "line 2: a quote",
        ),
        ('time,oil,note\n2024-01-01 00:00,1,"a\n2024-01-01 01:00,2,b\n2024-01-01 02:00,3,c\n', "quote"),
        ("time;load\n2024-01-01 00:00;1,234\n2024-01-01 01:00;2,345\n", "line 2.*--decimal"),
        ("oil,load\n1,2\n3,4\n", "no time column.*--period"),
        (np.random.default_rng(0).bytes(5000), "not CSV, Excel or Parquet"),
        (b"PAR1 and then nothing", "cannot be read"),
        (b"PK\x03\x04 and then nothing", "not a workbook"),
        ("x" * (2 << 20), "over 1 MiB"),
        ("1," * 5000 + "1\n", "the limit is 4,096"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_what_cannot_be_read_gets_a_message(content, message, read):
    with pytest.raises(BadInput, match=message):
        read(content)


def test_the_decimal_option_settles_three_digits(read):
    text = "time;load\n2024-01-01 00:00;1,250\n2024-01-01 01:00;2,500\n"
    assert read(text, decimal=",").column("load").tolist() == [1.25, 2.5]
    assert read(text, decimal=".").column("load").tolist() == [1250, 2500]


def test_a_misspelt_path_suggests_its_neighbour(clean, tmp_path):
    clean.to_csv(tmp_path / "history.csv")
    with pytest.raises(BadInput, match=r"Did you mean .*history\.csv"):
        read_history(tmp_path / "histroy.csv")


def test_a_compressed_file_is_measured_by_its_text(clean, tmp_path, monkeypatch):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(csv(clean).encode() * 100))
    monkeypatch.setattr(limits, "FILE_BYTES", 100_000)
    with pytest.raises(BadInput, match="holds more than"):
        read_history(tmp_path / "a.csv.gz")


def lines(row, count=30):
    start = pd.Timestamp("2024-03-20")
    return "".join(row(i, start + pd.Timedelta(hours=i)) + "\n" for i in range(count))


LOGGERS = {
    "HOBOware": (
        '"Plot Title: 1"\n"#","Date Time, GMT+01:00","Temp, °C (LGR S/N: 1)","Coupler Detached"\n'
        + lines(lambda i, t: f"{i + 1},{t:%m/%d/%y %I:%M:%S %p},{i}.0" + (",Logged" if i == 0 else "")),
        "Temp, °C (LGR S/N: 1)",
    ),
    "InfluxDB": (
        "#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,double,string,string\n"
        ",result,table,_start,_time,_value,_field,_measurement\n"
        + lines(lambda i, t: f",,0,2024-01-01T00:00:00Z,{t:%FT%T}Z,{i},oil,bay")
        + lines(lambda i, t: f",,1,2024-01-01T00:00:00Z,{t:%FT%T}Z,,air,bay"),
        "oil",
    ),
    "PI": (
        "Tag,Timestamp,Value,Questionable\nT1.oil,20-Mar-24 00:00:00,77,TRUE\n"
        + lines(lambda i, t: f"T1.oil,{t:%d-%b-%y %T},{i},FALSE"),
        "T1.oil",
    ),
    "WinCC": (
        '"VarName";"TimeString";"VarValue";"Validity"\n"$RT_OFF$";"20.03.2024 0:00:00";0;2\n'
        + lines(lambda i, t: f'"oil";"{t:%d.%m.%Y %T}";{i},0;1')
        + '"$RT_COUNT$";31;;\n',
        "oil",
    ),
    "LabVIEW": (
        "LabVIEW Measurement\t\nDate\t2024/03/20\n\nSamples\t30\t\nX0\t0.0\t\n***End_of_Header***\n"
        "X_Value\toil\tComment\n" + lines(lambda i, t: f"{i * 3600}.000\t{i}"),
        "oil",
    ),
    "a column of zones": ("datetime\ttz_cd\toil\n" + lines(lambda i, t: f"{t}\tEDT\t{i}"), "oil"),
    "epoch time and no header": (lines(lambda i, t: f"{t.timestamp():.0f},{i}"), "column 2"),
}


@pytest.mark.parametrize("logger", LOGGERS)
def test_a_loggers_layout_needs_no_options(logger, read):
    text, name = LOGGERS[logger]
    history = read(text)
    assert (history.names, history.timing.period_s) == ([name], 3600)
    assert history.column(name).tolist() == list(range(30))


def test_a_last_number_is_left_out_only_if_it_lacks_decimals_that_all_others_have(read):
    values = np.random.default_rng(0).uniform(40, 50, 300).round(2)
    fixed, free = ("oil\n" + "".join(f"{value:{form}}\n" for value in values) for form in (".2f", "g"))
    assert len(read(fixed + "4", period="1h")) == 300
    for text in (fixed + "41.50", fixed + "41.5\n", free + "41.5"):
        assert read(text, period="1h").column("oil")[300] == 41.5


def test_a_point_among_whole_hundreds_is_refused_and_three_decimals_are_not(read, capsys):
    with pytest.raises(BadInput, match=r"'1.796' stands among whole numbers.*--decimal"):
        read("load;oil\n950;40\n870;41\n910;41\n990;42\n1.796;43\n", period="1h")
    assert read("load;oil\n950.000;40\n1.750;43\n", period="1h").column("load").tolist() == [950, 1.75]
    assert "read with a decimal point" in capsys.readouterr().err


@pytest.mark.parametrize("rows", [12, 5000])
def test_one_point_among_whole_numbers_is_refused_wherever_it_is(read, rows):
    times = pd.date_range("2024-03-13", periods=rows, freq="min")
    cells = ["2.000" if row == rows - 3 else str(2000 * (row % 2)) for row in range(rows)]
    text = pd.DataFrame({"time": times, "load": cells}).to_csv(sep=";", index=False)
    with pytest.raises(BadInput, match=r"'2.000' stands among whole numbers.*--decimal"):
        read(text)
    assert set(read(text, decimal=",").column("load")) == {0, 2000}
    with pytest.raises(BadInput, match="--decimal"):
        read(text.replace(";2000", ";2.000"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("plain_rows", [10_000, 150_000])
def test_the_encoding_is_found_however_late_it_shows(read, encoding, plain_rows):
    times = pd.date_range("2024-03-13", periods=plain_rows, freq="s").astype(str)
    rows = [*(f"current,{time},100" for time in times), *(f"Öl (°C),{time},50" for time in times[:99])]
    assert read("\n".join(["tag,time,value", *rows, ""]).encode(encoding)).names == ["current", "Öl (°C)"]
