"""Fits the thermal networks of a screened history, and joins them to the sensor checks."""

import math
from collections.abc import Mapping, Sequence

from threadpoolctl import threadpool_limits

from edgethermo.monitor.screening import Screening
from edgethermo.progress import note
from edgethermo.thermal.estimator import Estimator
from edgethermo.thermal.evidence import Evidence
from edgethermo.thermal.fit import Fitted, fit_network
from edgethermo_export.signals import Signal, channel, equal, where

# Each pair of columns may touch, so the search grows with the square of their number.
MOST_COUPLED = 6
# In degrees. A start this far beyond all of training is a logger's code, and no temperature.
STRANGE_START = 60.0


def fit_networks(screening: Screening) -> dict[str, Estimator]:
    """By predicted column. There are none without a load or an estimate, or without a history in time."""
    history, asked = screening.history, screening.options.asked
    columns = [name for name in history.with_role("predicted") if screening.train_rows and history.timing]
    if not (columns and (screening.load or asked.virtual)):
        return {}
    note("Fitting the thermal network.")
    groups: dict[str | None, list[str]] = {}
    is_coupled = len(columns) <= MOST_COUPLED and not screening.options.thermal.is_standard
    for name in columns:
        groups.setdefault(history.unit(name) if is_coupled else name, []).append(name)
    networks: dict[str, Estimator] = {}
    for group in groups.values():
        if fitted := fit_columns(screening, group):
            networks |= dict.fromkeys(group, running(screening, fitted))
    return networks


def fit_columns(screening: Screening, columns: Sequence[str]) -> Fitted | None:
    history, options = screening.history, screening.options
    inputs = {name: screening.signals[name] for name in screening.estimate_inputs if name not in columns}
    if not inputs:
        return None
    readings = history.trace_each(inputs)
    evidence = Evidence.of(
        screening.trusted, screening.train_rows, readings, columns[0], options.thermal.rated_load
    )
    # One thread gives the same network on any number of cores.
    with threadpool_limits(1):
        on_bench = options.asked.sensorless or bool(history.runs)
        return fit_network(evidence, columns, options.thermal, options.asked.virtual, on_bench)


def running(screening: Screening, fitted: Fitted) -> Estimator:
    measured: Mapping[str, Signal] = {name: _measured(screening, name) for name in fitted.network.columns}
    return Estimator(fitted, screening.readings, measured, screening.trusted)


def _measured(screening: Screening, column: str) -> Signal:
    sensors = screening.sensors
    if column in sensors.names:
        return sensors.pick(where(sensors.sound & sensors.fresh, sensors.raw, math.nan), [column])[0]
    limits, raw = screening.training_sensors.limits[column], channel(column)
    is_near = (raw > limits.usual_low - STRANGE_START) & (raw < limits.usual_high + STRANGE_START)
    # Firmware that knows no start may well leave its input at zero.
    return where(is_near & ~equal(raw, 0), raw, math.nan)
