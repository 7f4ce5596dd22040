"""Who may use the server, and for what. The library's own rules are wider than these."""

import hmac
import secrets
import time
from typing import Any

from asyncua import ua
from asyncua.crypto.permission_rules import SimpleRoleRuleset, User, UserRole
from asyncua.crypto.security_policies import SecurityPolicyNone
from asyncua.server.internal_server import InternalServer
from asyncua.server.internal_session import InternalSession
from asyncua.server.user_managers import UserManager

from edgethermo_runtime.agent.listener import MAX_CLIENTS
from edgethermo_runtime.agent.protocols.opcua.settings import Endpoint

LOGIN_S = 10
QUEUE_SIZE = 16
"""The values that wait for each item of a subscriber, and the messages that it may leave unacknowledged."""


class Only(SimpleRoleRuleset):  # type: ignore[misc]
    """The requests that a user who has logged in may make. Nobody else may make any."""

    def __init__(self, requests: set[int]) -> None:
        self._allowed = set(map(ua.NodeId, requests))

    def check_validity(self, user: Any, action_type_id: Any, body: Any) -> bool:
        return user.role == UserRole.User and action_type_id in self._allowed


class Discovery(SecurityPolicyNone):  # type: ignore[misc]
    """A secure server's plain channel. It proves no certificate, so it keeps none and nobody logs in."""

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__(permission_ruleset=Only(set()))


class Login(UserManager):  # type: ignore[misc]
    def __init__(self, endpoint: Endpoint, trusted: set[bytes]) -> None:
        self._endpoint, self._trusted = endpoint, trusted

    def get_user(
        self, iserver: Any, username: Any = None, password: Any = None, certificate: Any = None
    ) -> User | None:
        """`certificate` is the channel's, whose key the client has shown that it holds."""
        if self._endpoint.username is None:
            return User(UserRole.User)
        if not certificate:
            return None
        if self._trusted and certificate not in self._trusted:
            raise ua.uaerrors.BadCertificateUntrusted
        right = repr((self._endpoint.username, self._endpoint.password)).encode()
        known = hmac.compare_digest(repr((username, password)).encode(), right)
        return User(UserRole.User) if known else None


class Session(InternalSession):  # type: ignore[misc]
    """It serves the channel that made it, and ends with it. After a lost link a client logs in afresh.

    The library hands an "external" session to any channel that names its token, before it checks the user.
    """

    def __init__(self, server: Any, name: str) -> None:
        super().__init__(server, server.aspace, server.subscription_service, name, external=False)
        self.auth_token = ua.NodeId(secrets.token_bytes(32), 0, ua.NodeIdType.ByteString)

    async def transfer_subscriptions(self, params: Any, callback: Any) -> list[Any]:
        """The library would say that it had, and then never publish. Refused, a client subscribes again."""
        unknown = ua.StatusCode(ua.StatusCodes.BadSubscriptionIdInvalid)
        return [ua.TransferResult(unknown) for _ in params.SubscriptionIds]

    def republish(self, params: Any) -> Any:
        """For a message that it lacks, asyncua 2.1 sends an empty one, and a client then asks for ever."""
        if not (message := super().republish(params)).NotificationData:
            raise ua.uaerrors.BadMessageNotAvailable
        return message

    async def create_monitored_items(self, params: Any) -> Any:
        _revise_queue_sizes(params.ItemsToCreate)
        return await super().create_monitored_items(params)

    async def modify_monitored_items(self, params: Any) -> Any:
        _revise_queue_sizes(params.ItemsToModify)
        return await super().modify_monitored_items(params)


class Sessions(InternalServer):  # type: ignore[misc]
    def __init__(self, login: Login) -> None:
        super().__init__(login)
        self.max_connections, self.max_pending_activation_seconds = MAX_CLIENTS, LOGIN_S
        self.max_monitored_item_queue_size = self.max_unacked_messages_per_subscription = QUEUE_SIZE
        self.max_subscriptions = 8 * MAX_CLIENTS

    def create_session(self, name: str, **_: Any) -> Session:
        return Session(self, name)

    def lookup_external_session(self, auth_token: Any) -> None:
        return None

    def register_server(self, *_: Any) -> None:
        """RegisterServer2 comes here too. Neither needs a session, so no rule for users would stop them."""
        raise ua.uaerrors.BadServiceUnsupported


def hang_up_on_expired(clients: list[Any]) -> None:
    """The library keeps the socket of a client that vanished, and enough of those would shut all out."""
    for client in clients:
        session, heard_at = client.processor.session, client.processor.session_last_activity
        if session and not session.is_activated() and time.monotonic() - heard_at > LOGIN_S:
            client.transport.abort()


def _revise_queue_sizes(items: list[Any]) -> None:
    """The specification takes 0 for 1. The library takes it for no limit, and checks no modified size."""
    for item in items:
        item.RequestedParameters.QueueSize = min(item.RequestedParameters.QueueSize or 1, QUEUE_SIZE)
