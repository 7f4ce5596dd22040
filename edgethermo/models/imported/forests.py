"""Another library's trees as a program's forest, which splits on float32 readings by `<=` alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import treelite
from treelite.model_builder import Metadata, ModelBuilder, PostProcessorFunc, TreeAnnotation

from edgethermo.models.imported.features import FeatureTable, last_reading
from edgethermo.models.imported.source import Doubles
from edgethermo_export import signals
from edgethermo_export.program import trees as codes
from edgethermo_export.signals import Signal
from edgethermo_runtime.errors import BadInput

NUMERIC_SPLIT = 1


def forest(original: treelite.Model, features: FeatureTable, *, single: bool) -> Signal:
    """`single` says that the library rounds its features to float32 before it compares them."""
    model = treelite.Model.deserialize_bytes(original.serialize_bytes())
    header: Any = model.get_header_accessor()
    if np.max(header.get_field("num_class")) > 1:
        raise BadInput("The model is a classifier, and a temperature needs a regressor.")
    if not model.num_tree:
        raise BadInput("The model has no trees. Train it before you import it.")
    trees = [model.get_tree_accessor(number) for number in range(model.num_tree)]
    _move_thresholds(trees, features, single)
    members = _without_categories(trees, features)
    vector = signals.concat([features.unscaled, *members]) if members else features.unscaled
    header.set_field("num_feature", np.array([vector.size], np.int32))
    return signals.forest(model, vector)


def _move_thresholds(trees: Sequence[Any], features: FeatureTable, single: bool) -> None:
    """Each to the last reading that the library sends to the same side."""
    kind, feature, threshold, comparison = (
        np.concatenate([tree.get_field(name) for tree in trees])
        for name in ("node_type", "split_index", "threshold", "cmp")
    )
    moves = (kind == NUMERIC_SPLIT) & np.isfinite(threshold)
    for is_strict in (False, True):
        alike = moves & (np.isin(comparison, (codes.LESS, codes.GREATER_OR_EQUAL)) == is_strict)
        for at in np.unique(feature[alike]):
            own, column = alike & (feature == at), features.columns[at]
            values, places = np.unique(threshold[own], return_inverse=True)

            def goes_left(
                x: Doubles, values: Any = values, column: Any = column, strict: bool = is_strict
            ) -> Any:
                scaled = column.scaled(x).astype(np.float32 if single else np.float64)
                return scaled < values if strict else scaled <= values

            was_single = not single and not column.scale and _lie_between_singles(values)
            last = last_reading(goes_left, len(values), was_single or (single and not column.scale))
            threshold[own] = last[places]
            features.findings.ties = 1 if is_strict else -1
            features.findings.splits_on_rounded |= column.is_rounded
            if column.origin is not None:
                features.findings.values[column.origin].append(last)
                features.findings.singles |= {column.origin} if was_single else set()
    comparison[moves] = np.where(comparison[moves] >= codes.GREATER, codes.GREATER, codes.LESS_OR_EQUAL)
    ends = np.cumsum([len(tree.get_field("cmp")) for tree in trees])[:-1]
    for tree, values, kinds in zip(trees, np.split(threshold, ends), np.split(comparison, ends), strict=True):
        tree.set_field("threshold", values)
        tree.set_field("cmp", kinds)


def _lie_between_singles(thresholds: Any) -> bool:
    """Halfway between two float32s, the last bits of a float64 are zero. LightGBM moves one step up."""
    sized = thresholds[(np.abs(thresholds) > 1e-30) & (np.abs(thresholds) < 1e30)].astype(np.float64)
    return bool((sized.view(np.int64) + 1 & 0xFFFF <= 2).all())


def _without_categories(trees: Sequence[Any], features: FeatureTable) -> list[Signal]:
    """Each set of categories becomes a feature of its own, which is 1 for a member. Returns those."""
    splits = []
    for tree in trees:
        starts, stops = (tree.get_field(f"category_list_{end}") for end in ("begin", "end"))
        for node in np.flatnonzero(tree.get_field("node_type") == codes.CATEGORICAL_SPLIT):
            members = tuple(sorted(tree.get_field("category_list")[starts[node] : stops[node]].tolist()))
            splits.append((tree, node, (int(tree.get_field("split_index")[node]), members)))
    sets = sorted({key for _, _, key in splits})
    places = {key: len(features) + at for at, key in enumerate(sets)}
    for tree, node, key in splits:
        members_go_right = tree.get_field("category_list_right_child")[node]
        changes = {"node_type": NUMERIC_SPLIT, "split_index": places[key], "threshold": 0.5}
        for name, value in (
            changes | {"cmp": codes.LESS_OR_EQUAL if members_go_right else codes.GREATER}
        ).items():
            values = tree.get_field(name).copy()
            values[node] = value
            tree.set_field(name, values)
    added = []
    for at in dict.fromkeys(feature for feature, _ in sets):
        own, x = [members for feature, members in sets if feature == at], features.value[at]
        known = sorted({code for members in own for code in members})
        result = signals.where(signals.isnan(x), np.full(len(own), np.nan), 0)
        for code in known:
            is_member = np.array([code in members for members in own])
            result = signals.where(signals.equal(signals.floor(x), code), is_member, result)
        added.append(result)
        if (origin := features.columns[at].origin) is not None:
            features.findings.categories[origin] = [*known, max(known, default=0) + 1]
    return added


def coded(features: FeatureTable, categories: dict[int, Sequence[Any]]) -> FeatureTable:
    """With each of these columns as its place among its categories, or NaN if it is none of them."""
    parts = [features[[at]] for at in range(len(features))]
    for at, own in categories.items():
        code = signals.number(np.nan)
        for place, value in enumerate(numeric(own)):
            code = signals.where(signals.equal(features.value[at], value), place, code)
        parts[at] = features.derived(code, exact=True)
        if (origin := features.columns[at].origin) is not None:
            features.findings.categories[origin] = numeric(own)
    return features.joined(parts) if categories else features


def numeric(categories: Sequence[Any]) -> Doubles:
    if text := [value for value in categories if isinstance(value, str | bytes)]:
        raise BadInput(
            f"The model has categories that are text, such as {str(text[0])!r}, and a channel holds numbers. "
            "Train it on the numbers that the equipment reports."
        )
    return np.array(categories, np.float64)


def from_attributes(given: dict[str, Any], count: int) -> treelite.Model:
    """The trees of an ONNX TreeEnsembleRegressor that reads `count` features."""
    aggregate = given.get("aggregate_function", b"SUM")
    if aggregate not in (b"SUM", b"AVERAGE") or given.get("post_transform", b"NONE") != b"NONE":
        raise BadInput("Only trees whose answers are summed or averaged can be imported. Import a regressor.")
    targets, numbers = given["n_targets"], sorted(set(given["nodes_treeids"]))
    leaves: dict[tuple[int, int], Doubles] = {}
    for tree, node, target, weight in zip(
        *(given[f"target_{name}"] for name in ("treeids", "nodeids", "ids", "weights")), strict=True
    ):
        leaves.setdefault((tree, node), np.zeros(targets))[target] += weight
    builder = ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=Metadata(count, "kRegressor", aggregate == b"AVERAGE", targets, [1] * targets, (targets, 1)),
        tree_annotation=TreeAnnotation(len(numbers), [-(targets > 1)] * len(numbers), [0] * len(numbers)),
        postprocessor=PostProcessorFunc("identity"),
        base_scores=list(given.get("base_values", [0.0] * targets)),
    )
    names = ("treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids")
    missing = given.get("nodes_missing_value_tracks_true") or [0] * len(given["nodes_modes"])
    rows: dict[int, list[Any]] = {number: [] for number in numbers}
    for number, *row in zip(*(given[f"nodes_{name}"] for name in names), missing, strict=True):
        rows[number].append(row)
    for number in numbers:
        builder.start_tree()
        for node, mode, feature, value, yes, no, missing_is_yes in rows[number]:
            builder.start_node(node)
            if mode == b"LEAF":
                leaf = leaves.get((number, node), np.zeros(targets)).tolist()
                builder.leaf(leaf if targets > 1 else leaf[0])
            elif mode in (b"BRANCH_EQ", b"BRANCH_NEQ"):
                builder.categorical_test(
                    feature,
                    default_left=bool(missing_is_yes),
                    category_list=[int(value)],
                    category_list_right_child=mode == b"BRANCH_NEQ",
                    left_child_key=yes,
                    right_child_key=no,
                )
            else:
                builder.numerical_test(
                    feature,
                    value,
                    default_left=bool(missing_is_yes),
                    opname=_COMPARISONS[mode],
                    left_child_key=yes,
                    right_child_key=no,
                )
            builder.end_node()
        builder.end_tree()
    return builder.commit()


_COMPARISONS = {b"BRANCH_LEQ": "<=", b"BRANCH_LT": "<", b"BRANCH_GTE": ">=", b"BRANCH_GT": ">"}
