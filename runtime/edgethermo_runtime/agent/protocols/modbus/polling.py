"""Reads channels from Modbus TCP or RTU. Only the four read functions are sent, so nothing is written."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from pymodbus import ModbusException
from pymodbus.client import ModbusSerialClient
from pymodbus.exceptions import ConnectionException

from edgethermo_runtime.agent.protocols.modbus.blocks import RegisterBlock, blocks_of
from edgethermo_runtime.agent.protocols.modbus.sources import (
    BIT_TABLES,
    FUNCTIONS,
    ModbusLink,
    Polled,
    SerialLine,
)
from edgethermo_runtime.agent.protocols.modbus.tcp_client import TcpClient
from edgethermo_runtime.agent.sampling import Reading
from edgethermo_runtime.agent.section import Address
from edgethermo_runtime.agent.uptime import uptime

log = logging.getLogger(__name__)

REFUSALS = {
    1: "illegal function",
    2: "illegal address",
    4: "device failure",
    6: "busy",
    10: "no path through the gateway",
    11: "no answer behind the gateway",
}
NO_ANSWER_BEHIND_GATEWAY = 11
RETRY_AFTER = 9
"""Timeouts. So a retry for which the polls leave no room takes a tenth of the line's time."""


class Refused(Exception):
    """An answer came, but no registers."""


class Unanswered(Exception):
    """Nothing came, and the line was held up for that long."""


class NoConnection(Exception):
    """The connection could not be opened."""


class Poller:
    """The channels of one connection."""

    def __init__(self, link: ModbusLink, channels: Sequence[Polled]) -> None:
        self.link, self._blocks = link, blocks_of(channels)
        line = link.line
        self._client: TcpClient | ModbusSerialClient
        if isinstance(line, Address):
            self._client = TcpClient(line.host, port=line.port, timeout=link.timeout_s, retries=0)
        else:
            self._client = ModbusSerialClient(
                line.path,
                baudrate=line.baud,
                parity=line.parity,
                stopbits=line.stop_bits,
                timeout=link.timeout_s,
                retries=0,
                trace_packet=self._on_the_line,
            )
        self._request, self._received_at, self._retry_at = b"", 0.0, 0.0
        self._quiet_until: dict[int, float] = {}

    def poll(self, until: float = math.inf) -> Iterator[tuple[Polled, list[int] | str]]:
        """Each channel's registers, or why it has none. `until` is the uptime of the next poll.

        Devices that answer are always asked, and the others as far as their timeouts leave room.
        """
        skipped: dict[int, str] = {}
        retried_in_vain = False
        for block in sorted(self._blocks, key=lambda block: block.turn):
            words: dict[int, int] = {}
            if block.device_id in skipped:
                block.fault = skipped[block.device_id]
            elif self._is_turn_of(block, until, retried_in_vain):
                try:
                    words = self._ask(block)
                except Unanswered as error:
                    block.fault = skipped[block.device_id] = str(error)
                    retried_in_vain |= block.silent
                except NoConnection as error:
                    block.fault = str(error)
                    skipped = {other.device_id: block.fault for other in self._blocks}
            for channel in block.channels:
                if words or block.fault:
                    yield channel, block.fault or [words[address] for address in channel.addresses]

    def run(self, deliver: Callable[[list[Reading]], None], stop: threading.Event) -> None:
        """Polls until stopped."""
        faults: dict[Polled, str | None] = {}
        due = uptime()
        while not stop.wait(max(0, due - uptime())):
            due = max(due + self.link.poll_s, uptime())
            for channel, words in self.poll(due):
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

    def _is_turn_of(self, block: RegisterBlock, until: float, retried_in_vain: bool) -> bool:
        now = uptime()
        start = max(now, self._quiet_until.get(block.device_id, 0))
        if start + self.link.timeout_s <= until:
            return True
        if start > now or retried_in_vain:
            return False
        return not block.silent or now >= self._retry_at or all(other.misses for other in self._blocks)

    def _ask(self, block: RegisterBlock) -> dict[int, int]:
        """Its words by address. If the device refuses there are none, and the block has a fault."""
        if (wait_s := self._quiet_until.get(block.device_id, 0) - uptime()) > 0:
            time.sleep(wait_s)
        block.asked_at = uptime()
        try:
            words, block.fault = self._read_with_powers(block), None
        except Refused as refusal:
            words, block.fault = {}, str(refusal)
        except Unanswered:
            if block.silent:
                self._retry_at = uptime() + RETRY_AFTER * self.link.timeout_s
            block.misses += 1
            if isinstance(self.link.line, SerialLine):
                # An RTU answer names its device and not its request, so a late one must pass first.
                self._quiet_until[block.device_id] = uptime() + self.link.timeout_s
            raise
        if block.silent:
            self._retry_at = 0
            for other in (other for other in self._blocks if other.device_id == block.device_id):
                other.misses = min(other.misses, 1)
        block.misses, block.heard_at = 0, uptime()
        return words

    def _read_with_powers(self, block: RegisterBlock) -> dict[int, int]:
        """A device may change its scale between two requests, so a value counts once that has stood still."""
        first = block.channels[0]
        for _ in range(3):
            words = dict(zip(block.span, self._read(first, block.span), strict=True))
            powers = {address: self._read(first, range(address, address + 1))[0] for address in block.powers}
            if powers == block.powers:
                return words | powers
            block.powers = {**powers}
        raise Refused("its scale register keeps changing")

    def _on_the_line(self, sending: bool, packet: bytes) -> bytes:
        """Keeps the gap between frames, which pymodbus does not, and discards an adapter's echo.

        An echoed request can pass for an answer. pymodbus's own option for this loses an answer that
        starts slowly, and misses an echo after noise.
        """
        if not sending:
            self._received_at = uptime()
            return packet.rpartition(self._request)[2]
        assert isinstance(self.link.line, SerialLine)
        time.sleep(max(0, self._received_at + self.link.line.gap_s - uptime()))
        self._request = packet
        return packet

    def _hang_up(self) -> Exception:
        """Closes the connection after a failure, and says what that was."""
        line, connected = self.link.line, self._client.connected
        self.close()
        if connected:
            return Unanswered(f"no answer within {self.link.timeout_s:g} s")
        return NoConnection(
            f"cannot connect to {line}" if isinstance(line, Address) else f"cannot open {line.path}"
        )

    def _read(self, first: Polled, span: range) -> list[int]:
        client, reused, count = self._client, self._client.connected, len(span)
        readers = (
            client.read_coils,
            client.read_discrete_inputs,
            client.read_holding_registers,
            client.read_input_registers,
        )
        function = FUNCTIONS[first.table]
        try:
            answer = readers[function - 1](span.start, count=count, device_id=first.device_id)
        except (ModbusException, OSError) as error:
            if not (reused and isinstance(error, ConnectionException | ConnectionError)):
                raise self._hang_up() from None
            # Many devices hang up on a connection that is idle between polls.
            self.close()
            return self._read(first, span)
        if answer.function_code & 0x7F != function:
            raise Refused(f"the answer is to function {answer.function_code & 0x7F}, and not to {function}")
        if answer.isError():
            code = answer.exception_code
            why = f"the device answered with exception {code}" + (
                f", {REFUSALS[code]}" if code in REFUSALS else ""
            )
            raise (Unanswered if code == NO_ANSWER_BEHIND_GATEWAY else Refused)(why)
        bits = first.table in BIT_TABLES
        words = list(map(int, answer.bits if bits else answer.registers))
        if len(words) != (count + -count % 8 if bits else count):
            raise Refused("the answer has the wrong length")
        return words[:count]


def pollers(channels: Sequence[Polled]) -> list[Poller]:
    links = dict.fromkeys(channel.link for channel in channels)
    return [Poller(link, [channel for channel in channels if channel.link == link]) for link in links]
