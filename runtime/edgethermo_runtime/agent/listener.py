"""A TCP server that no client can block or exhaust."""

import socket
import socketserver
import threading
from contextlib import ExitStack, suppress
from typing import Any

from edgethermo_runtime.agent.section import Address

MAX_CLIENTS = 32


class Listener(socketserver.ThreadingTCPServer):
    """Each client has a thread. One too many takes the place of the client that was served longest ago."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CLIENTS

    def __init__(self, address: Address, table: str, handler: Any, connections: ExitStack) -> None:
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        self.served: dict[Any, float] = {}
        """When each client last got an answer. A handler that keeps its client says so here."""
        try:
            super().__init__(address, handler)
        except OSError as error:
            raise address.unavailable(table, error) from None
        connections.enter_context(self)
        connections.callback(self._hang_up)
        threading.Thread(target=self.serve_forever, args=[5], daemon=True).start()
        connections.callback(self.shutdown)
        # This wakes that thread, so it need not keep looking for the end.
        connections.callback(self.socket.shutdown, socket.SHUT_RDWR)

    def verify_request(self, request: Any, _: Any) -> bool:
        self._hang_up(keep=MAX_CLIENTS - 1)
        self.served[request] = 0
        return True

    def close_request(self, request: Any) -> None:
        self.served.pop(request, None)
        request.close()

    def handle_error(self, *_: Any) -> None:
        """A client that hangs up or talks nonsense is not the agent's news."""

    def _hang_up(self, keep: int = 0) -> None:
        served = self.served.copy()
        for client in sorted(served, key=served.__getitem__)[: -keep or None]:
            self.served.pop(client, None)
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
