"""Simulated transformers whose equations and constants are not the model's."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from edgethermo.simulation.surroundings import HOUR, Surroundings


class Plant(NamedTuple):
    """Oil that is heated by its losses, and cooled by a power of its rise."""

    period_s: int
    rated_rise: float
    loss_ratio: float
    cooling_exponent: float
    oil_hours: float
    copper: float = 0.0
    """How much the load loss grows for each kelvin of oil temperature."""
    tank_share: float = 0.0
    """The part of the rise that follows slowly, with the steel."""
    pocket_minutes: float = 0.0
    noise: float = 0.2

    def history(self, days: float, seed: int = 0) -> pd.DataFrame:
        site = Surroundings(days, self.period_s, seed)
        ambient = site.weather()
        frame = site.logged({"load": (1000 * site.demand(ambient), 3), "ambient": (ambient, 0.15)}, False)
        return self.heated(frame, seed)

    def heated(self, frame: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
        """With the `oil` that its load and ambient cause."""
        steps = max(self.period_s // 300, 1)
        hours = self.period_s / HOUR / steps
        lag = -math.expm1(-60 * hours / self.pocket_minutes) if self.pocket_minutes else 1
        oil = tank = reading = frame.ambient.iloc[0] + self.rated_rise / 2
        readings = []
        for load, ambient in zip(frame.load / 1000, frame.ambient, strict=True):
            for _ in range(steps):
                losses = (1 + self.loss_ratio * load**2 * (1 + self.copper * (oil - 70))) / (
                    1 + self.loss_ratio
                )
                cooling = (max(oil - ambient, 0) / self.rated_rise) ** self.cooling_exponent
                oil += hours / self.oil_hours * self.rated_rise * (losses - cooling)
                tank += hours / (4 * self.oil_hours) * (oil - tank)
                reading += lag * (oil + self.tank_share * (tank - oil) - reading)
            readings.append(reading)
        return frame.assign(oil=readings + np.random.default_rng(seed).normal(0, self.noise, len(frame)))

    def overloaded(self, frame: pd.DataFrame, onset: int, load: float, hours: float = 15) -> pd.DataFrame:
        """The last weeks before the row `onset`, and then this load, which wavers a little."""
        day, length = round(24 * HOUR / self.period_s), round(hours * HOUR / self.period_s)
        part = frame[max(onset - 25 * day, 0) : onset + length].copy()
        part.iloc[-length:, part.columns.get_loc("load")] = load + np.random.default_rng(onset).normal(
            0, 5, length
        )
        return self.heated(part, onset).reset_index(drop=True)


PLANTS = {
    "natural cooling, 15 min": Plant(900, 48, 5, 1.25, 3.5, pocket_minutes=12),
    "forced oil, hourly": Plant(3600, 45, 9, 1.0, 1.5, copper=0.002, noise=0.3),
    "heavy tank, 30 min": Plant(1800, 55, 4, 1.15, 2.5, tank_share=0.3, noise=0.3),
    "copper and a slow pocket, 10 min": Plant(600, 40, 7, 1.1, 3, copper=0.003, pocket_minutes=25, noise=0.4),
}
