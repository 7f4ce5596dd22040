"""What a net's inputs and outputs are: where each reading goes, and which of them carry state.

Shapes leave much open, and so the net is also asked: which outputs move when part of an input does.
"""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgethermo.models.imported.source import InputLayout
from edgethermo_export.program import Shape
from edgethermo_runtime.errors import BadInput

MAX_WINDOW = 4096

Places = NDArray[np.int64]
Run = Callable[[Mapping[str, NDArray[Any]]], dict[str, NDArray[Any]]]
"""The source's own library, from inputs to outputs by name."""


@dataclass(frozen=True)
class Ports:
    window: int
    readings: dict[str, Places]
    """In each input's shape, the place of each value in the flat `[window, channels]`."""
    states: dict[str, tuple[str, Shape]]
    """For each input of state, the output that feeds it and its shape."""
    answers: dict[str, Places]
    """The places, in each flat output, of the values that are predictions."""

    def feed(self, window: NDArray[Any], state: Mapping[str, Any] | None = None) -> dict[str, Any]:
        zeros = {name: np.zeros(shape) for name, (_, shape) in self.states.items()}
        return {name: window.ravel()[places] for name, places in self.readings.items()} | dict(state or zeros)


def find_ports(declared: dict[str, Shape], run: Run, layout: InputLayout, predictions: int) -> Ports:
    """A size in `declared` is 0 where the model leaves it open."""
    channels = len(layout.names)
    data = _data_inputs(declared, channels)
    states = {
        name: tuple(size or 1 for size in shape) for name, shape in declared.items() if name not in data
    }
    zeros = {name: np.zeros(shape) for name, shape in states.items()}
    readings, first, window = {}, 0, 1
    for name in data:
        width = channels if len(data) == 1 else _width(declared[name])
        stated = 1 if states else layout.window
        alone = (lambda x, name=name: run({name: x} | zeros)) if len(data) == 1 else None
        window, axes = _arrangement(declared[name], width, stated, layout.channels_first, alone)
        places = np.arange(window * channels).reshape(window, channels)[:, first : first + width]
        readings[name], first = axes(places), first + width
    ports = Ports(window, readings, {name: ("", shape) for name, shape in states.items()}, {})
    sample = np.random.default_rng(0).uniform(0.5, 2, (window, channels))
    outputs = run(ports.feed(sample))
    fed = _paired(states, {name: value.shape for name, value in outputs.items()})
    unused = [name for name in outputs if name not in fed.values()] or list(outputs)[:1]
    answers = {name: np.arange(outputs[name].size) for name in unused}
    if window > 1 and sum(map(len, answers.values())) != predictions:
        sample[-1] += 1
        moved = run(ports.feed(sample))
        answers = {name: _last_step(outputs[name], moved[name], window) for name in unused}
    return Ports(window, readings, {name: (fed[name], shape) for name, shape in states.items()}, answers)


def _width(shape: Shape) -> int:
    return (shape[-1] if len(shape) > 1 else 1) or 1


def _data_inputs(declared: dict[str, Shape], channels: int) -> list[str]:
    """The first inputs, if they add up to the channels, or else the only one that has them all."""
    names = list(declared)
    widths = list(np.cumsum([_width(shape) for shape in declared.values()]))
    if len(names) == 1 or channels in widths:
        return names[: widths.index(channels) + 1] if len(names) > 1 else names
    if len(fitting := [name for name, shape in declared.items() if channels in shape[-2:]]) == 1:
        return fitting
    shapes = ", ".join(f"{name} {_shown(shape)}" for name, shape in declared.items())
    raise BadInput(
        f"The model's inputs are {shapes}, which do not fit {channels} --input names. Give one for each "
        "channel, in the model's order, and none for its state."
    )


def _shown(shape: Shape) -> str:
    return f"[{', '.join(str(size or '?') for size in shape)}]"


def _arrangement(
    declared: Shape, channels: int, window: int | None, channels_first: bool | None, run: Any
) -> tuple[int, Callable[[Places], Places]]:
    """The window, and how to arrange `[window, channels]` for this input."""
    shown = f"The model's input has shape {_shown(declared)}"
    if len(declared) not in (1, 2, 3):
        raise BadInput(f"{shown}. Export it with [1, channels] or [1, window, channels].")
    if len(declared) == 3 and channels_first is None and declared[1:] == (channels, channels) != (1, 1):
        raise BadInput(f"{shown}, and either axis could be time. Add --channels-first or --channels-last.")
    if len(declared) == 3 and channels_first:
        axes = "1ct"
    elif len(declared) > 1 and declared[0] != 1 and run and _is_time_first(declared, channels, window, run):
        axes = "t1c" if len(declared) == 3 else "tc"
    else:
        axes = ("f", "1f", "1tc")[len(declared) - 1]
    length = window or (declared[axes.index("t")] if "t" in axes else 1)
    if not 0 < length <= MAX_WINDOW:
        raise BadInput(
            f"{shown}. It needs a window of 1 to {MAX_WINDOW} ticks; --window sets one that is open."
        )
    shape = [{"1": 1, "t": length, "c": channels, "f": length * channels}[axis] for axis in axes]
    if axes[0] == "1" and declared[0] > 1:
        raise BadInput(
            f"{shown}, a batch of {declared[0]}. Export it with [1, channels] or [1, window, channels]."
        )
    if any(0 < size != wanted for size, wanted in zip(declared, shape, strict=True)):
        swapped = axes == "1tc" and declared[1] == channels
        way_out = (
            "Add --channels-first" if swapped else "Give one --input for each channel, in the model's order"
        )
        raise BadInput(f"{shown}, but {channels} --input names make {shape}. {way_out}.")
    return length, lambda places: (places.T if channels_first else places).reshape(shape)


def _is_time_first(declared: Shape, channels: int, window: int | None, run: Any) -> bool:
    """Along a batch, turning the rows round only turns their answers round."""
    shape = [size or 5 for size in declared[:-1]] + [declared[-1] or channels]
    if len(shape) == 3 and not declared[1]:
        shape[1] = window if window and window > 1 else 2

    def is_batch(axis: int) -> bool | None:
        x = np.random.default_rng(0).uniform(0.5, 2, shape)
        with suppress(Exception):  # Many nets run with a batch of one alone, whatever they declare.
            before, after = run(x), run(np.flip(x, axis).copy())
            return all(
                any(
                    size == shape[axis]
                    and np.allclose(before[name], np.flip(y, at), 1e-5, 1e-6, equal_nan=True)
                    for at, size in enumerate(y.shape)
                )
                for name, y in after.items()
            )
        return None

    return is_batch(0) is False and (len(shape) == 2 or declared[1] == 1 or bool(is_batch(1)))


def _paired(states: dict[str, Shape], outputs: dict[str, Shape]) -> dict[str, str]:
    """The output for each input of state: its namesake, or else the last ones of its size, in order."""

    def stem(name: str) -> str:
        return re.sub(r"(?i)input|output|initial|init|final|next|new|prev|out|in|[0n]$|[\W_]", "", name)

    fed: dict[str, str] = {}
    for by_name in (True, False):
        for name, shape in reversed(states.items()):
            free = [other for other in outputs if other not in fed.values()]
            fitting = [other for other in free if math.prod(outputs[other]) == math.prod(shape)]
            fitting = [other for other in fitting if not by_name or stem(other) == stem(name)]
            if fitting and name not in fed:
                fed[name] = fitting[-1]
    if lone := [name for name in states if name not in fed]:
        raise BadInput(
            f"The model's input {lone[0]!r} {_shown(states[lone[0]])} has no --input name, and no output "
            "gives its next value. Name a channel for it, or export the state as an output too."
        )
    return fed


def _last_step(before: NDArray[Any], after: NDArray[Any], window: int) -> Places:
    """Of an output with an answer for each tick, the newest. Only that one moves with the newest sample."""
    places = np.arange(before.size).reshape(before.shape)
    for axis in (axis for axis, size in enumerate(before.shape) if size == window):
        if np.moveaxis(before == after, axis, 0)[:-1].all():
            return places.take([-1], axis).ravel()
    return places.ravel()
