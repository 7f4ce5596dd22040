"""The agent's state folder: the record, and two checkpoints that are written in turn.

A checkpoint is a saved state for each asset, with its progress and recent samples. The record has all that
came after it, so either checkpoint gives the same state, and the record alone still gives life used.
"""

import fcntl
import logging
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgethermo_runtime import disk, snapshot, state_migration
from edgethermo_runtime.agent.progress import Progress
from edgethermo_runtime.agent.record import Entry, Record
from edgethermo_runtime.agent.sampling import RecentSamples, Sample
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.stepping.stream import SavedState

log = logging.getLogger(__name__)


@dataclass
class Stored:
    """What is kept of one asset."""

    progress: Progress = field(default_factory=Progress)
    samples: RecentSamples = field(default_factory=RecentSamples)
    saved: SavedState | None = None
    """The model's state after `saved_step`, until a release has taken it up."""
    saved_step: int | None = None


class Store:
    """Opens a state folder, keeps any other agent out of it, and recovers what it holds."""

    def __init__(self, folder: Path) -> None:
        disk.make_folder(folder)
        self.folder, self._lock = folder, os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        self.record = Record(folder / "record")
        self.damaged = self.record.damaged
        self.assets: dict[str, Stored] = defaultdict(Stored)
        self.cursors: dict[str, dict[str, int]] = defaultdict(dict)
        """How far each sink has come through the record."""
        self._checkpoints = [folder / "checkpoint.a", folder / "checkpoint.b"]
        """The older comes first."""
        self._generation, self._positions = 0, [0, 0]
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._recover()
        except BaseException as error:
            self.close()
            if isinstance(error, BlockingIOError):
                raise BadInput(f"Another agent is using {folder}. Stop it first.") from None
            raise

    def close(self) -> None:
        os.close(self._lock)

    def commit(self, entries: list[Entry], changed: Iterable[str]) -> None:
        """Makes entries durable, with the progress of the assets that have changed, all or none."""
        names = self.assets if self.record.starts_file else changed
        progress = {name: vars(self.assets[name].progress) for name in names}
        self.record.append(entries, {"assets": progress, "cursors": self.cursors})

    def checkpoint(self, running: dict[str, SavedState]) -> None:
        """Replaces the older checkpoint, so that the newer is there if this write goes wrong."""
        with disk.draft(self.folder, "checkpoint") as file:
            for name, stored in self.assets.items():
                host = {"asset": name, "generation": self._generation + 1, "position": self.record.end}
                host |= {"step": stored.progress.step if name in running else stored.saved_step}
                host |= {"progress": vars(stored.progress), "samples": stored.samples.to_json()}
                saved = running.get(name) or stored.saved or SavedState("", "", None, {}, b"")
                file.write(snapshot.encode(saved._replace(host=host)))
            disk.commit(file, self._checkpoints[0])
        self._checkpoints.reverse()
        self._generation, self._positions = self._generation + 1, [self._positions[1], self.record.end]
        for path in state_migration.files_in(self.folder):
            path.unlink()
        self.record.forget(
            min(self._positions[0], *(c["next"] for c in self.cursors.values()), self.record.end)
        )

    def _recover(self) -> None:
        earlier = state_migration.files_in(self.folder)
        found = {
            path: snapshot.read(path) for path in self._checkpoints if path.exists() and path not in earlier
        }
        self.damaged |= {path for path, states in found.items() if not states}
        generations = {path: states[0].host["generation"] for path, states in found.items() if states}
        self._checkpoints.sort(key=lambda path: generations.get(path, 0))
        self._generation = max(generations.values(), default=0)
        for saved in found.get(self._checkpoints[1]) or ():
            host = saved.host
            samples, self.record.end = RecentSamples.from_json(host["samples"]), host["position"]
            self.assets[host["asset"]] = Stored(Progress(**host["progress"]), samples, saved, host["step"])
        if earlier and not generations:
            self._migrate()
        reached = 0
        for commit in self.record.commits(self.record.end - 1):
            self._apply(commit)
            reached = commit["end"]
        if generations and reached < self.record.end:
            self.damaged.add(self.record.folder)
        if (self.damaged or earlier) and not self.assets:
            raise BadInput(
                f"No copy of the state in {self.folder} can be read, and starting afresh would reset life "
                "used. Restore the folder from a backup, or remove it to start afresh."
            )
        for path in sorted(self.damaged):
            log.warning("%s is damaged. The state comes from the other copies.", path)

    def _apply(self, commit: dict[str, Any]) -> None:
        self.record.end = max(self.record.end, commit["end"])
        self.cursors.update(commit["cursors"])
        for entry in map(Entry._make, commit["entries"]):
            if entry.sample:
                self.assets[entry.asset].samples.append(Sample(*entry.sample))
        for name, progress in commit["assets"].items():
            if progress["revision"] >= self.assets[name].progress.revision:
                self.assets[name].progress = Progress(**progress)

    def _migrate(self) -> None:
        if old := state_migration.read_agent_state(self.folder):
            bundle, step, state = old.checkpoint
            samples, saved = (
                RecentSamples(map(Sample._make, old.samples)),
                SavedState(bundle, "native", None, {}, state),
            )
            self.assets[""] = Stored(Progress(**old.progress), samples, saved, step)
            self.damaged.update(old.damaged)
            if next(self.record.commits(0), None) is None:
                self.cursors.update(old.cursors)
                self.commit([Entry(0, "", kind, body) for kind, body in old.waiting], [""])
