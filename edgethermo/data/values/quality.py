"""Columns that say which readings are good."""

import re

import numpy as np

from edgethermo.data.names import fold, stem, words
from edgethermo.data.options import ReadOptions
from edgethermo.data.table import Column, Integers, Mask, Table, most
from edgethermo.data.values.numbers import whole_number
from edgethermo.data.values.tags import VALUE
from edgethermo_runtime.errors import BadInput

_QUALITY = re.compile(
    r"(?P<of>.*?)[.:(]?(?P<word>quality|qual|validity|valid|qc|q|status|flag|qualität|质量)(code|flag)?\)?"
)
_DOUBTS = ("questionable", "isquestionable", "isbad")
_GOOD = re.compile(r"(good|ok|valid|true|normal|gut|yes|正常)(?![a-z]).*|good.*|", re.IGNORECASE)
_BAD = re.compile(
    r"(bad|uncertain|invalid|false|no$|questionable|suspect|stale|err|fail|fault|missing|schlecht).*",
    re.IGNORECASE,
)


def find_quality(table: Table, columns: list[Column], options: ReadOptions) -> dict[Column, Column | None]:
    """Each quality column, with the column that it judges, or None if it judges the whole row."""
    if options.quality_column:
        return {table.column(options.quality_column): None}
    by_stem = {stem(column.name): column for column in columns}
    is_long = any(VALUE.fullmatch(name) for name in by_stem)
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
        in_codes = len(distinct) <= 16 and most(whole_number(text) is not None for text in column.sample)
        # A status or a Q is as often a reading in its own right.
        is_plain = parts["word"] not in ("status", "flag", "q")
        is_opc = any(whole_number(text) == 192 for text in distinct) and (
            is_long or judged or parts["word"] != "q"
        )
        says_good = any(text.casefold().startswith(("good", "bad")) for text in distinct)
        if (in_words and (is_plain or says_good or is_long or judged)) or (in_codes and (is_plain or is_opc)):
            found[column] = judged
    return found


def good_rows(table: Table, quality: Column, options: ReadOptions) -> Mask:
    codes, texts = quality.codes()
    counts = np.bincount(codes[codes >= 0], minlength=len(texts))
    numbers = [whole_number(text) for text in texts]
    stated = {number for number in numbers if number is not None}
    if options.good_quality:
        accepted = {
            whole_number(text) if whole_number(text) is not None else fold(text)
            for text in options.good_quality
        }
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
