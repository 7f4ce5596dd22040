"""The sensor checks as a program runs them: on all channels at once, and with exact operations only."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_

import numpy as np

from edgethermo.monitor.limits import FAR, Limits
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
    where,
)

LARGEST = float(np.finfo(np.float32).max)


class Sensors:
    """Each signal has one element per channel. `hold` is the ticks to bridge once a reading is overdue."""

    def __init__(self, limits: Mapping[str, Limits], hold: int) -> None:
        self.names, self.limits = list(limits), limits
        cadence = self._each("cadence")
        holds = hold + cadence - 1
        self.hold = int(holds.max())
        """The longest gap that is bridged in any channel."""
        raw = concat([channel(name) for name in self.names])
        last = Feedback(np.full(raw.shape, math.nan))
        accepted = self._plausible(raw, last)
        latest = last.feed(where(accepted, raw, last))
        age = Feedback(np.zeros(raw.shape))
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

    def pick(self, vector: Signal, names: Sequence[str]) -> Signal:
        """The elements of these channels."""
        return vector if list(names) == self.names else vector[[self.names.index(name) for name in names]]

    def any_of(self, condition: Signal, names: Sequence[str]) -> Signal:
        """Whether the condition holds for any of these channels."""
        return any_of(self.pick(condition, names) if names else number(0))

    def _each(self, field: str) -> Floats:
        return np.array([getattr(limits, field) for limits in self.limits.values()], np.float32)

    def _plausible(self, raw: Signal, last: Signal) -> Signal:
        in_range = (raw >= self._each("low")) & (raw <= self._each("high"))
        near = abs(raw - last) <= self._each("follow")
        faults = [equal(raw, 0) & (abs(last) > self._each("dropout"))]
        sentinels = [limits.sentinels for limits in self.limits.values()]
        for rank in range(max(map(len, sentinels))):
            codes = [own[rank] if rank < len(own) else LARGEST for own in sentinels]
            faults.append(equal(raw, np.array(codes)))
        return (in_range | near) & ~reduce(or_, faults)

    def _frozen(self, accepted: Signal, latest: Signal, last: Signal) -> Signal:
        repeats = Feedback(np.zeros(latest.shape))
        count = repeats.feed(where(equal(latest, last), repeats + accepted, 0))
        rests = self._each("rests") > 0
        resting = (
            equal(latest, np.where(rests, 0, LARGEST))
            | (latest <= np.where(rests, self._each("usual_low"), -FAR))
            | (latest >= np.where(rests, self._each("usual_high"), FAR))
        )
        return accepted & (count >= self._each("frozen")) & ~resting
