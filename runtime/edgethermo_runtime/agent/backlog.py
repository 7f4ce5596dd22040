"""One sink's way through the record: what it has yet to deliver, in order, through restarts."""

from collections import deque
from collections.abc import Iterator

from edgethermo_runtime.agent.storage.record import Entry, Record

MAX_READS = 2000
"""At a time, so that a long backlog makes no tick late."""


class Backlog:
    """Past `limit` waiting messages the oldest results are dropped, and events only when no result is left.

    `cursor` rides on each commit. After a kill, what was delivered since the last one is sent again.
    """

    def __init__(self, record: Record, cursor: dict[str, int], limit: int, alarms_only: bool = False) -> None:
        self._record, self._cursor, self._limit, self._alarms_only = record, cursor, limit, alarms_only
        self._next = min(cursor.setdefault("next", record.end), record.end)
        self._reader: Iterator[Entry] = iter(())
        self._reader_from = 0
        self._unsent: deque[Entry] = deque()
        self._sent: dict[int, Entry] = {}

    @property
    def unsent(self) -> int:
        return self._record.end - self._next + len(self._unsent)

    @property
    def waiting(self) -> int:
        return self.unsent + len(self._sent)

    @property
    def dropped(self) -> int:
        return self._cursor.get("dropped", 0)

    def take(self, count: int) -> list[Entry]:
        """The next entries to send, so that at most `count` are unacknowledged. Call it even with 0."""
        for _ in range(MAX_READS):
            given_up = self.waiting > self._limit or self._next < self._record.whole_from
            wanted = self._alarms_only or len(self._unsent) + len(self._sent) < count
            if self._next == self._record.end or not (given_up or wanted):
                break
            self._read(keep_result=not given_up)
        while self._unsent and len(self._unsent) + len(self._sent) > self._limit:
            self._unsent.popleft()
            self._cursor["dropped"] = self.dropped + 1
        taken = [self._unsent.popleft() for _ in range(min(len(self._unsent), count - len(self._sent)))]
        self._sent.update((entry.position, entry) for entry in taken)
        self._move_cursor()
        return taken

    def acknowledge(self, entry: Entry) -> None:
        self._sent.pop(entry.position, None)
        self._move_cursor()

    def _move_cursor(self) -> None:
        self._cursor["next"] = next(
            iter(self._sent), self._unsent[0].position if self._unsent else self._next
        )

    def _read(self, keep_result: bool) -> None:
        record = self._record
        # Shedding moves events to another file, which a reader from before would miss.
        if self._reader_from != record.whole_from or (entry := next(self._reader, None)) is None:
            self._reader, self._reader_from = record.entries(self._next), record.whole_from
            entry = next(self._reader, None)
        position = entry.position if entry else record.end
        self._drop(self._next, position - self._next)
        self._next = position + bool(entry)
        if entry is None or (self._alarms_only and entry.kind != "alarm"):
            return
        if entry.kind != "result" or (keep_result and position >= self._cursor.get("counted", 0)):
            self._unsent.append(entry)
        else:
            self._drop(position, 1)

    def _drop(self, first: int, count: int) -> None:
        """Counts each lost result once, although a restart goes over the same entries again."""
        counted = max(first, self._cursor.get("counted", 0))
        if count and first + count > counted and not self._alarms_only:
            self._cursor.update(dropped=self.dropped + first + count - counted, counted=first + count)
