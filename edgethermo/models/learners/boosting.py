"""Gradient-boosted trees, from a feature matrix to the treelite model that a program holds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import treelite
import xgboost
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from edgethermo_export.program import Floats

OBJECTIVES = {"absolute": "reg:absoluteerror", "huber": "reg:pseudohubererror", "squared": "reg:squarederror"}
ROWS_PER_BIN = 16


class Boosting(BaseModel, frozen=True, allow_inf_nan=False):
    trees: int = Field(300, ge=1, le=5000)
    depth: int = Field(5, ge=1, le=10)
    learning_rate: float = Field(0.06, gt=0, le=1)
    loss: Literal["absolute", "huber", "squared"] = "absolute"
    row_share: float = Field(0.7, gt=0, le=1)
    feature_share: float = Field(0.5, gt=0, le=1)
    min_leaf: float = Field(10, ge=0)
    bins: int = Field(64, ge=2, le=1024)
    patience: int = Field(30, ge=1)


@dataclass(frozen=True)
class Booster:
    grown: xgboost.Booster
    count: int
    """How many of the grown trees are kept."""
    errors: tuple[float, ...] = ()
    """Mean absolute error on the check rows after each tree that was grown."""

    @cached_property
    def trees(self) -> xgboost.Booster:
        """Without the later trees, which treelite would otherwise take along."""
        return self.grown[: self.count]

    def first(self, count: int) -> "Booster":
        return replace(self, count=min(count, self.grown.num_boosted_rounds()))

    @property
    def model(self) -> treelite.Model:
        return treelite.frontend.from_xgboost(self.trees)

    @property
    def importance(self) -> NDArray[np.float64]:
        """How much the splits on each feature lowered the loss."""
        gains = self.trees.get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{index}", 0) for index in range(self.trees.num_features())], float)

    def predict(self, features: Floats) -> Floats:
        return np.asarray(self.trees.inplace_predict(features), np.float32)


def fit_booster(
    features: Floats,
    truth: Floats,
    options: Boosting,
    seed: int,
    checks: tuple[Floats, Floats] | None = None,
    weights: Floats | None = None,
) -> Booster:
    """Keeps the trees up to the one that did best on `checks`, features and their truth, or else all."""
    middle = float(np.median(truth))
    spread = float(np.abs(truth - middle).mean()) or 1.0
    parameters = {
        "objective": OBJECTIVES[options.loss],
        "base_score": middle,
        "max_depth": options.depth,
        "eta": options.learning_rate,
        "subsample": options.row_share,
        "colsample_bytree": options.feature_share,
        "min_child_weight": options.min_leaf,
        "max_bin": options.bins,
        "eval_metric": "mae",
        "seed": seed,
        # On one thread, sums keep their order on any machine.
        "nthread": 1,
    } | ({"huber_slope": spread / 2} if options.loss == "huber" else {})
    binning: dict[str, Any] = {"max_bin": options.bins, "nthread": 1}
    # Finding the thresholds takes as long as fifty trees, and a sample of the rows shows them as well.
    sample = features[np.random.default_rng(seed).permutation(len(features))[: ROWS_PER_BIN * options.bins]]
    fitting = xgboost.QuantileDMatrix(
        features, truth, weight=weights, ref=xgboost.QuantileDMatrix(sample, **binning), **binning
    )
    if not checks:
        return Booster(xgboost.train(parameters, fitting, options.trees), options.trees)
    log: dict[str, Any] = {}
    trees = xgboost.train(
        parameters,
        fitting,
        options.trees,
        evals=[(xgboost.DMatrix(*checks, nthread=1), "check")],
        early_stopping_rounds=options.patience,
        evals_result=log,
        verbose_eval=False,
    )
    errors = tuple(log["check"]["mae"])
    return Booster(trees, int(np.argmin(errors)) + 1, errors)
