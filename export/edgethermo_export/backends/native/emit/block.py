"""The block of parameters: its layout as a C type, its bytes, and the file that builds them in."""

import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgethermo_export.backends.native.emit.text import C_TYPES, MAX_LISTED_BYTES, c_bytes, indent

VERSION = 1
MAGIC = b"ETPB"
# `et_head` in edgethermo_block.h, after its magic number and checksum.
_HEAD = struct.Struct("<II8sI20s")
_HEAD_BYTES = 8 + _HEAD.size
_LINE_BYTES, _WORDS_IN_A_ROW = 64, 8


class ParameterBlock:
    def __init__(self, tables: dict[str, NDArray[Any]], for_vectors: bool) -> None:
        self._members = ["et_head head;"]
        self._starts = {"head": 0}
        self._body = bytearray()
        for name, values in tables.items():
            self._align(_LINE_BYTES if for_vectors and values.nbytes >= _LINE_BYTES else 4)
            self._starts[name] = self.size
            self._members.append(f"{C_TYPES[values.dtype.name]} {name}[{values.size}];")
            self._body += values.astype(values.dtype.newbyteorder("<")).tobytes()
        self._align(4)

    @property
    def size(self) -> int:
        return _HEAD_BYTES + len(self._body)

    def declaration(self) -> str:
        return "\n".join(["typedef struct {", *map(indent, self._members), "} et_block;"])

    def to_bytes(self, structure: str, model: str, memory: int) -> bytes:
        head = _HEAD.pack(
            VERSION, self.size, bytes.fromhex(structure), min(memory, 2**32 - 1), model.encode()
        )
        return MAGIC + struct.pack("<I", zlib.crc32(head + self._body)) + head + self._body

    def definition(self, content: bytes, portable: bool) -> str:
        """The same bytes as C. As words they need no literal for NaN, which plain C lacks."""
        if len(content) > MAX_LISTED_BYTES and not portable:
            member, text = f"char bytes[{len(content) + 1}]", c_bytes(content)
        else:
            words, lines = [f"{word:#010x}," for word in np.frombuffer(content, "<u4").tolist()], []
            stops = [*list(self._starts.values())[1:], len(content)]
            for (name, start), stop in zip(self._starts.items(), stops, strict=True):
                own = words[start // 4 : stop // 4]
                lines.append(f"/* {name} */")
                lines += [" ".join(own[i : i + _WORDS_IN_A_ROW]) for i in range(0, len(own), _WORDS_IN_A_ROW)]
            member, text = f"uint32_t words[{len(words)}]", "{\n    " + "\n    ".join(lines) + "\n}"
        return f"static const union {{ {member}; et_block block; }} et_built_in ET_ALIGNED = {{{text}}};"

    def _align(self, boundary: int) -> None:
        if gap := -self.size % boundary:
            self._members.append(f"uint8_t gap_{self.size}[{gap}];")
            self._body += bytes(gap)
