"""Numbers in Modbus registers: types, byte orders, scales and "no sensor" codes."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

FORMATS = {"int16": "h", "uint16": "H", "int32": "i", "uint32": "I", "float32": "f"}

ORDERS = {1: ("AB", "BA"), 2: ("ABCD", "CDAB", "BADC", "DCBA")}
"""By count of registers, the bytes as they come over the wire. A is the most significant."""

NO_SENSOR = {
    "int16": (-0x8000, 0x7FFF),
    "uint16": (0xFFFF,),
    "int32": (-0x8000_0000, 0x7FFF_FFFF),
    "uint32": (0xFFFF_FFFF,),
    "float32": (),
}


def width(kind: str) -> int:
    """How many registers a type takes."""
    return struct.calcsize(">" + FORMATS[kind]) // 2


def decode(words: Sequence[int], kind: str, order: str) -> float:
    wire = struct.pack(f">{len(words)}H", *words)
    ordered = bytes(wire[order.index(letter)] for letter in sorted(order))
    return float(struct.unpack(">" + FORMATS[kind], ordered)[0])


def encode(value: float, kind: str, order: str) -> tuple[int, ...]:
    ordered = struct.pack(">" + FORMATS[kind], value)
    wire = bytes(ordered["ABCD".index(letter)] for letter in order)
    return struct.unpack(f">{width(kind)}H", wire)


class Scaling(NamedTuple):
    """From a number as the equipment sends it to a reading in the channel's unit."""

    scale: float = 1.0
    offset: float = 0.0
    missing: tuple[float, ...] = ()
    """Raw numbers that mean "no sensor"."""
    low: float = -math.inf
    high: float = math.inf

    def reading(self, raw: float) -> float:
        """NaN for a "no sensor" code or a value out of range, so that neither enters an average."""
        value = raw * self.scale + self.offset
        # Past 3e38 a float32 is infinite.
        usable = raw not in self.missing and self.low <= value <= self.high and abs(value) < 3e38
        return value if usable else math.nan
