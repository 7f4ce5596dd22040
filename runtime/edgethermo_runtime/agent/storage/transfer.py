"""The record on its way off the device: as lines of JSON, or packed for `edgethermo collect`.

Both take, for each origin, the sequence number after which messages are wanted.
"""

import gzip
import json
import math
import os
import socket
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgethermo_runtime import disk
from edgethermo_runtime.agent.storage.members import encode, line_of
from edgethermo_runtime.agent.storage.record import EVENTS, LOG_ENTRIES, Commit, Record
from edgethermo_runtime.agent.storage.tables import Entry, Packer, entries_of

LINES, PACKED = ".jsonl.gz", ".record"
"""How the names of the files on a USB stick end."""
COMMENTED, EMPTY = b"\x1f\x8b\x08\x10\0\0\0\0\0\xff", b"\0\x03" + bytes(9)
"""A gzip member without content, before and after its comment."""
MOST_ROWS = 64 * LOG_ENTRIES
"""Packed at a time."""


def lines(record: Record, after: Mapping[str, float]) -> Iterator[bytes]:
    position = 0
    for commit in _commits(record, after):
        for entry in commit.entries():
            if entry.position > position and entry.body["sequence"] > after.get(
                entry.body["origin"], math.inf
            ):
                position = entry.position
                yield json.dumps(_message(record, entry), separators=(",", ":")).encode() + b"\n"


def packed(record: Record, after: Mapping[str, float], survey: dict[str, Any]) -> Iterator[bytes]:
    """Members: the `survey`, tables and lists of `messages` in any order, and the `end`."""

    def wanted(origin: str, number: int) -> bool:
        return number > after.get(origin, math.inf)

    def flushed() -> Iterator[bytes]:
        for start in range(0, len(packer.others), LOG_ENTRIES):
            some = packer.others[start : start + LOG_ENTRIES]
            yield encode({"messages": [_message(record, entry) for entry in some]})
        yield from packer.packed()

    yield encode({"survey": survey, "after": after})
    packer, rows = Packer(), 0
    for commit in _commits(record, after):
        entries = list(commit.others)
        for table in commit.tables:
            if wanted(table.head["origin"], table.head["first"]):
                yield table.packed
            elif wanted(table.head["origin"], table.head["last"]):
                entries += entries_of(table)
        for entry in entries:
            if wanted(entry.body["origin"], entry.body["sequence"]):
                packer.add(entry)
                rows += 1
        if rows >= MOST_ROWS:
            yield from flushed()
            packer, rows = Packer(), 0
    yield from flushed()
    yield encode({"end": True})


def write_file(
    record: Record, after: Mapping[str, float], survey: dict[str, Any], folder: Path, is_packed: bool
) -> Path:
    """A new one, which appears whole or not at all. Lines of JSON have the survey in a gzip comment."""
    disk.make_folder(folder)
    name = f"{socket.gethostname()}-{time.strftime('%Y%m%dT%H%M%S')}-{os.urandom(2).hex()}"
    with disk.draft(folder, "record") as file:
        if is_packed:
            file.writelines(packed(record, after, survey))
        else:
            preamble = line_of({"survey": survey, "after": after})
            file.write(COMMENTED + b"%08x" % zlib.crc32(preamble) + preamble + EMPTY)
            with gzip.GzipFile("", "wb", 6, file) as text:
                text.writelines(lines(record, after))
        disk.commit(file, path := folder / (name + (PACKED if is_packed else LINES)))
    return path


def _message(record: Record, entry: Entry) -> dict[str, Any]:
    return {
        "kind": entry.kind,
        "asset": record.keys.get(entry.body["origin"], entry.asset) or None,
    } | entry.body


def _commits(record: Record, after: Mapping[str, float]) -> Iterator[Commit]:
    for first in record.firsts[-1:]:
        # The agent may not have synced its last commit yet, and what is passed on must outlast a power cut.
        with suppress(OSError), record.path(first).open("rb") as file:
            os.fsync(file.fileno())
    for first in reversed(record.firsts if any(after.values()) else []):
        head = next(record.commits_in(first), None)
        before = head.sequences if head else {}
        if before and all(before.get(origin, 0) <= last for origin, last in after.items()):
            return record.commits(first)
    return record.commits(EVENTS)
