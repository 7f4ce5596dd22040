import asyncio
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from asyncua import Client, ua
from asyncua.crypto.security_policies import SecurityPolicyBasic256Sha256

from edgethermo_runtime.agent.protocols import read_site
from edgethermo_runtime.agent.protocols.opcua import sessions
from edgethermo_runtime.agent.protocols.opcua.certificates import content
from edgethermo_runtime.agent.protocols.opcua.reader import Reader
from edgethermo_runtime.agent.protocols.opcua.server import ResultServer
from edgethermo_runtime.agent.status import Status
from tests.runtime.agent.gateway import Gateway
from tests.runtime.agent.peers import Agent, Master, crowd, free_port, until
from tests.runtime.agent.sites import PERIOD_S, relay

OIL, UNIT, ALARM, CAUSE = (
    f"ns=2;s={name}" for name in ("oil_now", "oil_now/EngineeringUnits", "alarm_hot", "why")
)


@pytest.fixture
def certificates(installed, tmp_path):
    for name in "server", "reader", "stranger":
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
        arguments = f"opc.tcp://127.0.0.1:{port}", tmp_path, "me", "hunter2", *nodes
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
        assert (await owner.get_node(UNIT).read_value()).DisplayName.Text == "°C"
    assert len(token.Identifier) == 32


async def a_plain_channel_is_for_discovery_alone(port, folder):
    server = ua.RegisteredServer("urn:other", ServerNames=[ua.LocalizedText("other")], IsOnline=True)
    second = ua.RegisterServer2Request(Parameters=ua.RegisterServer2Parameters(server))
    async with channel(port, folder, encrypted=False) as client:
        for request in ua.RegisterServerRequest(Server=server), second:
            with pytest.raises(ua.uaerrors.BadServiceUnsupported):
                await ask(client, request)
        assert [found.ApplicationUri for found in await client.find_servers()] == ["urn:test:server"]
        await client.uaclient.create_session(ua.CreateSessionParameters(RequestedSessionTimeout=5000))
        login = ua.ActivateSessionParameters(UserIdentityToken=ua.UserNameIdentityToken("", "me", b"hunter2"))
        with pytest.raises(ua.uaerrors.BadUserAccessDenied):
            await client.uaclient.activate_session(login)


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

    serving = f"zone = 'UTC'\n[opcua]\nport = {port}\ntrusted_clients = ['../reader.pem']\n"

    def sees(oil):
        def present():
            return Status(second.state).progress(second).present

        until(lambda: (now := present()) and now[0][3].get("oil_now", "no tick") == oil)

    with (
        Agent(first, serving + certificates("server") + relay(device)) as server,
        Agent(second, reading) as reader,
        node_client(port, OIL, UNIT, ALARM, CAUSE) as client,
    ):
        client.hears(node=OIL, value=55.5, status="Good")
        client.hears(node=UNIT, value=["°C", 4408652, "http://www.opcfoundation.org/UA/units/un/cefact"])
        assert client.heard(refused=True)
        assert client.hears(stranger="BadCertificateUntrusted")
        client.hears(queues=[16, 1])
        client.hears(reconnected=True)
        sees(55.5)
        for encrypted, password in (False, None), (True, None), (True, "hunter3"):
            with pytest.raises(ua.uaerrors.BadUserAccessDenied):
                asyncio.run(read_without_the_right(port, tmp_path, encrypted, password))
        asyncio.run(a_session_serves_its_own_channel_alone(port, tmp_path))
        asyncio.run(a_plain_channel_is_for_discovery_alone(port, tmp_path))
        assert "reading 55.5" in cli("probe", second.folder / "site.toml", program="edgethermo-device").stdout

        with crowd(port, b"HELF"):
            device.registers[0] = 0x8000
            client.hears(node=OIL, status="BadSensorFailure")
            client.hears(notified="BadSensorFailure")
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


def test_no_time_before_the_first_tick_every_kind_of_node_id_and_a_client_that_vanishes(
    factory, tmp_path, monkeypatch
):
    identifiers = {
        "i=4294967295": 4294967295,
        "b=AQID": b"\1\2\3",
        "b=0xAB": b"\xd3\x10\1",
        "s=a;s=b": "a;s=b",
    }
    port = free_port()
    gateway = Gateway(tmp_path, factory.release(), f"zone = 'UTC'\nopcua.port = {port}")
    server = ResultServer(gateway.hub, gateway.protocols[-1].endpoint)
    (tmp_path / "reader.toml").write_text(
        f"opcua_source.plc = {{ host = '127.0.0.1', port = {port}, timeout_s = 30 }}\n"
        + "".join(f"channels.'{text}' = {{ opcua = 'plc', node = 'ns=2;{text}' }}\n" for text in identifiers)
    )
    nodes = list(read_site(tmp_path / "reader.toml")[0].assets[""].sources.values())

    async def run():
        serving = asyncio.create_task(server.serve((ready := asyncio.Event()).set))
        await ready.wait()
        for number, identifier in enumerate(identifiers.values()):
            await server._server.nodes.objects.add_variable(ua.NodeId(identifier, 2), f"v{number}", number)
        assert [value for *_, value in await Reader(nodes[0].link, nodes).probe()] == [0, 1, 2, 3]

        server._server.iserver.max_session_timeout_ms = 500
        async with channel(port, tmp_path, encrypted=False) as client:
            await client.create_session()
            await client.activate_session()
            value = await client.get_node(OIL).read_data_value(raise_on_bad_status=False)
            assert (value.SourceTimestamp, value.StatusCode.name) == (None, "BadNoCommunication")
            monkeypatch.setattr(sessions, "LOGIN_S", 0)
            while server._server.bserver.clients:
                await asyncio.sleep(0.05)
        serving.cancel()
        await asyncio.wait([serving])

    asyncio.run(asyncio.wait_for(run(), 60))
