"""What the simulated assets share: a calendar, weather, demand, thermal lag and an imperfect logger."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.signal import lfilter

from edgethermo_runtime.errors import BadInput

Series = NDArray[np.float64]

START = pd.Timestamp("2024-01-01")
"""A Monday, on the local wall clock."""
HOUR, DAY = 3600.0, 86400.0
MAX_ROWS = 5_000_000
FAULT_RISE = 1.25
"""A cooling fault multiplies the temperature rise by this."""
DAYS_BETWEEN_DROPOUTS = 30


class Surroundings:
    """One seeded history in the making. Every series has a value per tick."""

    def __init__(self, days: float, period_s: float, seed: int) -> None:
        if not (1 <= period_s <= DAY and period_s == int(period_s)):
            raise BadInput("--period must be a whole number of seconds, from 1s to 1d.")
        if not 2 <= days * DAY / period_s <= MAX_ROWS or days > 36_500:
            raise BadInput(
                f"{days:g} days at one row per {period_s:g} s is outside the limits: 2 to {MAX_ROWS:,} rows "
                "and 100 years. Change --days or --period."
            )
        self.days, self.period_s = days, period_s
        self.day = np.arange(int(days * DAY / period_s)) * period_s / DAY
        self.random = np.random.default_rng(seed)

    def lagged(self, target: Series, time_constant_s: float) -> Series:
        """A first-order lag by the exact update, starting at its target. Row n acts up to row n."""
        kept = np.exp(-self.period_s / time_constant_s)
        response: Series = lfilter([1 - kept], [1, -kept], target, zi=[kept * target[0]])[0]
        return response

    def wander(self, time_constant_s: float) -> Series:
        """Correlated noise with mean 0 and standard deviation 1, whatever the period."""
        kept = np.exp(-self.period_s / time_constant_s)
        shocks = self.random.standard_normal(len(self.day))
        shocks[1:] *= np.sqrt((1 + kept) / (1 - kept))
        return self.lagged(shocks, time_constant_s)

    def daily(self, peak_hour: float) -> Series:
        """From -1 to 1, once a day."""
        return np.cos(2 * np.pi * (self.day - peak_hour / 24))

    def seasonal(self) -> Series:
        """From -1 in mid January to 1 in mid July."""
        return np.asarray(-np.cos(2 * np.pi * (self.day - 18) / 365.25))

    def weather(self) -> Series:
        """Outdoor air in °C, in a temperate climate."""
        clear_sky = 1 + 0.3 * np.tanh(self.wander(DAY))
        fronts = 2.5 * self.wander(3 * DAY) + 0.4 * self.wander(2 * HOUR)
        return np.asarray(13 + 8 * self.seasonal() + 4.5 * clear_sky * self.daily(15) + fronts)

    def demand(self, outdoors: Series) -> Series:
        """Load over rated load: two peaks a day, quieter weekends, and heating or cooling."""
        peaks = 0.16 * np.exp(6 * (self.daily(9) - 1)) + 0.26 * np.exp(5 * (self.daily(19) - 1))
        weekend = np.where(self.day % 7 >= 5, 0.85, 1.0)
        discomfort = 0.008 * np.abs(self.lagged(outdoors, 6 * HOUR) - 16)
        chance = 0.06 * self.wander(2 * DAY) + 0.05 * self.wander(1.5 * HOUR)
        return (0.5 + 0.1 * self.daily(14) + peaks + discomfort) * weekend * np.exp(chance)

    def rise_factor(self, fault_from_day: float | None) -> Series:
        """1 while the cooling is healthy, and `FAULT_RISE` after that."""
        if fault_from_day is None:
            return np.ones(len(self.day))
        if not 0 <= fault_from_day < self.days:
            raise BadInput(f"--fault-from-day must be at least 0 and less than --days ({self.days:g}).")
        return np.where(self.day >= fault_from_day, FAULT_RISE, 1.0)

    def logged(self, channels: Mapping[str, tuple[Series, float]], dropouts: bool) -> pd.DataFrame:
        """`time`, then each true series plus sensor noise of the given standard deviation.

        Dropouts leave one sensor, or all of them, NaN for 1 to 6 rows.
        """
        rows = len(self.day)
        readings = np.column_stack(
            [true + noise * self.random.standard_normal(rows) for true, noise in channels.values()]
        )
        for _ in range(round(self.days / DAYS_BETWEEN_DROPOUTS) if dropouts else 0):
            first, length, sensor = self.random.integers([1, 1, 0], [rows, 7, len(channels) + 1])
            readings[first : first + length, slice(None) if sensor == len(channels) else sensor] = np.nan
        table = pd.DataFrame(readings.round(2), columns=list(channels))
        table.insert(0, "time", pd.date_range(START, periods=rows, freq=pd.Timedelta(seconds=self.period_s)))
        return table
