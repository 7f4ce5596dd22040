"""Decides which tick a reading belongs to, and when a tick is over.

Live, the model steps once for each period that really passes, as the uptime measures it. Setting the
wall clock only changes what ticks are called, so it ages nothing, shortens no alarm delay and stalls nothing.
In a replay, the readings' own stamps are the clock.
"""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from edgethermo_runtime.agent.intake import Intake
from edgethermo_runtime.agent.sampling import Reading, Sample
from edgethermo_runtime.agent.standing import StandingState, StandingValues
from edgethermo_runtime.agent.uptime import Now
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Rules, averaged
from edgethermo_runtime.stepping.clock import Clock

log = logging.getLogger(__name__)

SKEW_S = 5
"""A stamp may be ahead of the clock by this, or by one period if that is longer."""
SETTLING_S = 3600
"""How long after a reboot a step forward is taken for the clock finding the true time."""
UNKNOWN_OUTAGE = 1 << 30
"""More steps than any model remembers."""
EMPTY_TICKS = 100
"""Of a longer run of ticks without readings, only this many at its end become samples."""
MAX_DOUBTED = 10_000


@dataclass
class ClockState:
    """What a timekeeper stores. Step k is tick `k + shift` of the grid."""

    period_s: float
    phase_s: float
    closed: int = 0
    shift: int = 0
    sums: dict[int, dict[str, list[float]]] = field(default_factory=dict)
    """For each open step and channel, its readings' total and count, the last rejected, and the squares."""
    accepted: dict[str, float] = field(default_factory=dict)
    """Each channel's latest."""
    boot: str | None = None
    offset: float = 0.0
    """The wall clock less the uptime, when last seen."""
    settling_until: float = -math.inf
    started: bool = False
    standing: StandingState = field(default_factory=StandingState)

    def to_json(self) -> dict[str, Any]:
        stored = vars(self) | {"sums": list(self.sums.items()), "standing": self.standing.to_json()}
        # Left out where unused, so that a gateway can still go back to a runtime that does not know it.
        return stored if self.standing.values else {key: stored[key] for key in stored if key != "standing"}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "ClockState":
        standing = StandingState.from_json(stored["standing"]) if "standing" in stored else StandingState()
        sums = {step: {name: _with_squares(*own[name]) for name in own} for step, own in stored["sums"]}
        return replace(ClockState(**stored), sums=sums, standing=standing)


def _with_squares(total: float, count: float, rejected: float = 0, squares: float = -1) -> list[float]:
    """Earlier formats stored none, so the readings that came before an upgrade count as equal."""
    return [total, count, rejected, total * total / max(count, 1) if squares < 0 else squares]


class Timekeeper:
    """What live running and replay share. `intakes` has every channel, and `outcomes` counts its readings."""

    def __init__(
        self,
        clock: Clock,
        state: ClockState,
        intakes: Mapping[str, Intake],
        outcomes: Counter[str],
        late_s: float,
    ) -> None:
        self.clock, self.state = clock, state
        self._intakes, self._outcomes, self._late_s = intakes, outcomes, late_s
        rules = {name: intake.standing for name, intake in intakes.items() if intake.standing}
        self.standing = StandingValues(state.standing, rules, clock.period_s)

    def _time(self, step: int) -> float:
        return self.clock.time(step + self.state.shift)

    def _step(self, time: float) -> int:
        return self.clock.tick(time) - self.state.shift

    def _in_steps(self, time: float) -> float:
        return (time - self.clock.phase_s) / self.clock.period_s - self.state.shift

    def _start_at(self, time: float) -> None:
        """Makes the tick of this time the next to close."""
        self.state.shift, self.state.started = self.clock.tick(time) - 1 - self.state.closed, True

    def _stamped(self, reading: Reading, now: Now) -> float | None:
        """The time that a reading claims, or None, counted, if that cannot be."""
        stamp, after = reading.stamp, self._time(self.state.closed)
        try:
            time = self.clock.seconds(stamp, after) if isinstance(stamp, datetime) else stamp
        except (BadInput, ValueError, OverflowError):
            time = None
        if time is None or time < 0:
            self._outcomes["unreadable"] += 1
        elif time > now.wall + max(SKEW_S, self.clock.period_s):
            self._outcomes["future"] += 1
        else:
            return time
        return None

    def _add(self, step: int, time: float, reading: Reading) -> None:
        name, state = reading.source.name, self.state
        value, accepted = self._judged(reading)
        if name in self.standing.rules or (self.standing.rules and self._intakes[name].is_used):
            # A change that comes too late for its own tick still stands in the later ones.
            at = max(self._in_steps(time), state.closed)
            self.standing.take(name, value if accepted else math.nan, at)
        if step <= state.closed or math.isnan(value):
            self._outcomes["late" if step <= state.closed else "missing"] += 1
            return
        entry = state.sums.setdefault(step, {}).setdefault(name, [0.0, 0, 0.0, 0.0])
        if accepted:
            state.accepted[name], entry[0], entry[1] = value, entry[0] + value, entry[1] + 1
            entry[3] += value * value
        else:
            entry[2] = value
        self._outcomes["used" if accepted else "rejected"] += 1

    def _judged(self, reading: Reading) -> tuple[float, bool]:
        """Its value in the model's unit, and whether that is a measurement."""
        name, intake = reading.source.name, self._intakes[reading.source.name]
        value = reading.value * intake.scale + intake.offset
        return value, intake.rules.accepts(value, self.state.accepted.get(name, math.nan))

    def _close(self, through: int) -> Iterator[Sample]:
        """The samples up to a step. The work is bounded however far off that is."""
        state = self.state
        self.standing.count_all(through)
        for last in [
            *sorted(step for step in {*state.sums, *state.standing.sums} if step < through),
            through,
        ]:
            if last <= state.closed:
                state.standing.sums.pop(last, None)
            for step in range(max(state.closed + 1, last - EMPTY_TICKS), last + 1):
                state.closed, sums = step, state.sums.pop(step, {})
                read = {name: [own[0], own[3], own[1]] for name, own in sums.items() if own[1]}
                means = {
                    name: averaged(self._intakes.get(name, Intake()).average, *own)
                    for name, own in (read | self.standing.close(step)).items()
                }
                rejected = {name: entry[2] for name, entry in sums.items() if name not in means}
                # A program with rules of its own rejects the reading too, and can then say what it was.
                marks = {
                    name: math.inf if self._intakes.get(name, Intake()).rules == Rules() else value
                    for name, value in rejected.items()
                }
                yield Sample(step, step + state.shift, means | marks, rejected)


class LiveTime(Timekeeper):
    """A tick is over `late_s` after its time."""

    _behind_since: float | None = None

    def advance(self, batch: list[Reading], now: Now) -> Iterator[Sample]:
        self._watch_clock(now)
        self._outwait_clock(now)
        for reading in batch:
            arrived = reading.arrived + self.state.offset
            if reading.fault:
                self._take_fault(reading, max(self._in_steps(arrived), self.state.closed), now)
            elif reading.stamp is None:
                # Fresh readings count even if the clock was just set back into a tick that is over.
                self._add(max(self._step(arrived), self.state.closed + 1), arrived, reading)
            elif (time := self._stamped(reading, now)) is not None:
                self._add(self._step(time), time, reading)
        return self._close(self._step(now.wall - self._late_s) - 1)

    def wait_s(self, now: Now) -> float:
        return self._time(self.state.closed + 1) + self._late_s - now.wall

    def _take_fault(self, reading: Reading, arrived: float, now: Now) -> None:
        """What is no reading of a polled channel may still say something of a value that stands."""
        if (name := reading.source.name) not in self.standing.rules:
            return
        if reading.fault == "no_answer" or reading.ends_standing:
            self.standing.lose(name, arrived)
        elif reading.fault == "retained":
            value, accepted = self._judged(reading)
            time = None if reading.stamp is None else self._stamped(reading, now)
            if time is not None or reading.stamp is None:
                since = None if time is None else self._in_steps(time)
                self.standing.recall(name, value if accepted else math.nan, since, arrived)

    def _watch_clock(self, now: Now) -> None:
        state, offset = self.state, now.wall - now.uptime
        jump_s = offset - state.offset
        ticks = round(jump_s / state.period_s)
        if not state.started:
            self._start_at(now.wall)
        elif state.boot != now.boot:
            # Nothing measured the time without power, so the wall clock has to say how long it was.
            state.settling_until, state.sums = now.uptime + SETTLING_S, {}
        elif ticks > 0 and now.uptime < state.settling_until:
            log.warning(
                "The clock was set forward by %.0f s after a reboot. That counts as an outage.", jump_s
            )
            state.settling_until, state.sums = -math.inf, {}
        elif ticks:
            log.warning("The clock was set by %+.0f s. Ticks follow it, and the model does not age.", jump_s)
            state.shift += ticks
        state.boot, state.offset = now.boot, offset

    def _outwait_clock(self, now: Now) -> None:
        """A clock that wakes behind the last tick, as in 1970, has one period to be set right."""
        state = self.state
        if now.wall >= self._time(state.closed):
            self._behind_since = None
        elif self._behind_since is None:
            self._behind_since = now.uptime
        elif now.uptime - self._behind_since >= state.period_s:
            log.warning("The clock is behind the last tick, so the outage has no known length. Warming up.")
            state.closed += UNKNOWN_OUTAGE
            self._start_at(now.wall)
            state.settling_until, state.sums, self._behind_since = -math.inf, {}, None


class ReplayTime(Timekeeper):
    """A tick is over when a later stamp comes, or when every channel has a reading at the tick's own time.

    A stamp that leaps over a tick is doubted until a later one confirms it, so that one wrong stamp cannot
    make everything after it late.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._heard = dict.fromkeys(self._intakes, -math.inf)
        self._doubted: list[Reading] = []
        self._doubted_time = 0.0

    def advance(self, batch: list[Reading], now: Now) -> Iterator[Sample]:
        self.state.boot = now.boot
        for reading in batch:
            if reading.fault or (time := self._stamped(reading, now)) is None:
                continue
            if self.state.started and self._step(time) <= self.state.closed:
                self._outcomes["late"] += 1
                continue
            if self._doubted and time != self._doubted_time:
                doubted, self._doubted = self._doubted, []
                for earlier in doubted:
                    if time > self._doubted_time:
                        yield from self._take(earlier, self._doubted_time)
                    else:
                        self._outcomes["future"] += 1
            if self.state.started and self._step(time) <= self.state.closed + 2:
                yield from self._take(reading, time)
            elif len(self._doubted) < MAX_DOUBTED:
                self._doubted.append(reading)
                self._doubted_time = time
            else:
                self._outcomes["overflow"] += 1

    def wait_s(self, now: Now) -> float:
        return math.inf

    def _take(self, reading: Reading, time: float) -> Iterator[Sample]:
        if not self.state.started:
            self._start_at(time)
        step = self._step(time)
        self._add(step, time, reading)
        self._heard[reading.source.name] = time
        return self._close(step if min(self._heard.values()) > self._time(step) - 1e-6 else step - 1)
