"""Reads samples from CSV text with a row per tick: `time`, then channels by name, in any order."""

import csv
import io
import math
import re
import string
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from edgethermo_runtime.errors import BadInput, unknown
from edgethermo_runtime.interface import Interface
from edgethermo_runtime.stepping.rows import as_float32, text_cell
from edgethermo_runtime.units import other_units

MISSING_WORDS = (
    r"[-–—?*.#/_ ]*|[-+]?(nan|inf|infinity)|n[/.]?[ad]\.?|nat|<na>|\\n|null|none|nil|#.*|missing|no data|"
    r"(err|error|invalid|offline|open|fail|failed|fault|shutdown|unavailable|unknown|comm|i/o)\b.*|"
    r"bad.*|(over|under) ?(range|flow|load)?|scan off|pt created|not connected"
)
"""What loggers and historians write in place of a reading, as a pattern that ignores case."""
TIME_NAMES = ("time", "timestamp", "datetime", "date")
MAX_LINE_BYTES, MAX_CELLS = 1 << 20, 16384
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_SPELLINGS = {
    "°C": ("°C", "ºC", "℃", "degC", "deg C", "Celsius", "C"),
    "°F": ("°F", "ºF", "degF", "deg F", "Fahrenheit", "F"),
    # A channel that was trained without a unit has none for a header to contradict, but degrees are °C.
    None: ("°C", "degC", "A", "kA", "V", "kV", "W", "kW", "MW", "kVA", "MVA", "%"),
}


class Heading(NamedTuple):
    """How a header may name a channel, besides by its own name."""

    stem: str
    endings: tuple[str, ...]
    """What may follow the stem: nothing, or the channel's unit. Case counts, as it tells mW from MW."""
    missed: str
    """What to say if the header lacks it: nothing, unless it is an optional column that is predicted."""
    foreign: tuple[str, ...]
    """Endings in another unit, which would otherwise make an optional column pass for absent."""


class Row(NamedTuple):
    line: int
    stamp: str | None
    """None for an operating point."""
    readings: list[float]
    """In the order of the interface's channels, with NaN for missing."""


def headings(interface: Interface) -> list[Heading]:
    """One per channel. Channels that differ only in their units go by their own names alone."""
    estimated = {output.column for output in interface.with_role("estimate")}
    estimated -= {channel.name for channel in interface.channels if channel.role == "start"}
    found = []
    for name, unit, optional, *_ in interface.channels:
        endings = _endings(unit)
        own = next((ending for ending in endings if name.endswith(ending) and name != ending), "")
        stem = name.removesuffix(own).strip() if unit else name
        missed = f"the header has no column {name!r}, so no alarm watches its readings."
        foreign = [ending for other in other_units(unit or "°C") for ending in _endings(other)]
        found.append(Heading(stem, (*endings, ""), missed * (optional and name in estimated), tuple(foreign)))
    uses = Counter(_plain(heading.stem) for heading in found)
    return [each if uses[_plain(each.stem)] == 1 else each._replace(endings=(), foreign=()) for each in found]


def read_samples(
    source: io.BufferedIOBase,
    interface: Interface,
    name: str,
    idle: Callable[[], None] = lambda: None,
    note: Callable[[str], None] = lambda text: None,
) -> Iterator[Row]:
    """Yields each row as soon as its line is complete, and calls `idle` before every wait for more."""
    reader = csv.reader(_lines(source, name, idle), skipinitialspace=True, strict=True)
    try:
        header = next(filter(None, reader), None)
        if header is None:
            raise BadInput(f"{name} is empty. Give CSV text that starts with a header.")
        if len(header) == 1 and interface.timing and re.search("[;\t]", header[0]):
            raise csv.Error("its columns are not separated by commas. `edgethermo run` reads such files")
        if len(header) > MAX_CELLS:
            raise csv.Error(f"it has over {MAX_CELLS} cells")
        time_column = _column(header, _time_name(header), name) if interface.timing else None
        columns = []
        for channel, heading in zip(interface.channels, headings(interface), strict=True):
            columns.append(_column(header, channel.name, name, channel.optional, heading))
            if columns[-1] is None and heading.missed:
                note(f"{name}: {heading.missed}")
        for cells in filter(None, reader):
            if len(cells) != len(header):
                raise csv.Error(f"it has {len(cells)} cells, and the header has {len(header)}")
            readings = [math.nan if at is None else _number(cells[at], header[at]) for at in columns]
            yield Row(reader.line_num, None if time_column is None else cells[time_column], readings)
    except csv.Error as error:
        raise BadInput(f"{name}, line {reader.line_num}: {error}.") from None


class _Waiting(io.RawIOBase):
    def __init__(self, source: io.BufferedIOBase, idle: Callable[[], None]) -> None:
        self._source, self._idle = source, idle

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._idle()
        return self._source.readinto1(buffer)


def _lines(source: io.BufferedIOBase, name: str, idle: Callable[[], None]) -> Iterator[str]:
    text = io.TextIOWrapper(io.BufferedReader(_Waiting(source, idle)), "utf-8-sig", "replace", newline="")
    while line := text.readline(MAX_LINE_BYTES + 1):
        if len(line) > MAX_LINE_BYTES or "\0" in line:
            raise BadInput(f"{name} has a line of over 1 MiB, or is not UTF-8. Give CSV text.")
        yield line


def _time_name(header: list[str]) -> str:
    return next((name for name in TIME_NAMES if name in map(_plain, header)), "time")


def _column(
    header: list[str], wanted: str, name: str, optional: bool = False, heading: Heading | None = None
) -> int | None:
    """Where a column is. Case, spaces and the channel's unit count only if they tell two columns apart."""
    spellings = {_plain(wanted), _plain(next(csv.reader([text_cell(wanted)]))[0])}
    places = [at for at, cell in enumerate(header) if cell == wanted]
    places = places or [at for at, cell in enumerate(header) if _plain(cell) in spellings]
    if heading and not places:
        places = [at for at, cell in enumerate(header) if _fits(cell.strip(), heading)]
    if heading and not places:
        for cell in (
            cell for cell in header if _fits(cell.strip(), heading._replace(endings=heading.foreign))
        ):
            raise BadInput(
                f"{name}: {cell!r} is not in the unit of {wanted!r}. `edgethermo run` converts it."
            )
    if len(places) > 1:
        raise BadInput(f"{name} has the column {wanted!r} {len(places)} times. Keep one.")
    if not places and not optional:
        raise BadInput(f"{name}: {unknown('column', wanted, [cell[:60] for cell in header])}")
    return places[0] if places else None


def _endings(unit: str | None) -> list[str]:
    spellings = _SPELLINGS.get(unit) or (str(unit),)
    endings = [form.format(each) for each in spellings for form in ("({})", "[{}]")]
    # A bare letter may be a phase, as in `Current A`.
    words = [each for each in spellings if len(each) > 1 or not each.isalpha()]
    return endings + [mark + each for each in words for mark in (", ", " ", "_")]


def _fits(cell: str, heading: Heading) -> bool:
    stems = (cell.removesuffix(ending) for ending in heading.endings if cell.endswith(ending))
    return _plain(heading.stem) in map(_plain, stems)


def _plain(name: str) -> str:
    return "".join(name.casefold().split())


def _number(cell: str, column: str) -> float:
    if _NUMBER.fullmatch(cell := cell.strip(string.whitespace)):
        return as_float32(float(cell))
    if re.fullmatch(MISSING_WORDS, cell, re.IGNORECASE | re.ASCII):
        return math.nan
    raise csv.Error(f"{cell!r:.60} in {column!r} is not a number. Leave a missing one empty")
