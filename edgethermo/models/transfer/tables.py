"""Reads the measurements and the simulated table, and lines up their columns and units."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgethermo.data import Data, ReadOptions, match_column, read_history
from edgethermo.data.history import History
from edgethermo.data.names import namesakes
from edgethermo.data.units import convert, convertible
from edgethermo.models.transfer.points import Numbers, Points, Range
from edgethermo.progress import note
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Channel

MEASUREMENTS = range(4, 1001)
SIMULATED_ROWS = range(10, 100_001)
MAX_COLUMNS = 32
"""Of inputs, and of components."""


@dataclass(frozen=True)
class Tables:
    """Names and units are those of the measurements."""

    inputs: tuple[Channel, ...]
    components: tuple[Channel, ...]
    measured: Points
    simulated: Points

    def history(self) -> History:
        """The simulated table, in the form that reports take."""
        samples = np.hstack([self.simulated.inputs, self.simulated.temperatures]).astype(np.float32)
        rows = np.arange(len(samples), dtype=float)
        return History((*self.inputs, *self.components), samples, None, rows, np.zeros(len(rows), np.float32))


def read_tables(
    data: tuple[Data, ReadOptions],
    simulation: tuple[Data, ReadOptions],
    predict: Sequence[str],
    inputs: Sequence[str],
    ambient: str | None,
) -> Tables:
    """With no `inputs`, they are all the other columns that both tables have."""
    measured, simulated = read_history(*data, timed=False), read_history(*simulation, timed=False)

    def channels(names: Sequence[str]) -> tuple[Channel, ...]:
        found = [measured.channels[_position(name, measured, "measurements")] for name in names]
        return tuple(dict.fromkeys(found))

    components = channels(predict)
    if not inputs:
        shared = [name for name in measured.names if namesakes(name, simulated.names)]
        inputs = [c.name for c in channels(shared) if c not in components]
        if unused := [name for name in simulated.names if not namesakes(name, measured.names)]:
            note(f"Left out of the simulated table, as the measurements lack them: {', '.join(unused)}.")
    conditions = channels([*inputs, *filter(None, [ambient])])
    if both := [c.name for c in conditions if c in components]:
        raise BadInput(f"{both[0]!r} is predicted, so it cannot be an input too.")
    if not conditions:
        raise BadInput("The two tables have no input in common. Give their columns the same names.")
    if max(len(conditions), len(components)) > MAX_COLUMNS:
        raise BadInput(f"stacked-forest takes at most {MAX_COLUMNS} of --input and of --predict. Name fewer.")

    def points(history: History, what: str, allowed: range) -> Points:
        rows = np.column_stack([_column(c, history, what) for c in (*conditions, *components)])
        rows = _complete(rows, what, allowed)
        return Points(rows[:, : len(conditions)], rows[:, len(conditions) :])

    real, table = (
        points(measured, "measurements", MEASUREMENTS),
        points(simulated, "simulated table", SIMULATED_ROWS),
    )
    _note_strays(conditions, real, table)
    index = conditions.index(channels([ambient])[0]) if ambient else _find_ambient(conditions, table)
    return Tables(conditions, components, replace(real, ambient=index), replace(table, ambient=index))


def _position(name: str, history: History, what: str) -> int:
    try:
        return history.names.index(match_column(name, history.names))
    except BadInput as error:
        raise BadInput(f"In the {what}: {error}") from None


def _column(wanted: Channel, history: History, what: str) -> Numbers:
    position = _position(wanted.name, history, what)
    values, unit = history.samples[:, position].astype(float), history.channels[position].unit
    if not unit or not wanted.unit or unit == wanted.unit:
        return values
    if not convertible(unit, wanted.unit):
        raise BadInput(
            f"{wanted.name!r} is measured in {wanted.unit} but simulated in {unit}. Convert one table."
        )
    note(f"The simulated {wanted.name!r} is converted from {unit} to {wanted.unit}.")
    return convert(values, unit, wanted.unit, wanted.name)


def _complete(rows: Numbers, what: str, allowed: range) -> Numbers:
    complete = rows[np.isfinite(rows).all(axis=1)]
    if len(complete) not in allowed:
        raise BadInput(
            f"There are {len(complete):,} complete rows in the {what}, and stacked-forest needs at least "
            f"{allowed[0]} and at most {allowed[-1]:,}. "
            f"Give {'more' if len(complete) < allowed[0] else 'fewer'}."
        )
    if len(complete) < len(rows):
        note(f"Left out {len(rows) - len(complete):,} rows of the {what} that have an empty cell.")
    return complete


def _note_strays(inputs: Sequence[Channel], measured: Points, table: Points) -> None:
    box = Range.of(table.inputs)
    for channel, count in zip(
        inputs, (np.abs(measured.inputs - box.centre) > box.reach).sum(axis=0), strict=True
    ):
        if count:
            note(
                f"{count} of {len(measured)} measurements lie outside the simulated range of "
                f"{channel.name!r}. Check the units, or simulate a wider range."
            )


def _find_ambient(inputs: Sequence[Channel], table: Points) -> int | None:
    """The input that is named so, or else the one that every temperature follows about degree for degree."""
    design = np.column_stack([table.inputs, np.ones(len(table))])
    slopes = np.linalg.lstsq(design, table.temperatures)[0][:-1]
    strangeness = np.abs(slopes - 1).max(axis=1)
    is_cooler = np.median(table.inputs, axis=0) < np.median(table.temperatures, axis=0).min()
    named = [
        i for i, channel in enumerate(inputs) if re.search(r"(?<![a-z])t?amb", channel.name, re.IGNORECASE)
    ]
    likely = [i for i in named if is_cooler[i]] or np.flatnonzero(is_cooler & (strangeness < 0.6)).tolist()
    if not likely:
        note("No input looks like the ambient temperature, so rises count from zero. --ambient names one.")
        return None
    index = min(likely, key=lambda i: strangeness[i])
    note(f"Rises count from {inputs[index].name!r}, which looks like the ambient. --ambient names another.")
    return index
