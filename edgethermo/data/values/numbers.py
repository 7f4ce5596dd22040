"""Numbers as loggers and spreadsheets write them, and the words that stand in for one."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgethermo.data.table import Cells, Column, Doubles, Table, distinct, mask, most
from edgethermo.data.units import convert, convertible
from edgethermo_runtime.stepping.samples import MISSING_WORDS
from edgethermo_runtime.units import find_unit

_MISSING = re.compile(MISSING_WORDS, re.IGNORECASE)
SWITCH = dict.fromkeys(["true", "on", "yes", "running"], 1.0) | dict.fromkeys(
    ["false", "off", "no", "stopped"], 0.0
)
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_SPELLED = re.compile(
    r"(?P<open>\()?(?P<sign>[-+]?) ?(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?\.?)(?P<exponent>[eE][-+]?\d{1,3})?"
    r"(?P<minus>-)?(?(open)\)) ?(?P<unit>.*)",
    re.ASCII,
)
_DIGITS = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}([,'’ ]\d{3})+)(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([.'’ ]\d{3})+)(,\d*)?"),
}


class Spelling(NamedTuple):
    values: dict[str, float]
    """The number under each decimal mark that fits: 1,234 has two values and 1,5 has one."""
    unit: str | None = None

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1


@lru_cache(maxsize=65536)
def spell(text: str) -> Spelling | None:
    """None when the text is no number."""
    found = _SPELLED.fullmatch(re.sub("[−–]", "-", unicodedata.normalize("NFKC", text.replace("º", "°"))))
    unit = find_unit(found["unit"]) if found else None
    if not found or (found["unit"] and not unit):
        return None
    sign = "-" if found["sign"] == "-" or found["minus"] or found["open"] else ""
    marks = [mark for mark, form in _DIGITS.items() if form.fullmatch(found["digits"])]
    # Nobody groups thousands before an exponent.
    if found["exponent"] and len(marks) > 1:
        marks = [mark for mark in marks if mark in found["digits"]] or marks
    values = {
        mark: float(sign + re.sub(f"[^0-9{mark}]", "", found["digits"]).replace(",", ".") + exponent)
        for mark in marks
        for exponent in [found["exponent"] or ""]
    }
    return Spelling(values, unit.symbol if unit else None) if values else None


def is_missing_word(text: str) -> bool:
    return _MISSING.fullmatch(text) is not None


def holds_numbers(column: Column) -> bool:
    """Whether a column is of readings, though historians put states such as `Scan Off` among them."""
    if not column.is_text:
        kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
        return pa.types.is_null(column.cells.type) or any(kind(column.cells.type) for kind in kinds)
    if column.is_plain:
        return True
    texts = [text for text in column.sample if not is_missing_word(text)]
    if not texts or _is_switch(column):
        return True
    with_digits = [spell(text) for text in texts if re.search(r"\d", text)]
    switches = sum(text.casefold() in SWITCH for text in texts)
    return most(with_digits) and 5 * len(with_digits) >= len(texts) - switches


def decimal_mark(columns: Iterable[Column]) -> str | None:
    """The mark that the columns' unambiguous numbers agree on, if there is one."""
    marks: set[str] = set()
    for column in columns:
        for text in column.sample if column.is_text else ():
            spelling = spell(text)
            # A workbook's own numbers end in e0, and say nothing about how its text is written.
            if spelling and len(spelling.values) == 1 and not text.endswith("e0"):
                marks |= spelling.values.keys()
                if column.is_plain:
                    break
    return marks.pop() if len(marks) == 1 else None


def read_numbers(table: Table, column: Column, mark: str | None) -> tuple[Doubles, str | None]:
    """A number or NaN per row, and the unit that the cells carry. `mark` settles 1,234 and 1.234."""
    if pa.types.is_decimal(column.cells.type):
        return _doubles(column.texts()), None
    if not column.is_text:
        return _doubles(column.cells), None
    if not column.is_plain and _is_switch(column):
        codes, spellings = column.codes()
        return np.array([SWITCH.get(text.casefold(), np.nan) for text in spellings])[codes], None
    with suppress(pa.ArrowInvalid):
        return _plain_numbers(column.cells, mark), None
    # Arrow still converts the plain numbers, and only the rest are looked at, one spelling at a time.
    texts = column.texts()
    plain = _with_point(texts, mark)
    is_plain = pc.match_substring_regex(plain, _PLAIN)
    values = _doubles(pc.if_else(is_plain, plain, None))
    rows = np.flatnonzero(mask(pc.invert(is_plain)))
    if not len(rows):
        return values, None
    codes, spellings = distinct(texts.filter(pc.invert(is_plain)))
    numbers = np.full(len(spellings), np.nan)
    unit, garbled = None, np.zeros(len(spellings), bool)
    for code, text in enumerate(spellings):
        if (spelling := spell(text)) is None:
            garbled[code] = not is_missing_word(text)
            continue
        unit = unit or spelling.unit
        if mark is None and spelling.is_ambiguous and "," in text:
            either = " or ".join(f"{value:g}" for value in spelling.values.values())
            problem = f"{text!r} could be {either}. Settle it with --decimal . or --decimal ,"
            raise table.fault(rows[np.argmax(codes == code)], f"in {column.name!r}, {problem}")
        numbers[code] = spelling.values.get(mark or ".", next(iter(spelling.values.values())))
        if unit and spelling.unit and spelling.unit != unit:
            if not convertible(spelling.unit, unit):
                problem = f"{column.name!r} has {text!r} among readings in {unit}. Correct the cell."
                raise table.fault(rows[np.argmax(codes == code)], problem)
            numbers[code] = convert(numbers[code], spelling.unit, unit, None)
    values[rows] = numbers[codes]
    if garbled.any():
        where = np.zeros(len(values), bool)
        where[rows] = garbled[codes]
        example = spellings[garbled.argmax()]
        table.log.warn(f"{column.name!r} has text, {example!r:.40}, on {table.places(where)}: no reading.")
    return values, unit


def _plain_numbers(cells: Cells, mark: str | None) -> Doubles:
    """A chunk at a time, which stays in the cache."""
    values, row = np.empty(len(cells)), 0
    for chunk in getattr(cells, "chunks", [cells]):
        is_empty = pc.equal(pc.binary_length(chunk), 0)
        filled = pc.if_else(is_empty, None, chunk) if pc.any(is_empty).as_py() else chunk
        values[row : row + len(chunk)] = _with_point(filled, mark).cast(pa.float64()).to_numpy(False)
        row += len(chunk)
    return values


def _with_point(texts: Cells, mark: str | None) -> Cells:
    if mark != ",":
        return texts
    # Points are then thousands marks, which must not pass for plain numbers. The bytes keep their places.
    chunks = []
    for chunk in getattr(texts, "chunks", [texts]):
        *layout, characters = chunk.buffers()
        changed = pa.py_buffer(bytes(characters or b"").translate(bytes.maketrans(b".,", b"_.")))
        chunks.append(pa.Array.from_buffers(chunk.type, len(chunk), [*layout, changed], offset=chunk.offset))
    return pa.chunked_array(chunks, texts.type)


def _is_switch(column: Column) -> bool:
    texts = [text.casefold() for text in column.sample if not is_missing_word(text)]
    return bool(texts) and sum(text in SWITCH for text in texts) >= 0.95 * len(texts)


def _doubles(cells: Cells) -> Doubles:
    return np.require(np.asarray(cells.cast(pa.float64(), safe=False)), requirements="W")


def numbers_of(table: Table, column: Column) -> Doubles:
    return read_numbers(table, column, decimal_mark([column]) or decimal_mark(table.columns))[0]


def whole_number(text: str) -> int | None:
    found = re.fullmatch(r"(-?\d{1,12})(?:[.,]0*)?|(0x[0-9a-f]{1,8})", text, re.IGNORECASE)
    return None if not found else int(found[1]) if found[1] else int(found[2], 16)
