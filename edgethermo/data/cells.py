"""A table's columns of values as numbers, under one decimal mark."""

import re
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from edgethermo.data.names import namesakes, split_unit
from edgethermo.data.options import ReadOptions
from edgethermo.data.saved import missing_entries
from edgethermo.data.table import Column, Doubles, Table, mask
from edgethermo.data.threads import each
from edgethermo.data.values.numbers import decimal_mark, read_numbers, spell
from edgethermo.data.values.sentinels import CODES
from edgethermo.data.values.tags import ColumnRoles, with_switches
from edgethermo_runtime.errors import BadInput

Values = dict[Column, tuple[Doubles, str | None]]
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def read_values(table: Table, form: ColumnRoles, options: ReadOptions) -> Values:
    """Each column of values as numbers, with its unit."""
    shared_mark = options.decimal or decimal_mark(form.values) or _open_mark(table, form.values, options)
    if shared_mark == ",":
        table.log.facts["decimal mark"] = "comma"

    def read(column: Column) -> tuple[Doubles, str | None]:
        mark = options.decimal or decimal_mark([column]) or shared_mark
        cells = _without_words(column, options)
        values, unit = read_numbers(table, with_switches(cells, form.keys) if form.is_long else cells, mark)
        if not -_FLOAT32_MAX <= values.min(initial=0) <= values.max(initial=0) <= _FLOAT32_MAX:
            values[np.abs(values) > _FLOAT32_MAX] = np.nan
        return values, unit or column.unit or split_unit(column.name)[1]

    return dict(zip(form.values, each(read, form.values, len(table)), strict=True))


def _open_mark(table: Table, columns: list[Column], options: ReadOptions) -> str | None:
    """The decimal mark of a table in which no number shows it, such as one of 1.796 and 52."""
    earlier, separator = options.saved.decimal, table.log.facts.get("separator")
    doubtful = {
        column: text
        for column in columns
        for text in (_marked(column) if column.is_text else ())
        if (spelling := spell(text)) and spelling.is_ambiguous
    }
    if not doubtful:
        return None
    column, text = next(iter(doubtful.items()))
    if earlier and ("," in text or separator != ","):
        table.log.warn(f"{text!r} has the decimal mark of the model's history, {earlier!r}. See --decimal.")
        return earlier
    if separator == ";":
        for mixed, example in doubtful.items():
            # Whatever writes three decimals writes them after 950 too, and if it writes 2.000, after 0.
            wholes = {int(cell) for cell in mixed.sample if re.fullmatch(r"-?\d{1,12}", cell)}.difference(
                CODES
            )
            is_padded = any(re.search(r"\.\d\d0$", cell) for cell in _marked(mixed))
            if any(is_padded or abs(whole) >= 100 for whole in wholes):
                raise BadInput(
                    f"{table.origin}: in {mixed.name!r}, {example!r} stands among whole numbers, and could "
                    "be thousands. Settle it with --decimal . or --decimal ,"
                )
    if "." in text and (separator == ";" or earlier == ","):
        table.log.warn(f"{text!r} in {column.name!r} is read with a decimal point. See --decimal.")
    return None


def _marked(column: Column) -> list[str]:
    """Cells that may show a mark. Where the sample has none, a rare one may lie elsewhere."""
    if any("." in text or "," in text for text in column.sample):
        return column.sample
    rare = column.cells.filter(mask(pc.match_substring(column.cells, ".")))
    return Column(column.name, rare).sample if len(rare) else []


def _without_words(column: Column, options: ReadOptions) -> Column:
    """The user's words for a missing reading. Numbers that mean the same are dealt with as sentinels."""
    entries = [entry.rpartition("=") for entry in missing_entries(options, [column.name])]
    given = [
        word for name, _, word in entries if not spell(word) and (not name or namesakes(name, [column.name]))
    ]
    if not given or not column.is_text:
        return column
    texts = column.texts()
    return replace(column, cells=pc.if_else(mask(pc.is_in(texts, pc.cast(given, "string"))), None, texts))
