"""A Modbus TCP client with half the system calls of pymodbus's, which counts when hundreds are polled."""

import socket
import struct

from pymodbus.client import ModbusTcpClient
from pymodbus.exceptions import ConnectionException

# Linux's SO_RCVTIMEO and SO_SNDTIMEO in the form that takes two longs, however wide Python's time_t is.
TIMEOUT_OPTIONS = 20, 21


class TcpClient(ModbusTcpClient):
    """Its socket blocks, and the kernel ends a wait that is too long."""

    def connect(self) -> bool:
        if not self.connected and super().connect() and self.socket:  # type: ignore[no-untyped-call]
            self.socket.setblocking(True)
            timeout = struct.pack("ll", *divmod(round(self.comm_params.timeout_connect * 1e6), 1_000_000))
            for option in TIMEOUT_OPTIONS:
                self.socket.setsockopt(socket.SOL_SOCKET, option, timeout)
        return self.connected

    def recv(self, size: int | None) -> bytes:
        """Empty if nothing came in time."""
        try:
            if self.socket and (data := self.socket.recv(size or 4096)):
                return data
        except BlockingIOError:
            return b""
        self.close()  # type: ignore[no-untyped-call]
        raise ConnectionException("The device hung up.")
