"""Kills a live agent amid broker outages and Modbus time-outs, and checks what it published.

python -m benchmarks.agent_kills [KILLS]
"""

import random
import shutil
import sys
import tempfile
import time
from bisect import bisect_right
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from tests.runtime.agent.models import Factory
from tests.runtime.agent.peers import Agent, ControlRoom, Mosquitto, TcpDevice

PERIOD_S = 0.1
FRESH_S = 1.2
"""How far back a result's reading may lie: a period and a time-out, and room for a busy machine."""
SITE = """
zone = "UTC"
checkpoint_s = 0.5
mqtt = {{ host = "127.0.0.1", port = {broker}, topic = "plant", heartbeat_s = 0.1 }}
modbus.relay = {{ host = "127.0.0.1", port = {device}, poll_s = 0.03, timeout_s = 0.2 }}
channels.oil = {{ modbus = "relay", register = 0, type = "int16" }}
"""


def run(factory, mosquitto, folder, kills):
    root, chance = factory.root(folder / "root", factory.release(period_s=PERIOD_S)), random.Random(0)
    with (
        Mosquitto(mosquitto, folder) as broker,
        ControlRoom(broker.port) as room,
        TcpDevice({0: 90}) as device,
        Agent(root, SITE.format(broker=broker.port, device=device.port)) as agent,
    ):
        room.next("result", lambda result: result["alarms"]["alarm_hot"])
        for kill in range(kills):
            broker_away, device_silent, early = kill % 3 == 1, kill % 4 == 2, kill % 5 == 3
            if not early:
                room.next("heartbeat")
            if broker_away:
                broker.stop()
            device.registers[0], device.silent = chance.choice([50, 70, 90, 90]), device_silent
            time.sleep(chance.uniform(0, 0.6) + device_silent * (FRESH_S + 0.3))
            agent.kill()
            device.silent = False
            agent.start()
            if broker_away:
                broker.start()
        end = time.time()
        room.next("result", lambda result: _seconds(result["time"]) > end)
    return {"kills": kills} | _check(room, device.answered)


def _check(room, answered):
    numbered = {}
    for topic, body in room.heard:
        if topic.startswith(("result", "alarm/")):
            assert numbered.setdefault(body["sequence"], body) == body, "one number, two messages"
    assert sorted(numbered) == list(range(1, len(numbered) + 1)), "a message is lost"
    messages = [numbered[number] for number in sorted(numbered)]
    results = [message for message in messages if "status" in message]

    assert all(_seconds(a["time"]) < _seconds(b["time"]) for a, b in pairwise(results)), "a tick came twice"
    life, alarms = 0, {}
    for message in messages:
        if "alarm" in message:
            alarms[message["alarm"]] = message["active"]
            continue
        assert message["alarms"] == alarms, "an alarm changed without a message"
        life += message["status"] != "invalid"
        assert message["outputs"]["life"] == life, "life used went wrong"
    for before, after in pairwise(results):
        if before["alarms"]["alarm_hot"] and not after["alarms"]["alarm_hot"]:
            assert (after["outputs"]["oil_now"] or 60) < 60, "an alarm cleared while the oil was hot"

    good = [body for body in results + room.on("heartbeat") if body["status"] == "good"]
    for body in good:
        tick = _seconds(body["time"])
        assert tick - answered[bisect_right(answered, tick) - 1] < FRESH_S, "good without a fresh reading"
        assert _seconds(body.get("sent", body["time"])) - tick < 1.5 * PERIOD_S + 1.01, (
            "a stale heartbeat is good"
        )
    return {
        "ticks": len(results),
        "good": sum(result["status"] == "good" for result in results),
        "alarms": sum(bool(message.get("active")) for message in messages),
        "repeats": len([topic for topic, _ in room.heard if topic.startswith(("result", "alarm/"))])
        - len(messages),
    }


def _seconds(stamp):
    return datetime.fromisoformat(stamp).timestamp()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        mosquitto = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
        counts = run(Factory(Path(name)), mosquitto, Path(name), int(sys.argv[1]) if sys.argv[1:] else 100)
    print(
        "{kills} kills, {ticks} ticks ({good} good), {alarms} alarms raised, {repeats} messages sent twice. "
        "No message was lost, life used is exact, and no stale value was good.".format(**counts)
    )
