"""Numbers in Modbus registers: types, byte orders and "no sensor" codes."""

import struct
from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

FORMATS = {
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "float32": "f",
    "int64": "q",
    "uint64": "Q",
    "float64": "d",
}

ORDERS = {
    1: ("AB", "BA"),
    2: ("ABCD", "CDAB", "BADC", "DCBA"),
    4: ("ABCDEFGH", "GHEFCDAB", "BADCFEHG", "HGFEDCBA"),
}
"""By count of registers, the bytes as they come over the wire. A is the most significant."""


def width(kind: str) -> int:
    """How many registers a type takes."""
    return struct.calcsize(">" + FORMATS[kind]) // 2


def no_sensor(kind: str) -> tuple[int, ...]:
    """The usual codes: either end of a signed integer's range, and the top of an unsigned one's."""
    span = 1 << 16 * width(kind)
    return (-span // 2, span // 2 - 1) if kind.startswith("int") else (span - 1,) * kind.startswith("uint")


def decode(words: Sequence[int], kind: str, order: str) -> float:
    wire, in_order, number = _decoder(kind, order)
    return float(number.unpack(bytes(in_order(wire.pack(*words))))[0])


@cache
def _decoder(kind: str, order: str) -> tuple[struct.Struct, Callable[[bytes], Any], struct.Struct]:
    in_order = itemgetter(*map(order.index, sorted(order)))
    return struct.Struct(f">{len(order) // 2}H"), in_order, struct.Struct(">" + FORMATS[kind])


def encode(value: float, kind: str, order: str) -> tuple[int, ...]:
    ordered = struct.pack(">" + FORMATS[kind], value)
    wire = bytes(ordered["ABCDEFGH".index(letter)] for letter in order)
    return struct.unpack(f">{width(kind)}H", wire)
