"""An outdoor ONAF power transformer, by the top-oil equation of IEC 60076-7, with sun and wind besides."""

import numpy as np
import pandas as pd

from edgethermo.simulation.surroundings import HOUR, Series, Surroundings

RATED_CURRENT = 1000.0
"""A."""
RATED_RISE = 52.0
"""K of top oil over ambient at the rated current."""
LOSS_RATIO = 6.0
OIL_EXPONENT = 0.8
OIL_TIME_CONSTANT_S = 0.5 * 150 * 60
"""k11 times the oil's time constant."""


def steady_rise(load: Series) -> Series:
    """Top oil over ambient in K, for load over rated load."""
    return RATED_RISE * ((1 + LOSS_RATIO * load**2) / (1 + LOSS_RATIO)) ** OIL_EXPONENT


def history(
    days: float = 365,
    seed: int = 0,
    fault_from_day: float | None = None,
    *,
    period_s: float = HOUR,
    dropouts: bool = True,
) -> pd.DataFrame:
    """`time`, `load` (A), `ambient` and `top_oil` (°C).

    From `fault_from_day` the rise is 25 % higher. Load, weather and noise are the same with it or without.
    """
    site = Surroundings(days, period_s, seed)
    ambient = site.weather()
    load = site.demand(ambient)
    # No sensor sees these two, so no model can be perfect.
    wind = 1 + 0.015 * site.wander(6 * HOUR)
    sun = 1.2 * np.maximum(site.daily(13), 0) * (1 + 0.4 * site.seasonal())
    rise = steady_rise(load) * wind * site.rise_factor(fault_from_day)
    top_oil = site.lagged(ambient + sun + rise, OIL_TIME_CONSTANT_S)
    channels = {"load": (RATED_CURRENT * load, 3.0), "ambient": (ambient, 0.15), "top_oil": (top_oil, 0.2)}
    return site.logged(channels, dropouts)
