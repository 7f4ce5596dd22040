"""The step function under construction: its buffers, its statements and the tables that they use."""

import math
import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgethermo_export.backends.native import cells as cell
from edgethermo_export.backends.native.cells import Cells
from edgethermo_export.backends.native.loops import COPY, Buffer, Call, Map, Statement
from edgethermo_export.backends.native.options import Options
from edgethermo_export.backends.native.unsupported import Unsupported
from edgethermo_export.program import Shape

# Past this many values, a loop is as quick as straight code and much smaller.
MAX_PACKED = 192
# The functions that edgethermo_packs.h has for packs.
PACKED_FUNCTIONS = {"select", "max", "min", "at_least", "at_most", "abs", "floor"}
# Past this many separate copies from one buffer, a table and a loop are smaller.
MAX_COPIES = 3


class Function:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.streaming = options.streaming
        self.in_net = False
        self.buffers: list[Buffer] = []
        self.statements: list[Statement] = []
        self.tables: dict[str, NDArray[Any]] = {}
        self.kernels: dict[str, str] = {}
        self.computed: dict[Hashable, Cells] = {}
        self._names: dict[Hashable, str] = {}
        self._places: dict[Hashable, tuple[Buffer, Cells] | None] = {}

    def buffer(self, shape: Shape, name: str | None = None, truth: bool = False) -> Cells:
        """A new temporary, or the array called `name` that is declared elsewhere."""
        size, number = math.prod(shape), len(self.buffers)
        if size >= cell.BUFFER:
            raise Unsupported(f"a tensor of {size} values; the limit is {cell.BUFFER}")
        self.buffers.append(Buffer(name or f"t{number}", size, name is None, truth))
        positions = np.arange(size).reshape(shape)
        cells = np.asarray(positions + number * cell.BUFFER)
        self._places[cells.shape, cells.tobytes()] = self.buffers[number], positions
        return cells

    def table(self, kind: str, values: NDArray[Any]) -> str:
        name = self._name(kind, (values.dtype.name, values.tobytes()))
        self.tables[name] = values
        return name

    def define(self, kind: str, parameters: str, body: str) -> str:
        """A kernel specialised for one shape, compiled once however often it is called."""
        name = self._name(kind, body)
        self.kernels[name] = f"ET_ONCE void {name}({parameters})\n{{\n    {body}\n}}"
        return name

    def call(self, kernel: str, results: Sequence[Cells], operands: Sequence[Cells]) -> None:
        fields = ", ".join(["{}"] * (len(results) + len(operands)))
        self.statements.append(Call(tuple(results), tuple(operands), f"{kernel}({fields});"))

    def packs(self, template: str, size: int) -> bool:
        """Whether a map of this many values is computed in vector registers."""
        if self.options.pack == 1 or not 1 < size <= MAX_PACKED:
            return False
        return "?" not in template and set(re.findall(r"et_(\w+)", template)) <= PACKED_FUNCTIONS

    def is_truth(self, cells: Cells) -> bool:
        now = (cells >= 0) & (cells < cell.TICK)
        return bool(now.all()) and all(self.buffers[number].truth for number in cell.buffers(cells))

    def locate(self, one: int) -> tuple[Buffer, int]:
        """A cell's buffer, and its position there."""
        buffer = self.buffers[one % cell.TICK // cell.BUFFER]
        return buffer, one % cell.BUFFER - one // cell.TICK * buffer.size

    def place(self, cells: Cells) -> tuple[Buffer, Cells] | None:
        """The one buffer that the cells lie in, and where. Its earlier values lie just before its start."""
        key = (cells.shape, cells.tobytes())
        if key not in self._places:
            self._places[key] = self._place(cells)
        return self._places[key]

    def strides(self, cells: Cells) -> Shape | None:
        """The step along each axis, if the cells lie evenly spaced in one buffer."""
        return cell.strides(placed[1]) if (placed := self.place(cells)) else None

    def strided(self, cells: Cells) -> Cells:
        """The same values, evenly spaced in memory along each axis. Copies them only if they are not."""
        if self.strides(cells) is not None:
            return cells
        distinct = cell.without_repeats(cells)
        order = cell.memory_order(distinct)
        return np.broadcast_to(
            self.contiguous(distinct.transpose(order)).transpose(np.argsort(order)), cells.shape
        )

    def contiguous(self, cells: Cells) -> Cells:
        if cell.is_constant(cells):
            return self.buffer(cells.shape, self.table("values", cell.values_of(cells)))
        return cells if self.strides(cells.ravel()) == (int(cells.size > 1),) else self.gather(cells)

    def gather(self, cells: Cells) -> Cells:
        """A temporary that holds just these values, in order."""
        key = cells.tobytes()
        if key not in self.computed:
            self.computed[key] = self.buffer((cells.size,))
            self.store(self.computed[key], cells)
        return self.computed[key].reshape(cells.shape)

    def store(self, destination: Cells, source: Cells) -> None:
        """Fills a buffer with copies."""
        destination, source = destination.ravel(), source.ravel()
        if self.packs(COPY, source.size):
            self.statements.append(Map((destination,), (source,), COPY, packed=True))
            return
        origins = np.where(source < 0, -1, cell.buffer_of(source))
        for origin in dict.fromkeys(origins.tolist()):
            to, cells = destination[origins == origin], source[origins == origin]
            self.statements += [Map((a,), (b,), COPY) for a, b in self._runs(to, cells)]

    def _place(self, cells: Cells) -> tuple[Buffer, Cells] | None:
        numbers = cell.buffer_of(cells).ravel()
        if (cells < 0).any() or (numbers != numbers[0]).any():
            return None
        buffer = self.buffers[numbers[0]]
        return buffer, np.asarray(cells % cell.BUFFER - cells // cell.TICK * buffer.size)

    def _runs(self, to: Cells, cells: Cells) -> list[tuple[Cells, Cells]]:
        """A copy as a few evenly spaced runs, or else as one matrix whose rows are each contiguous."""
        positions = placed[1] if (placed := self.place(cells)) else to
        if cell.strides(to) and cell.strides(positions):
            return [(to, cells)]
        starts = 1 + np.flatnonzero((np.diff(to) != 1) | (np.diff(positions) != 1))
        if len(starts) < MAX_COPIES:
            return list(zip(np.split(to, starts), np.split(cells, starts), strict=True))
        run = int(np.gcd.reduce([*starts, len(to)]))
        return [(to.reshape(-1, run), cells.reshape(-1, run))]

    def _name(self, kind: str, identity: Hashable) -> str:
        return self._names.setdefault(identity, f"{kind}_{len(self._names)}")
