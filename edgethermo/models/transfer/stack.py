"""The stacked ensemble: a smooth trend, random forests on what it leaves, and a linear SVM over them."""

import copy
from typing import Literal

import numpy as np
import treelite
from pydantic import BaseModel, Field
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold
from sklearn.svm import LinearSVR

from edgethermo.models.transfer.points import Box, Numbers, Points
from edgethermo_export import signals
from edgethermo_export.passes.forests import compact
from edgethermo_export.signals import Signal, parameter

MAX_ROWS_PER_TREE = 2000
# What storing the leaves in fewer bytes may add to an estimate.
ROUNDING_K = 1e-4
TERM_BYTES, NODE_BYTES = 8, 24


class StackOptions(BaseModel, frozen=True):
    folds: int = Field(default=5, ge=2, le=10)
    trees: int = Field(default=20, ge=0, le=1000)
    """In each fold's forest. The paper's 100 take five times the flash, and err no less under a trend.

    With none, the trend answers alone.
    """
    depth: int = Field(default=10, ge=1, le=20)
    leaf_rows: int = Field(default=3, ge=1)
    trend: Literal["quadratic", "linear", "none"] = "quadratic"


class Trend:
    """A polynomial of the inputs. Its curved terms stop at the table's edge, and beyond it is straight."""

    def __init__(self, table: Points, kind: str) -> None:
        self.range = Box.of(table.inputs)
        count = table.inputs.shape[1]
        self.left, self.right = np.triu_indices(count if kind == "quadratic" else 0)
        terms = self._terms(table.inputs)
        self.weights = np.zeros((terms.shape[1], table.temperatures.shape[1]))
        self.constant = table.temperatures.mean(axis=0)
        if kind != "none":
            ridge = RidgeCV(alphas=np.logspace(-4, 2, 7)).fit(terms, table.temperatures)
            self.weights, self.constant = np.atleast_2d(ridge.coef_).T, ridge.intercept_

    def predict(self, inputs: Numbers) -> Numbers:
        return np.asarray(self._terms(inputs) @ self.weights + self.constant)

    def signal(self, inputs: Signal) -> Signal:
        terms = scaled = (inputs - parameter(self.range.centre)) * parameter(self.range.gain)
        if len(self.left):
            inside = signals.clip(scaled, -1, 1)
            terms = signals.concat([scaled, inside[self.left] * inside[self.right]])
        return terms @ parameter(self.weights) + parameter(self.constant)

    def _terms(self, inputs: Numbers) -> Numbers:
        scaled = self.range.scaled(inputs)
        inside = scaled.clip(-1, 1)
        return np.hstack([scaled, inside[:, self.left] * inside[:, self.right]])


class Stack:
    """Each fold's forest answers for the rows it did not see, and the SVM learns from that."""

    def __init__(self, table: Points, options: StackOptions, seed: int) -> None:
        self.trend = Trend(table, options.trend)
        left = table.temperatures - self.trend.predict(table.inputs)
        self.forest: RandomForestRegressor | None = None
        if not options.trees:
            return
        unseen = np.empty_like(left)
        forests = []
        for fold, (fit, check) in enumerate(
            KFold(options.folds, shuffle=True, random_state=seed).split(left)
        ):
            forest = RandomForestRegressor(
                options.trees,
                max_depth=options.depth,
                min_samples_leaf=options.leaf_rows,
                max_samples=min(len(fit), MAX_ROWS_PER_TREE),
                random_state=seed + fold,
            )
            forests.append(forest.fit(table.inputs[fit], left[fit] if left.shape[1] > 1 else left[fit, 0]))
            unseen[check] = forest.predict(table.inputs[check]).reshape(len(check), -1)
        # The mean of equal forests is one forest with all their trees.
        self.forest = copy.copy(forests[0])
        self.forest.estimators_ = [tree for forest in forests for tree in forest.estimators_]
        self.forest.n_estimators = len(self.forest.estimators_)
        self.weights, self.constant = _linear_svm(unseen, left)

    def predict(self, inputs: Numbers) -> Numbers:
        """`[rows, components]`."""
        if self.forest is None:
            return self.trend.predict(inputs)
        votes = self.forest.predict(inputs).reshape(len(inputs), -1)
        return np.asarray(self.trend.predict(inputs) + votes @ self.weights + self.constant)

    def signal(self, inputs: Signal) -> Signal:
        """`predict` as a formula, from a vector of inputs to a vector of components."""
        if self.forest is None:
            return self.trend.signal(inputs)
        votes = signals.forest(compact(treelite.sklearn.import_model(self.forest), ROUNDING_K), inputs)
        return self.trend.signal(inputs) + votes @ parameter(self.weights) + parameter(self.constant)

    @property
    def size(self) -> int:
        """About how many bytes of flash it takes."""
        trees = self.forest.estimators_ if self.forest else ()
        leaves = sum(tree.get_n_leaves() for tree in trees)
        return int(
            TERM_BYTES * self.trend.weights.size + leaves * (NODE_BYTES + 2 * len(self.trend.constant))
        )


def _linear_svm(votes: Numbers, truth: Numbers) -> tuple[Numbers, Numbers]:
    """The weights and constants that give each component from the votes for all of them."""
    spread = float(truth.std()) or 1.0
    machines = [
        LinearSVR(epsilon=0.01, loss="squared_epsilon_insensitive", dual=False).fit(votes / spread, column)
        for column in (truth / spread).T
    ]
    return np.array([m.coef_ for m in machines]).T, spread * np.array([m.intercept_[0] for m in machines])
