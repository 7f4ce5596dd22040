"""Everything that the assets have said, in order. It is also every sink's queue.

A commit is one synced append of one member to the newest log: the tick's messages, and the progress of the
assets that ticked. A log that is over is packed into tables, a little at each commit. Room is made by
removing the oldest file, once its events are safe in the file of events.

- `N.gz` is a log, with the messages from position N on. File 0 keeps the events of the files that were shed.
- `N.pack` is the same once it is over: a member for the events, and one for each asset's results by column.
- `reserve` holds room for saving events on a full disk.
"""

import errno
import heapq
import os
import shutil
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from edgethermo_runtime import disk
from edgethermo_runtime.agent.site import Retention
from edgethermo_runtime.agent.storage.members import Member, encode, members
from edgethermo_runtime.agent.storage.tables import Entry, Packer, entries_of
from edgethermo_runtime.errors import BadInput

__all__ = ["Entry", "Record"]

LOG_BYTES = 16 << 20
"""A file is read whole."""
LOG_TICKS, LOG_ENTRIES = 240, 1024
"""A log takes this many entries for each asset, or this many in all if that is more."""
PACKING_PACE = 8
"""Entries packed for each that is written, so that packing catches up and makes no tick late."""
FREE_BYTES = 256 << 20
"""Left free for installs and checkpoints. On a small disk, a quarter of it is."""
RESERVE_BYTES = 256 << 10
"""Held back, to save a file's events on a disk that is full."""
MAX_EVENTS = 10_000
"""For each asset, of the files that were shed."""
MAX_UNSAVED = 2000
EVENTS = 0
"""The number of the log that keeps the alarms and corrections of the files that were shed."""
LOG, PACK, RESERVE = ".gz", ".pack", "reserve"


class Commit(NamedTuple):
    """One member of a log, or all of a pack."""

    head: dict[str, Any]
    """`after` and `end` are positions. A log's has the progress of `assets`, and a pack's has none."""
    others: list[Entry]
    """The entries that are in no table."""
    tables: list[Member]

    @property
    def sequences(self) -> dict[str, int]:
        """In a file's first commit: a number for each origin, which no message of an earlier file exceeds."""
        progress = self.head["assets"].values()
        return self.head.get("sequences") or {each["origin"]: each["sequence"] for each in progress}

    def entries(self) -> Iterator[Entry]:
        return heapq.merge(self.others, *map(entries_of, self.tables)) if self.tables else iter(self.others)


class Record:
    """Each file is named by the position of its first entry. Any process may read it, and one may append."""

    def __init__(self, folder: Path, retention: Retention = Retention(), assets: int = 1) -> None:  # noqa: B008
        self.folder, self.end = folder, 1
        found = [path for kind in (LOG, PACK) for path in folder.glob("[0-9]" * 12 + kind)]
        self.firsts = sorted({int(path.stem) for path in found})
        self.damaged: set[Path] = set()
        self.unsaved: list[Entry] = []
        """What the disk has not taken yet."""
        self.shed = 0
        """How many messages were given up before their time, for want of room."""
        self.origins: dict[str, str] = {}
        """By each name that an asset has had. The events that format 2 saved from shedding name no origin."""
        self.keys: dict[str, str] = {}
        """What each origin's asset is called now."""
        self._retention, self._assets = retention, assets
        self._latest: deque[Entry] = deque(maxlen=max(256, 3 * assets))
        self._written = 0
        """The end of the last commit on the disk."""
        self._room, self._full_at, self._freed = 0, 0, 0
        """The bytes that the log may still take, its last position, and the bytes shed and not yet used."""
        self._is_open = False
        self._packing: Iterator[None] = iter(())

    def path(self, first: int, kind: str | None = None) -> Path:
        pack = self.folder / f"{first:012}{PACK}"
        return pack.with_suffix(kind or (PACK if pack.exists() else LOG))

    @property
    def whole_from(self) -> int:
        """Before this position, only events are left."""
        return next((first for first in self.firsts if first != EVENTS), 0)

    def commits(self, position: int) -> Iterator[Commit]:
        """From the file that holds a position on. A file that ends before the next one goes on was cut."""
        firsts = self.firsts[max(0, bisect_right(self.firsts, position) - 1) :]
        last = reached = next((first for first in firsts if first != EVENTS), 0)
        for first in firsts:
            for commit in self.commits_in(first):
                if commit.head["after"] > reached and self.path(last).exists():
                    self.damaged.add(self.path(last))
                last, reached = first or last, max(reached, commit.head["end"])
                if first == EVENTS and self.whole_from:
                    # A cut can come between saving a file's events and removing the file.
                    commit.others[:] = [entry for entry in commit.others if entry.position < self.whole_from]
                yield commit

    def commits_in(self, first: int) -> Iterator[Commit]:
        # The agent may replace the log with its pack just now.
        for path in self.path(first), self.path(first, PACK):
            try:
                content = path.read_bytes()
            except FileNotFoundError:
                continue
            whole = self._whole(members(content, path), path)
            if path.suffix == LOG:
                yield from (Commit(member.head, self._others(member.head), []) for member in whole)
            else:
                yield self._pack_of(list(whole), path)
            return

    def entries(self, position: int) -> Iterator[Entry]:
        """From a position on, in order. A sink that keeps up is served from memory."""
        found: Iterator[Entry] = iter(list(self._latest))
        if not self._latest or position < self._latest[0].position:
            found = chain(
                chain.from_iterable(map(Commit.entries, self.commits(position))), list(self.unsaved)
            )
        for entry in found:
            if entry.position >= position:
                position, key = entry.position + 1, self.keys.get(entry.body["origin"], entry.asset)
                yield entry if key == entry.asset else entry._replace(asset=key)

    def days(self, entries_a_day: float) -> float | None:
        """How many the record has room for, to judge by its newest packs. None before the first is made."""
        size = entries = 0
        for first, end in list(zip(self.firsts, self.firsts[1:], strict=False))[-8:]:
            # A log that a restart has cut short says little.
            if end - first >= LOG_TICKS // 4 * self._assets:
                with suppress(OSError):
                    size, entries = size + _size(self.path(first, PACK)), entries + end - first
        with suppress(OSError, ZeroDivisionError):
            total, _, free = shutil.disk_usage(self.folder)
            room = min(self._retention.bytes, self._used() + free - min(FREE_BYTES, total // 4))
            return round(min(self._retention.days, max(0, room) * entries / size / entries_a_day), 1)
        return None

    @property
    def starts_file(self) -> bool:
        """Whether the next commit is a file's first. An agent that starts never adds to an old file."""
        return not self._is_open or self._is_full

    @property
    def _is_full(self) -> bool:
        return self._is_open and (self._room <= 0 or self._written >= self._full_at)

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
            self._is_open = False
            # If another program took the room that was made, more would only cost the whole record.
            if error.errno in (errno.ENOSPC, errno.EDQUOT) and self._freed <= 0 and self.whole_from:
                with suppress(OSError):
                    self._freed = self._shed_oldest() // 2
            if (excess := len(self.unsaved) - MAX_UNSAVED) > 0:
                results_first = sorted(self.unsaved, key=lambda entry: entry.kind != "result")
                self.unsaved, self.shed = sorted(results_first[excess:]), self.shed + excess
            raise
        deque(islice(self._packing, PACKING_PACE * max(len(entries), 8)), maxlen=0)

    def _write(self, rest: dict[str, Any]) -> None:
        if self.starts_file:
            self._start_file(self.unsaved[0].position if self.unsaved else self.end)
        # In pieces, so that a long wait for room never needs much of it at once.
        while True:
            piece, later = self.unsaved[: 100 * self._assets], self.unsaved[100 * self._assets :]
            end = later[0].position if later else self.end
            member = encode({"after": self._written, "end": end, "entries": piece, **rest})
            disk.append_durably(self.path(self.firsts[-1], LOG), member)
            self.unsaved, self._written, self._freed = later, end, self._freed - len(member)
            self._room -= len(member)
            if not later:
                return

    def _start_file(self, first: int) -> None:
        disk.make_folder(self.folder)
        if not self.firsts or first > self.firsts[-1]:
            # On a full disk, each attempt would leave another empty file.
            with suppress(FileNotFoundError):
                if self.firsts and not self.path(self.firsts[-1]).stat().st_size:
                    self.path(self.firsts.pop()).unlink()
            self.path(first, LOG).touch()
            self.firsts.append(first)
            disk.sync_folder(self.folder)
        total, cap = shutil.disk_usage(self.folder).total, self._retention.bytes
        size, used = min(LOG_BYTES, cap // 8, total // 32), self._used()
        with suppress(OSError):
            while used + size > cap and self.whole_from < self.firsts[-1]:
                used -= self._shed_oldest()
            # Two files at a time, so that no wrong clock or other program's files can wipe the record.
            for _ in range(2):
                crowded = self._is_full and shutil.disk_usage(self.folder).free < min(FREE_BYTES, total // 4)
                if self.whole_from < self.firsts[-1] and (crowded or self._is_expired(self.whole_from)):
                    self._shed_oldest()
            with (self.folder / RESERVE).open("ab") as reserve:
                os.posix_fallocate(reserve.fileno(), 0, min(RESERVE_BYTES, size // 2))
        self._room, self._full_at = size, first + max(LOG_ENTRIES, LOG_TICKS * self._assets)
        self._is_open, self._packing = True, self._pack_logs()

    def _pack_logs(self) -> Iterator[None]:
        """Pauses after each entry. A log that cannot be packed now stays, and is tried after the next."""
        logs = [int(path.stem) for path in self.folder.glob("[0-9]" * 12 + LOG)]
        for first in sorted(set(logs) - {EVENTS, self.firsts[-1]}, reverse=True):
            with suppress(OSError, BadInput):
                yield from self._pack(first)

    def _pack(self, first: int) -> Iterator[None]:
        log, packer, head = self.path(first, LOG), Packer(), dict[str, Any]()
        if self.path(first) != log:
            log.unlink()
            return
        for commit in self.commits_in(first):
            head = head or {"after": commit.head["after"], "sequences": commit.sequences, "assets": {}}
            head["end"] = commit.head["end"]
            for entry in commit.others:
                packer.add(entry)
                yield
        parts = [encode(head | {"entries": packer.others, "tables": len(packer.tables)})]
        for table in packer.packed():
            parts.append(table)
            yield from [None] * 32
        if head:
            # It may have been shed meanwhile.
            written = log.stat().st_mtime
            disk.write_durably(log.with_suffix(PACK), b"".join(parts))
            os.utime(log.with_suffix(PACK), (written, written))
            log.unlink()

    def _is_expired(self, first: int) -> bool:
        with suppress(FileNotFoundError):
            return time.time() - self.path(first).stat().st_mtime > self._retention.days * 86_400
        return True

    def _used(self) -> int:
        return sum(map(_size, self.folder.iterdir()))

    def _shed_oldest(self) -> int:
        """Removes the oldest results and gives their bytes. Raises OSError if their events cannot be kept."""
        first, events, results, size = self.whole_from, list[Entry](), 0, 0
        for commit in self.commits_in(first):
            events += [entry for entry in commit.others if entry.kind != "result"]
            results += sum(entry.kind == "result" for entry in commit.others)
            results += sum(table.head["rows"] for table in commit.tables)
        if events:
            self._keep_events(events)
        self.shed += 0 if self._is_expired(first) else results
        for path in self.path(first, PACK), self.path(first, LOG):
            with suppress(FileNotFoundError):
                size += _size(path)
                path.unlink()
        self.firsts.remove(first)
        return size

    def _keep_events(self, events: list[Entry]) -> None:
        def member(entries: list[Entry]) -> bytes:
            return encode({"after": 0, "end": 0, "entries": entries, "assets": {}})

        path, most = self.path(EVENTS), MAX_EVENTS * self._assets
        try:
            disk.append_durably(path, member(events))
        except OSError:
            # Unlike removing it, this frees its room even while a backup has it open.
            os.truncate(self.folder / RESERVE, 0)
            disk.append_durably(path, member(events))
        disk.sync_folder(self.folder)
        self.firsts = sorted({EVENTS, *self.firsts})
        # An event takes more than 10 bytes, so a smaller file need not be read.
        if path.stat().st_size > min(10 * most, self._retention.bytes // 4):
            kept = [entry for commit in self.commits_in(EVENTS) for entry in commit.others]
            if len(kept) > most or path.stat().st_size > self._retention.bytes // 4:
                with suppress(OSError):
                    disk.write_durably(path, member(kept[len(kept) // 4 :]))
                    self.shed += len(kept) // 4

    def _whole(self, found: Iterable[Member | None], path: Path) -> Iterator[Member]:
        for member in found:
            if member:
                yield member
            else:
                self.damaged.add(path)

    def _pack_of(self, whole: list[Member], path: Path) -> Commit:
        tables = [member for member in whole if "rows" in member.head]
        head = (
            whole[0].head if len(whole) > len(tables) else {"after": 0, "end": 0, "entries": [], "assets": {}}
        )
        if head.get("tables") != len(tables):
            self.damaged.add(path)
        return Commit(head, self._others(head), tables)

    def _others(self, head: dict[str, Any]) -> list[Entry]:
        """Messages of format 2 are given their origin, and the epoch that all of them share."""
        entries = list(map(Entry._make, head["entries"]))
        for _, key, _, body, _ in entries:
            if "origin" not in body:
                named = self.origins.get(key) or self.origins.get(body.get("asset", ""), "unknown")
                body |= {"origin": head["assets"].get(key, {}).get("origin", named), "epoch": ""}
        return entries


def _size(path: Path) -> int:
    return path.stat().st_blocks * 512
