"""Prediction intervals that adapt on the device, from the errors that have come due.

Each goal keeps two half-widths, for cool hours and for hot ones, and mixes them by how hot its prediction is.
A miss widens them and a hit narrows them, in the ratio that settles at the wanted coverage. A near miss
counts in part, so the state is continuous in its inputs and rounding differences do not grow.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgethermo.monitor.answers import Answers
from edgethermo.task import Goal
from edgethermo_export.program import Floats
from edgethermo_export.signals import Feedback, Signal, clip, concat, fill, isnan, lag, maximum, number, where

# An asset that runs hotter than promised costs more than one that runs cooler, so most misses fall below.
UPPER_OVER_LOWER = 1.25
# A miss counts from nothing at 1 - RAMP / 2 half-widths to a whole at 1 + RAMP / 2.
RAMP = 0.3
SEASON_S = 14 * 86400


@dataclass(frozen=True)
class Widths:
    """Where the intervals start. Each field has one element per goal."""

    cool: Floats
    hot: Floats
    fallback: Floats
    """How many times wider the interval of a fallback is."""
    level: Floats
    spread: Floats
    """The mean of recent readings, and their mean distance from it."""


def calibrate(
    model: Floats, fallback: Floats, truth: Floats, readings: Floats, coverage: float, period_s: float
) -> Widths:
    """From `[validation rows, goals]` of each answer, what came true, and the readings at those rows."""
    each = [
        _calibrate_goal(*columns, coverage, _season_ticks(period_s))
        for columns in zip(model.T, fallback.T, truth.T, readings.T, strict=True)
    ]
    return Widths(*np.array(each, np.float32).T)


def bounds(answers: Answers, start: Widths, coverage: float, period_s: float) -> tuple[Signal, Signal]:
    """The low and the high end of each goal's interval."""
    value, measured = answers.value, answers.measured
    level, spread = Feedback(start.level), Feedback(start.spread)
    heat = clip((value - level) / (2 * spread), 0, 1)
    departure = measured - level
    pace = 1 / _season_ticks(period_s)
    level.feed(fill(level + pace * departure, level))
    spread.feed(fill(maximum(spread + pace * (abs(departure) - spread), start.spread / 10), spread))

    cool, hot = Feedback(start.cool), Feedback(start.hot)
    width = (cool + heat * (hot - cool)) * where(answers.degraded, start.fallback, 1)
    if answers.standing_in is not None:
        width = where(answers.standing_in, width + fill(width[answers.estimate_of], 0), width)

    due_value, due_width, due_heat = _come_due(answers.goals, [value, width, heat])
    error = measured - due_value
    excess = maximum(error * (1 / UPPER_OVER_LOWER), -error) / due_width
    miss = clip(excess * (1 / RAMP) + (0.5 - 1 / RAMP), 0, 1)
    step = _rates(answers.goals, period_s) * (miss - (1 - coverage))
    unknown = isnan(step)
    narrowest = start.cool / 10
    cooled = cool.feed(where(unknown, cool, maximum(cool + cool * step * (1 - due_heat), narrowest)))
    hot.feed(where(unknown, hot, maximum(hot + hot * step * due_heat, cooled)))
    return value - width, value + UPPER_OVER_LOWER * width


def _come_due(goals: Sequence[Goal], issued: Sequence[Signal]) -> list[Signal]:
    """What each goal issued one horizon ago, about this tick."""
    if not any(goal.ticks for goal in goals):
        return list(issued)
    due = concat([lag(concat([vector[i] for vector in issued]), goal.ticks) for i, goal in enumerate(goals)])
    return [number(due[part :: len(issued)]) for part in range(len(issued))]


def _rates(goals: Sequence[Goal], period_s: float) -> Floats:
    """News of a miss comes a horizon late, and a faster rate than this would overshoot."""
    return np.array([min(0.08, 0.5 / max(goal.ticks, 1)) for goal in goals], np.float32)


def _season_ticks(period_s: float) -> float:
    return min(max(SEASON_S / period_s, 100), 2000)


def _calibrate_goal(
    model: Floats, fallback: Floats, truth: Floats, readings: Floats, coverage: float, season: float
) -> tuple[float, ...]:
    known = readings[np.isfinite(readings)].astype(float)
    recent = known[-int(season) :] if len(known) else np.zeros(1)
    level = float(recent.mean())
    resolution = max(1e-3, 1e-4 * abs(level))
    spread = max(float(np.abs(recent - level).mean()), 10 * resolution)

    def half_width(answer: Floats, rows: slice | np.ndarray = slice(None)) -> float:
        error = (truth - answer)[rows]
        error = error[np.isfinite(error)]
        if not len(error):
            return math.nan
        excess = np.maximum(error / UPPER_OVER_LOWER, -error)
        # A coarse sensor makes most errors zero, and an interval of no width could never grow.
        return float(max(np.quantile(excess, coverage), excess.mean(), resolution))

    answer = np.where(np.isnan(model), fallback, model)
    cool = float(np.nan_to_num(half_width(answer), nan=2 * spread))
    hot = np.fmax(half_width(answer, answer > np.quantile(known, 0.75) if len(known) else slice(0)), cool)
    return cool, float(hot), float(np.fmax(half_width(fallback) / cool, 1)), level, spread
