"""What another process can learn from the agent, and ask of it, while it runs or not."""

import fcntl
import gzip
import json
import math
import os
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgethermo_runtime import disk
from edgethermo_runtime.agent.results import Present
from edgethermo_runtime.agent.storage.progress import Progress
from edgethermo_runtime.agent.storage.record import EVENTS, Record, decode, encode
from edgethermo_runtime.agent.storage.store import LATEST, RECORD, lock
from edgethermo_runtime.agent.uptime import read_clocks
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.root import Root
from edgethermo_runtime.stepping.stream import LIFE_USED, MAX_LIFE_USED_H

PATIENCE_S = 15


class Status:
    """The agent as it was at its last commit."""

    def __init__(self, state: Path) -> None:
        self.running: bool | None = False
        """None if this user may not look."""
        self._latest: dict[str, Any] = {}
        try:
            if (descriptor := lock(state, fcntl.LOCK_SH)) is not None:
                os.close(descriptor)
            self.running = descriptor is None
            # The agent may be writing it just now.
            for _ in range(10 if self.running else 1):
                if latest := next(decode(state / LATEST), None):
                    self._latest = latest
                    break
                time.sleep(0.01)
        except PermissionError:
            self.running = None
        except FileNotFoundError:
            pass

    def progress(self, root: Root) -> Progress:
        return Progress(**self._latest.get("assets", {}).get(root.asset, {}))

    def of(self, root: Root) -> dict[str, Any]:
        """The installed release, and the agent's work on it. docs/gateway.md lists the keys."""
        facts, now, progress = root.status(), read_clocks(), self.progress(root)
        health = self._latest.get("health", {})
        vitals = health.get("assets", {}).get(root.asset, {})
        live = vitals if self.running else {}
        on_time = now.uptime < live.get("overdue_at", -math.inf)
        result = Present.from_json(progress.present).at(now.uptime if live else math.inf)
        problems = {
            None: [f"This user may not read {root.state}."],
            False: ["The agent is not running."],
            True: live.get("problems", [])
            + ["Its ticks have stopped."] * bool(live.get("release") and not on_time),
        }
        return facts | {
            "healthy": on_time and live["bundle"] == facts.get("identity"),
            "running": self.running,
            "running_release": live.get("release"),
            "running_backend": live.get("backend"),
            "last_tick": result.time,
            "status": result.status,
            "alarms": [
                {
                    "alarm": name,
                    "since": said["time"],
                    **{k: said.get(k) for k in ("cause", "value", "level")},
                }
                | vitals.get("causes", {}).get(name, {})
                for name, said in progress.alarms.items()
                if said["active"]
            ],
            "life_used": progress.life_used,
            "sequence": progress.sequence,
            "origin": progress.origin if progress.bundle else None,
            "problems": problems[self.running],
            **{key: health.get(key) for key in ("damaged", "shed", "unsaved")},
        }


def set_life_used(root: Root, hours: float, reason: str | None) -> bool:
    """Leaves the request for the agent. Says whether a running agent has carried it out."""
    if not 0 <= hours <= MAX_LIFE_USED_H:
        raise BadInput(f"Life used must be from 0 to {MAX_LIFE_USED_H:,.0f} hours.")
    bundle = root.open_current()
    if LIFE_USED not in bundle.manifest.state.durable:
        raise BadInput(f"Release {bundle.manifest.release} counts no life used. Train it with a nameplate.")
    request = {"id": os.urandom(8).hex(), "life_used": hours, "reason": reason and reason[:1000]}
    disk.make_folder(root.state)
    disk.write_durably(root.correction, encode(request))
    deadline = time.monotonic() + PATIENCE_S
    while (status := Status(root.state)).running and time.monotonic() < deadline:
        if status.progress(root).correction == request["id"]:
            return True
        time.sleep(0.1)
    return False


def record_lines(record: Record, after: Mapping[str, int]) -> Iterator[bytes]:
    """A line of JSON for each message of these assets that comes after its sequence number."""
    start, origins = EVENTS, dict[str, str]()
    # A file's first commit has every asset's progress.
    for first in reversed(record.firsts):
        head = next(decode(record.path(first)), None)
        known = head["assets"] if head else {}
        if known and all(known.get(name, {}).get("sequence", 0) <= last for name, last in after.items()):
            start = first
            break
    for first in record.firsts[-1:]:
        # The agent may not have synced its last commit yet, and what is passed on must outlast a power cut.
        with suppress(OSError), record.path(first).open("rb") as file:
            os.fsync(file.fileno())
    for commit in record.commits(record.firsts[-1] if record.firsts else 0):
        origins |= {name: progress["origin"] for name, progress in commit["assets"].items()}
    for entry in record.entries(start):
        if entry.body["sequence"] > after.get(entry.asset, math.inf):
            line = {"kind": entry.kind, "asset": entry.asset or None, "origin": origins.get(entry.asset)}
            yield json.dumps(line | entry.body, separators=(",", ":")).encode() + b"\n"


def open_record(state: Path) -> Record:
    # A folder that this user may not read must not pass for an empty one.
    with suppress(FileNotFoundError):
        os.listdir(state / RECORD)
    return Record(state / RECORD)


def copy_record(lines: Iterator[bytes], folder: Path) -> Path:
    """Into one new file, which appears whole or not at all."""
    disk.make_folder(folder)
    path = folder / f"{socket.gethostname()}-{time.strftime('%Y%m%dT%H%M%S')}-{os.urandom(2).hex()}.jsonl.gz"
    with disk.draft(folder, "record") as file:
        with gzip.GzipFile("", "wb", 6, file) as packed:
            packed.writelines(lines)
        disk.commit(file, path)
    return path
