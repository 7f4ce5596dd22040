import subprocess
import time

from tests.runtime.agent.peers import Agent, ControlRoom, Mosquitto, until
from tests.runtime.agent.sites import PERIOD_S, mqtt, relay


def test_a_broker_that_forgets_gets_the_active_alarms_again(root, device, installed, tmp_path):
    device.registers[0] = 900
    with (
        Mosquitto(installed("mosquitto"), tmp_path, persistence="false") as broker,
        Agent(root, mqtt(broker) + relay(device)) as agent,
    ):
        with ControlRoom(broker.port) as room:
            raised = until(lambda: [alarm for alarm in room.on("alarm/alarm_hot") if alarm["active"]])
            room.next("heartbeat", lambda beat: beat["sequence"] > raised[0]["sequence"] + 3)
        broker.stop()
        broker.start()
        agent.says("Connected", 2)
        with ControlRoom(broker.port, "latecomer") as late:
            assert until(lambda: late.on("alarm/alarm_hot")) == raised


def test_a_retained_plan_counts(factory, broker, room, device, tmp_path):
    root = factory.root(tmp_path / "root", factory.release(period_s=PERIOD_S, explained=True))
    room.send("plan", {"oil": [[time.time(), 5], [time.time() + 9999, 5]]}, retain=True).wait_for_publish()
    with Agent(root, mqtt(broker, "plan_topic = 'plan'") + relay(device)) as agent:
        room.next("result", lambda result: result["outputs"]["coming"] == 5)
    assert "oil@2h" not in agent.log


def test_an_authority_without_a_key_usage_is_trusted_on_every_python(installed, cli, tmp_path):
    """As mosquitto-tls(7) makes it. Python 3.13 refuses it by default."""
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for command in [
        f"req -x509 {key} -days 1 -extensions v3_ca -subj /CN=authority -keyout ca.key -out ca.crt",
        f"req -new {key} -subj /CN=localhost -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -days 1 -out server.crt",
    ]:
        subprocess.run(
            [installed("openssl"), *command.split()], cwd=tmp_path, check=True, capture_output=True
        )
    options = f"allow_anonymous true\ncertfile {tmp_path}/server.crt\nkeyfile {tmp_path}/server.key"
    with Mosquitto(installed("mosquitto"), tmp_path, options) as broker:
        site = mqtt(broker, "ca_file = 'ca.crt'").replace("127.0.0.1", "localhost")
        site += (
            "[modbus.none]\nserial = 'absent'\n[channels.oil]\nmodbus = 'none'\nregister = 0\ntype = 'int16'"
        )
        (tmp_path / "site.toml").write_text(site)
        printed = cli("probe", tmp_path / "site.toml", program="edgethermo-device", status=1)
    assert "accepts the connection" in printed.stdout
