"""Where an asset's plans come from: messages, and a file that may change at any time."""

import json
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.stepping.plan import read_plan
from edgethermo_runtime.stepping.stream import Stream

MAX_PLAN_BYTES = 1 << 20


class Plans:
    """A plan that is refused raises BadInput, and leaves the last one standing."""

    def __init__(self, file: Path | None) -> None:
        self.offered: deque[bytes] = deque(maxlen=8)
        """Any thread may add a plan as JSON."""
        self._file, self._columns = file, list[str]()
        self._version: tuple[int, ...] | None = None

    def take_offered(self, stream: Stream) -> None:
        if (plan := _parse(self.offered.popleft())) != {}:
            stream.set_plan(plan)

    def file_has_changed(self, stream: Stream) -> bool:
        """Since the last call, or for this stream. A file that has gone has changed too."""
        if self._file is None:
            return False
        seen, self._version = self._version, (id(stream),)
        with suppress(OSError):
            status = self._file.stat()
            self._version += (status.st_mtime_ns, status.st_size, status.st_ino)
        return self._version != seen

    def take_file(self, stream: Stream) -> None:
        """The columns that it planned before, and no longer does, are withdrawn."""
        try:
            plan = read_plan(self._file, stream.interface) if self._file and self._file.exists() else {}
        except OSError as error:
            raise BadInput(f"Cannot read {self._file}: {error.strerror}.") from None
        if plan:
            stream.set_plan(plan)
        stream.plan = {
            name: points for name, points in stream.plan.items() if name in plan or name not in self._columns
        }
        self._columns = list(plan)


def _parse(text: bytes) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if any(value != kept[key] for kept in [dict(pairs)] for key, value in pairs):
            raise BadInput("It gives one time or column twice, with different values.")
        return dict(pairs)

    if len(text) > MAX_PLAN_BYTES:
        raise BadInput("It is over 1 MiB.")
    try:
        return json.loads(text or b"{}", object_pairs_hook=without_repeats)
    except (ValueError, RecursionError):
        raise BadInput("It is not JSON.") from None
