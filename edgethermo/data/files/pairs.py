"""Tables in which each signal has a time column of its own, as trend exports and scopes write them."""

import re
from dataclasses import replace

import numpy as np

from edgethermo.data.names import split_unit, words
from edgethermo.data.table import Column, Table, most
from edgethermo.data.time.stamps import looks_like_time, names_time
from edgethermo.data.values.numbers import holds_numbers, spell
from edgethermo_runtime.units import find_unit


def side_by_side(table: Table) -> list[Table]:
    """A table for each time column and the columns that follow it, or else the table as it is."""
    if len(table.columns) < 4:
        return [table]
    # Each time may as well follow its reading.
    is_backwards = _is_stamps(table.columns[-1]) and not _is_stamps(table.columns[0])
    ordered = table.columns[:: -1 if is_backwards else 1]
    groups = _groups(ordered, list(map(_is_stamps, ordered)))[:: -1 if is_backwards else 1]
    if not (is_dated := any(map(_is_stamps, table.columns))):
        # Readings may rise steadily too, so those that count time must be alike in more than that.
        first, odd = table.columns[0], {*map(_heading, table.columns[1::2])}
        is_time = [
            _rises(column) and (_are_alike([first, column]) or (len(odd) == 1 and at % 2 == 0))
            for at, column in enumerate(table.columns)
        ]
        groups = _groups(table.columns, is_time)
    if len(groups) < 2 or not all(any(map(holds_numbers, values)) for _, values in groups):
        return [table]
    times, values = [own[0] for own, _ in groups], [own[0] for _, own in groups]
    is_even = len({(len(own), len(rest)) for own, rest in groups}) == 1
    if not (_are_alike(times) or (is_even and len({*map(_heading, values)}) == 1)):
        return [table]
    if not is_dated and not _are_times(times, is_even):
        return [table]
    # Where the readings' headings say nothing, the signal's name stands above its time.
    if len({*map(_heading, values)}) == 1 and len({*map(_heading, times)}) == len(times):
        shared = set.intersection(*(set(time.name.split()) for time in times))
        for time, value in zip(times, values, strict=True):
            value.unit = value.unit or split_unit(_heading(value))[1]
            value.name = " ".join(word for word in time.name.split() if word not in shared) or value.name
            time.name += " time"
    table.log.facts["layout"] = f"a time column for each of {len(groups)} signals"
    return [replace(table, columns=[*own, *rest], time_columns=own) for own, rest in groups]


def _groups(columns: list[Column], is_time: list[bool]) -> list[tuple[list[Column], list[Column]]]:
    """Each stretch of time columns, such as a date and a time, with the columns after it."""
    groups: list[tuple[list[Column], list[Column]]] = []
    for column, holds_time in zip(columns, is_time, strict=True):
        # Among numbers, what follows a time is its reading, even if that rises too.
        follows = bool(groups) and not groups[-1][1]
        if holds_time and not follows:
            groups.append(([column], []))
        elif groups:
            groups[-1][0 if holds_time and _is_stamps(column) else 1].append(column)
        elif not _rises(column):
            return []
    return groups


def _heading(column: Column) -> str:
    """Without the number that tells namesakes apart, and empty if there is none."""
    return re.sub(r"^(column \d+|Unnamed: \d+)$|( #|\.)\d+$", "", column.name)


def _are_alike(times: list[Column]) -> bool:
    """Whether their headings are the same but for a number, or share a word for time."""
    shared = set.intersection(*(set(filter(names_time, words(time.name))) for time in times))
    return bool(shared) or len({re.sub(r"[\d\s_]", "", _heading(time)) for time in times}) == 1


def _are_times(times: list[Column], is_even: bool) -> bool:
    """Of numbers that rise under like headings, which `T1` and `T3` on a warming bench do as well."""
    units = [find_unit(time.unit or split_unit(_heading(time))[1]) for time in times]
    if any(unit and unit.quantity != "time" for unit in units):
        return False
    if all(units) or all(names_time(time.name) for time in times):
        return True
    starts, is_one_heading = {_numbers(time)[0] for time in times}, len({*map(_heading, times)}) == 1
    is_together = starts == {0} or (len(starts) == 1 and is_one_heading)
    return is_even and is_together and all(map(_is_steady, times))


def _is_stamps(column: Column) -> bool:
    return not column.is_plain and most(map(looks_like_time, column.sample))


def _numbers(column: Column) -> list[float]:
    spellings = map(spell, column.sample[:100])
    return [next(iter(spelling.values.values())) for spelling in spellings if spelling]


def _rises(column: Column) -> bool:
    steps = np.diff(_numbers(column))
    return bool((steps > 0).any() and (steps >= 0).all())


def _is_steady(column: Column) -> bool:
    steps = np.diff(_numbers(column))
    return bool(np.mean(np.abs(steps - np.median(steps)) <= np.median(steps) / 10) > 0.9)
