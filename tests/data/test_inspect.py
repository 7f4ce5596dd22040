import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

from edgethermo.config import options_of, section
from edgethermo.data import ReadOptions
from edgethermo.inspection import inspect
from edgethermo.inspection.display import display
from edgethermo.inspection.starter import write_starter
from edgethermo.simulation import transformer
from edgethermo_runtime.errors import BadInput


@pytest.fixture
def troubled():
    frame = transformer.history(days=40, seed=0, dropouts=False)
    frame.loc[100:129, "top_oil"] = frame.loc[100, "top_oil"]
    frame.loc[300:301, "ambient"] = 850
    frame["top_oil (°F)"] = frame["top_oil"] * 1.8 + 32
    return frame.drop(range(500, 512))


def test_the_json_describes_the_readings_before_resampling(cli, tmp_path):
    (tmp_path / "a.csv").write_text(
        "time,oil (°F),spare\n2024-01-01 00:00,100,\n2024-01-01 00:00,104,\n2024-01-01 01:00,-9999,\n"
        "2024-01-01 02:00,108,\n2024-01-01 03:00,108,\n2024-01-01 04:00,110,\n",
        encoding="utf-8",
    )
    found = json.loads(cli("inspect", tmp_path / "a.csv", "--json", "--end", "2024-01-01T03:00").stdout)
    assert (found["start"], found["end"], found["period_s"]) == (
        "2024-01-01T00:00:00",
        "2024-01-01T03:00:00",
        3600,
    )
    statistics = [
        [channel[key] for key in ("count", "min", "mean", "max")] for channel in found["channels"].values()
    ]
    assert statistics == [[4, 100, 105, 108], [0, None, None, None]]


def test_gaps_frozen_and_implausible_stretches_and_copies_are_found(troubled):
    found = inspect(troubled)

    def only(stretches):
        (stretch,) = stretches["longest"]
        return np.datetime64(stretch["start"]) - troubled["time"].to_numpy()[0], stretch["ticks"]

    assert only(found["gaps"]) == (np.timedelta64(500, "h"), 12)
    assert only(found["channels"]["top_oil"]["frozen"]) == (np.timedelta64(101, "h"), 29)
    assert only(found["channels"]["ambient"]["implausible"]) == (np.timedelta64(300, "h"), 2)
    assert [group["channels"] for group in found["copies"]] == [["top_oil", "top_oil (°F)"]]
    assert (
        found["channels"]["load"]["frozen"]["count"] == found["channels"]["load"]["implausible"]["count"] == 0
    )


def test_a_data_frame_is_left_as_it_was(troubled):
    troubled.loc[5, "load"] = -9999
    before = troubled.copy()
    inspect(troubled)
    assert troubled.equals(before)


def test_names_reach_the_terminal_as_text(clean):
    console = Console(width=100)
    with console.capture() as shown:
        console.print(display(inspect(clean.rename(columns={"oil": "[red]oil[/x]\x1b[2J"}))))
    assert "[red]oil[/x]" in shown.get()
    assert "\x1b[2J" not in shown.get()


def test_the_starting_configuration_is_valid_and_leaves_out_copies(troubled, tmp_path):
    reading, path = ReadOptions(zone="UTC", units={'load "A"': "A"}), tmp_path / "train.toml"
    found = inspect(troubled.rename(columns={"load": 'load "A"'}), reading)
    write_starter(found, reading, path)
    config = tomllib.loads(path.read_text(encoding="utf-8"))
    options = options_of(config, {})
    assert (options.predict, options.input) == (("top_oil",), ('load "A"', "ambient"))
    assert section(config, "data", ReadOptions) == reading
    with pytest.raises(BadInput, match="exists"):
        write_starter(found, reading, path)


def test_a_table_without_times_is_described(clean):
    found = inspect(clean.drop(columns="time"))
    assert (found["runs"], found["period_s"], found["channels"]["oil"]["count"]) == ([], None, 72)


def test_the_manual_lists_every_reading_option():
    page = (Path(__file__).parents[2] / "docs/data.md").read_text(encoding="utf-8")
    table = page.partition("## Options")[2].partition("## inspect")[0]
    keys = {flag.replace("-", "_") for flag in re.findall(r"`--([a-z-]+)", table)}
    assert keys - {"unit", "quantity"} | {"units", "quantities"} == set(ReadOptions.model_fields)


def test_the_first_configuration_goes_by_what_a_historians_tags_hold(clean, tmp_path):
    names = {"ambient": "S7.TT01 (°C)", "load": "S7.II02 (A)", "oil": "S7.TT03 (°C)"}
    write_starter(inspect(clean[["time", *names]].rename(columns=names)), ReadOptions(), tmp_path / "a.toml")
    keys = tomllib.loads((tmp_path / "a.toml").read_text(encoding="utf-8"))
    assert [keys["ambient"], *keys["load"], *keys["predict"]] == [*names.values()]
