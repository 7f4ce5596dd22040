import os
import re
import sys
from datetime import datetime
from pathlib import Path

from edgethermo_runtime.root import Root
from tests.runtime.agent.peers import Agent, Master, crowd, free_port, until
from tests.runtime.agent.sites import PERIOD_S, line, oil, relay

ASKED = "INTERROGATED_BY_STATION"


def master_of(port, folder, *stations):
    return Master([sys.executable, Path(__file__).with_name("master.py"), port, *stations], folder)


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
