"""Upgrades a gateway from an earlier version while that version's agent runs, through a real sshd.

python -m benchmarks.upgrade EARLIER_EDGETHERMO [--service]

The argument is the `edgethermo` command of the earlier version. It trains, exports and deploys a model of a
simulated transformer with a period of a second. This version then deploys a site file that gets no readings
and one whose port is taken, which have to be rolled back, and then a sound one.

`--service` runs the agent under systemd,
and leaves a user, a unit and /var/lib/edgethermo behind, so give it a machine or a container to spoil.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pandas as pd

import edgethermo
from edgethermo.simulation import transformer
from edgethermo_runtime import DEFAULT_ROOT
from edgethermo_runtime.agent.processes import agents_in, words_of
from edgethermo_runtime.version import __version__
from tests.runtime.agent.models import Factory
from tests.runtime.agent.peers import ControlRoom, Mosquitto, Process, TcpDevice, free_port, until
from tests.runtime.agent.sites import line, mqtt
from tests.sshd import sshd

READINGS = {"top_oil": 60, "load": 800, "ambient": 10}
CONFIG = 'predict = "top_oil"\nload = "load"\nambient = "ambient"\nhorizon = "5s"\nmodel = "linear"\n'


def site_for(broker, device):
    channel = "[channels.{}]\nmodbus = 'relay'\nregister = {}\ntype = 'int16'\n"
    return mqtt(broker) + line(device) + "".join(channel.format(name, at) for at, name in enumerate(READINGS))


def run(earlier, folder, broker, room, device, config, is_service):
    def old(*words):
        subprocess.run([earlier, *map(str, words)], check=True, cwd=folder, stdout=subprocess.DEVNULL)

    def status():
        return json.loads(subprocess.check_output([root / "edgethermo-device", "status", "--json"]))

    def roll_out(source, patience, more=""):
        (folder / "site.toml").write_text(site_for(broker, source) + more)
        (folder / "fleet.toml").write_text(f'{fleet}patience = "{patience}"')
        (outcome,) = edgethermo.deploy_fleet(folder / "fleet.toml").outcomes
        print(f"{outcome.status}: {outcome.message}")
        return outcome.status

    root, python = (
        (Path(DEFAULT_ROOT), "/usr/bin/python3") if is_service else (folder / "root", sys.executable)
    )
    rows = transformer.history(40, dropouts=False)[["time", *READINGS]]
    rows.assign(time=pd.date_range("2024-01-01", periods=len(rows), freq="s")).to_csv(
        folder / "log.csv", index=False
    )
    (folder / "config.toml").write_text(CONFIG)
    (folder / "site.toml").write_text(site_for(broker, device))
    old("train", "log.csv", "--config", "config.toml", "-o", "model")
    old("export", "model", "-o", "old.etb", "--sign", "key", "--release", 1)
    there = "--root", root, "--python", python, "--ssh-config", config, *["--service"] * is_service
    old("deploy", "old.etb", "gateway", "--trust", "key.pub", "--site", "site.toml", *there)
    (bundles := folder / "fleet-bundles/north").mkdir(parents=True)
    edgethermo.export(folder / "model", bundles / "north.etb", sign=folder / "key", release=2, asset="north")
    fleet = (
        f'ssh_config = "{config}"\n[assets.north]\nhost = "gateway"\nroot = "{root}"\nsite = "site.toml"\n'
    )
    fleet += f"python = {json.dumps(python)}\ncanary = true\nservice = {json.dumps(is_service)}\n"

    serve = [root / "edgethermo-device", "serve", root / "site.toml"]
    with nullcontext() if is_service else Process(serve, folder / "agent.log"):
        try:
            until(lambda: len(room.on("result")) >= 5)
            (folder / "fleet.toml").write_text(fleet)
            print(edgethermo.collect(folder / "fleet.toml"))
            assert roll_out(SimpleNamespace(port=free_port()), "6s") == "rolled back"
            assert until(lambda: (now := status())["healthy"] and now["running_release"]) == 1
            with socket.create_server(("127.0.0.1", 0)) as taken:
                assert roll_out(device, "6s", f"[registers]\nport = {taken.getsockname()[1]}") in (
                    "rolled back",
                    "failed",
                )
            assert until(lambda: (now := status())["healthy"] and now["running_release"]) == 1
            assert roll_out(device, "1min") == "installed"
            assert (status()["running_release"], status()["runtime"]) == (2, __version__)
            (zipapp,) = (
                word
                for pid in agents_in(root / "state")
                for word in words_of(pid, "cmdline")
                if ".pyz" in word
            )
            assert zipapp in (root / "edgethermo-device").read_text(), "the agent runs the new code"
            time.sleep(2)
            print(done := edgethermo.collect(folder / "fleet.toml"))
            done.require()
        finally:
            if is_service:
                subprocess.run(["systemctl", "stop", "edgethermo.service"], check=True)
            for pid in agents_in(root / "state"):
                os.kill(pid, signal.SIGTERM)
            until(lambda: not any(agents_in(root / "state")))
    numbers = sorted(
        {body["sequence"] for topic, body in room.heard if topic == "result" or "alarm" in topic}
    )
    assert numbers == list(range(1, len(numbers) + 1)), "the broker has every message"
    print(f"The broker has messages 1 to {len(numbers)}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        key = Factory(folder := Path(name)).key
        with (
            Mosquitto(shutil.which("mosquitto") or "/usr/sbin/mosquitto", folder) as broker,
            ControlRoom(broker.port) as room,
            TcpDevice(dict(enumerate(READINGS.values()))) as device,
            sshd(shutil.which("sshd") or "/usr/sbin/sshd", folder, key, key) as config,
        ):
            earlier = shutil.which(sys.argv[1]) or sys.exit(f"There is no {sys.argv[1]}.")
            run(earlier, folder, broker, room, device, config, "--service" in sys.argv)
