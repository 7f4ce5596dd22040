"""Rounds a trained forest to values that take less room. The native back end sees that, and stores it so."""

import math
from typing import Any

import numpy as np
import treelite

from edgethermo_export.program import Floats
from edgethermo_export.program.trees import LESS


def compact(model: treelite.Model, noise: float) -> treelite.Model:
    """The forest with leaves of one byte or two, whichever first adds under `noise` of RMS error.

    XGBoost's thresholds also lose their last 8 bits, which a node then has for naming its feature.
    """
    model = treelite.Model.deserialize_bytes(model.serialize_bytes())
    header: Any = model.get_header_accessor()
    trees: list[Any] = [model.get_tree_accessor(number) for number in range(model.num_tree)]
    field = "leaf_vector" if len(trees[0].get_field("leaf_vector")) else "leaf_value"
    share = 1 / len(trees) if header.get_field("average_tree_output")[0] else 1
    header.set_field("average_tree_output", np.zeros(1, np.uint8))
    leaves = [tree.get_field(field) * share for tree in trees]
    widest = max(float(np.ptp(values)) for values in leaves) or 1
    grains = (2.0 ** math.ceil(math.log2(widest / (steps - 3))) for steps in (2**8, 2**16))
    grain = next((grain for grain in grains if grain * math.sqrt(len(trees) / 12) <= noise), 0)
    for tree, values in zip(trees, leaves, strict=True):
        tree.set_field(field, np.round(values / grain) * grain if grain else values)
        thresholds, splits = tree.get_field("threshold"), tree.get_field("cleft") >= 0
        if thresholds.dtype == np.float32 and (tree.get_field("cmp")[splits] == LESS).all():
            tree.set_field("threshold", _rounded_down(thresholds))
    return model


def _rounded_down(thresholds: Floats) -> Floats:
    """Down, so that a reading that equals a threshold still goes right."""
    bits = thresholds.view(np.uint32)
    lower = np.where(thresholds > 0, bits & 0xFFFFFF00, bits | 0x800000FF).astype(np.uint32).view(np.float32)
    return np.where(np.isfinite(thresholds), lower, thresholds)
