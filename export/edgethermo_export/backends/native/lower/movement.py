"""Operators that only move values about, which emit no code."""

from typing import Any

import numpy as np

from edgethermo_export.backends.native.ir import cells as cell
from edgethermo_export.backends.native.ir.cells import Cells
from edgethermo_export.backends.native.lower.operator import Operator, Rule


def _dropout(op: Operator) -> Cells:
    return op.refuse("in training mode") if op.optional(2, False) else op.input(0)


def _reshape(op: Operator) -> Cells:
    data = op.input(0)
    return data.reshape([size or data.shape[axis] for axis, size in enumerate(op.constant(1))])


def _flatten(op: Operator) -> Cells:
    data = op.input(0)
    return data.reshape(int(np.prod(data.shape[: op.attribute("axis", 1)])), -1)


def _slice(op: Operator) -> Cells:
    data, starts, stops = op.input(0), op.constant(1).tolist(), op.constant(2).tolist()
    key = [slice(None)] * data.ndim
    axes, steps = op.optional(3, range(len(starts))), op.optional(4, [1] * len(starts))
    for axis, start, stop, step in zip(axes, starts, stops, steps, strict=True):
        # Going backwards from before the start, ONNX still takes the first element and Python none.
        key[axis] = slice(max(start, -data.shape[axis]), stop, step)
    return data[tuple(key)]


def _split(op: Operator) -> list[Cells]:
    parts = np.cumsum(op.constant(1))[:-1] if op.has(1) else len(op.node.output)
    return np.split(op.input(0), parts, op.attribute("axis", 0))


def _expand(op: Operator) -> Cells:
    data = op.input(0)
    return np.broadcast_to(data, np.broadcast_shapes(data.shape, tuple(op.constant(1))))


def _pad(op: Operator) -> Cells:
    data, widths = op.input(0), op.constant(1).reshape(2, -1).T
    kept = [slice(max(-a, 0), size - max(-b, 0)) for size, (a, b) in zip(data.shape, widths, strict=True)]
    mode = op.attribute("mode", "constant")
    fill: dict[str, Any] = {"constant_values": cell.constant(op.optional(2, 0))} if mode == "constant" else {}
    return np.asarray(np.pad(data[tuple(kept)], widths.clip(min=0), mode, **fill))


RULES: dict[str, Rule] = {
    "Concat": lambda op: np.concatenate(op.inputs(), op.attribute("axis")),
    "Dropout": _dropout,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": lambda op: np.asarray(op.input(0).take(op.constant(1), op.attribute("axis", 0))),
    "Identity": lambda op: op.input(0),
    "Pad": _pad,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": lambda op: op.input(0).squeeze(tuple(op.constant(1)) if op.has(1) else None),
    "Tile": lambda op: np.tile(op.input(0), op.constant(1)),
    "Transpose": lambda op: op.input(0).transpose(op.attribute("perm")),
    "Unsqueeze": lambda op: np.expand_dims(op.input(0), tuple(op.constant(1).ravel())),
}
