"""scikit-learn's transformers as formulas."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from edgethermo.models.imported.features import FeatureTable, unscale
from edgethermo.models.imported.forests import numeric
from edgethermo_export import signals
from edgethermo_export.signals import Signal, equal, isnan, total, where
from edgethermo_runtime.errors import BadInput

_FUNCTIONS: dict[Any, Callable[[Signal], Signal]] = {
    np.log: signals.log, np.exp: signals.exp, np.sqrt: signals.sqrt, np.tanh: signals.tanh, np.abs: abs,
    np.sin: signals.sin, np.cos: signals.cos, np.square: lambda x: x * x,
    np.log1p: lambda x: signals.log(x + 1), np.expm1: lambda x: signals.exp(x) - 1,
    np.log10: lambda x: signals.log(x) / np.log(10),
}  # fmt: skip
_AROUND = np.linspace(-2, 2, 41)[:, None]


def kind_of(estimator: Any, known: Any) -> str:
    """The name under which `known` has this class. A subclass may do anything, so it has none."""
    kind = type(estimator)
    if kind.__module__.startswith("sklearn.") and kind.__name__ in known:
        return kind.__name__
    raise BadInput(
        f"{kind.__name__} cannot be imported. Use one of the steps that docs/import.md lists in its place, "
        "or convert the model with skl2onnx and import that."
    )


def table_for(estimator: Any, rows: Any) -> Any:
    """As a data frame, if it was fitted on one."""
    names = getattr(estimator, "feature_names_in_", None)
    return rows if names is None else pd.DataFrame(rows, columns=names)


def transform(step: Any, features: FeatureTable) -> FeatureTable:
    if step is None or isinstance(step, str):
        return features[:0] if step == "drop" else features
    if hasattr(step, "get_support"):
        return replace(features[step.get_support()], is_sparse=features.is_sparse)
    result = _STEPS[kind := kind_of(step, _STEPS)](step, features)
    if kind in ("Pipeline", "FeatureUnion"):
        return result
    # Encoders and column transformers say which they give. Projections are dense, and the rest keep the form.
    keeps = features.is_sparse and not hasattr(step, "components_")
    return replace(result, is_sparse=getattr(step, "sparse_output_", getattr(step, "sparse_output", keeps)))


def inverse(step: Any, x: Signal) -> Signal:
    """Undoes a transformer of the target."""
    scalers = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
    match kind_of(step, (*scalers, "FunctionTransformer", "PowerTransformer", "Pipeline")):
        case "Pipeline":
            return reduce(lambda y, part: inverse(part[1], y), step.steps[::-1], x)
        case "FunctionTransformer":
            return _applied(step.inverse_func, x, step.inv_kw_args)
        case "PowerTransformer":
            x, power = inverse(step._scaler, x) if step.standardize else x, step.lambdas_
            if step.method == "box-cox":
                return _root(x, power)
            return where(x >= 0, _root(abs(x), power) - 1, 1 - _root(abs(x), 2 - power))
    zero, one = step.inverse_transform(np.repeat([[0.0], [1.0]], x.size, axis=1))
    return x * signals.number(one - zero) + signals.number(zero)


def product(x: Signal, weights: Any) -> Signal:
    """`x @ weights`, in an order that every back end keeps, so that trees may read it."""
    return total(x.reshape(-1, 1) * weights)


def _standardised(features: FeatureTable, centre: Any, scale: Any) -> FeatureTable:
    centre, scale = (
        np.broadcast_to(v, len(features))
        for v in (0 if centre is None else centre, 1 if scale is None else scale)
    )
    features.suggest(centre + scale * _AROUND)
    return features.scaled(lambda x, at: (x - centre[at]) / scale[at])


def _min_max(step: Any, features: FeatureTable) -> FeatureTable:
    features.suggest(np.linspace(step.data_min_, step.data_max_, 41))
    features = features.scaled(lambda x, at: x * step.scale_[at] + step.min_[at])
    return _clipped(features, *step.feature_range) if step.clip else features


def _max_abs(step: Any, features: FeatureTable) -> FeatureTable:
    features = _standardised(features, None, step.scale_)
    return _clipped(features, -1, 1) if getattr(step, "clip", False) else features


def _clipped(features: FeatureTable, low: float, high: float) -> FeatureTable:
    return features.scaled(
        lambda x, _: signals.clip(x, low, high) if isinstance(x, Signal) else x.clip(low, high)
    )


def _imputer(step: Any, features: FeatureTable) -> FeatureTable:
    fills = numeric(step.statistics_)
    missing = (
        isnan(features.value) if pd.isna(step.missing_values) else equal(features.value, step.missing_values)
    )
    unscaled = [
        unscale(c, fill[None])[0] if c.scale else fill
        for c, fill in zip(features.columns, fills, strict=True)
    ]
    features.suggest(fills * (1 + _AROUND / 4))
    filled = replace(
        features,
        value=where(missing, fills, features.value),
        unscaled=where(missing, np.array(unscaled), features.unscaled),
    )[~np.isnan(fills)]
    if not step.add_indicator or not len(step.indicator_.features_):
        return filled
    return features.joined([filled, features.derived(missing[step.indicator_.features_], exact=True)])


def _polynomial(step: Any, features: FeatureTable) -> FeatureTable:
    parts = []
    for powers in step.powers_:
        factors = np.repeat(np.arange(len(features)), powers)
        term = reduce(Signal.__mul__, [features.value[at] for at in factors] or [signals.number(1)])
        parts.append(features[factors] if len(factors) == 1 else features.derived(term))
    return features.joined(parts)


def affine(step: Any, function: Callable[[Any], Any], features: FeatureTable) -> Signal:
    """What a linear method gives, found by asking it. Taking off the mean first keeps digits."""
    centre = getattr(step, "mean_", getattr(step, "_x_mean", np.zeros(len(features))))
    rows = centre + np.eye(len(features) + 1, len(features), -1)
    base, *moved = np.reshape(function(table_for(step, rows)), (len(rows), -1))
    features.suggest(centre * (1 + _AROUND / 4))
    return product(features.value - centre, np.array(moved) - base) + signals.number(base)


def _encoder(step: Any, features: FeatureTable) -> FeatureTable:
    """Asks the encoder what it makes of each category, of an unknown one and of NaN."""
    categories = [numeric(own) for own in step.categories_]

    def encoded(at: int, value: float) -> Any:
        """None if it is refused."""
        row = np.array([[value if other == at else own[0] for other, own in enumerate(categories)]])
        try:
            result = step.transform(table_for(step, row))
        except ValueError:
            return None
        return np.ravel(result.toarray() if hasattr(result, "toarray") else result).astype(float)

    base = encoded(0, categories[0][0])
    result = signals.number(base)
    for at, own in enumerate(categories):
        x, known = features.value[at], own[~np.isnan(own)]
        is_unknown = ~(isnan(x) | signals.any_of(equal(x, np.append(known, np.nan))))
        cases = [(equal(x, value), value) for value in known]
        for applies, value in (*cases, (isnan(x), np.nan), (is_unknown, known.max(initial=0) + 1)):
            if (values := encoded(at, value)) is None:
                features.findings.refusals.append(applies)
            elif (changed := values != base).any():
                result = where(applies & (signals.number(changed) > 0), values, result)
        if (origin := features.columns[at].origin) is not None:
            features.findings.categories[origin] = known
    return features.derived(result, exact=True)


def _applied(function: Any, x: Signal, arguments: dict[str, Any] | None) -> Signal:
    """A function that only does arithmetic works on a signal as it does on an array."""
    if function is None:
        return x
    try:
        result = _FUNCTIONS.get(function, function)(x.reshape(1, -1), **arguments or {})
    except Exception:  # It is the user's own code.
        result = None
    if not isinstance(result, Signal):
        raise BadInput(
            f"The function {getattr(function, '__name__', function)} of a FunctionTransformer cannot be "
            f"followed. Use plain arithmetic, or one of numpy's {', '.join(f.__name__ for f in _FUNCTIONS)}."
        )
    return result.reshape(-1)


def _function(step: Any, features: FeatureTable) -> FeatureTable:
    return (
        features if step.func is None else features.derived(_applied(step.func, features.value, step.kw_args))
    )


def _power(x: Signal, power: Any) -> Signal:
    return where(equal(power, 0), signals.log(x), (x**power - 1) / power)


def _root(x: Signal, power: Any) -> Signal:
    return where(equal(power, 0), signals.exp(x), (x * power + 1) ** (1 / power))


def _power_transformer(step: Any, features: FeatureTable) -> FeatureTable:
    x, power = features.value, step.lambdas_
    features.suggest(
        step.inverse_transform(_AROUND * np.ones(len(features)))
        if step.standardize
        else _AROUND + 3 + 0 * power
    )
    if step.method == "box-cox":
        result = features.derived(where(x > 0, _power(x, power), np.nan))
    else:
        result = features.derived(where(x >= 0, _power(abs(x) + 1, power), -_power(abs(x) + 1, 2 - power)))
    return transform(step._scaler, result) if step.standardize else result


def _normaliser(step: Any, features: FeatureTable) -> FeatureTable:
    x = features.value
    norm = {
        "l1": total(abs(x)),
        "l2": signals.sqrt(total(x * x)),
        "max": reduce(signals.maximum, [abs(x[at]) for at in range(x.size)]),
    }[step.norm]
    return features.derived(x / where(equal(norm, 0), 1, norm))


def _side_by_side(step: Any, features: FeatureTable, parts: list[tuple[str, Any, Any]]) -> FeatureTable:
    results = []
    for name, part, places in parts:
        if len(chosen := features[places]):
            result, weight = transform(part, chosen), (step.transformer_weights or {}).get(name)
            results.append(result if weight is None else result.derived(result.value * weight))
    return replace(features.joined(results), is_sparse=any(result.is_sparse for result in results))


def by_columns(step: Any, features: FeatureTable, **replaced: Any) -> FeatureTable:
    places = step._transformer_to_input_indices
    parts = [(name, replaced.get(name, part), list(places[name])) for name, part, _ in step.transformers_]
    return _side_by_side(step, features, parts)


_STEPS: dict[str, Callable[[Any, FeatureTable], FeatureTable]] = {
    "Pipeline": lambda step, x: reduce(lambda so_far, part: transform(part[1], so_far), step.steps, x),
    "ColumnTransformer": by_columns,
    "FeatureUnion": lambda step, x: _side_by_side(
        step, x, [(n, t, slice(None)) for n, t in step.transformer_list]
    ),
    "StandardScaler": lambda step, x: _standardised(x, step.mean_ if step.with_mean else None, step.scale_),
    "RobustScaler": lambda step, x: _standardised(x, step.center_, step.scale_),
    "MinMaxScaler": _min_max,
    "MaxAbsScaler": _max_abs,
    "Normalizer": _normaliser,
    "PowerTransformer": _power_transformer,
    "FunctionTransformer": _function,
    "SimpleImputer": _imputer,
    "PolynomialFeatures": _polynomial,
    **dict.fromkeys(["OneHotEncoder", "OrdinalEncoder", "TargetEncoder"], _encoder),
    **dict.fromkeys(
        ["PCA", "IncrementalPCA", "TruncatedSVD", "FastICA", "FactorAnalysis", "PLSRegression"],
        lambda step, x: x.derived(affine(step, step.transform, x)),
    ),
}
