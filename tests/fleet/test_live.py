"""Rollouts through a real sshd, against a live agent that polls a Modbus device."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from edgethermo import deploy, deploy_fleet
from edgethermo.fleet.deploy import rollout
from edgethermo.fleet.gateways.ssh import Ssh
from edgethermo_runtime.agent.status import Status
from edgethermo_runtime.root import Root
from tests.runtime.agent.models import Factory
from tests.runtime.agent.peers import Process, TcpDevice, free_port, until
from tests.runtime.agent.sites import PERIOD_S, relay
from tests.sshd import sshd


def test_a_live_agent_follows_a_change_of_site_and_its_undoing(installed, tmp_path, monkeypatch):
    monkeypatch.setattr(rollout, "POLL_S", 0.1)
    factory, root, site = Factory(tmp_path), tmp_path / "root", tmp_path / "site.toml"
    fleet = tmp_path / "fleet.toml"
    keys = f'host = "gateway"\nroot = "{root}"\npython = {json.dumps(sys.executable)}\nsite = "site.toml"\n'
    for name in "north", "south":
        (tmp_path / "fleet-bundles" / name).mkdir(parents=True)
        (tmp_path / f"fleet-bundles/{name}/{name}.etb").symlink_to(factory.release(2, PERIOD_S, asset=name))

    def roll_out(device, patience):
        site.write_text(f"zone = 'UTC'\n{relay(device)}[assets.north]\n[assets.south]")
        fleet.write_text(f'assets = ["north", "south"]\n[defaults]\n{keys}patience = "{patience}"')
        return deploy_fleet(fleet, ssh_config=config).outcomes

    def north():
        return Status(root / "state").of(Root(root).choose("north"))

    with TcpDevice({0: 555}) as device, sshd(installed("sshd"), tmp_path, factory.key, factory.key) as config:
        site.write_text(first := f"zone = 'UTC'\n{relay(device)}")
        options = {"root": str(root), "python": sys.executable, "ssh_config": config, "site": site}
        deploy(
            factory.release(1, PERIOD_S, asset="north"), ["gateway"], trust=[f"{factory.key}.pub"], **options
        )
        with Process([root / "edgethermo-device", "serve", root / "site.toml"], tmp_path / "log") as agent:
            origin = until(lambda: (status := north())["healthy"] and status["origin"])
            assert {outcome.status for outcome in roll_out(SimpleNamespace(port=free_port()), "1s")} == {
                "rolled back"
            }
            assert ((root / "site.toml").read_text(), (root / "assets").exists()) == (first, False)
            assert until(lambda: (status := north())["healthy"] and status["running_release"]) == 1
            assert {each.message[:21] for each in roll_out(device, "1min")} == {"Release 2 is running."}
            assert (north()["origin"], agent.process.poll()) == (origin, None)


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ("", ["20", "15", "yes"]),
        (
            "Host gateway\nConnectTimeout 120\nServerAliveInterval 0\nCompression no\nBatchMode no",
            ["120", "0", "no"],
        ),
    ],
)
def test_the_users_ssh_configuration_beats_the_defaults(own, expected, installed, tmp_path):
    (tmp_path / "config").write_text(own)
    _, *words = Ssh(tmp_path / "config").command("gateway")
    said = subprocess.check_output([installed("ssh"), "-G", *words], text=True)
    settings = dict(line.split(" ", 1) for line in said.splitlines())
    keys = "connecttimeout", "serveraliveinterval", "compression", "batchmode"
    assert [settings[key] for key in keys] == [*expected, "yes"]
