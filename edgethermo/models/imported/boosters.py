"""Boosted trees from XGBoost and LightGBM, and treelite's checkpoints.

treelite loads some models that it then predicts wrongly. Those are repaired or refused here.
"""

import importlib.util
import itertools
import json
import math
import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import treelite

from edgethermo.models.imported.features import FeatureTable, tabular
from edgethermo.models.imported.forests import NUMERIC_SPLIT, coded, forest
from edgethermo.models.imported.source import Doubles, ForeignModel, InputLayout
from edgethermo.progress import note
from edgethermo_export import signals
from edgethermo_export.signals import Signal
from edgethermo_runtime.errors import BadInput

LIGHTGBM_ZERO = 1e-35
"""LightGBM reads anything this small as zero."""
MISSING_BITS, ZERO_IS_MISSING, NAN_IS_MISSING = 0b1100, 0b0100, 0b1000
"""The part of a LightGBM split's `decision_type` that says what it counts as missing."""

Categories = dict[int, Sequence[Any]]


def from_checkpoint(model: treelite.Model, seed: int) -> ForeignModel:
    return tabular(
        "treelite",
        lambda features: forest(model, features, single=model.input_type == "float32"),
        lambda rows: treelite.gtil.predict(model, rows.astype(model.input_type)),
        model.num_feature,
        (),
        seed,
    )


def _frame(rows: Doubles, categories: Categories, names: Sequence[str] | None = None) -> pd.DataFrame:
    """As the model's user would pass them."""
    columns = {}
    for at, own in categories.items():
        values: Any = pd.Index(own)
        columns[at] = pd.Categorical.from_codes(values.astype(float).get_indexer(rows[:, at]), values)
    frame = pd.DataFrame({at: columns.get(at, values) for at, values in enumerate(rows.T)})
    return frame.set_axis(list(names), axis=1) if names else frame


class XGBoost:
    def __init__(self, model: Any) -> None:
        """`model` is a booster, a scikit-learn wrapper around one, or a model file's bytes."""
        import xgboost

        self.missing = math.nan
        if isinstance(model, xgboost.XGBModel):
            model, self.missing = model.get_booster(), model.missing
        booster = (
            model if isinstance(model, xgboost.Booster) else xgboost.Booster(model_file=bytearray(model))
        )
        if json.loads(booster.save_config())["learner"]["gradient_booster"]["name"] == "gblinear":
            raise BadInput(
                "XGBoost's gblinear has no trees. Train scikit-learn's Ridge, which is the same model."
            )
        self.rounds, best = booster.num_boosted_rounds(), booster.attr("best_iteration")
        self.booster = (
            booster[: int(best) + 1] if best is not None and int(best) + 1 < self.rounds else booster
        )
        stored = (
            booster.get_categories(export_to_arrow=True).to_arrow()
            if "c" in (booster.feature_types or ())
            else None
        )
        self.categories: Categories = {
            at: own.to_pylist() for at, (_, own) in enumerate(stored or ()) if own is not None
        }
        # treelite refuses a model that records its categories, and cuts short a text that is not ASCII.
        text = re.sub(r'"cats":\{.*?"sorted_idx":\[[\d,]*\]\},', "", self.booster.save_raw("json").decode())
        self.model = treelite.frontend.from_xgboost_json(text.encode("ascii", "replace").decode())

    def convert(self, features: FeatureTable) -> Signal:
        features = coded(features, self.categories)
        for missing in {self.missing, 0.0 if features.is_sparse else math.nan}:
            if math.isnan(missing):
                continue
            is_missing = signals.equal(features.value, missing)
            features = replace(features, unscaled=signals.where(is_missing, math.nan, features.unscaled))
            features.suggest(np.full((1, len(features)), missing))
        return forest(self.model, features, single=True)

    def source(self, seed: int, layout: InputLayout) -> ForeignModel:
        import xgboost

        self.missing = 0.0 if layout.sparse else self.missing
        booster, names = self.booster, self.booster.feature_names
        if (kept := booster.num_boosted_rounds()) < self.rounds:
            note(f"Training stopped early, so the best {kept} of {self.rounds} rounds are kept.")

        def predict(rows: Doubles) -> Any:
            table = _frame(rows, self.categories, names) if self.categories else rows
            known: dict[str, Any] = {"feature_names": names, "feature_types": booster.feature_types}
            return booster.predict(
                xgboost.DMatrix(table, missing=self.missing, enable_categorical=True, **known)
            )

        source = tabular("XGBoost", self.convert, predict, booster.num_features(), names or (), seed)
        if (
            layout.sparse is None
            and math.isnan(self.missing)
            and (at := self._seems_sparse(source)) is not None
        ):
            raise BadInput(
                f"The trees take a missing value of input {at + 1} to be like a zero, as they do when fitted "
                "on a sparse matrix. XGBoost does not record whether it was. Give --sparse if a zero is to "
                "count as missing, or else --dense."
            )
        return source

    def _seems_sparse(self, source: ForeignModel) -> int | None:
        """A feature whose gaps in training went with its lowest values, where gaps at random would go with
        the middling ones; and for which a gap and a zero now get different answers."""
        assert source.predict
        rows = source.samples[np.isfinite(source.samples).all(axis=1)].astype(float)
        for at, splits in _splits_for_gaps(self.model).items():
            thresholds, goes_left, gains = np.array(splits).T
            # A split that only parts the gaps from the rest lies at twice the largest value, and a hair more.
            is_switch = np.isclose(thresholds - thresholds.round(3), 1e-5, atol=2e-6).all()
            real = (goes_left > 0) | (thresholds < 1.9 * thresholds[goes_left > 0].max(initial=0))
            is_low = real.any() and np.average(goes_left[real], weights=gains[real] + 1e-9) > 0.8
            is_low = is_low and 0 < thresholds[goes_left > 0].min() < 0.6 * thresholds[real].max()
            if is_switch or is_low:
                gap, zero, middle = (
                    source.predict(np.where(np.arange(rows.shape[1]) == at, value, rows))
                    for value in (np.nan, 0, np.median(thresholds))
                )
                is_like_zero = is_switch or abs(np.mean(gap - zero)) < 0.7 * abs(np.mean(gap - middle))
                if is_like_zero and np.abs(gap - zero).max() > 0.01:
                    return at
        return None


def _splits_for_gaps(model: treelite.Model) -> dict[int, list[tuple[float, bool, float]]]:
    """By feature, the threshold, the side for a gap and the gain of each split that its gaps can reach."""
    found: dict[int, list[tuple[float, bool, float]]] = {}
    # Later trees fit noise.
    for tree in map(model.get_tree_accessor, range(min(model.num_tree, 10))):
        kind, feature, threshold, goes_left, gain, left, right = (
            tree.get_field(name).tolist()
            for name in ("node_type", "split_index", "threshold", "default_left", "gain", "cleft", "cright")
        )
        nodes: list[tuple[int, frozenset[int]]] = [(0, frozenset())]
        while nodes:
            node, present = nodes.pop()
            if left[node] < 0:
                continue
            if kind[node] == NUMERIC_SPLIT and feature[node] not in present:
                found.setdefault(feature[node], []).append((threshold[node], goes_left[node], gain[node]))
            usual, other = (left[node], right[node]) if goes_left[node] else (right[node], left[node])
            nodes += [(usual, present), (other, present | {feature[node]})]
    return found


class LightGBM:
    def __init__(self, model: Any, stated: Sequence[str] = ()) -> None:
        """`model` is a booster, a wrapper or a file's text. `stated` names the pandas categories."""
        self.text = text = (
            model if isinstance(model, str) else getattr(model, "booster_", model).model_to_string()
        )
        if "end of trees" not in text:
            raise ValueError("it is cut short")
        if "1" in self._field("is_linear"):
            raise BadInput("LightGBM's linear trees are not supported. Train without linear_tree.")
        if "sqrt" in self._field("objective"):
            raise BadInput("LightGBM's reg_sqrt is not supported. Train without it.")

        # treelite knows only NaN as missing, so such splits are told to expect it, and get it for zero.
        features = np.array(self._field("split_feature"), int)
        zero_is_missing = np.array(self._field("decision_type"), int) & MISSING_BITS == ZERO_IS_MISSING
        if set(features[zero_is_missing]) & set(features[~zero_is_missing]):
            raise BadInput(
                "The model treats zero as missing in some splits of a feature only. Train it in one go."
            )
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.txt"
            path.write_text(re.sub(r"(?m)(?<=^decision_type=).*", _expecting_nan, text), encoding="utf-8")
            self.model = treelite.frontend.load_lightgbm_model(path)
        self.zero_is_missing = np.isin(np.arange(self.model.num_feature), features[zero_is_missing])
        self.categories = self._categories(stated)

    def _field(self, name: str) -> list[str]:
        return " ".join(re.findall(rf"^{name}=(.*)$", self.text, re.MULTILINE)).split()

    def _categories(self, stated: Sequence[str]) -> Categories:
        """The file lists each pandas category's values, but not its column. An ordered one looks numeric."""
        found = re.search(r"^pandas_categorical:(.*)$", self.text, re.MULTILINE)
        lists = (found and json.loads(found[1])) or []
        names, ranges = self._field("feature_names"), self._field("feature_infos")
        features = np.array(self._field("split_feature"), int)
        thresholds = np.array(self._field("threshold"), float)
        named = {name.casefold().replace(" ", "_") for name in stated}

        def fits(at: int, size: int) -> bool:
            ends = [float(end) for end in re.findall(r"[^][:]+", ranges[at].replace("none", ""))]
            if named and (not ends or ranges[at][0] == "["):
                return names[at].casefold() in named
            return (
                all(end.is_integer() and -1 <= end < size for end in ends)
                and (np.round(2 * thresholds[features == at], 6) % 1 == 0).all().item()
            )

        options = [[at for at in range(len(names)) if fits(at, len(own))] for own in lists]
        choices: list[tuple[int, ...]] = [()]
        for places in options:
            longer = ((*chosen, at) for chosen in choices for at in places if at > max(chosen, default=-1))
            choices = list(itertools.islice(longer, 10_000))
        # A column that no tree uses may as well be any other such column.
        used = set(features.tolist())
        meanings = {tuple(at if at in used else None for at in chosen): chosen for chosen in choices}
        if len(meanings) != 1:
            doubtful = [names[at] for at in sorted({at for places in options for at in places})] or names
            raise BadInput(
                f"The model was trained on {len(lists)} pandas categories, and does not record which of "
                f"{', '.join(doubtful)} they are. Name each with --category."
            )
        return dict(zip(next(iter(meanings.values())), lists, strict=True))

    def convert(self, features: FeatureTable) -> Signal:
        features = coded(features, self.categories)
        is_zero = abs(features.value) <= LIGHTGBM_ZERO
        zero = signals.where(signals.number(self.zero_is_missing) > 0, np.nan, features.unscaled * 0)
        is_plain = signals.number(
            np.array([not column.scale for column in features.columns]) | self.zero_is_missing
        )
        unscaled = signals.where(is_zero & (is_plain > 0), zero, features.unscaled)
        return forest(self.model, replace(features, unscaled=unscaled), single=False)

    def source(self, seed: int) -> ForeignModel:
        """The lightgbm package is needed only to check the result."""
        predict = None
        if importlib.util.find_spec("lightgbm"):
            import lightgbm

            booster = lightgbm.Booster(model_str=self.text)

            def predict(rows: Doubles) -> Any:
                return booster.predict(_frame(rows, self.categories) if self.categories else rows)

        return tabular(
            "LightGBM", self.convert, predict, self.model.num_feature, self._field("feature_names"), seed
        )


def _expecting_nan(decision_types: re.Match[str]) -> str:
    types = np.array(decision_types[0].split(), int)
    changed = np.where(types & MISSING_BITS == ZERO_IS_MISSING, types & ~MISSING_BITS | NAN_IS_MISSING, types)
    return " ".join(map(str, changed))
