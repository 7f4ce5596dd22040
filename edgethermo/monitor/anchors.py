"""For each predicted column, simple models that hold where a learnt one cannot be trusted.

They take over outside the range of training, answer while the learnt model cannot, and watch the thermometer.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from edgethermo import physics
from edgethermo.models.learners.heat_balance import Doubles, Fitting, HeatBalance, Wiring, latest
from edgethermo.monitor.screening import Screening
from edgethermo_export.signals import Signal, concat, number, total

MIN_ROWS = 30
# The heat balance holds further out than a regression does, so it is chosen unless it errs this much more.
PREFERENCE = 1.5
# A regression leaves out the inputs that together gain it less than this share of its error.
MINOR = 0.05
RIDGE, REGRESSED_ROWS = 0.003, 20_000


class Heat(NamedTuple):
    """A heat balance that runs beside the asset, from its drive alone."""

    balance: HeatBalance
    wiring: Wiring
    inner: Signal
    estimate: Signal
    highest_load: float

    @staticmethod
    def of(balance: HeatBalance, wiring: Wiring, screening: Screening, highest_load: float) -> "Heat":
        inner, estimate = balance.follow(wiring.drive(screening.signals), screening.history.period_s)
        return Heat(balance, wiring, inner, estimate, highest_load)

    def to_json(self) -> dict[str, Any]:
        return {**self.balance._asdict(), "wiring": self.wiring._asdict(), "highest_load": self.highest_load}


class Estimate(NamedTuple):
    signal: Signal
    values: Doubles
    """At each row of training and validation."""
    inputs: Sequence[str]
    memory: int


class Anchor(NamedTuple):
    heat: Heat | None = None
    """With a load."""
    estimate: Estimate | None = None
    """The heat balance, or for a column that a model estimates, a regression if that does clearly better."""
    plainest: Estimate | None = None
    """The heat balance if there is one, and otherwise the regression."""


def fit_anchors(screening: Screening, inputs: Mapping[str, Sequence[str]]) -> dict[str, Anchor]:
    """`inputs` has each predicted column, with the channels that a model estimates it from, if any."""
    history = screening.history
    if not (screening.train_rows and history.timing and (screening.load or any(inputs.values()))):
        return dict.fromkeys(inputs, Anchor())
    readings, anchors = history.trace_each(screening.signals), {}
    for column, names in inputs.items():
        truth = screening.trusted.column(column).astype(float)
        heat, estimate = _heat(screening, column, readings, truth) if screening.load else (None, None)
        plainest = estimate
        if names and (line := _regression(screening, names, readings, truth)):
            errors = [np.abs(own.values - truth)[screening.train_rows :] for own in (estimate or line, line)]
            both = np.isfinite(errors).all(axis=0)
            if not estimate or errors[0][both].sum() > PREFERENCE * errors[1][both].sum():
                estimate = line
        anchors[column] = Anchor(heat, estimate, plainest or estimate)
    return anchors


def _heat(
    screening: Screening, column: str, readings: Mapping[str, Doubles], truth: Doubles
) -> tuple[Heat, Estimate] | tuple[None, None]:
    training, period_s = screening.trusted[: screening.train_rows], screening.history.period_s
    wiring, given = Wiring.of(training, column), screening.options.thermal
    drive = wiring.drive(readings)
    trusted = np.isfinite([screening.trusted.column(name) for name in wiring.load]).all(axis=0)
    known = np.flatnonzero(drive.known() & np.isfinite(truth))
    if len(known) < MIN_ROWS or not (loads := np.where(trusted, drive.load, 0))[: len(training)].any():
        return None, None
    rows, span = latest(known, MIN_ROWS)
    fitting = Fitting.of(given.form or "top-oil", drive, (truth - drive.ambient)[rows], period_s)
    fixed = given.model_dump(exclude_none=True) | ({} if given.exponent is None else {"self_heating": 0})

    def missed(balance: HeatBalance) -> Doubles:
        said = balance.follow(drive.rows(span), period_s, truth[span])[1]
        return np.asarray(said[rows - rows[0]] - truth[rows])

    balance = fitting.fixing(**fixed).solve(missed, np.geomspace(0.1, 1, len(rows), dtype=np.float32))
    # Two lags in a row read the same in either order, and the longer one is the asset's.
    if (lag := balance.sensor_lag_minutes) > balance.time_constant_minutes:
        balance = balance._replace(
            time_constant_minutes=lag, sensor_lag_minutes=balance.time_constant_minutes
        )
    # Most models are refitted on the validation rows, but not all of them.
    highest = min(loads.max(), 1.08 * loads[: len(training)].max())
    heat = Heat.of(balance, wiring, screening, float(highest))
    values = balance.follow(drive, period_s)[1]
    return heat, Estimate(heat.estimate, values, wiring.channels, balance.memory(period_s))


def _regression(
    screening: Screening, names: Sequence[str], readings: Mapping[str, Doubles], truth: Doubles
) -> Estimate | None:
    """Ridge on the inputs that matter, with their squares and their running means."""
    period_s, limits = screening.history.period_s, screening.sensors.limits
    hour = min(max(3600 / period_s, 1), 60, screening.train_rows / 60) * period_s / 60
    lags = (hour, 4 * hour)
    # Losses grow with the square of a current, and with no load named, any input may be one.
    squared = screening.load or [name for name in names if limits[name].rests]

    def features(name: str, reading: physics.Series) -> list[physics.Series]:
        causes = [reading, reading * reading] if name in squared else [reading]
        return causes + [physics.relax(cause, lag, period_s) for cause in causes for lag in lags]

    blocks = {name: np.column_stack(features(name, readings[name])) for name in names}
    rows = np.flatnonzero(np.isfinite(sum(readings[name] for name in names) + truth)[: screening.train_rows])
    if len(rows) < MIN_ROWS:
        return None
    rows = rows[:: len(rows) // REGRESSED_ROWS + 1]
    owners = np.array([name for name, block in blocks.items() for _ in block.T])
    table = np.column_stack([block[rows] for block in blocks.values()])
    centre, scale = table.mean(axis=0), np.where(np.ptp(table, axis=0) > 0, table.std(axis=0), math.inf)
    design, wanted = (table - centre) / scale, truth[rows] - truth[rows].mean()
    gram, moments = design.T @ design + RIDGE * len(rows) * np.eye(len(owners)), design.T @ wanted

    def solved(kept: Sequence[str]) -> tuple[Doubles, float]:
        own = np.isin(owners, kept)
        weights = np.linalg.solve(gram[np.ix_(own, own)], moments[own])
        return weights / scale[own], math.sqrt(max(wanted @ wanted - weights @ moments[own], 0))

    kept, allowed = list(names), (1 + MINOR) * solved(names)[1]
    while len(kept) > 1 and (spare := [n for n in kept if n not in (*screening.load, screening.ambient)]):
        fewer = min(([n for n in kept if n != name] for name in spare), key=lambda each: solved(each)[1])
        if solved(fewer)[1] > allowed:
            break
        kept = fewer
    weights, centre, mean = solved(kept)[0], centre[np.isin(owners, kept)], float(truth[rows].mean())
    signal = concat([each for name in kept for each in features(name, screening.signals[name])])
    values = (np.column_stack([blocks[name] for name in kept]) - centre) @ weights + mean
    return Estimate(
        total((signal - centre) * weights) + number(mean), values, kept, math.ceil(120 * lags[-1] / period_s)
    )
