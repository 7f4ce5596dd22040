"""From registers to readings."""

import math
from contextlib import closing

import pytest

from edgethermo_runtime.agent.probing import probe
from edgethermo_runtime.agent.protocols import read_site
from edgethermo_runtime.agent.protocols.modbus import polling
from edgethermo_runtime.agent.protocols.modbus.polling import pollers
from edgethermo_runtime.agent.protocols.modbus.registers import decode, encode
from edgethermo_runtime.errors import CheckFailed
from tests.runtime.agent.peers import RtuDevice, TcpDevice, free_port


def site_file(folder, link, **channels):
    tables = [f"[channels.{name}]\nmodbus = 'relay'\n{keys}" for name, keys in channels.items()]
    (folder / "site.toml").write_text("\n".join([f"[modbus.relay]\n{link}", *tables]))
    return folder / "site.toml"


def poller_of(path):
    (poller,) = pollers(read_site(path)[1][0].sources)
    return poller


def polled(poller, until=math.inf):
    return {channel.name: words for channel, words in poller.poll(until)}


@pytest.mark.parametrize(
    ("order", "words"),
    [
        ("ABCD", (0x41FB, 0x77DA)),
        ("CDAB", (0x77DA, 0x41FB)),
        ("BADC", (0xFB41, 0xDA77)),
        ("DCBA", (0xDA77, 0xFB41)),
    ],
)
def test_each_byte_order_matches_literal_registers(order, words):
    assert decode(words, "float32", order) == pytest.approx(31.4335, abs=1e-4)
    assert encode(31.433521, "float32", order) == words


@pytest.mark.parametrize(
    ("keys", "words", "expected"),
    [
        ("type = 'int16'", [0xFFFF], -0.1),
        ("type = 'int16'\norder = 'BA'", [0x6702], 61.5),
        ("type = 'int16'\noffset = -40", [1000], 60),
        ("type = 'int16'", [0x8000], math.nan),
        ("type = 'int16'\nmissing = [0xD8F1]", [0xD8F1], math.nan),
        ("type = 'int16'\nmissing = [-9999]", [0xD8F1], math.nan),
        ("type = 'uint16'", [0xFFFF], math.nan),
        ("type = 'uint16'\nmax = 200", [0xFFFE], math.nan),
        ("type = 'int32'\norder = 'CDAB'", [0xFFFE, 0xFFFF], -0.2),
        ("type = 'uint32'\norder = 'ABCD'", [0x0001, 0x0000], 6553.6),
        ("type = 'float32'\norder = 'ABCD'", [0x7F80, 0x0000], math.nan),
        ("type = 'float32'\norder = 'ABCD'\nmissing = [-999.9]", [0xC479, 0xF99A], math.nan),
        ("type = 'int64'\norder = 'ABCDEFGH'", [0xFFFF, 0xFFFF, 0xFFFF, 0xFFFE], -0.2),
        ("type = 'int64'\norder = 'ABCDEFGH'", [0x8000, 0, 0, 0], math.nan),
        ("type = 'uint64'\norder = 'GHEFCDAB'", [0, 0, 1, 0], 429496729.6),
        ("type = 'uint64'\norder = 'GHEFCDAB'", [0xFFFF] * 4, math.nan),
        ("type = 'float64'\norder = 'BADCFEHG'", [0x0940, 0xFB21, 0x4454, 0x182D], math.pi / 10),
        ("type = 'float64'\norder = 'HGFEDCBA'", [0x182D, 0x4454, 0xFB21, 0x0940], math.pi / 10),
        ("type = 'float64'\norder = 'ABCDEFGH'\nmissing = [-2]", [0xC000, 0, 0, 0], math.nan),
        ("type = 'int16'\nscale_register = 1", [4500, 0xFFFF], 45),
        ("type = 'int16'\nscale_register = 1\norder = 'BA'", [0x0500, 0x0200], 50),
        ("type = 'int16'\nscale_register = 1", [4500, 0x8000], math.nan),
        ("type = 'int16'\nscale_register = 1", [0x8000, 0xFFFF], math.nan),
    ],
)
def test_signs_scales_and_no_sensor_codes(tmp_path, keys, words, expected):
    (oil,) = read_site(site_file(tmp_path, "host = 'localhost'", oil=f"register = 0\nscale = 0.1\n{keys}"))[
        1
    ][0].sources
    assert oil.reading(words) == pytest.approx(expected, nan_ok=True)


def test_adjacent_registers_share_a_request_and_a_refusal_spares_the_others(tmp_path):
    with TcpDevice({0: 615, 1: 1, 2: 2, 9: 7}) as device:
        path = site_file(
            tmp_path,
            f"host = '127.0.0.1'\nport = {device.port}\ntimeout_s = 10",
            oil="register = 0\ntype = 'int16'",
            load="register = 1\ntype = 'int32'\norder = 'ABCD'",
            absent="register = 5\ntype = 'int16'",
            air="register = 9\ntype = 'int16'\ntable = 'input'",
        )
        refusal = "the device answered with exception 2, illegal address"
        assert polled(poller_of(path)) == {"oil": [615], "load": [1, 2], "absent": refusal, "air": [7]}
        assert device.requests == [(3, 0, 3), (3, 5, 1), (4, 9, 1)]


def test_a_value_is_never_paired_with_a_scale_that_it_was_not_read_under(tmp_path):
    class Inverter(dict):
        def get(self, address):
            word = super().get(address)
            if address == 72 and self.pop("rescales", False):
                self.update({72: 120, 76: 0xFFFF})
            return word

    with TcpDevice(Inverter({72: 1200, 76: 0xFFFE, 83: 4500, 84: 0xFFFF})) as device:
        path = site_file(
            tmp_path,
            f"host = '127.0.0.1'\nport = {device.port}\ntimeout_s = 10",
            current="register = 72\ntype = 'uint16'\nscale_register = 76",
            power="register = 83\ntype = 'int16'\nscale_register = 84",
        )
        poller = poller_of(path)
        for rescales in False, True, False:
            device.registers["rescales"], device.requests = rescales, []
            readings = {channel.name: channel.reading(words) for channel, words in poller.poll()}
            assert readings == pytest.approx({"current": 12, "power": 450})
    assert device.requests == [(3, 72, 1), (3, 76, 1), (3, 83, 2)]


@pytest.mark.parametrize(("poll_s", "most_retries"), [(10, 40), (100, 540)])
def test_silent_devices_take_no_poll_from_one_that_answers(tmp_path, monkeypatch, poll_s, most_retries):
    """On a clock that moves by one timeout for each request that the gateway could not pass on."""
    with TcpDevice(dict.fromkeys(range(32), 7)) as gateway:
        gateway.absent, waited = dict.fromkeys(range(2, 32), 11), 0

        def retries():
            return len(gateway.requests) - len(gateway.answered)

        monkeypatch.setattr(polling, "uptime", lambda: waited + 10 * retries())
        channels = {f"d{n}": f"device_id = {n}\nregister = {n}\ntype = 'int16'" for n in range(1, 32)}
        link = f"host = '127.0.0.1'\nport = {gateway.port}\ntimeout_s = 10"
        poller = poller_of(site_file(tmp_path, link, **channels))
        polls = []
        for number in range(400 if poll_s == 10 else 60):
            if number == 50:
                del gateway.absent[5]
            waited += number * poll_s + 1 - polling.uptime()
            polls.append(polled(poller, (number + 1) * poll_s))
            assert polling.uptime() <= (number + 1) * poll_s + 1
    assert all(poll["d1"] == [7] for poll in polls)
    assert (polls[49]["d5"], polls[-1]["d5"]) == (polls[-1]["d31"], [7])
    assert polls[-1]["d31"].endswith("no answer behind the gateway")
    assert retries() <= 30 + most_retries


def test_a_device_that_hangs_up_between_polls_loses_no_reading(tmp_path):
    with TcpDevice({0: 615}) as device:
        device.hangs_up = True
        link = f"host = '127.0.0.1'\nport = {device.port}\ntimeout_s = 10"
        poller = poller_of(site_file(tmp_path, link, oil="register = 0\ntype = 'int16'"))
        assert [polled(poller) for _ in range(3)] == [{"oil": [615]}] * 3


def test_a_silent_tcp_device_is_given_up_on_and_asked_again(tmp_path):
    with TcpDevice({0: 615}) as device:
        link = f"host = '127.0.0.1'\nport = {device.port}\ntimeout_s = 0.5"
        poller, device.silent = poller_of(site_file(tmp_path, link, oil="register = 0\ntype = 'int16'")), True
        assert polled(poller) == {"oil": "no answer within 0.5 s"}
        device.silent = False
        assert polled(poller) == {"oil": [615]}


def test_a_late_rtu_answer_is_not_taken_for_the_next_request(tmp_path):
    with RtuDevice({0: 615, 5: 42}) as device:
        path = site_file(
            tmp_path,
            f"serial = '{device.path}'\nparity = 'N'\ntimeout_s = 0.5",
            oil="register = 0\ntype = 'int16'",
            load="register = 5\ntype = 'int16'",
        )
        poller, device.delays_s = poller_of(path), [0, 0.6]
        assert polled(poller) == {"oil": [615], "load": "no answer within 0.5 s"}
        assert polled(poller) == {"oil": [615], "load": [42]}
        poller.close()


def test_a_late_rtu_answer_is_not_taken_for_another_device_s(tmp_path):
    with RtuDevice({0: 615, 5: 42}) as device:
        path = site_file(
            tmp_path,
            f"serial = '{device.path}'\nparity = 'N'\ntimeout_s = 0.5",
            oil="register = 0\ntype = 'int16'",
            load="device_id = 2\nregister = 5\ntype = 'int16'",
        )
        device.delays_s = [0.6]
        with closing(poller_of(path)) as poller:
            assert polled(poller) == {"oil": "no answer within 0.5 s", "load": [42]}


@pytest.mark.parametrize(("baud", "gap_s"), [(115200, 1.75e-3), (9600, 3.5 * 11 / 9600)])
def test_rtu_frames_keep_their_gap(tmp_path, baud, gap_s):
    with RtuDevice({0: 615}) as device:
        link = f"serial = '{device.path}'\nparity = 'N'\nbaud = {baud}\ntimeout_s = 10"
        with closing(poller_of(site_file(tmp_path, link, oil="register = 0\ntype = 'int16'"))) as poller:
            assert [polled(poller) for _ in range(20)] == [{"oil": [615]}] * 20
    assert min(device.gaps_s) >= gap_s


@pytest.mark.parametrize("noise", [b"", b"\0"])
@pytest.mark.parametrize("delay_s", [0, 0.1])
def test_an_adapter_s_echo_is_never_read_as_a_value(tmp_path, noise, delay_s):
    with RtuDevice({770: 403}) as device:
        device.echo, device.delays_s = noise, [delay_s]
        link = f"serial = '{device.path}'\nparity = 'N'\ntimeout_s = 5"
        with closing(poller_of(site_file(tmp_path, link, oil="register = 770\ntype = 'int16'"))) as poller:
            assert polled(poller) == {"oil": [403]}


@pytest.mark.parametrize("function", [4, 23])
def test_an_answer_to_another_function_is_discarded(tmp_path, function):
    with TcpDevice({0: 615}) as device:
        device.answers_as = function
        poller = poller_of(
            site_file(
                tmp_path, f"host = '127.0.0.1'\nport = {device.port}", oil="register = 0\ntype = 'int16'"
            )
        )
        assert polled(poller) == {"oil": f"the answer is to function {function}, and not to 3"}


def test_coils_discrete_inputs_and_single_bits_are_channels(tmp_path):
    with TcpDevice({0: 1, 1: 0, 2: 1, 7: 0xFFFF, 8: 0b100}) as device:
        path = site_file(
            tmp_path,
            f"host = '127.0.0.1'\nport = {device.port}\ntimeout_s = 10",
            fan="register = 0\ntable = 'coil'",
            pump="register = 1\ntable = 'coil'",
            breaker="register = 2\ntable = 'discrete'",
            all_on="register = 7\nbit = 15",
            first="register = 8\nbit = 2",
            second="register = 8\nbit = 3",
        )
        readings = {channel.name: channel.reading(words) for channel, words in poller_of(path).poll()}
    assert readings == {"fan": 1, "pump": 0, "breaker": 1, "all_on": 1, "first": 1, "second": 0}
    assert device.requests == [(1, 0, 2), (2, 2, 1), (3, 7, 2)]


def test_probe_shows_raw_registers_in_every_order(tmp_path, capsys):
    with TcpDevice({4: 0xDA77, 5: 0xFB41}) as device:
        link = f"host = '127.0.0.1'\nport = {device.port}\ntimeout_s = 10"
        probe(site_file(tmp_path, link, oil="register = 4\ntype = 'float32'\norder = 'DCBA'"))
    lines = {line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines() if line}
    assert lines["raw"] == ["0xDA77", "0xFB41"]
    assert lines["ABCD"][:2] == ["-629671103", "3665296193"]
    assert lines["DCBA"][2] == "31.4335*"
    assert {"CDAB", "BADC"} < lines.keys()


def test_probe_fails_when_a_channel_has_no_reading(tmp_path, capsys):
    path = site_file(
        tmp_path, f"host = '127.0.0.1'\nport = {free_port()}", oil="register = 4\ntype = 'int16'"
    )
    with pytest.raises(CheckFailed, match="No usable reading came for oil"):
        probe(path)
    assert "cannot connect to 127.0.0.1" in capsys.readouterr().out
