"""The trial between a new model and the running one, in a job's folder."""

import shutil
from datetime import date

import numpy as np
import pytest

from edgethermo import run, train
from edgethermo.fleet.build.retraining import retrain
from edgethermo.fleet.file import AssetConfig
from edgethermo.simulation import transformer

CONFIG = {"predict": "top_oil", "load": "load", "ambient": "ambient", "virtual": True, "model": "linear"}
ROWS = transformer.history(50, dropouts=False)
DAYS = np.arange(len(ROWS)) / 24


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("running")
    train(ROWS[DAYS < 20], output=folder / "model", config=CONFIG)
    (folder / "asset.json").write_text("{}")
    return folder


@pytest.fixture
def retrained(running, tmp_path, monkeypatch):
    shutil.copytree(running, tmp_path / "running")
    monkeypatch.chdir(tmp_path)

    def on(offset, trial="must beat", rows=ROWS, **keys):
        rows.assign(top_oil=rows["top_oil"] + offset).to_csv("log.csv", index=False)
        return retrain(AssetConfig("north", CONFIG | {"history": "log.csv", **keys}), trial)

    return on


def test_a_standing_alarm_is_not_learnt_until_the_asset_is_called_repaired(retrained):
    changed = 10 * (DAYS >= 20)
    trained, verdict, _ = retrained(changed)
    assert trained is None
    assert "set `repaired`" in verdict
    assert "needs 168" in retrained(changed, repaired=date(2024, 2, 15)).verdict
    trained, verdict, normal = retrained(changed, repaired=date(2024, 1, 21))
    assert "did better" in verdict
    assert trained.metrics["outputs"]["top_oil_estimate"]["mae"] < 2
    assert (
        trained.metrics["training"]["span"][0]
        == normal.since
        == np.datetime64("2024-01-22T00:00:00").astype(int)
    )


def test_a_model_that_does_worse_on_recent_rows_is_not_taken(retrained):
    trained, verdict, _ = retrained(10 * ((DAYS >= 20) & (DAYS < 45)), repaired=date(2024, 1, 21))
    assert trained is None
    assert "no better" in verdict


def test_other_settings_are_taken_unless_their_model_is_clearly_worse(retrained):
    rows = ROWS[DAYS < 20]
    trained, verdict, _ = retrained(0, "must match", rows, limit=80)
    assert (trained is None, "recent rows" in verdict) == (False, True)
    trained, verdict, _ = retrained(8 * (DAYS[DAYS < 20] < 12), "must match", rows)
    assert (trained, "no better" in verdict) == (None, True)


def test_a_retrained_model_reads_the_assets_files_as_the_first_did(retrained):
    data = {"time_column": ["when"], "time_format": "%Hh on %d~%m~%Y"}
    rows = ROWS.assign(when=ROWS["time"].dt.strftime(data["time_format"])).drop(columns="time")
    trained = retrained(0, None, rows, data=data).trained
    assert trained.model.provenance["reading"] == data
    assert str(run("model", "log.csv")["time"].iloc[0]).startswith("2024-01-01")


@pytest.mark.parametrize(
    ("keys", "left_out"),
    [
        ({"virtual": False, "horizon": "1h"}, ["loose"]),
        ({"alarms": {"residual": False}}, ["overload"]),
    ],
)
def test_a_loose_probe_is_left_out_and_heat_that_the_load_explains_is_learnt(
    keys, left_out, tmp_path, monkeypatch
):
    """Without alarm_residual, nothing tells an overload from a fault."""
    stretches = {"overload": (DAYS >= 24) & (DAYS < 24.5), "loose": (DAYS >= 32) & (DAYS < 36)}
    load = ROWS["load"].mask(stretches["overload"], 1.3 * transformer.RATED_CURRENT)
    steady = [transformer.steady_rise(each / transformer.RATED_CURRENT) for each in (load, ROWS["load"])]
    oil = ROWS["top_oil"] + (steady[0] - steady[1]).ewm(alpha=0.55).mean()
    rows = ROWS.assign(load=load, top_oil=oil.mask(stretches["loose"], ROWS["ambient"] + 3))
    config = CONFIG | {"model": "thermal", "limit": oil[DAYS < 24].max() + 8} | keys
    monkeypatch.chdir(tmp_path)
    train(rows[DAYS < 20], output="running/model", config=config)
    (tmp_path / "running/asset.json").write_text("{}")
    rows.to_csv("log.csv", index=False)
    assert run("running/model", rows)["alarm_limit"][stretches["overload"]].any()

    faults = retrain(AssetConfig("north", config | {"history": "log.csv"}), None).normal.faults
    times = ROWS["time"].to_numpy("datetime64[s]").astype(int)
    out = np.any([(start <= times) & (times <= end) for start, end in faults], axis=0)
    assert {name: out[at].mean() for name, at in stretches.items()} == {
        name: name in left_out for name in stretches
    }
