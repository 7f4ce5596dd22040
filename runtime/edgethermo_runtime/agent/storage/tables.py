"""An asset's results by column, which takes a fraction of the room of their JSON and loses nothing.

A table is one member. Its head names the columns, and lists the `templates`: each distinct remainder of a
result without its numbers. Its payload is the `COUNTERS` as int64, and then the outputs and the samples as
the bits of float32. Each column holds its differences from row to row, plus 0x80 in every byte so that small
ones of either sign share their upper bytes. The bytes are sorted by their place in the number, lowest first.
"""

import math
import zlib
from array import array
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Any, NamedTuple

from edgethermo_runtime.agent.storage.members import GZIP, Member, line_of
from edgethermo_runtime.stepping.rows import number_cells

COUNTERS = ("position", "sequence", "seconds", "template", "step", "tick")
"""`seconds` counts from 1970 on the stamp's own clock. The template's `time` is the rest of the stamp."""

_1970, _SECOND, _WHOLE_SECONDS = datetime(1970, 1, 1), timedelta(seconds=1), len("1970-01-01T00:00:00")


class Entry(NamedTuple):
    position: int
    """Counts the entries of all assets from 1. An asset numbers its own in the body."""
    asset: str
    kind: str
    """ "result", "alarm" or "life_used"."""
    body: dict[str, Any]
    sample: Any = None
    """For a result, the step, tick and values of its sample."""


class Packer:
    """Sorts entries into tables, one for each epoch of an asset with the same columns."""

    def __init__(self) -> None:
        self.others: list[Entry] = []
        """Events, and results without a sample."""
        self.tables: dict[tuple[Any, ...], _ResultTable] = {}

    def add(self, entry: Entry) -> None:
        body = entry.body
        if not entry.sample:
            self.others.append(entry)
            return
        key = entry.asset, body["origin"], body["epoch"], body.get("asset"), *map(tuple, _columns(body))
        if key not in self.tables:
            self.tables[key] = _ResultTable(entry)
        self.tables[key].add(entry)

    def packed(self) -> Iterator[bytes]:
        return (table.packed() for table in self.tables.values())


def _columns(body: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    return body["outputs"], body["samples"]


class _ResultTable:
    def __init__(self, first: Entry) -> None:
        body = first.body
        self._head = {"key": first.asset, **{key: body.get(key) for key in ("asset", "origin", "epoch")}}
        self._head |= {
            "first": body["sequence"],
            "outputs": [*body["outputs"]],
            "samples": [*body["samples"]],
        }
        self._counters, self._numbers = array("q"), array("f")
        self._templates: dict[str, tuple[int, dict[str, Any]]] = {}
        self._number, self._template = 0, dict[str, Any]()

    def add(self, entry: Entry) -> None:
        body, (step, tick, values), nan = entry.body, entry.sample, math.nan
        outputs, stamp = body["outputs"], body["time"]
        template = body | {"sequence": 0, "time": stamp[_WHOLE_SECONDS:], "samples": 0}
        template["outputs"] = {name: value for name, value in outputs.items() if type(value) is str}
        if template != self._template:
            known = self._templates
            self._number, self._template = known.setdefault(repr(template), (len(known), template))
        seconds = (datetime.fromisoformat(stamp[:_WHOLE_SECONDS]) - _1970) // _SECOND
        self._counters.extend((entry.position, body["sequence"], seconds, self._number, step, tick))
        self._numbers.extend([value if type(value) is float else nan for value in outputs.values()])
        self._numbers.extend([values.get(name, nan) for name in body["samples"]])

    def packed(self) -> bytes:
        rows, deflater = len(self._counters) // len(COUNTERS), zlib.compressobj(9, wbits=GZIP)
        head = self._head | {"rows": rows, "last": self._counters[1 - len(COUNTERS)]}
        head["templates"] = [template for _, template in self._templates.values()]
        counters = _planes(array("Q", self._counters.tobytes()), rows)
        parts = [line_of(head), b"".join(counters), *_planes(array("I", self._numbers.tobytes()), rows)]
        # A block for each part gives each a Huffman code of its own.
        blocks = [deflater.compress(part) + deflater.flush(zlib.Z_BLOCK) for part in parts]
        return b"".join([*blocks, deflater.flush()])


def entries_of(table: Member) -> Iterator[Entry]:
    """As they were before they were packed."""
    head, rows = table.head, table.head["rows"]
    size = 8 * len(COUNTERS) * rows
    counters = array("q", _columns_of(table.payload[:size], "Q", rows))
    numbers = array("f", _columns_of(table.payload[size:], "I", rows))
    for row in range(rows):
        position, sequence, seconds, number, step, tick = counters[row::rows]
        cells = [float(cell) if cell else None for cell in number_cells(numbers[row::rows])]
        template, stamp = head["templates"][number], (_1970 + seconds * _SECOND).isoformat()
        samples = dict(zip(head["samples"], cells[len(head["outputs"]) :], strict=True))
        body = template | {
            "sequence": sequence,
            "time": stamp + template["time"],
            "outputs": dict(zip(head["outputs"], cells, strict=False)) | template["outputs"],
            "samples": samples | dict.fromkeys(template["rejected"]),
        }
        values = {name: value for name, value in samples.items() if value is not None}
        yield Entry(position, head["key"], "result", body, [step, tick, values])


def _planes(by_row: "array[int]", rows: int) -> list[bytes]:
    size, width, differences = by_row.itemsize, len(by_row) // rows, array(by_row.typecode)
    bias, mask = _bias_and_mask(size)
    for at in range(width):
        column = by_row[at::width]
        differences.extend(
            [(now - before + bias) & mask for now, before in zip(column, [0, *column], strict=False)]
        )
    content = differences.tobytes()
    return [content[place::size] for place in range(size)]


def _columns_of(planes: bytes, typecode: str, rows: int) -> bytes:
    """The numbers' bytes, column after column."""
    content, columns = bytearray(len(planes)), array(typecode)
    size, (bias, mask) = columns.itemsize, _bias_and_mask(columns.itemsize)
    count = len(planes) // size
    for place in range(size):
        content[place::size] = planes[place * count : (place + 1) * count]
    differences = array(typecode, content)
    for start in range(0, count, rows):
        sums = accumulate([difference - bias for difference in differences[start : start + rows]])
        columns.extend([total & mask for total in sums])
    return columns.tobytes()


def _bias_and_mask(size: int) -> tuple[int, int]:
    return int.from_bytes(b"\x80" * size, "little"), 256**size - 1
