"""The step function under construction: its buffers, its statements and the tables that they use."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgethermo_export.backends.native.ir import cells as cell
from edgethermo_export.backends.native.ir.cells import Cells
from edgethermo_export.backends.native.ir.expressions import LOGIC, TESTS, Expression, walk
from edgethermo_export.backends.native.ir.loops import (
    COPY,
    Argument,
    Buffer,
    Kernel,
    KernelCall,
    Map,
    Statement,
)
from edgethermo_export.backends.native.ir.ranges import ARITHMETIC
from edgethermo_export.backends.native.options import Options
from edgethermo_export.backends.native.unsupported import Unsupported
from edgethermo_export.program import Delay, Shape

# Past this many values, a loop is as quick as straight code and much smaller.
MAX_PACKED = 192
# What edgethermo_packs.h can do to packs.
PACKED = {"operand", "constant", "negate", "select", "max", "min", "at_least", "at_most", "abs", "floor"}
PACKED |= {*ARITHMETIC, *TESTS, *LOGIC}
# Past this many separate copies from one buffer, a table and a loop are smaller.
MAX_COPIES = 3


class Function:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.streaming = options.streaming
        self.in_net = False
        self.in_integers = False
        self.buffers: list[Buffer] = []
        self.statements: list[Statement] = []
        self.delays: dict[Buffer, Delay] = {}
        self.computed: dict[Hashable, Cells] = {}
        self._tables: dict[Hashable, Buffer] = {}
        self._places: dict[Hashable, tuple[Buffer, Cells] | None] = {}

    def buffer(self, shape: Shape, name: str | None = None, truth: bool = False) -> Cells:
        """A new temporary, or the array called `name` that is declared elsewhere."""
        return self.cells_of(
            Buffer(name or f"t{len(self.buffers)}", math.prod(shape), not name, truth), shape
        )

    def delay(self, node: Delay) -> Cells:
        buffer = Buffer(f"delay{len(self.delays)}", node.initial.size, temporary=False, is_delay=True)
        self.delays[buffer] = node
        return self.cells_of(buffer, node.initial.shape)

    def cells_of(self, buffer: Buffer, shape: Shape) -> Cells:
        if buffer.size >= cell.BUFFER:
            raise Unsupported(f"a tensor of {buffer.size} values; the limit is {cell.BUFFER}")
        positions = np.arange(buffer.size).reshape(shape)
        cells = np.asarray(positions + len(self.buffers) * cell.BUFFER)
        self.buffers.append(buffer)
        self._places[cells.shape, cells.tobytes()] = buffer, positions
        return cells

    def table(self, kind: str, values: NDArray[Any]) -> Buffer:
        table = Buffer(f"{kind}_{len(self._tables)}", values.size, temporary=False, values=values)
        return self._tables.setdefault((values.dtype.name, values.tobytes()), table)

    def call(
        self, kernel: Kernel | str, results: Sequence[Cells], operands: Sequence[Cells], *arguments: Argument
    ) -> None:
        self.statements.append(KernelCall(tuple(results), tuple(operands), kernel, arguments))

    def straight(self, template: Expression, size: int) -> bool:
        """Whether a map of this many values is written out with no loop."""
        if self.options.pack == 1:
            return size <= self.options.unroll and not self.in_net
        return 1 < size <= MAX_PACKED and all(each.operation in PACKED for each in walk([template], set()))

    def is_truth(self, cells: Cells) -> bool:
        now = (cells >= 0) & (cells < cell.TICK) | (cells == cell.constant(0)) | (cells == cell.constant(1))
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
            return self.cells_of(self.table("values", cell.values_of(cells)), cells.shape)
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
        if self.straight(COPY, source.size):
            self.statements.append(Map((destination,), (source,), COPY, straight=True))
            return
        origins = np.where(source < 0, -1, cell.buffer_of(source))
        for origin in dict.fromkeys(origins.tolist()):
            to, cells = destination[origins == origin], source[origins == origin]
            runs = self._runs(to, cells)
            if self.options.pack == 1 and self.straight(COPY, to.size // len(runs)):
                self.statements.append(Map((to,), (cells,), COPY, straight=True))
            else:
                self.statements += [Map((a,), (b,), COPY) for a, b in runs]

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
