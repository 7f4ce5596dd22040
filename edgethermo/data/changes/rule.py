"""The rule by which each change-only signal is sampled: a model's, the user's, or one that is learnt."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from edgethermo.data.changes.recognition import Steps, recognise
from edgethermo.data.changes.silences import heard, quiet_s, stands_s
from edgethermo.data.durations import parse_duration
from edgethermo.data.names import few, match_column, namesakes
from edgethermo.data.options import ReadOptions
from edgethermo.data.readings import Readings
from edgethermo.data.series import Series
from edgethermo.data.ticks import Ticks
from edgethermo.data.time.grid import find_scan, from_nearest_tick, keeps_to
from edgethermo.data.time.stamps import SECOND
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import FAR, Standing, Timing

ALL = "all"
MOST_SCANS = 10_000
"""In a tick. Past this, a lag of one scan is too small to matter."""
_TO_LEARN = Standing(0)
"""Until the ticks are known, a time of 0 in a rule is one that is still open."""


def mark(
    readings: Readings, options: ReadOptions, known: Mapping[str, Standing], timing: Timing | None, until: int
) -> None:
    """Sets `standing` on the signals that are stored on change. `known` has a model's rules, by signal."""
    series, log = readings.series, readings.overall
    found, doubtful = recognise(series, until)
    if not found and timing and all(_is_sampled(one, timing) for one in series if one.name in known):
        known = {}
    polled = options.saved.polled
    found = [name for name in found if not (ALL in polled or namesakes(name, polled))]
    rules = dict.fromkeys(found, _TO_LEARN) | dict(known)
    said = _stated(options, [one.name for one in series])
    for name, seconds in said.items():
        if seconds == 0:
            rules.pop(name, None)
        elif seconds:
            rules[name] = known[name]._replace(stands_s=seconds) if name in known else Standing(seconds, 0)
        else:
            rules.setdefault(name, _TO_LEARN)
    for one in series:
        one.standing = rules.get(one.name)
    if taken := few([repr(name) for name in found if name not in {*said, *known}]):
        log.warn(f"stored only on change, so each value stands until the next: {taken}. See --polled.")
    if silent := few([repr(name) for name in doubtful if name not in {*said, *known}]):
        log.warn(f"often silent, which counts as missing: {silent}. If a value stands, see --change-only.")


def learn(series: Sequence[Series], others: Sequence[Series], ticks: Ticks, until: int) -> list[Series]:
    """With whatever their rules leave open. `others` are all the signals that show that a source is alive."""
    if not any(map(_is_open, series)):
        return list(series)
    period = round(ticks.timing.period_s * SECOND)
    quiet, times = quiet_s(others, until, period), heard(others)
    outages = times[:-1][np.diff(times) > quiet * SECOND]
    scans = {one.name: scan for one in others if (scan := find_scan(one, until))}

    def learnt(one: Series) -> Standing | None:
        if not (one.standing and _is_open(one)):
            return one.standing
        # One that seldom speaks shares the quickest scan that its stamps fit.
        shared = (scan for scan in sorted({*scans.values()}) if keeps_to(one, scan, until))
        scan = scans.get(one.name) or next(shared, 0)
        scanned = max(round(period / scan), 1) if period <= MOST_SCANS * scan else 0
        if stated := one.standing.stands_s:
            return Standing(stated, FAR, scanned)
        return Standing(stands_s(one, outages, until, period), quiet, scanned)

    return [replace(one, standing=learnt(one)) for one in series]


def _is_open(one: Series) -> bool:
    return one.standing is not None and 0 in (one.standing.stands_s, one.standing.quiet_s)


def _stated(options: ReadOptions, names: Sequence[str]) -> dict[str, float | None]:
    """The user's word on a signal: the seconds that a value stands, None to learn that, or 0 for polled."""
    entries: list[tuple[str, float | None]] = [(typed, 0.0) for typed in options.polled]
    for entry in options.change_only:
        typed, _, longest = (entry, "", "") if entry in names or "=" not in entry else entry.rpartition("=")
        entries.append((typed, parse_duration(longest) if longest else None))
    if {typed for typed, seconds in entries if seconds != 0} & set(options.polled):
        raise BadInput("A column is both --change-only and --polled. Keep one.")
    every = {name: seconds for typed, seconds in entries if typed == ALL for name in names}
    return every | {match_column(typed, names): seconds for typed, seconds in entries if typed != ALL}


def _is_sampled(one: Series, timing: Timing) -> bool:
    """Whether it has a reading on nearly every tick and none between, as a device's own samples do."""
    steps = Steps.of(one)
    is_regular = (
        np.count_nonzero(steps.lengths == round(timing.period_s * SECOND)) >= 0.9 * len(steps.lengths) > 0
    )
    return bool(
        is_regular
        and (steps.repeats or not steps.has_deadband)
        and not from_nearest_tick(one.times, timing).any()
    )
