"""What a model learns from how its history was read, and what it makes of later files."""

import io
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from edgethermo.data import ReadOptions
from edgethermo.fleet.deploy.installers import priming_rows
from edgethermo.report.assessment import evaluate
from edgethermo.running import run
from edgethermo.training import train
from edgethermo.training.configuration import configure
from edgethermo.training.dataset import read_dataset
from edgethermo_export.exporting import export
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.interface import Timing
from tests.training.rig import unit

FRAME = unit(300).assign(load=lambda f: f["load"] * 4000).round({"load": 0, "ambient": 0, "oil": 0})
FRAME = FRAME.astype(dict.fromkeys(["load", "ambient", "oil"], int))


def as_logged(frame, path):
    """Points between thousands, months first, and a header that names the wrong unit."""
    logged = frame.assign(
        time=frame["time"].dt.strftime("%m.%d.%Y %H:%M"),
        load=[f"{load:,}".replace(",", ".") for load in frame["load"]],
    )
    logged.rename(columns={"oil": "oil (°F)"}).to_csv(path, sep=";", index=False)
    return path


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("reading"), FRAME.copy()
    frame.loc[[50, 90], ["oil", "load"]] = [85, -6999]
    reading = ReadOptions(
        decimal=",", date_order="mdy", units={"oil": "°C"}, missing="oil=85", end="2025-01-01"
    )
    return train(
        as_logged(frame, folder / "history.csv"),
        output=folder / "model",
        predict="oil",
        model="linear",
        virtual=True,
        limit=80,
        reading=reading,
        config={"sensors": {"channels": {"OIL": {"sentinels": [86]}}}},
    )


@pytest.fixture(scope="module")
def bundle(trained):
    return export(trained.path, trained.path.parent / "oil.etb").path


def test_a_model_reads_a_later_file_as_it_read_its_history(trained, bundle, tmp_path):
    day = FRAME[24:48]
    expected, later = run(bundle, day), as_logged(day, tmp_path / "later.csv")
    assert expected["oil (°F)_estimate"].iloc[-1] == pytest.approx(day["oil"].iloc[-1], abs=2)
    for model in (trained.path, bundle):
        pd.testing.assert_frame_equal(run(model, later), expected, atol=1e-3)
    assert evaluate(trained.path, later).metrics["outputs"]["oil (°F)_estimate"]["mae"] < 3
    manifest = Bundle(bundle).manifest
    assert priming_rows(manifest, later, None) == priming_rows(manifest, day, None)
    assert set(trained.model.provenance["reading"]) == {"decimal", "date_order", "units", "missing"}


@pytest.mark.parametrize("separator", [",", ";"])
def test_a_later_file_in_another_form_speaks_for_itself(separator, bundle, tmp_path):
    kelvin = FRAME.assign(oil=FRAME["oil"] + 273.15).rename(columns={"oil": "oil (K)"})
    kelvin.to_csv(tmp_path / "later.csv", sep=separator, index=False)
    pd.testing.assert_frame_equal(run(bundle, tmp_path / "later.csv"), run(bundle, FRAME), atol=1e-3)


def test_the_host_and_the_device_reject_the_same_codes(bundle, tmp_path):
    frame = FRAME.rename(columns={"oil": "oil (°F)"}).astype({"oil (°F)": float})
    rows = [100, 120, 140, 160, 180, 200]
    frame.loc[rows, "oil (°F)"] = [85, 86, -99, -127, 999, -999.9]
    frame.loc[220, "load"] = -6999
    frame.to_csv(tmp_path / "later.csv", index=False)
    run(bundle, tmp_path / "later.csv", tmp_path / "host.csv")
    command = [Path(sys.executable).parent / "edgethermo-device", "run", bundle]
    device = subprocess.run(command, input=frame.to_csv(index=False), capture_output=True, text=True).stdout
    assert device == (tmp_path / "host.csv").read_text()
    said = pd.read_csv(io.StringIO(device))
    assert said["alarm_sensor"][[*rows, 220]].all()
    assert not said["alarm_limit"].any()


def test_an_absent_estimated_column_is_noted_once(bundle, capsys):
    run(bundle, FRAME.drop(columns="oil"))
    assert capsys.readouterr().err.count("no column 'oil (°F)'") == 1


@pytest.mark.parametrize("step", ["1min", "65min"])
def test_the_test_part_has_no_say_in_the_grid(step):
    early = FRAME.assign(time=FRAME["time"] + pd.Timedelta("20min"))
    times = pd.date_range(early["time"].iloc[-1] + pd.Timedelta("1h"), periods=3000, freq=step)
    late = unit(3000).assign(time=times)[times < times[0] + pd.Timedelta("50h")]
    plan = read_dataset(pd.concat([early, late]), configure(None, None, {"predict": "oil"}))
    assert plan.history.timing == Timing(3600, 1200)
