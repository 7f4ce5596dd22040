"""Boosted trees as a correction to another candidate. Trees cannot extrapolate, so they never stand alone."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from edgethermo.config import section
from edgethermo.models.learners.boosting import Booster, Boosting, final_forest, fit_booster
from edgethermo.models.learners.candidates import (
    FOLD_ROWS,
    Candidate,
    Predict,
    Predictor,
    Problem,
    blend,
    combined,
    importance,
    summed,
)
from edgethermo.models.learners.features import TERM_BYTES, Kind, Matrix, Rows
from edgethermo.models.learners.ridge import rough_error
from edgethermo_export.passes.forests import compact
from edgethermo_export.program import Floats
from edgethermo_export.signals import forest

__all__ = ["Boosting", "trees", "trees_on"]

# A third of the time and of the trees, and seldom more error. The user's own keys win.
QUICK: dict[str, Any] = {"loss": "huber", "learning_rate": 0.08, "trees": 200, "patience": 12}
# What an estimate misses is often a slow drift that nobody measures, which a smooth curve averages.
SMOOTH: dict[str, Any] = {"loss": "squared", "depth": 3, "bins": 256}
# The share of the error that quick trees must take off to earn a full search. Alarms rest on an estimate.
FORECAST_GAIN, ESTIMATE_GAIN = 0.05, 0.015
# Whatever errs this many times as much as its rival has missed something that the rival found.
FAR_BEHIND = 1.1
# Storing leaves in a byte may add noise of this share of the error, which then grows by under 0.1 %.
ROUNDING_SHARE = 0.03
# Trees take flash and time, so each hundred must lower the error by 0.2 %.
GAIN_PER_TREE = 2e-5
NODE_BYTES = 5


def trees(
    problem: Problem, rival: Candidate | None = None, lines: Sequence[Candidate] = ()
) -> list[Candidate]:
    """The best on the floor and, if there is a smooth `rival` to beat, the best on top of that.

    To earn a full search, quick trees must gain on the rival and on all the other `lines`.
    """
    options, is_estimate = section(problem.task.config, "xgboost", Boosting), not problem.goal.ticks
    quick, smooth = (Boosting(**own | options.model_dump(exclude_unset=True)) for own in (QUICK, SMOOTH))
    rough = {kinds: rough_error(problem, kinds) for kinds in problem.features.sets}
    likeliest = min(rough, key=rough.__getitem__)
    on_floor, on_rival = [], []
    if rival:
        on_floor.append(trees_on(problem, problem.floor, likeliest, quick))
        # What a line leaves of a forecast is mostly noise, and only a long history shows the rest.
        is_long = len(problem.rows) > FOLD_ROWS
        if is_estimate or is_long or problem.error(on_floor[0]) > FAR_BEHIND * problem.error(rival):
            on_rival.append(trees_on(problem, rival, likeliest, quick))
        blends = [blend(each, rival, share) for each in on_floor + on_rival for share in (0.5, 1)]
        gain = ESTIMATE_GAIN if is_estimate else FORECAST_GAIN
        if problem.error(problem.best(blends)) >= (1 - gain) * min(map(problem.error, [rival, *lines])):
            return on_floor + on_rival
    sets = [kinds for kinds in rough if rough[kinds] <= FAR_BEHIND * rough[likeliest]]
    trials = [*product(sets, dict.fromkeys([options, smooth] if is_estimate else [options]))]
    tried = {trees_on(problem, problem.floor, *trial): trial for trial in trials}
    if rival and on_rival:
        on_rival.append(trees_on(problem, rival, *tried[problem.best([*tried])]))
    return [problem.best(own) for own in ([*on_floor, *tried], on_rival) if own]


def trees_on(problem: Problem, base: Candidate, kinds: Kind, options: Boosting) -> Candidate:
    """With the number of trees that did best on the folds in time order, or with all that are given."""
    matrix = problem.features.matrix(problem.goal, kinds & ~Kind.WAVE)
    grow = partial(_grow, problem, matrix)
    parts = [*zip(base.folds, problem.folds, strict=True)]
    hot, timed = parts[: -problem.in_time_order], parts[-problem.in_time_order :]
    boosters = []
    if not problem.task.choices.are_given:
        boosters = [*problem.each(lambda part: grow(options, part[0], part[1].fit, part[1].check), timed)]
        # A fold that stopped early was no longer gaining, so its last error stands for the later ones.
        losses = sum(
            len(fold.check) * np.pad(booster.errors, (0, options.trees - len(booster.errors)), "edge")
            for (_, fold), booster in zip(timed, boosters, strict=True)
        )
        count = int(np.argmin(losses * (1 + GAIN_PER_TREE * np.arange(options.trees)))) + 1
        options = options.model_copy(update={"trees": count})
    boosters[:0] = [grow(options, start, fold.fit) for start, fold in (hot if boosters else parts)]
    return problem.candidate(
        "xgboost" if base is problem.floor else f"{base.name} + xgboost",
        ["trees", base.recipe, kinds.value, options.model_dump()],
        base.size + TERM_BYTES * len(matrix.names) + NODE_BYTES * options.trees * 2**options.depth,
        [
            summed(start, partial(_predict, booster.first(options.trees), matrix))
            for start, booster in zip(base.folds, boosters, strict=True)
        ],
        cache(partial(_refit, problem, base, matrix, options)),
        base.features.union(matrix.columns.tolist()),
    )


def _predict(booster: Booster, matrix: Matrix, rows: Rows) -> Floats:
    return booster.predict(matrix.at(rows))


def _refit(problem: Problem, base: Candidate, matrix: Matrix, options: Boosting) -> Predictor:
    start = base.refit()
    grow = partial(_grow, problem, matrix, start=start.predict, fit=problem.rows)
    booster, model = final_forest(problem.task.choices, problem.goal.name, grow, options)
    rows, truth = problem.left_by(start.predict, problem.folds[-1].fit)
    said = _predict(booster, matrix, rows)
    model = compact(model, ROUNDING_SHARE * float(np.abs(truth - said).mean()))
    signal = forest(model, matrix.signal)[0]
    weights, facts = importance(matrix.names, booster.importance, said), {"trees": booster.count}
    return combined(
        start, Predictor(signal, partial(_predict, booster, matrix), matrix.memory, weights, facts)
    )


def _grow(
    problem: Problem, matrix: Matrix, options: Boosting, start: Predict, fit: Rows, check: Rows | None = None
) -> Booster:
    fit, truth = problem.left_by(start, fit)
    checks = None
    if check is not None:
        check, wanted = problem.left_by(start, check)
        checks = matrix.at(check), wanted
    return fit_booster(matrix.at(fit), truth, options, problem.task.seed, checks, problem.recency(fit))
