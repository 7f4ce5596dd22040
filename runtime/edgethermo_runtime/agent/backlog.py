"""One sink's way through the record: what it has yet to deliver, in order, through restarts."""

from collections import deque
from collections.abc import Iterator

from edgethermo_runtime.agent.record import Entry, Record


class Backlog:
    """Past `limit` waiting messages the oldest results are dropped, and alarms only when no result is left.

    `cursor` rides on each commit. After a kill, what was delivered since the last one is sent again.
    """

    def __init__(self, record: Record, cursor: dict[str, int], limit: int) -> None:
        self._record, self._cursor, self._limit = record, cursor, limit
        self._next = min(cursor.setdefault("next", record.end), record.end)
        self._reader: Iterator[Entry] = iter(())
        self._unsent: deque[Entry] = deque()
        self._sent: set[int] = set()

    @property
    def waiting(self) -> int:
        return self._record.end - self._next + len(self._unsent) + len(self._sent)

    @property
    def dropped(self) -> int:
        return self._cursor.get("dropped", 0)

    def take(self, count: int) -> list[Entry]:
        """The next entries to send, so that at most `count` are unacknowledged."""
        while self._next < self._record.end and self.waiting > self._limit:
            self._read(keep_result=False)
        while self._unsent and len(self._unsent) + len(self._sent) > self._limit:
            self._unsent.popleft()
            self._cursor["dropped"] = self.dropped + 1
        while self._next < self._record.end and len(self._unsent) + len(self._sent) < count:
            self._read(keep_result=True)
        taken = [self._unsent.popleft() for _ in range(min(len(self._unsent), count - len(self._sent)))]
        self._sent.update(entry.position for entry in taken)
        self._cursor["next"] = min([self._unsent[0].position if self._unsent else self._next, *self._sent])
        return taken

    def acknowledge(self, entry: Entry) -> None:
        self._sent.discard(entry.position)

    def _read(self, keep_result: bool) -> None:
        if (entry := next(self._reader, None)) is None:
            self._reader = self._record.entries(self._next)
            entry = next(self._reader, None)
        position = entry.position if entry else self._record.end
        self._drop(self._next, position - self._next)
        self._next = position + bool(entry)
        if entry and (entry.kind != "result" or (keep_result and position >= self._cursor.get("counted", 0))):
            self._unsent.append(entry)
        elif entry:
            self._drop(position, 1)

    def _drop(self, first: int, count: int) -> None:
        """Counts each loss once, although a restart goes over the same entries again."""
        counted = max(first, self._cursor.get("counted", 0))
        if count and first + count > counted:
            self._cursor.update(dropped=self.dropped + first + count - counted, counted=first + count)
