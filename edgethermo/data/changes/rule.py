"""The rule by which each change-only signal is sampled: a model's, the user's, or one that is learnt."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from edgethermo.data.changes.recognition import ALL, Steps, recognise, stated
from edgethermo.data.changes.silences import heard, quiet_s, stands_s
from edgethermo.data.names import namesakes
from edgethermo.data.options import ReadOptions
from edgethermo.data.readings import Readings
from edgethermo.data.series import Series
from edgethermo.data.ticks import Ticks
from edgethermo.data.time.grid import from_nearest_tick
from edgethermo.data.time.stamps import SECOND
from edgethermo_runtime.interface import FAR, SCAN_SHARE, Standing, Timing

_TO_LEARN = Standing(0)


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
    said = stated(options, [one.name for one in series])
    for name, seconds in said.items():
        if seconds == 0:
            rules.pop(name, None)
        elif seconds:
            rules[name] = known[name]._replace(stands_s=seconds) if name in known else Standing(seconds, 0)
        else:
            rules.setdefault(name, _TO_LEARN)
    for one in series:
        one.standing = rules.get(one.name)
    if taken := [name for name in found if name not in {*said, *known}]:
        log.warn(f"stored only on change, so each value stands until the next: {_few(taken)}. See --polled.")
    if doubtful := [name for name in doubtful if name not in {*said, *known}]:
        log.warn(
            f"often silent, which counts as missing: {_few(doubtful)}. If a value stands, see --change-only."
        )


def learn(series: Sequence[Series], others: Sequence[Series], ticks: Ticks, until: int) -> list[Series]:
    """With whatever their rules leave open. `others` are all the signals that show that a source is alive."""
    if not (open_ := [one for one in series if one.standing and not all(one.standing[:2])]):
        return list(series)
    period = round(ticks.timing.period_s * SECOND)
    quiet, times = quiet_s(others, until, period), heard(others)
    outages = times[:-1][np.diff(times) > quiet * SECOND]
    spoken = heard(open_)
    early = [-from_nearest_tick(own, span.grid) for span, _, own in ticks.by_run(spoken[spoken <= until])]
    scanned = bool(np.mean(np.concatenate(early) % period <= SCAN_SHARE * period) >= 0.9)

    def learnt(one: Series) -> Standing | None:
        if not one.standing or all(one.standing[:2]):
            return one.standing
        if stated := one.standing.stands_s:
            return Standing(stated, FAR, scanned)
        return Standing(stands_s(one, outages, until, period), quiet, scanned)

    return [replace(one, standing=learnt(one)) for one in series]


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


def _few(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:8])) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
