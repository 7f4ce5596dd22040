"""The sensor checks as a program runs them: on all channels at once, and with exact operations only."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from edgethermo.monitor.limits import Limits
from edgethermo_export.program import Floats
from edgethermo_export.signals import (
    Feedback,
    Signal,
    any_of,
    channel,
    concat,
    equal,
    isnan,
    minimum,
    number,
    total,
    where,
)
from edgethermo_runtime.interface import FAR

LARGEST = float(np.finfo(np.float32).max)


class _NoPast(Feedback):
    """Feedback that stays at its initial value."""

    def feed(self, value: Signal) -> Signal:
        self.source = number(self.details["initial"])
        return value


class Sensors:
    """Each signal has one element per channel.

    `hold` is the ticks to bridge once a reading is overdue. None is for operating points, which have no past.
    """

    def __init__(self, limits: Mapping[str, Limits], hold: int | None) -> None:
        self.names, self.limits = list(limits), limits
        cadence = self._each("cadence")
        self._state = _NoPast if hold is None else Feedback
        holds = (hold or 0) + cadence - 1
        self.hold = int(holds.max())
        """The longest gap that is bridged in any channel."""
        raw = concat([channel(name) for name in self.names])
        last = self._state(np.full(raw.shape, math.nan))
        accepted = self._plausible(raw, last)
        latest = last.feed(where(accepted, raw, last))
        age = self._state(np.zeros(raw.shape))
        missed = age.feed(where(accepted, 0, minimum(age + 1, holds + 1)))

        self.reading = where(accepted, raw, math.nan)
        """This tick's reading, and NaN if it is missing or was rejected."""
        self.rejected = ~accepted & (abs(raw) <= LARGEST)
        self.frozen = self._frozen(accepted, latest, last)
        """A frozen reading is flagged but still used, since a steady asset looks the same."""
        self.stale = missed > holds
        self.bridged = where(self.stale, math.nan, latest)
        self.fresh = accepted & ~self.frozen
        """Whether this very tick has a good reading."""
        self.sound = self.fresh
        """Whether the last reading was good, and the next is not overdue."""
        if cadence.max() > 1:
            was_sound = Feedback(np.zeros(raw.shape))
            self.sound = was_sound.feed(self.fresh | (was_sound & isnan(raw) & (missed < cadence))) > 0.5
        self.seen = ~isnan(latest)
        """Whether the channel has ever given a reading."""
        margin = (self._each("usual_high") - self._each("usual_low")) / 20
        self.unusual = (latest < self._each("usual_low") - margin) | (
            latest > self._each("usual_high") + margin
        )

    def pick(self, vector: Signal, names: Sequence[str], absent: float = math.nan) -> Signal:
        """The elements of these channels, and `absent` for a name that is none."""
        if not set(names) <= set(self.names):
            return concat([vector[self.names.index(n)] if n in self.names else absent for n in names])
        return vector if list(names) == self.names else vector[[self.names.index(name) for name in names]]

    def any_of(self, condition: Signal, names: Sequence[str]) -> Signal:
        """Whether the condition holds for any of these channels."""
        return any_of(self.pick(condition, names) if names else number(0))

    def _each(self, field: str) -> Floats:
        return np.array([getattr(limits, field) for limits in self.limits.values()], np.float32)

    def _plausible(self, raw: Signal, last: Signal) -> Signal:
        """`Rules.accepts`, as a formula."""
        step, limits = abs(raw - last), self.limits.values()
        in_range = (raw >= self._each("low")) & (raw <= self._each("high"))
        accepted = (in_range | (step <= self._each("follow"))) & ~(
            equal(raw, 0) & (abs(last) > self._each("dropout"))
        )
        if any(codes := [own.sentinels for own in limits]):
            accepted &= ~_among(raw, codes)
        if any(codes := [own.doubtful for own in limits]):
            accepted &= ~_among(raw, codes) | (step <= abs(raw) * 0.5)
        return accepted

    def _frozen(self, accepted: Signal, latest: Signal, last: Signal) -> Signal:
        repeats = self._state(np.zeros(latest.shape))
        count = repeats.feed(where(equal(latest, last), repeats + accepted, 0))
        rests = self._each("rests") > 0
        resting = (
            equal(latest, np.where(rests, 0, LARGEST))
            | (latest <= np.where(rests, self._each("usual_low"), -FAR))
            | (latest >= np.where(rests, self._each("usual_high"), FAR))
        )
        return accepted & (count >= self._each("frozen")) & ~resting


def _among(raw: Signal, codes: Sequence[Sequence[float]]) -> Signal:
    """Whether each reading is one of its own channel's codes."""
    if len(set(map(tuple, codes))) == 1:
        return total(number(equal(raw, np.array(codes[0])[:, None]))) > 0
    return concat([any_of(equal(raw[at], np.array(own))) if own else 0 for at, own in enumerate(codes)]) > 0
