"""The agent without its network: readings and the time go in, and durable results come out."""

import logging
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from edgethermo_runtime import disk
from edgethermo_runtime.agent import register_map
from edgethermo_runtime.agent.checkpoint import Checkpoint, Store
from edgethermo_runtime.agent.histogram import Histogram
from edgethermo_runtime.agent.journal import Journal
from edgethermo_runtime.agent.progress import Progress
from edgethermo_runtime.agent.release import Release
from edgethermo_runtime.agent.results import Present, Result, messages_for, result_of
from edgethermo_runtime.agent.sampling import Readings, Sample
from edgethermo_runtime.agent.site import Site
from edgethermo_runtime.agent.timekeeping import LiveTime, ReplayTime
from edgethermo_runtime.agent.uptime import Now
from edgethermo_runtime.errors import BadInput, CheckFailed
from edgethermo_runtime.migration import durable

log = logging.getLogger(__name__)

MIN_SAMPLES_KEPT = 2000
"""So that a release with a longer memory than the running one can be primed too."""
MAX_STEPS_PER_CHECKPOINT = 10_000
OUTCOMES = ("used", "missing", "no_answer", "late", "future", "retained", "unreadable", "overflow")


class Station:
    """Opens a state folder. It runs once it has taken up a release."""

    release: Release
    timekeeper: LiveTime | ReplayTime

    def __init__(self, folder: Path, site: Site) -> None:
        self.folder, self.site = folder, site
        self.outcomes = Counter(dict.fromkeys(OUTCOMES, 0))
        self.step_seconds = Histogram()
        self._store = Store(folder)
        disk.make_folder(folder)
        with ExitStack() as on_failure:
            self.journal = Journal(folder / "journal.sqlite")
            on_failure.callback(self.journal.close)
            self.progress, self._checkpoint, self.damaged = self._recover()
            on_failure.pop_all()
        self.present = Present(Result(None, 0, "invalid", {}, {}))
        if self.progress.present:
            result, *times = self.progress.present
            self.present = Present(Result(*result), *times)
        self._latest, self._running = self.present, False
        self._checkpoint_step = self._checkpoint.progress.step if self._checkpoint else None
        self._checkpoint_at, self._steps_since_checkpoint = 0.0, 0

    def take_up(self, release: Release, now: Now) -> None:
        """Carries on with this release where the last one stopped, or raises and changes nothing."""
        progress, checkpoint = self.progress, self._checkpoint
        for key, (_, count) in release.runner.layout.durable.items():
            name = ":".join(filter(None, key))
            if name in progress.durable and len(progress.durable[name]) != count:
                raise CheckFailed(
                    f"Release {release.number} keeps {name!r} in another form than this device has stored, "
                    f"and would lose it. To start afresh all the same, remove {self.folder}."
                )
        progress.values, progress.alarms = register_map.assign(
            progress.values, progress.alarms, release.interface
        )

        if self._running:
            self.commit()
        clock, stored = release.clock, progress.timekeeping
        if stored and stored["bearings"]["boot"] != now.boot:
            self._latest = Present(self._latest.result, self._latest.time)
        if stored and [stored["sampler"][key] for key in ("period_s", "phase_s")] != [
            clock.period_s,
            clock.phase_s,
        ]:
            log.warning("Release %d has other ticks than the last, so it warms up afresh.", release.number)
            self.journal.forget_samples()
            stored, checkpoint, self._checkpoint_step = {}, None, None
        if self.site.replay:
            self.timekeeper = ReplayTime(clock, stored, self.outcomes, self.site.channels)
        else:
            self.timekeeper = LiveTime(clock, stored, self.outcomes, self.site.late_s)

        if checkpoint and checkpoint.progress.bundle == progress.bundle == release.identity:
            step = checkpoint.progress.step
            release.resume(checkpoint.saved, step, self.journal.samples(after=step))
        else:
            release.resume(None, None, self.journal.samples())
        self._carry_on_with(release, now)
        if self.site.registers:
            listing = register_map.point_list(
                progress.values, progress.alarms, release.interface, self.site.register_order
            )
            disk.write_durably(self.folder / "points.csv", listing.encode())

    def prime(self, history: Path, now: Now) -> int:
        """Warms the model up with past samples, which age nothing and publish nothing. Gives their number.

        They fill in what the device did not measure itself, up to the last tick that is over.
        """
        rows = self.release.read_history(history, self._samples_kept)
        self.advance([], now)
        sampler = self.timekeeper.sampler
        measured = {sample.step: sample.values for sample in self.journal.samples()}
        steps = range(sampler.closed - self._samples_kept + 1, sampler.closed + 1)
        usable = {step: rows[step + sampler.shift] for step in steps if step + sampler.shift in rows}
        for step, values in usable.items():
            self.journal.record(Sample(step, sampler.time(step), values | measured.get(step, {})))
        self.commit()
        self.release.resume(None, None, self.journal.samples())
        self._carry_on_with(self.release, now)
        return len(usable)

    def advance(self, batch: list[Readings], now: Now) -> bool:
        """Takes readings, steps every tick that is over, and commits. Says whether there was one."""
        for readings in batch:
            if readings.fault:
                self.outcomes[readings.fault] += len(readings.values)
        stepped, alarms = False, self._latest.result.alarms
        for sample in self.timekeeper.advance([readings for readings in batch if not readings.fault], now):
            self._step(sample, now)
            stepped = True
        overdue = now.uptime - self._checkpoint_at >= self.site.checkpoint_s
        # A change of alarm goes into both stores, so that it outlives damage to either.
        alarmed = alarms != self._latest.result.alarms
        if overdue or alarmed or self._steps_since_checkpoint >= MAX_STEPS_PER_CHECKPOINT:
            self.checkpoint(now)
        elif stepped:
            self.commit()
        return stepped

    def commit(self) -> None:
        """Makes all progress durable, and only then shows it."""
        progress = self.progress
        progress.bundle, progress.step = self.release.identity, self.release.last
        progress.durable.update(
            {":".join(filter(None, key)): v for key, v in self.release.runner.durable().items()}
        )
        progress.present, progress.timekeeping = list(self._latest), self.timekeeper.to_json()
        self.journal.commit(progress)
        self.present = self._latest

    def checkpoint(self, now: Now) -> None:
        if self._checkpoint_step is not None and self.release.last is not None:
            # What came after the last checkpoint stays, in case the one that follows is damaged.
            self.journal.forget_samples(min(self._checkpoint_step, self.release.last - self._samples_kept))
        self.commit()
        self._store.write(Checkpoint(self.progress, self.release.runner.save()))
        self._checkpoint, self._checkpoint_step = None, self.release.last
        self._checkpoint_at, self._steps_since_checkpoint = now.uptime, 0

    @property
    def _samples_kept(self) -> int:
        return max(self.release.interface.memory, MIN_SAMPLES_KEPT)

    def _carry_on_with(self, release: Release, now: Now) -> None:
        # Stepping through old samples has counted their ageing again. This puts the true figures back.
        release.runner.set_durable({durable(k): v for k, v in self.progress.durable.items()})
        self.release, self._running = release, True
        self.checkpoint(now)

    def _step(self, sample: Sample, now: Now) -> None:
        release, progress, before = self.release, self.progress, self._latest.result.alarms
        started = time.perf_counter()
        row = release.step(sample)
        self.step_seconds.observe(time.perf_counter() - started)
        self.journal.record(sample)
        self._steps_since_checkpoint += 1

        stamp = release.clock.stamp(sample.time)
        result = result_of(release.interface.outputs, row, stamp, release.number, before)
        # Setting the clock can stretch a tick by half, and the next result takes a moment to commit.
        holds_s = 1.5 * release.clock.period_s + self.site.late_s + 1
        self._latest = Present(result, sample.time, now.uptime - self.timekeeper.age_s(sample, now) + holds_s)
        for message in messages_for(result, before, progress.sequence):
            progress.sequence = message.sequence
            if self.site.mqtt:
                progress.dropped += self.journal.enqueue(message, self.site.mqtt.queue)
        for name, active in result.alarms.items():
            if bool(active) != bool(before.get(name)):
                log.warning("%s is %s at %s.", name, "raised" if active else "cleared", stamp)

    def _recover(self) -> tuple[Progress, Checkpoint | None, list[Path]]:
        """The newest progress that can be read, the newest whole checkpoint, and the damaged files."""
        checkpoint, progress = self._store.read(), self.journal.progress()
        damaged = list(self._store.damaged)
        if self.journal.damaged or (checkpoint and progress is None):
            damaged.append(self.journal.path)
        if checkpoint and (progress is None or progress.sequence < checkpoint.progress.sequence):
            progress = checkpoint.progress
        if damaged and progress is None:
            raise BadInput(
                f"No copy of the state in {self.folder} can be read, and starting afresh would reset life "
                "used. Restore the folder from a backup, or remove it to start afresh."
            )
        for file in damaged:
            log.warning("%s is damaged. The state comes from the other copies.", file)
        return progress or Progress(), checkpoint, damaged
