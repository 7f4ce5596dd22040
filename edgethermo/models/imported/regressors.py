"""scikit-learn's regressors, and the pipelines around them, as formulas."""

import copy
import warnings
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import treelite
from sklearn.base import is_regressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from edgethermo.models.imported.boosters import LightGBM, XGBoost
from edgethermo.models.imported.features import FeatureTable, tabular
from edgethermo.models.imported.forests import forest
from edgethermo.models.imported.source import Doubles, ForeignModel
from edgethermo.models.imported.transformers import (
    affine,
    by_columns,
    inverse,
    kind_of,
    product,
    table_for,
    transform,
)
from edgethermo_export import signals
from edgethermo_export.onnx_import.tracing import Tracer
from edgethermo_export.signals import Signal, any_of, concat, equal, isnan, number, total, where
from edgethermo_runtime.errors import BadInput


def from_sklearn(estimator: Any, seed: int) -> ForeignModel:
    check_is_fitted(estimator)
    if not is_regressor(estimator):
        raise BadInput(f"{type(estimator).__name__} is not a regressor, and a temperature needs one.")

    def predict(rows: Doubles) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return estimator.predict(table_for(estimator, rows))

    names = list(getattr(estimator, "feature_names_in_", ()))
    return tabular(
        "scikit-learn", lambda x: regress(estimator, x), predict, estimator.n_features_in_, names, seed
    )


def regress(model: Any, features: FeatureTable) -> Signal:
    """The vector of predictions."""
    library = type(model).__module__.partition(".")[0]
    if library in ("xgboost", "lightgbm"):
        return (XGBoost if library == "xgboost" else LightGBM)(model).convert(features)
    if library == "sklearn" and hasattr(model, "best_estimator_"):
        return regress(model.best_estimator_, features)
    if type(model).__name__ in _COMBINATIONS:
        return _COMBINATIONS[kind_of(model, _COMBINATIONS)](model, features).reshape(-1)
    is_linear = type(model).__module__.startswith("sklearn.linear_model")
    result = (_linear if is_linear else _MODELS[kind_of(model, _MODELS)])(model, features).reshape(-1)
    return (
        result
        if get_tags(model).input_tags.allow_nan
        else where(any_of(isnan(features.value)), np.nan, result)
    )


def _linear(model: Any, features: FeatureTable) -> Signal:
    result = features.value @ np.reshape(model.coef_, (-1, len(features))).T + model.intercept_
    link = getattr(getattr(model, "_base_loss", None), "link", None)
    return signals.exp(result) if type(link).__name__ == "LogLink" else result


def _perceptron(model: Any, features: FeatureTable) -> Signal:
    graph = Tracer()
    x = graph.input(np.ones((1, len(features)), np.float32), "features")
    functions = {"relu": graph.Relu, "tanh": graph.Tanh, "logistic": graph.Sigmoid, "exp": graph.Exp}
    names = [model.activation] * (len(model.coefs_) - 1) + [model.out_activation_]
    for weights, bias, name in zip(model.coefs_, model.intercepts_, names, strict=True):
        x = functions.get(name, graph.Identity)(graph.Gemm(x, weights, bias))
    return signals.net(graph.model({"prediction": x}), signals.fill(features.value, 0))


def _kernel(model: Any, features: FeatureTable, vectors: Any, gamma: float) -> Signal:
    x = features.value
    features.suggest(vectors)
    features.findings.holds_rows = True
    match model.kernel:
        case "linear":
            return x @ number(vectors.T)
        case "rbf":
            apart = x.reshape(-1, 1) - vectors.T
            return signals.exp(total(apart * apart) * -gamma)
        case "poly" | "polynomial":
            return (x @ number(vectors.T) * gamma + float(model.coef0)) ** float(model.degree)
        case "sigmoid":
            return signals.tanh(x @ vectors.T * gamma + model.coef0)
    raise BadInput(f"The kernel {model.kernel!r} cannot be imported. Use linear, poly, rbf or sigmoid.")


def _support_vectors(model: Any, features: FeatureTable) -> Signal:
    if model.kernel == "linear":
        return _linear(model, features)
    kernel = _kernel(model, features, _dense(model.support_vectors_), model._gamma)
    return product(kernel, _dense(model.dual_coef_).T) + model.intercept_  # type: ignore[no-any-return]


def _kernel_ridge(model: Any, features: FeatureTable) -> Signal:
    kernel = _kernel(model, features, _dense(model.X_fit_), model.gamma or 1 / len(features))
    return product(kernel, model.dual_coef_.reshape(kernel.size, -1))


def _dense(matrix: Any) -> Any:
    return matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)


def _least(x: Signal) -> Signal:
    return -Signal("ReduceMax", [-x], (), keepdims=0)


def _neighbours(model: Any, features: FeatureTable) -> Signal:
    if model.effective_metric_ not in ("euclidean", "manhattan") or callable(model.weights):
        raise BadInput("Neighbours need the Euclidean or Manhattan metric, and uniform or distance weights.")
    points, is_squared = _dense(model._fit_X), model.effective_metric_ == "euclidean"
    # Off the points themselves, whose neighbours on a grid of readings are tied.
    features.suggest(points + np.random.default_rng(0).normal(size=points.shape) * points.std(axis=0) / 10)
    features.findings.splits_on_rounded = features.findings.holds_rows = True
    apart = features.value.reshape(-1, 1) - points.T
    distances = left = total(apart * apart if is_squared else abs(apart))
    places = np.arange(len(points))
    for _ in range(model.n_neighbors):
        nearest = _least(where(equal(left, _least(left)), places, np.inf))
        left = where(equal(nearest, places), np.inf, left)
    weights = number(equal(left, np.inf))
    if model.weights == "distance":
        closeness = 1 / (signals.sqrt(distances) if is_squared else distances)
        weights = weights * where(equal(_least(distances), 0), equal(distances, 0), closeness)
    return product(weights, model._y.reshape(len(points), -1)) / total(weights)


def _trees(model: Any, features: FeatureTable) -> Signal:
    return forest(treelite.sklearn.import_model(model), features, single=True)


def _averaged_trees(trees: list[Any], features: FeatureTable) -> Signal:
    shell = RandomForestRegressor(len(trees))
    shell.estimators_, shell.n_outputs_, shell.n_features_in_ = trees, trees[0].n_outputs_, len(features)
    return _trees(shell, features)


def _histogram_trees(model: Any, features: FeatureTable) -> Signal:
    """With categories, it first codes them and moves them to the front."""
    if model._preprocessor is not None:
        features, model = by_columns(model._preprocessor, features, numerical="passthrough"), copy.copy(model)
        model._preprocessor = None
    return forest(treelite.sklearn.import_model(model), features, single=False)


def _each(models: Any, features: FeatureTable) -> Signal:
    return concat([regress(model, features) for model in models]).reshape(len(models), -1)


def _bagging(model: Any, features: FeatureTable) -> Signal:
    members = list(zip(model.estimators_, model.estimators_features_, strict=True))
    if all(hasattr(one, "tree_") and np.array_equal(own, range(len(features))) for one, own in members):
        return _averaged_trees(model.estimators_, features)
    return reduce(Signal.__add__, [regress(one, features[own]) for one, own in members]) / len(members)


def _voting(model: Any, features: FeatureTable) -> Signal:
    weights = np.ones(len(model.estimators_)) if model.weights is None else np.array(model._weights_not_none)
    return total(_each(model.estimators_, features) * (weights / weights.sum())[:, None])


def _weighted_median(model: Any, features: FeatureTable) -> Signal:
    answers = _each(model.estimators_, features).reshape(-1)
    weights = model.estimator_weights_[: answers.size]
    below = total((answers.reshape(-1, 1) <= answers) * number(weights[:, None]))
    return where(any_of(isnan(answers)), np.nan, _least(where(below >= weights.sum() / 2, answers, np.inf)))


def _stacking(model: Any, features: FeatureTable) -> Signal:
    answers = features.derived(_each(model.estimators_, features))
    return regress(
        model.final_estimator_, features.joined([answers, features]) if model.passthrough else answers
    )


def _chain(model: Any, features: FeatureTable) -> Signal:
    answers: list[FeatureTable] = []
    for link in model.estimators_:
        answers.append(features.derived(regress(link, features.joined([features, *answers]))))
    return features.joined(answers).value[np.argsort(model.order_)]


def _pipeline(model: Any, features: FeatureTable) -> Signal:
    for _, step in model.steps[:-1]:
        features = transform(step, features)
    return regress(model.steps[-1][1], features)


_MODELS: dict[str, Callable[[Any, FeatureTable], Signal]] = {
    "DummyRegressor": lambda model, x: number(model.constant_) + 0 * number(any_of(isnan(x.value))),
    "HistGradientBoostingRegressor": _histogram_trees,
    "KNeighborsRegressor": _neighbours,
    "KernelRidge": _kernel_ridge,
    "LinearSVR": _linear,
    "MLPRegressor": _perceptron,
    "PLSRegression": lambda model, x: affine(model, model.predict, x),
    **dict.fromkeys(["SVR", "NuSVR"], _support_vectors),
    **dict.fromkeys(["DecisionTreeRegressor", "ExtraTreeRegressor"], lambda m, x: _averaged_trees([m], x)),
    **dict.fromkeys(["RandomForestRegressor", "ExtraTreesRegressor", "GradientBoostingRegressor"], _trees),
}
_COMBINATIONS: dict[str, Callable[[Any, FeatureTable], Signal]] = {
    "AdaBoostRegressor": _weighted_median,
    "BaggingRegressor": _bagging,
    "MultiOutputRegressor": lambda model, x: _each(model.estimators_, x),
    "Pipeline": _pipeline,
    "RANSACRegressor": lambda model, x: regress(model.estimator_, x),
    "RegressorChain": _chain,
    "StackingRegressor": _stacking,
    "TransformedTargetRegressor": lambda model, x: inverse(model.transformer_, regress(model.regressor_, x)),
    "VotingRegressor": _voting,
}
