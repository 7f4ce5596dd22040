"""Fits each goal of a task with the learners: by a search, or by the recipe of another model."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from edgethermo.models.learners.candidates import Candidate, Predictor, Problem, blend
from edgethermo.models.learners.features import Features, Kind
from edgethermo.models.learners.heating import heating
from edgethermo.models.learners.ridge import linear_on
from edgethermo.progress import track
from edgethermo.task import Fit, Goal, Task
from edgethermo_export.program import Floats
from edgethermo_runtime.errors import BadInput

MOST_THREADS = 8
# With no sensor an interval never adapts, so it needs more held-out rows than validation has.
SENSORLESS_FOLDS = 3


def fit_goals(task: Task, rank: Callable[[Problem], Sequence[Candidate]], folds: int = 0) -> Fit:
    """For each goal, refits the first candidate that `rank` gives, and records the scores of them all."""
    folds = folds or (SENSORLESS_FOLDS if task.sensorless else 1)
    features = {column: Features(task, column) for column in dict.fromkeys(g.column for g in task.goals)}

    def solve(goal: Goal) -> tuple[Predictor, Floats, Floats, dict[str, Any]]:
        problem, ranked = Problem(task, goal, features[goal.column], folds, helpers.map), list[Candidate]()

        def search() -> tuple[Sequence[Any], float]:
            ranked.extend(rank(problem))
            return ranked[0].recipe, problem.oldest_weight

        recipe, problem.oldest_weight = task.choices.take(goal.name, search)
        ranked = ranked or [rebuilt(problem, recipe), problem.floor]
        predictor = ranked[0].refit()
        whole = sum(predictor.importance.values())
        found = {
            "chosen": ranked[0].name,
            "candidates": {each.name: problem.error(each) for each in ranked},
            "sizes": {each.name: each.flash for each in ranked},
            "importance": {name: value / whole for name, value in predictor.importance.items() if value > 0},
        }
        held_out = problem.held_out(ranked[0])
        fitted, rows = held_out.copy(), np.flatnonzero(np.isnan(held_out))
        fitted[rows] = predictor.predict(rows)
        return predictor, held_out, fitted, found | dict(predictor.facts)

    # One thread a fit, and no more within it, gives the same model on any number of cores.
    cores = min(max((pool["num_threads"] for pool in threadpool_info()), default=1), MOST_THREADS)
    with threadpool_limits(1), ThreadPoolExecutor(cores) as helpers, ThreadPoolExecutor(cores) as threads:
        solved = track(threads.map(solve, task.goals), "Fitting", len(task.goals))
        predictors, held_out, fitted, findings = zip(*solved, strict=True)
    details: dict[str, dict[str, Any]] = {}
    for goal, found in zip(task.goals, findings, strict=True):
        for key in filter(found.get, found):
            details.setdefault(key, {})[goal.name] = found[key]
    return Fit(
        {goal: predictor.signal for goal, predictor in zip(task.goals, predictors, strict=True)},
        max(predictor.memory for predictor in predictors),
        details,
        dict(zip(task.goals, held_out, strict=True)),
        fitted=dict(zip(task.goals, fitted, strict=True)),
    )


def rebuilt(problem: Problem, recipe: Sequence[Any]) -> Candidate:
    @cache
    def made(text: str) -> Candidate:
        """By its JSON, so that a part which a recipe has twice is fitted once."""
        match json.loads(text):
            case ["floor"]:
                return problem.floor
            case ["thermal", *oldest_weights] if physical := heating(problem, oldest_weights):
                return physical
            case ["linear", base, kinds, penalty]:
                return linear_on(problem, made(json.dumps(base)), Kind(kinds), [penalty])[0]
            case ["trees", base, kinds, options]:
                # xgboost takes a third of a second to import.
                from edgethermo.models.learners.trees import Boosting, trees_on

                return trees_on(problem, made(json.dumps(base)), Kind(kinds), Boosting(**options))
            case ["blend", first, second, share]:
                return blend(made(json.dumps(first)), made(json.dumps(second)), share)
        raise BadInput(
            f"This history cannot give {problem.goal.name} as the model of --like does. "
            "Give more of it, or leave out --like."
        )

    return made(json.dumps(recipe))
