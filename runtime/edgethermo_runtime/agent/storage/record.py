"""Everything that the assets have said, in files that only grow. It is also every sink's queue.

A commit is one synced append of one gzip member, which holds a line of JSON: the tick's messages, and the
progress of the assets that ticked. Its CRC-32 makes it whole or absent. Room is made by removing the oldest
file, which works on a disk that is full.
"""

import errno
import gzip
import json
import os
import shutil
import time
import zlib
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from edgethermo_runtime import disk
from edgethermo_runtime.agent.site import Retention
from edgethermo_runtime.errors import BadInput

FORMAT_VERSION = 2
FILE_BYTES = 256 << 10
"""For each asset, up to 32 of them. A file is read whole."""
FREE_BYTES = 256 << 20
"""Left free for installs and checkpoints. On a small disk, a quarter of it is."""
MAX_EVENTS = 10_000
MAX_UNSAVED = 2000
EVENTS = 0
"""The number of the file that keeps the alarms and corrections of the files that were shed."""

_MEMBER_START, _GZIP, _BLOCK = b"\x1f\x8b\x08", 31, 4096


class Entry(NamedTuple):
    position: int
    """Counts the entries of all assets from 1. An asset numbers its own in the body."""
    asset: str
    kind: str
    """ "result", "alarm" or "life_used"."""
    body: dict[str, Any]
    sample: Any = None
    """For a result, the step, tick and values of its sample."""


def encode(commit: dict[str, Any]) -> bytes:
    line = json.dumps({"format_version": FORMAT_VERSION, **commit}, separators=(",", ":")) + "\n"
    return gzip.compress(line.encode(), 4, mtime=0)


def decode(path: Path) -> Iterator[dict[str, Any] | None]:
    """Each commit in a file, and None for each damaged stretch. A cut at the end is neither."""
    content, start = b"", 0
    with suppress(FileNotFoundError):
        content = path.read_bytes()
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
    """Each file is named by the position of its first entry. Any process may read it, and one may append."""

    def __init__(self, folder: Path, retention: Retention = Retention(), assets: int = 1) -> None:  # noqa: B008
        self.folder, self.end = folder, 1
        self.firsts = sorted(int(path.stem) for path in folder.glob("[0-9]" * 12 + ".gz"))
        self.damaged: set[Path] = set()
        self.unsaved: list[Entry] = []
        """What the disk has not taken yet."""
        self.shed = 0
        """How many results were given up before their time, for want of room."""
        self._retention, self._assets = retention, assets
        self._latest: deque[Entry] = deque(maxlen=512)
        self._written = 0
        """The end of the last commit on the disk."""
        self._room, self._freed = 0, 0
        """The bytes that the open file may still take, and those shed for a full disk and not yet used."""

    def path(self, first: int) -> Path:
        return self.folder / f"{first:012}.gz"

    @property
    def whole_from(self) -> int:
        """Before this position, only events are left."""
        return next((first for first in self.firsts if first != EVENTS), 0)

    def commits(self, position: int) -> Iterator[dict[str, Any]]:
        """From the file that holds a position on. A file that ends before the next one goes on was cut."""
        firsts = self.firsts[max(0, bisect_right(self.firsts, position) - 1) :]
        last = reached = next((first for first in firsts if first != EVENTS), 0)
        for first in firsts:
            for commit in self._commits_in(first):
                if commit["after"] > reached and self.path(last).exists():
                    self.damaged.add(self.path(last))
                last, reached = first or last, max(reached, commit["end"])
                yield commit

    def entries(self, position: int) -> Iterator[Entry]:
        """From a position on, in order. A sink that keeps up is served from memory."""
        found: Iterator[Entry] = iter(list(self._latest))
        if not self._latest or position < self._latest[0].position:
            saved = chain.from_iterable(commit["entries"] for commit in self.commits(position))
            found = chain(map(Entry._make, saved), list(self.unsaved))
        for entry in found:
            if entry.position >= position:
                position = entry.position + 1
                yield entry

    @property
    def starts_file(self) -> bool:
        """Whether the next commit is a file's first. An agent that starts never adds to an old file."""
        return self._room <= 0

    def append(self, entries: list[Entry], rest: dict[str, Any]) -> None:
        """If it raises OSError, the entries wait in memory for the next call, and sinks can read them."""
        entries = [entry._replace(position=at) for at, entry in enumerate(entries, self.end)]
        self._written = self._written or self.end
        self.end += len(entries)
        self._latest.extend(entries)
        self.unsaved += entries
        try:
            self._write(rest)
        except OSError as error:
            self._room = 0
            # If another program took the room that was made, more would only cost the whole record.
            if error.errno in (errno.ENOSPC, errno.EDQUOT) and self._freed <= 0 and self.whole_from:
                self._freed = self._shed_oldest() // 2
            if (excess := len(self.unsaved) - MAX_UNSAVED) > 0:
                results_first = sorted(self.unsaved, key=lambda entry: entry.kind != "result")
                self.unsaved, self.shed = sorted(results_first[excess:]), self.shed + excess
            raise

    def _write(self, rest: dict[str, Any]) -> None:
        if self.starts_file:
            self._start_file(self.unsaved[0].position if self.unsaved else self.end)
        with self.path(self.firsts[-1]).open("ab") as file:
            # In pieces, so that a long wait for room never needs much of it at once.
            while True:
                piece, later = self.unsaved[: 100 * self._assets], self.unsaved[100 * self._assets :]
                end = later[0].position if later else self.end
                member = encode({"after": self._written, "end": end, "entries": piece, **rest})
                size = os.fstat(file.fileno()).st_size
                try:
                    if os.write(file.fileno(), member) < len(member):
                        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                    os.fdatasync(file.fileno())
                except OSError:
                    file.truncate(size)
                    raise
                self.unsaved, self._room, self._freed = (
                    later,
                    self._room - len(member),
                    self._freed - len(member),
                )
                self._written = end
                if not later:
                    return

    def _start_file(self, first: int) -> None:
        disk.make_folder(self.folder)
        if not self.firsts or first > self.firsts[-1]:
            # On a full disk, each attempt would leave another empty file.
            with suppress(FileNotFoundError):
                if self.firsts and not self.path(self.firsts[-1]).stat().st_size:
                    self.path(self.firsts.pop()).unlink()
            self.path(first).touch()
            self.firsts.append(first)
            disk.sync_folder(self.folder)
        total, cap = shutil.disk_usage(self.folder).total, self._retention.bytes
        size = min(FILE_BYTES * min(self._assets, 32), cap // 8, total // 32)
        used = sum(path.stat().st_blocks * 512 for path in self.folder.iterdir())
        while used + size > cap and self.whole_from < self.firsts[-1]:
            used -= self._shed_oldest()
        # Two files at a time, so that neither a wrong clock nor another program's files can wipe the record.
        for _ in range(2):
            crowded = self._room < 0 and shutil.disk_usage(self.folder).free < min(FREE_BYTES, total // 4)
            if self.whole_from < self.firsts[-1] and (crowded or self._is_expired(self.whole_from)):
                self._shed_oldest()
        self._room = size

    def _is_expired(self, first: int) -> bool:
        with suppress(FileNotFoundError):
            return time.time() - self.path(first).stat().st_mtime > self._retention.days * 86_400
        return True

    def _shed_oldest(self) -> int:
        """Removes the oldest results, keeps their events, and gives the bytes that their file took."""
        first, events, size = self.whole_from, [], 0
        for entry in (
            entry for at in (EVENTS, first) for c in self._commits_in(at) for entry in c["entries"]
        ):
            if Entry._make(entry).kind != "result":
                events.append(entry)
            elif not self._is_expired(first):
                self.shed += 1
        self.firsts.remove(first)
        with suppress(OSError):
            size = self.path(first).stat().st_blocks * 512
            self.path(first).unlink()
            if events:
                commit = {"after": 0, "end": 0, "entries": events[-MAX_EVENTS:], "assets": {}, "sinks": {}}
                disk.write_durably(self.path(EVENTS), encode(commit))
                self.firsts = sorted({EVENTS, *self.firsts})
        return size

    def _commits_in(self, first: int) -> Iterator[dict[str, Any]]:
        for commit in decode(self.path(first)):
            if commit:
                yield commit
            else:
                self.damaged.add(self.path(first))
