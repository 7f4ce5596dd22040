"""Deploy, collect, review and retrain, with a real sshd and real agents. The tests follow one story."""

import json
import re
import shutil
import sys
from types import SimpleNamespace

import pandas as pd
import pytest

from edgethermo import build_fleet, collect, deploy_fleet, export, review, run
from edgethermo.fleet.deploy import rollout
from edgethermo.fleet.gateways.gateway import Gateway
from edgethermo.simulation import transformer
from edgethermo_runtime.bundle import Bundle
from tests.fleet.gateways import Gateways, site

CHANNELS = ["load", "ambient", "top_oil"]
MODEL = """
history = "history.csv"
predict = "top_oil"
load = "load"
ambient = "ambient"
virtual = true
model = "linear"
patience = "3s"
"""
OTHERS = '[assets.off]\n[assets."south"]\nsite = "many.toml"\n'
BUILT, FAULT, SENT = 30 * 24, 42 * 24, 46 * 24


def statuses(done):
    return {outcome.asset: outcome.status for outcome in done.outcomes}


def release(story, name, number):
    """A later release of north's model for any asset, without the cost of training."""
    bundles = story.folder / "fleet-bundles"
    (bundles / name).mkdir(exist_ok=True)
    path, key = bundles / name / f"{name}.etb", story.folder / "key"
    export(bundles / "north/model", path, sign=key, asset=name, release=number)


@pytest.fixture(scope="module")
def story(tmp_path_factory, installed):
    """North has a root of its own, south is in a root of many, and off is down. North's cooling fails."""
    folder, rows = tmp_path_factory.mktemp("cycle"), transformer.history(50, 0, FAULT / 24, dropouts=False)
    # The first export reads high, so a later model has something to gain.
    rows[:BUILT].assign(top_oil=rows["top_oil"] + 1.5).to_csv(folder / "history.csv", index=False)
    (folder / "site.toml").write_text(site(CHANNELS))
    (folder / "many.toml").write_text(site(CHANNELS, "assets.south."))
    with Gateways(folder, installed) as gateways, pytest.MonkeyPatch.context() as patch:
        patch.setattr(rollout, "POLL_S", 0.2)
        fleet, north = folder / "fleet.toml", folder / "north.toml"
        text = f"{gateways.fleet}{MODEL}[assets.north]\ncanary = true\n"
        north.write_text(f'output = "fleet-bundles"\ncollected = "fleet-collected"{text}')
        fleet.write_text(text + OTHERS)
        build_fleet(north, workers=1).require()
        story = SimpleNamespace(folder=folder, fleet=fleet, north=north, gateways=gateways, rows=rows)
        release(story, "south", 1)
        shutil.copytree(folder / "fleet-bundles/south", folder / "fleet-bundles/off")
        (folder / "fleet-bundles/off/south.etb").rename(folder / "fleet-bundles/off/off.etb")
        story.first = deploy_fleet(fleet)
        assert statuses(story.first) == {"north": "installed", "off": "unreachable", "south": "installed"}, (
            story.first
        )
        for name, end in (("north", SENT), ("south", BUILT + 10)):
            gateways.start(name)
            gateways.send(name, rows[BUILT:end])
        yield story


@pytest.fixture(scope="module")
def collected(story):
    """After one transfer that is cut in the middle of a table, and a whole one."""
    script = Gateway.script

    def cut(device, verb, *options):
        return script(device, verb, *options) + " | head -c 3000; kill -9 $PPID" * (verb == "record")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Gateway, "script", cut)
        assert statuses(collect(story.north)) == {"north": "unreachable"}
    assert len(pd.read_parquet(story.folder / "fleet-collected/north/alarms")) > 0
    assert len(pd.read_parquet(story.folder / "fleet-collected/north/samples")) < SENT - BUILT
    assert statuses(collect(story.fleet)) == {
        "north": "collected",
        "off": "unreachable",
        "south": "collected",
    }
    return story.folder / "fleet-collected"


def test_each_gateway_gets_its_own_bundle_and_site(story):
    assert Bundle(story.folder / "fleet-bundles/north/north.etb").manifest.asset == "north"
    assert [story.gateways.status(name)["asset"] for name in ("north", "south")] == ["north", "south"]
    assert '"out/south"' in (story.folder / "roots/south/site.toml").read_text()
    assert (story.folder / "roots/south/assets/south").is_dir()
    assert statuses(deploy_fleet(story.north)) == {"north": "current"}


def test_a_cut_transfer_loses_and_doubles_nothing(story, collected):
    samples, results, alarms = (
        pd.read_parquet(collected / "north" / n) for n in ("samples", "results", "alarms")
    )
    sent = story.rows[BUILT:SENT]
    assert samples["time"].dt.tz_localize(None).tolist() == sent["time"].tolist()
    assert samples[CHANNELS].to_numpy() == pytest.approx(sent[CHANNELS].to_numpy(), abs=1e-3)
    last = story.gateways.status("north")["sequence"]
    assert sorted([*results["sequence"], *alarms["sequence"]]) == list(range(1, last + 1))
    assert len(pd.read_parquet(collected / "south/results")) == 10


def test_a_usb_stick_gives_the_same_and_can_be_read_twice(story, collected, cli, tmp_path):
    cli(
        "--root",
        story.folder / "roots/north",
        "record",
        "--replay",
        "--folder",
        tmp_path,
        program="edgethermo-device",
    )
    fleet = tmp_path / "fleet.toml"
    fleet.write_text('assets = ["north"]')
    collect(fleet, folder=tmp_path).require()
    assert collect(fleet, folder=tmp_path).outcomes[0].message.startswith("0 results")
    for table in ("samples", "results", "alarms"):
        ours, theirs = (
            pd.read_parquet(at / "north" / table) for at in (tmp_path / "fleet-collected", collected)
        )
        pd.testing.assert_frame_equal(ours, theirs, check_like=True)


def test_a_stick_without_messages_says_so(story, cli, tmp_path):
    cli("--root", story.folder / "roots/south", "record", "--folder", tmp_path, program="edgethermo-device")
    assert "It holds no messages." in str(collect(story.fleet, folder=tmp_path))


def test_the_review_puts_the_alarm_first_with_its_cause_and_the_field_error(story, collected):
    assets = review(story.fleet).assets
    north, scores = assets["north"], assets["north"]["field"]["top_oil_estimate"]
    assert list(assets) == ["north", "off", "south"]
    assert "top_oil: above its estimate" in north["why"]
    assert "refused" in assets["off"]["why"]
    assert north["release"] == north["built_release"]
    results = pd.read_parquet(collected / "north/results")
    error = (results["top_oil_estimate"] - story.rows["top_oil"][BUILT:SENT].to_numpy()).abs().mean()
    assert scores["mae"] == pytest.approx(error, abs=1e-3)
    assert scores["mae"] > 2 * scores["training_mae"]


def test_retraining_leaves_out_the_fault_and_takes_only_a_better_model(story, collected):
    folder, rows = story.folder / "fleet-bundles/north", story.rows[:SENT]

    def errors():
        return (run(folder / "north.etb", rows)["top_oil_estimate"] - rows["top_oil"]).abs()

    old = errors()
    rows[:BUILT].to_csv(story.folder / "history.csv", index=False)
    (outcome,) = build_fleet(story.north, workers=1).outcomes
    assert outcome.status == "built"
    (fault,) = json.loads((folder / "asset.json").read_text())["normal"]["faults"]
    first, last = rows["time"].searchsorted(pd.to_datetime(fault, unit="s"))
    assert (FAULT - 24 <= first <= FAULT, last) == (True, SENT - 1)
    figures = re.search(r"on (\d+) recent rows: \w+ (\S+) against (\S+)\. (\d+) rows in", outcome.verdict)
    count, ours, theirs, left_out = map(float, figures.groups())
    new, trial = errors(), slice(first - int(count), first)
    assert (ours, theirs) == pytest.approx((new[trial].mean(), old[trial].mean()), abs=0.01)
    assert (ours < 0.7, theirs > 1.2, left_out) == (True, True, SENT - first)
    assert new[FAULT + 12 :].mean() > 5, "it has not learnt the fault"
    assert build_fleet(story.north).outcomes[0].status == "unchanged"

    taken = (folder / "north.etb").read_bytes()
    story.north.write_text(f"{story.north.read_text()}repaired = {rows['time'][SENT - 48].date()}\n")
    (outcome,) = build_fleet(story.north, workers=1).outcomes
    assert (outcome.status, "a new model needs 168" in outcome.verdict) == ("kept", True)
    assert (folder / "north.etb").read_bytes() == taken


def test_an_unhealthy_canary_is_rolled_back_and_stops_the_rest_until_it_is_mended(story, cli):
    gateways, number = story.gateways, 2**40
    earlier = gateways.status("north")["release"]
    for name in ("north", "south"):
        release(story, name, number)
    gateways.agents["north"].stop()
    assert statuses(deploy_fleet(story.fleet)) == {
        "north": "rolled back",
        "off": "unreachable",
        "south": "waiting",
    }
    assert [gateways.status(name)["release"] for name in ("north", "south")] == [earlier, 1]

    gateways.agents["north"].start()
    story.fleet.write_text(story.fleet.read_text().replace('"3s"', '"1min"'))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rollout.Rollout, "_await", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            deploy_fleet(story.fleet, assets=["south"])
    installed = (story.folder / "roots/south/assets/south/slots.json").read_text()
    done = json.loads(cli("deploy", story.fleet, "--json", status=1).stdout)
    assert [outcome["status"] for outcome in done] == ["installed", "unreachable", "installed"]
    assert (story.folder / "roots/south/assets/south/slots.json").read_text() == installed, "it only waited"
    assert [gateways.status(name)["running_release"] for name in ("north", "south")] == [number, number]
