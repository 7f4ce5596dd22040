"""One agent for a substation."""

import json

import pytest

from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.protocols import read_site
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.root import Root
from tests.runtime.agent.gateway import Gateway
from tests.runtime.agent.peers import Agent, free_port, mbpoll, scrape, until
from tests.runtime.agent.sites import PERIOD_S, is_good, line, mqtt, oil


def test_assets_share_a_line_and_a_channel_and_one_s_trouble_is_its_own(
    factory, broker, room, device, installed, cli, tmp_path
):
    root, registers, metrics = factory.root(tmp_path / "root"), free_port(), free_port()
    (root.folder / "assets").mkdir()

    def ask(*arguments, **options):
        return cli("--root", root.folder, *arguments, program="edgethermo-device", **options).stdout

    for name in "T1", "T2", "T3":
        ask("install", factory.release(1, PERIOD_S, asset=name))
    (broken,) = Root(root.folder, "T3").releases.glob("*.etb")
    broken.write_bytes(b"worn flash")
    device.registers |= {1: 700}
    site = mqtt(broker) + line(device) + oil(0) + f"[metrics]\nport = {metrics}\n"
    site += f"[registers]\nport = {registers}\npoints = {{ oil_now = 300 }}\n"
    site += "[assets.T1]\ndevice_id = 1\n[assets.T3]\ndevice_id = 3\n"
    site += "[assets.T2]\ndevice_id = 2\ntopic = 'plant/bay'\nsettings.limit = 65\n" + oil(1, "T2")
    with Agent(root, site) as agent:
        assert room.next("T1/result", is_good)["outputs"]["oil_now"] == 55.5
        assert room.next("bay/result", is_good)["alarms"]["alarm_hot"]
        polled = [mbpoll(installed("mbpoll"), registers, 300, "3:float", device_id=id_) for id_ in (1, 2)]
        assert polled == [[55.5], [70]]
        assert mbpoll(installed("mbpoll"), registers, 0, "3", device_id=3) == [4]
        assert scrape(metrics)['edgethermo_output{asset="T2",name="oil_now"}'] == 70

        ask("install", factory.release(4, PERIOD_S, channels=("oil", "load"), asset="T2"))
        agent.says("T2: Rolled back to release 1")
        assets = json.loads(ask("status", "--json"))["assets"]
        assert [assets[name]["healthy"] for name in ("T1", "T2", "T3")] == [True, True, False]
        ask("install", factory.release(2, PERIOD_S, asset="T3"))
        until(lambda: room.on("T3/result"))
        lines = [
            json.loads(line) for line in ask("record", "--after", "T1=3", "--after", "T2=9999").splitlines()
        ]
        assert "T2 oil: relay" in cli("probe", root.folder / "site.toml", program="edgethermo-device").stdout
    assert [line["sequence"] for line in lines if line["asset"] == "T1"][:2] == [4, 5]
    assert {line["asset"] for line in lines} == {"T1", "T3"}
    steady = room.on("T1/result")
    assert steady[-1]["outputs"]["life"] == sum(result["status"] != "invalid" for result in steady)


def test_an_asset_keeps_its_state_when_others_join_its_root(factory, tmp_path):
    gateway = Gateway(tmp_path, factory.release(asset="T1"))
    gateway.hours(50, 50, 50)
    gateway.kill()
    path = tmp_path / "site.toml"
    path.write_text(path.read_text() + "[assets.T1]\ndevice_id = 1\n[assets.T2]\ndevice_id = 2")
    hub = Hub(gateway.state, read_site(path)[0])
    assert [asset.progress.life_used for asset in hub.assets.values()] == [3, None]


def test_fixed_addresses_hold_and_the_others_never_move(factory, tmp_path):
    def addresses():
        return gateway.asset.progress.points["registers values"]

    gateway = Gateway(tmp_path, factory.release(), registers="points = { life = 200, mean_of_6 = 202 }")
    first = addresses()
    assert first == {"life": 200, "mean_of_3": 204, "oil_now": 206, "clock": 208}
    gateway.install(factory.release(2, window=6))
    assert addresses() == first | {"mean_of_6": 202}


@pytest.mark.parametrize(
    ("points", "reason"), [("life = 201", "in steps of 2"), ("life = 200, clock = 200", "another point")]
)
def test_a_fixed_address_must_be_possible(factory, tmp_path, points, reason):
    with pytest.raises(BadInput, match=f"registers.points.*{reason}"):
        Gateway(tmp_path, factory.release(), registers=f"points = {{ {points} }}")
