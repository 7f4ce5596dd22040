"""A stream's state in a file. `run --state`, the Python API and the agent's checkpoints share the format.

It is a line of JSON, the state's bytes, and a little-endian CRC-32 of both. The JSON has `bundle` (the
SHA-256 of the manifest), `backend`, the last `tick`, the `durable` values, the `plan` and the size of the
`state`. After a stamp that leaps ahead, the state from before it follows in the same form.
"""

import json
import os
import signal
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edgethermo_runtime.disk import write_durably
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Durable
from edgethermo_runtime.migrations.state import upgrade_saved_state
from edgethermo_runtime.stepping.stream import SavedState, Stream

FORMAT_VERSION = 2


def durable_to_json(values: Mapping[Durable, list[float]]) -> list[Any]:
    return [[*identity, value] for identity, value in values.items()]


def durable_from_json(stored: list[Any]) -> dict[Durable, list[float]]:
    return {Durable(role, column): value for role, column, value in stored}


def encode(saved: SavedState) -> bytes:
    """A line of JSON, the runner's state, and a CRC-32 of both. A file may hold several, end to end."""
    header = {"format_version": FORMAT_VERSION, **saved._asdict()}
    header |= {"durable": durable_to_json(saved.durable), "state": len(saved.state)}
    content = json.dumps(header).encode() + b"\n" + saved.state
    return content + zlib.crc32(content).to_bytes(4, "little")


def read(path: Path) -> list[SavedState] | None:
    """The states in a file, or None if it is damaged."""
    states = []
    with path.open("rb") as file:
        while line := file.readline():
            try:
                header = json.loads(line)
                if header["format_version"] == 1:
                    header = upgrade_saved_state(header, path.stat().st_size - len(line) - 4)
                state = file.read(max(0, min(header["state"], path.stat().st_size)))
                if file.read(4) != zlib.crc32(line + state).to_bytes(4, "little"):
                    return None
                if header.pop("format_version") != FORMAT_VERSION:
                    raise BadInput(f"{path} was written by a newer runtime. Upgrade this one.")
                durable = durable_from_json(header["durable"])
                states.append(SavedState(**header | {"durable": durable, "state": state}))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                return None
    return states or None


def save(stream: Stream, path: str | os.PathLike[str]) -> None:
    states = filter(None, [stream.save(), stream.before_leap])
    write_durably(Path(path), b"".join(map(encode, states)))


def restore(stream: Stream, path: str | os.PathLike[str]) -> bool:
    """Whether all was restored. From another bundle's file, only the durable values are."""
    if (states := read(Path(path))) is None:
        raise BadInput(f"{path} is damaged or is not a saved state. Remove it to start afresh.")
    if (whole := stream.restore(states[0])) and states[1:] and not states[0].host:
        stream.before_leap, stream.may_go_back = states[1], True
    return whole


@contextmanager
def kept_in(path: str, stream: Stream, note: Callable[[str], None]) -> Iterator[None]:
    """Restores the state if the file exists. Saves it when the block ends, refuses a row or is stopped."""
    if not Path(path).parent.is_dir():
        raise BadInput(f"There is no folder for the state file {path}. Create it first.")
    if Path(path).exists() and not restore(stream, path):
        note(f"{path} is from another bundle or back end. Durable values carry over; the rest starts afresh.")
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except (BadInput, KeyboardInterrupt):
        save(stream, path)
        raise
    finally:
        signal.signal(signal.SIGTERM, before)
    save(stream, path)
