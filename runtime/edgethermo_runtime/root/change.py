"""Changes several files of a root as one: its site file, its layout, and its assets' releases.

A change first writes down what it will replace. While that journal is there, every reader takes the old
content from it, so a power cut at any step leaves the root as it was. Renaming the journal makes the change,
and renaming it back undoes it. Bundles are removed only once a change has been kept or undone.

The journal is `change.json` while readers use it, and `undo.json` while the change is on trial.
"""

import fcntl
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edgethermo_runtime import disk
from edgethermo_runtime.errors import BadInput

FORMAT_VERSION = 1
JOURNAL, UNDO = "change.json", "undo.json"
MANY = "assets"
"""The folder that makes a root one of many assets."""
MARK = "setup-id"
"""Holds another word after each change of the site file or of the code, for the agent to notice."""


def read(folder: Path, path: Path) -> bytes | None:
    """A file of the root as it counts just now, or None if there is none."""
    if (journal := _journal(folder)) and (name := os.path.relpath(path, folder)) in journal["files"]:
        text: str | None = journal["files"][name]
        return None if text is None else text.encode("latin-1")
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def is_changing(folder: Path) -> bool:
    return (folder / JOURNAL).exists()


def has_many(folder: Path) -> bool:
    return bool(journal["many"]) if (journal := _journal(folder)) else (folder / MANY).is_dir()


def mark(folder: Path) -> str | None:
    return (read(folder, folder / MARK) or b"").decode(errors="replace") or None


def is_on_trial(folder: Path) -> bool:
    """Whether the last change can still be undone."""
    return (folder / UNDO).exists()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Waits for any other writer, and clears up after one that was cut."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        _restore(folder)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def changing(folder: Path, paths: Iterable[Path]) -> Iterator[None]:
    """The block may write and remove these files, and make `MANY`. It needs the lock."""
    before = {os.path.relpath(path, folder): read(folder, path) for path in paths}
    files = {name: None if content is None else content.decode("latin-1") for name, content in before.items()}
    journal = {"format_version": FORMAT_VERSION, "many": has_many(folder), "files": files}
    disk.write_durably(folder / JOURNAL, json.dumps(journal).encode())
    try:
        yield
    except BaseException:
        _restore(folder)
        raise
    _rename(folder, JOURNAL, UNDO)


def undo(folder: Path) -> None:
    if not is_on_trial(folder):
        raise BadInput(f"{folder} has no change on trial. `rollback` goes back one release.")
    _rename(folder, UNDO, JOURNAL)
    _restore(folder)


def keep(folder: Path) -> None:
    if is_on_trial(folder):
        (folder / UNDO).unlink()
        disk.sync_folder(folder)


def _rename(folder: Path, old: str, new: str) -> None:
    os.replace(folder / old, folder / new)
    disk.sync_folder(folder)


def _journal(folder: Path) -> dict[str, Any] | None:
    try:
        journal: dict[str, Any] = json.loads((folder / JOURNAL).read_bytes())
        if journal["format_version"] != FORMAT_VERSION:
            raise BadInput(f"{folder / JOURNAL} was written by a newer runtime. Upgrade this one.")
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError) as error:
        raise BadInput(f"{folder / JOURNAL} is damaged. Remove it and deploy again.") from error
    return journal


def _restore(folder: Path) -> None:
    if not (journal := _journal(folder)):
        return
    if not journal["many"] and (folder / MANY).exists():
        shutil.rmtree(folder / MANY)
    for name in journal["files"]:
        path = folder / name
        if (content := read(folder, path)) is None:
            disk.remove_durably(path)
        elif not path.exists() or path.read_bytes() != content:
            disk.write_durably(path, content)
    disk.remove_durably(folder / JOURNAL)
