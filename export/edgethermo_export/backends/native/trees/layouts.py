"""Chooses a forest's layout, and makes the tables that edgethermo_trees.h walks."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgethermo_export.backends.native.options import Options
from edgethermo_export.backends.native.trees.nodes import Nodes
from edgethermo_export.backends.native.trees.tops import MAX_DEPTH, Top, best_top
from edgethermo_export.backends.native.unsupported import Unsupported
from edgethermo_runtime.errors import BadInput

# A node of a heap names a key in one byte, and each feature has two keys.
MAX_BYTE_FEATURES = 128
# Filled out to more than this many times its leaves, a forest takes more room than it does linked.
MAX_GROWTH = 2.5
ABREAST = 8
# Up to this many trees are worth the flash that their top levels take as code.
MAX_BRANCHING = 24
# A tree that is filled out this far takes 9 KiB.
MAX_DATA_DEPTH = 10


class Stored(NamedTuple):
    """Trees in one of the layouts of edgethermo_trees.h."""

    layout: str
    nodes: Nodes
    tables: dict[str, NDArray[Any]]
    top: Top | None = None


def store(nodes: Nodes, features: int, options: Options) -> Stored:
    depth, top = int(nodes.depths.max()), None
    upper = nodes.filled_out(min(depth, MAX_DEPTH))
    if not options.small_core:
        top = best_top(nodes.splits(upper[:-1]), depth, features, options.lanes)
    dense = len(nodes.roots) * 2**depth <= MAX_GROWTH * len(nodes.key) / 2
    if features > MAX_BYTE_FEATURES or not (dense or (top and depth <= MAX_DEPTH)):
        return _linked(nodes.narrowed(), top)
    narrow = nodes.narrowed()
    if not top:
        narrow = narrow.in_integers() if options.small_core else narrow
        branches = (
            options.unroll and not options.smallest and depth >= 4 and len(nodes.roots) <= MAX_BRANCHING
        )
        return Stored("branching" if branches else "heap", narrow, _heap(narrow, depth))
    if top.depth == depth and narrow.values[0].nbytes == 1:
        return Stored("ranked", narrow, {"tops.leaves": top.by_group(narrow.values[upper[-1]])}, top)
    return Stored("ranked", nodes, _branches(nodes, depth, top.depth), top)


def as_data(nodes: Nodes, features: int, depth: int) -> Stored:
    """A heap whose form depends on nothing that was fitted."""
    if depth > MAX_DATA_DEPTH or features > MAX_BYTE_FEATURES:
        raise BadInput(
            f"--parameters takes trees of up to {MAX_DATA_DEPTH} levels and {MAX_BYTE_FEATURES} features, "
            f"and these have {depth} and {features}. Train shallower trees, or export each model as code."
        )
    return Stored("heap", nodes, _heap(nodes, depth, may_pack=False))


def _heap(nodes: Nodes, depth: int, may_pack: bool = True) -> dict[str, NDArray[Any]]:
    *splits, leaves = (level[::-1] for level in nodes.filled_out(depth))
    order, unread = np.concatenate([nodes.roots, *splits]), len(nodes.roots) * bool(splits)
    thresholds, keys = nodes.threshold[order], nodes.key[order].astype(np.uint8)
    if may_pack and (thresholds & 0xFF == 0xFF).all():
        return {"thresholds": (thresholds ^ ~keys)[unread:], "leaves": nodes.values[leaves]}
    return {"thresholds": thresholds[unread:], "keys": keys, "leaves": nodes.values[leaves]}


def _branches(nodes: Nodes, depth: int, top_depth: int) -> dict[str, NDArray[Any]]:
    *splits, leaves = (
        level.reshape(len(nodes.roots) << top_depth, -1) for level in nodes.filled_out(depth)[top_depth:]
    )
    parts = [nodes.values[leaves].reshape(len(leaves), -1).view(np.uint32)]
    if splits:
        order = np.hstack(splits)
        keys = np.pad(nodes.key[order].astype(np.uint8), ((0, 0), (1, -leaves.shape[1] % 4)))
        parts = [keys.view("<u4"), nodes.threshold[order], *parts]
    return {"branches": np.hstack(parts)}


def _linked(nodes: Nodes, top: Top | None) -> Stored:
    """Trees of like depth walk abreast, and the empty leaf makes up their number."""
    order, spare = np.argsort(-nodes.depths, kind="stable"), -len(nodes.roots) % ABREAST
    roots = np.append(nodes.roots[order], np.full(spare, len(nodes.key) - 1))
    nodes = replace(nodes, roots=roots, depths=nodes.depths[order])
    *upper, below = nodes.filled_out(top.depth if top else 0)
    to_left = nodes.children[:, 0] - np.arange(len(nodes.key))
    if to_left.max() >= 1 << 16:
        raise Unsupported("a tree with more than 65,535 nodes on one level")
    tables: dict[str, NDArray[Any]] = {
        "roots": below.astype(np.uint32),
        "thresholds": nodes.threshold,
        "keys": nodes.key.astype(np.uint16),
        "to_left": to_left.astype(np.uint16),
        "depths": (nodes.depths[::ABREAST] - len(upper)).clip(min=0).astype(np.uint16),
        "leaves": nodes.values,
    }
    return Stored("linked", nodes, tables, top and replace(top, levels=nodes.splits(upper)))
