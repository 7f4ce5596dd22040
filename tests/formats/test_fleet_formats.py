"""An agent's state, a USB stick and a collected folder in each format. Never make them again.

A made-up asset, north, ran for 11 hours, and its first three results were shed. The stick has the messages
after the 12th, and the collected folder has only those.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from edgethermo import collect
from edgethermo.fleet.collect.collected import Collected
from edgethermo_runtime import cli
from edgethermo_runtime.agent.storage.store import StateStore


@pytest.fixture(params=["fleet-2", "fleet-3"])
def folder(request, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "copy")
    (folder / "allowed_signers").touch()
    (folder / "fleet.toml").write_text('assets = ["north"]')
    return folder


def test_the_record_reads_the_same_once_this_version_has_packed_it(folder, capsysbinary):
    def messages():
        cli.main([f"--root={folder}", "record"])
        return list(map(json.loads, capsysbinary.readouterr().out.splitlines()))

    before, store = messages(), StateStore(folder / "state")
    assert [message["samples"]["oil"] for message in before if "samples" in message] == [*range(51, 59)]
    assert [each["active"] for each in before if each.get("alarm") == "alarm_hot"] == [False, True, False]
    assert (store.assets[""].progress.life_used, store.damaged) == (11, set())
    for _ in range(3):
        store.commit([], [""])
    store.close()
    assert len(list((folder / "state/record").glob("*.pack"))) == 2
    assert messages() == before


@pytest.mark.parametrize("options", [[], ["--packed"]])
def test_the_holes_of_a_collected_folder_are_filled_and_nothing_is_doubled(folder, options):
    assert {
        outcome.message[:9] for outcome in collect(folder / "fleet.toml", folder=folder / "stick").outcomes
    } == {"0 results"}
    assert Collected(folder / "fleet-collected/north").contact().life_used(is_replay=False) == 11
    cli.main([f"--root={folder}", "record", f"--folder={folder / 'later'}", *options])
    (outcome,) = collect(folder / "fleet.toml", folder=folder / "later").outcomes
    assert outcome.missing == 3
    results = pd.read_parquet(folder / "fleet-collected/north/results")
    assert sorted(results["life"]) == [*range(4, 12)]
    assert results["alarm_hot"].dtype == "boolean"
