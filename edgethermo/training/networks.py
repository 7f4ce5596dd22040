"""Fits the thermal networks of a screened history, and joins them to the sensor checks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from threadpoolctl import threadpool_limits

from edgethermo.monitor.screening import Screening
from edgethermo.progress import note
from edgethermo.thermal.estimator import Estimator
from edgethermo.thermal.evidence import Evidence
from edgethermo.thermal.fit import Fitted, fit_like, fit_network
from edgethermo.thermal.network import Network
from edgethermo.training.agreement import require_agreement
from edgethermo.training.suspects import suspect_stretches
from edgethermo_export.signals import Signal, channel, equal, parameter, where
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.stepping.clock import Clock

# Each pair of columns may touch, so the search grows with the square of their number.
MOST_COUPLED = 6
# In degrees. A start this far beyond all of training is a logger's code, and no temperature.
STRANGE_START = 60.0


def with_networks(screening: Screening) -> tuple[Screening, dict[str, Estimator]]:
    """The networks, and the screening without the stretches that they show to be faults."""
    networks, plate = fit_networks(screening), screening.options.nameplate
    if (cleaned := _without_suspects(screening, networks)) is not screening:
        screening, networks = cleaned, fit_networks(cleaned)
    if plate:
        oil = screening.top_oil
        fitted = networks[oil].fitted if oil in networks else fit_columns(screening, [oil]) if oil else None
        require_agreement(plate, screening.trusted, oil, fitted.network if fitted else None)
    return screening, networks


def _without_suspects(screening: Screening, networks: Mapping[str, Estimator]) -> Screening:
    trusted, rows = screening.trusted, screening.train_rows
    for column, network in networks.items():
        assert trusted.timing
        for stretch, degrees in suspect_stretches(trusted, column, network.fitted.values[column]):
            samples = screening.trusted.samples.copy()
            samples[stretch] = np.nan
            first, last = trusted.times[stretch][[0, -1]].tolist()
            start, end = (Clock(trusted.timing).stamp(time)[:10] for time in (first, last))
            side = "hot" if degrees > 0 else "cool"
            found = f"From {start} to {end}, {column} ran {abs(degrees):.3g} degrees {side}"
            left, had = (
                np.isfinite(own[rows:, trusted.names.index(column)]).sum()
                for own in (samples, trusted.samples)
            )
            if left < had / 3:
                remark = (
                    f"{found}. That is most of validation, so it was kept. If it was a fault, exclude it."
                )
            else:
                remark = f"{found}, so training set those days aside."
                excluded = (*screening.excluded, (first, last + trusted.period_s))
                screening = replace(screening, trusted=replace(trusted, samples=samples), excluded=excluded)
            screening = replace(screening, remarks=(*screening.remarks, remark))
    return screening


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
    inputs = [name for name in screening.estimate_inputs if name not in columns]
    if not inputs:
        return None
    bridged = dict(
        zip(screening.sensors.names, history.trace(screening.sensors.screened)[:, 1].T, strict=True)
    )
    readings = {name: bridged[name].astype(float) for name in inputs}
    on_bench = options.asked.sensorless or bool(history.runs)
    evidence = partial(
        Evidence.of, screening.trusted, screening.train_rows, readings, columns[0], options.thermal.rated_load
    )
    search = cache(lambda: fit_network(evidence(), columns, options.thermal, options.asked.virtual, on_bench))
    # One thread gives the same network on any number of cores.
    with threadpool_limits(1):
        chosen = options.choices.take(
            f"{columns[0]} network",
            lambda: (found := search()) and (found.network.to_json(), found.constants),
        )
        if not (chosen and options.choices.are_given):
            return chosen and search()
        like = Network.from_json(chosen[0])
        if fitted := fit_like(evidence(like.wiring), like, chosen[1], options.thermal, on_bench):
            return fitted
    raise BadInput(
        f"Too few rows have {columns[0]!r} together with {', '.join(like.channels)}, which the network of "
        "--like reads. Give more history, or leave out --like."
    )


def running(screening: Screening, fitted: Fitted) -> Estimator:
    measured: Mapping[str, Signal] = {name: _measured(screening, name) for name in fitted.network.columns}
    return Estimator(fitted, screening.readings, measured, screening.trusted, screening.options.choices)


def _measured(screening: Screening, column: str) -> Signal:
    sensors = screening.sensors
    if column in sensors.names:
        return sensors.pick(where(sensors.sound & sensors.fresh, sensors.raw, math.nan), [column])[0]
    limits, raw = screening.training_sensors.limits[column], channel(column)
    is_near = (raw > parameter(limits.usual_low - STRANGE_START)) & (
        raw < parameter(limits.usual_high + STRANGE_START)
    )
    # Firmware that knows no start may well leave its input at zero.
    return where(is_near & ~equal(raw, 0), raw, math.nan)
