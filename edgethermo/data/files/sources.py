"""From paths, patterns and data frames to tables."""

import glob
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from edgethermo.data import limits
from edgethermo.data.files.delimited import read_cells
from edgethermo.data.files.layout import lay_out, name_columns
from edgethermo.data.files.workbook import read_sheets
from edgethermo.data.options import Data, ReadOptions
from edgethermo.data.table import Cells, Column, ReadLog, Table, most
from edgethermo.data.time.stamps import looks_like_time
from edgethermo.data.values.numbers import holds_numbers
from edgethermo_runtime.errors import BadInput, unknown

_IN_FOLDERS = re.compile(r"\.((csv|tsv|txt|dat)(\.(gz|bz2|zst))?|xls[xmb]?|ods|parquet|pq)$", re.IGNORECASE)
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def expand(sources: Data) -> list[Path | pd.DataFrame]:
    """Each file once, in the order given. A pattern's or folder's files are in natural order."""
    found: dict[object, Path | pd.DataFrame] = {}
    for source in [sources] if isinstance(sources, str | os.PathLike | pd.DataFrame) else sources:
        if isinstance(source, pd.DataFrame):
            found[id(source)] = source
        else:
            found |= {path.resolve(): path for path in _paths(Path(source).expanduser())}
    if not found:
        raise BadInput("No data was given. Name a file.")
    return list(found.values())


def read_tables(source: Path | pd.DataFrame, options: ReadOptions, number: int = 0) -> list[Table]:
    """One table, or one for each sheet of readings in a workbook. `number` tells data frames apart."""
    if isinstance(source, pd.DataFrame):
        return [_from_frame(source, number)]
    log = ReadLog(str(source), stem=_stem(source))
    with source.open("rb") as file:
        compression = _COMPRESSIONS.get(source.suffix.lower())
        stream = pa.CompressedInputStream(file, compression) if compression else file
        try:
            blocks = iter(lambda: stream.read(4 << 20), b"")
            head = next(blocks, b"")
            if head.startswith(b"PAR1"):
                return [_from_parquet(source, log)]
            if head.startswith(_WORKBOOK_MAGIC):
                return list(_from_workbook(source, options))
            if not head:
                raise BadInput(f"{source} is empty. Export it again.")
            limits.require_bytes_fit(str(source), source.stat().st_size, limits.FILE_BYTES)
            log.facts["format"] = "text"
            cells = read_cells(itertools.chain([head], blocks), options, log)
        except (pa.ArrowException, OSError) as error:
            raise BadInput(f"{source} cannot be read ({error}). Copy or export it again.") from None
    return [lay_out(cells, options.header_row, log, "line")]


def _stem(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in _COMPRESSIONS else path).stem


def _paths(source: Path) -> list[Path]:
    if source.is_dir():
        # Excel keeps a lock file, ~$name.xlsx, beside an open workbook.
        paths = [p for p in source.iterdir() if _IN_FOLDERS.search(p.name) and p.name[0] not in ".~"]
        if not paths:
            raise BadInput(f"The folder {source} has no CSV, Excel or Parquet files. Name a file.")
    elif source.exists():
        return [source]
    elif not (paths := [Path(p) for p in glob.glob(str(source), recursive=True) if os.path.isfile(p)]):
        beside = source.parent.iterdir() if source.parent.is_dir() else ()
        if near := sorted(str(path) for path in beside if _IN_FOLDERS.search(path.name))[:1000]:
            raise unknown("file", str(source), near)
        raise BadInput(f"There is no file {str(source)!r}. Check the path.")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda run: run[0].zfill(20), str(path)))


def _from_workbook(path: Path, options: ReadOptions) -> Iterator[Table]:
    sheets = read_sheets(path, options.sheet)
    tables, faults = [], []
    for name, cells in sheets.items():
        log = ReadLog(f"{path} [{name.strip()}]" if len(sheets) > 1 else str(path))
        log.stem = f"{_stem(path)}/{name.strip()}" if len(sheets) > 1 else _stem(path)
        log.facts |= {"format": "workbook", "sheet": name.strip()}
        try:
            tables.append(lay_out(cells, options.header_row, log, "row"))
        except BadInput as fault:
            faults.append(fault)
    if not tables:
        raise faults[0] if faults else BadInput(f"{path} has no visible sheet. Name one with --sheet.")
    # Sheets of notes and summaries are small, and lack the readings' header.
    largest = max(tables, key=lambda table: len(table) * sum(map(holds_numbers, table.columns)))
    for table in tables:
        same_header = [c.name for c in table.columns] == [c.name for c in largest.columns]
        if same_header or (_has_times(table) and _has_times(largest) and 20 * len(table) > len(largest)):
            yield table
        elif len(table) > 20:
            largest.log.warn(f"sheet {table.log.facts['sheet']!r} is left out. --sheet reads it.")


def _has_times(table: Table) -> bool:
    return any(most(map(looks_like_time, column.sample)) for column in table.columns)


def _from_parquet(path: Path, log: ReadLog) -> Table:
    log.facts["format"] = "Parquet"
    with path.open("rb") as file:
        stored = pq.ParquetFile(file)
        limits.require_table_fits(str(path), stored.metadata.num_rows, len(stored.schema_arrow))
        table = stored.read()
    return _typed(log, table.column_names, table.columns)


def _from_frame(frame: pd.DataFrame, number: int) -> Table:
    log = ReadLog(f"data frame {number}" if number else "the data frame", {"format": "data frame"})
    log.stem = str(number or 1)
    limits.require_table_fits(log.origin, *frame.shape)
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    columns: list[pd.Series | pd.Index] = [values for _, values in frame.items()]
    for level in reversed(range(frame.index.nlevels)):
        index = frame.index.get_level_values(level)
        if index.name is not None or not pd.api.types.is_numeric_dtype(index):
            names.insert(0, str(index.name or "index"))
            columns.insert(0, index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index)
    cells = [pa.array(column.astype("string") if column.dtype.kind in "Oc" else column) for column in columns]
    return _typed(log, names, cells)


def _typed(log: ReadLog, names: list[str], cells: list[Cells]) -> Table:
    if not cells or not len(cells[0]):
        raise BadInput(f"{log.origin} has no rows.")
    plain = [c.cast(c.type.value_type) if pa.types.is_dictionary(c.type) else c for c in cells]
    columns = [
        Column(name, column)
        for name, column in zip(names, plain, strict=True)
        if not (
            pa.types.is_nested(column.type) or "binary" in str(column.type) or "extension" in str(column.type)
        )
    ]
    return name_columns(Table(log, columns, np.arange(1, len(cells[0]) + 1)))
