"""The cells of a CSV file in any dialect and encoding."""

import io
import itertools
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from edgethermo.data import limits
from edgethermo.data.database import connect
from edgethermo.data.files.encoding import decoded
from edgethermo.data.options import ReadOptions
from edgethermo.data.table import Cells, ReadLog, mask, most
from edgethermo.data.threads import THREADS
from edgethermo_runtime.errors import BadInput

_QUOTED = re.compile(r'"[^"]*"')
_EMPTY = re.compile("\n\n")
_TAIL = 1 << 18
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


def read_cells(blocks: Iterator[bytes], options: ReadOptions, log: ReadLog) -> list[Cells]:
    """A text column per cell position and a row per line. Null marks the cells that a line lacks."""
    texts = _whole_lines(blocks, options.encoding, log)
    head = "".join(itertools.islice(texts, 2))
    if not head.strip():
        raise BadInput(f"{log.origin} is empty. Export it again.")
    if len(re.findall(r"[\x01-\x08\x0e-\x19]", head[:4096])) > 8:
        raise BadInput(f"{log.origin} is not CSV, Excel or Parquet. If it is text, name its --encoding.")
    sample = head.split("\n", 2000)[:-1][:2000]
    separator = _SEPARATORS.get(options.separator or "", options.separator) or _separator(sample)
    if len(separator.encode()) > 4 or re.search(r'["\r\n]', separator):
        raise BadInput(f"--separator takes one character or 'tab', not {separator!r}.")
    log.facts["separator"] = {"\t": "tab", " ": "spaces"}.get(separator, separator)
    width = max(_tidy(line, separator).count(separator) for line in sample) + 1
    # One column more than expected shows any line that is too long.
    names, lines = [f"c{number}" for number in range(width + 1)], 0
    pieces: list[Future[pa.Table]] = []
    with ThreadPoolExecutor(THREADS) as threads:
        for block, is_quoted_across in _blocks(itertools.chain([head], texts), separator):
            lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            limits.require_table_fits(log.origin, lines, width)
            pieces.append(threads.submit(_split, block, names, separator, is_quoted_across, log))
            # Text that waits for a thread takes memory.
            pieces[max(len(pieces) - 2 * THREADS, 0)].result()
    table = pa.concat_tables([piece.result() for piece in pieces], promote_options="default")
    columns = [column for column in table.columns if column.null_count < len(column)]
    if len(table) != lines:
        _require_closed_quotes(columns, lines - len(table), separator, log)
    return columns


def _blocks(texts: Iterator[str], separator: str) -> Iterator[tuple[bytes, bool]]:
    """Blocks that can each be split alone, and whether a quote in one stays open over the end of a line."""
    held: list[bytes] = []
    for text in texts:
        block = _tidy(text, separator).encode(errors="replace")
        if held or _has_cell_across_lines(block):
            held.append(block)
        else:
            yield block, False
    if held:
        yield b"".join(held), True


def _split(block: bytes, names: list[str], separator: str, is_quoted_across: bool, log: ReadLog) -> pa.Table:
    """Arrow is several times as quick as DuckDB, but takes only lines that all have the same cells."""
    if not is_quoted_across and separator.isascii() and len(separator) == 1:
        own = names[: _QUOTED.sub("", block[: block.index(b"\n")].decode()).count(separator) + 1]
        with suppress(pa.ArrowInvalid):
            return csv.read_csv(
                pa.BufferReader(block),
                csv.ReadOptions(column_names=own, use_threads=False, block_size=len(block) + 1),
                csv.ParseOptions(delimiter=separator),
                csv.ConvertOptions(column_types=dict.fromkeys(own, pa.string()), check_utf8=False),
            )
    with tempfile.TemporaryDirectory(prefix="edgethermo-") as folder, connect() as database:
        (copy := Path(folder) / "table.csv").write_bytes(block)
        try:
            return database.read_csv(
                str(copy),
                columns=dict.fromkeys(names, "varchar"),
                sep=separator,
                quotechar='"',
                escapechar='"',
                na_values="\x01",
                header=False,
                auto_detect=False,
                null_padding=True,
                strict_mode=False,
                parallel=not is_quoted_across,
            ).to_arrow_table()
        except duckdb.Error as error:
            reason = str(error).splitlines()[0]
            raise BadInput(f"{log.origin} is not a well-formed table ({reason}). Check its quotes.") from None


def _whole_lines(blocks: Iterator[bytes], encoding: str | None, log: ReadLog) -> Iterator[str]:
    """Decoded blocks that end at the end of a line, every line with a plain newline."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    size, rest, previous = 0, "", ""
    for text in decoded(blocks, encoding, log):
        size += len(text)
        limits.require_bytes_fit(log.origin, size, limits.FILE_BYTES)
        # A power cut leaves NULs in a log, and joined files leave byte-order marks.
        text = rest + newlines.decode(text).replace("\0", "").replace("\ufeff", "")
        end = text.rfind("\n") + 1
        text, rest = text[:end], text[end:]
        if len(rest) > limits.LINE_BYTES or _has_long_line(text):
            raise BadInput(f"{log.origin} has a line of over 1 MiB, so it is no table of measurements.")
        previous = (previous + text[-_TAIL:])[-_TAIL:]
        if text:
            yield text
    if rest:
        yield (
            rest + "\n" if newlines.decode("", True) else _last_line(rest, previous.split("\n")[-201:-1], log)
        )


def _has_long_line(text: str) -> bool:
    """Such a line must cross one of a few places."""
    places = range(0, len(text), limits.LINE_BYTES)
    return any(text.find("\n", at) - text.rfind("\n", 0, at) > limits.LINE_BYTES + 1 for at in places)


def _last_line(line: str, above: list[str], log: ReadLog) -> str:
    """A last line with no line end, and too few cells or decimals, was cut while it was written."""
    previous, separator = "".join(above[-1:]), _separator(above)
    cells, expected = (_QUOTED.sub("", text).count(separator) for text in (line, previous))
    if line.lstrip('"')[:1].isdigit() and (cells < expected or _lacks_decimals(line, above, separator)):
        log.warn(f"the last line is cut short, and is left out: {line!r:.60}.")
        return ""
    return line + "\n"


def _lacks_decimals(line: str, above: list[str], separator: str) -> bool:
    """Only a long and varied run of numbers that all have the same decimals shows that none are dropped."""
    *usual, last = (text.rpartition(separator)[2].strip() for text in (*above[1:], line))
    found = [re.fullmatch(r"-?\d+(?:[.,](\d*))?", cell) for cell in (*usual, last)]
    places = [len(number[1] or "") for number in found if number]
    if len(usual) < 100 or len(places) < len(found) or len({cell[-1] for cell in usual}) < 10:
        return False
    return len(set(places[:-1])) == 1 and places[-1] < places[0]


def _separator(lines: list[str]) -> str:
    """The mark that most of the later lines have. Beside another separator, commas are decimal marks.

    A tab next to a comma is padding, with which loggers keep a spreadsheet from reformatting a stamp.
    """
    lines = [_QUOTED.sub("q", line) for line in lines if line.strip()]
    lines = lines[len(lines) // 2 :][:100]
    marks = {";": ";.", "\t": "[^, ] *\t *[^, ]|\t\t", "|": r"\|.", ",": ",", " ": r"\S +[-+]?\d"}
    found = [mark for mark, form in marks.items() if most(re.search(form, line) for line in lines)]
    return (found or [mark for mark in ";\t" if mark in "".join(lines)] or [","])[0]


def _tidy(text: str, separator: str) -> str:
    if separator == " ":
        text = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text))
    # DuckDB skips empty lines, which would put every line number after one out.
    return re.sub(r"\n(?=\n)", "\n\xa0", "\n" + text)[1:] if _EMPTY.search(text) or text[:1] == "\n" else text


def _has_cell_across_lines(encoded: bytes) -> bool:
    if b'"' not in encoded:
        return False
    characters = np.frombuffer(encoded, np.uint8)
    quotes, ends = np.flatnonzero(characters == ord('"')), np.flatnonzero(characters == ord("\n"))
    return bool((np.searchsorted(quotes, ends) % 2).any())


def _require_closed_quotes(columns: list[Cells], lost: int, separator: str, log: ReadLog) -> None:
    """A quoted cell may span lines, but a stray quote must not swallow rows of readings."""
    row_like = rf"\n[^\n]*(\d{re.escape(separator)}|{re.escape(separator)}-?\d)"
    swallowed = np.any([mask(pc.match_substring_regex(column, row_like)) for column in columns], axis=0)
    inside = sum(pc.sum(pc.count_substring(column, "\n")).as_py() or 0 for column in columns)
    if np.any(swallowed) or inside != lost:
        line = swallowed.argmax() if np.any(swallowed) else len(columns[0]) if columns else 0
        raise BadInput(f"{log.origin}, line {line + 1:,}: a quote opens and is not closed. Remove it.")
