"""Serves results as Modbus TCP registers. Only the two functions that read registers exist."""

import struct
from collections.abc import Callable
from contextlib import ExitStack
from socket import socket
from typing import Any

from pymodbus.constants import ExcCodes
from pymodbus.framer import FramerSocket
from pymodbus.pdu import DecodePDU

from edgethermo_runtime.agent.listener import Listener
from edgethermo_runtime.agent.section import Address
from edgethermo_runtime.agent.uptime import uptime

READ_HOLDING, READ_INPUT = 3, 4
MAX_REGISTERS, MAX_FRAME_BYTES = 125, 260


def answer(request: bytes, words: list[int]) -> bytes:
    function, fields = request[0], request[1:]
    first, count = struct.unpack(">HH", fields) if len(fields) == 4 else (0, 0)
    if function not in (READ_HOLDING, READ_INPUT):
        refusal = ExcCodes.ILLEGAL_FUNCTION
    elif not words:
        refusal = ExcCodes.GATEWAY_NO_RESPONSE
    elif not 0 < count <= MAX_REGISTERS:
        refusal = ExcCodes.ILLEGAL_VALUE
    elif first + count > len(words):
        refusal = ExcCodes.ILLEGAL_ADDRESS
    else:
        return struct.pack(f">BB{count}H", function, 2 * count, *words[first : first + count])
    return bytes([function | 0x80, refusal])


def serve_registers(address: Address, image: Callable[[int], list[int]], connections: ExitStack) -> None:
    """`image` gives a device id's registers, or none. It is asked anew, so no answer mixes two ticks."""

    def handle(client: socket, _: Any, listener: Listener) -> None:
        framer, received = FramerSocket(DecodePDU(True)), b""
        while len(received) < MAX_FRAME_BYTES and (more := client.recv(MAX_FRAME_BYTES)):
            received += more
            while (frame := framer.decode(received))[0]:
                used, device, transaction, request = frame
                received, listener.served[client] = received[used:], uptime()
                client.sendall(framer.encode(answer(request, image(device)), device, transaction))

    Listener(address, "registers", handle, connections)
