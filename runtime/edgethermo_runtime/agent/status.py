"""What another process can learn from the agent, and ask of it, while it runs or not."""

import fcntl
import hashlib
import math
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgethermo_runtime import disk
from edgethermo_runtime.agent.processes import agents_in
from edgethermo_runtime.agent.results import Present
from edgethermo_runtime.agent.storage.members import encode, first_head
from edgethermo_runtime.agent.storage.progress import Progress, keys_for, origins_by_name
from edgethermo_runtime.agent.storage.record import Record
from edgethermo_runtime.agent.storage.store import LATEST, RECORD, every_epoch, lock
from edgethermo_runtime.agent.uptime import read_clocks
from edgethermo_runtime.errors import BadInput, EdgethermoError
from edgethermo_runtime.root import Root, change
from edgethermo_runtime.stepping.stream import LIFE_USED, MAX_LIFE_USED_H
from edgethermo_runtime.version import __version__

PATIENCE_S = 15
REQUEST_VERSION = 2


class Status:
    """The agent as it was at its last commit."""

    def __init__(self, state: Path) -> None:
        self.running: bool | None = False
        """None if this user may not look."""
        self._latest: dict[str, Any] = {}
        try:
            if (descriptor := lock(state, fcntl.LOCK_SH)) is not None:
                os.close(descriptor)
            self.running = descriptor is None
            # The agent may be writing it just now.
            for _ in range(10 if self.running else 1):
                if latest := first_head(state / LATEST):
                    self._latest = latest
                    break
                time.sleep(0.01)
            if not self.running and (state / "journal.sqlite").exists():
                self.running = any(agents_in(state))
        except PermissionError:
            self.running = None
        except FileNotFoundError:
            pass
        self._state, self._health = state, self._latest.get("health", {})
        self._kept = {key: Progress(**progress) for key, progress in self._latest.get("assets", {}).items()}
        if not self.running:
            self._catch_up()
        # After a change of key, an origin can be there twice.
        by_age = sorted(self._kept.items(), key=lambda item: item[1].revision)
        self._kept = dict({progress.origin: (key, progress) for key, progress in by_age}.values())

    @property
    def is_outdated(self) -> bool:
        """Whether an agent of version 0.2 or before runs."""
        return bool(self.running) and "runtime" not in self._health

    @property
    def outlets(self) -> list[str]:
        return list(self._health.get("outlets", ()))

    def progress(self, root: Root) -> Progress:
        key: str | None = root.asset
        if not self.running:
            key = keys_for({root.asset: names_of(root)}, self._kept).get(root.asset)
        return self._kept[key] if key in self._kept else Progress()

    def of(self, root: Root) -> dict[str, Any]:
        """The installed release, and the agent's work on it. docs/gateway.md lists the keys."""
        facts, now, progress, health = root.status(), read_clocks(), self.progress(root), self._health
        vitals = health.get("assets", {}).get(root.asset, {})
        live = vitals if self.running else {}
        result = Present.from_json(progress.present).at(now.uptime if live else math.inf)
        trouble = self._trouble(root, live, now.uptime)
        return facts | {
            "healthy": not trouble and live.get("bundle", "") == facts.get("identity"),
            "running": self.running,
            "running_release": live.get("release"),
            "running_backend": live.get("backend"),
            "last_tick": result.time,
            "status": result.status,
            "alarms": [
                {
                    "alarm": name,
                    "since": said["time"],
                    **{k: said.get(k) for k in ("cause", "value", "level")},
                }
                | vitals.get("causes", {}).get(name, {})
                for name, said in progress.alarms.items()
                if said["active"]
            ],
            "life_used": progress.life_used,
            "sequence": progress.sequence,
            "origin": progress.origin if progress.bundle else None,
            "problems": [*live.get("problems", []), *filter(None, [trouble])],
            **{key: health.get(key) for key in ("damaged", "shed", "unsaved", "record_days")},
        }

    def of_each(self, root: Root) -> dict[str, dict[str, Any]]:
        """By key. One asset's fault hides no other."""
        assets = {}
        for each in root.assets():
            try:
                assets[each.asset] = self.of(each)
            except EdgethermoError as error:
                assets[each.asset] = {"asset": each.asset or None, "healthy": False, "problems": [str(error)]}
        return assets

    def survey(self, root: Root) -> dict[str, Any]:
        """All that `edgethermo deploy` and `collect` ask of a gateway."""
        site = change.read(root.folder, root.folder / "site.toml")
        epochs = every_epoch(self._state, self._kept.values())
        assets, vitals = self.of_each(root), self._health.get("assets", {})
        # Until the agent has taken up a new site file, what it runs says nothing of that file.
        is_settled = "runtime" in self._health and self._health["setup"] == change.mark(root.folder)
        for key, facts in assets.items():
            facts["awaited_s"] = vitals.get(key, {}).get("awaited_s", 0)
            facts["is_left_out"] = is_settled and key not in vitals
        names = {self.progress(each).origin: assets[each.asset].get("asset") for each in root.assets()}
        return {
            "runtime": __version__,
            "time": max(0, round(time.time())),
            "site": None if site is None else hashlib.sha256(site).hexdigest(),
            "is_on_trial": change.is_on_trial(root.folder),
            "is_replay": self._state != root.state,
            "unsaved": self._health.get("unsaved", 0) if self.running else 0,
            "assets": assets,
            "lineages": [
                {
                    "origin": progress.origin,
                    "asset": progress.asset or key or names.get(progress.origin),
                    "formerly": progress.formerly,
                    "epochs": [epoch._asdict() for epoch in epochs[progress.origin]],
                }
                for key, progress in self._kept.items()
                if progress.bundle
            ],
        }

    def record(self) -> Record:
        # A folder that this user may not read must not pass for an empty one.
        with suppress(FileNotFoundError):
            os.listdir(self._state / RECORD)
        record = Record(self._state / RECORD)
        record.origins = origins_by_name(self._kept)
        record.keys = {progress.origin: key for key, progress in self._kept.items()}
        return record

    def _catch_up(self) -> None:
        """`latest` is not synced, so after a power cut the record may be ahead of it."""
        with suppress(OSError):
            record = Record(self._state / RECORD)
            for commit in (commit for first in record.firsts[-1:] for commit in record.commits_in(first)):
                if commit.head["end"] > self._latest.get("end", 0):
                    self._kept |= {
                        key: Progress(**progress) for key, progress in commit.head["assets"].items()
                    }

    def _trouble(self, root: Root, live: dict[str, Any], uptime: float) -> str | None:
        if not self.running:
            return (
                f"This user may not read {root.state}."
                if self.running is None
                else "The agent is not running."
            )
        if self.is_outdated:
            return "The agent is of an earlier version. Restart it."
        if self._health["setup"] != change.mark(root.folder):
            return "The agent has not taken up the deployed site file."
        if root.asset not in self._health["assets"]:
            return "The agent's site file has no table for this asset."
        if "release" not in live:
            return None
        if uptime >= live["overdue_at"]:
            return "Its ticks have stopped."
        if uptime >= live["answered_until"]:
            why = (
                f"no reading of {', '.join(live['unheard'])} has come"
                if live["unheard"]
                else "it refuses them"
            )
            return f"The release gives no answers from real readings: {why}."
        return None


def names_of(root: Root) -> list[str]:
    """Those that an asset's state may be kept under."""
    with suppress(EdgethermoError, OSError):
        slots = root.slots()
        return [*filter(None, [slots.current and slots.current.asset]), *slots.formerly]
    return []


def set_life_used(root: Root, hours: float, reason: str | None) -> bool:
    """Leaves the request for the agent. Says whether a running agent has carried it out."""
    if not 0 <= hours <= MAX_LIFE_USED_H:
        raise BadInput(f"Life used must be from 0 to {MAX_LIFE_USED_H:,.0f} hours.")
    bundle = root.open_current()
    if LIFE_USED not in bundle.manifest.state.durable:
        raise BadInput(f"Release {bundle.manifest.release} counts no life used. Train it with a nameplate.")
    request = _ask(root, {"life_used": hours, "reason": reason and reason[:1000]})
    deadline = time.monotonic() + PATIENCE_S
    while (status := Status(root.state)).running and time.monotonic() < deadline:
        if status.progress(root).correction == request:
            return True
        time.sleep(0.1)
    return False


def carry_life_used(root: Root, hours: float) -> bool:
    """Asks the agent to go on from the fleet's figure, unless a person's waits or the release counts none."""
    waiting = first_head(root.correction)
    if (
        waiting and not waiting.get("carried")
    ) or LIFE_USED not in root.open_current().manifest.state.durable:
        return False
    _ask(root, {"life_used": hours, "reason": "Carried on from the fleet's records.", "carried": True})
    return True


def _ask(root: Root, request: dict[str, Any]) -> str:
    name = os.urandom(8).hex()
    disk.make_folder(root.state)
    disk.write_durably(root.correction, encode({"format_version": REQUEST_VERSION, "id": name, **request}))
    return name
