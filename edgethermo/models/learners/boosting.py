"""Gradient-boosted trees, from a feature matrix to the treelite model that a program holds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Literal

import numpy as np
import treelite
import xgboost
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from edgethermo.choices import Choices
from edgethermo_export.program import Floats
from edgethermo_export.program.trees import LESS

OBJECTIVES = {"absolute": "reg:absoluteerror", "huber": "reg:pseudohubererror", "squared": "reg:squarederror"}
ROWS_PER_BIN = 16
# Those of a treelite tree that have an element for each node.
NODE_FIELDS = (
    "node_type", "cleft", "cright", "split_index", "default_left", "leaf_value", "threshold", "cmp",
    "category_list_right_child", "leaf_vector_begin", "leaf_vector_end", "category_list_begin",
    "category_list_end", "data_count", "data_count_present", "sum_hess", "sum_hess_present", "gain",
    "gain_present",
)  # fmt: skip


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


def final_forest(
    choices: Choices, name: str, grow: Callable[[Boosting], Booster], options: Boosting
) -> tuple[Booster, treelite.Model]:
    """Code depends on the depth that trees reach, so another asset's trees reach just as far."""
    own = cache(partial(grow, options))
    count, depth = choices.take(f"{name} trees", lambda: (own().count, _depth(own().model)))
    given = options.model_copy(update={"trees": count, "depth": max(depth, 1)})
    booster = grow(given) if choices.are_given else own()
    model = booster.model
    for _ in range(depth - _depth(model)):
        _deepen(model.get_tree_accessor(int(model.get_tree_depth().argmax())))
    return booster, model


def _depth(model: treelite.Model) -> int:
    return int(model.get_tree_depth().max())


def _deepen(tree: Any) -> None:
    """Splits the deepest leaf into two that say the same. XGBoost numbers nodes level by level."""
    count = int(tree.get_field("num_nodes")[0])
    split = {"node_type": 1, "cleft": count, "cright": count + 1, "split_index": 0, "cmp": LESS}
    for field in NODE_FIELDS:
        if len(values := tree.get_field(field)):
            values = np.append(values, values[[-1, -1]])
            values[count - 1] = split.get(field, values[-1])
            tree.set_field(field, values)
    tree.set_field("num_nodes", np.array([count + 2], np.int32))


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
    }
    if options.loss == "huber":
        # Far from the truth this loss is nearly straight, and an unbounded Newton step overshoots.
        parameters |= {"huber_slope": spread / 2, "max_delta_step": 2 * spread}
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
