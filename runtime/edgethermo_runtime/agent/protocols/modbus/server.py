"""Serves results as Modbus TCP registers. Only the two functions that read registers exist.

It does without pymodbus, which would cost a site that polls nothing 4 MiB for a header of four fields.
"""

import struct
from collections.abc import Callable
from contextlib import ExitStack
from socket import socket
from typing import Any

from edgethermo_runtime.agent.listener import Listener
from edgethermo_runtime.agent.section import Address
from edgethermo_runtime.agent.uptime import uptime

READ_HOLDING, READ_INPUT = 3, 4
ILLEGAL_FUNCTION, ILLEGAL_ADDRESS, ILLEGAL_VALUE, GATEWAY_NO_RESPONSE = 1, 2, 3, 11
MAX_REGISTERS, MAX_REQUEST_BYTES = 125, 253
HEADER = struct.Struct(">HHHB")
"""The transaction, the protocol, the bytes that follow their own count, and the device id."""


def answer(request: bytes, words: list[int]) -> bytes:
    function, fields = request[0], request[1:]
    first, count = struct.unpack(">HH", fields) if len(fields) == 4 else (0, 0)
    if function not in (READ_HOLDING, READ_INPUT):
        refusal = ILLEGAL_FUNCTION
    elif not words:
        refusal = GATEWAY_NO_RESPONSE
    elif not 0 < count <= MAX_REGISTERS:
        refusal = ILLEGAL_VALUE
    elif first + count > len(words):
        refusal = ILLEGAL_ADDRESS
    else:
        return struct.pack(f">BB{count}H", function, 2 * count, *words[first : first + count])
    return bytes([function | 0x80, refusal])


def serve_registers(address: Address, image: Callable[[int], list[int]], connections: ExitStack) -> None:
    """`image` gives a device id's registers, or none. It is asked anew, so no answer mixes two ticks."""

    def handle(client: socket, _: Any, listener: Listener) -> None:
        with client.makefile("rb") as stream:
            while len(header := stream.read(HEADER.size)) == HEADER.size:
                transaction, protocol, length, device = HEADER.unpack(header)
                if protocol or not 0 < (size := length - 1) <= MAX_REQUEST_BYTES:
                    return
                if len(request := stream.read(size)) < size:
                    return
                reply, listener.served[client] = answer(request, image(device)), uptime()
                client.sendall(HEADER.pack(transaction, 0, len(reply) + 1, device) + reply)

    Listener(address, "registers", handle, connections)
