"""The agent without its network: it hands readings to the assets, and commits all their ticks at once."""

import queue
import threading
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.backlog import Backlog
from edgethermo_runtime.agent.sampling import Reading
from edgethermo_runtime.agent.site import Site, Source
from edgethermo_runtime.agent.store import Store
from edgethermo_runtime.agent.uptime import Now, read_clocks, uptime

INBOX_SIZE = 1000
LONGEST_WAIT_S = 0.25
MAX_ENTRIES_PER_CHECKPOINT = 10_000
"""For each asset. It bounds the work of a restart."""


class Figure(NamedTuple):
    """A number about the agent itself, for whichever sink reports on its health."""

    meaning: str
    read: Callable[[], float]


class Hub:
    """One thread owns it. Others may `deliver`, `wake`, and read `figures` and each asset's `present`."""

    def __init__(self, folder: Path, site: Site) -> None:
        self.site, self.store, self.started = site, Store(folder), uptime()
        self.assets = {name: Asset(own, self.store.assets[name]) for name, own in site.assets.items()}
        self.figures = {
            "damaged_state_files": Figure("State files found damaged.", self.store.damaged.__len__)
        }
        self._users: dict[Source, list[Asset]] = defaultdict(list)
        for asset in self.assets.values():
            for source in asset.site.sources.values():
                self._users[source].append(asset)
        self._inbox: queue.Queue[list[Reading]] = queue.Queue(INBOX_SIZE)
        self._woken = threading.Event()
        self.wake = self._woken.set
        self._checkpoint_at, self._checkpoint_position = 0.0, 0

    @property
    def running(self) -> list[Asset]:
        return [asset for asset in self.assets.values() if asset.running]

    def backlog(self, sink: str, limit: int) -> Backlog:
        return Backlog(self.store.record, self.store.cursors[sink], limit)

    def deliver(self, readings: list[Reading]) -> None:
        """A replay waits its turn. Live readings must not, or those behind would seem newer than they are."""
        try:
            self._inbox.put(readings, block=self.site.replay)
        except queue.Full:
            for asset in (asset for reading in readings for asset in self._users[reading.source]):
                asset.outcomes["overflow"] += 1
        if self.site.replay or self._inbox.qsize() > INBOX_SIZE // 10:
            self.wake()

    def collect(self) -> tuple[list[Reading], Now]:
        """Waits for something to do. Gives the time, and every reading that came before it."""
        now = read_clocks()
        wait_s = min([LONGEST_WAIT_S, *(asset.timekeeper.wait_s(now) for asset in self.running)])
        self._woken.wait(max(wait_s, 1e-3))
        self._woken.clear()
        now = read_clocks()
        return [reading for _ in range(self._inbox.qsize()) for reading in self._inbox.get_nowait()], now

    def advance(self, batch: list[Reading], now: Now) -> list[Asset]:
        """Takes readings, steps every tick that is over, and commits. Gives the assets that had one."""
        shares: dict[Asset, list[Reading]] = {asset: [] for asset in self.assets.values()}
        for reading in batch:
            for asset in self._users[reading.source]:
                shares[asset].append(reading)
        for asset in self.running:
            asset.advance(shares[asset], now)
        if ticked := [asset for asset in self.running if asset.entries]:
            self._commit(ticked)
        entries = self.store.record.end - self._checkpoint_position
        if now.uptime >= self._checkpoint_at or entries >= MAX_ENTRIES_PER_CHECKPOINT * len(self.assets):
            self.checkpoint(now)
        return ticked

    def checkpoint(self, now: Now) -> None:
        if running := self.running:
            self._commit(running)
            self.store.checkpoint({asset.name: asset.release.save() for asset in running})
        self._checkpoint_at = now.uptime + self.site.checkpoint_s
        self._checkpoint_position = self.store.record.end

    def _commit(self, assets: list[Asset]) -> None:
        """Makes their progress durable, and only then shows it."""
        for asset in assets:
            asset.settle()
        self.store.commit([entry for asset in assets for entry in asset.entries], [a.name for a in assets])
        for asset in assets:
            asset.present, asset.entries = asset.latest, []
