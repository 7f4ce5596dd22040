"""Polls nodes. A subscription says nothing of a steady value, and each sample needs fresh readings."""

import asyncio
import base64
import logging
import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from asyncua import Client, ua
from asyncua.crypto.security_policies import SecurityPolicyBasic256Sha256

from edgethermo_runtime.agent.background import Ready
from edgethermo_runtime.agent.protocols.opcua.certificates import application_uri, content
from edgethermo_runtime.agent.protocols.opcua.settings import Node, OpcUaLink
from edgethermo_runtime.agent.sampling import Reading
from edgethermo_runtime.agent.uptime import uptime

log = logging.getLogger(__name__)

NODES_A_REQUEST = 100
"""Small servers refuse more."""
RETRY_S = 1

Answer = tuple[Node, str, float | None]
"""What came, in words, and the reading: NaN unless its status is good, and None if nothing came."""


class Reader:
    def __init__(
        self,
        link: OpcUaLink,
        nodes: Sequence[Node],
        deliver: Callable[[list[Reading]], None] = lambda _: None,
    ) -> None:
        self._link, self._nodes, self._deliver = link, nodes, deliver
        self._uri: str | None = None
        self._faults: dict[Node, str | None] = {}

    async def run(self, ready: Ready) -> None:
        await self._load()
        ready()
        while True:
            try:
                async with self._session() as (client, identifiers):
                    due = uptime()
                    while True:
                        self._pass_on(await self._read(client, identifiers))
                        due = max(due + self._link.poll_s, uptime())
                        await asyncio.sleep(due - uptime())
            # The library lets whatever a peer sends come out as any kind of error.
            except Exception as error:
                self._pass_on(self._unanswered(error))
                await asyncio.sleep(RETRY_S)

    async def probe(self) -> list[Answer]:
        await self._load()
        try:
            async with self._session() as (client, identifiers):
                return await self._read(client, identifiers)
        except Exception as error:
            return self._unanswered(error)

    async def _load(self) -> None:
        if self._link.endpoint.cert_file:
            self._uri = await application_uri(self._link.endpoint)

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[tuple[Client, list[Any]]]:
        link, endpoint = self._link, self._link.endpoint
        client = Client(endpoint.url + link.path, link.timeout_s)
        if self._uri and endpoint.cert_file and endpoint.key_file and link.server_cert_file:
            client.application_uri = self._uri
            own = content(endpoint.cert_file), content(endpoint.key_file)
            # Requests are encrypted to this certificate, so no other server can answer them.
            await client.set_security(
                SecurityPolicyBasic256Sha256, *own, None, content(link.server_cert_file)
            )
        if endpoint.username and endpoint.password:
            client.set_user(endpoint.username)
            client.set_password(endpoint.password)
        async with client:
            namespaces = await client.get_namespace_array()
            yield client, [_identifier(node.node, namespaces) for node in self._nodes]

    async def _read(self, client: Client, identifiers: list[Any]) -> list[Answer]:
        values = []
        for start in range(0, len(identifiers), NODES_A_REQUEST):
            values += await client.uaclient.read_attributes(
                identifiers[start : start + NODES_A_REQUEST], ua.AttributeIds.Value
            )
        return [_answer(node, value) for node, value in zip(self._nodes, values, strict=True)]

    def _unanswered(self, error: Exception) -> list[Answer]:
        why = f"no answer from {self._link.endpoint.url} ({str(error)[:200] or type(error).__name__})"
        return [(node, why, None) for node in self._nodes]

    def _pass_on(self, answers: list[Answer]) -> None:
        now = uptime()
        self._deliver(
            [
                Reading(
                    node,
                    math.nan if value is None else value,
                    now,
                    fault="no_answer" if value is None else None,
                )
                for node, _, value in answers
            ]
        )
        for node, text, _ in answers:
            fault = None if text.startswith("raw") else text
            if fault != self._faults.get(node):
                log.warning("%s (node %s): %s.", node.name, node.node, fault or "answers again")
                self._faults[node] = fault


def _identifier(text: str, namespaces: list[str]) -> Any:
    """A server may number its namespaces anew at each start. One that it lacks gives a node that it lacks."""
    if text.startswith("nsu="):
        uri, _, rest = text[4:].partition(";")
        text = f"ns={namespaces.index(uri) if uri in namespaces else 65535};{rest}"
    namespace, _, rest = text[3:].partition(";") if text.startswith("ns=") else ("0", "", text)
    if rest.startswith("b="):
        # The library's parser takes base64 that starts with 0x for hexadecimal.
        return ua.NodeId(base64.b64decode(rest[2:]), int(namespace), ua.NodeIdType.ByteString)
    # A string id may itself hold semicolons, which the library's parser may split at.
    return ua.NodeId(rest[2:], int(namespace)) if rest.startswith("s=") else ua.NodeId.from_string(text)


def _answer(node: Node, value: Any) -> Answer:
    raw = value.Value.Value if value.Value else None
    if value.StatusCode and not value.StatusCode.is_good():
        return node, f"the status is {value.StatusCode.name}", math.nan
    if not isinstance(raw, int | float):
        return node, f"the value {raw!r:.60} is not a number", math.nan
    return node, f"raw {raw!r}", node.scaling.reading(float(raw))
