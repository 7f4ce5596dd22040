"""What must survive a kill, in one SQLite file: messages that wait, recent samples, and progress.

A tick's sample, messages and progress share one synced transaction, and nothing is sent before it commits.
So whatever the control room has seen, the device remembers.
"""

import json
import math
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from edgethermo_runtime.agent.progress import Progress
from edgethermo_runtime.agent.results import Message
from edgethermo_runtime.agent.sampling import Sample
from edgethermo_runtime.errors import BadInput

FORMAT_VERSION = 1

# The exclusive lock keeps a second agent out. Small pages make a tick's write one or two flash blocks.
OPEN = """
PRAGMA page_size = 1024;
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA cache_size = -256;
"""
SCHEMA = f"""
BEGIN;
CREATE TABLE messages (sequence INTEGER PRIMARY KEY, topic TEXT, payload TEXT);
CREATE TABLE samples (step INTEGER PRIMARY KEY, time REAL, sample TEXT);
CREATE TABLE progress (id INTEGER PRIMARY KEY, progress TEXT);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Journal:
    def __init__(self, path: Path) -> None:
        """Opens or creates the file. A damaged one is set aside, and `damaged` says so."""
        self.path, self.damaged = path, False
        try:
            self._open(path)
        except sqlite3.OperationalError as error:
            if "locked" in str(error):
                raise BadInput(f"Another agent is using {path.parent}. Stop it first.") from None
            raise
        except sqlite3.DatabaseError:
            self._db.close()
            path.replace(path.with_suffix(".damaged"))
            Path(f"{path}-wal").unlink(missing_ok=True)
            self.damaged = True
            self._open(path)
        self.waiting: int = self._db.execute("SELECT count(*) FROM messages").fetchone()[0]

    def _open(self, path: Path) -> None:
        self._db = db = sqlite3.connect(path, timeout=0)
        db.executescript(OPEN)
        if db.execute("PRAGMA quick_check").fetchone() != ("ok",):
            raise sqlite3.DatabaseError
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise BadInput(f"{path} has format {version}, which needs a newer edgethermo runtime.")
        if not version:
            db.executescript(SCHEMA)

    def close(self) -> None:
        self._db.close()

    def progress(self) -> Progress | None:
        row = self._db.execute("SELECT progress FROM progress").fetchone()
        return Progress(**json.loads(row[0])) if row else None

    def commit(self, progress: Progress) -> None:
        """Makes every change since the last commit durable, all or none."""
        self._db.execute("REPLACE INTO progress VALUES (0, ?)", [json.dumps(vars(progress))])
        self._db.commit()

    def record(self, sample: Sample) -> None:
        row = sample.step, sample.time, json.dumps(sample.values)
        self._db.execute("REPLACE INTO samples VALUES (?, ?, ?)", row)

    def samples(self, after: int | None = None) -> Iterator[Sample]:
        query = "SELECT * FROM samples WHERE step > ? ORDER BY 1"
        for step, time, values in self._db.execute(query, [-math.inf if after is None else after]):
            yield Sample(step, time, json.loads(values))

    def forget_samples(self, through: float = math.inf) -> None:
        self._db.execute("DELETE FROM samples WHERE step <= ?", [through])

    def enqueue(self, message: Message, limit: int) -> int:
        """Gives how many messages made way: the oldest results, and alarms only if nothing else is left."""
        self._db.execute("INSERT INTO messages VALUES (?, ?, ?)", message)
        self.waiting = before = self.waiting + 1
        for condition in "topic = 'result'", "1":
            if self.waiting > limit:
                oldest = f"SELECT sequence FROM messages WHERE {condition} ORDER BY 1 LIMIT ?"
                query = f"DELETE FROM messages WHERE sequence IN ({oldest})"
                self.waiting -= self._db.execute(query, [self.waiting - limit]).rowcount
        return before - self.waiting

    def messages(self, after: int, count: int) -> list[Message]:
        query = "SELECT * FROM messages WHERE sequence > ? ORDER BY 1 LIMIT ?"
        return [Message(*row) for row in self._db.execute(query, [after, count])]

    def forget_messages(self, sequences: Iterable[int]) -> None:
        """Rides on the next commit. After a kill before it, they are sent once more."""
        for sequence in sequences:
            self.waiting -= self._db.execute("DELETE FROM messages WHERE sequence = ?", [sequence]).rowcount
