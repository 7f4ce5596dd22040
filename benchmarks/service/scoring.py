"""How an operator judges an alarm: by its call-outs, and by the faults that it catches."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

Alarm = Callable[[pd.DataFrame], pd.Series]
"""From `heat`, `load`, `ambient` and `sun` by time, to whether the alarm is on at each of those times."""

WEEK, FAULT = pd.Timedelta("7D"), pd.Timedelta("30D")
FIRST_FAULT, BETWEEN_FAULTS, LEAST_READINGS = pd.Timedelta("45D"), pd.Timedelta("170D"), 600
YEAR, CREEP = pd.Timedelta("365D"), 0.4


class Service(NamedTuple):
    """One asset's record."""

    years: float
    call_outs: int
    time_on: float
    """In years."""
    three_kelvins: list[bool]
    quarter_more: list[bool]
    """Whether each fault was caught."""
    creep_days: float
    """Until it was caught, or infinity."""


def call_outs(alarm: pd.Series) -> int:
    """Alarms less than a week apart are one."""
    on = alarm.index[alarm.to_numpy() > 0]
    return int(len(on) > 0) + int((on[1:] - on[:-1] >= WEEK).sum())


def years_of(frame: pd.DataFrame) -> float:
    """A year is 365 days that have readings."""
    return frame.heat.dropna().index.normalize().nunique() / 365


def serve(alarm: Alarm, frame: pd.DataFrame) -> Service:
    clean, rise, years = alarm(frame) > 0, (frame.heat - frame.ambient).fillna(0), years_of(frame)

    def first_catch(extra: pd.Series) -> pd.Timestamp | None:
        rows = frame.loc[: extra.index[-1]]
        on = alarm(rows.assign(heat=rows.heat + extra.reindex(rows.index, fill_value=0))) > 0
        caught = (on & ~clean[on.index]).loc[extra.index[0] :]
        return caught.idxmax() if caught.any() else None

    faults = [rise.loc[start : start + FAULT] for start in _onsets(frame)]
    onset = frame.index[0] + FIRST_FAULT
    creeping = rise.loc[onset : onset + YEAR]
    crept = first_catch(creeping * CREEP * ((creeping.index - onset) / YEAR))
    return Service(
        years,
        call_outs(clean),
        years * clean[frame.heat.notna()].mean(),
        [first_catch(0 * own + 3) is not None for own in faults],
        [first_catch(own / 4) is not None for own in faults],
        (crept - onset).days if crept else np.inf,
    )


def _onsets(frame: pd.DataFrame) -> Iterator[pd.Timestamp]:
    for start in pd.date_range(frame.index[0] + FIRST_FAULT, frame.index[-1] - FAULT, freq=BETWEEN_FAULTS):
        if frame.heat.loc[start : start + FAULT].count() > LEAST_READINGS:
            yield start
