"""The site file's Modbus connections, and the channels that are read over them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edgethermo_runtime.agent.protocols.modbus import registers
from edgethermo_runtime.agent.section import DAY_S, Address, Section
from edgethermo_runtime.agent.site import SCALING_KEYS, Scaling, Source

FUNCTIONS = {"holding": 3, "input": 4, "coil": 1, "discrete": 2}
BIT_TABLES = ("coil", "discrete")
MAX_POWER = 10


class SerialLine(NamedTuple):
    path: str
    baud: int
    parity: str
    stop_bits: int

    @property
    def gap_s(self) -> float:
        """The silence that parts two frames: 3.5 characters, or a fixed time on a fast line."""
        bits = max(11, 9 + (self.parity != "N") + self.stop_bits)
        return 3.5 * bits / self.baud if self.baud <= 19200 else 1.75e-3


class ModbusLink(NamedTuple):
    """One connection, which may reach several devices."""

    name: str
    line: Address | SerialLine
    poll_s: float
    timeout_s: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Polled(Source):
    link: ModbusLink
    device_id: int
    table: str
    register: int
    kind: str
    order: str
    bit: int | None = None
    scale_register: int | None = None
    """It holds a power of ten, as in SunSpec. Its word comes after the value's own."""

    @property
    def end(self) -> int:
        return self.register + len(self.order) // 2

    @property
    def addresses(self) -> list[int]:
        return [
            *range(self.register, self.end),
            *([] if self.scale_register is None else [self.scale_register]),
        ]

    @property
    def place(self) -> str:
        what = self.table if self.table in BIT_TABLES else f"{self.table} register"
        bit = "" if self.bit is None else f", bit {self.bit}"
        return f"{self.link.name}, device {self.device_id}, {what} {self.register}{bit}"

    def reading(self, words: Sequence[int]) -> float:
        words, scaling = self._scaled(words)
        raw = registers.decode(words, self.kind, self.order)
        return scaling.reading(raw if self.bit is None else int(raw) >> self.bit & 1)

    def decodings(self, words: Sequence[int]) -> Iterator[str]:
        """What the registers mean as each type in each order, scaled. A star marks the site's choice."""
        if self.table in BIT_TABLES or self.bit is not None:
            yield "raw " + " ".join(f"{word:b}" if self.bit is None else f"{word:016b}" for word in words)
            return
        yield "raw " + " ".join(f"0x{word:04X}" for word in words)
        words, scaling = self._scaled(words)
        kinds = [kind for kind in registers.FORMATS if registers.width(kind) == len(words)]
        margin = max(len("order"), len(self.order))
        yield "order".ljust(margin) + "".join(f"{kind:>15} " for kind in kinds).rstrip()
        for order in registers.ORDERS[len(words)]:
            line = order.ljust(margin)
            for kind in kinds:
                value = registers.decode(words, kind, order) * scaling.scale + scaling.offset
                digits = 6 if kind == "float32" else 10 if len(words) < 4 else 7
                line += f"{value:15.{digits}g}{'*' if (kind, order) == (self.kind, self.order) else ' '}"
            yield line.rstrip()

    def _scaled(self, words: Sequence[int]) -> tuple[Sequence[int], Scaling]:
        """The value's own words, and their scaling. SunSpec's "not implemented", 0x8000, is no power."""
        if self.scale_register is None:
            return words, self.scaling
        power = registers.decode(words[-1:], "int16", "AB" if self.order[0] < self.order[1] else "BA")
        factor = 10**power if abs(power) <= MAX_POWER else math.nan
        return words[:-1], self.scaling._replace(scale=self.scaling.scale * factor)


def read_link(name: str, keys: Section) -> ModbusLink:
    line: Address | SerialLine
    if "serial" in keys:
        keys.allow("serial baud parity stop_bits poll_s timeout_s")
        baud, parity = keys.integer("baud", 19200, 50, 4_000_000), keys.choice("parity", "E", ("N", "E", "O"))
        line = SerialLine(keys.text("serial"), baud, parity, keys.integer("stop_bits", 1, 1, 2))
    else:
        line = keys.allow("host port serial poll_s timeout_s").address(None, 502)
    return ModbusLink(
        name, line, keys.number("poll_s", 1, 0.01, DAY_S), keys.number("timeout_s", 1, 0.01, 60)
    )


def read_polled(name: str, keys: Section, links: dict[str, ModbusLink]) -> Polled:
    table = keys.choice("table", "holding", list(FUNCTIONS))
    of_a_register = "type order bit" + " scale_register" * ("bit" not in keys)
    keys.allow("modbus device_id table register", "" if table in BIT_TABLES else of_a_register, SCALING_KEYS)
    link, is_bit = links[keys.choice("modbus", None, list(links))], table in BIT_TABLES or "bit" in keys
    kinds = ["uint16", "uint32"] if is_bit else list(registers.FORMATS)
    kind = keys.choice("type", "uint16" if is_bit else None, kinds)
    width = registers.width(kind)
    codes = keys.items("missing", (int, float), () if is_bit else registers.no_sensor(kind))
    return Polled(
        name=name,
        scaling=Scaling.read(keys)._replace(missing=tuple(_as_type(keys, code, kind) for code in codes)),
        poll_s=link.poll_s,
        poll_key=f"modbus.{link.name}.poll_s",
        link=link,
        device_id=keys.integer("device_id", 1, 0, 255),
        table=table,
        bit=keys.integer("bit", None, 0, 16 * width - 1) if "bit" in keys else None,
        register=keys.integer("register", None, 0, 65536 - width),
        scale_register=keys.integer("scale_register", None, 0, 65535) if "scale_register" in keys else None,
        kind=kind,
        # Makers disagree on the order of two registers, and a wrong guess gives a wrong number silently.
        order=keys.choice("order", "AB" if width == 1 else None, registers.ORDERS[width]),
    )


def _as_type(keys: Section, code: float, kind: str) -> float:
    """A code as registers of this type decode to it. Manuals write 0x8000 and -32768 alike."""
    width = registers.width(kind)
    order, span = registers.ORDERS[width][0], 1 << 16 * width
    if abs(code) < {"float32": 3.4028235e38, "float64": 1e308}.get(kind, 0):
        return registers.decode(registers.encode(code, kind, order), kind, order)
    if isinstance(code, int) and -span // 2 <= code < span:
        return registers.decode(registers.encode(code % span, f"uint{16 * width}", order), kind, order)
    raise keys.error("missing", f"has a code that does not fit the type {kind}")
