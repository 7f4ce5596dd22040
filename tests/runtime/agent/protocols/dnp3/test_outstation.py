import math
import os
import re
import socket
import sys
from datetime import datetime
from pathlib import Path

from edgethermo_runtime.agent import outstation
from edgethermo_runtime.agent.protocols.dnp3 import links
from edgethermo_runtime.root import Root
from tests.runtime.agent.gateway import Gateway
from tests.runtime.agent.peers import Agent, Master, crowd, free_port, scrape, until
from tests.runtime.agent.sites import PERIOD_S, line, oil, relay

ONLINE, COMM_LOST = 1, 4


def master_of(port, folder, *mode):
    return Master([sys.executable, Path(__file__).with_name("master.py"), port, *mode], folder)


def test_floats_their_quality_and_events_that_wait_through_restarts(root, device, tmp_path):
    port, metrics, device.registers[0] = free_port(), free_port(), 5225
    site = f"zone = 'UTC'\nmetrics.port = {metrics}\n[dnp3]\nhost = '127.0.0.1'\nport = {port}\n" + relay(
        device
    )
    with (
        Agent(root, site.replace("scale = 0.1", "scale = 0.01")) as agent,
        master_of(port, tmp_path) as master,
    ):
        master.hears(object="Group30Var5", index=2, value=52.25, flags=ONLINE)
        assert "2,oil_now,analog input,°C," in (root.state / "dnp3.csv").read_text()
        assert not master.hears(control="SUCCESS")["done"]
        with crowd(port, b"\x05\x64"):
            device.registers[0] = 0x8000
            master.hears(object="Group2Var2", index=1, value=True, flags=ONLINE)
        master.hears(object="Group30Var5", index=2, value=0, flags=0)
        master.hears(object="Group1Var1", index=1, value=True)
        assert len(master.heard(link="open")) == 1

        master.kill()
        device.registers[0] = 9000
        agent.says("alarm_hot is raised")
        device.registers[0] = 5000
        agent.says("alarm_hot is cleared")
        agent.kill()
        agent.start()
        master.start()
        logged = [
            datetime.fromisoformat(stamp).timestamp()
            for stamp in re.findall(r"alarm_hot is \w+ at (\S+)\.\s", agent.log)
        ]
        for active, time in zip([True, False], logged, strict=True):
            master.hears(object="Group2Var2", index=0, value=active, time=time * 1000)
        until(lambda: scrape(metrics)["edgethermo_dnp3_queued_events"] == 0)

        assert agent.stop() == 0
        device.registers[0] = 5100
        agent.start()
        master.hears(index=2, value=51, flags=ONLINE)

        # A request that never ends holds the agent's loop.
        before = len(master.heard(index=2, flags=COMM_LOST))
        os.mkfifo(root.history)
        until(lambda: len(master.heard(index=2, flags=COMM_LOST)) > before)
    assert not master.heard(object="Group30Var1")


def test_each_asset_has_a_block_of_indexes_and_a_master_that_only_listens_hears_every_change(
    factory, device, tmp_path
):
    root, port = factory.root(tmp_path / "root"), free_port()
    for name in "T1", "T2":
        Root(root.folder, name).install(factory.release(1, PERIOD_S))
    device.registers[1] = 900
    site = (
        f"zone = 'UTC'\n[dnp3]\nport = {port}\nmaster = 7\nunsolicited = true\npoints.oil_now = 40\n"
        "deadband.oil_now = 1\nkeep_alive_s = 0.2\n" + line(device)
    )
    site += "[assets]\nT1.dnp3_block = 0\nT2.dnp3_block = 3\n" + oil(0, "T1") + oil(1, "T2")
    with Agent(root, site), master_of(port, tmp_path, "listening") as master:
        master.hears(index=40, value=55.5, flags=ONLINE)
        master.hears(index=790, value=90, flags=ONLINE)
        master.hears(object="Group2Var2", index=750, value=True)
        for tenths, is_past_deadband in (560, False), (575, True):
            device.registers[0] = tenths
            master.hears(object="Group32Var7", index=1, value=tenths / 10, flags=ONLINE)
            events = master.heard(object="Group32Var7", index=40, flags=ONLINE)
            assert any(event["value"] > 55.5 for event in events) == is_past_deadband

        # A request that never ends holds the agent's loop.
        before = len(master.heard(object="Group2Var2", index=750, value=True, flags=COMM_LOST))
        os.mkfifo(Root(root.folder, "T1").history)
        master.hears(object="Group32Var7", index=40, value=57.5, flags=COMM_LOST)
        until(lambda: len(master.heard(object="Group2Var2", index=750, value=True, flags=COMM_LOST)) > before)
        assert len(master.heard(link="open")) == 1


def test_the_indications_tell_of_events_that_wait_on_disk_or_were_dropped(factory, tmp_path, monkeypatch):
    monkeypatch.setattr(outstation, "MAX_EVENTS", 8)
    monkeypatch.setattr(outstation, "IN_FLIGHT", 2)
    monkeypatch.setattr(outstation, "uptime", lambda: math.inf)
    port = free_port()
    gateway = Gateway(tmp_path, factory.release(), f"zone = 'UTC'\ndnp3.port = {port}")
    with gateway.serving("dnp3"):
        gateway.hours(*[90, 90, 50] * 6)
    with gateway.serving("dnp3") as queued, master_of(port, tmp_path) as master:
        master.hears(EVENT_BUFFER_OVERFLOW=True)
        master.hears(EVENT_BUFFER_OVERFLOW=False)
        # Every point is stale, and that must not overtake the older events.
        until(lambda: len(master.heard(object="Group1Var2", index=0, flags=COMM_LOST)) > 3)
        assert len(master.heard(object="Group2Var2")) == 2
        assert not master.heard(CLASS1_EVENTS=False)
        until(lambda: queued() == 0)
        master.hears(CLASS1_EVENTS=False)
        master.hears(object="Group2Var2", flags=COMM_LOST)
    events = [(event["value"], event["flags"]) for event in master.heard(object="Group2Var2")]
    assert events == [(True, ONLINE), (False, ONLINE)] * 4 + [(False, COMM_LOST)]


def test_a_silent_link_is_asked_for_its_status_and_then_closed(factory, tmp_path, monkeypatch):
    monkeypatch.setattr(links, "ANSWER_S", 0.1)
    port = free_port()
    site = f"zone = 'UTC'\ndnp3 = {{ port = {port}, address = 1, master = 1024, keep_alive_s = 0.1 }}"
    with (
        Gateway(tmp_path, factory.release(), site).serving("dnp3"),
        socket.create_connection(("127.0.0.1", port), 60) as master,
    ):
        assert master.makefile("rb").read()[:-2].hex() == "0564054900040100"
