"""`edgethermo-device serve` as a process, between real peers."""

import csv
import gzip
import json
import math
import os
import signal
import socket
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from benchmarks import agent_kills, agent_memory
from tests.runtime.agent.peers import (
    Agent,
    ControlRoom,
    Mosquitto,
    free_port,
    mbpoll,
    scrape,
    until,
)
from tests.runtime.agent.sites import PERIOD_S, is_good, mqtt, relay


def test_a_register_becomes_an_alarm_on_every_outlet(root, broker, room, device, installed):
    poll, registers, metrics = installed("mbpoll"), free_port(), free_port()
    site = mqtt(broker) + relay(device) + f"[registers]\nport = {registers}\n[metrics]\nport = {metrics}"
    with Agent(root, site) as agent:
        assert room.next("result", is_good)["outputs"]["oil_now"] == 55.5
        with (root.state / "points.csv").open() as file:
            address = {row["name"]: row["address"] for row in csv.DictReader(file)}
        until(lambda: mbpoll(poll, registers, address["oil_now"], "3:float") == [55.5])
        assert mbpoll(poll, registers, address["release"], "4:int") == [1]

        write = [poll, "-0", "-o", "10", "-p", str(registers), "-r", address["alarm_hot"], "127.0.0.1", "1"]
        assert subprocess.run(write, capture_output=True).returncode != 0

        device.registers[0] = 0x8000
        lost = room.next("heartbeat", lambda beat: beat["alarms"]["alarm_sensor"])
        assert (lost["status"], lost["outputs"]["oil_now"], lost["alarms"]["alarm_hot"]) == (
            "invalid",
            None,
            False,
        )
        assert math.isnan(mbpoll(poll, registers, address["oil_now"], "3:float")[0])

        device.registers[0] = 900
        until(lambda: any(alarm["active"] for alarm in room.on("alarm/alarm_hot")))
        assert mbpoll(poll, registers, address["alarm_hot"], "3") == [1]
        figures = scrape(metrics)
        assert figures['edgethermo_alarm{name="alarm_hot"}'] == 1
        assert figures['edgethermo_readings_total{outcome="missing"}'] > 0
        assert (
            figures["edgethermo_step_seconds_count"]
            == figures['edgethermo_step_seconds_bucket{le="+Inf"}']
            > 0
        )

        assert agent.stop() == 0
    until(lambda: room.on("online") == [True, False])
    with ControlRoom(broker.port, "latecomer") as late:
        until(lambda: len(late.heard) == 3)
    assert late.on("alarm/alarm_hot")[0]["active"]
    assert {function for function, *_ in device.requests} == {3}


def test_a_retained_reading_never_counts(root, broker, room):
    room.send("in", 99, retain=True).wait_for_publish()
    with Agent(root, mqtt(broker) + "[channels.oil]\ntopic = 'in'") as agent:
        agent.says("Connected")
        room.next("result")
        room.send("in", 50)
        until(lambda: any(result["outputs"]["oil_now"] for result in room.on("result")))
    assert {result["outputs"]["oil_now"] for result in room.on("result")} <= {None, 50}


def test_an_alarm_raised_while_the_broker_is_away_arrives_after_a_kill(root, broker, room, device):
    with Agent(root, mqtt(broker) + relay(device)) as agent:
        room.next("result", is_good)
        broker.stop()
        device.registers[0] = 900
        agent.says("alarm_hot is raised")
        device.registers[0] = 500
        agent.says("alarm_hot is cleared")
        agent.kill()
        back = datetime.now(UTC)
        broker.start()
        agent.start()
        room.next("result", lambda result: datetime.fromisoformat(result["time"]) > back)
    raised = [alarm["time"] for alarm in room.on("alarm/alarm_hot") if alarm["active"]]
    assert f"alarm_hot is raised at {raised[0]}" in agent.log
    numbers = {body["sequence"] for topic, body in room.heard if topic.startswith(("result", "alarm"))}
    assert numbers == set(range(1, max(numbers) + 1))


def test_upgrades_and_rollbacks_lose_no_tick(root, factory, broker, room, device):
    second = factory.release(2, PERIOD_S, window=6)
    misfit = factory.release(4, PERIOD_S, channels=("oil", "load"))
    with Agent(root, mqtt(broker) + relay(device)) as agent:
        room.next("result", is_good)
        root.install(second)
        room.next("result", lambda result: result["release"] == 2)
        root.rollback()
        room.next("result", lambda result: result["release"] == 1)
        root.install(misfit)
        agent.says("Rolled back to release 1")
        room.next("result")
    assert root.slots().current.release == 1
    assert 'channels."load" is missing' in agent.log
    results = room.on("result")
    first = datetime.fromisoformat(results[0]["time"])
    times = [datetime.fromisoformat(result["time"]) for result in results]
    assert times == [first + timedelta(seconds=PERIOD_S * tick) for tick in range(len(results))]
    assert results[-1]["outputs"]["life"] == sum(result["status"] != "invalid" for result in results)


def test_a_damaged_release_is_rolled_back_at_start_and_history_is_taken_up(root, factory, device):
    root.install(factory.release(2, PERIOD_S, window=6))
    (root.releases / root.slots().current.file).write_bytes(b"worn flash")
    root.state.mkdir(exist_ok=True)
    root.history.write_text(f"time,oil\n{datetime.now(UTC):%F %T},50\n")
    with Agent(root, "zone = 'UTC'\n" + relay(device)) as agent:
        agent.says("Primed the model with 1 ticks")
        assert agent.stop() == 0
    assert (root.slots().current.release, root.history.exists()) == (1, False)


def test_stopping_the_service_while_it_tests_a_release_rolls_nothing_back(root, factory, device):
    with Agent(root, "zone = 'UTC'\n" + relay(device)) as agent:
        agent.says("Running release 1")
        root.install(factory.release(2, PERIOD_S, window=6))
        threads = Path(f"/proc/{agent.process.pid}/task")
        child = int(until(lambda: "".join(path.read_text() for path in threads.glob("*/children"))))
        # As systemd does: the main process, and then the rest.
        agent.process.terminate()
        os.kill(child, signal.SIGTERM)
        assert agent.process.wait(60) == 0
    assert root.slots().current.release == 2


def test_a_mistake_in_the_site_file_stops_the_agent_and_rolls_nothing_back(root, factory, device):
    root.install(factory.release(2, PERIOD_S, window=6))
    with Agent(root, "zone = 'UTC'\nsettings.limt = 70\n" + relay(device)) as agent:
        assert agent.process.wait(60) == 2
    assert "settings.limt" in agent.log
    assert root.slots().current.release == 2


def test_a_hang_up_rereads_the_site_and_keeps_the_old_one_if_the_new_is_wrong(root, broker, room, device):
    site, path = mqtt(broker) + relay(device), root.folder / "site.toml"
    with Agent(root, site) as agent:
        room.next("result", is_good)
        taken = f"[metrics]\nport = {device.port}"
        for count, wrong in enumerate(["[settings]\nlimt = 1", "not toml", taken], 1):
            path.write_text(site + wrong)
            agent.process.send_signal(signal.SIGHUP)
            agent.says("The site stays as it was", count)
        assert not room.next("result", is_good)["alarms"]["alarm_hot"]
        device.registers[0] = 700
        path.write_text(site + "[settings]\nlimit = 65")
        agent.process.send_signal(signal.SIGHUP)
        last = room.next("result", lambda result: result["alarms"]["alarm_hot"])
    results = {
        result["sequence"]: result for result in room.on("result") if result["sequence"] <= last["sequence"]
    }
    assert last["outputs"]["life"] == sum(result["status"] != "invalid" for result in results.values())


def test_the_watchdog_is_fed_only_while_the_loop_runs(root, device, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name := f"\0edgethermo-test-{os.getpid()}")
        manager.settimeout(60)
        with Agent(root, "zone = 'UTC'\n" + relay(device), {"NOTIFY_SOCKET": "@" + name[1:]}) as agent:
            until(lambda: manager.recv(100) == b"READY=1")
            assert manager.recv(100) == b"WATCHDOG=1"
            # A request that never ends holds the loop, while the connections' threads go on.
            os.mkfifo(root.history)
            manager.settimeout(2.5)
            with pytest.raises(TimeoutError):
                [manager.recv(100) for _ in range(5)]
            assert agent.process.poll() is None


def test_other_processes_see_the_status_and_the_record_and_set_life_used(factory, device, cli, tmp_path):
    root = factory.root(tmp_path / "root", factory.release(period_s=PERIOD_S, explained=True, asset="T1"))

    def ask(*arguments):
        return cli("--root", root.folder, *arguments, program="edgethermo-device").stdout

    device.registers[0] = 900
    with Agent(root, "zone = 'UTC'\n" + relay(device)) as agent:
        agent.says("alarm_hot is raised")
        assert ask("life-used", 5000, "--reason", "oil test") == "Life used is now 5000 h.\n"
        status = json.loads(ask("status", "--json"))
        lines = [json.loads(line) for line in ask("record").splitlines()]
        later = [json.loads(line) for line in ask("record", "--after", 4).splitlines()]
    assert (status["healthy"], status["running_release"], status["asset"]) == (True, 1, "T1")
    assert [(a["alarm"], a["cause"], a["value"]) for a in status["alarms"]] == [
        ("alarm_hot", "oil: above its limit", 90)
    ]
    assert 5000 <= status["life_used"] < 5500
    assert "The cause is 'oil: above its limit'. The value is 90.0." in agent.log
    assert "Life used is set to 5000 h" in agent.log
    assert [line["sequence"] for line in lines] == list(range(1, len(lines) + 1))
    assert later[: len(lines) - 4] == lines[4:]
    assert [line["reason"] for line in lines if line["kind"] == "life_used"] == ["oil test"]
    assert {
        "oil": 90,
    } in [line.get("samples") for line in lines]
    assert {(line["asset"], line["origin"]) for line in lines} == {("T1", status["origin"])}

    assert "The agent is not running" in ask("status")
    assert not json.loads(ask("status", "--json"))["healthy"]
    ask("record", "--folder", tmp_path / "stick")
    (copy,) = (tmp_path / "stick").iterdir()
    assert gzip.decompress(copy.read_bytes()).decode() == ask("record")


def test_tls_checks_the_broker_and_no_password_is_logged(root, installed, tmp_path, device, cli):
    for name in "broker", "stranger":
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test"
        files = f"-addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
        command = [installed("openssl"), *request.split(), *files.split()]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    subprocess.run(
        [installed("mosquitto_passwd"), "-c", "-b", tmp_path / "users", "me", "hunter2"], check=True
    )
    (root.folder / "right").write_text("hunter2\n")
    (root.folder / "wrong").write_text("hunter3\n")
    options = (
        f"certfile {tmp_path}/broker.pem\nkeyfile {tmp_path}/broker.key\npassword_file {tmp_path}/users\n"
        f"require_certificate true\ncafile {tmp_path}/stranger.pem"
    )

    def site(authority="broker", password="right"):
        keys = f"ca_file = '../{authority}.pem'\nusername = 'me'\npassword_file = '{password}'\n"
        return mqtt(broker, keys + "cert_file = '../stranger.pem'\nkey_file = '../stranger.key'") + relay(
            device
        )

    with Mosquitto(installed("mosquitto"), tmp_path, options) as broker:
        with Agent(root, site()) as agent:
            agent.says("Connected to the broker")
        for text, refusal in [
            (site(authority="stranger"), "certificate verify failed"),
            (site().replace("127.0.0.1", "localhost", 1), "Hostname mismatch"),
            (site(password="wrong"), "refused the connection"),
        ]:
            (root.folder / "site.toml").write_text(text)
            printed = cli("probe", root.folder / "site.toml", program="edgethermo-device", status=1)
            assert refusal in printed.stderr
            assert "hunter" not in printed.stderr + printed.stdout + agent.log


def test_no_alarm_is_lost_and_nothing_stale_is_good_through_kills_and_outages(factory, installed, tmp_path):
    assert agent_kills.run(factory, installed("mosquitto"), tmp_path, kills=4)["alarms"] > 0


def test_memory_stays_small(factory, installed, tmp_path):
    assert max(agent_memory.run(factory, installed("mosquitto"), tmp_path, steps=3000)) < 40


def test_a_replay_is_kept_off_the_topic_of_the_live_alarms(root, broker):
    site = mqtt(broker) + "[channels.oil]\ntopic = 'in'\nfield = 'oil'\ntime_field = 'time'"
    with Agent(root, site) as live:
        live.says("Connected")
    with Agent(root, f"replay = true\n{site}") as replay:
        assert replay.process.wait(60) == 2
        assert "Give it another topic" in replay.log
    with Agent(root, f"replay = true\n{site}".replace("plant", "rehearsal")) as replay:
        replay.says("Connected")
