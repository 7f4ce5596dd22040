"""A tick's mean of values that stand. `edgethermo_runtime.agent.standing` gives the same on a device."""

import numpy as np

from edgethermo.data.series import Series
from edgethermo.data.table import Doubles, Integers
from edgethermo.data.ticks import Ticks
from edgethermo.data.time.grid import weighted
from edgethermo.data.time.stamps import SECOND
from edgethermo_runtime.interface import SCAN_SHARE, Standing

_FOR_EVER = 1 << 60


def standing_means(one: Series, heard: Integers, ticks: Ticks, hindsight: bool) -> Doubles:
    """Each tick's mean over the time in which a value stood, or NaN if the plain mean is to serve.

    `heard` is when any channel had a reading. A device learns that a silence is too long only as it passes.
    With `hindsight`, the whole of it is missing.
    """
    assert one.standing is not None
    times, values = one.spoken()
    if one.prior:
        times, values = np.append(one.prior[0], times), np.append(one.prior[1], values)
        heard = np.append(ticks.spans[0].edges[0], heard)
    means = [
        _means(own, values[cut], alive, span.edges, one.standing, hindsight, one.average)
        if len(own)
        else np.full(span.length, np.nan)
        for (span, cut, own), (_, _, alive) in zip(ticks.by_run(times), ticks.by_run(heard), strict=True)
    ]
    return np.concatenate(means)


def mean_over_time(one: Series, heard: Integers, ticks: Ticks) -> float:
    """From its first reading to the last of any signal, without the silences in which it was dead."""
    assert one.standing is not None
    (times, values), total, length = one.spoken(), 0.0, 0
    for (_, cut, own), (_, _, alive) in zip(ticks.by_run(times), ticks.by_run(heard), strict=True):
        if len(own):
            _, lengths, stood = _pieces(own, values[cut], alive, alive[[0, -1]], one.standing, True)
            total, length = total + float(lengths @ stood), length + int(lengths.sum())
    return total / length if length else float(np.nanmean(values))


def _means(
    times: Integers,
    values: Doubles,
    heard: Integers,
    ticks: Integers,
    rule: Standing,
    hindsight: bool,
    kind: str,
) -> Doubles:
    """`ticks` starts with the one before the first."""
    starts, lengths, stood = _pieces(times, values, heard, ticks, rule, hindsight)
    slots, count = np.searchsorted(ticks, starts, "right") - 1, len(ticks) - 1
    means = weighted(kind, stood, slots, count, lengths)
    if rule.scanned:
        scan = round(SCAN_SHARE * (ticks[1] - ticks[0]))
        means[np.searchsorted(times, ticks[1:] - scan) < np.searchsorted(times, ticks[1:], "right")] = np.nan
    return means


def _pieces(
    times: Integers, values: Doubles, heard: Integers, ticks: Integers, rule: Standing, hindsight: bool
) -> tuple[Integers, Integers, Doubles]:
    """The start, length and value of each stretch in which a value stood. None spans a tick."""
    stands, quiet = (min(round(seconds * SECOND), _FOR_EVER) for seconds in (rule.stands_s, rule.quiet_s))
    ends, lulls = _ends(times, ticks[-1], stands, hindsight), _ends(heard, ticks[-1], quiet, hindsight)
    edges = np.sort(
        np.concatenate([ticks, times, ends, heard, lulls]).clip(ticks[0], ticks[-1]), kind="stable"
    )
    edges = edges[np.append(np.diff(edges) > 0, True)]
    starts, lengths = edges[:-1], np.diff(edges)
    last, latest = (np.searchsorted(own, starts, "right") - 1 for own in (times, heard))
    stood = (last >= 0) & (starts < ends[last]) & (starts < lulls[latest]) & ~np.isnan(values[last])
    return starts[stood], lengths[stood], values[last[stood]]


def _ends(times: Integers, last: int, longest: int, hindsight: bool) -> Integers:
    """Until when each of these times still counts."""
    following = np.append(times[1:], max(last, times[-1]))
    return np.where(following - times > longest, times + (0 if hindsight else longest), following)
