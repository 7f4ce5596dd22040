"""One series for each signal, from the parts of it that several tables hold."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from edgethermo.data.names import fold, match_column, one_line, split_unit, stem
from edgethermo.data.options import ReadOptions
from edgethermo.data.parts import Part, Wanted
from edgethermo.data.series import Series
from edgethermo.data.table import Doubles, Mask, ReadLog
from edgethermo.data.units import convertible, is_temperature, symbol
from edgethermo.data.values.conversion import channel_of, in_unit_of
from edgethermo.data.values.sentinels import remove_sentinels
from edgethermo.data.values.tags import VALUE
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import TEMPERATURE, TEMPERATURE_DIFFERENCE, Channel

_QUANTITIES = {"temperature": TEMPERATURE, "difference": TEMPERATURE_DIFFERENCE}


def name_signals_by_file(parts: list[Part]) -> None:
    """Files of one `Value` each that run side by side are different signals. Tag or file then names them."""
    groups: dict[str, list[Part]] = {}
    for part in parts:
        if part.axis == "dates" and part.run is None and len(part.series) == 1:
            groups.setdefault(stem(part.series[0].name), []).append(part)
    for heading, group in groups.items():
        is_tagged = all(part.tag for part in group) and len({part.tag for part in group}) > 1
        pairs = pairwise(sorted((part.series[0] for part in group), key=lambda one: one.times[0]))
        if (is_tagged or VALUE.fullmatch(heading)) and any(_run_side_by_side(*pair) for pair in pairs):
            for part in group:
                one = part.series[0]
                one.name = one_line(str(part.tag) if is_tagged else part.log.stem)
                one.unit = one.unit or split_unit(one.name)[1]


def stack_parts(parts: list[Part], options: ReadOptions, wanted: Wanted) -> list[Series]:
    """One series per signal, in the unit of its first file. Names may differ in case, spaces and unit."""
    names = list(dict.fromkeys(one.name for part in parts for one in part.series))
    stated = {match_column(name, names): symbol(unit) for name, unit in options.units.items()}
    quantities = {match_column(name, names): _QUANTITIES[word] for name, word in options.quantities.items()}
    models = {fold(channel.name): channel for channel in wanted.channels}
    saved_units = {fold(name): symbol(unit) for name, unit in options.saved.units.items()}
    groups: dict[str, list[tuple[Part, Series]]] = {}
    for part in parts:
        own = {one.name for one in part.series}
        earlier = [name for name in groups if name not in own]
        for one in part.series:
            if one.unit == split_unit(one.name)[1]:
                # Only the header speaks of the unit, so the same header needs the same correction.
                one.unit = saved_units.get(fold(one.name), one.unit)
            one.unit, one.quantity = stated.get(one.name, one.unit), quantities.get(one.name)
            _correct_unit(one, models.get(fold(one.name)), part.log)
            same = [name for name in earlier if fold(name) == fold(one.name)] or [
                name
                for name in earlier
                if stem(name) == stem(one.name) and _continues(groups[name][0][1], one)
            ]
            name = one.name if one.name in groups or len(same) != 1 else same[0]
            groups.setdefault(name, []).append((part, one))
    return [_stack(group, wanted) for group in groups.values()]


def _correct_unit(one: Series, channel: Channel | None, log: ReadLog) -> None:
    """In the header of a temperature, such as `Contact (A)`, another quantity's letter names a phase."""
    is_known = channel and channel.quantity in _QUANTITIES.values() and split_unit(one.name)[1] == one.unit
    if (one.quantity or is_known) and one.unit and not is_temperature(one.unit):
        if len(one.unit) == 1:
            one.unit = None
        elif one.quantity:
            raise BadInput(
                f"{log.origin}: {one.name!r} is in {one.unit}, so --quantity does not apply to it."
            )


def _continues(earlier: Series, later: Series) -> bool:
    fits = not (earlier.unit and later.unit) or convertible(earlier.unit or "", later.unit or "")
    return fits and not _clash(earlier, later) if earlier.unit == later.unit else fits


def _stack(group: list[tuple[Part, Series]], wanted: Wanted) -> Series:
    if len(group) == 1:
        return group[0][1]
    first = next((one for _, one in group if one.unit), group[0][1])
    channel = channel_of(first)._replace(name=group[0][1].name)
    stated = next((one.quantity for _, one in group if one.quantity), None)
    recorded = next((c.quantity for c in wanted.channels if stem(c.name) == stem(first.name)), None)
    channel = channel._replace(quantity=recorded or channel.quantity)
    for part, one in group:
        if one.unit not in (None, channel.unit):
            # A code for no reading is only recognisable before conversion.
            remove_sentinels([one], (), part.log)
            one.values = in_unit_of(channel, replace(one, quantity=stated), part.log.origin)
            part.log.warn(f"{one.name!r} is converted from {one.unit} to {channel.unit}.")
    ordered = sorted(group, key=lambda entry: entry[1].times[0])
    for (part, one), (next_part, following) in pairwise(ordered):
        if _clash(one, following):
            raise BadInput(
                f"{part.log.origin} and {next_part.log.origin} give different readings of "
                f"{first.name!r} for the same times. If they are different assets, read one at a time. "
                "If they are runs, add --file-runs."
            )
    times = np.concatenate([one.times for _, one in ordered])
    order = np.argsort(times, kind="stable")
    values = np.concatenate([one.values for _, one in ordered])
    stacked = Series(channel.name, channel.unit, times[order], values[order], quantity=stated)
    if any(one.blank is not None for _, one in ordered):
        blanks = [np.zeros(len(one.times), bool) if one.blank is None else one.blank for _, one in ordered]
        stacked.blank = np.concatenate(blanks)[order]
    return stacked


def _overlap(one: Series, other: Series) -> tuple[Doubles, Doubles, Mask, int]:
    """The sparser one's readings in the time that both cover, and what the other says there.

    Also which of them the other has a stamp for, and how many readings the shorter series has.
    """
    if one.times[-1] <= other.times[0] or other.times[-1] <= one.times[0]:
        return np.zeros(0), np.zeros(0), np.zeros(0, bool), 0
    both = [pd.Series(s.values, s.times).dropna().groupby(level=0).mean() for s in (one, other)]
    first, last = max(one.times[0], other.times[0]), min(one.times[-1], other.times[-1])
    ours, theirs = sorted((own.loc[first:last] for own in both), key=len)
    said = np.interp(ours.index, theirs.index, theirs) if len(ours) else np.zeros(0)
    return (
        np.asarray(ours, float),
        np.asarray(said, float),
        ours.index.isin(theirs.index),
        min(map(len, both)),
    )


def _run_side_by_side(one: Series, other: Series) -> bool:
    """Whether they cover much the same time, and neither is a copy of the other there."""
    ours, theirs, is_shared, shorter = _overlap(one, other)
    return bool(np.count_nonzero(~(is_shared & np.isclose(ours, theirs, rtol=1e-3))) > max(2, shorter / 4))


def _clash(one: Series, other: Series) -> bool:
    """Whether two series disagree over most of the shorter one. Exports that merely overlap agree."""
    ours, theirs, is_shared, shorter = _overlap(one, other)
    if len(ours) < 3:
        return False
    # Between the other's stamps, the signal may have moved as far as it usually does in a step.
    unseen = np.where(is_shared, 0, np.quantile(np.abs(np.diff(ours)), 0.9))
    differing = np.count_nonzero(np.abs(ours - theirs) > 0.05 + 0.01 * np.abs(theirs) + unseen)
    return bool(differing > max(2, shorter / 4))
