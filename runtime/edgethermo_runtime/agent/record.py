"""Everything that the assets have said, in files that only grow. It is also every sink's queue.

A commit is one synced append of one gzip member, which holds a line of JSON: the tick's messages, and the
progress of the assets that ticked. Its CRC-32 makes it whole or absent. Nothing is sent before it is
committed, so whatever the control room has seen, the device remembers.
"""

import gzip
import json
import os
import zlib
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from edgethermo_runtime import disk
from edgethermo_runtime.errors import BadInput

FORMAT_VERSION = 2
FILE_BYTES = 256 << 10
_MEMBER_START, _GZIP, _BLOCK = b"\x1f\x8b\x08", 31, 4096


class Entry(NamedTuple):
    position: int
    """Counts the entries of all assets from 1. An asset numbers its own in the body."""
    asset: str
    kind: str
    body: dict[str, Any]
    sample: Any = None
    """For a result, the `Sample` that gave it."""


def encode(commit: dict[str, Any]) -> bytes:
    line = json.dumps({"format_version": FORMAT_VERSION, **commit}, separators=(",", ":")) + "\n"
    return gzip.compress(line.encode(), 4, mtime=0)


def decode(path: Path) -> Iterator[dict[str, Any] | None]:
    """Each commit in a file, and None for each damaged stretch. A cut at the end is neither."""
    content, start = path.read_bytes(), 0
    while 0 <= start < len(content):
        inflater, pieces, end = zlib.decompressobj(_GZIP), [], start
        try:
            while not inflater.eof and end < len(content):
                pieces.append(inflater.decompress(content[end : end + _BLOCK]))
                end = min(end + _BLOCK, len(content))
            commit = json.loads(b"".join(pieces)) if inflater.eof else None
        except (zlib.error, ValueError):
            commit, end = None, start
        if commit and commit["format_version"] != FORMAT_VERSION:
            raise BadInput(f"{path} was written by a newer runtime. Upgrade this one.")
        start = end - len(inflater.unused_data) if commit else content.find(_MEMBER_START, start + 1)
        # A power cut can leave the last write short, or its place filled with zeros.
        if commit or start >= 0 or not (end == len(content) or content.endswith(bytes(8))):
            yield commit


class Record:
    """Each file is named by the position of its first entry."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.end = folder, 1
        self.firsts = sorted(int(path.stem) for path in folder.glob("[0-9]" * 12 + ".gz"))
        self.damaged: set[Path] = set()
        self._latest: deque[Entry] = deque(maxlen=512)
        self._file_bytes = FILE_BYTES

    def path(self, first: int) -> Path:
        return self.folder / f"{first:012}.gz"

    def commits(self, position: int) -> Iterator[dict[str, Any]]:
        """From the file that holds a position on."""
        for first in self.firsts[max(0, bisect_right(self.firsts, position) - 1) :]:
            for commit in decode(self.path(first)):
                if commit:
                    yield commit
                else:
                    self.damaged.add(self.path(first))

    def entries(self, position: int) -> Iterator[Entry]:
        """From a position on. A sink that keeps up is served from memory."""
        found: Iterator[Entry] = iter(list(self._latest))
        if not self._latest or position < self._latest[0].position:
            found = map(Entry._make, chain.from_iterable(c["entries"] for c in self.commits(position)))
        return (entry for entry in found if entry.position >= position)

    @property
    def starts_file(self) -> bool:
        """Whether the next commit is a file's first. An agent that starts never adds to an old file."""
        return self._file_bytes >= FILE_BYTES

    def append(self, entries: list[Entry], rest: dict[str, Any]) -> None:
        entries = [entry._replace(position=at) for at, entry in enumerate(entries, self.end)]
        if self.starts_file and self.end not in self.firsts:
            disk.make_folder(self.folder)
            self.path(self.end).touch()
            disk.sync_folder(self.folder)
            self.firsts.append(self.end)
        with self.path(self.firsts[-1]).open("ab") as file:
            file.write(encode({"end": self.end + len(entries), "entries": entries, **rest}))
            file.flush()
            os.fdatasync(file.fileno())
            self._file_bytes = file.tell()
        self.end += len(entries)
        self._latest.extend(entries)

    def forget(self, position: int) -> None:
        """Removes the files that end before a position."""
        while len(self.firsts) > 1 and self.firsts[1] <= position:
            self.path(self.firsts.pop(0)).unlink()
