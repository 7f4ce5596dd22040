"""Exports with a row per reading: which columns name the signal."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from edgethermo.data import limits
from edgethermo.data.names import fold, split_unit, stem
from edgethermo.data.options import ReadOptions
from edgethermo.data.table import Column, Integers, Table, mask
from edgethermo.data.values.numbers import SWITCH, holds_numbers, whole_number
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.units import find_unit

VALUE = re.compile(
    r"(var|tag|raw|num|real|float|measured|mess|\w\w)?(value|val|wert|valor|valeur|valore|值|値)|reading|result"
)
_TAG = re.compile(
    r"(tag|var|variable|signal|point|datapoint|sensor|channel|item|metric|param|parameter|entity|field|series|"
    r"measurement|topic|messstelle|kanal)(name|id|path|key|no)?|name|.*名称|测点|位号"
)
_ASSET = re.compile(
    r"(device|asset|station|site|location|equipment|machine|host|meter|transformer)(name|id|no)?|id|设备"
)
_UNIT = re.compile(r"(eng|engineering)?units?(ofmeasure(ment)?)?|uom|einheit|unidad|unité|单位")
Groups = dict[tuple[str, ...], Integers]


class ColumnRoles(NamedTuple):
    """The part that each column plays."""

    keys: list[Column]
    """Together they say whose reading a row is."""
    values: list[Column]
    is_long: bool = False
    """The keys alone name the signal, and there is one column of values."""
    unit: Column | None = None


def find_form(
    table: Table, columns: list[Column], times: Integers | None, options: ReadOptions
) -> ColumnRoles:
    """`columns` are those that hold neither time nor quality."""
    numbers = [column for column in columns if holds_numbers(column)]
    named = [column for column in numbers if VALUE.fullmatch(stem(column.name)) and column.sample]
    value = table.column(options.value_column) if options.value_column else next(iter(named), None)
    unit = next(
        (column for column in columns if _UNIT.fullmatch(fold(column.name)) and column not in numbers), None
    )
    labels = [c for c in columns if c is not value and (c not in numbers or _is_identity(c))]
    measured = [column for column in numbers if column not in labels and column.sample]
    if value is None and len(measured) == 1:
        value = measured[0]
    if options.tag_column:
        keys = [table.column(name) for name in options.tag_column]
    elif times is None:
        keys = []
    else:
        # Beside several columns of readings, a column called `unit` names a machine.
        labels = [label for label in labels if label is not unit or value is None]
        keys = _keys(labels, times, has_value=value in named, measured=measured)
    varying = [key for key in keys if len(set(key.sample)) > 1 or len(key.codes()[1]) > 1]
    if varying and not value and not any(map(_names_asset, varying)):
        measured = _varying_within([key.codes()[0] for key in varying], measured)
        value = measured[0] if len(measured) == 1 else None
    tags = [key for key in keys if _TAG.fullmatch(fold(key.name))]
    is_value = bool(options.value_column) or value in named
    is_alone = measured == [value]
    if value and options.tag_column:
        return ColumnRoles(keys, [value], True, unit)
    if value and varying and (is_value or (is_alone and not all(map(_names_asset, varying)))):
        return ColumnRoles(varying, [value], True, unit)
    if value and tags and is_value and is_alone:
        return ColumnRoles(tags[:1], [value], True, unit)
    values = [value] if options.value_column and value else [c for c in numbers if c not in keys]
    return ColumnRoles(varying, values, unit=unit if len(values) == 1 and unit not in keys else None)


def only_tag(columns: list[Column]) -> str | None:
    """The signal's name, in a table that repeats the same one in every row."""
    tags = (column.codes()[1] for column in columns if _TAG.fullmatch(fold(column.name)))
    return next((texts[0] for texts in tags if len(texts) == 1), None)


def group_rows(table: Table, keys: list[Column], rows: Integers) -> Groups:
    """The given rows under the texts of their keys, in order of first appearance."""
    if not keys:
        return {(): rows}
    coded = [key.codes() for key in keys]
    groups = _combined([codes[rows] for codes, _ in coded])
    if groups.max(initial=0) >= limits.COLUMNS:
        raise BadInput(
            f"{table.origin} has over {limits.COLUMNS:,} signals in {keys[-1].name!r}. "
            "Export fewer, or name the right --tag-column."
        )
    members = np.split(rows[np.argsort(groups, kind="stable")], np.cumsum(np.bincount(groups))[:-1])
    return {tuple(texts[codes[group[0]]] for codes, texts in coded): group for group in members if len(group)}


def join_spellings(table: Table, groups: Groups, times: Integers) -> Groups:
    """Tags that differ only in case are one, if the rarer is a slip or a renaming. Otherwise both stay."""
    joined, usual = dict(groups), dict[tuple[str, ...], tuple[str, ...]]()
    for texts in sorted(groups, key=lambda texts: -len(groups[texts])):
        first = usual.setdefault(tuple(map(_caseless, texts)), texts)
        if first == texts:
            continue
        ours, theirs = times[joined[first]], times[groups[texts]]
        is_apart = theirs.min() > ours.max() or ours.min() > theirs.max()
        names = " and ".join(repr("/".join(each)) for each in (first, texts))
        if is_apart or (len(theirs) < len(ours) / 10 and not np.isin(theirs, ours).any()):
            table.log.warn(f"{names} are taken as one signal.")
            joined[first] = np.sort(np.concatenate([joined[first], joined.pop(texts)]))
        else:
            table.log.warn(f"{names} differ only in case, and are two signals as they run side by side.")
    return joined


def _caseless(text: str) -> str:
    """Case tells mW from MW, so a unit keeps its own."""
    name, unit = split_unit(text)
    return text if find_unit(text) else f"{name.casefold()} {unit}"


def with_switches(values: Column, keys: list[Column]) -> Column:
    """With 1 and 0 for the words of the tags that are switches. Among numbers, `off` is no reading."""
    if not values.is_text or not mask(pc.match_substring_regex(values.cells, "^\\W*[A-Za-z]")).any():
        return values
    texts, tags = values.texts(), _combined([key.codes()[0] for key in keys])
    words = np.asarray(pc.index_in(pc.utf8_lower(texts), pa.array([*SWITCH])).fill_null(-1))
    has_digits = mask(pc.match_substring_regex(texts, r"^\W?\d")) & ~mask(
        pc.is_in(texts, pa.array(["0", "1"]))
    )
    is_switch = (words >= 0) & (np.bincount(tags, words >= 0) > np.bincount(tags, has_digits))[tags]
    digits = pa.array([f"{state:g}" for state in SWITCH.values()], texts.type).take(words.clip(0))
    return replace(values, cells=pc.if_else(is_switch, digits, texts))


def _names_asset(column: Column) -> bool:
    return _ASSET.fullmatch(fold(column.name)) is not None


def _names_owner(column: Column) -> bool:
    """Whether the header says that the column tells whose reading a row is."""
    return _names_asset(column) or _TAG.fullmatch(fold(column.name)) is not None


def _is_identity(column: Column) -> bool:
    """A column of numbers that name things."""
    is_named = _names_owner(column) or column.name.endswith("编号")
    return is_named and bool(column.sample) and all(whole_number(text) is not None for text in column.sample)


def _keys(labels: list[Column], times: Integers, has_value: bool, measured: list[Column]) -> list[Column]:
    """The labels that tell apart signals which share the same stretch of time."""
    codes = {label: label.codes()[0] for label in labels}
    # A label that rarely repeats, such as a record's id or a comment, names no signal.
    labels = [label for label in labels if codes[label].max() < max(2, len(times) / 2) or _names_owner(label)]
    labels.sort(key=lambda label: (not _names_owner(label), holds_numbers(label), _names_asset(label)))
    keys: list[Column] = []
    for label in labels:
        own = [codes[key] for key in keys]
        # Rows that would be averaged with another, without this label and with it.
        clashes, left = (len(times) - _count([times, *parts]) for parts in (own, [*own, codes[label]]))
        is_crowded = clashes >= len(times) / 5
        if not _names_owner(label):
            is_key = is_crowded and left <= clashes * (0.55 if has_value else 0.1)
            is_key |= not keys and _takes_turns(codes[label], times, measured)
        elif keys:
            is_key = _count(own) < _count([*own, codes[label]]) <= len(times) / 2
        else:
            takes_turns = not holds_numbers(label) and _changes(codes[label], times) > 0.3
            is_shared = takes_turns or (is_crowded and left < 0.95 * clashes)
            is_key = (has_value or is_shared) and (is_crowded or _count([codes[label]]) <= len(times) / 2)
        if is_key:
            keys.append(label)
    return sorted(keys, key=lambda key: not _names_asset(key))


def _takes_turns(codes: Integers, times: Integers, measured: list[Column]) -> bool:
    """Whether a label's stretches of rows cover the same time, or its rows alternate beside one reading."""
    changes, stretches = _changes(codes, times), np.count_nonzero(np.diff(codes)) + 1
    if 1 < stretches == codes.max() + 1:
        return bool(changes * len(times) > 3 * stretches)
    return changes > 0.9 and len(_varying_within([codes], measured)) == 1


def _varying_within(keys: list[Integers], columns: list[Column]) -> list[Column]:
    """Less those that only number the keys."""
    count = _count(keys)
    return [
        column
        for column in columns
        if len(set(column.sample)) != count or _count([*keys, column.codes()[0]]) > count
    ]


def _changes(codes: Integers, times: Integers) -> float:
    """The share of rows, in time order, at which a label changes."""
    return np.count_nonzero(np.diff(codes[np.argsort(times, kind="stable")])) / len(times)


def _count(parts: list[Integers]) -> int:
    return int(_combined(parts).max()) + 1


def _combined(parts: list[Integers]) -> Integers:
    """Numbers each distinct combination, in order of first appearance."""
    combined = pd.factorize(parts[0])[0]
    for part in parts[1:]:
        combined = pd.factorize(combined * (int(part.max(initial=0)) + 1) + part)[0]
    return combined
