"""What a healthy sensor looks like, learnt from one channel's training readings.

The limits are there to catch broken sensors, and lie far outside anything that the asset itself can do.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edgethermo.data.durations import DAY_S
from edgethermo.data.history import History
from edgethermo.data.values.sentinels import DOUBTFUL_CODES
from edgethermo_export.program import Floats
from edgethermo_runtime.interface import FAR, LOGGER_CODES, Rules

# Margins for a temperature, in kelvins, and for anything else, as a multiple of its size.
HOTTER, COLDER, STRAY = 150.0, 75.0, 30.0
OVERLOAD = 20.0
SMALLEST_JUMP, WILD_JUMP = 15.0, 40.0


@dataclass(frozen=True)
class Limits:
    """One channel's checks. The first six are its `Rules`. A count of `FAR` ticks means never."""

    low: float = -FAR
    high: float = FAR
    follow: float = 0.0
    dropout: float = FAR
    sentinels: tuple[float, ...] = ()
    doubtful: tuple[float, ...] = LOGGER_CODES
    frozen: float = FAR
    """Ticks of one repeated value that make it frozen."""
    silent: float = FAR
    """Ticks of one repeated value after which a change-only source may have died, though its value stands."""
    rests: bool = False
    """Zero, and either end of the usual range, can last for ever: a load that is off, or flat out."""
    usual_low: float = -FAR
    usual_high: float = FAR
    """The range of the training readings."""
    cadence: int = 1
    """Ticks from one reading to the next, for a channel that is logged less often than the rest."""
    step: float = FAR
    jump: float = FAR
    """What nine changes in ten keep under, and a change that is too large to believe at once."""
    wild: float = FAR
    """An input beyond this size, or a temperature that jumps this far, needs more than the next reading."""
    off_from_s: float = 0.0
    off_for_s: float = 0.0
    """The time of day from which the user says that the channel may be silent, and for how long."""
    asleep: int = 0
    """Ticks that it may be silent at any time, because its asset sleeps."""

    @property
    def rules(self) -> Rules:
        return Rules(self.low, self.high, self.follow, self.dropout, self.sentinels, self.doubtful)


def learn_limits(
    readings: Floats,
    period_s: float | None,
    *,
    temperature: bool,
    alarm_limit: float | None = None,
    kelvin: float = 1.0,
) -> Limits:
    """`readings` may hold NaN and faults of their own. Without a period nothing counts as frozen."""
    finite = readings[np.abs(readings) < FAR]
    values = finite[~np.isin(finite, np.array(LOGGER_CODES, np.float32))]
    if not len(values):
        return Limits()
    dropout = FAR
    if temperature:
        values = _without_strays(values, kelvin)
        dropout = _dropout(values, kelvin)
        if dropout < FAR and np.abs(values[values != 0]).min() > dropout:
            values = values[values != 0]
        width = float(np.ptp(values))
        low, high = (
            float(values.min()) - max(COLDER * kelvin, width),
            float(values.max()) + max(HOTTER * kelvin, 3 * width),
        )
    else:
        # Each value counts once, so that a load that is mostly off has a size. A constant one has none.
        size = float(np.quantile(np.abs(np.unique(values)), 0.98, method="nearest"))
        high = min(OVERLOAD * size, FAR) if np.ptp(values) else FAR
        low, values = -high, values[np.abs(values) <= high]
        # A lone spike far above anything that lasted is no part of the usual range.
        # scipy's median filter gives the same, and is slow to import.
        lasting = float(np.abs(np.median(sliding_window_view(np.pad(values, 2, "symmetric"), 5), 1)).max())
        values = values[np.abs(values) <= 1.5 * lasting] if lasting else values
    usual = float(values.min()), float(values.max())
    if alarm_limit is not None:
        high = max(high, alarm_limit + HOTTER * kelvin)
    changes = np.abs(np.diff(values, prepend=values[0]))
    largest = float(np.quantile(changes, 0.999))
    # A tap position or a fan's state mostly rests, and may do so for weeks.
    is_stepwise = not temperature and np.mean(changes[values != 0] == 0) > 0.5 if values.any() else False
    far = 0 if temperature else 2 * (usual[1] - usual[0]) or FAR
    codes = {
        *LOGGER_CODES,
        *(code for code in DOUBTFUL_CODES if not usual[0] - far <= code <= usual[1] + far),
    }
    return Limits(
        low=low,
        high=high,
        follow=HOTTER * kelvin / 3 if temperature else max(map(abs, usual)),
        doubtful=tuple(
            code for code in sorted(codes) if low <= code <= high and not usual[0] <= code <= usual[1]
        ),
        dropout=dropout,
        frozen=_frozen_ticks(values, period_s) if period_s and not is_stepwise else FAR,
        rests=not temperature,
        usual_low=usual[0],
        usual_high=usual[1],
        cadence=_cadence(readings),
        wild=WILD_JUMP * kelvin if temperature else 2 * max(map(abs, usual)),
        step=float(max(np.quantile(changes, 0.9), changes.mean(), 1e-3)),
        jump=max(SMALLEST_JUMP * kelvin, 2 * largest)
        if temperature
        else min(largest, high / OVERLOAD / 4)
        if high < FAR
        else FAR,
    )


def usual_silence(readings: Floats) -> float:
    """The count of repeats that nine ticks in ten stay under."""
    rows = np.flatnonzero(np.isfinite(readings))
    is_new = np.diff(readings[rows], prepend=np.nan) != 0
    repeats = np.arange(len(rows)) - np.flatnonzero(is_new)[np.cumsum(is_new) - 1]
    return float(np.quantile(repeats, 0.9, method="higher")) + 1 if len(rows) else FAR


def sleeps(readings: Floats, period_s: float) -> bool:
    """Whether a channel is silent for some hours on most days, as an inverter is at night."""
    present = np.flatnonzero(np.isfinite(readings))
    pauses, days = np.diff(present) * period_s, len(np.unique(present * period_s // DAY_S))
    nights = (
        np.count_nonzero((pauses >= max(3 * 3600, 3 * np.median(pauses))) & (pauses < DAY_S))
        if days > 2
        else 0
    )
    return bool(nights > max(days / 2, 1))


def pace_of(history: History) -> int:
    """The ticks in which a predicted column moves by much, and an hour at most. Delays count in this."""
    longest = math.ceil(3600 / history.period_s - 1e-6)
    for ticks in np.unique(np.geomspace(1, longest, 12).round().astype(int)).tolist():
        for name in history.with_role("predicted"):
            readings = history.column(name)
            moves = np.abs(history.ahead(name, ticks) - readings)
            if not np.isfinite(moves).any():
                continue
            if np.nanmean(moves) > 0.75 * np.nanmean(np.abs(readings - np.nanmedian(readings))):
                return int(ticks)
    return longest


def frozen_rows(readings: Floats, limits: Limits) -> NDArray[np.bool_]:
    """With hindsight, every repeat in a frozen stretch. A device knows only after `limits.frozen` of them."""
    present = np.flatnonzero(~np.isnan(readings))
    values = readings[present]
    lengths = _run_lengths(values)
    stuck = np.repeat(lengths > limits.frozen, lengths)
    stuck[np.cumsum(lengths) - lengths] = False
    if limits.rests:
        stuck &= (values != 0) & (limits.usual_low < values) & (values < limits.usual_high)
    frozen = np.zeros(len(readings), bool)
    frozen[present] = stuck
    return frozen


def _without_strays(values: Floats, kelvin: float) -> Floats:
    """A temperature passes through the values on its way, so readings beyond a wide empty band are faults."""
    low, high = np.quantile(values, [0.02, 0.98], method="nearest")
    levels = np.unique(values)
    bands = np.flatnonzero(np.diff(levels) > max(high - low, STRAY * kelvin))
    starts, ends = levels[bands + 1], levels[bands]
    first, last = starts[starts <= low].max(initial=-FAR), ends[ends >= high].min(initial=FAR)
    return np.compress((first <= values) & (values <= last), values)


def _dropout(values: Floats, kelvin: float) -> float:
    """Well beyond the largest ordinary step. Never, if zero is a value that the channel often takes."""
    alive = values[values != 0]
    if len(alive) < max(2, 0.9 * len(values)):
        return FAR
    return max(5 * kelvin, 2 * float(np.quantile(np.abs(np.diff(alive)), 0.99)))


def _frozen_ticks(values: Floats, period_s: float) -> float:
    """Several times the channel's own long runs, so that coarse or stepwise channels get their due."""
    lengths = _run_lengths(values)
    long_run = max(np.quantile(lengths, 0.99), np.quantile(np.repeat(lengths, lengths), 0.9))
    if long_run > len(values) / 10:
        return FAR
    return float(math.ceil(max(3 * long_run, 6, 3 * 3600 / period_s)))


def _cadence(readings: Floats) -> int:
    """What nine intervals in ten keep to. Outages make no cadence, and nor do a few stray readings."""
    intervals = np.diff(np.flatnonzero(np.isfinite(readings)))
    if len(intervals) < 8 or np.median(intervals) < 2:
        return 1
    return int(np.quantile(intervals, 0.9, method="lower"))


def _run_lengths(values: Floats) -> NDArray[np.int64]:
    is_edge = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=is_edge[1:-1])
    return np.diff(np.flatnonzero(is_edge))
