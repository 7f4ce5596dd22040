"""One file's columns under their names, before anything is known about what they mean."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from edgethermo.data.names import match_column
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.units import Unit

Cells: TypeAlias = Any
"""An Arrow array, chunked or not."""
Mask: TypeAlias = NDArray[np.bool_]
Integers: TypeAlias = NDArray[np.int64]
Doubles: TypeAlias = NDArray[np.float64]

PADDING = ' \t\n"\xa0\u3000\ufeff'
_SAMPLE = 150
_PLAIN = re.compile(r"(-?\d+(\.\d+)?;)+|(-?\d+(,\d+)?;)+")


@dataclass
class ReadLog:
    """How one source was read, for the person who has to trust it."""

    origin: str
    facts: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    """What was left out or assumed. Every command prints these."""
    stem: str = ""
    """What the source is called as a run."""

    def warn(self, message: str) -> None:
        self.warnings.append(f"{self.origin}: {message}")


@dataclass(eq=False)
class Column:
    name: str
    cells: Cells
    unit: str | None = None
    """From a row of units below the header."""

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_string(self.cells.type) or pa.types.is_large_string(self.cells.type))

    def texts(self) -> Cells:
        """The cells as text without padding, and null where that leaves nothing."""
        return _trimmed(self.cells)

    @cached_property
    def sample(self) -> list[str]:
        """Filled cells from the start and from all along the column, enough to tell what it holds."""
        found = _trimmed(_spread(self.cells)).drop_null()
        if len(found) < _SAMPLE < len(self.cells):
            found = _spread(self.texts().drop_null())
        return list(found.to_pylist())

    @cached_property
    def is_plain(self) -> bool:
        """Whether the sample is bare numbers with one decimal mark, which need no closer look."""
        return bool(self.sample) and _PLAIN.fullmatch(";".join(self.sample) + ";") is not None

    def codes(self) -> tuple[Integers, list[str]]:
        """Each cell as an index into the column's distinct texts. An empty cell's text is ''."""
        return distinct(self.texts().fill_null(""))


@dataclass
class Preamble:
    """What the lines above a table say of its time."""

    steps: dict[int, tuple[float, Unit]] = field(default_factory=dict)
    """The time between rows, by the position of its label."""
    start: str = ""
    zone: str | None = None

    @property
    def step_s(self) -> float | None:
        return next((count * unit.scale for count, unit in self.steps.values()), None)


@dataclass
class Table:
    log: ReadLog
    columns: list[Column]
    lines: Integers
    """Where each row is in the source, from 1."""
    line_word: str = "row"
    preamble: Preamble = field(default_factory=Preamble)
    time_columns: list[Column] = field(default_factory=list)
    """Set where the layout has shown which they are."""

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def origin(self) -> str:
        return self.log.origin

    def place(self, row: int) -> str:
        return f"{self.line_word} {self.lines[row]:,}"

    def places(self, rows: Mask) -> str:
        """Names the first of some rows, and counts the others."""
        others = np.count_nonzero(rows) - 1
        return self.place(int(rows.argmax())) + (f" and {others:,} more" if others else "")

    def fault(self, row: int, problem: str) -> BadInput:
        return BadInput(f"{self.origin}, {self.place(row)}: {problem}")

    def column(self, name: str) -> Column:
        by_name = {column.name: column for column in self.columns}
        try:
            return by_name[match_column(name, by_name)]
        except BadInput as error:
            raise BadInput(f"{self.origin}: {error}") from None

    def filter(self, rows: Mask) -> "Table":
        if rows.all():
            return self
        columns = [replace(column, cells=column.cells.filter(rows)) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[rows])


def distinct(texts: Cells) -> tuple[Integers, list[str]]:
    """Lets a slow parser see each spelling once."""
    spellings = pc.unique(texts)
    return np.asarray(pc.index_in(texts, spellings), np.int64), spellings.to_pylist()


def mask(flags: Cells) -> Mask:
    return np.asarray(flags.fill_null(False))


def most(flags: Iterable[object]) -> bool:
    truths = [bool(flag) for flag in flags]
    return 2 * sum(truths) > len(truths)


def _trimmed(cells: Cells) -> Cells:
    texts = pc.utf8_trim(cells.cast(pa.string()), PADDING)
    is_empty = pc.equal(texts, "")
    return pc.if_else(is_empty, None, texts) if pc.any(is_empty).as_py() else texts


def _spread(cells: Cells) -> Cells:
    if len(cells) <= 2 * _SAMPLE:
        return cells
    # Random rows, as a stride could fall in step with the tags of an export.
    rows = np.sort(np.random.default_rng(0).integers(_SAMPLE, len(cells), _SAMPLE))
    return pa.array([*cells[:_SAMPLE].to_pylist(), *(cells[int(row)].as_py() for row in rows)], cells.type)
