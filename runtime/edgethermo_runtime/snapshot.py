"""Keeps a stream's state in a file between runs."""

import json
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edgethermo_runtime.disk import write_durably
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.migration import durable
from edgethermo_runtime.stepping.stream import Stream

FORMAT_VERSION = 1


def save(stream: Stream, path: str | os.PathLike[str]) -> None:
    """Writes a line of JSON, the runner's state, and a CRC-32 of both."""
    header = {
        "format_version": FORMAT_VERSION,
        "bundle": stream.bundle.identity,
        "backend": stream.runner.backend,
        "tick": stream.tick,
        "durable": {":".join(filter(None, key)): v for key, v in stream.runner.durable().items()},
    }
    content = json.dumps(header).encode() + b"\n" + stream.runner.save()
    write_durably(Path(path), content + zlib.crc32(content).to_bytes(4, "little"))


def restore(stream: Stream, path: str | os.PathLike[str]) -> bool:
    """Whether all was restored. From another bundle's file, only the durable values are."""
    stored = Path(path).read_bytes()
    content = stored[:-4]
    if not content.startswith(b"{") or stored[-4:] != zlib.crc32(content).to_bytes(4, "little"):
        raise BadInput(f"{path} is damaged or is not a saved state. Remove it to start afresh.")
    line, _, state = content.partition(b"\n")
    header = json.loads(line)
    if header["format_version"] != FORMAT_VERSION:
        raise BadInput(f"{path} was written by a newer runtime. Upgrade this one.")
    if (header["bundle"], header["backend"]) != (stream.bundle.identity, stream.runner.backend):
        stream.runner.set_durable({durable(k): v for k, v in header["durable"].items()})
        return False
    stream.runner.restore(state)
    stream.tick = header["tick"]
    return True


@contextmanager
def kept_in(path: str, stream: Stream, note: Callable[[str], None]) -> Iterator[None]:
    """Restores the state if the file exists, and saves it when the block ends or refuses a row."""
    if not Path(path).parent.is_dir():
        raise BadInput(f"There is no folder for the state file {path}. Create it first.")
    if Path(path).exists() and not restore(stream, path):
        note(f"{path} is from another bundle or back end. Durable values carry over; the rest starts afresh.")
    try:
        yield
    except BadInput:
        save(stream, path)
        raise
    save(stream, path)
