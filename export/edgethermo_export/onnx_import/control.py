"""Loops are written out, branches are chosen or blended, and sequences exist only while tracing."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np

from edgethermo_export.onnx_import.tracing import Call, NotStatic, Rule, Value

MAX_TURNS = 10_000


def stack(values: Sequence[Value], axis: int = 0) -> Value:
    if not values:
        raise NotStatic("a loop of no turns")
    parts = [value.reshape(*np.expand_dims(value.example, axis).shape) for value in values]
    graph = values[0].graph
    if not any(part.name for part in parts):
        return graph.constant(np.concatenate([part.example for part in parts], axis))
    return graph.Concat(*parts, axis=axis)


def _loop(op: Call) -> list[Any]:
    turns, going, state = op.fixed(0, np.inf), op[1] or op.graph.constant(True), list(op.inputs[2:])
    scanned = []
    for turn in count():
        if turn >= turns or (op[1] and not going.name and not going.example):
            break
        if (op[1] and going.name) or turn > MAX_TURNS:
            raise NotStatic(f"a Loop whose length depends on the data, or is over {MAX_TURNS:,}")
        going, *results = op.subgraph("body", [op.graph.constant(np.int64(turn)), going, *state])
        state = results[: len(state)]
        scanned.append(results[len(state) :])
    return state + [stack([turn[at] for turn in scanned]) for at in range(len(op.node.output) - len(state))]


def _scan(op: Call) -> list[Any]:
    count = op.get("num_scan_inputs")
    state, sequences = list(op.inputs[:-count]), []

    def setting(name: str, at: int) -> int:
        return int(op.get(name)[at]) if op.get(name) else 0

    for at, value in enumerate(op.inputs[-count:]):
        axis = setting("scan_input_axes", at)
        steps = [op.graph.Gather(value, step, axis=axis) for step in range(value.shape[axis])]
        sequences.append(steps[:: -1 if setting("scan_input_directions", at) else 1])
    scanned = []
    for step in zip(*sequences, strict=True):
        results = op.subgraph("body", [*state, *step])
        state = results[: len(state)]
        scanned.append(results[len(state) :])
    return state + [
        stack(steps[:: -1 if setting("scan_output_directions", at) else 1], setting("scan_output_axes", at))
        for at, steps in enumerate(zip(*scanned, strict=True))
    ]


def _if(op: Call) -> list[Any]:
    if not op[0].name:
        return op.subgraph("then_branch" if op[0].example else "else_branch", [])
    pairs = list(zip(op.subgraph("then_branch", []), op.subgraph("else_branch", []), strict=True))
    if not all(isinstance(one, Value) and one.shape == other.shape for one, other in pairs):
        raise NotStatic("an If whose branches give different shapes")
    return [op.graph.Where(op[0].reshape(), *pair) for pair in pairs]


def _insert(op: Call) -> tuple[Value, ...]:
    at = int(op.fixed(2, len(op[0])))
    return (*op[0][:at], op[1], *op[0][at:])


def _join(op: Call) -> Value:
    return (
        stack(op[0], op.get("axis")) if op.get("new_axis") else op.graph.Concat(*op[0], axis=op.get("axis"))
    )


def _split(op: Call) -> tuple[Value, ...]:
    axis, sizes = op.get("axis", 0), np.asarray(op.fixed(1, 1))
    places = np.arange(op[0].shape[axis])
    parts = np.split(places, np.cumsum(sizes)[:-1] if sizes.ndim else places[sizes::sizes])
    keeps_axis = op[1] or op.get("keepdims", 1)
    return tuple(op.graph.Gather(op[0], part if keeps_axis else part[0], axis=axis) for part in parts)


RULES: dict[str, Rule] = {
    "ConcatFromSequence": _join,
    "Identity": lambda op: op[0],
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceAt": lambda op: op[0][int(op.fixed(1))],
    "SequenceConstruct": lambda op: tuple(op.inputs),
    "SequenceEmpty": lambda op: (),
    "SequenceInsert": _insert,
    "SequenceLength": lambda op: op.graph.constant(np.int64(len(op[0]))),
    "SplitToSequence": _split,
}
