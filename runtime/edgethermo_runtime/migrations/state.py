"""Reads the state that format 1 kept on a device, as format 2 has it. `models` does models and bundles."""

import hashlib
import json
import struct
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.migrations.models import durable

_MAGIC = b"ETSTATE\n"
_HEADER = struct.Struct("<8sIQI")
"""Magic, format version, generation, and the length of the JSON that the model's state follows."""


class AgentState(NamedTuple):
    progress: dict[str, Any]
    checkpoint: tuple[str, int | None, bytes]
    """The bundle, the step and the model's state."""
    samples: list[tuple[int, int, dict[str, float]]]
    waiting: list[tuple[str, dict[str, Any]]]
    """The kind and the body of each message that the broker has not had."""
    sinks: dict[str, dict[str, int]]
    damaged: list[Path]


def upgrade_saved_state(header: dict[str, Any], size: int) -> dict[str, Any]:
    return header | {"format_version": 2, "durable": _durable(header), "state": size}


def upgrade_slots(stored: dict[str, Any], state: Path) -> dict[str, Any]:
    """It had no checksum, and a rollback was a file that held the install's name."""
    if sorted(stored) != ["current", "format_version", "install", "previous"]:
        raise ValueError
    with suppress(FileNotFoundError, PermissionError):
        return stored | {"rolled_back": (state / "rollback").read_bytes() == stored["install"].encode()}
    return stored


def files_in(folder: Path) -> list[Path]:
    """The agent's files of format 1. Checkpoints have the same names in both formats."""
    found = sorted(folder.glob("journal.sqlite*"))
    for path in sorted(folder.glob("checkpoint.[ab]")):
        with path.open("rb") as file:
            found += [path] * (file.read(len(_MAGIC)) == _MAGIC)
    return found


def read_agent_state(folder: Path) -> AgentState | None:
    """None if there is none, or if no copy of the progress can be read."""
    import sqlite3

    files, journal = files_in(folder), folder / "journal.sqlite"
    checkpoints = {path: _checkpoint(path) for path in files if path.stem == "checkpoint"}
    damaged = [path for path, checkpoint in checkpoints.items() if not checkpoint]
    _, old, state = max(filter(None, checkpoints.values()), key=lambda c: c[0], default=(0, {}, b""))
    checkpoint, samples, waiting = (old.get("bundle", ""), old.get("step"), state), [], []
    try:
        with closing(sqlite3.connect(f"{journal.absolute().as_uri()}?mode=rw", timeout=0, uri=True)) as db:
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            latest = json.loads(db.execute("SELECT progress FROM progress").fetchone()[0])
            grid = _progress(latest)["timekeeping"]
            for step, time, values in db.execute("SELECT * FROM samples ORDER BY 1"):
                samples.append((step, round((time - grid["phase_s"]) / grid["period_s"]), json.loads(values)))
            for topic, payload in db.execute("SELECT topic, payload FROM messages ORDER BY sequence"):
                waiting.append((topic.partition("/")[0], json.loads(payload)))
            old = latest if latest["sequence"] >= old.get("sequence", 0) else old
    except (sqlite3.Error, ValueError, LookupError, TypeError) as error:
        if "locked" in str(error):
            raise BadInput(f"Another agent is using {folder}. Stop it first.") from None
        damaged.append(journal)
    if not old:
        return None
    sinks = {"mqtt": {"next": 1, "dropped": old["dropped"]}} if waiting or old["dropped"] else {}
    return AgentState(_progress(old), checkpoint, samples, waiting, sinks, damaged)


def _checkpoint(path: Path) -> tuple[int, dict[str, Any], bytes] | None:
    content = path.read_bytes()
    body = content[:-32]
    if hashlib.sha256(body).digest() != content[-32:]:
        return None
    _, _, generation, length = _HEADER.unpack_from(body)
    return generation, json.loads(body[_HEADER.size :][:length]), body[_HEADER.size + length :]


def _progress(old: dict[str, Any]) -> dict[str, Any]:
    alarms = {name: 10 + index for index, name in enumerate(old["alarms"])}
    values = {name: 200 + 2 * index for index, name in enumerate(old["values"])}
    return {key: old[key] for key in ("bundle", "step", "sequence", "present")} | {
        "durable": _durable(old),
        "points": {"registers alarms": alarms, "registers values": values},
        "timekeeping": old["timekeeping"]["sampler"] | old["timekeeping"]["bearings"],
    }


def _durable(stored: dict[str, Any]) -> list[Any]:
    return [[*durable(name), values] for name, values in stored["durable"].items()]
