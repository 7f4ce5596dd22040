"""A reading that jumps out of its range counts only as far as the heat and the next readings confirm it.

| The jump                             | Reaches the models       | Is proven, and ages the asset     |
|--------------------------------------|--------------------------|-----------------------------------|
| Of load and heat, within reason      | At once                  | At once                           |
| Moderate, of a temperature           | At once                  | With the next reading             |
| Moderate, of an input                | With the next reading    | With the next reading             |
| Wild                                 | With the fourth in a row | Never, if heat or load could tell |

With no thermometer to ask, a moderate load reaches the models at once. So does any reading after a gap,
except a wild load beside an ordinary temperature.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgethermo_export.signals import (
    Feedback,
    Signal,
    any_of,
    clip,
    fill,
    isnan,
    largest,
    maximum,
    minimum,
    number,
    where,
)

# After a gap, a temperature may have come this share of a wild jump out of its range unseen.
UNSEEN = 0.6
WILD_READINGS = 3
# Usual steps in one tick. Heat that moves faster is more likely garbled than real, whatever the load says.
FASTEST_STEPS = 30


class Jumps(NamedTuple):
    """Each has an element per channel."""

    followed: Signal
    """Whether this tick's reading reaches the models."""
    unproven: Signal
    """Whether the latest reading has jumped and has not been confirmed."""
    confirmed: Signal
    """Whether this tick's reading has proven the ones before it."""
    lasting: Signal
    """Whether an unproven jump has gone on for so long that the sensor needs looking at."""
    proven: Signal
    """The latest reading that is not in doubt."""


def judge_jumps(
    reading: Signal,
    stale: Signal,
    each: Callable[[str], Signal],
    rests: NDArray[np.bool_],
    roles: Sequence[str],
    patience: Signal,
) -> Jumps:
    """`stale` is as of the last tick. `each` gives a field of the channels' `Limits`.

    Heat has `patience` readings in which to confirm a load.
    """
    low, high, step, jump, most = map(each, ("usual_low", "usual_high", "step", "jump", "wild"))
    is_input, is_load, is_heated = (
        number(own) > 0 for own in (rests, *np.equal([["load"], ["predicted"]], roles))
    )
    size = maximum(maximum(-low, high), 1e-6)
    # A load's sign does not matter, and any input may stop.
    low, high = where(is_load, -size, where(is_input, minimum(low, 0), low)), where(is_load, size, high)
    margin = where(is_input, 0.3 * size, (high - low) / 20)
    unseen = where(is_input, 0, UNSEEN * most)

    before, count = Feedback(np.full(reading.shape, math.nan)), Feedback(np.zeros(reading.shape))
    in_doubt = count > 0
    is_first = (isnan(before) | stale) & ~in_doubt
    last = where(is_first, clip(reading, low - unseen, high + unseen), before)
    up, down = (
        where(reading > high + margin, reading - last, 0),
        where(reading < low - margin, last - reading, 0),
    )
    leap = maximum(up, down)
    jumped = leap > jump
    wild = where(is_input, abs(reading) - most, leap - maximum(most, 1.5 * jump)) > 0

    # Losses grow with the square of the load. So do the rise that speaks for it and the leap it excuses.
    losses = (reading * (1 / size)) * (reading * (1 / size))
    overload = largest(where(is_load & (losses > 1), losses, 0))
    cool = Feedback(np.full(reading.shape, math.nan))
    cool_before = where(any_of(is_load & in_doubt), cool, fill(before, cool))
    warming = where(is_heated, (reading - cool.feed(cool_before)) * (1 / step), math.nan)
    has_thermometer = any_of(is_heated & ~isnan(cool_before) & (~stale | ~isnan(reading)))
    heated = (largest(fill(warming, 0)) > 0.5 * losses) & (count <= patience)
    # A logger may garble a whole row. So wild heat needs a second reading, if it or its load is past belief.
    is_absurd = any_of(is_load & wild & jumped) | (warming > FASTEST_STEPS)
    garbled = any_of(is_heated & wild & jumped & is_absurd) & ~in_doubt
    explained = ((is_load & heated) | (is_heated & (leap < overload * most) & (reading > high))) & ~garbled
    needs_cause = (is_load & has_thermometer) | ~is_input
    repeated = where(wild, ~needs_cause & (count >= WILD_READINGS), in_doubt) > 0
    doubted = jumped & ~explained & ~repeated

    present = ~isnan(reading)
    doubts = count.feed(where(present, where(doubted, count + 1, 0), count))
    is_belied = is_load & wild & any_of(is_heated & (reading <= high))
    at_once = (is_first & ~is_belied) | (~wild & (~is_input | (is_load & ~has_thermometer)))
    return Jumps(
        present & (~doubted | at_once | (doubts > WILD_READINGS)),
        doubts > 0,
        jumped & ~doubted & in_doubt,
        doubts > WILD_READINGS,
        before.feed(where(present, where(doubted, last, reading), before)),
    )
