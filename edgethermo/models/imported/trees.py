"""Tree ensembles from XGBoost, LightGBM, scikit-learn and treelite.

treelite loads some models that it then predicts wrongly. Those are repaired or refused here.
"""

import importlib.util
import math
import re
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import treelite
from numpy.typing import NDArray

from edgethermo.models.imported.source import Source
from edgethermo.progress import note
from edgethermo_export import signals
from edgethermo_export.program import Floats
from edgethermo_export.program.trees import ensemble
from edgethermo_export.signals import Signal
from edgethermo_runtime.errors import BadInput

PROBES = 400

LIGHTGBM_ZERO = 1e-35
"""LightGBM reads anything this small as zero."""
MISSING_BITS, ZERO_IS_MISSING, NAN_IS_MISSING = 0b1100, 0b0100, 0b1000
"""The part of a LightGBM split's `decision_type` that says what it counts as missing."""


def from_checkpoint(model: treelite.Model, seed: int) -> Source:
    return _source(
        "treelite", model, lambda rows: treelite.gtil.predict(model, rows.astype(model.input_type)), seed
    )


def from_xgboost(model: Any, seed: int) -> Source:
    """`model` is a booster, a scikit-learn wrapper around one, or a model file's bytes."""
    import xgboost

    missing = math.nan
    if isinstance(model, xgboost.XGBModel):
        model, missing = model.get_booster(), model.missing
    booster = model if isinstance(model, xgboost.Booster) else xgboost.Booster(model_file=bytearray(model))
    rounds, best = booster.num_boosted_rounds(), booster.attr("best_iteration")
    if best is not None and int(best) + 1 < rounds:
        note(f"Training stopped early, so the best {int(best) + 1} of {rounds} rounds are kept.")
        booster = booster[: int(best) + 1]
    return _source(
        "XGBoost",
        treelite.frontend.from_xgboost(booster),
        lambda rows: booster.predict(xgboost.DMatrix(rows, missing=missing), validate_features=False),
        seed,
        booster.feature_names or (),
        None if math.isnan(missing) else lambda x: signals.where(signals.equal(x, missing), math.nan, x),
        special=missing,
    )


def from_lightgbm(text: str, seed: int) -> Source:
    """`text` is a model file's content. The lightgbm package is needed only to check the result."""

    def field(name: str) -> list[str]:
        return " ".join(re.findall(rf"^{name}=(.*)$", text, re.MULTILINE)).split()

    if "end of trees" not in text:
        raise ValueError("it is cut short")
    if "1" in field("is_linear"):
        raise BadInput("LightGBM's linear trees are not supported. Train without linear_tree.")
    if "sqrt" in field("objective"):
        raise BadInput("LightGBM's reg_sqrt is not supported. Train without it.")

    # treelite knows only NaN as missing, so such splits are told to expect it, and their zeros become NaN.
    features = np.array(field("split_feature"), int)
    zero_is_missing = np.array(field("decision_type"), int) & MISSING_BITS == ZERO_IS_MISSING
    if set(features[zero_is_missing]) & set(features[~zero_is_missing]):
        raise BadInput(
            "The model treats zero as missing in some splits of a feature only. Train it in one go."
        )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.txt"
        path.write_text(re.sub(r"(?m)(?<=^decision_type=).*", _expecting_nan, text), encoding="utf-8")
        model = treelite.frontend.load_lightgbm_model(path)
    zero = np.where(np.isin(np.arange(model.num_feature), features[zero_is_missing]), np.nan, 0.0)

    predict = None
    if importlib.util.find_spec("lightgbm"):
        import lightgbm

        predict = lightgbm.Booster(model_str=text).predict
    return _source(
        "LightGBM",
        model,
        predict,
        seed,
        field("feature_names"),
        lambda x: signals.where(abs(x) <= LIGHTGBM_ZERO, zero, x),
    )


def _expecting_nan(decision_types: re.Match[str]) -> str:
    types = np.array(decision_types[0].split(), int)
    changed = np.where(types & MISSING_BITS == ZERO_IS_MISSING, types & ~MISSING_BITS | NAN_IS_MISSING, types)
    return " ".join(map(str, changed))


def from_sklearn(estimator: Any, seed: int) -> Source:
    from sklearn.base import is_regressor
    from sklearn.utils import get_tags
    from sklearn.utils.validation import check_is_fitted

    check_is_fitted(estimator)
    if not is_regressor(estimator):
        raise BadInput(f"{type(estimator).__name__} is not a regressor, and a temperature needs one.")

    def predict(rows: Floats) -> Any:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return estimator.predict(rows)

    return _source(
        "scikit-learn",
        treelite.sklearn.import_model(estimator),
        predict,
        seed,
        list(getattr(estimator, "feature_names_in_", ())),
        takes_missing=get_tags(estimator).input_tags.allow_nan,
    )


def _source(
    library: str,
    model: treelite.Model,
    predict: Callable[[Floats], Any] | None,
    seed: int,
    feature_names: Sequence[str] = (),
    prepare: Callable[[Signal], Signal] | None = None,
    *,
    takes_missing: bool = True,
    special: float = math.nan,
) -> Source:
    if np.max(model.get_header_accessor().get_field("num_class")) > 1:
        raise BadInput("The model is a classifier, and a temperature needs a regressor.")
    if not model.num_tree:
        raise BadInput("The model has no trees. Train it before you import it.")
    return Source(
        library,
        lambda features: signals.forest(model, prepare(features) if prepare else features),
        predict and (lambda windows: np.reshape(predict(windows[:, 0]), (len(windows), -1))),
        _probes(model, special, seed),
        takes_missing=takes_missing,
        feature_names=feature_names,
    )


def _probes(model: treelite.Model, special: float, seed: int) -> Floats:
    """Rows on the thresholds and one float32 either side, then NaN, zero or `special` in each feature."""
    random = np.random.default_rng(seed)
    splits = [(tree, tree.left != tree.right) for tree in ensemble(model).trees]
    features = np.concatenate([tree.feature[inner] for tree, inner in splits])
    thresholds = np.concatenate([tree.threshold[inner] for tree, inner in splits])
    columns: list[NDArray[Any]] = []
    for feature in range(model.num_feature):
        own = thresholds[(features == feature) & (np.abs(thresholds) < 1e30)]
        values = random.choice(own if len(own) else np.zeros(1, np.float32), PROBES)
        columns.append(
            np.nextafter(values, values + random.choice(np.array([-1e30, 0, 1e30], np.float32), PROBES))
        )
    rows = np.column_stack(columns)
    places = np.vstack([np.eye(model.num_feature, dtype=bool), np.ones((1, model.num_feature), bool)])
    odd = [np.where(places, value, random.choice(rows, len(places))) for value in (math.nan, 0, special)]
    return np.vstack([rows, *odd], dtype=np.float32)
