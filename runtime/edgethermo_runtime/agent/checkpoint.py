"""The model's state on disk, in two generations that are written in turn. docs/site.md gives the format."""

import hashlib
import json
import struct
from pathlib import Path
from typing import NamedTuple

from edgethermo_runtime.agent.progress import Progress
from edgethermo_runtime.disk import write_durably
from edgethermo_runtime.errors import BadInput

FORMAT_VERSION = 1
MAGIC = b"ETSTATE\n"
HEADER = struct.Struct("<8sIQI")
"""Magic, format version, generation, and the length of the JSON."""
DIGEST_BYTES = 32


class Checkpoint(NamedTuple):
    progress: Progress
    saved: bytes
    """The runner's state after `progress.step`, which only `progress.bundle` can restore."""


class Store:
    def __init__(self, folder: Path) -> None:
        self._files = folder / "checkpoint.a", folder / "checkpoint.b"
        self._generation = -1
        self.damaged: list[Path] = []
        """The files that the last `read` had to pass over."""

    def read(self) -> Checkpoint | None:
        """The newest checkpoint that is whole."""
        found = {file: _decode(file) for file in self._files if file.exists()}
        self.damaged = [file for file, decoded in found.items() if decoded is None]
        whole = dict(decoded for decoded in found.values() if decoded)
        self._generation = max(whole, default=-1)
        return whole.get(self._generation)

    def write(self, checkpoint: Checkpoint) -> None:
        """Replaces the older generation, so that the newer is there if this write goes wrong."""
        if self._generation < 0:
            self.read()
        generation = self._generation + 1
        progress = json.dumps(vars(checkpoint.progress)).encode()
        body = HEADER.pack(MAGIC, FORMAT_VERSION, generation, len(progress)) + progress + checkpoint.saved
        write_durably(self._files[generation % 2], body + hashlib.sha256(body).digest())
        self._generation = generation


def _decode(file: Path) -> tuple[int, Checkpoint] | None:
    content = file.read_bytes()
    body, digest = content[:-DIGEST_BYTES], content[-DIGEST_BYTES:]
    if len(body) < HEADER.size or hashlib.sha256(body).digest() != digest:
        return None
    _, version, generation, length = HEADER.unpack_from(body)
    if version != FORMAT_VERSION:
        raise BadInput(f"{file} has state format {version}, which needs a newer edgethermo runtime.")
    end = HEADER.size + length
    return generation, Checkpoint(Progress(**json.loads(body[HEADER.size : end])), body[end:])
