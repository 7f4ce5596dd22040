"""The step function under construction: its buffers, its statements and the tables that they use."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgethermo_export.backends.native.ir import cells as cell
from edgethermo_export.backends.native.ir.cells import Cells
from edgethermo_export.backends.native.ir.expressions import FOLDED, LOGIC, TESTS, Expression, walk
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
from edgethermo_export.program import Delay, Floats, Shape

# Past this many values, a loop is as quick as straight code and much smaller.
MAX_PACKED = 192
# What edgethermo_packs.h can do to packs.
PACKED = {"operand", "constant", "negate", "select", "max", "min", "at_least", "at_most", "abs", "floor"}
PACKED |= {"sin", "cos", "sqrt"}
PACKED |= {*ARITHMETIC, *TESTS, *LOGIC}
# Past this many separate copies from one buffer, a table and a loop are smaller.
MAX_COPIES = 3


class Function:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.streaming = options.streaming
        self.in_net = False
        self.in_integers = self.integer_gates = False
        self.rounded_to: str | None = None
        self.buffers: list[Buffer] = []
        self.statements: list[Statement] = []
        self.delays: dict[Buffer, Delay] = {}
        self.computed: dict[Hashable, Cells] = {}
        self._parameters: Floats = np.zeros(0, np.float32)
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

    def parameters(self, values: NDArray[Any]) -> Cells:
        """New parameters with these values."""
        numbers = len(self._parameters) + np.arange(values.size).reshape(values.shape)
        self._parameters = np.append(self._parameters, values.astype(np.float32))
        return np.asarray(cell.FIRST_PARAMETER - numbers)

    def values(self, fixed: Cells) -> Floats:
        """Today's values. They may fill a table, but must not shape the code."""
        values, fitted = cell.values_of(fixed), fixed <= cell.FIRST_PARAMETER
        values[fitted] = self._parameters[cell.FIRST_PARAMETER - fixed[fitted]]
        return values

    def value(self, fixed: Expression) -> Any:
        """Today's value of a fixed expression."""
        if fixed.operation == "constant":
            return np.float32(fixed.value)
        if fixed.operation != "parameter":
            with np.errstate(all="ignore"):
                return FOLDED[fixed.operation](*map(self.value, fixed.operands))
        source = fixed.detail
        return (
            self.value(source)
            if isinstance(source, Expression)
            else self._parameters[cell.FIRST_PARAMETER - source]
        )

    def derived(self, compute: Callable[..., Any], *fixed: Cells) -> Cells:
        """A function of fixed values, which is a parameter if any of them is."""
        values = np.asarray(compute(*map(self.values, fixed)))
        return cell.constant(values) if all(map(cell.is_constant, fixed)) else self.parameters(values)

    def table(self, kind: str, values: NDArray[Any], source: Cells | None = None) -> Buffer:
        """`source` has the cell from which each value was made. Only its identity can make two tables one."""
        fitted = source is not None and not cell.is_constant(source)
        key = (kind, source.tobytes()) if source is not None and fitted else values.tobytes()
        # Plain C has no literal for NaN or infinity, and the block needs none.
        fitted |= not np.isfinite(values).all()
        table = Buffer(f"{kind}_{len(self._tables)}", values.size, False, values=values, fitted=fitted)
        return self._tables.setdefault((values.dtype.name, key), table)

    def fitted_table(self, kind: str, values: NDArray[Any]) -> Buffer:
        """A table in the block of parameters that is merged with no other."""
        table = Buffer(f"{kind}_{len(self._tables)}", values.size, False, values=values, fitted=True)
        return self._tables.setdefault(table, table)

    def table_of(self, kind: str, fixed: Cells) -> Buffer:
        return self.table(kind, self.values(fixed), fixed)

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
        if cell.is_fixed(cells):
            return self.cells_of(self.table_of("values", cells), cells.shape)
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
