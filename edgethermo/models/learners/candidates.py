"""Ways to predict one goal, each validated on rolling folds so that it is judged on rows it never saw."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_info, threadpool_limits

from edgethermo.models.learners.features import Features
from edgethermo.progress import track
from edgethermo.task import Fit, Goal, Task
from edgethermo_export.program import Floats
from edgethermo_export.signals import Signal
from edgethermo_runtime.errors import BadInput

Rows = NDArray[np.intp]

MIN_FIT_ROWS = 30
# Neighbouring rows of a longer history say nearly the same, so it is thinned evenly.
MAX_FIT_ROWS = 100_000
HOT_SHARE = 0.1
OLDEST_WEIGHTS = (1.0, 0.1, 0.001)


class Fold(NamedTuple):
    """Rows whose truth is known. No label of `fit` falls among the rows of `check`."""

    fit: Rows
    check: Rows


@dataclass(frozen=True)
class Predictor:
    signal: Signal
    values: Floats
    """The signal's value at every row of the history."""
    memory: int = 0
    importance: Mapping[str, float] = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Candidate:
    name: str
    cost: float
    """How much there is to run and to go wrong. On a tie, the lower wins."""
    predictions: Sequence[Floats]
    """For each fold, what a fit on its rows predicts at every row."""
    refit: Callable[[], Predictor]
    """Fits on the training and validation rows together."""


class Problem:
    """One goal with its folds. The last checks on the validation rows, and the first may be the hot one."""

    def __init__(self, task: Task, goal: Goal, features: Features, folds: int) -> None:
        self.task, self.goal, self.features = task, goal, features
        self.truth = task.truth(goal)
        known = np.isfinite(self.truth) & np.isfinite(features.now)
        if goal.ticks:
            known &= np.isfinite(task.trusted.column(goal.column))
        rows = np.flatnonzero(known)
        training = rows[rows < task.train_rows]
        if (training + goal.ticks < task.train_rows).sum() < MIN_FIT_ROWS or len(training) == len(rows):
            raise BadInput(
                f"Too few rows have {goal.column!r} together with the inputs, in training or in validation. "
                "Give more history, or name with --input only the columns without long gaps."
            )
        # The earlier folds share out the later half of the training rows.
        starts = training[(np.linspace(0.5, 1, folds)[:-1] * len(training)).astype(int)]
        if len(runs := [row for row in task.history.starts if 0 < row < task.train_rows]) >= folds - 1 > 0:
            starts = np.unique([min(runs, key=lambda run: abs(run - row)) for row in starts])
        edges = [*starts, task.train_rows, len(self.truth)]
        *earlier, last = (
            Fold(_thinned(rows[rows + goal.ticks < start]), rows[(start <= rows) & (rows < end)])
            for start, end in pairwise(edges)
        )
        self.folds = [fold for fold in earlier if len(fold.fit) >= MIN_FIT_ROWS and len(fold.check)] + [last]
        self.in_time_order = len(self.folds)
        if folds > 1 and (hot := self._hot_fold(rows)):
            self.folds.insert(0, hot)
        self.rows = _thinned(rows)
        self.oldest_weight = 1.0
        self.floor = self._persistence() if goal.ticks else self._offset()
        """The least that can be said: the present reading for a forecast, the usual rise for an estimate."""

    def allow_for_drift(self, gauge: Callable[["Problem"], Candidate]) -> None:
        """Makes old rows count for as little as serves `gauge` best. Assets, sensors and rooms all drift."""
        errors = {}
        for rank, weight in enumerate(OLDEST_WEIGHTS):
            self.oldest_weight = weight
            # Forgetting wastes rows, so each step of it has to earn half a per cent.
            errors[weight] = self.error(gauge(self)) * 1.005**rank
        self.oldest_weight = min(errors, key=errors.__getitem__)

    def recency(self, rows: Rows) -> Floats:
        """How much each row counts in a fit: the first, `oldest_weight` of the last."""
        weights = np.geomspace(self.oldest_weight, 1, len(rows))
        return np.asarray(weights / weights.mean(), np.float32)

    def spanned(self, fold: Fold) -> NDArray[np.bool_]:
        """Every row that the fold may learn from, whether or not it has this goal's truth."""
        rows = np.arange(len(self.truth))
        if fold.check[0] > fold.fit[-1]:
            return np.asarray(rows < fold.check[0])
        return ~np.isin(rows, fold.check)

    def errors(self, candidate: Candidate) -> list[Floats]:
        """Absolute errors on the check rows of each fold in time order."""
        return self._errors(candidate)[-self.in_time_order :]

    def error(self, candidate: Candidate) -> float:
        return float(np.concatenate(self.errors(candidate)).mean(dtype=float))

    def hot_error(self, candidate: Candidate) -> float:
        """On the hottest stretches, of a fit that saw none so hot. Zero if none were held back."""
        return float(self._errors(candidate)[0].mean()) if len(self.folds) > self.in_time_order else 0.0

    def _errors(self, candidate: Candidate) -> list[Floats]:
        """Where the candidate has no answer, the floor's error counts."""
        return [
            np.abs(np.where(np.isnan(own), floor, own) - self.truth)[fold.check]
            for fold, own, floor in zip(
                self.folds, candidate.predictions, self.floor.predictions, strict=True
            )
        ]

    def best(self, candidates: Sequence[Candidate]) -> Candidate:
        return min(candidates, key=self.error)

    def held_out(self, candidate: Candidate) -> Floats:
        """What the folds predicted from each fold's first check row on, and NaN before them."""
        values = np.full_like(self.truth, math.nan)
        starts = [*(fold.check[0] for fold in self.folds[-self.in_time_order : -1]), self.task.train_rows]
        for start, prediction in zip(starts, candidate.predictions[-self.in_time_order :], strict=True):
            values[start:] = prediction[start:]
        return values

    def _hot_fold(self, rows: Rows) -> Fold | None:
        """Holds back the hottest and most heavily loaded stretches, to see a fit beyond its range."""
        history = self.task.trusted
        length = max(min(round(86400 / history.period_s), len(rows) // 40), 4 * self.goal.ticks, 1)
        every = np.arange(len(history))
        stretch = history.run_of_row if len(history.runs) >= 1 / HOT_SHARE else every // length
        stretches, own = np.unique(stretch[rows], return_inverse=True)
        loads = [np.abs(history.column(name)) for name in self.task.load]
        held = np.zeros(len(stretches), bool)
        for heat in [self.truth, *([sum(loads[1:], loads[0])] if loads else [])]:
            peaks = np.full(len(stretches), -np.inf)
            np.fmax.at(peaks, own, heat[rows])
            held[np.argsort(-peaks, kind="stable")[: int(HOT_SHARE * len(stretches))]] = True
        is_near = np.isin(stretch[rows + self.goal.ticks], stretches[held]) | held[own]
        fold = Fold(_thinned(rows[~is_near]), rows[held[own]])
        return fold if len(fold.fit) >= MIN_FIT_ROWS and len(fold.check) else None

    def _persistence(self) -> Candidate:
        now = Predictor(self.features.anchor, self.features.now)
        return Candidate("persistence", 0, [now.values] * len(self.folds), lambda: now)

    def _offset(self) -> Candidate:
        def fit(rows: Rows) -> Predictor:
            usual = float(np.median((self.truth - self.features.now)[rows]))
            return Predictor(self.features.anchor + usual, self.features.now + usual)

        return Candidate(
            "fixed offset", 0, [fit(fold.fit).values for fold in self.folds], lambda: fit(self.rows)
        )


def answered(rows: Rows, base: Floats) -> Rows:
    """The rows at which there is a prediction to correct."""
    return rows[np.isfinite(base[rows])]


def corrected(base: Predictor, correction: Predictor) -> Predictor:
    return Predictor(
        base.signal + correction.signal,
        base.values + correction.values,
        max(base.memory, correction.memory),
        Counter(base.importance) + Counter(correction.importance),
        {**base.facts, **correction.facts},
    )


def blend(first: Candidate, second: Candidate, share: float) -> Candidate:
    """`share` of the first candidate's answer, and the rest of the second's."""

    def part(candidate: Candidate, weight: float) -> Predictor:
        whole = candidate.refit()
        importance = {name: weight * value for name, value in whole.importance.items()}
        return Predictor(weight * whole.signal, weight * whole.values, whole.memory, importance, whole.facts)

    return Candidate(
        f"{share:.0%} {first.name}, {1 - share:.0%} {second.name}",
        first.cost + second.cost + 0.5,
        [share * a + (1 - share) * b for a, b in zip(first.predictions, second.predictions, strict=True)],
        lambda: corrected(part(first, share), part(second, 1 - share)),
    )


def importance(names: Sequence[str], weights: NDArray[Any], effect: Floats) -> dict[str, float]:
    """Shares out, by weight, how far a correction moves the answer. Features of one name count as one."""
    shares: Counter[str] = Counter()
    scale = float(np.std(effect)) / (float(weights.sum()) or 1)
    for name, weight in zip(names, weights, strict=True):
        shares[name] += float(weight) * scale  # type: ignore[assignment]
    return dict(shares)


def fit_goals(task: Task, rank: Callable[[Problem], Sequence[Candidate]], folds: int = 1) -> Fit:
    """For each goal, refits the first candidate that `rank` gives, and records the scores of them all."""
    features = {column: Features(task, column) for column in dict.fromkeys(g.column for g in task.goals)}

    def solve(goal: Goal) -> tuple[Predictor, Floats, dict[str, float]]:
        problem = Problem(task, goal, features[goal.column], folds)
        ranked = rank(problem)
        return ranked[0].refit(), problem.held_out(ranked[0]), {c.name: problem.error(c) for c in ranked}

    # One thread a goal, and no more within it, gives the same model on any number of cores.
    cores = max((pool["num_threads"] for pool in threadpool_info()), default=1)
    with threadpool_limits(1), ThreadPoolExecutor(min(cores, 8)) as threads:
        solved = list(track(threads.map(solve, task.goals), "Fitting", len(task.goals)))
    details: dict[str, dict[str, Any]] = {}
    for goal, (predictor, _, scores) in zip(task.goals, solved, strict=True):
        whole = sum(predictor.importance.values())
        shares = {name: value / whole for name, value in predictor.importance.items() if value > 0}
        found = {"chosen": next(iter(scores)), "candidates": scores, "importance": shares, **predictor.facts}
        for key, value in found.items():
            if value:
                details.setdefault(key, {})[goal.name] = value
    predictors, held_out, _ = zip(*solved, strict=True)
    return Fit(
        {goal: predictor.signal for goal, predictor in zip(task.goals, predictors, strict=True)},
        max(predictor.memory for predictor in predictors),
        details,
        dict(zip(task.goals, held_out, strict=True)),
    )


def _thinned(rows: Rows) -> Rows:
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), MAX_FIT_ROWS)).round().astype(np.intp)]
