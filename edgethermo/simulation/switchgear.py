"""An indoor switchgear cabinet: a contact and the cabinet's air each lag behind a power of the load."""

import numpy as np
import pandas as pd

from edgethermo.simulation.surroundings import HOUR, Surroundings

RATED_CURRENT = 3150.0
"""A."""
CONTACT_RISE, CABINET_RISE = 60.0, 18.0
"""K over the room at the rated current."""
EXPONENT = 1.8


def history(
    days: float = 365,
    seed: int = 0,
    fault_from_day: float | None = None,
    *,
    period_s: float = HOUR,
    dropouts: bool = True,
) -> pd.DataFrame:
    """`time`, `current` (A), `ambient` (°C), `humidity` (%), `cabinet` and `contact` (°C).

    From `fault_from_day` the contact's rise is 25 % higher, as with a loose joint.
    """
    site = Surroundings(days, period_s, seed)
    outdoors = site.weather()
    room = 8 + 0.8 * site.lagged(outdoors, 8 * HOUR)
    humidity = np.clip(55 - 2.5 * (room - site.lagged(room, 72 * HOUR)) + 8 * site.wander(48 * HOUR), 15, 95)
    # A plant's base load: steadier than a feeder's, with large drives that start and stop.
    drives = 0.08 * (site.wander(10 * HOUR) > 0.5)
    load = 0.55 + 0.3 * site.demand(outdoors) + drives
    heat = load**EXPONENT * (1 + 0.015 * site.wander(6 * HOUR))
    cabinet = site.lagged(room + CABINET_RISE * heat, 2 * HOUR)
    contact = site.lagged(room + CONTACT_RISE * heat * site.rise_factor(fault_from_day), HOUR)
    channels = {
        "current": (RATED_CURRENT * load, 8.0),
        "ambient": (room, 0.1),
        "humidity": (humidity, 0.8),
        "cabinet": (cabinet, 0.15),
        "contact": (contact, 0.2),
    }
    return site.logged(channels, dropouts)
