"""How long a healthy source stays silent, and so when one has died."""

from collections.abc import Sequence

import numpy as np

from edgethermo.data.series import Series, merged
from edgethermo.data.table import Integers
from edgethermo.data.time.stamps import SECOND
from edgethermo_runtime.interface import FAR

MARGIN = 3
"""A silence this many times the longest healthy one is a failure."""
LEVELS = 10
"""A signal with no more values than this is a switch or a tap, which may rest for any time."""


def heard(series: Sequence[Series]) -> Integers:
    """When any of them said anything."""
    return merged([one.spoken()[0] for one in series] or [np.zeros(0, np.int64)])


def quiet_s(series: Sequence[Series], until: int, period: int) -> float:
    """How long all of them together may be silent."""
    times = heard(series)
    gaps = np.diff(times[times <= until])
    return MARGIN * max(_longest_healthy(gaps), period) / SECOND if len(gaps) > 1 else FAR


def stands_s(one: Series, outages: Integers, until: int, period: int) -> float:
    """How long one signal may be silent. `outages` are the times from which all of them were."""
    times, values = one.spoken()
    count = np.searchsorted(times, until, "right")
    times, values = np.append(times[:count], until), values[:count]
    gaps = np.diff(times)
    sound = ~np.isnan(values) & (np.diff(np.searchsorted(outages, times)) == 0)
    # Whether the last silence ends is not known, so it counts only where there is little else to go by.
    sound[-1:] &= count < LEVELS
    rests = sound & ((values == 0) | (len(np.unique(values[sound])) <= LEVELS))
    longest = max(_longest_healthy(gaps[sound]), gaps[rests].max(initial=0), period)
    return MARGIN * int(longest) / SECOND if sound.any() else MARGIN * period / SECOND


def _longest_healthy(gaps: Integers) -> int:
    """Outages are few, far longer than the other silences, and take the lesser part of the time."""
    if len(gaps) < 3:
        return int(gaps.max(initial=0))
    ordered = np.sort(gaps)
    middling = ordered[np.searchsorted(np.cumsum(ordered), ordered.sum() / 2)]
    usual = max(ordered[-min(2 + len(gaps) // 200, 20)], min(middling, ordered[-2]))
    return int(ordered[ordered <= MARGIN * usual][-1])
