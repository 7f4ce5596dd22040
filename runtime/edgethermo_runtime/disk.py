"""Writes that survive a power cut."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

DRAFT_PREFIX = ".draft-"


def write_durably(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Replaces a file. A power cut leaves the old content or the new, and after the return, the new."""
    with draft(path.parent, path.name, mode) as file:
        file.write(content)
        commit(file, path)


def update_durably(path: Path, content: bytes, mode: int = 0o644) -> bool:
    """Says whether the file had to change."""
    if path.exists() and path.read_bytes() == content:
        return False
    write_durably(path, content, mode)
    return True


def remove_durably(path: Path) -> None:
    with suppress(FileNotFoundError):
        path.unlink()
        sync_folder(path.parent)


def append_durably(path: Path, content: bytes) -> None:
    """If it raises OSError, the file is as long as before."""
    with path.open("ab") as file:
        size = os.fstat(file.fileno()).st_size
        try:
            if os.write(file.fileno(), content) < len(content):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            os.fdatasync(file.fileno())
        except OSError:
            file.truncate(size)
            raise


@contextmanager
def draft(folder: Path, name: str, mode: int = 0o644) -> Iterator[BinaryIO]:
    """A new hidden file, which is removed unless it is committed. One writer per `name` at a time."""
    prefix = f"{DRAFT_PREFIX}{name}-"
    for entry in folder.iterdir():
        if entry.name.startswith(prefix):
            entry.unlink(missing_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder, prefix=prefix, delete=False) as file:
        try:
            # A USB stick's file system has no modes.
            with suppress(PermissionError):
                os.fchmod(file.fileno(), mode)
            yield file  # type: ignore[misc]
        finally:
            Path(file.name).unlink(missing_ok=True)


def commit(file: BinaryIO, path: Path) -> None:
    """Gives a draft its name, once its content is on the disk."""
    file.flush()
    os.fsync(file.fileno())
    os.replace(file.name, path)
    sync_folder(path.parent)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
