"""The site file's OPC UA tables. Off loopback, a connection is encrypted and authenticated by default."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from edgethermo_runtime.agent.section import DAY_S, Address, Section
from edgethermo_runtime.agent.site import Source

PORT = 4840
KEYS = "host port secure cert_file key_file username password_file"
NODE = re.compile(
    r"(ns=(?P<ns>\d{1,5});|nsu=[^;]+;)?"
    r"(i=(?P<i>\d{1,10})|s=.+|g=[\da-fA-F]{8}(-?[\da-fA-F]{4}){6}"
    r"|b=(?=.)([A-Za-z\d+/]{4})*([A-Za-z\d+/]{2}(==|[A-Za-z\d+/]=))?)",
    re.ASCII,
)


@dataclass(frozen=True)
class Endpoint:
    address: Address
    cert_file: Path | None
    """None unless the connection is secure."""
    key_file: Path | None
    username: str | None
    password: str | None = field(repr=False)
    table: str
    trusted_clients: tuple[Path, ...]
    """A server's. With none, any certificate will do."""

    @property
    def url(self) -> str:
        host, port = self.address
        return f"opc.tcp://{f'[{host}]' if ':' in host else host}:{port}"

    @staticmethod
    def read(keys: Section, address: Address, *needed: str) -> "Endpoint":
        """`needed` are the keys besides a certificate that a secure connection must have."""
        needed = ("cert_file", "key_file", *needed)
        given = [key for key in (*needed, "username", "password_file", "trusted_clients") if key in keys]
        if keys.flag("secure", bool(given) or not address.is_loopback):
            for key in (key for key in needed if key not in keys):
                raise keys.error(
                    key, "is missing, and a secure connection needs it. Only secure = false does without"
                )
        elif given:
            raise keys.error(given[0], "has no use with secure = false")
        keys.needs(username="password_file", password_file="username")
        if keys.secret("password_file") == "":
            raise keys.error("password_file", "is empty")
        files = keys.file("cert_file"), keys.file("key_file")
        username = keys.text("username") if "username" in keys else None
        password, table = keys.secret("password_file"), keys.prefix.rstrip(".")
        return Endpoint(address, *files, username, password, table, keys.files("trusted_clients"))


class OpcUaLink(NamedTuple):
    """A server that channels are read from."""

    name: str
    endpoint: Endpoint
    path: str
    server_cert_file: Path | None
    poll_s: float
    timeout_s: float

    @staticmethod
    def read(name: str, keys: Section) -> "OpcUaLink":
        keys.allow(KEYS, "path server_cert_file poll_s timeout_s")
        endpoint = Endpoint.read(keys, keys.address(None, PORT), "server_cert_file")
        path = "/" + keys.text("path").lstrip("/") if "path" in keys else ""
        times = keys.number("poll_s", 1, 0.01, DAY_S), keys.number("timeout_s", 4, 0.01, 60)
        return OpcUaLink(name, endpoint, path, keys.file("server_cert_file"), *times)


@dataclass(frozen=True, eq=False, kw_only=True)
class Node(Source):
    link: OpcUaLink
    node: str


def read_node_id(keys: Section) -> str:
    parts = NODE.fullmatch(text := keys.text("node"))
    if not parts or int(parts["ns"] or 0) >> 16 or int(parts["i"] or 0) >> 32:
        raise keys.error("node", 'must be a node id, such as "ns=2;s=T1.Oil" or "nsu=urn:plant;i=1007"')
    return text
