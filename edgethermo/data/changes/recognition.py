"""Which signals are stored only on change.

A polled signal repeats itself, or nearly, whenever it is steady. One that is stored on change falls silent.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgethermo.data.series import Series
from edgethermo.data.table import Doubles, Integers, Mask

_EXAMINED = 100_000
"""The first readings of a signal, which show how it is stored."""
_EXPECTED_REPEATS = 20
"""Chance does not explain a table with no repeated row, where polling would give this many."""


class Steps(NamedTuple):
    """From each of a signal's readings to the next."""

    lengths: Integers
    changes: Doubles
    starts: Doubles
    """The value that each begins with."""
    silent: Mask
    """Clearly longer than its short steps."""
    times: Integers
    """At which each begins."""

    @staticmethod
    def of(one: Series, until: int | None = None) -> "Steps":
        times, values = one.spoken()
        count = _EXAMINED if until is None else min(_EXAMINED, int(np.searchsorted(times, until, "right")))
        lengths, changes = np.diff(times[:count]), np.diff(values[:count])
        kept = (lengths > 0) & ~np.isnan(changes)
        lengths, changes = lengths[kept], changes[kept]
        moves = lengths[changes != 0]
        short = np.quantile(moves, 0.25, method="lower") if len(moves) else np.inf
        return Steps(
            lengths, changes, values[:count][:-1][kept], lengths > 1.5 * short, times[:count][:-1][kept]
        )

    @property
    def usual(self) -> float:
        return float(np.median(self.lengths)) if len(self.lengths) else np.inf

    @property
    def repeats(self) -> bool:
        """After a silence it may: many systems store a steady value again now and then."""
        brief = np.abs(self.changes[~self.silent])
        count, moves = np.count_nonzero(brief == 0), brief[brief > 0]
        # A lively signal seldom repeats, but if polled it does so once in four of its least moves.
        least = np.count_nonzero(moves <= 2.01 * moves.min(initial=np.inf))
        return bool(count > min(len(brief) / 50, max(least / 12, 1)) and (self.changes != 0).any())

    @property
    def is_regular(self) -> bool:
        return len(self.lengths) > 2 and bool(np.mean(np.abs(self.lengths / self.usual - 1) < 0.25) >= 0.9)

    @property
    def skips(self) -> bool:
        """It never says the same twice, and now and then says nothing."""
        return bool(self.changes.all() and self.silent.any())

    @property
    def has_deadband(self) -> bool:
        """Changes crowd just above a least size, with none below, and a silence adds nothing to them."""
        sizes, moved = np.abs(self.changes), self.changes != 0
        if not (self.silent & moved).any():
            return False
        brief, excused = np.sort(sizes[~self.silent]), len(sizes) // 200
        resolution = np.diff(np.unique(self.starts)).min(initial=sizes[moved].min())
        is_crowded = any(
            np.count_nonzero((brief[k] <= sizes) & (sizes <= 2 * brief[k])) * _evidence(brief[k] / resolution)
            >= 15 + 6 * k
            for k in (0, excused)
            if k < len(brief) and brief[k] > 0
        )
        return is_crowded and bool(np.median(sizes[self.silent & moved]) <= 1.3 * np.median(brief))

    @property
    def rests(self) -> bool:
        """It is silent for much of the time, and nearly always when it is off, which it says only once."""
        is_off = self.starts == (0 if (self.starts == 0).any() else self.starts.min(initial=np.inf))
        rests, repeats = is_off & self.silent, is_off & ~self.silent & (self.changes == 0)
        least = max(0.2 * self.lengths.sum(), 0.7 * self.lengths[self.silent].sum())
        if not (rests.sum() > max(1, 20 * repeats.sum()) and self.lengths[rests].sum() > least):
            return False
        # One that fades out, as sunlight does, may only have sent its logger to sleep. That takes more proof.
        drops, levels = self.changes[:-1][rests[1:]], self.starts[~is_off] - self.starts[is_off][0]
        is_switched = np.median(np.abs(drops)) > 0.2 * np.median(np.abs(levels))
        return bool(
            is_switched
            or (rests.sum() >= 10 and self.lengths[rests].sum() > 0.95 * self.lengths[self.silent].sum())
        )

    @property
    def drifts(self) -> bool:
        """It moves further in a long silence than in a short one, so it was moving unseen."""
        sizes, third = np.abs(self.changes[np.argsort(self.lengths, kind="stable")]), len(self.lengths) // 3
        return bool(np.median(sizes[-third:]) > 1.3 * np.median(sizes[:third]))

    def lags(self, quickest: float) -> bool:
        """It speaks far more rarely than another signal, and at no set times or only to switch."""
        if len(self.lengths) < 4 or np.quantile(self.lengths, 0.75) < 4 * quickest:
            return False
        low, high = np.quantile(self.lengths, [0.1, 0.9])
        is_scattered = high >= 3 * low and np.unique(self.lengths, return_counts=True)[1].max() < 0.3 * len(
            self.lengths
        )
        return bool(
            (is_scattered and len(self.lengths) >= 10 and not self.drifts) or len(np.unique(self.starts)) == 2
        )

    def pauses_with(self, other: "Steps") -> bool:
        """Whether nearly all of its silences are the other's too."""
        return bool(
            self.silent.any() and np.isin(self.times[self.silent], other.times[other.silent]).mean() >= 0.9
        )

    def is_plain(self, quickest: float, others: Sequence["Steps"]) -> bool:
        # A count or a ramp never repeats itself, however it is stored.
        if self.repeats or not ((self.changes > 0).any() and (self.changes < 0).any()):
            return False
        # An inverter's power rests at night, but so does its temperature: it is the logger that has stopped.
        rests = self.rests and not any(
            self.pauses_with(o) and not (o.rests or o.has_deadband) for o in others
        )
        return rests or self.lags(quickest) or (self.silent.sum() >= 10 and self.has_deadband)


def _evidence(band: float) -> float:
    """The bits by which a change of one to two bands, and not less, speaks against polling.

    The band counts in the signal's last digit. Of whole numbers, more are in that range than under it.
    """
    return float(np.log2((4 * band + 1) / (2 * band + 2)))


def recognise(series: Sequence[Series], until: int | None = None) -> tuple[list[str], list[str]]:
    """The signals that are stored on change, and those that may well be, by the readings up to a time."""
    steps = {one.name: Steps.of(one, until) for one in series if not np.isnan(one.values).all()}
    quickest = min((own.usual for own in steps.values()), default=np.inf)
    plain = [name for name, own in steps.items() if own.is_plain(quickest, [*steps.values()])]
    plain += _in_rows_of_change(series, until)
    if not plain:
        return [], [name for name, own in steps.items() if _is_doubtful(own)]
    # Beside one that plainly is, a signal needs only to show no sign of polling.
    return [
        name
        for name, own in steps.items()
        if name in plain or (not own.repeats and (not own.is_regular or own.has_deadband or own.skips))
    ], []


def _in_rows_of_change(series: Sequence[Series], until: int | None) -> list[str]:
    """The signals of a table that gets a full row whenever any one of them moves.

    Each repeats itself as if polled. But if they were, all would now and then repeat together.
    """
    tables: dict[tuple[int, ...], list[Series]] = {}
    for one in series:
        if len(one.times) and one.blank is None:
            tables.setdefault((len(one.times), *one.times[[0, len(one.times) // 2, -1]]), []).append(one)
    found = []
    for table in (own for own in tables.values() if len(own) > 1):
        times = table[0].times[:_EXAMINED]
        times = times if until is None else times[times <= until]
        lengths = np.diff(times)
        if len(lengths) < _EXPECTED_REPEATS:
            continue
        silent = lengths > 1.5 * np.quantile(lengths, 0.25, method="lower")
        same = np.array([np.diff(one.values[: len(times)])[~silent] == 0 for one in table])
        expected = same.shape[1] * same.mean(axis=1).prod()
        if silent.mean() >= 0.1 and expected >= _EXPECTED_REPEATS + 50 * same.all(axis=0).sum():
            found += [one.name for one in table]
    return found


def _is_doubtful(own: Steps) -> bool:
    is_silent = own.silent.sum() >= 10 and own.lengths[own.silent].sum() > own.lengths.sum() / 2
    return bool(is_silent and not own.repeats and not own.is_regular)
