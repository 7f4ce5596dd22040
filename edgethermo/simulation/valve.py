"""The water cooling of an HVDC converter valve: losses heat the coolant, and an air cooler takes the heat."""

from typing import Literal

import numpy as np
import pandas as pd

from edgethermo.simulation.surroundings import HOUR, Series, Surroundings

Stress = Literal["high-load", "low-temperature", "disturbances"]

STRESSED_SHARE = 0.15
"""A stress case fills the end of the history, which is the test part of the default split."""
HIGH_LOAD, LOW_TEMPERATURE = 400.0, 10.0
WATER = 4.18
"""kJ/(L·K)."""
COOLER = 7.0
"""kW/K between the returning coolant and the air, at 2.5 L/s."""


def history(
    days: float = 182,
    seed: int = 0,
    fault_from_day: float | None = None,
    *,
    period_s: float = 600,
    dropouts: bool = True,
    stress: Stress | None = None,
) -> pd.DataFrame:
    """`time`, `voltage` (V), `current` (A), `flow` (L/s), `ambient`, `inlet`, `outlet` (°C), `cooling` (kW).

    From `fault_from_day` the cooler needs 25 % more rise for the same heat. Until a stress case begins, the
    rows are the same with it or without.
    """
    site = Surroundings(days, period_s, seed)
    voltage = 500 + 48 * np.tanh(0.3 * site.daily(3) + 0.4 * site.wander(8 * HOUR))
    current = 300 + 48 * np.tanh(
        0.6 * site.daily(16) + 0.4 * site.wander(12 * HOUR) + 0.15 * site.wander(HOUR)
    )
    ambient = 27.5 + 7.2 * np.tanh(0.5 * site.daily(15) + 0.5 * site.wander(72 * HOUR))
    pump = 0.3 * site.wander(4 * HOUR)
    jolts = _jolts(site)

    stressed = site.day >= (1 - STRESSED_SHARE) * days
    onset = site.lagged(stressed.astype(float), 2 * HOUR)
    match stress:
        case "high-load":
            current += onset * (HIGH_LOAD + 0.1 * (current - 300) - current)
        case "low-temperature":
            ambient += onset * (LOW_TEMPERATURE + 0.1 * (ambient - 27.5) - ambient)
        case "disturbances":
            current += 35 * stressed * jolts[0]
            voltage += 25 * stressed * jolts[1]
            pump += stressed * jolts[2]

    # Fixed losses in the damping circuits, then conduction and switching losses.
    losses = 35 + 45 * (current / 300) ** 2 + 44 * (current / 300) * (voltage / 500)
    flow = 2.5 + 0.48 * np.tanh((site.lagged(losses, HOUR / 2) - 125) / 30 + pump)
    cooler = COOLER * (flow / 2.5) ** 0.4 / site.rise_factor(fault_from_day)
    outlet = site.lagged(ambient + site.lagged(losses, HOUR / 6) / cooler, HOUR / 2)
    cooling = cooler * (outlet - ambient)
    channels = {
        "voltage": (voltage, 1.0),
        "current": (current, 1.0),
        "flow": (flow, 0.01),
        "ambient": (ambient, 0.1),
        "inlet": (outlet - cooling / (WATER * flow), 0.1),
        "outlet": (outlet, 0.1),
        "cooling": (cooling, 0.6),
    }
    return site.logged(channels, dropouts)


def _jolts(site: Surroundings) -> list[Series]:
    """Three series that are 0 but for steps of ±1 at random times, about a tenth of the time in all."""
    return [np.sign(w) * (np.abs(w) > 1.65) for w in (site.wander(3 * HOUR) for _ in range(3))]
