"""The ordinary events of a fleet's life, one by one and then drawn at random. world.py says what is real."""

import json

import pytest

from edgethermo import review
from edgethermo_runtime import disk
from edgethermo_runtime.root import Root
from tests.fleet.life import Life
from tests.fleet.world import OIL, SITE, World
from tests.runtime.agent.models import Factory


@pytest.fixture(scope="module")
def factory(installed, tmp_path_factory):
    installed("ssh-keygen")
    return Factory(tmp_path_factory.mktemp("releases"))


@pytest.fixture
def world(factory, tmp_path):
    """North has run alone on its gateway for three hours."""
    with World(tmp_path, factory) as world:
        world.box = world.add("north", "gateway")
        world.deploy()
        world.hours(50, 50, 50)
        yield world


def files_of(box):
    paths = [path for path in box.root.rglob("*") if "state" not in path.relative_to(box.root).parts]
    return {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.mark.parametrize("seed", [1, 3])
def test_a_seeded_life_loses_nothing_in_silence(seed, factory, tmp_path):
    with Life(tmp_path, factory, seed) as life:
        assert life.live(14)["messages collected"] > 20


def test_a_restored_gateway_loses_no_message_and_gets_its_life_used_back(world):
    backup = world.box.back_up()
    world.hours(*[51] * 10)
    world.collect()
    world.box.replace(backup)
    world.hours(90, 90, *[52] * 12)
    assert "10 h short of what was collected" in world.collect()["north"].message
    assert world.table("north", "samples")["oil"].value_counts().to_dict() == {50: 3, 51: 10, 90: 2, 52: 12}
    assert world.table("north", "alarms").query("alarm == 'alarm_hot'")["active"].tolist() == [
        False,
        True,
        False,
    ]
    assert "goes on from 27 h" in world.again()["north"].message
    assert world.box.status("north")["life_used"] == 27
    assert (world.again()["north"].status, "short" in world.collect()["north"].message) == ("current", False)


def test_a_new_gateway_goes_on_from_the_life_used_that_a_person_set_last(world, monkeypatch):
    monkeypatch.setattr("edgethermo_runtime.agent.status.PATIENCE_S", 0)
    for hours in 5000, 70:
        world.box.device("life-used", hours)
        world.box.attend()
        world.hours(50)
        assert "short" not in world.collect()["north"].message
        world.box.replace()
        world.again()
        assert world.box.status("north")["life_used"] == hours + 1


@pytest.mark.parametrize("is_alone", [True, False])
def test_a_rename_keeps_life_used_and_the_data_and_is_refused_until_it_is_stated(world, is_alone):
    if not is_alone:
        world.add("south", "gateway")
        world.deploy()
    world.collect()
    world.hours(50)
    world.rename("north", "T1")
    former = world.names["north"].pop()
    assert "as `formerly`" in world.deploy()["T1"].message
    world.names["north"].append(former)
    assert world.deploy()["T1"].status == "installed"
    world.hours(50)
    world.collect()
    assert world.table("T1")["life"].tolist() == [1, 2, 3, 4, 5]
    assert not (world.folder / "fleet-collected/north").exists()


def test_a_second_asset_joins_a_running_agent_and_the_first_keeps_all_it_has_said(world):
    world.add("south", "gateway")
    assert [outcome.status for outcome in world.deploy(assets=["south"]).values()] == ["installed"]
    world.hours(50)
    assert all(outcome.missing == 0 for outcome in world.collect().values())
    assert [world.table(name)["life"].tolist() for name in ("north", "south")] == [[1, 2, 3, 4], [1]]


def test_an_asset_leaves_its_gateway_for_another_with_its_messages_and_life_used(world):
    world.add("south", "gateway")
    world.deploy()
    world.hours(50, 50)
    world.collect()
    world.hours(50)
    del world.box.assets["south"]
    world.add("south", "second")
    assert "one for each asset that stays" in world.deploy(assets=["north"])["north"].message
    (world.folder / "gateway.toml").write_text(f"{SITE}[assets.north]\n{OIL}")
    assert world.again(assets=["north"])["north"].status == "installed"
    assert "no table for this asset" in world.box.status("south")["problems"][0]
    assert world.again()["south"].status == "installed"
    world.hours(50)
    world.collect()
    world.again()
    assert (len(world.table("south")), world.box_of("south").status("south")["life_used"]) == (4, 4)


def test_a_stick_is_not_refused_for_an_asset_that_was_taken_out_of_service(world):
    world.add("south", "gateway")
    world.deploy()
    world.hours(50)
    del world.box.assets["south"]
    world.build()
    (world.folder / "gateway.toml").write_text(f"{SITE}[assets.north]\n{OIL}")
    assert [outcome.status for outcome in world.collect(world.box.stick()).values()] == [
        "failed",
        "collected",
    ]
    world.again()
    assert [outcome.status for outcome in world.collect(world.box.stick()).values()] == ["collected"]


def test_a_unit_that_the_agent_would_refuse_is_refused_before_anything_changes(world):
    before = files_of(world.box)
    (world.folder / "gateway.toml").write_text(SITE + OIL.replace(" }", ', unit = "kA" }'))
    outcome = world.again()["north"]
    assert (outcome.status, "unit cannot be converted" in outcome.message) == ("failed", True)
    assert files_of(world.box) == before


def test_a_change_of_site_that_fails_is_undone_whole(world):
    before, world.box.is_blind = files_of(world.box), True
    world.add("south", "gateway")
    world.release += 1
    assert {outcome.status for outcome in world.deploy().values()} == {"rolled back"}
    assert files_of(world.box) == before
    world.box.is_blind = False
    world.hours(50)
    assert world.box.status("north")["healthy"]
    world.collect()
    assert world.table("north")["life"].tolist() == [1, 2, 3, 4]


def test_a_change_of_site_that_is_cut_at_any_write_shows_the_old_root_or_the_new(world, monkeypatch):
    def seen():
        survey = json.loads(world.box.device("survey"))
        return survey["site"], {key: status["release"] for key, status in survey["assets"].items()}

    def sync(folder):
        sync_folder(folder)
        if folder.is_relative_to(world.box.root):
            views.append(seen())

    views, sync_folder = [seen()], disk.sync_folder
    world.add("south", "gateway")
    world.release += 1
    monkeypatch.setattr(disk, "sync_folder", sync)
    world.deploy()
    old, new = views[0], views[-1]
    assert (old[1], new[1]) == ({"": 1}, {"north": 2, "south": 2})
    assert views == [old] * views.count(old) + [new] * views.count(new)
    assert views.count(old) > 8


def test_a_set_up_that_lost_power_is_cleared_away_by_the_next(world, monkeypatch):
    def switch(root, *given):
        switch_of(root, *given)
        cuts.append(world.box.back_up())

    cuts, switch_of = [], Root.switch
    world.add("south", "gateway")
    with monkeypatch.context() as patch:
        patch.setattr(Root, "switch", switch)
        world.deploy()
    world.box.replace(cuts[0])
    world.hours(50)
    assert (world.box.status("north")["healthy"], Root(world.box.root).has_many) == (True, False)
    assert {outcome.status for outcome in world.again().values()} == {"installed"}
    assert world.box.status("north")["life_used"] == 4


def test_a_canary_without_readings_stops_the_rollout(world):
    world.add("south", "other")
    world.deploy()
    world.keys["north"], world.box.is_blind = "canary = true", True
    world.hours(50, 50, 50)
    world.release += 1
    north, south = world.deploy().values()
    assert (north.status, south.status) == ("rolled back", "waiting")
    assert "no reading of oil" in north.message


def test_sticks_fill_each_others_holes_in_any_order(world):
    earlier = world.box.stick()
    world.hours(50, 50, 50)
    assert (
        "5 messages are still missing"
        in world.collect(world.box.stick("--after", 5, "--packed"))["north"].message
    )
    assert world.collect(earlier)["north"].missing == 0
    assert sorted(world.table("north")["life"]) == [1, 2, 3, 4, 5, 6]


def test_a_release_that_was_rolled_back_on_the_gateway_is_neither_advised_nor_put_back(world, monkeypatch):
    world.release += 1
    world.deploy()
    world.box.device("rollback")
    world.collect()
    monkeypatch.setattr("edgethermo.fleet.build.folder.AssetFolder.record", lambda _: {"release": 2})
    findings = str(review(world.fleet).assets["north"]["findings"])
    assert ("Release 2 was rolled back" in findings, "edgethermo deploy" in findings) == (True, False)
    assert (world.again()["north"].status, Root(world.box.root).slots().current.release) == ("rolled back", 1)
    assert world.again(assets=["north"])["north"].status == "installed"


def test_a_gateway_that_moves_to_another_asset_still_gives_the_first_its_messages(world):
    world.collect()
    world.hours(50)
    del world.box.assets["north"]
    world.add("south", "gateway")
    world.build()
    world.fleet.write_text(world.fleet.read_text() + "[assets.north]")
    assert world.again(allow_other_asset=True)["south"].status == "installed"
    world.hours(50)
    assert world.collect()["south"].missing == 0
    assert [world.table(name)["life"].tolist() for name in ("north", "south")] == [[1, 2, 3, 4], [1]]


def test_a_sensor_that_was_dead_before_does_not_hold_its_gateway_back(world):
    world.add("south", "gateway")
    world.deploy()
    world.box.dead.add("south")
    world.hours(50, 50, 50, 50)
    world.release += 1
    north, south = world.deploy().values()
    assert (north.status, south.status, "no reading of oil" in south.message) == ("installed", "failed", True)
    assert world.box.status("south")["running_release"] == 2
