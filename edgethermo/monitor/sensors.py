"""The sensor checks as a program runs them: on all channels at once, and with exact operations only."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from edgethermo.data.durations import DAY_S
from edgethermo.monitor.jumps import Jumps, judge_jumps
from edgethermo.monitor.limits import Limits
from edgethermo_export.signals import (
    Feedback,
    Signal,
    any_of,
    channel,
    clock,
    concat,
    equal,
    floor,
    isnan,
    number,
    parameter,
    where,
)
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import FAR

LARGEST = float(np.finfo(np.float32).max)
# Shares of a channel's range: how near either end an input rests, and how far a load moves its temperature.
RESTING, STIRRING = 0.02, 0.15
# Another asset with the same code may have a few more codes within its range.
SPARE_CODES = 2


class Form(NamedTuple):
    """What the checks' code has room for, whatever the limits are."""

    jumps: bool
    sparse: bool
    """Whether some channel is logged less often than the rest."""
    change_only: bool
    codes: Mapping[str, Sequence[int]]
    """For each channel, how many sentinels and how many doubtful codes it may have."""

    @staticmethod
    def of(limits: Mapping[str, Limits]) -> "Form":
        return Form(
            any(own.jump < FAR for own in limits.values()),
            any(own.cadence > 1 for own in limits.values()),
            any(own.silent < FAR for own in limits.values()),
            {name: (len(own.sentinels), len(own.doubtful) + SPARE_CODES) for name, own in limits.items()},
        )

    def holding(self, name: str, limits: Limits) -> Limits:
        """As much of a channel's limits as there is room for. A sentinel without room is doubtful."""
        if limits.cadence > 1 and not self.sparse:
            raise BadInput(
                f"{name!r} is logged only every {limits.cadence} periods, and the model of --like expects "
                "each column in every period. Train this asset first, and the other --like it."
            )
        sentinels, doubtful = self.codes[name]
        extra = [code for code in limits.sentinels[sentinels:] if limits.low <= code <= limits.high]
        for at, code in enumerate(extra):
            # A doubtful code among the usual readings would pass for one of them.
            if at >= doubtful or limits.usual_low <= code <= limits.usual_high:
                raise BadInput(
                    f"The model of --like has no room to reject {code:g} in {name!r}. "
                    f"Train that model again with --missing={code:g} too."
                )
        return replace(
            limits, sentinels=limits.sentinels[:sentinels], doubtful=(*extra, *limits.doubtful)[:doubtful]
        )


class _NoPast(Feedback):
    """Feedback that stays at its initial value."""

    def feed(self, value: Signal) -> Signal:
        self.source = number(self.details["initial"])
        return value


class Sensors:
    """Each signal has one element per channel.

    `hold` is the ticks to bridge once a reading is overdue. None is for operating points, which have no past.
    `pace` is the ticks in which the asset's temperature moves by much, and an hour at most.
    """

    def __init__(
        self,
        limits: Mapping[str, Limits],
        hold: int | None,
        roles: Sequence[str] = (),
        pace: int = 1,
        form: Form | None = None,
    ) -> None:
        self.names, self.limits, self.form = list(limits), limits, form or Form.of(limits)
        self._hold, self._roles, self.pace = hold, roles, pace
        self.each = cache(lambda field: parameter(np.array([getattr(own, field) for own in limits.values()])))
        """A field of `Limits`, as a parameter."""
        self._state = _NoPast if hold is None else Feedback
        holds = np.array([(hold or 0) + own.cadence - 1 for own in limits.values()])
        patience = np.maximum(holds, [own.asleep for own in limits.values()])
        self.hold, self.longest_silence = int(holds.max()), int(patience.max())
        """The longest gap that is bridged in any channel, and the longest that raises no alarm."""
        self.holds, self.patience, cadence = parameter(holds), parameter(patience), self.each("cadence")

        self._rests = np.array([own.rests for own in limits.values()])

        self.raw = raw = concat([channel(name) for name in self.names])
        last_plausible = self._state(np.full(raw.shape, math.nan))
        plausible = self._plausible(raw, last_plausible)
        last_plausible.feed(where(plausible, raw, last_plausible))
        self.plausible = where(plausible, raw, math.nan)
        """This tick's reading, and NaN if it is missing or breaks the channel's rules."""
        self.rejected = ~plausible & (abs(raw) <= LARGEST)

        age, last = self._state(np.zeros(raw.shape)), self._state(np.full(raw.shape, math.nan))
        never = number(np.zeros(raw.shape)) > 0
        self.jumps = Jumps(plausible, never, never, never, raw)
        if hold is not None and roles and self.form.jumps:
            self.jumps = judge_jumps(
                self.plausible, age > self.holds, self.each, self._rests, roles, parameter(max(2 * pace, 6))
            )
        repeats, is_new = self._state(np.zeros(raw.shape)), self.jumps.followed & ~equal(raw, last)
        count = repeats.feed(where(is_new, 0, repeats + self.jumps.followed))
        self.frozen = self.jumps.followed & (count >= self.each("frozen")) & ~self._is_steady(is_new, last)
        self.silent = count >= self.each("silent") if self.form.change_only else never
        """Whether a change-only channel has not moved for longer than usual."""
        self.fresh = self.jumps.followed & ~self.frozen
        """Whether this very tick has a reading that can be believed."""
        # A frozen temperature has been wrong for hours, so it is not even bridged. A frozen input may be a
        # steady one, and nothing better is known, so it stands in as its own last good reading.
        is_dropped = self.frozen & number(np.array([role == "predicted" for role in roles] or 0))
        accepted = self.jumps.followed & ~is_dropped
        self.latest = latest = last.feed(where(accepted, raw, last))
        older = where(age > self.patience, age, age + 1)
        older = where(is_dropped & (age < self.holds), self.holds + 1, older)
        self.missed = missed = age.feed(where(accepted, 0, older))
        self.overdue, self.stale = missed >= cadence, missed > self.holds
        self.bridged = where(self.stale, math.nan, latest)
        self.sound = self.fresh & ~self.jumps.unproven
        """Whether the last reading was good, and the next is not overdue."""
        if self.form.sparse:
            was_sound = Feedback(np.zeros(raw.shape))
            self.sound = was_sound.feed(self.sound | (was_sound & isnan(raw) & (missed < cadence))) > 0.5
        self.seen = ~isnan(latest)
        """Whether the channel has ever given a reading."""
        self.lost = missed > self.patience
        """Whether it has been silent for longer than its asset is ever off."""
        if any(own.off_for_s for own in limits.values()):
            since = clock() + DAY_S - self.each("off_from_s")
            self.lost &= ~(isnan(raw) & (since - DAY_S * floor(since / DAY_S) < self.each("off_for_s")))
        margin = (self.each("usual_high") - self.each("usual_low")) / 20
        self.unusual = (latest < self.each("usual_low") - margin) | (
            latest > self.each("usual_high") + margin
        )

        self.screened = concat([where(self.jumps.unproven, math.nan, self.plausible), self.bridged]).reshape(
            2, -1
        )
        """For training to trace: the readings that are proven, and those that the models read."""

    def without(self, names: Sequence[str]) -> "Sensors":
        kept = [at for at, name in enumerate(self.names) if name not in names]
        if not kept:
            raise BadInput("A virtual sensor needs another column to estimate from, and there is none.")
        limits = {self.names[at]: self.limits[self.names[at]] for at in kept}
        return Sensors(limits, self._hold, [self._roles[at] for at in kept], self.pace, self.form)

    def pick(self, vector: Signal, names: Sequence[str], absent: float = math.nan) -> Signal:
        """The elements of these channels, and `absent` for a name that is none."""
        if not set(names) <= set(self.names):
            return concat([vector[self.names.index(n)] if n in self.names else absent for n in names])
        return vector if list(names) == self.names else vector[[self.names.index(name) for name in names]]

    def any_of(self, condition: Signal, names: Sequence[str]) -> Signal:
        """Whether the condition holds for any of these channels."""
        return any_of(self.pick(condition, names) if names else number(0))

    def _plausible(self, raw: Signal, last: Signal) -> Signal:
        """`Rules.accepts`, as a formula."""
        step, limits = abs(raw - last), self.limits.values()
        in_range = (raw >= self.each("low")) & (raw <= self.each("high"))
        accepted = (in_range | (step <= self.each("follow"))) & ~(
            equal(raw, 0) & (abs(last) > self.each("dropout"))
        )
        rooms = np.array([self.form.codes[name] for name in self.names]).T
        accepted &= ~_among(raw, [own.sentinels for own in limits], rooms[0])
        is_code = _among(raw, [own.doubtful for own in limits], rooms[1])
        # None of these codes is in a range that was learnt, and a small core skips what is not asked.
        low, high = self.each("usual_low"), self.each("usual_high")
        is_usual = (raw >= low) & (raw <= where(high < FAR, high, -math.inf))
        return accepted & where(any_of(~is_usual), ~is_code | (step <= abs(raw) * 0.5), 1)

    def _is_steady(self, is_new: Signal, last: Signal) -> Signal:
        """Whether one value may rightly last: that of an input at rest, or of heat at a steady load."""
        raw, rests = self.raw, number(self._rests)
        low, high = self.each("usual_low"), self.each("usual_high")
        margin = RESTING * (high - low)
        is_steady = (equal(raw, 0) | (raw <= low + margin) | (raw >= high - margin)) & rests
        if "load" in self._roles and "predicted" in self._roles:
            at = self._roles.index("load")
            load, stirred = self._state(np.full(last.shape, math.nan)), self._state(np.zeros(last.shape))
            has_moved = abs(last[at] - load.feed(where(is_new, raw[at], load))) > STIRRING * (high - low)[at]
            is_heated = number(np.array(self._roles) == "predicted")
            is_steady |= ~stirred.feed(~is_new & (has_moved | stirred)) & is_heated
        return is_steady


def _among(raw: Signal, codes: Sequence[Sequence[float]], rooms: Iterable[int]) -> Signal:
    """Whether each reading is one of its own channel's codes."""
    tables = [np.append(own, [math.nan] * (room - len(own))) for own, room in zip(codes, rooms, strict=True)]
    return (
        concat([any_of(equal(raw[at], parameter(own))) if len(own) else 0 for at, own in enumerate(tables)])
        > 0
    )
