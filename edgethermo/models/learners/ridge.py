"""A linear correction to another candidate, fitted for the least absolute error with a ridge penalty."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from pydantic import BaseModel, Field

from edgethermo.config import section
from edgethermo.models.learners.candidates import (
    Candidate,
    Predictor,
    Problem,
    Rows,
    answered,
    corrected,
    importance,
)
from edgethermo.models.learners.features import Kind, Matrix
from edgethermo.regression import Ridge
from edgethermo_export.program import Floats
from edgethermo_export.signals import Signal, clip

# A weaker penalty allows large weights that cancel, and float32 would then round them apart on each target.
PENALTIES = (1e-4, 1e-3, 1e-2, 0.1, 1.0)
REWEIGHTINGS = 5


class LinearOptions(BaseModel, frozen=True):
    penalty: float | None = Field(None, ge=PENALTIES[0], le=1000)


@dataclass(frozen=True)
class Line:
    centre: Floats
    reach: Floats
    """A feature counts up to this far from its centre, so that one wild value cannot carry the answer off."""
    weights: Floats
    offset: float

    def predict(self, values: Floats) -> Floats:
        return np.asarray(np.clip(values - self.centre, -self.reach, self.reach) @ self.weights + self.offset)

    def signal(self, features: Signal) -> Signal:
        return clip(features - self.centre, -self.reach, self.reach) @ self.weights + self.offset


def linear(problem: Problem, base: Candidate) -> Candidate:
    """The penalty and the set of features are whichever did best on the folds."""
    given = section(problem.task.config, "linear", LinearOptions).penalty
    penalties = (given,) if given else PENALTIES
    return problem.best(
        [c for kinds in problem.features.sets for c in _validate(problem, base, kinds, penalties)]
    )


def rough_line(problem: Problem) -> Candidate:
    """One linear model with nothing tuned, as a quick gauge."""
    return _validate(problem, problem.floor, problem.features.sets[-1], (0.01,))[0]


def _validate(problem: Problem, base: Candidate, kinds: Kind, penalties: Sequence[float]) -> list[Candidate]:
    name = "linear" if base is problem.floor else f"{base.name} + linear"
    return lines(problem, base, problem.features.matrix(problem.goal, kinds & ~Kind.DATE), penalties, name, 2)


def lines(
    problem: Problem, base: Candidate, matrix: Matrix, penalties: Sequence[float], name: str, cost: float
) -> list[Candidate]:
    """A candidate for each penalty."""
    predictions = [
        [
            start + line.predict(matrix.values)
            for line in _fit_lines(problem, start, matrix, fold.fit, penalties)
        ]
        for fold, start in zip(problem.folds, base.predictions, strict=True)
    ]
    return [
        Candidate(name, base.cost + cost, own, cache(partial(_refit, problem, base, matrix, penalty)))
        for penalty, *own in zip(penalties, *predictions, strict=True)
    ]


def _refit(problem: Problem, base: Candidate, matrix: Matrix, penalty: float) -> Predictor:
    start, rows = base.refit(), problem.rows
    (line,) = _fit_lines(problem, start.values, matrix, rows, (penalty,))
    values = line.predict(matrix.values)
    weights = importance(matrix.names, np.abs(line.weights) * matrix.values[rows].std(axis=0), values[rows])
    facts = {"ridge_penalty": penalty}
    return corrected(start, Predictor(line.signal(matrix.signal), values, matrix.memory, weights, facts))


def _fit_lines(
    problem: Problem, start: Floats, matrix: Matrix, rows: Rows, penalties: Sequence[float]
) -> list[Line]:
    """By least squares, again and again, each time with less weight on the rows that were missed by most."""
    rows = answered(rows, start)
    values, truth, recency = matrix.values[rows], (problem.truth - start)[rows], problem.recency(rows)
    ridge, trust = Ridge(values), recency.astype(float)
    reach = 2 * np.abs(values - ridge.centre).max(axis=0)
    fitted: list[Line] = []
    for penalty in penalties:
        # Each penalty starts from the last one's weights, and so needs fewer rounds.
        for _ in range(2 if fitted else REWEIGHTINGS):
            plane = ridge.fit(truth, penalty, trust)
            missed = np.abs(truth - ridge.fitted(plane))
            trust = recency / np.maximum(missed, 0.2 * missed.mean() + 1e-12)
        fitted.append(Line(plane.centre, reach, plane.weights.astype(np.float32), float(plane.offset)))
    return fitted
