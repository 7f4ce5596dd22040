"""The thermal network as a candidate for one goal."""

from functools import cache, partial

import numpy as np

from edgethermo.models.learners.candidates import (
    MIN_FIT_ROWS,
    OLDEST_WEIGHTS,
    Candidate,
    Predictor,
    Problem,
    Rows,
)
from edgethermo.models.learners.features import Matrix
from edgethermo.models.learners.ridge import PENALTIES, lines
from edgethermo.task import Task
from edgethermo.thermal.network import Doubles
from edgethermo_export.signals import concat, fill, lag

NAME = "thermal"


class Heating:
    """What a task's networks say of each forecast, traced once over its history."""

    def __init__(self, task: Task) -> None:
        self.task, causes = task, {}
        for goal in (goal for goal in task.goals if goal.ticks and goal.column in task.networks):
            network = task.networks[goal.column]
            surplus = task.signals[goal.column] - network.estimate(goal.column)
            heating = network.heating(goal.column, goal.ticks, task.plans)[0]
            rise = task.signals[goal.column] - (task.signals[task.ambient] if task.ambient else 0)
            gaining = surplus - lag(surplus, goal.ticks)
            causes[goal] = fill(concat([heating, surplus, gaining, rise, network.load()]), 0)
        traced = (
            np.split(task.history.trace(concat([*causes.values()])), len(causes), axis=1) if causes else []
        )
        self._causes = dict(zip(causes, zip(causes.values(), traced, strict=True), strict=True))

    def candidate(self, problem: Problem) -> Candidate | None:
        """None if too few rows have the column together with what drives the network."""
        if (network := self.task.networks.get(problem.goal.column)) is None:
            return None
        driven = np.isfinite(network.fitted.values[problem.goal.column])
        if not all(driven[fit].sum() >= MIN_FIT_ROWS and driven[check].any() for fit, check in problem.folds):
            return None
        return self._forecast(problem) if problem.goal.ticks else self._estimate(problem)

    def _forecast(self, problem: Problem) -> Candidate:
        """A load seldom lasts, so the history says how much of the network's heating comes true."""
        column = problem.goal.column
        names = ["heating at this load", f"{column} above the network", f"{column} gaining on the network"]
        names += [f"{column} rise", "load"]
        matrix = Matrix(names, *self._causes[problem.goal], memory=0)
        return lines(problem, problem.floor, matrix, PENALTIES[:1], NAME, 1)[0]

    def _estimate(self, problem: Problem) -> Candidate:
        """The law comes from all rows alike, since only they span the loads. What drifts is the offset."""
        column, network = problem.goal.column, self.task.networks[problem.goal.column]
        fitted = network.fitted
        assert fitted.refits

        def drift(values: Doubles, rows: Rows, oldest_weight: float | None) -> float:
            missed = (problem.truth - values)[rows[np.isfinite(values[rows])]]
            weights = np.geomspace(oldest_weight or 1, 1, len(missed))
            return (
                float(np.quantile(missed, 0.5, weights=weights, method="inverted_cdf"))
                if oldest_weight
                else 0
            )

        def refit(oldest_weight: float | None) -> Predictor:
            offset = drift(fitted.values[column], problem.rows, oldest_weight)
            signal = network.estimate(column) + offset if offset else network.estimate(column)
            values = (fitted.values[column] + offset).astype(np.float32)
            return Predictor(signal, values, facts={NAME: fitted.constants})

        def candidate(oldest_weight: float | None) -> Candidate:
            moved = [(own + drift(own, fold.fit, oldest_weight)).astype(np.float32) for fold, own in said]
            return Candidate(NAME, 1, moved, cache(partial(refit, oldest_weight)))

        said = [(fold, fitted.refits.on(problem.spanned(fold))[column]) for fold in problem.folds]
        # On a bench, an offset would spoil the cold start.
        is_bench = self.task.sensorless or self.task.history.runs
        return problem.best([candidate(weight) for weight in (None, *(() if is_bench else OLDEST_WEIGHTS))])
