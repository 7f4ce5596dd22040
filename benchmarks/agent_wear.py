"""The bytes that a live agent writes for each tick, as Linux counts them. File-system overhead comes on top.

python -m benchmarks.agent_wear
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.runtime.agent.models import Factory
from tests.runtime.agent.peers import Agent, ControlRoom, Mosquitto, TcpDevice, until

TICKS = 600
SITE = """
zone = "UTC"
mqtt = {{ host = "127.0.0.1", port = {broker}, topic = "plant" }}
modbus.relay = {{ host = "127.0.0.1", port = {device}, poll_s = 0.03 }}
channels.oil = {{ modbus = "relay", register = 0, type = "int16" }}
"""


def run(factory, mosquitto, folder):
    root = factory.root(folder / "root", factory.release(period_s=0.1))

    def written_after(ticks):
        until(lambda: len(room.on("result")) >= ticks, patience_s=TICKS)
        counters = Path(f"/proc/{agent.process.pid}/io").read_text()
        return int(counters.partition("write_bytes:")[2].split()[0])

    with (
        Mosquitto(mosquitto, folder) as broker,
        ControlRoom(broker.port) as room,
        TcpDevice({0: 50}) as device,
        Agent(root, SITE.format(broker=broker.port, device=device.port)) as agent,
    ):
        before = written_after(10)
        return (written_after(10 + TICKS) - before) / TICKS


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        per_tick = run(Factory(Path(name)), shutil.which("mosquitto") or "/usr/sbin/mosquitto", Path(name))
    if not per_tick:
        sys.exit("Not run: this file system counts no writes. Point TMPDIR at a disk.")
    print(f"{per_tick / 1000:.1f} kB a tick: {per_tick * 1440 / 1e6:.0f} MB a day at a period of one minute.")
