import os
import re
import socket
import struct
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from edgethermo_runtime.root import Root
from tests.runtime.agent.gateway import HOUR, Gateway
from tests.runtime.agent.peers import Agent, Master, crowd, free_port, until
from tests.runtime.agent.sites import PERIOD_S, line, oil, relay

ASKED = "INTERROGATED_BY_STATION"
START, STARTED, STOP, STOPPED, TEST, TESTED = (bytes([code, 0, 0, 0]) for code in (7, 11, 19, 35, 67, 131))
INTERROGATION = bytes([0, 0, 0, 0, 100, 1, 6, 0, 1, 0, 0, 0, 0, 20])


def master_of(port, folder, *stations):
    return Master([sys.executable, Path(__file__).with_name("master.py"), port, *stations], folder)


class Frames:
    """A master written from the standard, for the steps that lib60870 takes by itself or never."""

    def __init__(self, port, host="127.0.0.1"):
        self.socket = socket.create_connection(("127.0.0.1", port), 60, (host, 0))
        self._stream = self.socket.makefile("rb")

    def ask(self, *frames, answers=1):
        self.socket.sendall(b"".join(bytes([0x68, len(frame)]) + frame for frame in frames))
        return [(head := self._stream.read(2)) and self._stream.read(head[1]) for _ in range(answers)]


def acknowledgement(count):
    return struct.pack("<HH", 1, 2 * count)


def test_values_their_quality_and_events_that_wait_through_restarts(root, device, tmp_path):
    port, device.registers[0] = free_port(), 523
    site = f"zone = '+08:00'\n[iec104]\nhost = '127.0.0.1'\nport = {port}\n" + relay(device)
    with Agent(root, site) as agent, master_of(port, tmp_path, 1) as master:
        assert master.hears(command=False) == {
            "command": False,
            "clock": False,
            "interrogation": True,
            "stranger": False,
        }
        assert "1,1002,oil_now,M_ME_NC_1,°C," in (root.state / "iec104.csv").read_text()
        assert master.hears(station=1, address=1002, cause=ASKED)["type"] == "M_ME_NC_1"
        with crowd(port, b"\x68\x0e"):
            device.registers[0] = 524
            until(
                lambda: any(abs(said["value"] - 52.4) < 1e-5 for said in master.heard(address=1002, flags=[]))
            )
        device.registers[0] = 0x8000
        master.hears(address=1002, value=0, flags=["Invalid"])
        master.hears(address=2, value=True, flags=[])

        master.kill()
        device.registers[0] = 900
        agent.says("alarm_hot is raised")
        device.registers[0] = 500
        agent.says("alarm_hot is cleared")
        agent.kill()
        agent.start()
        master.start()
        logged = [
            datetime.fromisoformat(stamp).timestamp()
            for stamp in re.findall(r"alarm_hot is \w+ at (\S+)\.\s", agent.log)
        ]
        for active, time in zip([True, False], logged, strict=True):
            master.hears(event=1, value=active, time=time)

        assert agent.stop() == 0
        device.registers[0] = 510
        agent.start()
        master.hears(address=1002, value=51, flags=[])

        # A request that never ends holds the agent's loop.
        os.mkfifo(root.history)
        before = len(master.heard(address=1002, flags=["Invalid", "NonTopical"]))
        until(lambda: len(master.heard(address=1002, flags=["Invalid", "NonTopical"])) > before)


def test_each_asset_is_a_station_with_the_same_fixed_points(factory, device, tmp_path):
    root, port = factory.root(tmp_path / "root"), free_port()
    for name in "T1", "T2":
        Root(root.folder, name).install(factory.release(1, PERIOD_S))
    device.registers[1] = 700
    site = f"zone = 'UTC'\n[iec104]\nport = {port}\npoints.oil_now = 40001\n" + line(device)
    site += "[assets]\nT1.common_address = 11\nT2.common_address = 12\n" + oil(0, "T1") + oil(1, "T2")
    with Agent(root, site), master_of(port, tmp_path, 11, 12) as master:
        master.hears(station=11, address=40001, value=55.5, flags=[])
        master.hears(station=12, address=40001, value=70, flags=[])


@pytest.mark.parametrize(
    ("zone", "month", "hour", "summer"), [("Europe/Berlin", 7, 5, 1), ("Europe/Dublin", 1, 3, 0)]
)
def test_each_named_master_gets_each_event_in_local_time(factory, tmp_path, zone, month, hour, summer):
    port, wall = free_port(), datetime(2024, month, 3, tzinfo=UTC).timestamp()
    site = f"zone = '{zone}'\n[iec104]\nport = {port}\nlocal_time = true\n"
    gateway = Gateway(tmp_path, factory.release(), site, wall)
    with gateway.serving("iec104"):
        gateway.hours(50, 90, 90)

    gateway.add_to_site("[iec104]", "masters = { main = '127.0.0.1', backup = ['127.0.0.2', '127.0.0.3'] }")
    with gateway.serving("iec104") as queued:
        assert queued() == 6
        with master_of(port, tmp_path, 1) as main:
            event = main.hears(event=1, value=True)
            until(lambda: queued() == 3)
    assert (event["time"], event["summer"]) == (wall + hour * HOUR, summer)

    gateway.hub.checkpoint(gateway.now)
    gateway.reboot(gateway.now.wall)
    with gateway.serving("iec104") as queued:
        assert queued() == 3
        assert Frames(port, "127.0.0.4").ask() == [b""]
        backup = Frames(port, "127.0.0.3")
        _, *events = backup.ask(START, answers=4)
        assert [(frame[4], frame[13]) for frame in events] == [(30, 0), (30, 0), (30, 1)]
        backup.ask(acknowledgement(3), answers=0)
        until(lambda: queued() == 0)


def test_the_link_keeps_the_site_s_window_and_the_rules_for_stopping(factory, tmp_path):
    port = free_port()
    site = f"zone = 'UTC'\n[iec104]\nport = {port}\nk = 2\nt1_s = 200\nt2_s = 100\nt3_s = 1000"
    with Gateway(tmp_path, factory.release(), site).serving("iec104"):
        assert Frames(port).ask(INTERROGATION) == [b""]
        master = Frames(port)
        assert master.ask(START) == [STARTED]
        assert sum(frame[0] % 2 == 0 for frame in master.ask(INTERROGATION, answers=3)) == 2
        assert master.ask(TEST) == [TESTED]
        assert master.ask(STOP, TEST) == [TESTED]
        assert master.ask(acknowledgement(1), TEST) == [TESTED]
        assert master.ask(acknowledgement(2)) == [STOPPED]
        assert master.ask(struct.pack("<HH", 2, 4) + INTERROGATION[4:]) == [b""]
