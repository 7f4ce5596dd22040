"""Decides which tick a reading belongs to, and when a tick is over.

Live, the model steps once for each period that really passes, as the uptime measures it. Setting the
wall clock only changes what ticks are called, so it ages nothing, shortens no alarm delay and stalls nothing.
In a replay, the readings' own stamps are the clock.
"""

import logging
import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from edgethermo_runtime.agent.sampling import Readings, Sample, Sampler
from edgethermo_runtime.agent.uptime import Now
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.stepping.clock import Clock

log = logging.getLogger(__name__)

SKEW_S = 5
"""A stamp may be ahead of the clock by this, or by one period if that is longer."""
SETTLING_S = 3600
"""How long after a reboot a step forward is taken for the clock finding the true time."""
UNKNOWN_OUTAGE = 1 << 30
"""More steps than any model remembers."""
MAX_DOUBTED = 1000


@dataclass
class Bearings:
    """What the timekeeper has learnt of the machine's clocks."""

    boot: str | None = None
    offset: float = 0.0
    """The wall clock less the uptime, when last seen."""
    settling_until: float = -math.inf
    started: bool = False


class Timekeeper:
    """The part that live running and replay share. `outcomes` counts what became of each reading."""

    def __init__(self, clock: Clock, stored: dict[str, Any], outcomes: Counter[str]) -> None:
        self.clock, self._outcomes = clock, outcomes
        self.sampler, self.bearings = Sampler(clock.period_s, clock.phase_s), Bearings()
        if stored:
            self.sampler = Sampler(**stored["sampler"] | {"sums": dict(stored["sampler"]["sums"])})
            self.bearings = Bearings(**stored["bearings"])

    def to_json(self) -> dict[str, Any]:
        sampler = vars(self.sampler) | {"sums": list(self.sampler.sums.items())}
        return {"sampler": sampler, "bearings": vars(self.bearings)}

    def _start_at(self, tick: int) -> None:
        """Names the first tick of a stream that has none yet."""
        if not self.bearings.started:
            self.sampler.start_at(tick)
            self.bearings.started = True

    def _stamped(self, readings: Readings, now: Now) -> float | None:
        """The time that readings claim, or None, counted, if that cannot be."""
        stamp, after = readings.stamp, self.sampler.time(self.sampler.closed)
        try:
            time = self.clock.seconds(stamp, after) if isinstance(stamp, datetime) else stamp
        except (BadInput, ValueError, OverflowError):
            time = None
        if time is None or time < 0:
            self._count("unreadable", readings)
        elif time > now.wall + max(SKEW_S, self.clock.period_s):
            self._count("future", readings)
        elif self.bearings.started and self._step(time) <= self.sampler.closed:
            self._count("late", readings)
        else:
            return time
        return None

    def _step(self, time: float) -> int:
        return self.clock.tick(time) - self.sampler.shift

    def _add(self, step: int, readings: Readings) -> None:
        self.sampler.add(step, readings.values)
        for value in readings.values.values():
            self._outcomes["missing" if math.isnan(value) else "used"] += 1

    def _count(self, outcome: str, readings: Readings) -> None:
        self._outcomes[outcome] += len(readings.values)


class LiveTime(Timekeeper):
    """A tick is over `late_s` after its time."""

    def __init__(self, clock: Clock, stored: dict[str, Any], outcomes: Counter[str], late_s: float) -> None:
        super().__init__(clock, stored, outcomes)
        self._late_s = late_s
        self._behind_since: float | None = None

    def advance(self, batch: list[Readings], now: Now) -> Iterator[Sample]:
        self._watch_clock(now)
        self._outwait_clock(now)
        for readings in batch:
            if readings.stamp is None:
                # Fresh readings count even if the clock was just set back into a tick that is over.
                step = self._step(readings.arrived + self.bearings.offset)
                self._add(max(step, self.sampler.closed + 1), readings)
            elif (time := self._stamped(readings, now)) is not None:
                self._add(self._step(time), readings)
        return self.sampler.close(self._step(now.wall - self._late_s) - 1)

    def wait_s(self, now: Now) -> float:
        return self.sampler.time(self.sampler.closed + 1) + self._late_s - now.wall

    def age_s(self, sample: Sample, now: Now) -> float:
        return now.wall - sample.time

    def _watch_clock(self, now: Now) -> None:
        sampler, bearings = self.sampler, self.bearings
        offset = now.wall - now.uptime
        jump_s = offset - bearings.offset
        ticks = round(jump_s / sampler.period_s)
        if not bearings.started:
            self._start_at(self.clock.tick(now.wall))
        elif bearings.boot != now.boot:
            # Nothing measured the time without power, so the wall clock has to say how long it was.
            bearings.settling_until = now.uptime + SETTLING_S
            sampler.sums.clear()
        elif ticks > 0 and now.uptime < bearings.settling_until:
            log.warning(
                "The clock was set forward by %.0f s after a reboot, which counts as an outage.", jump_s
            )
            bearings.settling_until = -math.inf
            sampler.sums.clear()
        elif ticks:
            log.warning("The clock was set by %+.0f s. Ticks follow it, and the model does not age.", jump_s)
            sampler.shift += ticks
        bearings.boot, bearings.offset = now.boot, offset

    def _outwait_clock(self, now: Now) -> None:
        """A clock that wakes behind the last tick, as in 1970, has one period to be set right."""
        sampler = self.sampler
        if now.wall >= sampler.time(sampler.closed):
            self._behind_since = None
        elif self._behind_since is None:
            self._behind_since = now.uptime
        elif now.uptime - self._behind_since >= sampler.period_s:
            log.warning("The clock is behind the last tick, so the outage has no known length. Warming up.")
            sampler.closed += UNKNOWN_OUTAGE
            sampler.sums.clear()
            sampler.start_at(self.clock.tick(now.wall))
            self.bearings.settling_until, self._behind_since = -math.inf, None


class ReplayTime(Timekeeper):
    """A tick is over when a later stamp comes, or when every channel has a reading at the tick's own time.

    A stamp that leaps over a tick is doubted until a later one bears it out, so that one wrong stamp cannot
    make everything after it late.
    """

    def __init__(
        self, clock: Clock, stored: dict[str, Any], outcomes: Counter[str], channels: Collection[str]
    ) -> None:
        super().__init__(clock, stored, outcomes)
        self._heard = dict.fromkeys(channels, -math.inf)
        self._doubted: list[Readings] = []
        self._doubted_time = 0.0

    def advance(self, batch: list[Readings], now: Now) -> Iterator[Sample]:
        self.bearings.boot = now.boot
        for readings in batch:
            if (time := self._stamped(readings, now)) is None:
                continue
            if self._doubted and time != self._doubted_time:
                doubted, self._doubted = self._doubted, []
                for earlier in doubted:
                    if time > self._doubted_time:
                        yield from self._take(earlier, self._doubted_time)
                    else:
                        self._count("future", earlier)
            if self.bearings.started and self._step(time) <= self.sampler.closed + 2:
                yield from self._take(readings, time)
            elif len(self._doubted) < MAX_DOUBTED:
                self._doubted.append(readings)
                self._doubted_time = time
            else:
                self._count("overflow", readings)

    def wait_s(self, now: Now) -> float:
        return math.inf

    def age_s(self, sample: Sample, now: Now) -> float:
        return 0.0

    def _take(self, readings: Readings, time: float) -> Iterator[Sample]:
        self._start_at(self.clock.tick(time))
        step = self._step(time)
        if step <= self.sampler.closed:
            self._count("late", readings)
            return
        self._add(step, readings)
        self._heard.update(dict.fromkeys(readings.values, time))
        complete = min(self._heard.values()) > self.sampler.time(step) - 1e-6
        yield from self.sampler.close(step if complete else step - 1)
