"""An object for each asset, with a variable for each output. A node's id is its name, so it never moves."""

import asyncio
import math
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

from asyncua import Server, ua
from asyncua.crypto.permission_rules import USER_TYPES
from asyncua.crypto.security_policies import SecurityPolicyFactory

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.background import Ready
from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.outstation import EMPTY, Changes, PointValue, image
from edgethermo_runtime.agent.protocols.opcua.certificates import application_uri, content, trusted_clients
from edgethermo_runtime.agent.protocols.opcua.sessions import (
    Discovery,
    Login,
    Only,
    Sessions,
    hang_up_on_expired,
)
from edgethermo_runtime.agent.protocols.opcua.settings import Endpoint
from edgethermo_runtime.interface import Output
from edgethermo_runtime.stepping.rows import words_of

NAMESPACE, INDEX = "urn:edgethermo", 2
STATUS_CODES = {
    "good": ua.StatusCodes.Good,
    "warming_up": ua.StatusCodes.UncertainInitialValue,
    "held": ua.StatusCodes.UncertainSubstituteValue,
    "extrapolating": ua.StatusCodes.UncertainEngineeringUnitsExceeded,
    "invalid": ua.StatusCodes.BadSensorFailure,
    "stale": ua.StatusCodes.BadNoCommunication,
}
TYPES = {"value": ua.VariantType.Float, "alarm": ua.VariantType.Boolean}
"""A label and the status are text."""
UNITS_URI = "http://www.opcfoundation.org/UA/units/un/cefact"
UNIT_CODES = {
    "°C": "CEL",
    "°F": "FAH",
    "K": "KEL",
    "A": "AMP",
    "h": "HUR",
    "min": "MIN",
    "%": "P1",
    "kW": "KWT",
    "MW": "MAW",
    "kVA": "KVA",
    "MVA": "MVA",
}
"""Of UN/CEFACT. Any other unit goes by its name alone."""
_CHANGING = ua.ObjectIds.WriteRequest_Encoding_DefaultBinary, ua.ObjectIds.CallRequest_Encoding_DefaultBinary


class ResultServer:
    def __init__(self, hub: Hub, endpoint: Endpoint) -> None:
        self._endpoint, self._changes, self.woken = endpoint, Changes(hub), asyncio.Event()
        self._objects: dict[str, tuple[Any, dict[str, Output]]] = {}
        """Each asset's object, and every output that it has had."""

    async def serve(self, ready: Ready) -> None:
        self._server = server = await self._configured()
        try:
            await server.start()
        except OSError as error:
            raise self._endpoint.address.unavailable("opcua", error) from None
        try:
            ready()
            while True:
                for asset in self._changes.since_last_call():
                    await self._show(asset)
                    await asyncio.sleep(0)
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self.woken.wait(), 0.5)
                self.woken.clear()
                hang_up_on_expired(server.bserver.clients)
        finally:
            await server.stop()

    async def _configured(self) -> Server:
        endpoint = self._endpoint
        server = Server(Sessions(Login(endpoint, await trusted_clients(endpoint))))
        await server.init()
        server.set_endpoint(endpoint.url)
        server.set_server_name("edgethermo")
        policy, token = ua.SecurityPolicyType.NoSecurity, ua.AnonymousIdentityToken
        if endpoint.cert_file and endpoint.key_file:
            await server.set_application_uri(await application_uri(endpoint))
            certificate, key = content(endpoint.cert_file), content(endpoint.key_file)
            await server.load_certificate(certificate.path_or_content, certificate.extension)
            await server.load_private_key(key.path_or_content, None, key.extension)
            policy, token = ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt, ua.UserNameIdentityToken
            # The library opens a plain channel for discovery, and would answer any request over it.
            server._policies.append(SecurityPolicyFactory(Discovery, ua.MessageSecurityMode.None_))
        server.set_security_policy([policy], Only(set(USER_TYPES) - set(_CHANGING)))
        server.set_identity_tokens([token])
        await server.register_namespace(NAMESPACE)
        return server

    async def _show(self, asset: Asset) -> None:
        title = asset.name or "asset"
        if asset.name not in self._objects:
            made = await self._server.nodes.objects.add_object(
                ua.NodeId(f"/{title}", INDEX), ua.QualifiedName(title, INDEX)
            )
            self._objects[asset.name] = made, {}
        (parent, outputs), now = self._objects[asset.name], image(asset)
        for output in asset.release.interface.outputs:
            if (earlier := outputs.get(output.name)) and (earlier.kind, earlier.unit) != (
                output.kind,
                output.unit,
            ):
                await self._server.delete_nodes([self._server.get_node(_node(asset, output))], recursive=True)
                earlier = None
            if earlier is None:
                await _add_variable(parent, _node(asset, output), output)
            outputs[output.name] = output
        time = datetime.fromtimestamp(now.time, timezone.utc) if now.time else None
        for name, output in outputs.items():
            value = (now.alarms if output.kind == "alarm" else now.values).get(name, EMPTY)
            await self._server.write_attribute_value(_node(asset, output), _data_value(output, value, time))


def _node(asset: Asset, output: Output) -> Any:
    return ua.NodeId(f"{asset.name}/{output.name}" if asset.name else output.name, INDEX)


async def _add_variable(parent: Any, node: Any, output: Output) -> None:
    kind = TYPES.get(output.kind, ua.VariantType.String)
    item = ua.AddNodesItem(
        ParentNodeId=parent.nodeid,
        ReferenceTypeId=ua.NodeId(ua.ObjectIds.HasComponent),
        RequestedNewNodeId=node,
        BrowseName=ua.QualifiedName(output.name, INDEX),
        NodeClass=ua.NodeClass.Variable,
        NodeAttributes=ua.VariableAttributes(
            DisplayName=ua.LocalizedText(output.name),
            DataType=ua.NodeId(kind.value),
            ValueRank=ua.ValueRank.Scalar,
            AccessLevel=ua.AccessLevel.CurrentRead.mask,
            UserAccessLevel=ua.AccessLevel.CurrentRead.mask,
        ),
        TypeDefinition=ua.NodeId(
            ua.ObjectIds.AnalogUnitType if output.unit else ua.ObjectIds.BaseDataVariableType
        ),
    )
    (await parent.session.add_nodes([item]))[0].StatusCode.check()
    if output.unit:
        code = int.from_bytes(UNIT_CODES[output.unit].encode(), "big") if output.unit in UNIT_CODES else -1
        unit = ua.EUInformation(
            NamespaceUri=UNITS_URI, UnitId=code, DisplayName=ua.LocalizedText(output.unit)
        )
        place = (
            ua.NodeId(f"{node.Identifier}/EngineeringUnits", INDEX),
            ua.QualifiedName("EngineeringUnits", 0),
        )
        await type(parent)(parent.session, node).add_property(*place, unit)


def _data_value(output: Output, value: PointValue, time: datetime | None) -> Any:
    shown: Any = None if math.isnan(value.number) else words_of(output).get(value.number, value.number)
    kind = TYPES.get(output.kind, ua.VariantType.String)
    variant = (
        ua.Variant() if shown is None else ua.Variant(bool(shown) if output.kind == "alarm" else shown, kind)
    )
    return ua.DataValue(variant, ua.StatusCode(STATUS_CODES[value.quality]), time, datetime.now(timezone.utc))
