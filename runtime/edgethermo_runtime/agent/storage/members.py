"""The unit of everything that the agent stores: one gzip member, whose CRC-32 makes it whole or absent.

It holds a line of JSON, and after that any bytes that the line describes.
"""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from edgethermo_runtime.errors import BadInput

FORMAT_VERSION = 3
READABLE = (2, 3)
START, GZIP = b"\x1f\x8b\x08", 31

_BLOCK = 4096


class Member(NamedTuple):
    head: dict[str, Any]
    payload: bytes
    packed: bytes
    """All of it, as it is stored."""


def line_of(head: dict[str, Any]) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, **head}, separators=(",", ":")).encode() + b"\n"


def encode(head: dict[str, Any]) -> bytes:
    return gzip.compress(line_of(head), 4, mtime=0)


def members(content: bytes, path: Path) -> Iterator[Member | None]:
    """Each member of a file, and None for each damaged stretch. A cut at the end is neither."""
    start = 0
    while 0 <= start < len(content):
        inflater, pieces, end, member = zlib.decompressobj(GZIP), [], start, None
        try:
            while not inflater.eof and end < len(content):
                pieces.append(inflater.decompress(content[end : end + _BLOCK]))
                end = min(end + _BLOCK, len(content))
            if inflater.eof:
                line, _, payload = b"".join(pieces).partition(b"\n")
                member = Member(json.loads(line), payload, content[start : end - len(inflater.unused_data)])
        except (zlib.error, ValueError):
            end = start
        if member and member.head["format_version"] not in READABLE:
            raise BadInput(f"{path} was written by a newer runtime. Upgrade this one.")
        start = start + len(member.packed) if member else content.find(START, start + 1)
        # A power cut can leave the last write short, or its place filled with zeros.
        if member or start >= 0 or not (end == len(content) or content.endswith(bytes(8))):
            yield member


def first_head(path: Path) -> dict[str, Any] | None:
    """Of a file of one member. None if it is missing or damaged."""
    with suppress(FileNotFoundError):
        if member := next(members(path.read_bytes(), path), None):
            return member.head
    return None
