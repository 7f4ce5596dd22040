"""LSTM, GRU and RNN, with their overlapping windows advanced together.

A windowed recurrence restarts from its initial state at every tick, so one state cannot be carried on.
All the overlapping windows are kept instead, and each sample advances every one of them by a position.
That is one matrix product per tick, which reads the weights once, and it gives the same result.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from edgethermo_export.backends.native.ir import cells as cell
from edgethermo_export.backends.native.ir.cells import Cells
from edgethermo_export.backends.native.ir.expressions import A, B, C, apply
from edgethermo_export.backends.native.ir.function import Function
from edgethermo_export.backends.native.ir.loops import Argument, Kernel, Struct
from edgethermo_export.backends.native.lower.arithmetic import SIGMOID
from edgethermo_export.backends.native.lower.dense import by_row, dense
from edgethermo_export.backends.native.lower.formulas import formula, mapped
from edgethermo_export.backends.native.lower.operator import Operator, Rule
from edgethermo_export.passes.exact import (
    SIGMOID_LIMIT,
    TANH_LIMIT,
    sigmoid_within_limit,
    tanh_table,
    tanh_within_limit,
)
from edgethermo_export.program import Floats

State = list[Cells]
"""The hidden values, and for an LSTM the cell values, each `[rows, hidden]`."""
Advance = Callable[[Operator, Cells, State, Cells, Cells], State]
"""From the projected input, the state, and the state's own weights and bias, to the next state."""

EXACT_TANH = tanh_within_limit(apply("min", apply("max", A, -TANH_LIMIT), TANH_LIMIT))
EXACT_SIGMOID = sigmoid_within_limit(apply("min", apply("max", A, -SIGMOID_LIMIT), SIGMOID_LIMIT))
ZERO = cell.constant(0)
ACTIVATIONS = {"LSTM": [b"Sigmoid", b"Tanh", b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"], "RNN": [b"Tanh"]}


def _lstm(op: Operator, projected: Cells, state: State, weights: Cells, bias: Cells) -> State:
    step, (rows, hidden) = op.step, state[0].shape
    parts = {
        "from_input": projected,
        "from_state": dense(step, state[0], weights, bias),
        "old_cell": state[1],
    }
    given = {name: by_row(step, x) for name, x in parts.items() if name == "from_input" or (x != ZERO).any()}
    gates: dict[str, Argument] = {name: name for name in given}
    gates |= {f"{name}_stride": (step.strides(x) or (0,))[0] for name, x in given.items()}
    gates |= {f"with_{name}": 1 for name in list(given)[1:]}
    cubics = (
        step.table("cubics", _tanh_as_cubics()) if step.options.small_core and not step.in_integers else None
    )
    layer = Struct.of(
        "et_gates", gates | {"rows": rows, "size": hidden, "cubics": cubics, "exact": int(step.in_integers)}
    )
    if step.integer_gates:
        if step.options.lanes > 1:
            op.refuse("with gates in integers, for a core with vectors")
        layer = Struct.of("et_gates", dict(layer.fields) | {"table": step.table("tanh", tanh_table())})
    results = [step.buffer((rows, hidden)), step.buffer((rows, hidden))]
    kernel = Kernel("lstm", ("hidden", "cell"), tuple(given), (("et_lstm", ("hidden", "cell", layer)),))
    step.call(kernel, results, list(given.values()))
    return results


@cache
def _tanh_as_cubics() -> Floats:
    """The coefficients for each eighth from -8 to 8, within 1e-6. The outermost two are constant."""
    points = (np.arange(-64, 64)[:, None] + (1 + np.polynomial.chebyshev.chebpts1(4)) / 2) / 8
    cubics = np.linalg.solve(points[..., None] ** np.arange(4), np.tanh(points)[..., None])[..., 0]
    cubics[[0, -1]] = [[-1, 0, 0, 0], [1, 0, 0, 0]]
    # Rounded well above the solver's own error, so that every machine writes the same table.
    return np.asarray(cubics.round(9), np.float32)


def _sigmoid(step: Function, x: Cells) -> Cells:
    return formula(step, EXACT_SIGMOID if step.in_integers else SIGMOID, x)


def _tanh(step: Function, x: Cells) -> Cells:
    return formula(step, EXACT_TANH, x) if step.in_integers else mapped(step, "et_tanh", x)


def _gru(op: Operator, projected: Cells, state: State, weights: Cells, bias: Cells) -> State:
    step, (previous,) = op.step, state
    gates = 2 * previous.shape[1]
    opening = formula(
        step, A + B, projected[:, :gates], dense(step, previous, weights[:, :gates], bias[:gates])
    )
    update, reset = np.hsplit(_sigmoid(step, opening), 2)
    if op.attribute("linear_before_reset", 0):
        recalled = formula(step, A * B, reset, dense(step, previous, weights[:, gates:], bias[gates:]))
    else:
        recalled = dense(step, formula(step, A * B, reset, previous), weights[:, gates:], bias[gates:])
    candidate = _tanh(step, formula(step, A + B, projected[:, gates:], recalled))
    return [formula(step, A + B * (C - A), candidate, update, previous)]


def _rnn(op: Operator, projected: Cells, state: State, weights: Cells, bias: Cells) -> State:
    return [_tanh(op.step, formula(op.step, A + B, projected, dense(op.step, state[0], weights, bias)))]


def _in_turn(advance: Callable[[Cells, State], State], projected: Cells, state: State) -> State:
    states = []
    for position in projected:
        state = advance(position, state)
        states.append(state)
    return [np.stack(part) for part in zip(*states, strict=True)]


def _together(
    step: Function, advance: Callable[[Cells, State], State], projected: Cells, initial: State
) -> State:
    """Row p of the state belongs to the window whose position p has just arrived."""
    length, batch, _ = projected.shape
    lags = cell.newest_lags(projected.reshape(length, -1))[:, None, None]
    arrived = cell.delayed(projected, -lags)
    tracks = [step.buffer((length, *part.shape)) for part in initial]
    earlier = [
        cell.delayed(track[:-1], lags[:-1] - lags[1:]).reshape((length - 1) * batch, -1) for track in tracks
    ]
    started = advance(arrived[0], initial)
    continued = advance(arrived[1:].reshape((length - 1) * batch, -1), earlier)
    for track, first, rest in zip(tracks, started, continued, strict=True):
        step.store(track, np.concatenate([first, rest]))
    return [cell.delayed(track, lags) for track in tracks]


def _direction(op: Operator, advance: Advance, index: int, sequence: Cells, initial: State) -> State:
    """The state after each position, `[positions, batch, hidden]`."""
    step, weights, own_weights = op.step, op.weights(1)[index].T, op.weights(2)[index].T
    bias, own_bias = np.split(op.weights(3, index + 1, 2 * weights.shape[1])[index], 2)
    if advance is not _gru:
        bias, own_bias = step.derived(np.add, bias, own_bias), np.full_like(bias, ZERO)
    projected = dense(step, sequence, weights, bias)
    lags = cell.newest_lags(projected.reshape(len(projected), -1))
    one_by_one = len(lags) > 1 and (np.diff(lags) < 0).all() and all(map(cell.is_fixed, initial))

    def bound(position: Cells, state: State) -> State:
        return advance(op, position, state, own_weights, own_bias)

    # Moving work to an earlier tick would read the state before it is written.
    streaming, step.streaming = step.streaming, False
    states = (
        _together(step, bound, projected, initial)
        if streaming and one_by_one
        else _in_turn(bound, projected, initial)
    )
    step.streaming = streaming
    return states


def _recurrence(advance: Advance, parts: int) -> Rule:
    def rule(op: Operator) -> list[Cells]:
        directions, hidden = len(op.constant(2)), op.constant(2).shape[-1]
        batch_first = op.attribute("layout", 0)

        def in_layout(array: Cells) -> Cells:
            return array.swapaxes(0, 1) if batch_first else array

        sequence = in_layout(op.input(0))
        _require_plain(op, len(sequence), directions)
        zeros = cell.constant(np.zeros((directions, sequence.shape[1], hidden)))
        initial = [in_layout(op.input(5 + part)) if op.has(5 + part) else zeros for part in range(parts)]
        outputs, finals = [], []
        for index in range(directions):
            order = -1 if index or op.attribute("direction") == "reverse" else 1
            states = _direction(op, advance, index, sequence[::order], [part[index] for part in initial])
            outputs.append(states[0][::order])
            finals.append([part[-1] for part in states])
        everything = np.stack(outputs, axis=1)
        last = [in_layout(np.stack(part)) for part in zip(*finals, strict=True)]
        return [np.moveaxis(everything, 2, 0) if batch_first else everything, *last]

    return rule


def _require_plain(op: Operator, length: int, directions: int) -> None:
    usual = ACTIVATIONS[op.node.op_type] * directions
    for form, present in {
        "with other activations": op.attribute("activations", usual)[: len(usual)] != usual,
        "with clip": op.attribute("clip") is not None,
        "with input_forget": op.attribute("input_forget", 0),
        "with peepholes": np.any(op.optional(7, 0)),
        "with sequences of several lengths": np.any(op.optional(4, length) != length),
    }.items():
        if present:
            op.refuse(form)


RULES: dict[str, Rule] = {
    "GRU": _recurrence(_gru, 1),
    "LSTM": _recurrence(_lstm, 2),
    "RNN": _recurrence(_rnn, 1),
}
