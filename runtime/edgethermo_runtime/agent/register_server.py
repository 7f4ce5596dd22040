"""Serves results as Modbus TCP registers that can be read and never written."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from edgethermo_runtime.agent.register_map import REGISTERS
from edgethermo_runtime.agent.site import Address
from edgethermo_runtime.errors import BadInput

# A client's malformed request is not the agent's news.
logging.getLogger("pymodbus").setLevel(logging.CRITICAL + 1)

READ_HOLDING, READ_INPUT = 3, 4


@contextmanager
def serving_registers(address: Address, image: Callable[[], list[int]]) -> Iterator[None]:
    """`image` is asked afresh for each request, so an answer never mixes two ticks."""

    async def answer(function: int, _start: int, first: int, count: int, block: list[int], _: Any) -> Any:
        if function not in (READ_HOLDING, READ_INPUT):
            return ExcCodes.ILLEGAL_FUNCTION
        words = image()
        block[: len(words)] = words
        return ExcCodes.ILLEGAL_ADDRESS if first + count > len(words) else None

    async def listen() -> ModbusTcpServer:
        block = SimData(0, count=REGISTERS, datatype=DataType.REGISTERS, readonly=True)
        # Device 0 stands for every device id.
        server = ModbusTcpServer(SimDevice(0, block, action=answer), address=address)
        await server.serve_forever(background=True)
        return server

    loop = asyncio.new_event_loop()
    try:
        server = loop.run_until_complete(listen())
    except RuntimeError:
        loop.close()
        raise BadInput(f"Cannot listen on {address}. Check registers.host and registers.port.") from None
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield
    finally:
        asyncio.run_coroutine_threadsafe(server.shutdown(), loop).result()  # type: ignore[no-untyped-call]
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
