"""A tick's mean of values that stand. `edgethermo_runtime.agent.standing` gives the same on a device."""

import numpy as np

from edgethermo.data.series import Series
from edgethermo.data.table import Doubles, Integers
from edgethermo.data.ticks import Ticks
from edgethermo.data.time.grid import weighted
from edgethermo.data.time.stamps import SECOND
from edgethermo_runtime.interface import Standing

_FOR_EVER = 1 << 60


def standing_means(one: Series, heard: Integers, ticks: Ticks, hindsight: bool) -> Doubles:
    """Each tick's mean over the time in which a value stood, or NaN.

    `heard` is when any channel had a reading. A device learns that a silence is too long only as it passes.
    With `hindsight`, the whole of it is missing.
    """
    assert one.standing is not None
    times, values = one.spoken()
    if one.prior:
        times, values = np.append(one.prior[0], times), np.append(one.prior[1], values)
        heard = np.append(ticks.spans[0].edges[0], heard)
    means = []
    for (span, cut, own), (_, _, alive) in zip(ticks.by_run(times), ticks.by_run(heard), strict=True):
        edges = span.edges
        starts, lengths, stood = _pieces(own, values[cut], alive, edges, one.standing, hindsight)
        slots = np.searchsorted(edges, starts, "right") - 1
        means.append(weighted(one.average, stood, slots, span.length, lengths))
    return np.concatenate(means)


def mean_over_time(one: Series, heard: Integers, ticks: Ticks) -> float:
    """From its first reading to the last of any signal, without the silences in which it was dead."""
    assert one.standing is not None
    (times, values), rule, total, length = one.spoken(), one.standing._replace(scanned=0), 0.0, 0
    for (_, cut, own), (_, _, alive) in zip(ticks.by_run(times), ticks.by_run(heard), strict=True):
        if len(own):
            _, lengths, stood = _pieces(own, values[cut], alive, alive[[0, -1]], rule, True)
            total, length = total + float(lengths @ stood), length + int(lengths.sum())
    return total / length if length else float(np.nanmean(values))


def _pieces(
    times: Integers, values: Doubles, heard: Integers, ticks: Integers, rule: Standing, hindsight: bool
) -> tuple[Integers, Integers, Doubles]:
    """The start, length and value of each stretch in which a value stood. None spans a tick.

    `ticks` starts with the one before the first.
    """
    if not len(times):
        return times, times, values
    stands, quiet = (min(round(seconds * SECOND), _FOR_EVER) for seconds in (rule.stands_s, rule.quiet_s))
    (begins, scans_end), (wakes, heard_to) = (_scans(own, ticks, rule.scanned) for own in (times, heard))
    begins = np.where(np.diff(begins, prepend=begins[0] - 1) > 0, begins, times)
    ends = _ends(begins, times + stands, scans_end if hindsight else None, ticks[-1])
    last_scan = heard_to[-1] if rule.scanned else ticks[-1]
    lulls = _ends(wakes, wakes + quiet, heard_to if hindsight else None, last_scan)
    edges = np.sort(
        np.concatenate([ticks, begins, ends, wakes, lulls]).clip(ticks[0], ticks[-1]), kind="stable"
    )
    edges = edges[np.append(np.diff(edges) > 0, True)]
    starts, lengths = edges[:-1], np.diff(edges)
    last, latest = (np.searchsorted(own, starts, "right") - 1 for own in (begins, wakes))
    stood = (last >= 0) & (starts < ends[last]) & (starts < lulls[latest]) & ~np.isnan(values[last])
    return starts[stood], lengths[stood], values[last[stood]]


def _scans(times: Integers, ticks: Integers, count: int) -> tuple[Integers, Integers]:
    """The start and the end of the scan that each time falls in, with `count` scans to a tick."""
    if not count:
        return times, times
    period = ticks[1] - ticks[0]
    into = (times - ticks[0] - 1) % period + 1
    scan = (into * count - 1) // period
    return times - into + scan * period // count, times - into + (scan + 1) * period // count


def _ends(begins: Integers, limits: Integers, known: Integers | None, last: int) -> Integers:
    """Each lasts until the next begins. If that is past its limit, it ends there, or where it was `known`."""
    following = np.append(begins[1:], max(last, begins[-1]))
    return np.where(following > limits, limits if known is None else known, following)
