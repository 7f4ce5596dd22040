"""The agent's state folder. Every byte in it has a checksum, and life used is in three places.

- The `record` has every tick.
- `checkpoint.a` and `checkpoint.b` are written in turn. Each is a saved state for every asset, with its
  progress and recent samples. The record has all that came after, so either gives the same state.
- `latest` is the newest progress, written over in place after each commit. It shows when the record's end
  has been lost, it needs no room when the disk is full, and `status` reads it.
- `epochs` has each asset's earlier epochs, which would make every commit long. An epoch starts with
  the agent, a new name or a correction of life used.

Format 2 is read as it is, and format 1 is converted at the agent's first start.
"""

import fcntl
import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgethermo_runtime import disk, snapshot
from edgethermo_runtime.agent.sampling import RecentSamples, Sample
from edgethermo_runtime.agent.site import Retention
from edgethermo_runtime.agent.storage.members import FORMAT_VERSION, encode, first_head
from edgethermo_runtime.agent.storage.progress import Epoch, Progress, keys_for, origins_by_name
from edgethermo_runtime.agent.storage.record import Entry, Record
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.migrations.state import files_in, read_agent_state
from edgethermo_runtime.stepping.stream import SavedState

log = logging.getLogger(__name__)

LATEST, RECORD, EPOCHS = "latest", "record", "epochs"
MAX_EPOCHS = 1000
"""Of each asset."""
PRIMING_FILES = 12
"""Without a checkpoint, this many of the record's files give the recent samples."""


@dataclass
class AssetState:
    """What is kept of one asset."""

    progress: Progress = field(default_factory=Progress)
    samples: RecentSamples = field(default_factory=RecentSamples)
    saved: SavedState | None = None
    """The model's state after `saved_step`, until a release has taken it up."""
    saved_step: int | None = None


def lock(folder: Path, how: int) -> int | None:
    """A descriptor that holds the folder's lock, or None if an agent has it."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, how | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def every_epoch(folder: Path, kept: Iterable[Progress]) -> dict[str, list[Epoch]]:
    """By origin, in order."""
    earlier, epochs = (first_head(folder / EPOCHS) or {}).get("epochs", {}), {}
    for progress in kept:
        own = {
            epoch.id: epoch
            for epoch in (*map(Epoch._make, earlier.get(progress.origin, ())), *progress.epochs_so_far())
        }
        epochs[progress.origin] = list(own.values())[-MAX_EPOCHS:]
    return epochs


class StateStore:
    """Opens a state folder, keeps any other agent out of it, and recovers what it holds.

    A write that fails raises nothing, since the agent must go on watching. `faults` says what failed.
    """

    def __init__(self, folder: Path, retention: Retention = Retention(), assets: int = 1) -> None:  # noqa: B008
        disk.make_folder(folder)
        if not os.access(folder, os.W_OK) and not os.statvfs(folder).f_flag & os.ST_RDONLY:
            raise BadInput(f"This user has no right to keep the agent's state in {folder}.")
        # `status` holds the lock for a moment too.
        for _ in range(20):
            if (descriptor := lock(folder, fcntl.LOCK_EX)) is not None:
                break
            time.sleep(0.01)
        else:
            raise BadInput(f"Another agent is using {folder}. Stop it first.")
        self.folder, self._lock = folder, descriptor
        self.record = Record(folder / RECORD, retention, assets)
        self.damaged = self.record.damaged
        self.faults: dict[str, str] = {}
        self.assets: dict[str, AssetState] = defaultdict(AssetState)
        self.sinks: dict[str, dict[str, int]] = defaultdict(dict)
        """What each sink keeps, such as how far it has come through the record."""
        self._checkpoints = [folder / "checkpoint.a", folder / "checkpoint.b"]
        """The older comes first."""
        self._generation = 0
        self._found: dict[str, tuple[str, AssetState]] = {}
        """While recovering: by origin, since an asset's key can change from one commit to the next."""
        try:
            self._recover()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        os.close(self._lock)

    def follow(self, names: Mapping[str, Sequence[str]]) -> None:
        """Gives each asset of the site the state that it had under any of its names. See `keys_for`."""
        for key, earlier in keys_for(names, self._kept()).items():
            if key != earlier:
                self.assets[key] = stored = self.assets.pop(earlier)
                stored.progress.call(earlier)
                stored.progress.revision += 1
        self.record.origins = origins_by_name(self._kept())
        self.record.keys = {stored.progress.origin: key for key, stored in self.assets.items()}

    def commit(self, entries: list[Entry], changed: Iterable[str]) -> None:
        """Makes entries durable, with the progress of the assets that have changed, all or none."""
        rest = self._progress(self.assets if self.record.starts_file else changed)
        try:
            self.record.append(entries, rest)
        except OSError:
            # It may have made room.
            self._attempt(RECORD, lambda: self.record.append([], self._progress(self.assets)))
        else:
            self._attempt(RECORD, lambda: None)

    def write_latest(self, health: dict[str, Any]) -> None:
        """Synced only when it is new, or when the record cannot be written and so it has the only copy."""
        content = encode(
            {"end": self.record.end, "entries": [], "health": health, **self._progress(self.assets)}
        )

        def write() -> None:
            with open(os.open(self.folder / LATEST, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
                grows = os.fstat(file.fileno()).st_size < 2 * len(content)
                file.write(content)
                file.flush()
                if grows:
                    with suppress(OSError):
                        os.posix_fallocate(file.fileno(), 0, 3 * len(content) + 8192)
                if grows or RECORD in self.faults:
                    os.fdatasync(file.fileno())

        self._attempt(LATEST, write)

    def checkpoint(self, running: dict[str, SavedState]) -> None:
        """Replaces the older checkpoint, so that the newer is there if this write goes wrong."""

        def write() -> None:
            with disk.draft(self.folder, "checkpoint") as file:
                for name, stored in self.assets.items():
                    host = {"asset": name, "generation": self._generation + 1, "position": self.record.end}
                    host |= {"format_version": FORMAT_VERSION}
                    host |= {"step": stored.progress.step if name in running else stored.saved_step}
                    host |= {"progress": vars(stored.progress), "samples": stored.samples.to_json()}
                    saved = running.get(name) or stored.saved or SavedState("", "", None, {}, b"")
                    file.write(snapshot.encode(saved._replace(host=host)))
                disk.commit(file, self._checkpoints[0])
            self._checkpoints.reverse()
            self._generation += 1
            for path in [] if self.record.unsaved else files_in(self.folder):
                path.unlink()

        if any(stored.progress.epochs[1:] for stored in self.assets.values()):
            self._attempt(EPOCHS, self._write_epochs)
        self._attempt("checkpoint", write)

    def _write_epochs(self) -> None:
        kept = self._kept().values()
        earlier = {origin: epochs[:-1] for origin, epochs in every_epoch(self.folder, kept).items()}
        disk.write_durably(self.folder / EPOCHS, encode({"epochs": earlier}))
        for progress in kept:
            progress.epochs = progress.epochs[-1:]

    def _kept(self) -> dict[str, Progress]:
        return {key: stored.progress for key, stored in self.assets.items()}

    def _progress(self, names: Iterable[str]) -> dict[str, Any]:
        progress = {name: vars(self.assets[name].progress) for name in names}
        return {"assets": progress, "sinks": self.sinks, "shed": self.record.shed}

    def _attempt(self, part: str, write: Any) -> None:
        try:
            write()
        except OSError as error:
            if part not in self.faults:
                log.error("Cannot write %s (%s). Ticks and alarms go on.", self.folder / part, error.strerror)
            self.faults[part] = f"Cannot write {self.folder / part}: {error.strerror}."
        else:
            if self.faults.pop(part, None):
                log.info("%s can be written again.", self.folder / part)

    def _recover(self) -> None:
        record, earlier = self.record, files_in(self.folder)
        if not self._read_checkpoints(earlier) and earlier:
            self._migrate()
        start = record.end - 1 if self._generation else min(record.firsts[-PRIMING_FILES:], default=0)
        reached = 1
        for commit in record.commits(start):
            self._apply(commit.head, commit.entries())
            reached = max(reached, commit.head["end"])
        if (self.folder / EPOCHS).exists() and not first_head(self.folder / EPOCHS):
            self.damaged.add(self.folder / EPOCHS)
        if latest := first_head(self.folder / LATEST):
            self._apply(latest, ())
        elif (self.folder / LATEST).exists() and (self.folder / LATEST).stat().st_size:
            self.damaged.add(self.folder / LATEST)
        # One that never ran gives way to any other of its name.
        for key, stored in sorted(self._found.values(), key=lambda found: found[1].progress.revision):
            self.assets[key] = stored
        self.follow({})
        if reached < record.end and not record.unsaved:
            self.damaged.add(record.folder)
        if (self.damaged or earlier) and not any(stored.progress.bundle for stored in self.assets.values()):
            raise BadInput(
                f"No copy of the state in {self.folder} can be read, and starting afresh would reset life "
                "used. Restore the folder from a backup, or remove it to start afresh."
            )
        for path in sorted(self.damaged):
            log.warning("%s is damaged. The state comes from the other copies.", path)

    def _read_checkpoints(self, earlier: list[Path]) -> bool:
        """Takes the newest that is whole, and says whether there was one."""
        found = {
            path: snapshot.read(path) for path in self._checkpoints if path.exists() and path not in earlier
        }
        generations = {path: states[0].host["generation"] for path, states in found.items() if states}
        self.damaged |= found.keys() - generations.keys()
        self._checkpoints.sort(key=lambda path: generations.get(path, 0))
        self._generation = max(generations.values(), default=0)
        for saved in found.get(self._checkpoints[1]) or ():
            host = saved.host
            samples, self.record.end = RecentSamples.from_json(host["samples"]), host["position"]
            if host.get("format_version", 2) > FORMAT_VERSION:
                raise BadInput(f"{self.folder} was written by a newer runtime. Upgrade this one.")
            stored = AssetState(
                Progress(**host["progress"]), samples, saved._replace(host=None), host["step"]
            )
            if stored.progress.revision >= self._of(stored.progress.origin)[1].progress.revision:
                self._found[stored.progress.origin] = host["asset"], stored
        return bool(generations)

    def _apply(self, head: dict[str, Any], entries: Iterable[Entry]) -> None:
        if head["end"] >= self.record.end:
            self.record.end, self.record.shed = head["end"], head.get("shed", self.record.shed)
            self.sinks.update(head.get("sinks", {}))
        for entry in entries:
            if entry.sample:
                self._of(entry.body["origin"])[1].samples.append(Sample(*entry.sample))
        for key, progress in head["assets"].items():
            if progress["revision"] >= (stored := self._of(progress["origin"])[1]).progress.revision:
                stored.progress, self._found[progress["origin"]] = Progress(**progress), (key, stored)

    def _of(self, origin: str) -> tuple[str, AssetState]:
        return self._found.get(origin) or self._found.setdefault(origin, ("", AssetState()))

    def _migrate(self) -> None:
        if old := read_agent_state(self.folder):
            bundle, step, state = old.checkpoint
            samples = RecentSamples(Sample(*sample) for sample in old.samples)
            saved = SavedState(bundle, "native", None, {}, state)
            self.assets[""] = AssetState(Progress(**old.progress), samples, saved, step)
            self._found[self.assets[""].progress.origin] = "", self.assets[""]
            self.damaged.update(old.damaged)
            if next(self.record.commits(0), None) is None:
                self.sinks.update(old.sinks)
                own = {"origin": self.assets[""].progress.origin, "epoch": ""}
                self.commit([Entry(0, "", kind, body | own) for kind, body in old.waiting], [""])
