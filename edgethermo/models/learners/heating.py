"""The thermal network as a candidate for one goal."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from edgethermo.models.learners.candidates import OLDEST_WEIGHTS, Candidate, Predictor, Problem
from edgethermo.models.learners.features import Kind, Rows
from edgethermo.models.learners.ridge import PENALTIES, lines
from edgethermo.thermal.network import Doubles
from edgethermo_export.signals import parameter

NAME = "thermal"


def heating(problem: Problem, oldest_weights: Sequence[float] | None = None) -> Candidate | None:
    """None if too few rows have the column together with what drives the network.

    An estimate's offset is fitted with the best of `oldest_weights`, of which zero is for none.
    """
    task, goal = problem.task, problem.goal
    if not problem.has_network:
        return None
    if goal.ticks:
        # A load seldom lasts, so the history says how much of the network's heating comes true.
        return lines(problem, problem.floor, Kind.NETWORK, {PENALTIES[0]: [NAME]}, NAME)[0]
    # On a bench, an offset would spoil the cold start.
    is_bench = task.sensorless or task.history.runs
    return problem.best(_estimates(problem, oldest_weights or (0, *(() if is_bench else OLDEST_WEIGHTS))))


def _estimates(problem: Problem, oldest_weights: Sequence[float]) -> list[Candidate]:
    """The law comes from all rows alike, since only they span the loads. What drifts is the offset."""
    column, network = problem.goal.column, problem.task.networks[problem.goal.column]
    fitted = network.fitted
    assert fitted.refits

    def fit(values: Doubles, rows: Rows, oldest_weight: float) -> Predictor:
        signal, offset = network.estimate(column), 0.0
        if oldest_weight:
            missed = (problem.truth - values)[rows[np.isfinite(values[rows])]]
            weights = np.geomspace(oldest_weight, 1, len(missed))
            offset = float(np.quantile(missed, 0.5, weights=weights, method="inverted_cdf"))
            signal += parameter(offset)
        return Predictor(signal, (values + offset).astype(np.float32).take, facts={NAME: fitted.constants})

    said = [(fitted.refits.on(fold.seen)[column], fold.fit) for fold in problem.folds]
    return [
        problem.candidate(
            NAME,
            [NAME, weight],
            4,
            [fit(*own, weight).predict for own in said],
            cache(partial(fit, fitted.values[column], problem.rows, weight)),
        )
        for weight in oldest_weights
    ]
