"""Numbers in Modbus registers: types, byte orders and "no sensor" codes."""

import struct
from collections.abc import Sequence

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
