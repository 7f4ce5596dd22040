"""Who may use the server, and for what. The library's own rules are wider than these."""

import hmac
import secrets
from typing import Any

from asyncua import ua
from asyncua.crypto.permission_rules import SimpleRoleRuleset, User, UserRole
from asyncua.server.internal_server import InternalServer
from asyncua.server.internal_session import InternalSession
from asyncua.server.user_managers import UserManager

from edgethermo_runtime.agent.listener import MAX_CLIENTS
from edgethermo_runtime.agent.protocols.opcua.settings import Endpoint

LOGIN_S = 10


class Only(SimpleRoleRuleset):  # type: ignore[misc]
    """The requests that a user who has logged in may make. Nobody else may make any."""

    def __init__(self, requests: set[int]) -> None:
        self._allowed = set(map(ua.NodeId, requests))

    def check_validity(self, user: Any, action_type_id: Any, body: Any) -> bool:
        return user.role == UserRole.User and action_type_id in self._allowed


class Login(UserManager):  # type: ignore[misc]
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    def get_user(
        self, iserver: Any, username: Any = None, password: Any = None, certificate: Any = None
    ) -> User | None:
        right = repr((self._endpoint.username, self._endpoint.password)).encode()
        known = self._endpoint.username is None or hmac.compare_digest(
            repr((username, password)).encode(), right
        )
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


class Sessions(InternalServer):  # type: ignore[misc]
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(Login(endpoint))
        self.max_connections, self.max_pending_activation_seconds = MAX_CLIENTS, LOGIN_S

    def create_session(self, name: str, **_: Any) -> Session:
        return Session(self, name)

    def lookup_external_session(self, auth_token: Any) -> None:
        return None
