"""The observer: one comparison of a reading with its estimate, and the variance of that difference.

A Kalman filter follows three slow states, all in degrees: an offset, a gain on the usual rise, and a bias for
where the model has not been. What they leave is the innovation. It is averaged in blocks of the asset's pace,
because single ticks of a fast logger would drown in float32, and tell no more.
"""

import math
import zlib
from typing import NamedTuple

import numpy as np
import pandas as pd

from edgethermo.data.durations import DAY_S
from edgethermo.thermal.network import Doubles
from edgethermo_export.signals import (
    Feedback,
    Signal,
    clip,
    concat,
    equal,
    fill,
    isnan,
    maximum,
    minimum,
    number,
    parameter,
    sqrt,
    total,
    where,
)

# Days. The slow states follow a season in this time, and so leave a month in which to catch a fault.
MEMORY_DAYS = 60
# Days in which the variance follows the noise, and the least and most that it may be of training's.
NOISE_DAYS, NOISE_RANGE = 10, (0.25, 4.0)
# Deviations at which an innovation is cut off, so that a glitch or a shower changes nothing lasting.
CLIP = 2.5
# A day's innovation beyond one deviation is evidence of a fault. This much of it is proof.
PROOF = 7.0
# Kelvins. A day is never taken to be quieter than this, since a sensor's own drift is no fault.
QUIETEST_DAY = 0.7
# The share of the usual rise by which the bias out of range may wander in a day, as a new season goes on.
SEASON_WANDER = 0.01
# Kelvins. A drift is a share of the usual rise, and of at least this.
LEAST_RISE = 12.0
# Days of history that it takes to tell a day's noise from an hour's.
ENOUGH_DAYS = 7


class Noise(NamedTuple):
    """What a healthy history says of the difference, in the column's unit."""

    block: float
    day: float
    """The deviation of a block's mean, and of a day's."""
    rise: float
    """How far the estimate usually is above the ambient."""
    scale: float
    """The same, or more where that is too small to measure a drift by."""
    blocks_a_day: float
    """With readings, so fewer for an asset that sleeps."""
    worst: float = math.inf
    """The highest of any block, if the history is long enough to have met its bad days."""

    @property
    def is_seasoned(self) -> bool:
        return self.worst < math.inf

    @staticmethod
    def of(errors: Doubles, rises: Doubles, period_s: float, block: int, kelvin: float) -> "Noise":
        """By quantiles around a running median, so that neither a fault nor a season sets the scale."""
        rows = np.flatnonzero(np.isfinite(errors))
        table = pd.DataFrame({"error": errors[rows], "day": rows * period_s / DAY_S})
        blocks = table.groupby(np.arange(len(rows)) // min(block, len(rows) // 20 + 1)).mean()
        days = table["error"].groupby(table["day"].astype(int)).mean()
        season = days.rolling(41, center=True, min_periods=1).median()
        blocks["error"] -= season.reindex(blocks["day"].astype(int), method="nearest").to_numpy()
        short, long = (float(each.abs().quantile(0.9)) / 1.645 for each in (blocks["error"], days - season))
        is_long = len(days) >= ENOUGH_DAYS
        return Noise(
            max(short, 0.05 * kelvin),
            max(long if is_long else short, QUIETEST_DAY * kelvin),
            rise := max(float(np.nanmean(np.abs(rises[rows]))), 2 * kelvin),
            max(rise, LEAST_RISE * kelvin),
            max(len(rows) / len(days) if is_long else DAY_S / period_s, block) / block,
            float(blocks["error"].max()) if len(days) >= MEMORY_DAYS else math.inf,
        )


class Observer:
    def __init__(
        self,
        column: str,
        noise: Noise,
        block: int,
        error: Signal,
        rise: Signal,
        novelty: Signal,
        repairs: Signal,
    ) -> None:
        """`error` is the reading less its estimate, or NaN. `novelty` is how far out of range it is.

        The slow states outlive a release of the same model. Another model or count of `repairs` resets them.
        """
        self._block, self._error = parameter(block), error
        self._hourly, self._daily, usual_rise, scale, per_day = map(parameter, noise[:5])
        self._day_share, self._least_variance = (
            1 / per_day,
            parameter(NOISE_RANGE[0] if noise.is_seasoned else 1),
        )
        size = (scale + abs(rise)) * (1 / (scale + usual_rise))
        self._causes = concat([1, rise * (1 / usual_rise), novelty * size])
        self._size, self._novelty = size * (1 + novelty), novelty
        """What each state is multiplied by, and the noise. It grows with the rise, and out of range."""
        self._first = parameter(np.square([2 * noise.day, 2 * noise.day, noise.rise]))
        self._wander = parameter(np.square([noise.day / MEMORY_DAYS] * 2 + [SEASON_WANDER * noise.rise]))
        self._stamp = concat([parameter(zlib.crc32(np.array(noise, np.float32).tobytes()) % 2**24), repairs])
        initial = concat([np.zeros(3), _diagonal(self._first), np.array([0, 0, 1, 0])])
        self._stored = Feedback(np.append(np.zeros(16), [-1, 0]), "drift", column)
        is_own = total(number(equal(self._stored[-2:], self._stamp))) > 1
        self._kept = kept = where(is_own, self._stored[:-2], initial)
        self._states, self._covariance = kept[:3], kept[3:12].reshape(3, 3)
        self._evidence, self._variance = kept[12], kept[14]
        self.lately, self.season = kept[13], kept[15]
        """The innovation's mean over about a day, and the novelty's over the slow states' memory."""

        worn, unseen = self._bias(self._causes)
        self.above, self.below = error - unseen - maximum(worn, 0), error - unseen - minimum(worn, 0)
        """How far the reading is outside both what was trained and what has been followed since."""
        self.scale = self._deviation(self._causes, self._size) * (1 / self._hourly)
        """The innovation's deviation now, over that of training."""
        self.drift = (self._states[0] + self._states[1]) * (1 / scale)
        """How much hotter than in training the asset runs, as a share of its usual rise."""
        self.proof = self._evidence * (1 / PROOF)
        """1 or more once the reading has been too hot for days."""

    def learn(self, trust: Signal, tolerance: Signal) -> None:
        """`trust` weighs this tick from 0 to 1. `tolerance` scales what counts as evidence of a fault."""
        before = Feedback(np.zeros(8))
        parts = concat(
            [1, trust, trust * self._error, trust * self._causes, trust * self._size, trust * self._novelty]
        )
        sums = where(isnan(self._error), before, before + fill(parts, 0))
        is_full = sums[0] >= self._block
        before.feed(where(is_full, 0, sums))
        weight, means = sums[1] * (1 / self._block), sums[2:] / maximum(sums[1], 1e-3)
        error, causes, size = means[0], means[1:4], maximum(means[4], 0.5)

        worn, unseen = self._bias(causes)
        innovation, toward = error - worn - unseen, total(self._covariance * causes[:, None])
        usual, daily = self._deviation(causes, size), self._daily * size * sqrt(maximum(self._variance, 1))
        # A day's blocks err alike, so each tells only its share of what a day does.
        gain = toward * (weight / (daily * daily * (1 / self._day_share) + total(toward * causes)))
        # What has lasted is no glitch. New heat is followed in full only after its alarm, or it could hide.
        is_known = clip(maximum(20 * (self.proof - 1), -worn / usual), 0, 1)
        lasting = minimum(self.lately, 0), is_known * maximum(self.lately, 0)
        cut = clip(innovation, lasting[0] - CLIP * usual, lasting[1] + CLIP * usual)
        step = weight * self._day_share
        # No doubt grows past what it was at the start.
        growth = clip(self._first - self._covariance[[0, 1, 2], [0, 1, 2]], 0, step * self._wander)
        covariance = self._covariance - gain[:, None] * toward + _diagonal(growth)

        most = CLIP * maximum(usual, daily)
        excess = clip(innovation + minimum(worn, 0), -most * tolerance, most * tolerance) / (
            daily * tolerance
        )
        evidence = clip(self._evidence + step * (excess - 1), 0, 1.1 * PROOF)
        # Only what is quicker than a day counts as noise, or a fault would widen its own test.
        quick = clip(innovation - self.lately, -CLIP * usual, CLIP * usual) / usual
        variance = self._variance * (1 + step * (quick * quick - 1) * (1 / NOISE_DAYS))
        variance = clip(variance, self._least_variance, NOISE_RANGE[1])
        season = self.season + (means[5] - self.season) * step * (2 / MEMORY_DAYS)
        lately = self.lately + (innovation - self.lately) * minimum(2 * step, 0.5)
        learnt = concat([self._states + gain * cut, covariance, evidence, lately, variance, season])
        self._stored.feed(concat([where(is_full, learnt, self._kept), self._stamp]))

    def _bias(self, causes: Signal) -> tuple[Signal, Signal]:
        """What the slow states add: of wear, and of being where the model has not been."""
        parts = self._states * causes
        return parts[0] + parts[1], parts[2]

    def _deviation(self, causes: Signal, size: Signal) -> Signal:
        """Of a block's innovation: its noise, and what the slow states leave open."""
        uncertain = total(total(self._covariance * causes[:, None]) * causes)
        return sqrt(size * size * self._variance * (self._hourly * self._hourly) + maximum(uncertain, 0))


def _diagonal(values: Signal) -> Signal:
    return concat([0, values])[np.diag([1, 2, 3])]


def smallest_fault(noise: Noise) -> float:
    """The step that gathers its proof within about two weeks."""
    return math.ceil(10 * 2 * noise.day) / 10
