"""The site file: where each channel's readings come from, and where results go. docs/site.md lists the keys.

An error names the key and never repeats its value, which may be a secret in the wrong place.
"""

import ipaddress
import math
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from edgethermo_runtime.agent import registers
from edgethermo_runtime.agent.registers import Scaling
from edgethermo_runtime.agent.table import Table
from edgethermo_runtime.errors import BadInput, unknown
from edgethermo_runtime.interface import Interface, Timing
from edgethermo_runtime.stepping.clock import find_zone

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 1 << 20
DAY_S = 86_400
HOST = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|([\da-f]*:){2}[\da-f:.]*", re.ASCII | re.IGNORECASE)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class SerialLine(NamedTuple):
    path: str
    baud: int
    parity: str
    stop_bits: int


class Link(NamedTuple):
    """One Modbus connection, which may reach several devices."""

    name: str
    line: Address | SerialLine
    poll_s: float
    timeout_s: float


class Polled(NamedTuple):
    """A channel read from Modbus registers."""

    name: str
    scaling: Scaling
    link: Link
    device_id: int
    table: str
    register: int
    kind: str
    order: str


class Subscribed(NamedTuple):
    """A channel read from MQTT messages. Each field is a path of keys into a JSON payload."""

    name: str
    scaling: Scaling
    topic: str
    field: tuple[str, ...] = ()
    time_field: tuple[str, ...] = ()
    quality_field: tuple[str, ...] = ()
    good: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Mqtt:
    address: Address
    topic: str
    client_id: str
    tls: bool
    ca_file: Path | None
    cert_file: Path | None
    key_file: Path | None
    username: str | None
    password: str | None = field(repr=False)
    heartbeat_s: float
    queue: int


@dataclass(frozen=True)
class Site:
    path: Path
    zone: str | None
    replay: bool
    late_s: float
    checkpoint_s: float
    settings: dict[str, float]
    polled: tuple[Polled, ...]
    subscribed: tuple[Subscribed, ...]
    mqtt: Mqtt | None
    registers: Address | None
    register_order: str
    metrics: Address | None

    @property
    def channels(self) -> list[str]:
        return [channel.name for channel in self.polled + self.subscribed]

    def timing_of(self, interface: Interface) -> Timing:
        """Raises BadInput unless this site can feed a model with that interface."""
        if interface.timing is None:
            raise BadInput("This model takes operating points, not a stream. Use `edgethermo-device run`.")
        if interface.timing.zone is None and self.zone is None:
            raise BadInput(
                f"{self.path}: zone is missing. The model's history had no time zone, "
                'so name the one its clock kept, such as zone = "Europe/Berlin".'
            )
        for channel in interface.channels:
            if not channel.optional and channel.name not in self.channels:
                raise BadInput(f'{self.path}: channels."{channel.name}" is missing, and the model needs it.')
        known = [setting.name for setting in interface.settings]
        for name in self.settings:
            if name not in known:
                raise BadInput(f"{self.path}: settings.{name}: {unknown('setting', name, known)}")
        for link in (channel.link for channel in self.polled):
            if link.poll_s > interface.timing.period_s:
                raise BadInput(
                    f"{self.path}: modbus.{link.name}.poll_s must be at most the model's period, "
                    f"{interface.timing.period_s:g} s, or some ticks get no reading."
                )
        return interface.timing


def read_site(path: Path) -> Site:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise BadInput(f"{path} is over 1 MiB, which is too large for a site file.")
        top = Table(tomllib.loads(content.decode("utf-8-sig")), path)
    except OSError as error:
        raise BadInput(f"Cannot read the site file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}.") from None

    top.allow("zone replay late_s checkpoint_s settings modbus channels mqtt registers metrics")
    links = {name: _link(name, table) for name, table in top.tables("modbus").items()}
    channels = [_channel(name, table, links) for name, table in top.tables("channels").items()]
    subscribed = tuple(channel for channel in channels if isinstance(channel, Subscribed))
    replay = top.flag("replay", False)
    if not channels:
        raise top.error("channels", "is missing. Add a table such as [channels.OT] for each channel")
    if subscribed and "mqtt" not in top:
        raise top.error("mqtt", "is missing, and a channel with a topic needs a broker")
    stamped = [channel for channel in subscribed if channel.time_field]
    if replay and len(stamped) < len(channels):
        raise top.error("replay", "needs every channel to have a topic and a time_field")
    settings, listener = top.table("settings"), top.table("registers").allow("host port order")
    return Site(
        path=path,
        zone=_zone(top) if "zone" in top else None,
        replay=replay,
        late_s=top.number("late_s", 2 if stamped else 0, 0, DAY_S),
        checkpoint_s=top.number("checkpoint_s", 3600, 0.1, DAY_S),
        settings={name: settings.number(name, None, -3e38, 3e38) for name in settings.keys},
        polled=tuple(channel for channel in channels if isinstance(channel, Polled)),
        subscribed=subscribed,
        mqtt=_mqtt(top.table("mqtt")) if "mqtt" in top else None,
        registers=_address(listener, "127.0.0.1", 5020) if "registers" in top else None,
        register_order=listener.choice("order", "ABCD", registers.ORDERS[2]),
        metrics=_address(top.table("metrics").allow("host port"), "127.0.0.1", 9464)
        if "metrics" in top
        else None,
    )


def _zone(top: Table) -> str:
    name = top.text("zone")
    try:
        find_zone(name)
    except BadInput as error:
        raise BadInput(f"{top.path}: zone: {error}") from None
    return name


def _address(table: Table, default_host: str | None, default_port: int) -> Address:
    host = table.text("host", default_host)
    if not HOST.fullmatch(host):
        raise table.error("host", "must be a name or an IP address alone, with no scheme, user or port")
    return Address(host, table.integer("port", default_port, 1, 65535))


def _link(name: str, table: Table) -> Link:
    line: Address | SerialLine
    if "serial" in table:
        table.allow("serial baud parity stop_bits poll_s timeout_s")
        line = SerialLine(
            table.text("serial"),
            table.integer("baud", 19200, 50, 4_000_000),
            table.choice("parity", "E", ("N", "E", "O")),
            table.integer("stop_bits", 1, 1, 2),
        )
    else:
        line = _address(table.allow("host port serial poll_s timeout_s"), None, 502)
    return Link(name, line, table.number("poll_s", 1, 0.01, DAY_S), table.number("timeout_s", 1, 0.01, 60))


def _channel(name: str, table: Table, links: dict[str, Link]) -> Polled | Subscribed:
    scaling = " scale offset missing min max"
    if "topic" in table:
        table.allow("topic field time_field quality_field good" + scaling)
        for key, needed in ("time_field", "field"), ("quality_field", "field"), ("good", "quality_field"):
            if key in table and needed not in table:
                raise table.error(needed, f"is missing, and {key} needs it")
        return Subscribed(
            name,
            _scaling(table),
            _topic(table),
            table.path_of_keys("field"),
            table.path_of_keys("time_field"),
            table.path_of_keys("quality_field"),
            table.items("good", (str, int, bool)) if "quality_field" in table else (),
        )
    table.allow("modbus topic device_id table register type order" + scaling)
    if "modbus" not in table or not links:
        raise table.error("modbus", "must name a [modbus.NAME] table, unless the channel has a topic")
    kind = table.choice("type", None, list(registers.FORMATS))
    width = registers.width(kind)
    codes = [
        _as_type(table, code, kind)
        for code in table.items("missing", (int, float), registers.NO_SENSOR[kind])
    ]
    return Polled(
        name,
        _scaling(table)._replace(missing=tuple(codes)),
        links[table.choice("modbus", None, list(links))],
        table.integer("device_id", 1, 0, 255),
        table.choice("table", "holding", ("holding", "input")),
        table.integer("register", None, 0, 65536 - width),
        kind,
        # Makers disagree on the order of two registers, and a wrong guess gives a wrong number silently.
        table.choice("order", "AB" if width == 1 else None, registers.ORDERS[width]),
    )


def _as_type(table: Table, code: float, kind: str) -> float:
    """A code as registers of this type decode to it. Manuals write 0x8000 and -32768 alike."""
    width = registers.width(kind)
    order, span = registers.ORDERS[width][0], 1 << 16 * width
    if kind == "float32" and abs(code) < 3.4028235e38:
        return registers.decode(registers.encode(code, kind, order), kind, order)
    if isinstance(code, int) and -span // 2 <= code < span:
        return registers.decode(registers.encode(code % span, f"uint{16 * width}", order), kind, order)
    raise table.error("missing", f"has a code that does not fit the type {kind}")


def _scaling(table: Table) -> Scaling:
    low = table.number("min", -math.inf)
    return Scaling(
        table.number("scale", 1),
        table.number("offset", 0),
        table.items("missing", (int, float), ()),
        low,
        table.number("max", math.inf, low),
    )


def _topic(table: Table) -> str:
    topic = table.text("topic")
    if len(topic) > 1000 or not topic.isprintable() or {"+", "#"} & set(topic):
        raise table.error("topic", "must be one topic of up to 1000 characters, without + or #")
    return topic


def _mqtt(table: Table) -> Mqtt:
    table.allow(
        "host port topic client_id tls ca_file cert_file key_file username password_file heartbeat_s queue"
    )
    certificates = [key for key in ("ca_file", "cert_file", "key_file") if key in table]
    tls = table.flag("tls", bool(certificates) or not _is_loopback(table.text("host")))
    if certificates and not tls:
        raise table.error(certificates[0], "has no use with tls = false")
    for key, needed in ("key_file", "cert_file"), ("password_file", "username"):
        if key in table and needed not in table:
            raise table.error(needed, f"is missing, and {key} needs it")
    password_file = table.file("password_file")
    topic = _topic(table).rstrip("/")
    return Mqtt(
        address=_address(table, None, 8883 if tls else 1883),
        topic=topic,
        client_id=table.text("client_id", topic),
        tls=tls,
        ca_file=table.file("ca_file"),
        cert_file=table.file("cert_file"),
        key_file=table.file("key_file"),
        username=table.text("username") if "username" in table else None,
        password=password_file.read_text("utf-8", "replace").rstrip("\r\n") if password_file else None,
        heartbeat_s=table.number("heartbeat_s", 10, 0.05, 3600),
        queue=table.integer("queue", 100_000, 1, 10_000_000),
    )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
