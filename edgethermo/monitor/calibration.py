"""Replays a model over its history, and gives the plain numbers that its intervals start from."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edgethermo.data.durations import DAY_S
from edgethermo.data.history import History
from edgethermo.monitor.screening import Screening
from edgethermo.task import Fit, Goal
from edgethermo_export.program import Floats
from edgethermo_export.signals import Signal, concat
from edgethermo_runtime.errors import BadInput

# An asset that runs hotter than promised costs more than one that runs cooler, so most misses fall below.
UPPER_OVER_LOWER = 1.75
# A prediction is hot against those of the last two weeks.
SEASON_S = 14 * 86400
# Of fewer measurements than this, even the worst is not worse than nine new ones in ten.
MIN_POINTS = 9


class PastAnswers(NamedTuple):
    """Each is `[rows, goals]`, over training and validation."""

    model: Floats
    """Out of sample where the family can tell."""
    stand_in: Floats
    truth: Floats
    is_unseen: NDArray[np.bool_]
    """Where the intervals are calibrated: on validation and, with no sensor to adapt to, on every fold."""
    heating: Floats
    """How far the network says that a forecast's column will move."""


def replay_answers(
    screening: Screening,
    fits: Mapping[Goal, Fit],
    fallback: Signal,
    heating: Sequence[Signal | float],
    doubts: tuple[Signal, Signal],
) -> PastAnswers:
    """`doubts` are how much cooler and how much hotter a start may leave each goal."""
    history, trusted, withheld = screening.history, screening.trusted, screening.withheld
    second = [
        fit.unplanned.predictions[goal] if fit.unplanned else fallback[at]
        for at, (goal, fit) in enumerate(fits.items())
    ]
    learnt = concat([fit.predictions[goal] for goal, fit in fits.items()])
    # Compiling a family's trees again would take longer than fitting them did.
    is_known = not withheld and all(goal in fit.fitted for goal, fit in fits.items())
    traced = concat([np.zeros(len(fits)) if is_known else learnt, *second, *heating, *doubts])
    measured = history.trace(traced)
    model, stand_in, heated, *_ = np.split(measured.copy(), 5, axis=1)
    model = np.column_stack([fit.fitted[goal] for goal, fit in fits.items()]) if is_known else model
    is_unseen = np.broadcast_to(
        (np.arange(len(history)) >= screening.train_rows)[:, None], model.shape
    ).copy()
    for index, (goal, fit) in enumerate(fits.items()):
        for said, source in ((model, fit), (stand_in, fit.unplanned)):
            if source and goal in source.held_out:
                unseen = source.held_out[goal]
                np.copyto(said[:, index], unseen, where=np.isfinite(unseen))
                is_unseen[:, index] |= np.isfinite(unseen) & bool(withheld)
    truth = np.column_stack([trusted.ahead(goal.column, goal.ticks) for goal in fits])
    truth[np.isnan(np.column_stack([trusted.column(goal.column) for goal in fits]))] = np.nan
    if withheld:
        # In the field no reading gives the start, and the interval allows for that apart.
        blind = history.without(withheld).trace(traced)
        unstarted = model + np.split(blind - measured, 5, axis=1)[0]
        cooler, hotter = np.split(blind, 5, axis=1)[3:]
        unstarted += np.clip(truth - unstarted, -cooler, hotter)
        # That allowance also hides the model's own errors, which remain once it is gone.
        model = np.where(np.abs(truth - unstarted) > np.abs(truth - model), unstarted, model)
    return PastAnswers(model, stand_in, truth, is_unseen, heated)


class Calibration(NamedTuple):
    """The state that validation leaves the intervals in. Each field has one element per goal."""

    width: Floats
    """From the prediction to the low end."""
    fallback_factor: Floats
    level: Floats
    spread: Floats
    """The mean of recent predictions, and their mean distance from it."""


def calibrate(
    goals: Sequence[Goal],
    model: Floats,
    fallback: Floats,
    truth: Floats,
    coverage: float,
    period_s: float | None,
) -> Calibration:
    """From `[validation rows, goals]` of the model's answers, the fallback's, and what came true."""
    for goal, errors in zip(goals, (truth - np.fmax(model, fallback)).T, strict=True):
        if np.isnan(errors).all():
            raise BadInput(
                f"No validation row can check {goal.name}, to calibrate its interval. "
                "Give more rows or another --split, or set enabled = false in [intervals]."
            )
    each = [
        _calibrate_goal(*columns, coverage, season_ticks(period_s or 1))
        for columns in zip(model.T, fallback.T, truth.T, strict=True)
    ]
    return Calibration(*np.array(each, np.float32).T)


def widened(start: Calibration, history: History, inputs: Sequence[tuple[str, Sequence[str]]]) -> Calibration:
    """With no sensor in the field, and few runs. `inputs` has each goal's column, and what it follows.

    Rows held out of a run share its conditions, so they flatter the model. Its errors in other runs grow
    with theirs and with the spread of the rise. The factor and the powers come from simulated motors.
    """

    def spread(column: str, others: Sequence[str]) -> float:
        bases = pd.DataFrame({column: 0, **{name: history.column(name) for name in others}})
        return float(bases.rsub(history.column(column), axis=0).std().min())

    # Each day of a long history counts as a run.
    runs = max(len(history.runs), len(history) * history.period_s / DAY_S, 1)
    least = 2.5 * np.sqrt(start.width * [spread(*each) for each in inputs]) / runs**2
    return start._replace(width=np.maximum(start.width, least, dtype=np.float32))


def season_ticks(period_s: float) -> int:
    return int(min(max(SEASON_S / period_s, 100), 2000))


def _calibrate_goal(
    model: Floats, fallback: Floats, truth: Floats, coverage: float, season: int
) -> tuple[float, ...]:
    answer = np.where(np.isnan(model), fallback, model)
    recent = answer[np.isfinite(answer)][-season:]
    level = float(recent.mean(dtype=float))
    resolution = max(1e-3, 1e-4 * abs(level))
    spread = max(float(np.abs(recent - level).mean()), 100 * resolution)

    def width_for(said: Floats) -> float:
        error = (truth - said)[np.isfinite(truth - said)]
        if not len(error):
            return math.nan
        out = np.maximum(error / UPPER_OVER_LOWER, -error)
        # A coarse sensor makes most errors zero, and an interval of no width could never grow.
        return float(max(np.quantile(out, min(coverage * (1 + 1 / len(out)), 1)), out.mean(), resolution))

    width = width_for(answer)
    return width, float(np.fmax(width_for(fallback) / width, 1)), level, spread
