"""Boosted trees as a correction to another candidate. Trees cannot extrapolate, so they never stand alone."""

from functools import cache, partial

import numpy as np

from edgethermo.boosting import Boosting, grow
from edgethermo.config import section
from edgethermo.features import Kind, Matrix
from edgethermo.learning.candidates import Candidate, Predictor, Problem, answered, corrected, importance
from edgethermo.learning.ridge import feature_sets
from edgethermo_export.signals import forest


class TreeOptions(Boosting, frozen=True):
    levels: bool | None = None


def trees(problem: Problem, base: Candidate) -> Candidate:
    """The number of trees, and whether features that drift are in, are whichever did best on the folds."""
    options = section(problem.task.config, "xgboost", TreeOptions)
    sets = feature_sets(problem, options.levels)
    return problem.best([_rehearse(problem, base, kinds | Kind.DATE, options) for kinds in sets])


def _rehearse(problem: Problem, base: Candidate, kinds: Kind, options: Boosting) -> Candidate:
    matrix = problem.features.matrix(problem.goal, kinds)
    boosters, losses = [], np.zeros(options.trees)
    for fold, start in zip(problem.folds, base.rehearsals, strict=True):
        fit, check = answered(fold.fit, start), answered(fold.check, start)
        booster = grow(matrix.values, problem.truth - start, fit, check, options, problem.task.seed)
        boosters.append(booster)
        # A fold that stopped early was no longer gaining, so its last error stands for the later ones.
        losses += len(check) * np.pad(booster.errors, (0, options.trees - booster.count), "edge")
    count = int(losses.argmin()) + 1
    rehearsals = [
        start + booster.first(min(count, booster.count)).predict(matrix.values)
        for start, booster in zip(base.rehearsals, boosters, strict=True)
    ]
    name = "xgboost" if base is problem.floor else f"{base.name} + xgboost"
    refit = partial(_refit, problem, base, matrix, options.model_copy(update={"trees": count}))
    return Candidate(name, base.cost + 5, rehearsals, cache(refit))


def _refit(problem: Problem, base: Candidate, matrix: Matrix, options: Boosting) -> Predictor:
    start = base.refit()
    rows = answered(problem.rows, start.values)
    booster = grow(matrix.values, problem.truth - start.values, rows, rows[:0], options, problem.task.seed)
    values = booster.predict(matrix.values)
    weights = importance(matrix.names, booster.importance, values[rows])
    signal = forest(booster.model, matrix.signal)[0]
    return corrected(
        start, Predictor(signal, values, problem.features.memory, weights, {"trees": booster.count})
    )
