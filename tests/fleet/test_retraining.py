"""The trial between a new model and the running one, in a job's folder."""

import shutil
from datetime import date

import numpy as np
import pytest

from edgethermo import train
from edgethermo.fleet.build.retraining import retrain
from edgethermo.fleet.file import Asset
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

    def on(offset, **keys):
        ROWS.assign(top_oil=ROWS["top_oil"] + offset).to_csv("log.csv", index=False)
        return retrain(Asset("north", CONFIG | {"history": "log.csv", **keys}), contested=True)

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
