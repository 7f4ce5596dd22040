"""Finds the table among the title, units and footer lines of an export."""

import re
from collections import Counter
from typing import Literal, NamedTuple

import numpy as np
import pyarrow.compute as pc

from edgethermo.data.names import one_line
from edgethermo.data.numbers import is_missing_word, spell
from edgethermo.data.stamps import looks_like_time, names_time
from edgethermo.data.table import PADDING, Cells, Column, ReadLog, Table, mask, most
from edgethermo.data.units import find_unit, symbol
from edgethermo_runtime.errors import BadInput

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
        kinds = [_kind(row[at]) for at in self.numbers]
        is_labelled = kinds[0] == "text" and not re.search(r"\d", row[self.numbers[0]])
        if is_labelled or _SUMMARY.fullmatch(next(filter(None, row), "")) or not any(row):
            return False
        return "text" not in kinds or kinds.count("number") > kinds.count("text")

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
    names = _names(head, header, len(cells))
    units = next((row for row in head[header + 1 : first] if _is_units(row, body)), [""] * len(cells))
    if any(units):
        log.facts["header"] += f", with units on {line_word} {head.index(units) + 1}"
    if footer := [row for row in tail[len(tail) - (length - end) :] if any(row)]:
        log.facts["footer"] = f"{len(footer)} left out, from {' '.join(footer[0]).strip()!r:.50}"
    columns = [
        Column(*parts) for parts in zip(names, (c[first:end] for c in cells), map(_unit, units), strict=True)
    ]
    table = Table(log, columns, np.arange(first + 1, end + 1), line_word)
    if header >= 0:
        table = _within_header(table, sum(column[header].is_valid for column in cells))
        repeats = mask(pc.equal(columns[0].cells, cells[0][header])) if head[header][0] else False
        if len(table.columns) > 1:
            blank = mask(table.columns[1].cells.is_null()) & mask(pc.is_null(table.columns[0].texts()))
            table = table.filter(~(blank | repeats))
    table.columns = [
        column for column in table.columns if column.name or any(map(_has_content, column.sample))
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
    return Body(
        times=[at for at, count in enumerate(kinds) if 2 * count["time"] > count.total()],
        numbers=[at for at, count in enumerate(kinds) if count["number"] > count["text"] + count["time"]],
        filled=[at for at, count in enumerate(kinds) if count["empty"] < count.total()],
    )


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
            any(map(names_time, labels)),
            not _is_units(head[at], body),
            len({label for label in labels if _kind(label) == "text"}),
            at,
        )

    above = [at for at in rows if at < start and not body.admits(head[at])]
    best = max(above, key=merit, default=-1)
    # A log that restarts writes its header again.
    return head.index(head[best]) if best >= 0 and 2 * merit(best)[0] >= len(labelled) else -1


def _is_units(row: Row, body: Body) -> bool:
    labels = [row[at] for at in body.numbers if row[at]]
    known = [bool(find_unit(label.strip("[]()"))) for label in labels]
    return most(label[0] in "[(" or label == "-" for label in labels) or 3 * sum(known) >= len(labels) > 0


def _unit(text: str) -> str | None:
    return symbol(text.strip("[]()"))


def _names(head: list[Row], header: int, width: int) -> Row:
    if header < 0:
        return [""] * width
    names = [re.sub(r"^(#|//) ?(?=\w)", "", head[header][0]), *head[header][1:]]
    labels = [name for name in names if _has_content(name)]
    if header and len(set(labels)) < len(labels) and sum(map(bool, head[header - 1])) > 1:
        # A row of groups above tells repeated names apart. A merged cell fills only its first column.
        group = ""
        for at, label in enumerate(head[header - 1]):
            group = label or group
            names[at] = f"{group} {names[at]}" if names[at] else ""
    return [name if name.strip(",;|") else "" for name in names]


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
