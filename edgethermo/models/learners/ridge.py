"""A linear correction to another candidate, fitted for the least absolute error with a ridge penalty."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import groupby
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from edgethermo.config import section
from edgethermo.models.learners.candidates import (
    OLDEST_WEIGHTS,
    Candidate,
    Predict,
    Predictor,
    Problem,
    combined,
    importance,
    standard_error,
    summed,
)
from edgethermo.models.learners.features import TERM_BYTES, Kind, Matrix, Rows
from edgethermo.regression import Plane, Ridge
from edgethermo_export.program import Floats
from edgethermo_export.signals import parameter

# A weaker penalty allows large weights that cancel, and float32 would then round them apart on each target.
PENALTIES = (1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
FOLD_REWEIGHTINGS, FINAL_REWEIGHTINGS = 2, 4
# A gain of this share of the error counts, however few rows show it.
PLAIN_GAIN = 0.1


class LinearOptions(BaseModel, frozen=True):
    penalty: float | None = Field(None, ge=PENALTIES[0], le=1000)


def linear(problem: Problem, base: Candidate) -> Candidate:
    return chosen_line(problem, best_lines(problem, base))


def best_lines(problem: Problem, base: Candidate) -> list[Candidate]:
    """For each set of features, the leanest first, with the penalty that did best on the folds."""
    given = section(problem.task.config, "linear", LinearOptions).penalty
    penalties = (given,) if given else PENALTIES
    return [problem.best(linear_on(problem, base, kinds, penalties)) for kinds in problem.features.sets]


def chosen_line(problem: Problem, each: Sequence[Candidate]) -> Candidate:
    """A forecast reads levels only for a clear gain, as a lucky one misleads it in other seasons.

    Trees are not held to this, since they can find a fan's threshold in a level that tells a line little.
    """
    lean, best = each[0], problem.best(each)
    gains = problem.behind(lean, best)
    is_clear = gains.mean() > min(2 * standard_error(gains), PLAIN_GAIN * problem.error(lean))
    return best if is_clear or not problem.goal.ticks else lean


def allow_for_drift(problem: Problem) -> None:
    """Makes old rows count for as little as serves a line best. Assets, sensors and rooms all drift."""
    errors = {}
    for rank, weight in enumerate(OLDEST_WEIGHTS):
        problem.oldest_weight = weight
        # Forgetting wastes rows, so each step of it has to earn half a per cent.
        errors[weight] = rough_error(problem, problem.features.sets[-1]) * 1.005**rank
    problem.oldest_weight = min(errors, key=errors.__getitem__)


def rough_error(problem: Problem, kinds: Kind) -> float:
    """Of one linear model with nothing tuned, as a quick gauge."""
    if (key := (kinds, problem.oldest_weight)) not in problem.rough_errors:
        problem.rough_errors[key] = problem.error(linear_on(problem, problem.floor, kinds, [0.01])[0])
    return problem.rough_errors[key]


def linear_on(problem: Problem, base: Candidate, kinds: Kind, penalties: Sequence[float]) -> list[Candidate]:
    name = "linear" if base is problem.floor else f"{base.name} + linear"
    recipes = {penalty: ["linear", base.recipe, kinds.value, penalty] for penalty in penalties}
    return lines(problem, base, kinds & ~Kind.DATE, recipes, name)


def lines(
    problem: Problem, base: Candidate, kinds: Kind, recipes: Mapping[float, Sequence[Any]], name: str
) -> list[Candidate]:
    """A candidate for each penalty among the keys of `recipes`."""
    matrix, folds, checked = problem.features.matrix(problem.goal, kinds), [], list[list[Any]]()
    for fold, start, said in zip(problem.folds, base.folds, base.checked, strict=True):
        planes = _planes(problem, start, matrix, fold.fit, [*recipes], FOLD_REWEIGHTINGS)
        values = matrix.at(fold.check)
        folds.append([summed(start, partial(_predict, plane, matrix)) for plane in planes])
        checked.append([said + plane.predict(values) for plane in planes])
    return [
        Candidate(
            name,
            recipe,
            base.size + TERM_BYTES * len(matrix.names),
            [own[at] for own in folds],
            [own[at] for own in checked],
            cache(partial(_refit, problem, base, matrix, penalty)),
            base.features.union(matrix.columns.tolist()),
        )
        for at, (penalty, recipe) in enumerate(recipes.items())
    ]


def _predict(plane: Plane, matrix: Matrix, rows: Rows) -> Floats:
    return plane.predict(matrix.at(rows)).astype(np.float32)


def _refit(problem: Problem, base: Candidate, matrix: Matrix, penalty: float) -> Predictor:
    start, rows = base.refit(), problem.folds[-1].fit
    (plane,) = _planes(problem, start.predict, matrix, problem.rows, [penalty], FINAL_REWEIGHTINGS)
    signal = matrix.bounded @ parameter(plane.weights) + parameter(plane.predict(0 * plane.centre))
    predict, spreads = partial(_predict, plane, matrix), matrix.at(rows).std(axis=0, dtype=float)
    weights = importance(matrix.names, np.abs(plane.weights) * spreads, predict(rows))
    return combined(start, Predictor(signal, predict, matrix.memory, weights, {"ridge_penalty": penalty}))


def _planes(
    problem: Problem, start: Predict, matrix: Matrix, rows: Rows, penalties: Sequence[float], rounds: int
) -> list[Plane]:
    """By least squares, again and again, each time with less weight on the rows that were missed by most."""
    rows, truth = problem.left_by(start, rows)
    ridge, recency, planes = Ridge(matrix.at(rows)), problem.recency(rows), []
    for weighing, own in groupby(penalties, _weighing_penalty):
        trust = recency
        for _ in range(rounds):
            missed = np.abs(truth - ridge.fitted(ridge.fit(truth, weighing, trust)))
            trust = recency / np.maximum(missed, 0.2 * missed.mean() + 1e-12)
        planes += ridge.fit_each(truth, [*own], trust)
    return planes


def _weighing_penalty(penalty: float) -> float:
    """That of the fit whose misses weigh the rows. Neighbours share it, which spares most of the work.

    It sways how far a penalty shrinks a line, so the folds and the final fit must use the same.
    """
    return PENALTIES[0] if penalty < 0.01 else 0.03
