"""Exports with a row per reading: which columns name the signal, and which readings are good."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from edgethermo.data import limits
from edgethermo.data.names import fold, stem, words
from edgethermo.data.options import ReadOptions
from edgethermo.data.table import Column, Integers, Mask, Table, mask, most
from edgethermo.data.values.numbers import SWITCH, holds_numbers
from edgethermo_runtime.errors import BadInput

_VALUE = re.compile(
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
_QUALITY = re.compile(
    r"(?P<of>.*?)[.:(]?(?P<word>quality|qual|validity|valid|qc|q|status|flag|qualität|质量)(code|flag)?\)?"
)
_DOUBTS = ("questionable", "isquestionable", "isbad")
_GOOD = re.compile(r"(good|ok|valid|true|normal|gut|yes|正常)(?![a-z]).*|good.*|", re.IGNORECASE)
_BAD = re.compile(
    r"(bad|uncertain|invalid|false|no$|questionable|suspect|stale|err|fail|fault|missing|schlecht).*",
    re.IGNORECASE,
)


class Form(NamedTuple):
    """The part that each column plays."""

    keys: list[Column]
    """Together they say whose reading a row is."""
    values: list[Column]
    is_long: bool = False
    """The keys alone name the signal, and there is one column of values."""
    unit: Column | None = None


def find_form(table: Table, columns: list[Column], times: Integers | None, options: ReadOptions) -> Form:
    """`columns` are those that hold neither time nor quality."""
    numbers = [column for column in columns if holds_numbers(column)]
    named = [column for column in numbers if _VALUE.fullmatch(stem(column.name)) and column.sample]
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
        return Form(keys, [value], True, unit)
    if value and varying and (is_value or (is_alone and not all(map(_names_asset, varying)))):
        return Form(varying, [value], True, unit)
    if value and tags and is_value and is_alone:
        return Form(tags[:1], [value], True, unit)
    values = [value] if options.value_column and value else [c for c in numbers if c not in keys]
    return Form(varying, values, unit=unit if len(values) == 1 and unit not in keys else None)


def group_rows(table: Table, keys: list[Column], rows: Integers) -> dict[tuple[str, ...], Integers]:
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


def find_quality(table: Table, columns: list[Column], options: ReadOptions) -> dict[Column, Column | None]:
    """Each quality column, with the column that it judges, or None if it judges the whole row."""
    if options.quality_column:
        return {table.column(options.quality_column): None}
    by_stem = {stem(column.name): column for column in columns}
    is_long = any(_VALUE.fullmatch(name) for name in by_stem)
    found: dict[Column, Column | None] = {}
    for at, column in enumerate(columns):
        name, _, copy = column.name.partition(" #")
        parts = _QUALITY.fullmatch(fold(name))
        if fold(name) in _DOUBTS and is_long:
            found[column] = None
        if not parts or not column.sample:
            continue
        judged = columns[at - 1] if copy and at else by_stem.get(parts["of"])
        if parts["of"] not in ("", "data", "value", "opc", "tag") and not judged:
            continue
        distinct = set(column.sample)
        in_words = most(_GOOD.fullmatch(text) or _BAD.fullmatch(text) for text in column.sample)
        in_codes = len(distinct) <= 16 and most(_code(text) is not None for text in column.sample)
        # A status or a Q is as often a reading in its own right.
        is_plain = parts["word"] not in ("status", "flag", "q")
        is_opc = any(_code(text) == 192 for text in distinct) and (is_long or judged or parts["word"] != "q")
        says_good = any(text.casefold().startswith(("good", "bad")) for text in distinct)
        if (in_words and (is_plain or says_good or is_long or judged)) or (in_codes and (is_plain or is_opc)):
            found[column] = judged
    return found


def good_rows(table: Table, quality: Column, options: ReadOptions) -> Mask:
    codes, texts = quality.codes()
    counts = np.bincount(codes[codes >= 0], minlength=len(texts))
    numbers = [_code(text) for text in texts]
    stated = {number for number in numbers if number is not None}
    if options.good_quality:
        accepted = {_code(text) if _code(text) is not None else fold(text) for text in options.good_quality}
        good = [
            fold(text) in accepted or number in accepted for text, number in zip(texts, numbers, strict=True)
        ]
    elif fold(quality.name) in _DOUBTS:
        good = [fold(text) in ("", "0", "false", "no") for text in texts]
    else:
        good_codes = _good_codes(table, quality, numbers, counts) if stated else set()
        good = [
            bool(_GOOD.fullmatch(t)) if n is None else n in good_codes
            for t, n in zip(texts, numbers, strict=True)
        ]
    rows = np.array(good)[codes]
    table.log.facts["quality"] = "; ".join(
        filter(None, [table.log.facts.get("quality"), f"{quality.name}, {np.count_nonzero(~rows):,} bad"])
    )
    if not rows.any() and options.good_quality:
        raise BadInput(
            f"{table.origin}: {quality.name!r} holds {', '.join(texts[:8])}, but no --good-quality."
        )
    return np.asarray(rows)


def _good_codes(table: Table, quality: Column, numbers: list[int | None], counts: Integers) -> set[int]:
    stated = {number: count for number, count in zip(numbers, counts, strict=True) if number is not None}
    # OPC DA has good from 192 to 255, OPC UA at 0 with the top bits set for the rest.
    if any(192 <= number <= 255 for number in stated):
        return set(range(192, 256))
    if any(number >= 1 << 30 or number < -(1 << 20) for number in stated):
        return {number for number in stated if 0 <= number < 1 << 30}
    if {"valid", "validity"} & set(words(quality.name)) and 1 in stated:
        return {1}
    usual = max(stated, key=stated.__getitem__)
    if len(stated) > 1:
        if stated[usual] < 0.75 * sum(stated.values()):
            raise BadInput(
                f"{table.origin}: {quality.name!r} holds the codes {sorted(stated)[:8]}, "
                "which mean different things in different systems. Name the good ones with --good-quality."
            )
        table.log.warn(
            f"in {quality.name!r}, only the usual code {usual} counts as good. See --good-quality."
        )
    return {usual}


def _code(text: str) -> int | None:
    found = re.fullmatch(r"(-?\d{1,12})(?:[.,]0*)?|(0x[0-9a-f]{1,8})", text, re.IGNORECASE)
    return None if not found else int(found[1]) if found[1] else int(found[2], 16)


def _names_asset(column: Column) -> bool:
    return _ASSET.fullmatch(fold(column.name)) is not None


def _names_owner(column: Column) -> bool:
    """Whether the header says that the column tells whose reading a row is."""
    return _names_asset(column) or _TAG.fullmatch(fold(column.name)) is not None


def _is_identity(column: Column) -> bool:
    """A column of numbers that name things."""
    is_named = _names_owner(column) or column.name.endswith("编号")
    return is_named and bool(column.sample) and all(_code(text) is not None for text in column.sample)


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
