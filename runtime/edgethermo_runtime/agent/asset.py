"""One monitored asset: readings and the time go in, and messages come out. It knows no protocol."""

import logging
import math
import time
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from edgethermo_runtime.agent.plans import Plans
from edgethermo_runtime.agent.release import Release
from edgethermo_runtime.agent.results import Present, Result, explanation, result_of
from edgethermo_runtime.agent.sampling import Reading, RecentSamples, Sample
from edgethermo_runtime.agent.site import AssetSite
from edgethermo_runtime.agent.storage.progress import Progress
from edgethermo_runtime.agent.storage.record import Entry
from edgethermo_runtime.agent.storage.store import AssetState
from edgethermo_runtime.agent.timekeeping import UNKNOWN_OUTAGE, ClockState, LiveTime, ReplayTime
from edgethermo_runtime.agent.uptime import Now, uptime
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.snapshot import durable_from_json, durable_to_json
from edgethermo_runtime.stepping.rows import number_cells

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


class AssetLog(logging.LoggerAdapter):  # type: ignore[type-arg]
    """Starts each line with the asset's name, if it has one."""

    def __init__(self, name: str) -> None:
        super().__init__(logging.getLogger(__name__))
        self._prefix = f"{name}: ".replace("%", "%%") if name else ""

    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        return self._prefix + msg, kwargs


class Asset:
    """It is `running` once it has taken up a release."""

    release: Release
    timekeeper: LiveTime | ReplayTime

    def __init__(self, site: AssetSite, stored: AssetState) -> None:
        self.name, self.site, self.stored, self.progress = site.name, site, stored, stored.progress
        self.running, self.log = False, AssetLog(site.name)
        self.problems: dict[str, str] = {}
        self.plans = Plans(site.plan_file)
        self.outcomes = Counter(dict.fromkeys(OUTCOMES, 0))
        self.on_step: Callable[[float], None] = lambda seconds: None
        self.latest = self.present = Present.from_json(self.progress.present)
        """The latest result becomes the present once it is committed."""
        self.entries: list[Entry] = []
        """The messages that wait for the next commit."""
        self._heard: dict[str, Reading] = {}
        """A usable reading of each channel since the site was read: the latest, until a tick answers."""
        self._answered_until, self._unheard, self._has_answered = -math.inf, list[str](), False

    def take_up(
        self, release: Release, now: Now, name: str | None = None, formerly: Sequence[str] = ()
    ) -> None:
        """Carries on with this release where the last one stopped, or raises and changes nothing.

        Under another `name` than before, it is another asset, with its own life used, alarms and samples,
        unless it was `formerly` called as before.
        """
        progress, stored, clock = self.settle(), self.stored, release.clock
        epochs, is_first = progress.epochs_so_far(), not self.running
        renamed = progress.asset in formerly or name in progress.formerly
        moved = progress.asset and name not in (None, progress.asset) and not renamed
        durable = progress.shelved.get(name or "", []) if moved else progress.durable
        release.carry_over(durable_from_json(durable))
        if moved:
            self.log.warning(
                "This is now %r. The life used of %r is kept for its return.", name, progress.asset
            )
            progress.shelved[progress.asset or ""], progress.durable = progress.durable, durable
            self.latest, progress.formerly = Present(), []
        earlier, progress.asset = progress.asset, name or progress.asset
        if earlier and not moved:
            progress.call(earlier)
        if is_first or earlier != progress.asset:
            progress.begin_epoch(epochs, now.wall)
        self._answered_until, self._has_answered = -math.inf, False
        grid = clock.period_s, clock.phase_s
        state = ClockState.from_json(progress.timekeeping) if progress.timekeeping else ClockState(*grid)
        if state.boot != now.boot:
            self.latest = self.present = self.latest._replace(stale_at=-math.inf)
        if moved or (state.period_s, state.phase_s) != grid:
            self.log.warning(
                "Release %d has other ticks or another asset, so it warms up afresh.", release.number
            )
            state, stored.samples = ClockState(*grid, state.closed + UNKNOWN_OUTAGE), RecentSamples()
        timekeeper = ReplayTime if self.site.replay else LiveTime
        self.timekeeper = timekeeper(clock, state, release.intakes, self.outcomes, self.site.late_s)
        if not (self.running or self.site.replay):
            # Whatever changed while the agent was down went unheard.
            for value in state.standing.values.values():
                value.stands = False
        self._warm_up(release)
        self.reread_plan()
        self.try_out(now)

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
        while self.plans.offered:
            self._revise_plan(self.plans.take_offered)
        for reading in batch:
            if reading.fault:
                self.outcomes[reading.fault] += 1
        if not self._has_answered or len(self._heard) < len(self.site.sources):
            self._hear(batch)
        for sample in self.timekeeper.advance(batch, now):
            self._step(sample, now)

    def try_out(self, now: Now) -> bool:
        """Steps a release on the latest readings and undoes that, since its first tick may be an hour off.

        Says whether that has changed what `status` shows.
        """
        if self._has_answered or now.uptime < self._answered_until:
            return False
        release, step, before = self.release, self.progress.step or 0, self._unheard
        fresh = {
            name: r.value for name, r in self._heard.items() if now.uptime - r.arrived < self._patience_s
        }
        sample, status = Sample(step + 1, release.clock.tick(now.wall), fresh), "invalid"
        if self.site.replay:
            sample = next(self.stored.samples.after(step - 1), sample)._replace(step=step + 1)
        elif now.uptime < self.latest.stale_at:
            sample = sample._replace(values=next(self.stored.samples.after(step - 1), sample).values | fresh)
        if sample.values:
            saved = release.save()
            status = result_of(release.interface.outputs, release.take(sample, step), "", 0, {}).status
            release.restore(saved)
        self._judge(sample.values, status, now)
        return now.uptime < self._answered_until or self._unheard != before

    def reread_plan(self) -> bool:
        """Says whether the plan file has changed."""
        if changed := self.plans.file_has_changed(self.release):
            self._revise_plan(self.plans.take_file)
        return changed

    def correct_life_used(self, request: dict[str, Any], now: Now) -> None:
        """A request that is `carried` over from the fleet's records only ever raises it."""
        before, self.progress.correction = self.settle().life_used, request["id"]
        epochs, is_carried = self.progress.epochs_so_far(), request.get("carried", False)
        if is_carried and request["life_used"] <= (before or 0):
            return
        try:
            self.release.set_life_used(request["life_used"])
        except BadInput as error:
            self.report("life used", str(error))
            return
        self.report("life used", None)
        self.settle().begin_epoch(epochs, now.wall, is_corrected=not is_carried)
        change = {"life_used": request["life_used"], "before": before, "reason": request["reason"]}
        self._say("life_used", {"time": self.release.clock.stamp(now.wall), **change})
        reason = f" The reason: {request['reason']!r}" if request["reason"] else ""
        self.log.warning("Life used is set to %g h, from %g h.%s", request["life_used"], before, reason)

    def report(self, subject: str, problem: str | None) -> bool:
        """Logs a problem once, and shows it until it is reported as None. Says whether it is news."""
        if problem is None:
            return self.problems.pop(subject, None) is not None
        if news := problem != self.problems.get(subject):
            self.problems[subject] = problem
            self.log.error("%s", problem)
        return news

    def numbers(self, present: Present) -> dict[str, float]:
        """The values and labels of the running release, for a sink without text. NaN is empty or stale."""
        result, outputs = present.at(uptime()), self.release.interface.outputs if self.running else ()
        return {output.name: result.number(output) for output in outputs if output.kind in ("value", "label")}

    def vitals(self, now: Now) -> dict[str, Any]:
        """What `status` needs besides the progress."""
        if not self.running:
            return {}
        release, result = self.release, self.latest.result
        outputs = release.interface.outputs
        return {
            "release": release.number,
            "bundle": release.bundle.identity,
            "backend": release.runner.backend,
            "overdue_at": now.uptime + self._patience_s,
            "answered_until": self._answered_until,
            "unheard": self._unheard,
            # A sender may report only once a period, and a poll answers at once.
            "awaited_s": release.clock.period_s * any(s.poll_s == 0 for s in self.site.sources.values()),
            "causes": {name: explanation(result, outputs, name) for name, on in result.alarms.items() if on},
        }

    def settle(self) -> Progress:
        """Brings the progress up to date, and gives it."""
        progress = self.progress
        if self.running:
            progress.revision += 1
            progress.bundle = self.release.bundle.identity
            progress.durable = durable_to_json(self.release.durable)
            progress.present, progress.timekeeping = list(self.latest), self.timekeeper.state.to_json()
        return progress

    @property
    def _samples_kept(self) -> int:
        return max(self.release.interface.memory, MIN_SAMPLES_KEPT)

    @property
    def _patience_s(self) -> float:
        """A clock that wakes behind the last tick costs up to two periods."""
        return 2 * self.release.clock.period_s + self.site.late_s + 5

    def _hear(self, batch: list[Reading]) -> None:
        for reading in batch:
            intake = self.release.intakes[name := reading.source.name]
            stands = reading.fault == "retained" and intake.standing
            if (stands or not reading.fault) and not math.isnan(reading.value):
                self._heard[name] = reading._replace(value=reading.value * intake.scale + intake.offset)

    def _judge(self, measured: Iterable[str], status: str, now: Now) -> bool:
        """Notes and says whether the release has answered from real readings."""
        # A sample can hold readings from before a restart, which say nothing of this site's sources.
        heard = (self.site.sources if self.site.replay else self._heard).keys() & measured
        channels = self.release.interface.channels
        self._unheard = [c.name for c in channels if not c.optional and c.name not in heard]
        is_answer = status in ("good", "extrapolating") if self._unheard else status != "invalid"
        if is_answer := is_answer and not heard.isdisjoint(self.release.channels):
            self._answered_until = now.uptime + self._patience_s
        return is_answer

    def _warm_up(self, release: Release) -> None:
        """From the checkpoint if it is of this bundle and back end, and else from the samples alone."""
        progress, stored = self.progress, self.stored
        plan = self.release.plan if self.running else stored.saved.plan if stored.saved else {}
        release.runner.reset()
        saved = None if self.running or progress.bundle != release.bundle.identity else stored.saved
        last = stored.saved_step if saved and release.restore(saved) else None
        # The samples hold what was planned at the time.
        release.plan = {}
        for sample in stored.samples.after(last):
            release.take(sample, last)
            last = sample.step
        # Stepping through old samples has counted their ageing again. This puts the true figures back.
        release.carry_over(durable_from_json(progress.durable))
        progress.step, stored.saved, release.plan = last, None, plan
        self.release, self.running = release, True

    def _revise_plan(self, take: Callable[[Release], None]) -> None:
        try:
            take(self.release)
        except BadInput as error:
            self.report("plan", f"A plan is refused, and the last one stands. {error}")
        else:
            self.report("plan", None)

    def _step(self, sample: Sample, now: Now) -> None:
        release, progress, before = self.release, self.progress, self.latest.result.alarms
        planned = {release.channels[at]: value for at, value in release.planned(sample.tick).items()}
        values = planned | sample.values
        cells = zip(values, number_cells(array("f", values.values())), strict=True)
        sample = sample._replace(values={name: float(cell) for name, cell in cells if cell})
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
        self._has_answered |= self._judge(sample.values.keys() - sample.rejected, result.status, now)
        self._say_changes(result)
        samples = dict.fromkeys(self.site.sources) | sample.values | dict.fromkeys(sample.rejected)
        self._say("result", result._asdict() | {"samples": samples, "rejected": sample.rejected}, sample[:3])

    def _say_changes(self, result: Result) -> None:
        said = self.progress.alarms
        for name in said | result.alarms:
            active, before = result.alarms.get(name), said[name]["active"] if name in said else None
            if active == before:
                continue
            why = explanation(result, self.release.interface.outputs, name)
            said[name] = self._say("alarm", {"time": result.time, "alarm": name, "active": active, **why})
            if active or before:
                details = "".join(
                    f" The {key} is {value!r}." for key, value in why.items() if value is not None
                )
                self.log.warning(
                    "%s is %s at %s.%s", name, "raised" if active else "cleared", result.time, details
                )

    def _say(self, kind: str, body: dict[str, Any], sample: Any = None) -> dict[str, Any]:
        progress = self.progress
        progress.sequence += 1
        identity = {"sequence": progress.sequence, "origin": progress.origin, "epoch": progress.epochs[-1][0]}
        body = identity | ({"asset": progress.asset} if progress.asset else {}) | body
        self.entries.append(Entry(0, self.name, kind, body, sample))
        return body
