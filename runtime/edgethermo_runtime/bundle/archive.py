"""The plain part of the zip format, read strictly and in bounded memory.

`zipfile` loads a directory of any size, and importing it would take a third of the runtime's start-up time.
"""

import io
import os
import re
import stat
import struct
import weakref
import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

MAX_BYTES = 256 << 20
MAX_MEMBERS = 256
CHUNK = 1 << 16

NAME = re.compile(r"\w[\w.-]{0,63}(/\w[\w.-]{0,63}){0,2}", re.ASCII)
STORED, DEFLATED = 0, 8

END = struct.Struct("<4s6xHII2x")
ENTRY = struct.Struct("<4s4xHH4xIIIHHH4xII")
LOCAL_HEADER = struct.Struct("<4s22xHH")


class Member(NamedTuple):
    size: int
    crc32: int
    deflated: bool
    start: int
    end: int


class Archive:
    """An open archive whose members are regular files with plain, distinct names. Damage is a ValueError."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        size = os.fstat(self._descriptor).st_size
        if size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
        mark, count, length, position = END.unpack(self._read(max(0, size - END.size), END.size))
        if mark != b"PK\x05\x06":
            raise ValueError("it is truncated, or no zip archive")
        if count > MAX_MEMBERS:
            raise ValueError(f"it has over {MAX_MEMBERS} members")
        directory_end = position + length
        self.members: dict[str, Member] = {}
        for _ in range(count):
            position = self._add_member(position)
        if not position == directory_end == size - END.size:
            raise ValueError("its directory is broken")
        if sum(max(member.size, member.end - member.start) for member in self.members.values()) > MAX_BYTES:
            raise ValueError(f"its members are over {MAX_BYTES >> 20} MiB")

    def chunks(self, name: str) -> Iterator[bytes]:
        """A member in small pieces, and never more of it than it declares."""
        member, size, crc32 = self.members[name], 0, 0
        pieces: Iterator[bytes] = (
            self._read(start, min(CHUNK, member.end - start))
            for start in range(member.start, member.end, CHUNK)
        )
        for chunk in _inflated(pieces) if member.deflated else pieces:
            size, crc32 = size + len(chunk), zlib.crc32(chunk, crc32)
            if size > member.size:
                break
            yield chunk
        if (size, crc32) != (member.size, member.crc32):
            raise ValueError(f"{name} fails its checksum")

    def _add_member(self, position: int) -> int:
        """Reads one directory entry, and gives the position of the next."""
        entry = ENTRY.unpack(self._read(position, ENTRY.size))
        mark, flags, method, crc32, packed_size, size, *lengths, attributes, header = entry
        spelling = self._read(position + ENTRY.size, lengths[0])
        local_mark, *local_lengths = LOCAL_HEADER.unpack(self._read(header, LOCAL_HEADER.size))
        local_spelling = self._read(header + LOCAL_HEADER.size, local_lengths[0])
        if (mark, local_mark, spelling) != (b"PK\x01\x02", b"PK\x03\x04", local_spelling):
            raise ValueError("its directory is broken")
        name = spelling.decode(errors="replace")
        if not NAME.fullmatch(name):
            raise ValueError(f"the member name {name!r:.100} is not a plain relative path")
        if name in self.members:
            raise ValueError(f"{name} is a duplicate member")
        if stat.S_IFMT(attributes >> 16) not in (0, stat.S_IFREG):
            raise ValueError(f"{name} is a link or a special file")
        if flags & 1 or method not in (STORED, DEFLATED):
            raise ValueError(f"{name} is encrypted or has an unknown compression")
        start = header + LOCAL_HEADER.size + sum(local_lengths)
        self.members[name] = Member(size, crc32, method == DEFLATED, start, start + packed_size)
        return position + ENTRY.size + int(sum(lengths))

    def _read(self, position: int, length: int) -> bytes:
        content = os.pread(self._descriptor, length, position)
        if len(content) != length:
            raise ValueError("it is truncated, or no zip archive")
        return content


def _inflated(pieces: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        for piece in pieces:
            while not inflater.eof and (chunk := inflater.decompress(piece, CHUNK)):
                yield chunk
                piece = inflater.unconsumed_tail
    except zlib.error as error:
        raise ValueError("a member does not inflate") from error


def write_archive(members: Mapping[str, bytes]) -> bytes:
    """An archive that depends on nothing but these members and their order."""
    import zipfile

    packed = io.BytesIO()
    # Stored, because deflate's output varies with the zlib build, and inflating would slow every start.
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)
            member.create_system = 3
            mode = 0o755 if content.startswith(b"\x7fELF") else 0o644
            member.external_attr = (stat.S_IFREG | mode) << 16
            archive.writestr(member, content)
    return packed.getvalue()
