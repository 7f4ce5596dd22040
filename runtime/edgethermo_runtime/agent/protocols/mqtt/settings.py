"""The site file's [mqtt] table."""

from dataclasses import dataclass, field
from pathlib import Path

from edgethermo_runtime.agent.section import Address, Section


@dataclass(frozen=True)
class MqttSettings:
    address: Address
    topic: str
    client_id: str | None
    tls: bool
    ca_file: Path | None
    cert_file: Path | None
    key_file: Path | None
    username: str | None
    password: str | None = field(repr=False)
    heartbeat_s: float
    queue: int


def read_topic(keys: Section, key: str = "topic") -> str:
    topic = keys.text(key)
    if len(topic) > 1000 or not topic.isprintable() or {"+", "#"} & set(topic):
        raise keys.error(key, "must be one topic of up to 1000 characters, without + or #")
    return topic


def read_settings(keys: Section) -> MqttSettings:
    keys.allow(
        "host port topic client_id tls ca_file cert_file key_file username password_file heartbeat_s queue",
        "plan_topic",
    )
    keys.needs(key_file="cert_file", password_file="username")
    certificates = [key for key in ("ca_file", "cert_file", "key_file") if key in keys]
    tls = keys.flag("tls", bool(certificates) or not keys.address(None, 1883).is_loopback)
    if certificates and not tls:
        raise keys.error(certificates[0], "has no use with tls = false")
    topic = read_topic(keys).rstrip("/")
    return MqttSettings(
        address=keys.address(None, 8883 if tls else 1883),
        topic=topic,
        client_id=keys.text("client_id") if "client_id" in keys else None,
        tls=tls,
        ca_file=keys.file("ca_file"),
        cert_file=keys.file("cert_file"),
        key_file=keys.file("key_file"),
        username=keys.text("username") if "username" in keys else None,
        password=keys.secret("password_file"),
        heartbeat_s=keys.number("heartbeat_s", 10, 0.05, 3600),
        queue=keys.integer("queue", 100_000, 1, 10_000_000),
    )
