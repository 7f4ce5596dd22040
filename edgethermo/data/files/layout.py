"""Finds the table among the title, units and footer lines of an export."""

import re
from collections import Counter
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import pyarrow.compute as pc

from edgethermo.data.files.preamble import read_preamble
from edgethermo.data.names import one_line
from edgethermo.data.table import PADDING, Cells, Column, ReadLog, Table, mask, most
from edgethermo.data.time.stamps import looks_like_time, names_time
from edgethermo.data.units import symbol
from edgethermo.data.values.numbers import SWITCH, is_missing_word, spell
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.units import find_unit

HEAD_ROWS = 1000
"""The header must be this near the top."""
_SUMMARY = re.compile(r"(grand )?(totals?|sum|summe|average|mean|summary|合计)\b.*", re.IGNORECASE)

Row = list[str]
Kind = Literal["empty", "time", "number", "text"]


class Body(NamedTuple):
    """What the rows of readings look like, by cell position."""

    times: list[int]
    numbers: list[int]
    filled: list[int]

    def admits(self, row: Row) -> bool:
        """Whether a row belongs among the readings, even if it has none."""
        if self.times:
            return any(_kind(row[at]) == "time" for at in self.times)
        if any(row[: self.filled[0]]):
            return False
        kinds = [_kind(row[at]) for at in self.numbers]
        is_labelled = kinds[0] == "text" and not re.search(r"\d", row[self.numbers[0]])
        if is_labelled or _SUMMARY.fullmatch(next(filter(None, row), "")) or not any(row):
            return False
        words = sum(
            kind == "text" and row[at].casefold() not in SWITCH
            for kind, at in zip(kinds, self.numbers, strict=True)
        )
        return not words or kinds.count("number") > words

    def opens(self, row: Row) -> bool:
        """Right below the header, a row of dashes gives units, and is no tick without readings."""
        return self.admits(row) if self.times else self.fits(row)

    def fits(self, row: Row) -> bool:
        return self.admits(row) and any(_kind(row[at]) == "number" for at in self.numbers)


def lay_out(cells: list[Cells], header_row: int | None, log: ReadLog, line_word: str) -> Table:
    """`cells` has a text column per position, from the first line of the file to the last."""
    length = len(cells[0]) if cells else 0
    head = _rows(cells, 0, max(HEAD_ROWS, 2 * (header_row or 0)))
    body = _body(head[header_row or 0 :])
    if not body.numbers and not body.times:
        raise BadInput(f"{log.origin} has no rows of numbers. Check the export, or name its --separator.")
    if len(body.times) > 1:
        _move_names(head, body)
    header = _header(head, body) if header_row is None else header_row - 1
    first = next((at for at in range(header + 1, len(head)) if body.opens(head[at])), header + 1)
    if not body.times:
        # Without stamps, an empty row keeps its place: it is a tick with no readings.
        while first > header + 1 and not any(head[first - 1]) and cells[-1][first - 1].is_valid:
            first -= 1
    tail = _rows(cells, max(first, length - 100), length)
    end = length - next((back for back, row in enumerate(reversed(tail)) if body.admits(row)), 0)
    if first >= end:
        raise BadInput(f"{log.origin} has no rows below its header. Export it again.")

    log.facts["header"] = f"{line_word} {header + 1}" if header >= 0 else "none"
    block = _block(head, header, first, body)
    units = _units(head, header, block, body)
    names = (
        _names(head, header, [at for at in block if at != units], body) if header >= 0 else [""] * len(cells)
    )
    if units >= 0:
        log.facts["header"] += f", with units on {line_word} {units + 1}"
    if footer := [row for row in tail[len(tail) - (length - end) :] if any(row)]:
        log.facts["footer"] = f"{len(footer)} left out, from {' '.join(footer[0]).strip()!r:.50}"
    stated = [symbol(text.strip("[]()")) for text in head[units]] if units >= 0 else [None] * len(cells)
    columns = [Column(*parts) for parts in zip(names, (c[first:end] for c in cells), stated, strict=True)]
    table = Table(log, columns, np.arange(first + 1, end + 1), line_word, read_preamble(head[:first]))
    for at, (step, unit) in table.preamble.steps.items():
        # A scope labels each signal's step above that signal's times, which then count in the same unit.
        one, other = (spell(row[at]) for row in (head[first : first + 2] * 2)[:2])
        if one and other and np.isclose(min(other.values.values()) - min(one.values.values()), step):
            columns[at].unit = columns[at].unit or unit.symbol
    if header >= 0:
        table = _within_header(table, sum(column[header].is_valid for column in cells))
        repeats = mask(pc.equal(columns[0].cells, cells[0][header])) if head[header][0] else False
        if len(table.columns) > 1:
            blank = mask(table.columns[1].cells.is_null())
            blank = blank & mask(pc.is_null(table.columns[0].texts())) if blank.any() else blank
            table = table.filter(~(blank | repeats))
    # A column may hold only the labels of the rows above, or be one that no line of readings reaches.
    start = body.filled[0] if len(block) > 2 else 0
    table.columns = [
        column
        for column in table.columns[start:]
        if (column.name and column.cells.null_count < len(table)) or any(map(_has_content, column.sample))
    ]
    return name_columns(table)


def name_columns(table: Table) -> Table:
    """Gives every column a name of its own, on one line."""
    for number, column in enumerate(table.columns, 1):
        column.name = one_line(column.name) or f"column {number}"
    counts, seen = Counter(column.name for column in table.columns), Counter[str]()
    for column in table.columns:
        if counts[column.name] > 1:
            seen[column.name] += 1
            column.name += f" #{seen[column.name]}"
    return table


def _rows(cells: list[Cells], start: int, stop: int) -> list[Row]:
    columns = [pc.utf8_trim(column[start:stop].fill_null(""), PADDING).to_pylist() for column in cells]
    return [list(row) for row in zip(*columns, strict=True)]


@lru_cache(maxsize=65536)
def _kind(text: str) -> Kind:
    if is_missing_word(text):
        return "empty"
    return "time" if looks_like_time(text) else "number" if spell(text) else "text"


def _has_content(text: str) -> bool:
    return any(character.isalnum() for character in text)


def _body(head: list[Row]) -> Body:
    """From the later rows with values in them, since a preamble has values too."""
    valued = [row for row in head if any(_kind(text) in ("time", "number") for text in row)]
    later = valued[len(valued) // 2 :]
    kinds = [Counter(map(_kind, cells)) for cells in zip(*later[:: len(later) // 50 + 1], strict=True)]
    # A signal with a time column of its own may have ended higher up.
    usual = {
        at: count.most_common(1)[0][0] for at, count in enumerate(kinds) if count["empty"] < count.total()
    }
    if any(count["empty"] > count.total() / 2 for count in kinds):
        alike = [
            row
            for row in valued
            if all(_kind(row[at]) in (kind, "empty") for at, kind in usual.items() if kind != "empty")
            and any(row[at] for at in usual)
        ]
        for at in (at for at, count in enumerate(kinds) if count["empty"] > count.total() / 2):
            own = Counter(_kind(row[at]) for row in alike[:50])
            if own["time"] + own["number"] > max(2, 4 * own["text"]) and own["empty"] < own.total():
                kinds[at] = Counter({kind: count for kind, count in own.items() if kind != "empty"})
    return Body(
        times=[at for at, count in enumerate(kinds) if 2 * count["time"] > count.total()],
        numbers=[at for at, count in enumerate(kinds) if count["number"] > count["text"] + count["time"]],
        filled=[at for at, count in enumerate(kinds) if count["empty"] < count.total()],
    )


def _move_names(head: list[Row], body: Body) -> None:
    """A name that spans a signal's time and readings fills only the time's cell. It moves to the readings."""
    spans = [at for at in body.times if at + 1 in body.numbers]
    for row in head if len(spans) > 1 else ():
        if all(_kind(row[at]) == "text" and not row[at + 1] for at in spans):
            for at in spans:
                row[at], row[at + 1] = "", row[at]


def _header(head: list[Row], body: Body) -> int:
    """The row above the readings that labels them best, or -1."""
    rows = [at for at, row in enumerate(head) if any(row)]
    runs = (at for index, at in enumerate(rows) if all(body.fits(head[i]) for i in rows[index : index + 3]))
    start = next(runs, None)
    if start is None:
        start = next((at for at in rows if body.admits(head[at])), 0)
    labelled = [at for at in body.filled if at not in body.times]

    def merit(at: int) -> tuple[int, bool, bool, int, int]:
        labels = [head[at][position] for position in body.filled]
        return (
            sum(bool(text) and _kind(text) != "time" for text in (head[at][each] for each in labelled)),
            any(map(names_time, labels)) and len(set(labels)) > 1,
            _unit_share(head[at], body) <= 0.5,
            len({label for label in labels if _kind(label) == "text"}),
            at,
        )

    above = [at for at in rows if at < start and not body.admits(head[at])]
    best = max(above, key=merit, default=-1)
    # A log that restarts writes its header again.
    return head.index(head[best]) if best >= 0 and 2 * merit(best)[0] >= len(labelled) else -1


def _block(head: list[Row], header: int, first: int, body: Body) -> list[int]:
    """The rows that describe the columns: the header, those below it, and those that adjoin it above."""
    top = header
    while top > 0 and (top == header or head[top - 1][0]) and any(head[top - 1]):
        top -= 1
    return [
        at
        for at in range(max(top, 0), first)
        if at == header
        or sum(bool(head[at][n]) for n in body.numbers) >= (len(body.numbers) / 2 if at < header - 1 else 1)
    ]


def _unit_share(row: Row, body: Body) -> float:
    labels = [row[at] for at in body.numbers if row[at]]
    if most(label[0] in "[(" or label == "-" for label in labels):
        return 1
    return sum(bool(find_unit(label.strip("[]()"))) for label in labels) / max(len(labels), 1)


def _units(head: list[Row], header: int, block: list[int], body: Body) -> int:
    """The row of units, or -1. Above the header, where titles stand, it takes more evidence."""
    shares = {at: _unit_share(head[at], body) for at in block if at != header}
    best = max(shares, key=shares.__getitem__, default=-1)
    return best if best >= 0 and shares[best] >= (1 / 3 if best > header else 2 / 3) else -1


def _names(head: list[Row], header: int, block: list[int], body: Body) -> Row:
    """Where the header does not tell the readings apart in words, the other rows that do are added."""
    names = [re.sub(r"^([#~%;]|//) ?(?=\w{2})|^# ?(?=\w)", "", head[header][0]), *head[header][1:]]
    names = [name if name.strip(",;|") else "" for name in names]
    places = [at for at in body.numbers if at or not any(head[row][0] for row in block if row != header)]
    # Where each signal has a time column, the labels of the rows stand above every one of them.
    if len(block) > 1 and 0 not in places:
        places = [at for at in places if not most(head[row][at] == head[row][0] for row in block)]
    labels = [names[at] for at in places if _has_content(names[at])]
    if len(set(labels)) == len(labels) and not most(map(spell, labels)):
        return names
    parts: list[Row] = [[] for _ in places]
    for number in block:
        row = head[number]
        if number < header and not (row[0] and len(block) > 2):
            # A merged cell fills only its first column.
            lasts = np.maximum.accumulate([at if text else 0 for at, text in enumerate(row)])
            row = [row[at] for at in lasts] if sum(map(bool, row)) > 1 else row
        longer = [[*part, row[at]] for part, at in zip(parts, places, strict=True)]
        tells_apart = len(set(map(tuple, longer))) > len(set(map(tuple, parts)))
        is_header = number == header and (len(block) == 2 or any(names_time(row[at]) for at in body.times))
        if (tells_apart or is_header) and most(_kind(row[at]) == "text" for at in places if row[at]):
            parts = longer
    for at, part in zip(places, parts, strict=True):
        names[at] = " ".join(filter(None, part)) or names[at]
    return names


def _within_header(table: Table, width: int) -> Table:
    """Refuses rows with more cells than the header has, whose readings may all be in the wrong columns."""
    for column in table.columns[width:]:
        if (extra := mask(pc.match_substring_regex(column.cells, r"\d"))).any():
            raise table.fault(
                int(extra.argmax()),
                f"there are more cells than the header's {width}. Correct the line, "
                "or name the right --separator or --header-row.",
            )
    table.columns = table.columns[:width]
    named = [column for column in table.columns if column.name]
    if named and 0 < named[-1].cells.null_count < len(table) / 100:
        short = (
            mask(named[-1].cells.is_null()) & mask(table.columns[1].cells.is_valid()) if width > 2 else None
        )
        if short is not None and short.any():
            table.log.warn(f"too few cells on {table.places(short)}. The last columns count as missing.")
    return table
