"""Reads operating points: a simulated table to train on, and a few measurements to validate with."""

import re
from collections.abc import Sequence

import numpy as np

from edgethermo.config import TrainOptions
from edgethermo.data import Data, ReadOptions, match_column, read_history
from edgethermo.data.history import History
from edgethermo.data.names import namesakes
from edgethermo.data.units import convert, convertible
from edgethermo.models.transfer.points import Box, Numbers, Points
from edgethermo.monitor.screening import check_sensors
from edgethermo.progress import note
from edgethermo.task import Goal
from edgethermo.training.configuration import Configuration
from edgethermo.training.dataset import Dataset, with_roles
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Channel

MEASUREMENTS = range(4, 1001)
SIMULATED_ROWS = range(10, 100_001)
MAX_COLUMNS = 32
"""Of inputs, and of components."""


def read_points(data: Data, asked: Configuration) -> Dataset:
    """Names and units are the measurements'. With no --input, the inputs are all that both tables have."""
    options, family = asked.options, next(iter(asked.families))
    if len(asked.families) > 1:
        raise BadInput("One of the models takes operating points and the others a history. Give it alone.")
    if options.horizon:
        raise BadInput(
            f"{family} takes independent operating points, so it has no horizon. Leave out --horizon."
        )
    if options.simulated is None:
        raise BadInput(
            f"{family} needs --simulated TABLE: a simulation's results, with the same columns as the "
            "measurements. `edgethermo simulate relay` writes an example of each."
        )
    reading = getattr(asked.tables.get(family), "simulated", ReadOptions())
    measured = read_history(data, asked.reading, timed=False)
    simulated = read_history(options.simulated, reading, timed=False)
    predict, ambient = options.predict, options.ambient
    inputs = [*options.input, *options.load] if options.input else []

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
    names = [channel.name for channel in (*conditions, *components)]
    listed = ", ".join(channel.name for channel in conditions)
    note(f"Read {len(real):,} measurements and {len(table):,} simulated rows. The inputs are {listed}.")
    rows = np.block([[part.inputs, part.temperatures] for part in (table, real)])
    roles = TrainOptions(
        predict=tuple(names[len(conditions) :]), ambient=None if index is None else names[index]
    )
    history = with_roles(History.of((*conditions, *components), rows), roles)
    goals = tuple(Goal(f"{name}_estimate", name, 0) for name in roles.predict)
    return Dataset(history, check_sensors(history, len(table), asked.monitor), goals)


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
    return convert(values, unit, wanted.unit, wanted.quantity)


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
    box = Box.of(table.inputs)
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
