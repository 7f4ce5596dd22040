"""Compares temperatures that should move together, allowing for their own currents and usual offsets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from edgethermo.filters import smoothed
from edgethermo.monitor.alarms import Cause, Condition, delays
from edgethermo.monitor.screening import Screening
from edgethermo.monitor.status import unsettled
from edgethermo.regression import Ridge
from edgethermo_export.signals import Signal, concat, fill, isnan, largest, parameter, setting, total, where
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Durable

MIN_ROWS, RIDGE = 30, 1e-3
# In kelvins.
SMALLEST_LEVEL = 3.0
# In paces.
DELAY, CLEAR_DELAY = 2, 3
# Of the history, this share may be in a spell that raises the alarm.
TOLERATED_SHARE = 0.0005


def phase_conditions(screening: Screening) -> list[Condition]:
    """One for each phase: it stands further from the others than its current and their heat explain."""
    sensors, names, pace = screening.sensors, screening.phases, screening.pace
    others = len(screening.phases) - 1
    temperatures = sensors.pick(where(sensors.sound, sensors.bridged, np.nan), names)
    mean = total(temperatures) / len(names)
    apart = (temperatures - mean) * (len(names) / others)
    causes = [mean, mean * mean, *([screening.signals[screening.ambient]] if screening.ambient else [])]
    if screening.load:
        currents = sensors.pick(sensors.bridged, screening.load)
        causes += [smoothed(currents * currents, lag * pace) for lag in (0.25, 1, 3)]
    features = concat(causes)

    traced = screening.history.trace(concat([apart, features])).astype(float)
    traced[np.isnan([screening.trusted.column(name) for name in names]).any(axis=0)] = np.nan
    wanted, given = traced[:, : len(names)], traced[:, len(names) :]
    rows = np.isfinite(traced).all(axis=1)
    if rows.sum() < MIN_ROWS:
        raise BadInput("Too few rows have every --phase column together with the load. Give more history.")
    plane = Ridge(given[rows]).fit(wanted[rows], RIDGE)
    centre, weights, offset = map(parameter, plane)
    excess = smoothed(apart - offset - total((features - centre)[:, None] * weights), 0.75 * pace)
    errors = pd.DataFrame(np.abs(screening.history.trace(excess))[rows])
    lasting = errors.rolling(DELAY * pace + 1).min().fillna(0).to_numpy()
    least = SMALLEST_LEVEL * screening.history.kelvin(names[0])
    learnt = round(max(least, float(np.quantile(lasting, 1 - TOLERATED_SHARE))), 2)
    configured = screening.options.alarms.phase_level
    level = setting("phase_level", learnt if configured is None else configured, "How far a phase may stray")

    excess = where(unsettled(sensors, sensors.stale, [screening.load], [pace]), np.nan, excess)
    # A hot phase makes the others look cool, so only the furthest is blamed, and of two the hotter.
    blame = fill(abs(excess) + 0.01 * excess, 0)
    raises, clears = (abs(excess) > level) & (blame >= largest(blame)), abs(excess) <= 0.7 * level
    waits = delays(screening, "phase", DELAY, CLEAR_DELAY)
    return [
        Condition(
            "phase",
            Durable("alarm_phase", name),
            raises[at],
            clears[at],
            ~isnan(excess[at]),
            waits,
            _cause(name, excess[at], level),
        )
        for at, name in enumerate(names)
    ]


def _cause(name: str, excess: Signal, level: Signal) -> Cause:
    labels = [f"{name}: {side} than the other phases" for side in ("hotter", "cooler")]
    return Cause(labels, excess, where(excess < 0, -level, level), where(excess < 0, 1, 0))


def imbalance(screening: Screening) -> dict[str, Any]:
    """Each phase's usual distance above the coolest: over all rows, and in the hottest tenth."""
    names: Sequence[str] = screening.phases
    readings = np.column_stack([screening.trusted.column(name) for name in names]).astype(float)
    readings = readings[np.isfinite(readings).all(axis=1)]
    hottest = readings[readings.mean(axis=1) >= np.quantile(readings.mean(axis=1), 0.9)]
    means = {"mean": readings.mean(axis=0), "hottest": hottest.mean(axis=0)}
    return {
        name: {key: float(own[at] - own.min()) for key, own in means.items()} for at, name in enumerate(names)
    }
