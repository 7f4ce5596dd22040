"""Boosted trees as a correction to another candidate. Trees cannot extrapolate, so they never stand alone."""

from functools import cache, partial
from typing import Any

import numpy as np
import treelite

from edgethermo.config import section
from edgethermo.models.learners.boosting import Booster, Boosting, fit_booster
from edgethermo.models.learners.candidates import (
    Candidate,
    Fold,
    Predictor,
    Problem,
    answered,
    corrected,
    importance,
)
from edgethermo.models.learners.features import Kind, Matrix
from edgethermo_export.passes.forests import compact
from edgethermo_export.program import Floats
from edgethermo_export.signals import forest

SMOOTH: dict[str, Any] = {"loss": "squared", "depth": 3, "bins": 256}
# Storing leaves in a byte may add noise of this share of the error, which then grows by under 0.1 %.
ROUNDING_SHARE = 0.03
# Trees take flash, so each hundred after the first must lower the error by 0.2 %.
FREE_TREES, GAIN_PER_TREE = 100, 2e-5


def trees(problem: Problem, *bases: Candidate) -> list[Candidate]:
    """A candidate on each base. The features and the settings are those that did best on the first."""
    options = section(problem.task.config, "xgboost", Boosting)
    settings = [options]
    if not problem.goal.ticks:
        # What an estimate misses is often a slow drift that nobody measures, which a smooth curve averages.
        settings.append(Boosting(**SMOOTH | options.model_dump(exclude_unset=True)))
    matrices = [problem.features.matrix(problem.goal, kinds & ~Kind.WAVE) for kinds in problem.features.sets]
    tried = [(_validate(problem, bases[0], m, s), m, s) for m in matrices for s in dict.fromkeys(settings)]
    first, matrix, setting = min(tried, key=lambda trial: problem.error(trial[0]))
    return [first, *(_validate(problem, base, matrix, setting) for base in bases[1:])]


def _validate(problem: Problem, base: Candidate, matrix: Matrix, options: Boosting) -> Candidate:
    """With the number of trees that did best on the folds in time order together."""
    boosters = [
        _grow(problem, start, matrix, fold, options)
        for fold, start in zip(problem.folds, base.predictions, strict=True)
    ]
    # A fold that stopped early was no longer gaining, so its last error stands for the later ones.
    losses = np.sum(
        [
            len(fold.check) * np.pad(booster.errors, (0, options.trees - len(booster.errors)), "edge")
            for fold, booster in [*zip(problem.folds, boosters, strict=True)][-problem.in_time_order :]
        ],
        axis=0,
    )
    beyond = np.maximum(np.arange(options.trees) - FREE_TREES, 0)
    count = int((losses * (1 + GAIN_PER_TREE * beyond)).argmin()) + 1
    predictions = [
        start + booster.first(count).predict(matrix.values)
        for start, booster in zip(base.predictions, boosters, strict=True)
    ]
    name = "xgboost" if base is problem.floor else f"{base.name} + xgboost"
    refit = partial(_refit, problem, base, matrix, options.model_copy(update={"trees": count}))
    return Candidate(name, base.cost + 5, predictions, cache(refit))


def _refit(problem: Problem, base: Candidate, matrix: Matrix, options: Boosting) -> Predictor:
    start = base.refit()
    booster = _grow(problem, start.values, matrix, Fold(problem.rows, problem.rows[:0]), options)
    missed = (problem.truth - start.values - booster.predict(matrix.values))[problem.rows]
    model = compact(booster.model, ROUNDING_SHARE * float(np.nanmean(np.abs(missed))))
    values = treelite.gtil.predict(model, matrix.values, nthread=1).ravel()
    weights = importance(matrix.names, booster.importance, values[problem.rows])
    signal = forest(model, matrix.signal)[0]
    return corrected(start, Predictor(signal, values, matrix.memory, weights, {"trees": booster.count}))


def _grow(problem: Problem, start: Floats, matrix: Matrix, fold: Fold, options: Boosting) -> Booster:
    fit, check = answered(fold.fit, start), answered(fold.check, start)
    seed, weights = problem.task.seed, problem.recency(fit)
    return fit_booster(matrix.values, problem.truth - start, fit, check, options, seed, weights)
