"""Gateways on loopback: a real sshd, a broker, and agents that replay the rows they are sent."""

import json
import subprocess
import sys
from contextlib import ExitStack

import pandas as pd

from edgethermo_runtime.agent.status import Status
from edgethermo_runtime.root import Root
from tests.runtime.agent.peers import ControlRoom, Mosquitto, Process, until
from tests.sshd import sshd

FLEET = f"""
sign = "key"
ssh_config = "ssh_config"
[defaults]
host = "{{asset}}"
root = "FOLDER/roots/{{asset}}"
python = {json.dumps(sys.executable)}
site = "site.toml"
fields.port = PORT
"""


def site(channels, asset_table=""):
    head = (
        'zone = "UTC"\nreplay = true\nmqtt = { host = "127.0.0.1", port = {port}, topic = "out/{asset}" }\n'
    )
    source = (
        '{asset_table}channels.{name} = {{ topic = "in/{{asset}}", field = "{name}", time_field = "time" }}\n'
    )
    return head + "".join(source.format(name=name, asset_table=asset_table) for name in channels)


class Gateways(ExitStack):
    """Every host name leads to the one sshd, but for `off`, which is down."""

    def __init__(self, folder, find):
        super().__init__()
        self.folder, self.find, self.agents = folder, find, {}

    def __enter__(self):
        folder = self.folder
        for key in ("key", "host_key"):
            subprocess.run(
                [self.find("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True
            )
        self.enter_context(sshd(self.find("sshd"), folder, folder / "host_key", folder / "key"))
        broker = self.enter_context(Mosquitto(self.find("mosquitto"), folder, persistence="false"))
        self.room = self.enter_context(ControlRoom(broker.port))
        self.fleet = FLEET.replace("FOLDER", str(folder)).replace("PORT", str(broker.port))
        return self

    def start(self, name):
        root = self.folder / "roots" / name
        command = [root / "edgethermo-device", "serve", root / "site.toml"]
        self.agents[name] = self.enter_context(Process(command, self.folder / f"{name}.log"))
        self.agents[name].says("Connected")

    def status(self, name):
        root = Root(self.folder / "roots" / name)
        return Status(root.state / "replay").of(root.choose(name))

    def send(self, name, rows):
        """Returns once the agent has stepped them. It may wait for a later row before it steps the last."""
        for row in json.loads(rows.to_json(orient="records", date_format="iso")):
            self.room.send(f"in/{name}", row)
        due = pd.to_datetime(rows["time"].iloc[-2], utc=True)
        root = Root(self.folder / "roots" / name).choose(name)

        def is_done():
            present = Status(root.state / "replay").progress(root).present
            return present and present[1] >= due.timestamp()

        until(is_done, 600)
