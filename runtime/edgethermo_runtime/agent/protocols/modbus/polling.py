"""Reads channels from Modbus TCP or RTU. Only the four read functions are sent, so nothing is written."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from pymodbus import ModbusException
from pymodbus.client import ModbusSerialClient, ModbusTcpClient
from pymodbus.exceptions import ConnectionException

from edgethermo_runtime.agent.protocols.modbus.sources import BIT_TABLES, FUNCTIONS, Link, Polled
from edgethermo_runtime.agent.sampling import Reading
from edgethermo_runtime.agent.section import Address
from edgethermo_runtime.agent.uptime import uptime

log = logging.getLogger(__name__)

MAX_REGISTERS = 125
REFUSALS = {1: "illegal function", 2: "illegal address", 4: "device failure", 6: "busy"}


class Poller:
    """The channels of one connection."""

    def __init__(self, link: Link, channels: Sequence[Polled]) -> None:
        self.link, self._blocks = link, adjacent_blocks(channels)
        line = link.line
        self._client: ModbusTcpClient | ModbusSerialClient
        if isinstance(line, Address):
            self._client = ModbusTcpClient(line.host, port=line.port, timeout=link.timeout_s, retries=0)
        else:
            self._client = ModbusSerialClient(
                line.path,
                baudrate=line.baud,
                parity=line.parity,
                stopbits=line.stop_bits,
                timeout=link.timeout_s,
                retries=0,
                trace_packet=self._without_echo,
            )
        self._request = b""

    def poll(self) -> Iterator[tuple[Polled, list[int] | str]]:
        """Each channel's registers, or why it has none. A silent device is asked only once."""
        silent: dict[int, str] = {}
        for block in self._blocks:
            first = block[0]
            try:
                words = silent.get(first.device_id) or self._read(
                    first, max(channel.end for channel in block) - first.register
                )
            except (ModbusException, OSError):
                words = silent[first.device_id] = self._hang_up()
            for channel in block:
                span = slice(channel.register - first.register, channel.end - first.register)
                yield channel, words if isinstance(words, str) else words[span]

    def run(self, deliver: Callable[[list[Reading]], None], stop: threading.Event) -> None:
        """Polls until stopped."""
        faults: dict[Polled, str | None] = {}
        due = uptime()
        while not stop.wait(max(0, due - uptime())):
            due = max(due + self.link.poll_s, uptime())
            for channel, words in self.poll():
                if stop.is_set():
                    break
                fault = words if isinstance(words, str) else None
                if fault != faults.get(channel):
                    log.warning("%s (%s): %s.", channel.name, channel.place, fault or "answers again")
                    faults[channel] = fault
                if isinstance(words, str):
                    deliver([Reading(channel, math.nan, uptime(), fault="no_answer")])
                else:
                    deliver([Reading(channel, channel.reading(words), uptime())])
        self.close()

    def close(self) -> None:
        self._client.close()  # type: ignore[no-untyped-call]

    def _without_echo(self, sending: bool, packet: bytes) -> bytes:
        """Some RS-485 adapters hear what they send, and a request can pass for an answer.

        pymodbus's own option for this loses an answer that starts slowly, and misses an echo after noise.
        """
        if sending:
            self._request = packet
        return packet if sending else packet.rpartition(self._request)[2]

    def _hang_up(self) -> str:
        """Closes the connection after a failure, and says what that was."""
        line, connected = self.link.line, self._client.connected
        if connected and not isinstance(line, Address):
            # RTU answers do not name their request, so a late one must pass before the next is asked.
            time.sleep(self.link.timeout_s)
        self.close()
        if connected:
            return f"no answer within {self.link.timeout_s:g} s"
        return f"cannot connect to {line}" if isinstance(line, Address) else f"cannot open {line.path}"

    def _read(self, first: Polled, count: int) -> list[int] | str:
        client, reused = self._client, self._client.connected
        readers = (
            client.read_coils,
            client.read_discrete_inputs,
            client.read_holding_registers,
            client.read_input_registers,
        )
        function = FUNCTIONS[first.table]
        try:
            answer = readers[function - 1](first.register, count=count, device_id=first.device_id)
        except (ConnectionException, ConnectionError):
            if not reused:
                raise
            # Many devices hang up on a connection that is idle between polls.
            self.close()
            return self._read(first, count)
        if answer.function_code & 0x7F != function:
            return f"the answer is to function {answer.function_code & 0x7F}, and not to {function}"
        if answer.isError():
            code = answer.exception_code
            return f"the device answered with exception {code}" + (
                f", {REFUSALS[code]}" if code in REFUSALS else ""
            )
        bits = first.table in BIT_TABLES
        words = list(map(int, answer.bits if bits else answer.registers))
        return (
            words[:count]
            if len(words) == (count + -count % 8 if bits else count)
            else "the answer has the wrong length"
        )


def pollers(channels: Sequence[Polled]) -> list[Poller]:
    links = dict.fromkeys(channel.link for channel in channels)
    return [Poller(link, [channel for channel in channels if channel.link == link]) for link in links]


def adjacent_blocks(channels: Sequence[Polled]) -> list[list[Polled]]:
    """Channels that one request can read. It never spans a hole, which many devices refuse."""
    blocks: list[list[Polled]] = []
    for channel in sorted(channels, key=lambda c: (c.device_id, c.table, c.register)):
        block = blocks[-1] if blocks else []
        if (
            block
            and (block[0].device_id, block[0].table) == (channel.device_id, channel.table)
            and channel.register <= max(other.end for other in block)
            and channel.end - block[0].register <= MAX_REGISTERS
        ):
            blocks[-1].append(channel)
        else:
            blocks.append([channel])
    return blocks
