"""A linear correction to another candidate, fitted for the least absolute error with a ridge penalty."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from pydantic import BaseModel, Field

from edgethermo.config import section
from edgethermo.features import Kind, Matrix
from edgethermo.learning.candidates import Candidate, Predictor, Problem, answered, corrected, importance
from edgethermo_export.program import Floats
from edgethermo_export.signals import Signal, clip

# A weaker penalty allows large weights that cancel, and float32 would then round them apart on each target.
PENALTIES = (1e-4, 1e-3, 1e-2, 0.1, 1.0)
REWEIGHTINGS = 5
# Assets and sensors drift, so the first row counts for this much of the last.
OLDEST_WEIGHT = 0.25


class LinearOptions(BaseModel, frozen=True):
    penalty: float | None = Field(None, ge=PENALTIES[0], le=1000)
    levels: bool | None = None


@dataclass(frozen=True)
class Line:
    centre: Floats
    reach: Floats
    """A feature counts up to this far from its centre, so that one wild value cannot carry the answer off."""
    weights: Floats
    offset: float

    def predict(self, values: Floats) -> Floats:
        return np.clip(values - self.centre, -self.reach, self.reach) @ self.weights + self.offset

    def signal(self, features: Signal) -> Signal:
        return clip(features - self.centre, -self.reach, self.reach) @ self.weights + self.offset


def linear(problem: Problem, base: Candidate) -> Candidate:
    """The penalty, and whether features that drift are in, are whichever did best on the folds."""
    options = section(problem.task.config, "linear", LinearOptions)
    penalties = (options.penalty,) if options.penalty else PENALTIES
    candidates = []
    for kinds in feature_sets(problem, options.levels):
        matrix = problem.features.matrix(problem.goal, kinds | Kind.WAVE)
        rehearsals = []
        for fold, start in zip(problem.folds, base.rehearsals, strict=True):
            rows = answered(fold.fit, start)
            lines = _fit_lines(matrix.values[rows], (problem.truth - start)[rows], penalties)
            rehearsals.append([start + line.predict(matrix.values) for line in lines])
        name = "linear" if base is problem.floor else f"{base.name} + linear"
        candidates += [
            Candidate(name, base.cost + 2, own, cache(partial(_refit, problem, base, matrix, penalty)))
            for penalty, *own in zip(penalties, *rehearsals, strict=True)
        ]
    return problem.best(candidates)


def feature_sets(problem: Problem, levels: bool | None) -> list[Kind]:
    """Those to try. An estimate has only the one."""
    choices = [False, True] if levels is None and problem.goal.ticks else [bool(levels)]
    return [Kind.STEADY | Kind.LEVEL if choice else Kind.STEADY for choice in choices]


def _refit(problem: Problem, base: Candidate, matrix: Matrix, penalty: float) -> Predictor:
    start = base.refit()
    rows = answered(problem.rows, start.values)
    (line,) = _fit_lines(matrix.values[rows], (problem.truth - start.values)[rows], (penalty,))
    values = line.predict(matrix.values)
    weights = importance(matrix.names, np.abs(line.weights) * matrix.values[rows].std(axis=0), values[rows])
    facts = {"ridge_penalty": penalty}
    return corrected(
        start, Predictor(line.signal(matrix.signal), values, problem.features.memory, weights, facts)
    )


def _fit_lines(values: Floats, truth: Floats, penalties: tuple[float, ...]) -> list[Line]:
    """By least squares, again and again, each time with less weight on the rows that were missed by most."""
    centre = values.mean(axis=0, dtype=float).astype(np.float32)
    centred = (values - centre).astype(float)
    reach = 2 * np.abs(centred).max(axis=0)
    scale = np.where(np.ptp(values, axis=0) > 0, centred.std(axis=0), np.inf)
    design = np.column_stack([centred / scale, np.ones(len(values))])
    penalised = np.diag(np.append(np.ones(len(scale)), 0))
    trust = recency = np.geomspace(OLDEST_WEIGHT, 1, len(values))
    lines = []
    for penalty in penalties:
        # Each penalty starts from the last one's weights, and so needs fewer rounds.
        for _ in range(2 if lines else REWEIGHTINGS):
            weighted = design * np.sqrt(trust)[:, None]
            gram = weighted.T @ weighted + penalty * trust.sum() * penalised
            solution = np.linalg.solve(gram, design.T @ (trust * truth))
            missed = np.abs(truth - design @ solution)
            trust = recency / np.maximum(missed, 0.2 * missed.mean() + 1e-12)
        weights = (solution[:-1] / scale).astype(np.float32)
        lines.append(Line(centre, reach.astype(np.float32), weights, float(solution[-1])))
    return lines
