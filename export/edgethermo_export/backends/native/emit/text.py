"""Numbers and users' text as C source."""

import re
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

C_TYPES = {
    "float32": "float",
    "uint16": "uint16_t",
    "int16": "int16_t",
    "uint32": "uint32_t",
    "int32": "int32_t",
    "uint8": "uint8_t",
    "int8": "int8_t",
}
# A compiler reads a string many times faster than a list of numbers, and nobody reads a table this large.
MAX_LISTED_BYTES = 384 * 1024
_NOT_FINITE = {"nan": "ET_NAN", "inf": "ET_INFINITY", "-inf": "-ET_INFINITY"}


def c_float(value: float) -> str:
    """The shortest literal that reads back as the same float32."""
    digits = str(np.float32(value))
    return _NOT_FINITE.get(digits, digits + "f")


def c_string(text: str) -> str:
    """A literal that holds any text and is safe inside a comment too."""
    safe = re.compile(rb"[^ -~]|[\"\\?*]")
    return '"' + safe.sub(lambda byte: b"\\%03o" % byte[0][0], text.encode()).decode() + '"'


def c_names(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """A distinct upper-case identifier for each name."""
    used, identifiers = set(taken), []
    for position, name in enumerate(names):
        identifier = "_".join(re.findall("[A-Z0-9]+", name.upper())) or "UNNAMED"
        while identifier in used:
            identifier += f"_{position}"
        used.add(identifier)
        identifiers.append(identifier)
    return identifiers


def c_table(name: str, values: NDArray[Any], portable: bool) -> str:
    flat = values.ravel()
    if flat.nbytes > MAX_LISTED_BYTES and not portable:
        members = f"char bytes[{flat.nbytes + 1}]; {C_TYPES[flat.dtype.name]} values[{flat.size}];"
        table = (
            f"static const union {{ {members} }} {name}_packed ET_ALIGNED = {{{c_bytes(flat.tobytes())}}};"
        )
        return f"{table}\n#define {name} {name}_packed.values"
    if flat.dtype != np.float32:
        items, per_line = list(map(str, flat.tolist())), 9 if flat.itemsize == 4 else 16
    elif flat.size > 256:
        # Nine digits also read back exactly, and print several times faster than the shortest.
        items, per_line = [f"{value:.8e}f" for value in flat.tolist()], 6
    else:
        items, per_line = list(map(c_float, flat)), 6
    lines = ",\n    ".join(", ".join(items[i : i + per_line]) for i in range(0, len(items), per_line))
    aligned = " ET_ALIGNED" if flat.size >= 64 else ""
    return f"static const {C_TYPES[flat.dtype.name]} {name}[{flat.size}]{aligned} = {{\n    {lines}\n}};"


def c_bytes(content: bytes) -> str:
    """A string literal of many lines."""
    escapes = np.frombuffer(b"".join(b"\\%03o" % byte for byte in range(256)), np.uint32)
    text = escapes[np.frombuffer(content, np.uint8)].tobytes().decode()
    return "".join(f'\n"{text[i : i + 128]}"' for i in range(0, len(text), 128))


def indent(code: str) -> str:
    return textwrap.indent(code, "    ")
