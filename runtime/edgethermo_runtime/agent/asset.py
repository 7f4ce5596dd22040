"""One monitored asset: readings and the time go in, and messages come out. It knows no protocol or disk."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from edgethermo_runtime.agent.record import Entry
from edgethermo_runtime.agent.release import Release
from edgethermo_runtime.agent.results import Present, alarm_changes, result_of
from edgethermo_runtime.agent.sampling import Reading, RecentSamples, Sample
from edgethermo_runtime.agent.site import AssetSite
from edgethermo_runtime.agent.store import Stored
from edgethermo_runtime.agent.timekeeping import UNKNOWN_OUTAGE, ClockState, LiveTime, ReplayTime
from edgethermo_runtime.agent.uptime import Now
from edgethermo_runtime.interface import Rules
from edgethermo_runtime.snapshot import durable_from_json, durable_to_json

log = logging.getLogger(__name__)

MIN_SAMPLES_KEPT = 2000
"""So that a release with a longer memory than the running one can be primed too."""
OUTCOMES = (
    "used",
    "missing",
    "rejected",
    "no_answer",
    "late",
    "future",
    "retained",
    "unreadable",
    "overflow",
)


class Asset:
    """It is `running` once it has taken up a release."""

    release: Release
    timekeeper: LiveTime | ReplayTime

    def __init__(self, site: AssetSite, stored: Stored) -> None:
        self.name, self.site, self.stored, self.progress = site.name, site, stored, stored.progress
        self.running = False
        self.outcomes = Counter(dict.fromkeys(OUTCOMES, 0))
        self.on_step: Callable[[float], None] = lambda seconds: None
        self.latest = self.present = Present.from_json(self.progress.present)
        """The latest result becomes the present once it is committed."""
        self.entries: list[Entry] = []
        """The messages that wait for the next commit."""

    def take_up(self, release: Release, now: Now) -> None:
        """Carries on with this release where the last one stopped, or raises and changes nothing."""
        progress, stored, clock = self.settle(), self.stored, release.clock
        release.carry_over(durable_from_json(progress["durable"]))
        grid = clock.period_s, clock.phase_s
        state = (
            ClockState.from_json(progress["timekeeping"]) if progress["timekeeping"] else ClockState(*grid)
        )
        if state.boot != now.boot:
            self.latest = self.present = self.latest._replace(stale_at=-math.inf)
        if (state.period_s, state.phase_s) != grid:
            log.warning("Release %d has other ticks than the last, so it warms up afresh.", release.number)
            state, stored.samples = ClockState(*grid, state.closed + UNKNOWN_OUTAGE), RecentSamples()
        rules = {channel.name: channel.rules for channel in release.interface.channels}
        rules = {name: rules.get(name, Rules()) for name in self.site.sources}
        timekeeper = ReplayTime if self.site.replay else LiveTime
        self.timekeeper = timekeeper(clock, state, rules, self.outcomes, self.site.late_s)
        self._warm_up(release)

    def prime(self, history: Path) -> int:
        """Warms the model up with past samples, which age nothing and publish nothing. Gives their number.

        They fill in what the device did not measure itself, up to the last tick that is over.
        """
        rows, state = self.release.read_history(history, self._samples_kept), self.timekeeper.state
        samples = {sample.step: sample for sample in self.stored.samples.after()}
        steps = range(state.closed - self._samples_kept + 1, state.closed + 1)
        usable = {step: rows[step + state.shift] for step in steps if step + state.shift in rows}
        for step, values in usable.items():
            measured = samples[step].values if step in samples else {}
            samples[step] = Sample(step, step + state.shift, values | measured)
        self.settle()
        self.stored.samples = RecentSamples(samples[step] for step in sorted(samples))
        self._warm_up(self.release)
        return len(usable)

    def advance(self, batch: list[Reading], now: Now) -> None:
        """Takes readings, and steps every tick that is over."""
        self.outcomes.update([reading.fault for reading in batch if reading.fault])
        for sample in self.timekeeper.advance([reading for reading in batch if not reading.fault], now):
            self._step(sample, now)

    def settle(self) -> dict[str, Any]:
        """Brings the progress up to date, and gives it."""
        progress = self.progress
        if self.running:
            progress.revision += 1
            progress.bundle, progress.durable = (
                self.release.bundle.identity,
                durable_to_json(self.release.durable),
            )
            progress.present, progress.timekeeping = list(self.latest), self.timekeeper.state.to_json()
        return vars(progress)

    @property
    def _samples_kept(self) -> int:
        return max(self.release.interface.memory, MIN_SAMPLES_KEPT)

    def _warm_up(self, release: Release) -> None:
        """From the checkpoint if it is of this bundle and back end, and else from the samples alone."""
        progress, stored = self.progress, self.stored
        release.runner.reset()
        saved = None if self.running or progress.bundle != release.bundle.identity else stored.saved
        last = stored.saved_step if saved and release.restore(saved) else None
        for sample in stored.samples.after(last):
            release.take(sample, last)
            last = sample.step
        # Stepping through old samples has counted their ageing again. This puts the true figures back.
        release.carry_over(durable_from_json(progress.durable))
        progress.step, stored.saved = last, None
        self.release, self.running = release, True

    def _step(self, sample: Sample, now: Now) -> None:
        release, progress, before = self.release, self.progress, self.latest.result.alarms
        started = time.perf_counter()
        row = release.take(sample, progress.step)
        self.on_step(time.perf_counter() - started)
        progress.step = sample.step
        self.stored.samples.append(sample)
        self.stored.samples.keep(self._samples_kept)

        tick_time = release.clock.time(sample.tick)
        stamp = release.clock.stamp(tick_time)
        result = result_of(release.interface.outputs, row, stamp, release.number, before)
        # Setting the clock can stretch a tick by half, and the next result takes a moment to commit.
        holds_s = 1.5 * release.clock.period_s + self.site.late_s + 1
        age_s = 0 if self.site.replay else now.wall - tick_time
        self.latest = Present(result, tick_time, now.uptime - age_s + holds_s)
        for change in alarm_changes(result, before):
            self._say("alarm", change)
            if change["active"] or before.get(change["alarm"]):
                log.warning(
                    "%s is %s at %s.", change["alarm"], "raised" if change["active"] else "cleared", stamp
                )
        self._say("result", result._asdict(), sample)

    def _say(self, kind: str, body: dict[str, Any], sample: Sample | None = None) -> None:
        self.progress.sequence += 1
        self.entries.append(Entry(0, self.name, kind, {"sequence": self.progress.sequence} | body, sample))
