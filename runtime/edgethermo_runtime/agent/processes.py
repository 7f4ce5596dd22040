"""Finds the process of a root's agent, whatever its version and whoever started it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def agents_in(state: Path) -> Iterator[int]:
    """Those that this user may look at. Each holds the state folder open, or format 1's journal in it."""
    held = {str(state.resolve()), str(state.resolve() / "journal.sqlite")}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_serving = "serve" in words_of(int(process.name), "cmdline")
            if is_serving and any(_target(link) in held for link in (process / "fd").iterdir()):
                yield int(process.name)


def words_of(pid: int, name: str) -> list[str]:
    return list(map(os.fsdecode, Path(f"/proc/{pid}/{name}").read_bytes().split(b"\0")[:-1]))


def _target(link: Path) -> str | None:
    with suppress(OSError):
        return os.readlink(link)
    return None
