"""What one request reads, and how long it has gone without an answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from edgethermo_runtime.agent.protocols.modbus.sources import Polled

MAX_REGISTERS = 125
LONG_SILENCE_S = 600


@dataclass(eq=False)
class RegisterBlock:
    """Adjacent registers of one device. It never spans a hole, which many devices refuse."""

    channels: list[Polled]
    span: range
    powers: dict[int, int | None] = field(default_factory=dict)
    """The scale registers outside its span, as they were last read."""
    misses: int = 1
    """Requests in a row without an answer. It starts in doubt."""
    fault: str | None = None
    heard_at: float = 0
    asked_at: float = 0

    @property
    def device_id(self) -> int:
        return self.channels[0].device_id

    @property
    def silent(self) -> bool:
        return self.misses > 1

    @property
    def turn(self) -> tuple[int, float]:
        """Those that answer are asked first. Among the silent, a short silence is retried more often."""
        if not self.silent:
            return self.misses, 0
        return 2, self.asked_at + min(self.asked_at - self.heard_at, LONG_SILENCE_S)


def blocks_of(channels: Sequence[Polled]) -> list[RegisterBlock]:
    blocks: list[RegisterBlock] = []
    for channel in sorted(channels, key=lambda c: (c.device_id, c.table, c.register)):
        last = blocks[-1] if blocks else None
        if not (
            last
            and (last.device_id, last.channels[0].table) == (channel.device_id, channel.table)
            and channel.register <= last.span.stop
            and channel.end - last.span.start <= MAX_REGISTERS
        ):
            blocks.append(last := RegisterBlock([], range(channel.register, channel.end)))
        last.channels.append(channel)
        last.span = range(last.span.start, max(last.span.stop, channel.end))
        for address in (address for member in last.channels for address in member.addresses):
            if address in (last.span.start - 1, last.span.stop) and len(last.span) < MAX_REGISTERS:
                last.span = range(min(last.span.start, address), max(last.span.stop, address + 1))
    for block in blocks:
        addresses = (address for channel in block.channels for address in channel.addresses)
        block.powers = dict.fromkeys(address for address in addresses if address not in block.span)
    return blocks
