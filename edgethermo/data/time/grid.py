"""The tick grid that readings suggest, and the readings averaged onto it."""

import numpy as np

from edgethermo.data.series import Series
from edgethermo.data.table import Doubles, Integers
from edgethermo.data.time.stamps import DAY, HOUR, SECOND
from edgethermo.data.time.zones import to_wall
from edgethermo_export.program import Floats
from edgethermo_runtime.interface import Timing, averaged
from edgethermo_runtime.stepping.clock import MONDAY_TO_EPOCH_S, WEEK_S

_ROUND_PERIODS = np.array(
    [step * decade for decade in (1, 10, 100, 1000, 10_000, 100_000) for step in (1, 2, 5)]
    + [step * unit for unit in (SECOND, 60 * SECOND) for step in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)]
    + [step * HOUR for step in (1, 2, 3, 4, 6, 8, 12)]
    + [DAY, 7 * DAY]
)
_LEAST_SCANS = 10


def find_period(series: list[Series], until: int | None = None) -> int | None:
    """The usual step between a signal's readings up to a time, in microseconds, for the middling signal.

    Signals that are stored on change count only where there are no others, and then the busiest does.
    """
    polled = [one for one in series if not one.standing]
    found = [steps for one in polled or series if (steps := _steps(one, until)).size]
    if not found:
        return None
    if polled:
        return sorted(map(_usual_step, found))[(len(found) - 1) // 2]
    scans = [scan for one in series if (scan := find_scan(one, until))]
    return min(scans, default=nearest_round(np.quantile(max(found, key=len), 0.25)))


def find_scan(one: Series, until: int | None) -> int | None:
    """The time between the looks of a source that looks at set times, if it speaks often enough to show it.

    A switch does not show it: a timer may work it on the hour.
    """
    steps = _steps(one, until)
    if len(steps) < _LEAST_SCANS or len(np.unique(one.values[:100_000][~np.isnan(one.values[:100_000])])) < 3:
        return None
    short = np.quantile(steps, 0.25, method="lower")
    candidates = sorted({int(np.gcd.reduce(steps)), *_ROUND_PERIODS.tolist()}, reverse=True)
    return next((s for s in candidates if short / 4 <= s <= 1.5 * short and keeps_to(one, s, until)), None)


def keeps_to(one: Series, scan: int, until: int | None) -> bool:
    """Whether its stamps crowd at one place within a scan, more than chance would have them."""
    times = one.spoken()[0][:100_000]
    times = times if until is None else times[times <= until]
    crowding = abs(np.exp(2j * np.pi * (times % scan / scan)).mean()) if len(times) else 0
    return bool(crowding > 0.999 or (crowding > 0.3 and len(times) * crowding**2 > _LEAST_SCANS))


def _steps(one: Series, until: int | None) -> Integers:
    count = len(one.times) if until is None else np.searchsorted(one.times, until, "right")
    times, missing = one.times[:count], np.isnan(one.values[:count])
    times = times[~missing] if missing.any() else times
    stride = len(times) // 100_000 + 1
    # Stamps that repeat could fall in step with a stride.
    if not (steps := times[1::stride] - times[:-1:stride]).all():
        steps = np.diff(times)
    return steps[steps > 0]


def nearest_round(step: float) -> int:
    return int(_ROUND_PERIODS[np.abs(np.log(_ROUND_PERIODS / step)).argmin()])


def _usual_step(steps: Integers) -> int:
    lengths, counts = np.unique(steps, return_counts=True)
    share = counts.max() / len(steps)
    usual = int(
        lengths[counts.argmax()]
        if share >= 0.3 and counts.max() > 1
        else np.sort(steps)[(len(steps) - 1) // 2]
    )
    nearest = nearest_round(usual)
    is_exact = share >= 0.9 or (share >= 0.3 and abs(nearest / usual - 1) > 0.03) or usual > 8 * DAY
    return usual if is_exact else nearest


def find_phase(times: Integers, period: int, follow_jitter: bool, otherwise: int = 0) -> int:
    """Regular stamps keep their place within the period. Irregular ones get the round grid, or `otherwise`.

    Stamps that wander a little either side of a tick would leave one tick empty and the next with two.
    With `follow_jitter`, the ticks then move to just after the latest of them.
    """
    offsets = times[:: len(times) // 100_000 + 1] % period
    values, counts = np.unique(offsets, return_counts=True)
    if counts.max() >= 0.9 * len(offsets):
        return int(values[counts.argmax()])
    signed = np.where(offsets > period // 2, offsets - period, offsets)
    earliest, latest = np.quantile(signed, [0.005, 0.995])
    if follow_jitter and latest - earliest < period / 4 and 0.05 < (signed > 0).mean() < 0.95:
        return int(_ROUND_PERIODS[latest <= _ROUND_PERIODS].min())
    return otherwise


def from_nearest_tick(times: Integers, timing: Timing) -> Integers:
    """How long after the nearest tick each time is. Negative before it."""
    period = round(timing.period_s * SECOND)
    return (times - round(timing.phase_s * SECOND) + period // 2) % period - period // 2


def just_misses_ticks(times: Integers, timing: Timing) -> bool:
    """Whether stamps keep close to the ticks, but some come just after theirs and so count for the next."""
    late = from_nearest_tick(times[:: len(times) // 100_000 + 1], timing)
    return bool((np.abs(late) < timing.period_s * SECOND / 8).mean() > 0.95 and (late > 0).mean() > 0.01)


def ticks_of(times: Integers, timing: Timing) -> Integers:
    """The first tick at or after each time."""
    return -((round(timing.phase_s * SECOND) - times) // round(timing.period_s * SECOND))


def weighted(
    kind: str, values: Doubles, slots: Integers, length: int, weights: Integers | None = None
) -> Doubles:
    """Each slot's mean or root mean square, or NaN. The values hold no NaN."""
    terms = values if weights is None else values * weights
    squares = np.bincount(slots, terms * values, length) if kind == "rms" else None
    with np.errstate(invalid="ignore"):
        found: Doubles = averaged(
            kind, np.bincount(slots, terms, length), squares, np.bincount(slots, weights, length)
        )
    return found


def average(kind: str, values: Doubles, slots: Integers, length: int) -> Floats:
    """The sample of each slot's readings, summed in float64 as a device does, or NaN."""
    if len(slots) == length and (slots[1:] > slots[:-1]).all():
        # Adding zero turns -0 into 0, as a sum does.
        return values.astype(np.float32) + np.float32(0)
    present = ~np.isnan(values)
    if not present.all():
        values, slots = values[present], slots[present]
    return weighted(kind, values, slots, length).astype(np.float32)


def clock_input(times: Doubles, zone: str | None) -> Floats:
    """`edgethermo_runtime.stepping.clock.Clock.input` for many ticks at once."""
    if zone:
        moments = np.round(times * SECOND).astype(np.int64)
        times = times + (to_wall(moments, zone) - moments) / SECOND
    return ((times + MONDAY_TO_EPOCH_S) % WEEK_S).astype(np.float32)
