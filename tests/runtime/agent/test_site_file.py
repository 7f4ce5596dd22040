import sys

import pytest

from edgethermo_runtime.agent.protocols import read_site
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Channel, Interface, Setting, Timing

RELAY = "[modbus.relay]\nhost = '127.0.0.1'\n"
OIL = RELAY + "[channels.oil]\nmodbus = 'relay'\nregister = 7\n"
SOUND = OIL + "type = 'int16'\n"
BROKER = "mqtt = { host = 'localhost', topic = 'plant' }\n"
NODE = "opcua_source.plc.host = 'localhost'\n[channels.oil]\nopcua = 'plc'\nnode = "
MQTT = SOUND + "[mqtt]\ntopic = 'plant'\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "site.toml").write_text(text)
        return read_site(tmp_path / "site.toml")

    return read


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("zone = ", "not valid TOML"),
        (RELAY, "channels is missing"),
        ("zone = 'Mars/Olympus'\n" + SOUND, "zone: The time zone"),
        ("late_s = nan\n" + SOUND, "late_s must be a number"),
        ("replay = true\n" + SOUND, "replay needs every channel"),
        ("channels = 3", "channels must be a table"),
        (OIL, "channels.oil.type is missing"),
        (OIL + "type = 'float32'", "channels.oil.order is missing"),
        (SOUND + "order = 'DCBA'", 'channels.oil.order must be one of "AB", "BA"'),
        (SOUND + "scael = 0.1", "channels.oil.scael: .* Did you mean 'scale'"),
        (SOUND + "scale = true", "channels.oil.scale must be a number"),
        (SOUND + "missing = [70000]", "channels.oil.missing has a code"),
        (SOUND + "min = 5\nmax = 1", "channels.oil.max must be"),
        (SOUND.replace("= 7", "= 65536"), "channels.oil.register must be"),
        (SOUND.replace("'relay'", "'rely'"), 'channels.oil.modbus must be one of "relay"'),
        (SOUND + "[settings]\nlimit = '90'", "settings.limit must be a number"),
        (SOUND + "[opcua]\nhost = '0.0.0.0'", "opcua.cert_file is missing, and a secure connection"),
        (SOUND + "[opcua_source.plc]\nhost = 'plc.invalid'", "opcua_source.plc.cert_file is missing"),
        (SOUND + "[opcua]\nsecure = false\ntrusted_clients = 'a'", "opcua.trusted_clients has no use"),
        (NODE + "'ns=2;i=4294967296'", "channels.oil.node must be a node id"),
        (NODE + "'ns=2;b=AQI'", "channels.oil.node must be a node id"),
        (SOUND + "[dnp3]\nmaster = 1024", "dnp3.master must differ"),
        (SOUND + "[iec104]\nt1_s = 5\nt2_s = 5", "iec104.t2_s must be less than t1_s"),
        (SOUND + "[iec104]\nmasters.main = 'scada'", "iec104.masters.main must be an IP address"),
        (SOUND + "[iec104]\nmasters = { a = '::1', b = '0::1' }", "iec104.masters.b has the address"),
        (SOUND + "[iec104]\n[assets.T1]", "assets.T1.common_address is missing"),
        (SOUND + "[dnp3]\n[assets]\nA.dnp3_block = 1\nB.dnp3_block = 1", "assets.B.dnp3_block is another"),
        (SOUND + "[iec104]\npoints = { a = 5, b = 5 }", "iec104.points.a has the address of another"),
        ("[channels.oil]\nregister = 1", "channels.oil needs modbus or opcua or topic"),
        ("a = " + "[" * 5000, "nests"),
        ("a." * 100_000 + "a = 1", "nests"),
        (SOUND + "[metrics]\nport = 0", "metrics.port must be"),
        (BROKER + "[channels.'Top oil']\ntopic = 'a/#'", 'channels."Top oil".topic must be one topic'),
        (BROKER + "[channels.oil]\ntopic = 'spBv1.0/a/DDATA/b'\nmetric = 'c'", "oil.topic must be spBv1.0"),
        ("[channels.oil]\ntopic = 'a'", "mqtt is missing"),
        (BROKER + "[channels.oil]\ntopic = 'a'\ntime_field = 't'", "channels.oil.field is missing"),
        (MQTT + "host = 'localhost'\nca_file = 'absent.pem'", "mqtt.ca_file must name a file"),
        (MQTT + "host = 'localhost'\npassword_file = 'site.toml'", "mqtt.username is missing"),
    ],
    ids=lambda text: text[-30:],
)
def test_an_error_names_the_file_and_the_key(read, text, message):
    with pytest.raises(BadInput, match=f"site.toml.*{message}"):
        read(text)


@pytest.mark.parametrize(
    "misplaced",
    [
        "host = 'localhost'\npassword = 'hunter2'",
        "host = 'mqtt://me:hunter2@localhost'",
        "host = 'localhost'\nusername = 'me'\npassword_file = 'hunter2'",
        "host = 'localhost'\npassword = hunter2",
    ],
)
def test_an_error_never_repeats_a_secret(read, misplaced):
    with pytest.raises(BadInput) as refusal:
        read(MQTT + misplaced)
    assert "hunter2" not in str(refusal.value)


def test_listeners_keep_to_loopback_and_a_remote_broker_gets_tls(read):
    modbus, mqtt, metrics = read(MQTT + "host = 'broker.invalid'\n[registers]\n[metrics]")[1]
    assert (modbus.address.host, metrics.address.host) == ("127.0.0.1", "127.0.0.1")
    assert (mqtt.settings.tls, mqtt.settings.address.port) == (True, 8883)
    assert not read(MQTT + "host = '127.0.0.1'")[1][1].settings.tls
    assert [protocol.address for protocol in read(SOUND)[1]] == [None]


@pytest.mark.parametrize(
    ("text", "channel", "period_s", "message"),
    [
        (SOUND, "oil", 60, "zone is missing"),
        ("zone = 'UTC'\n" + SOUND, "load", 60, 'channels."load" is missing'),
        ("zone = 'UTC'\n" + SOUND + "[settings]\nlimt = 3", "oil", 60, "settings.limt: .* mean 'limit'"),
        ("zone = 'UTC'\n" + SOUND, "oil", 0.5, "modbus.relay.poll_s must be at most"),
    ],
)
def test_a_site_must_fit_the_model(read, text, channel, period_s, message):
    interface = Interface((Channel(channel),), (), (Setting("limit", 80),), Timing(period_s))
    with pytest.raises(BadInput, match=message):
        read(text)[0].assets[""].timing_of(interface)


def test_another_version_of_a_library_is_refused_before_the_agent_needs_it(read, monkeypatch):
    """hat-drivers 0.6 has the protocol's package, but not all that the station imports."""
    import hat.drivers.iec104

    monkeypatch.delattr(hat.drivers, "net")
    monkeypatch.setitem(sys.modules, "hat.drivers.net", None)
    for module in "station", "link":
        monkeypatch.delitem(sys.modules, f"edgethermo_runtime.agent.protocols.iec104.{module}", False)
    with pytest.raises(BadInput, match="needs hat-drivers, which does not load"):
        read(SOUND + "[iec104]")[1][0].require_libraries()
