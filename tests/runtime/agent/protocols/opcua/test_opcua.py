import asyncio
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from asyncua import Client, ua
from asyncua.crypto.security_policies import SecurityPolicyBasic256Sha256

from edgethermo_runtime.agent.protocols.opcua.certificates import content
from edgethermo_runtime.agent.status import Status
from tests.runtime.agent.peers import Agent, Master, crowd, free_port, until
from tests.runtime.agent.sites import PERIOD_S, relay

OIL, UNIT, ALARM, CAUSE = (
    f"ns=2;s={name}" for name in ("oil_now", "oil_now/EngineeringUnits", "alarm_hot", "why")
)


@pytest.fixture
def certificates(installed, tmp_path):
    for name in "server", "reader":
        request = (
            f"req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN={name} -keyout {name}.key -out {name}.pem"
        )
        uses = "keyUsage=digitalSignature,nonRepudiation,keyEncipherment,dataEncipherment,keyCertSign"
        more = f"-addext subjectAltName=URI:urn:test:{name},IP:127.0.0.1 -addext {uses}"
        subprocess.run(
            [installed("openssl"), *request.split(), *more.split()],
            cwd=tmp_path,
            check=True,
            capture_output=True,
        )
    (tmp_path / "password").write_text("hunter2\n")

    def keys(name):
        files = f"cert_file = '../{name}.pem'\nkey_file = '../{name}.key'\n"
        return files + "username = 'me'\npassword_file = '../password'\n"

    return keys


@pytest.fixture
def node_client(installed, tmp_path):
    modules = Path(sys.prefix, "node_modules")
    if not modules.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"Run `npm install --prefix {sys.prefix} node-opcua-client`"
        )

    def make(port, *nodes):
        arguments = f"opc.tcp://127.0.0.1:{port}", tmp_path / "pki", "me", "hunter2", *nodes
        environment = {"NODE_PATH": str(modules), "HOME": str(tmp_path)}
        return Master(
            [installed("node"), Path(__file__).with_name("client.js"), *arguments], tmp_path, environment
        )

    return make


@asynccontextmanager
async def channel(port, folder, encrypted=True):
    """A client that has yet to log in."""
    client = Client(f"opc.tcp://127.0.0.1:{port}", 30)
    if encrypted:
        await client.set_security(
            SecurityPolicyBasic256Sha256,
            folder / "reader.pem",
            content(folder / "reader.key"),
            None,
            folder / "server.pem",
        )
    await client.connect_socket()
    try:
        await client.send_hello()
        await client.open_secure_channel()
        yield client
    finally:
        client.disconnect_socket()


async def read_without_the_right(port, folder, encrypted, password):
    async with channel(port, folder, encrypted) as client:
        session = ua.CreateSessionParameters(ClientNonce=os.urandom(32), RequestedSessionTimeout=5000)
        if password:
            await client.create_session()
            await client.activate_session("me", password)
        else:
            await client.uaclient.create_session(session)
        return await client.get_node(OIL).read_value()


async def a_session_serves_its_own_channel_alone(port, folder):
    async with channel(port, folder) as owner:
        token = (await owner.create_session()).AuthenticationToken
        await owner.activate_session("me", "hunter2")
        async with channel(port, folder) as other:
            other.uaclient.protocol.authentication_token = token
            with pytest.raises(ua.UaStatusCodeError):
                await ask(other, ua.ActivateSessionRequest())
            with pytest.raises(ua.uaerrors.BadUserAccessDenied):
                await ask(other, ua.ReadRequest())
        assert await owner.get_node(OIL).read_value() == 55.5
    assert len(token.Identifier) == 32


async def ask(client, request):
    await client.uaclient.protocol.send_request(request)


def test_a_secure_server_and_an_agent_that_reads_from_it(
    factory, device, certificates, node_client, cli, tmp_path
):
    port, release = free_port(), factory.release(period_s=PERIOD_S, explained=True)
    first, second = (factory.root(tmp_path / name, release) for name in ("first", "second"))
    reading = "zone = 'UTC'\n[channels.oil]\nopcua = 'plc'\nnode = 'nsu=urn:edgethermo;s=oil_now'\n"
    reading += "[opcua_source.plc]\n"
    reading += (
        f"host = '127.0.0.1'\nport = {port}\npoll_s = 0.1\nserver_cert_file = '../server.pem'\n"
        + certificates("reader")
    )

    def sees(oil):
        def present():
            return Status(second.state).progress(second).present

        until(lambda: (now := present()) and now[0][3].get("oil_now", "no tick") == oil)

    with (
        Agent(
            first, f"zone = 'UTC'\n[opcua]\nport = {port}\n" + certificates("server") + relay(device)
        ) as server,
        Agent(second, reading) as reader,
        node_client(port, OIL, UNIT, ALARM, CAUSE) as client,
    ):
        client.hears(node=OIL, value=55.5, status="Good")
        client.hears(node=UNIT, value=["°C", 4408652])
        assert client.heard(refused=True)
        sees(55.5)
        for encrypted, password in (False, None), (True, None), (True, "hunter3"):
            with pytest.raises(ua.uaerrors.BadUserAccessDenied):
                asyncio.run(read_without_the_right(port, tmp_path, encrypted, password))
        asyncio.run(a_session_serves_its_own_channel_alone(port, tmp_path))
        assert "reading 55.5" in cli("probe", second.folder / "site.toml", program="edgethermo-device").stdout

        with crowd(port, b"HELF"):
            device.registers[0] = 0x8000
            client.hears(node=OIL, status="BadSensorFailure")
            reader.says("the status is BadSensorFailure")
            sees(None)

        server.kill()
        reader.says("no answer from")
        device.registers[0] = 900
        server.start()
        client.hears(node=ALARM, value=True, status="Good")
        client.hears(node=CAUSE, value="oil: above its limit")
        sees(90)
        assert (reader.stop(), server.stop()) == (0, 0)
    assert "hunter" not in server.log + reader.log
