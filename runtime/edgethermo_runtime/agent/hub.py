"""The agent without its network: it hands readings to the assets, and commits all their ticks at once."""

import queue
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.backlog import Backlog
from edgethermo_runtime.agent.sampling import Reading
from edgethermo_runtime.agent.section import DAY_S
from edgethermo_runtime.agent.site import Site, Source
from edgethermo_runtime.agent.storage.store import StateStore
from edgethermo_runtime.agent.uptime import Now, read_clocks, uptime
from edgethermo_runtime.version import __version__

INBOX_SIZE = 2000
LONGEST_WAIT_S = 0.25, 1.0
"""For up to 50 assets, and from 200 on, since each round costs something for each. No tick waits for it."""
MAX_ENTRIES_PER_CHECKPOINT = 10_000
"""For each asset. It bounds the work of a restart."""


class Figure(NamedTuple):
    """A number about the agent itself, for whichever sink reports on its health."""

    meaning: str
    read: Callable[[], float]


class Hub:
    """One thread owns it. Others may `deliver`, `wake`, and read `figures` and each asset's `present`.

    Nothing is shown before it is committed, so whatever the control room has seen, the device remembers.
    """

    def __init__(
        self, folder: Path, site: Site, names: Mapping[str, Sequence[str]] = {}, setup: str | None = None
    ) -> None:
        """`names` has the other names of any asset, and `setup` is the root's mark for this site."""
        self.site, self.started, self._setup = site, uptime(), setup
        self.store = store = StateStore(folder, site.retention, len(site.assets))
        store.follow({key: names.get(key, ()) for key in site.assets})
        self.assets = {name: Asset(own, store.assets[name]) for name, own in site.assets.items()}
        self.figures = {
            "damaged_state_files": Figure("State files found damaged.", lambda: len(store.damaged)),
            "shed_results_total": Figure(
                "Results that the record had no room for.", lambda: store.record.shed
            ),
            "unsaved_messages": Figure(
                "Messages that the disk has not taken.", lambda: len(store.record.unsaved)
            ),
        }
        self._users: dict[Source, list[Asset]] = defaultdict(list)
        for asset in self.assets.values():
            for source in asset.site.sources.values():
                self._users[source].append(asset)
        self._inbox: queue.Queue[list[Reading]] = queue.Queue(INBOX_SIZE)
        self._woken = threading.Event()
        self.wake = self._woken.set
        self._checkpoint_at, self._checkpoint_position = 0.0, store.record.end
        self._record_days: float | None = None
        self.show(read_clocks())

    @property
    def running(self) -> list[Asset]:
        return [asset for asset in self.assets.values() if asset.running]

    def backlog(self, sink: str, limit: int, alarms_only: bool = False) -> Backlog:
        return Backlog(self.store.record, self.store.sinks[sink], limit, alarms_only)

    def health(self) -> dict[str, Any]:
        """What the agent has had to give up."""
        store = self.store
        damaged = sorted(path.name for path in store.damaged)
        return {"damaged": damaged, "shed": store.record.shed, "unsaved": len(store.record.unsaved)}

    def problems(self, asset: Asset) -> list[str]:
        return [*asset.problems.values(), *self.store.faults.values()]

    def deliver(self, readings: list[Reading]) -> None:
        """A replay waits its turn. Live readings must not, or those behind would seem newer than they are."""
        try:
            self._inbox.put(readings, block=self.site.replay)
        except queue.Full:
            for asset in (asset for reading in readings for asset in self._users[reading.source]):
                asset.outcomes["overflow"] += 1
        if self.site.replay or self._inbox.qsize() > INBOX_SIZE // 4:
            self.wake()

    def collect(self) -> tuple[list[Reading], Now]:
        """Waits for something to do. Gives the time, and every reading that came before it."""
        now = read_clocks()
        longest_s = min(LONGEST_WAIT_S[0] * max(1, len(self.assets) / 50), LONGEST_WAIT_S[1])
        wait_s = min([longest_s, *(asset.timekeeper.wait_s(now) for asset in self.running)])
        self._woken.wait(max(wait_s, 1e-3))
        self._woken.clear()
        now = read_clocks()
        return [reading for _ in range(self._inbox.qsize()) for reading in self._inbox.get_nowait()], now

    def advance(self, batch: list[Reading], now: Now) -> list[Asset]:
        """Takes readings, steps every tick that is over, and commits. Gives the assets that had one."""
        shares: dict[Asset, list[Reading]] = defaultdict(list)
        for reading in batch:
            for asset in self._users[reading.source]:
                shares[asset].append(reading)
        for asset in self.running:
            asset.advance(shares.get(asset, []), now)
        if ticked := [asset for asset in self.running if asset.entries]:
            self._commit(ticked, now)
        entries = self.store.record.end - self._checkpoint_position
        if now.uptime >= self._checkpoint_at or entries >= MAX_ENTRIES_PER_CHECKPOINT * len(self.assets):
            self.checkpoint(now)
        return ticked

    def keep(self, changed: list[Asset], now: Now) -> None:
        """Commits a change between ticks. The checkpoint of many assets waits, to serve many changes."""
        self._commit(changed, now)
        self._checkpoint_at = min(self._checkpoint_at, now.uptime + (len(self.assets) - 1) / 4)
        if now.uptime >= self._checkpoint_at:
            self.checkpoint(now)

    def checkpoint(self, now: Now) -> None:
        if running := self.running:
            self._commit(running, now)
            self.store.checkpoint({asset.name: asset.release.save() for asset in running})
            self._record_days = self.store.record.days(sum(DAY_S / a.release.clock.period_s for a in running))
        self._checkpoint_at = now.uptime + self.site.checkpoint_s
        self._checkpoint_position = self.store.record.end

    def show(self, now: Now) -> None:
        """Brings what `status` reads up to date."""
        assets = {
            name: {"problems": self.problems(asset)} | asset.vitals(now)
            for name, asset in self.assets.items()
        }
        own = {"runtime": __version__, "setup": self._setup, "record_days": self._record_days}
        self.store.write_latest(self.health() | own | {"assets": assets, "outlets": self.site.outlets})

    def _commit(self, assets: list[Asset], now: Now) -> None:
        for asset in assets:
            asset.settle()
        self.store.commit([entry for asset in assets for entry in asset.entries], [a.name for a in assets])
        self.show(now)
        for asset in assets:
            asset.present, asset.entries = asset.latest, []
