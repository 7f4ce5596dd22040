"""Ways to predict one goal, each validated on rolling folds so that it is judged on rows it never saw."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgethermo.models.learners.features import FEATURE_BYTES, Features, Rows
from edgethermo.task import Goal, Task
from edgethermo_export.program import Floats
from edgethermo_export.signals import Signal, parameter
from edgethermo_runtime.errors import BadInput

Predict = Callable[[Rows], Floats]
"""What one fit says at these rows."""

MIN_FIT_ROWS = 30
# Neighbouring rows of a longer history say nearly the same, so it is thinned evenly.
FOLD_ROWS, FINAL_ROWS = 16_000, 100_000
HOT_SHARE = 0.1
OLDEST_WEIGHTS = (1.0, 0.1, 0.001)
# Errors come in spells, so their spread is judged between long stretches and not between rows.
STRETCHES = 12


class Fold(NamedTuple):
    """Rows whose truth is known. No label of `fit` falls among the rows of `check`."""

    fit: Rows
    check: Rows
    seen: NDArray[np.bool_]
    """Every row that the fold may learn from, whether or not it has this goal's truth."""


@dataclass(frozen=True)
class Predictor:
    signal: Signal
    predict: Predict
    memory: int = 0
    importance: Mapping[str, float] = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    recipe: Sequence[Any]
    """JSON from which `goals.rebuilt` makes it again: its kind, and then what was chosen for it."""
    size: int
    """About how many bytes of flash are its own, as other outputs share its features. It decides a tie."""
    folds: Sequence[Predict]
    """A fit on the rows of each fold."""
    checked: Sequence[Floats]
    """What each of those says on its check rows."""
    refit: Callable[[], Predictor]
    """Fits on the training and validation rows together."""
    features: frozenset[int] = frozenset()
    """The columns of the table of features that it reads."""

    @property
    def flash(self) -> int:
        """About how many bytes it adds to the monitor, with its features."""
        return self.size + FEATURE_BYTES * len(self.features)


class Problem:
    """One goal with its folds. The last checks on the validation rows, and the first may be the hot one."""

    def __init__(
        self, task: Task, goal: Goal, features: Features, folds: int, each: Callable[..., Any] = map
    ) -> None:
        """`each` is a `map` for work that can be shared among cores."""
        self.task, self.goal, self.features, self.each = task, goal, features, each
        self.truth = task.truth(goal)
        known = np.isfinite(self.truth) & np.isfinite(features.now)
        if goal.ticks:
            known &= np.isfinite(task.trusted.column(goal.column))
        network = task.networks.get(goal.column)
        driven = np.isfinite(network.fitted.values[goal.column]) if network else np.zeros(len(known), bool)
        if task.history.runs and driven[task.train_rows :].any():
            # What a bench's logger lost says nothing of the field, so it must not count against the network.
            known &= driven
        rows, every = np.flatnonzero(known), np.arange(len(known))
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
        *earlier, last = (
            _fold(rows[rows + goal.ticks < start], rows[(start <= rows) & (rows < end)], every < start)
            for start, end in pairwise([*starts, task.train_rows, len(known)])
        )
        self.has_network = _is_usable(last, driven)
        # A stretch in which the network's inputs were not logged must not rule the network out.
        usable = partial(_is_usable, known=driven if self.has_network else known)
        self.folds = [*filter(usable, earlier), last]
        self.in_time_order = len(self.folds)
        if folds > 1 and not task.choices.are_given and usable(hot := self._hot_fold(rows)):
            self.folds.insert(0, hot)
        self.rows = _thinned(rows, FINAL_ROWS)
        self.oldest_weight = 1.0
        self.rough_errors: dict[Hashable, float] = {}
        self._misses: dict[Candidate, list[Floats]] = {}
        self.floor = self._persistence() if goal.ticks else self._offset()
        """The least that can be said: the present reading for a forecast, the usual rise for an estimate."""

    def candidate(
        self,
        name: str,
        recipe: Sequence[Any],
        size: int,
        folds: Sequence[Predict],
        refit: Callable[[], Predictor],
        features: frozenset[int] = frozenset(),
    ) -> Candidate:
        checked = [predict(fold.check) for predict, fold in zip(folds, self.folds, strict=True)]
        return Candidate(name, recipe, size, folds, checked, refit, features)

    def recency(self, rows: Rows) -> Floats:
        """How much each row counts in a fit: the first, `oldest_weight` of the last."""
        weights = np.geomspace(self.oldest_weight, 1, len(rows))
        return np.asarray(weights / weights.mean(), np.float32)

    def left_by(self, base: Predict, rows: Rows) -> tuple[Rows, Floats]:
        """Those of the rows at which there is a prediction to correct, and what it misses there."""
        missed = self.truth[rows] - base(rows)
        return rows[np.isfinite(missed)], missed[np.isfinite(missed)]

    def errors(self, candidate: Candidate) -> list[Floats]:
        """Absolute errors on the check rows of each fold in time order."""
        return self._errors(candidate)[-self.in_time_order :]

    def error(self, candidate: Candidate) -> float:
        return float(np.concatenate(self.errors(candidate)).mean(dtype=float))

    def behind(self, candidate: Candidate, rival: Candidate) -> Floats:
        """By how much more it errs at each check row."""
        return np.asarray(np.concatenate(self.errors(candidate)) - np.concatenate(self.errors(rival)))

    def hot_error(self, candidate: Candidate) -> float:
        """On the hottest stretches, of a fit that saw none so hot. Zero if none were held back."""
        return float(self._errors(candidate)[0].mean()) if len(self.folds) > self.in_time_order else 0.0

    def _errors(self, candidate: Candidate) -> list[Floats]:
        """Where the candidate has no answer, the floor's error counts."""
        if candidate not in self._misses:
            self._misses[candidate] = [
                np.abs(np.where(np.isnan(own), floor, own) - self.truth[fold.check])
                for fold, own, floor in zip(self.folds, candidate.checked, self.floor.checked, strict=True)
            ]
        return self._misses[candidate]

    def best(self, candidates: Sequence[Candidate]) -> Candidate:
        return min(candidates, key=self.error)

    def held_out(self, candidate: Candidate) -> Floats:
        """What the folds predicted from each fold's first check row on, and NaN before them."""
        values = np.full_like(self.truth, math.nan)
        starts = [*(fold.check[0] for fold in self.folds[-self.in_time_order : -1]), self.task.train_rows]
        spans = pairwise([*starts, len(values)])
        for (start, end), predict in zip(spans, candidate.folds[-self.in_time_order :], strict=True):
            values[start:end] = predict(np.arange(start, end))
        return values

    def _hot_fold(self, rows: Rows) -> Fold:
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
        is_held = np.isin(stretch, stretches[held])
        return _fold(rows[~is_held[rows] & ~is_held[rows + self.goal.ticks]], rows[is_held[rows]], ~is_held)

    def _persistence(self) -> Candidate:
        now = Predictor(self.features.origin, self.features.now.take)
        return self.candidate("persistence", ["floor"], 0, [now.predict] * len(self.folds), lambda: now)

    def _offset(self) -> Candidate:
        def fit(rows: Rows) -> Predictor:
            usual = float(np.median((self.truth - self.features.now)[rows]))
            return Predictor(self.features.origin + parameter(usual), (self.features.now + usual).take)

        folds = [fit(fold.fit).predict for fold in self.folds]
        return self.candidate("fixed offset", ["floor"], 0, folds, lambda: fit(self.rows))


def standard_error(differences: Floats) -> float:
    """Of their mean."""
    stretches = [part.mean() for part in np.array_split(differences, min(STRETCHES, len(differences)))]
    return float(np.std(stretches)) / math.sqrt(len(stretches))


def summed(first: Predict, second: Predict, shares: tuple[float, float] = (1, 1)) -> Predict:
    return lambda rows: np.asarray(shares[0] * first(rows) + shares[1] * second(rows))


def combined(first: Predictor, second: Predictor, shares: tuple[float, float] = (1, 1)) -> Predictor:
    """A predictor and its correction, or with `shares` a blend of two."""
    importance: Counter[str] = Counter()
    for part, share in zip((first, second), shares, strict=True):
        importance.update({name: share * value for name, value in part.importance.items()})
    return Predictor(
        shares[0] * first.signal + shares[1] * second.signal,
        summed(first.predict, second.predict, shares),
        max(first.memory, second.memory),
        importance,
        {**first.facts, **second.facts},
    )


def blend(first: Candidate, second: Candidate, share: float) -> Candidate:
    """`share` of the first candidate's answer, and the rest of the second's."""
    shares = share, 1 - share
    return Candidate(
        f"{share:.0%} {first.name}, {1 - share:.0%} {second.name}",
        ["blend", first.recipe, second.recipe, share],
        first.size + second.size + 16,
        [summed(*pair, shares) for pair in zip(first.folds, second.folds, strict=True)],
        [share * a + (1 - share) * b for a, b in zip(first.checked, second.checked, strict=True)],
        lambda: combined(first.refit(), second.refit(), shares),
        first.features | second.features,
    )


def importance(names: Sequence[str], weights: NDArray[Any], effect: Floats) -> dict[str, float]:
    """Shares out, by weight, how far a correction moves the answer. Features of one name count as one."""
    shares = dict.fromkeys(names, 0.0)
    scale = float(np.std(effect)) / (float(weights.sum()) or 1)
    for name, weight in zip(names, weights, strict=True):
        shares[name] += float(weight) * scale
    return shares


def _fold(fit: Rows, check: Rows, seen: NDArray[np.bool_]) -> Fold:
    return Fold(_thinned(fit, FOLD_ROWS), _thinned(check, FOLD_ROWS // 2), seen)


def _is_usable(fold: Fold, known: NDArray[np.bool_]) -> bool:
    return bool(known[fold.fit].sum() >= MIN_FIT_ROWS and known[fold.check].any())


def _thinned(rows: Rows, most: int) -> Rows:
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).round().astype(np.intp)]
