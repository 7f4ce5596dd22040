"""The state folder under damage, on a full disk, and over the years."""

import io
import json
import math
import os
import random
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress

import pandas as pd
import pytest

from edgethermo.fleet.collect.collected import Collected
from edgethermo.fleet.collect.messages import Batch, from_lines, from_packed
from edgethermo_runtime.agent.status import Status
from edgethermo_runtime.agent.storage import record, transfer
from tests.runtime.agent.gateway import DAY, Gateway
from tests.runtime.agent.peers import Agent, until
from tests.runtime.agent.sites import mqtt, relay

OILS = [50, 90, 93, 72, 75, 78, 54, 91, 92, 70, 71]


def test_each_flipped_bit_and_cut_file_is_made_good_or_reported_and_never_changes_life_used(
    factory, tmp_path, monkeypatch
):
    # No power is cut here, and syncing would take most of the time.
    for sync in "fsync", "fdatasync":
        monkeypatch.setattr(os, sync, lambda descriptor: None)
    gateway, chance = Gateway(tmp_path, factory.release()), random.Random(0)
    gateway.hours(*OILS[:4])
    gateway.kill()
    gateway.start()
    gateway.hours(*OILS[4:])
    gateway.kill()
    whole, now = shutil.copytree(gateway.state, tmp_path / "whole"), gateway.now
    files = sorted(path.relative_to(whole) for path in whole.rglob("*") if path.is_file())
    files = [name for name in files if name.name != record.RESERVE]

    def go_on(name=None, content=None):
        shutil.rmtree(gateway.state)
        shutil.copytree(whole, gateway.state)
        if name:
            (gateway.state / name).write_bytes(content)
        gateway.now = now
        gateway.start()
        gateway.hours(75)
        said = [entry.body | {"epoch": ""} for entry in record.Record(gateway.state / "record").entries(0)]
        list(gateway.store.record.entries(0))
        gateway.kill()
        return said

    right, reported = go_on(), 0
    for _ in range(300):
        content = (whole / (name := chance.choice(files))).read_bytes()
        at = chance.randrange(len(content.rstrip(b"\0")))
        flipped = content[:at] + bytes([content[at] ^ 1 << chance.randrange(8)]) + content[at + 1 :]
        between_commits = content[: max(0, content.rfind(b"\x1f\x8b\x08", 0, at))]
        said = go_on(name, chance.choice([flipped, flipped, content[:at], between_commits]))
        assert said == right or gateway.store.damaged, name
        assert [body for body in said if body not in right and "outputs" not in body] == []
        assert (said[-1]["sequence"], said[-1]["outputs"]["life"]) == (right[-1]["sequence"], 12)
        assert said[-1]["alarms"]["alarm_hot"]
        reported += bool(gateway.store.damaged)
    assert reported > 150


def test_the_record_keeps_under_its_cap_and_keeps_the_alarms_of_what_it_sheds(factory, tmp_path):
    gateway = Gateway(tmp_path, factory.release(), "zone = 'UTC'\nrecord.megabytes = 0.1")
    backlog = gateway.hub.backlog("sink", 10**6)
    for oil in [90, 90, *[50] * 400]:
        gateway.hours(oil)
        backlog.take(0)
    assert sum(path.stat().st_blocks * 512 for path in (gateway.state / "record").iterdir()) < 0.11 * 2**20
    kept = record.Record(gateway.state / "record")
    results = [entry for entry in kept.entries(0) if entry.kind == "result"]
    assert gateway.hub.health()["shed"] == backlog.dropped == 402 - len(results) > 100
    assert [entry.body["active"] for entry in backlog.take(10) if entry.body.get("alarm") == "alarm_hot"] == [
        False,
        True,
        False,
    ]
    assert len(list(transfer.lines(kept, {results[0].body["origin"]: results[-50].body["sequence"]}))) == 49


def test_old_files_go_after_their_days_and_a_wrong_clock_cannot_wipe_the_record(
    factory, tmp_path, monkeypatch
):
    monkeypatch.setattr(record, "LOG_BYTES", 3000)
    gateway = Gateway(tmp_path, factory.release())
    gateway.hours(*[50] * 100)
    files = sorted((gateway.state / "record").glob("0*"))
    for path, days in zip(files, [401, 399], strict=False):
        os.utime(path, (time.time() - days * DAY,) * 2)
    gateway.hours(*[50] * 20)
    assert [path.exists() for path in files[:2]] == [False, True]
    assert gateway.hub.health()["shed"] == 0
    for path in (files := sorted((gateway.state / "record").glob("*.pack"))):
        os.utime(path, (0, 0))
    gateway.hours(*[50] * 8)
    assert sum(path.exists() for path in files) > len(files) / 2


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(folder):
    """Gives a function that takes whatever room has been made since."""

    def fill():
        with (folder / "filler").open("ab", buffering=0) as file, suppress(OSError):
            while True:
                file.write(bytes(4096))

    fill()
    yield fill
    (folder / "filler").unlink()


def test_on_a_full_disk_ticks_go_on_through_a_restart_and_the_record_recovers(factory, small_disk):
    gateway = Gateway(small_disk, factory.release())
    gateway.hours(*[50] * 200)
    files = len(gateway.store.record.firsts)
    with filled(small_disk) as fill:
        for oil in [50] * 40 + [90, 90]:
            gateway.hours(oil)
            fill()
        assert "No space left" in gateway.hub.problems(gateway.asset)[0]
        assert len(gateway.store.record.firsts) >= files - 1 > 1
        sequence = gateway.asset.progress.sequence
        gateway.kill()
        gateway.start()
        gateway.hours(70)
        assert (gateway.present.outputs["life"], gateway.present.alarms["alarm_hot"]) == (243, True)
        assert gateway.hub.health()["unsaved"] + gateway.hub.health()["shed"] > 0
    gateway.hours(70, 70, 70, 70)
    assert (gateway.hub.problems(gateway.asset), gateway.hub.health()["unsaved"]) == ([], 0)
    kept = record.Record(gateway.state / "record").entries(0)
    assert [entry.body["sequence"] for entry in kept][-5:] == list(range(sequence + 1, sequence + 6))


def test_an_alarm_event_outlasts_a_full_disk_while_a_backup_holds_its_file(factory, small_disk):
    gateway = Gateway(small_disk, factory.release())
    gateway.hours(90, 90, 90)
    (only,) = (gateway.state / "record").glob("*.gz")
    with only.open("rb"), filled(small_disk) as fill:
        while only.exists():
            gateway.hours(90)
            fill()
        gateway.kill()
    events = [entry.body for entry in record.Record(gateway.state / "record").entries(0)]
    assert [event["active"] for event in events if event.get("alarm") == "alarm_hot"] == [False, True]


def test_packed_results_read_back_exactly_on_the_device_and_in_parquet(factory, tmp_path, monkeypatch):
    monkeypatch.setattr(record, "LOG_BYTES", 20_000)
    release = factory.release(period_s=0.25, explained=True)
    gateway, chance, said = Gateway(tmp_path, release, "zone = 'America/St_Johns'"), random.Random(0), []
    for _ in range(100):
        gateway.read(chance.choice([math.nan, -9999, 0, 1e-9, 1e20, 91, 92.5, chance.gauss(70, 20)]))
        gateway.wait(0.25)
        said += gateway.store.record.entries(len(said) + 1)
    assert len(list((gateway.state / "record").glob("*.pack"))) > 1
    kept = record.Record(gateway.state / "record")
    assert json.loads(json.dumps(list(kept.entries(0)))) == json.loads(json.dumps(said))
    after, survey = {said[0].body["origin"]: 7}, {}
    packed = from_packed(io.BytesIO(b"Welcome\n" + b"".join(transfer.packed(kept, after, survey))))
    Collected(tmp_path / "packed").add([part for part in packed if isinstance(part, Batch)])
    Collected(tmp_path / "lines").add([*from_lines(io.BytesIO(b"".join(transfer.lines(kept, after))))])
    for name in "samples", "results", "alarms":
        ours, theirs = (Collected(tmp_path / way).table(name) for way in ("packed", "lines"))
        pd.testing.assert_frame_equal(ours, theirs, check_like=True, check_exact=True)


def test_an_alarm_reaches_the_broker_from_a_full_disk(root, small_disk, broker, room, device):
    root.state.symlink_to(small_disk)
    with filled(small_disk), Agent(root, mqtt(broker) + relay(device)) as agent:
        device.registers[0] = 900
        until(lambda: any(alarm["active"] for alarm in room.on("alarm/alarm_hot")))
        beat = room.next("heartbeat")
        assert beat["unsaved"] > 0
        assert "No space left" in beat["problems"][0]
        assert agent.stop() == 0
    with Agent(root, mqtt(broker) + relay(device)):
        until(lambda: Status(root.state).of(root)["healthy"])
