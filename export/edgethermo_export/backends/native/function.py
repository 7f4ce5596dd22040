"""The step function under construction: its buffers, its statements and the tables that they use."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgethermo_export.backends.native import cells as cell
from edgethermo_export.backends.native.cells import Cells
from edgethermo_export.backends.native.options import Options
from edgethermo_export.backends.native.text import c_float, c_table
from edgethermo_export.backends.native.unsupported import Unsupported
from edgethermo_export.program import Shape

# Past this many separate copies, a table and a loop are smaller and quicker to compile.
MAX_UNROLLED_COPIES = 64


@dataclass(frozen=True)
class Buffer:
    name: str
    size: int
    temporary: bool
    """Lives for one step. The others are the function's arguments, the delays and tables."""

    @property
    def is_scalar(self) -> bool:
        return self.temporary and self.size == 1


@dataclass
class Statement:
    text: str = ""
    writes: set[int] = field(default_factory=set)
    reads: dict[int, int] = field(default_factory=dict)
    """Each buffer that it reads, and the oldest tick at which it does."""
    definitions: list[str] = field(default_factory=list)


class Function:
    """`pointer`, `element`, `table` and `define` spell a statement's parts, and `emit` then closes it."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.streaming = options.streaming
        self.in_net = False
        self.buffers: list[Buffer] = []
        self.statements: list[Statement] = []
        self.definitions: dict[str, str] = {}
        self.computed: dict[Hashable, Cells] = {}
        self._names: dict[Hashable, str] = {}
        self._open = Statement()

    def buffer(self, shape: Shape, name: str | None = None) -> Cells:
        """A new temporary, or the array called `name` that is declared elsewhere."""
        size = int(np.prod(shape))
        if size >= cell.BUFFER:
            raise Unsupported(f"a tensor of {size} values; the limit is {cell.BUFFER}")
        self.buffers.append(Buffer(name or f"t{len(self.buffers)}", size, temporary=name is None))
        return np.arange(size).reshape(shape) + (len(self.buffers) - 1) * cell.BUFFER

    def element(self, cells: Cells, index: str = "") -> str:
        """The first cell's value, or the value `index` floats after it."""
        first = int(cells.flat[0])
        if first < 0:
            return c_float(cell.values_of(cells).item(0))
        number, offset, lag = cell.locate(first)
        if self.buffers[number].is_scalar and not lag:
            return self._array(number, lag)
        position = f"{offset} + {index}" if offset and index else index or offset
        return f"{self._array(number, lag)}[{position}]"

    def pointer(self, cells: Cells) -> str:
        return "&" + text if not (text := self.element(cells)).endswith("[0]") else text.removesuffix("[0]")

    def table(self, kind: str, values: NDArray[Any]) -> str:
        name = self._name_table(kind, values)
        self._open.definitions.append(name)
        return name

    def define(self, kind: str, parameters: str, body: str) -> str:
        """A kernel specialised for one shape, compiled once however often it is called."""
        if body not in self._names:
            self._names[body] = name = f"{kind}_{len(self._names)}"
            self.definitions[name] = f"ET_ONCE void {name}({parameters})\n{{\n    {body}\n}}"
        self._open.definitions.append(self._names[body])
        return self._names[body]

    def emit(self, text: str, *written: Cells) -> None:
        statement, self._open = self._open, Statement()
        statement.text = text
        statement.writes = {cell.locate(int(cells.flat[0]))[0] for cells in written}
        self.statements.append(statement)

    def strided(self, cells: Cells) -> Cells:
        """The same values, evenly spaced in memory along each axis. Copies them only if they are not."""
        if cell.strides(cells) is not None:
            return cells
        distinct = cell.without_repeats(cells)
        order = cell.memory_order(distinct)
        return np.broadcast_to(
            self.contiguous(distinct.transpose(order)).transpose(np.argsort(order)), cells.shape
        )

    def contiguous(self, cells: Cells) -> Cells:
        if cell.is_constant(cells):
            return self.buffer(cells.shape, self._name_table("values", cell.values_of(cells)))
        flat = cells.ravel()
        return cells if flat[0] >= 0 and (np.diff(flat) == 1).all() else self.gather(cells)

    def gather(self, cells: Cells) -> Cells:
        """A temporary that holds just these values, in order."""
        key = cells.tobytes()
        if key not in self.computed:
            self.computed[key] = self.buffer((cells.size,))
            self.store(self.computed[key], cells)
        return self.computed[key].reshape(cells.shape)

    def store(self, destination: Cells, source: Cells) -> None:
        """Copies into a contiguous destination."""
        destination, source = destination.ravel(), source.ravel()
        origins = np.where(source < 0, -1, source % cell.TICK // cell.BUFFER * 2 + (source >= cell.TICK))
        for origin in dict.fromkeys(origins.tolist()):
            to, cells = destination[origins == origin], source[origins == origin]
            follows = (np.diff(to) == 1) & ((np.diff(cells) == 1) | (origin < 0))
            starts = np.flatnonzero(np.concatenate([[True], ~follows]))
            lengths = np.diff(starts, append=len(to))
            if len(starts) > MAX_UNROLLED_COPIES:
                self._copy_by_table(to, cells, int(np.gcd.reduce(lengths)))
            else:
                for start, length in zip(starts, lengths, strict=True):
                    self._copy(to[start : start + length], cells[start : start + length])

    def _name_table(self, kind: str, values: NDArray[Any]) -> str:
        key = (values.dtype.name, values.tobytes())
        if key not in self._names:
            self._names[key] = name = f"{kind}_{len(self._names)}"
            self.definitions[name] = c_table(name, values)
        return self._names[key]

    def _copy(self, to: Cells, cells: Cells) -> None:
        if len(to) == 1:
            self.emit(f"{self.element(to)} = {self.element(cells)};", to)
        else:
            source = self.table("values", cell.values_of(cells)) if cells[0] < 0 else self.pointer(cells)
            self.emit(f"et_copy({self.pointer(to)}, {source}, {len(to)});", to)

    def _copy_by_table(self, to: Cells, cells: Cells, run: int) -> None:
        def column(kind: str, values: Cells) -> str:
            return (
                self.table(kind, values[::run].astype(np.uint16 if values.max() < 1 << 16 else np.uint32))
                + "[i]"
            )

        if cells[0] < 0:
            source = f"{self.table('values', cell.values_of(cells))} + {run} * i"
        else:
            number, _, lag = cell.locate(int(cells.max()))
            array = self._array(number, lag, column("lags", cells // cell.TICK) if lag else None)
            source = "&" * (self.buffers[number].is_scalar and not lag) + array
            source += f" + {column('from', cells % cell.BUFFER)}" if (cells % cell.BUFFER).any() else ""
        place = f"{run} * i" if (np.diff(to) == 1).all() else column("to", to - to[0])
        copy = f"et_copy({self.pointer(to)} + {place}, {source}, {run});"
        self.emit(f"for (int i = 0; i < {len(to) // run}; i++)\n    {copy}", to)

    def _array(self, number: int, lag: int, spelled_lag: str | None = None) -> str:
        self._open.reads[number] = max(lag, self._open.reads.get(number, 0))
        name = self.buffers[number].name
        if name in self.definitions:
            self._open.definitions.append(name)
        return f"PAST({name}, {spelled_lag or lag})" if lag else name
