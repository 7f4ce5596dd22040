"""From the loop form to lines of C."""

import numpy as np

from edgethermo_export.backends.native import cells as cell
from edgethermo_export.backends.native.cells import Cells
from edgethermo_export.backends.native.function import Function
from edgethermo_export.backends.native.fusion import elide_copies, fuse, prune
from edgethermo_export.backends.native.lines import Code, Value
from edgethermo_export.backends.native.loops import COPY, Buffer, Call, Map, Nest
from edgethermo_export.backends.native.packs import Packs
from edgethermo_export.backends.native.text import c_float
from edgethermo_export.program import Shape

COUNTERS = "ijklmnpq"


def print_step(step: Function) -> Code:
    statements = elide_copies(step, prune(step))
    past = [operand[operand >= cell.TICK] for statement in statements for operand in statement.operands]
    printer = _Printer(step, {step.buffers[number] for cells in past for number in cell.buffers(cells)})
    for statement in fuse(step, statements):
        printer.print(statement)
    return printer.code


class _Printer:
    def __init__(self, step: Function, kept: set[Buffer]) -> None:
        self.step, self.code = step, Code()
        self.scalars: dict[int, Value] = {}
        """The cells that are in variables of their own."""
        self.packs = Packs(step, self.code, self.scalars, kept)
        self._indices: dict[tuple[Shape, bytes], str] = {}

    def print(self, statement: Map | Call | Nest) -> None:
        if isinstance(statement, Nest):
            self._nest(statement)
            return
        self.code.open()
        if isinstance(statement, Call):
            self.code.add(statement.text.format(*map(self._address, statement.results + statement.operands)))
        elif statement.packed:
            self.packs.compute(statement)
        else:
            operands = [self._scalar(int(operand.flat[0])) for operand in statement.operands]
            if value := self._assign(statement, statement.result.reshape(()), operands):
                self.scalars[int(statement.result.flat[0])] = value

    def _nest(self, nest: Nest) -> None:
        self.code.open(" ".join(f"ET_FOR({i}, {n})" for i, n in zip(COUNTERS, nest.shape, strict=False)))
        inside = self._interleaved(nest) if self.step.options.lanes == 1 else {}
        for statement in nest.maps:
            if statement.accumulates:
                self.scalars.pop(int(statement.result.flat[0]), None)
            operands = [
                inside.get(operand.tobytes()) or self._operand(operand.reshape(nest.shape))
                for operand in statement.operands
            ]
            if value := self._assign(statement, statement.result.reshape(nest.shape), operands):
                inside[statement.result.tobytes()] = value

    def _interleaved(self, nest: Nest) -> dict[bytes, Value]:
        """A loop's constants as the columns of one table, so that one pointer serves them all."""
        columns = {
            operand.tobytes(): cell.values_of(operand).ravel()
            for statement in nest.maps
            for operand in statement.operands
            if cell.is_constant(operand) and cell.without_repeats(operand).size == operand.size
        }
        if len(columns) < 2:
            return {}
        rows = np.column_stack(list(columns.values()))
        table, places = self.step.table("values", rows), np.arange(rows.size).reshape(*nest.shape, -1)
        return {key: Value(f"{table}[{self._index(places[..., n])}]") for n, key in enumerate(columns)}

    def _assign(self, statement: Map, result: Cells, operands: list[Value]) -> Value | None:
        """Stores the result, and returns the variable that holds it too, if one does."""
        buffer = self.step.buffers[min(statement.writes)]
        value = Value(statement.template.format(*operands), buffer.truth and statement.template != COPY)
        named = statement.template != COPY and not statement.accumulates
        if named:
            value = self.code.variable("int" if value.truth else "float", value.text, value.truth)
        self.code.store(f"{self._element(result)} = {value};", buffer)
        return value if named else None

    def _operand(self, cells: Cells) -> Value:
        if cells.flat[0] == cells.flat[-1] and (cells == cells.flat[0]).all():
            return self._scalar(int(cells.flat[0]))
        return Value(
            self._looked_up("values", cell.values_of(cells)) if cells.flat[0] < 0 else self._element(cells)
        )

    def _scalar(self, each: int) -> Value:
        if each < 0:
            text = c_float(cell.values_of(np.array(each)).item())
            return Value(f"({text})" if text.startswith("-") else text)
        if each in self.packs.held:
            pack, lane = self.packs.held[each]
            return Value(f"({pack.text}[{lane}] < 0)" if pack.truth else f"{pack.text}[{lane}]", pack.truth)
        return self.scalars.get(each) or Value(self._element(np.array(each)))

    def _address(self, cells: Cells) -> str:
        buffer, first = self.step.locate(int(cells.flat[0]))
        self.code.reach(*self.step.locate(int(cells.max())))
        return f"{buffer.name} + {first}".replace("+ -", "- ") if first else buffer.name

    def _element(self, cells: Cells) -> str:
        if cells.size == 1:
            buffer, position = self.step.locate(cells.item())
            self.code.reach(buffer, position)
            return f"{buffer.name}[{position}]"
        placed = self.step.place(cells)
        assert placed is not None
        buffer, positions = placed
        self.code.reach(buffer, int(positions.min()))
        key = (positions.shape, positions.tobytes())
        if key not in self._indices:
            self._indices[key] = self._index(positions)
        return f"{buffer.name}[{self._indices[key]}]"

    def _index(self, positions: Cells) -> str:
        """A formula of the loops' counters. A table stands in for the axes that are not evenly spaced."""
        terms, rest = [], positions
        for axis, length in enumerate(positions.shape):
            apart = np.diff(rest, axis=axis) if length > 1 else np.zeros(1, np.int64)
            if (apart == (stride := int(apart.flat[0]))).all():
                rest = rest.take([0], axis)
                terms += [COUNTERS[axis] if stride == 1 else f"{stride} * {COUNTERS[axis]}"] * (stride != 0)
        first = int(rest.flat[0])
        if rest.size > 1:
            apart = (rest - first).astype(np.int16 if np.ptp(rest) < 1 << 15 else np.int32)
            terms.insert(0, self._looked_up("places", apart))
        if first or not terms:
            terms.insert(0, str(first))
        return " + ".join(terms).replace("+ -", "- ")

    def _looked_up(self, kind: str, values: np.typing.NDArray[np.generic]) -> str:
        distinct = cell.without_repeats(values.view(f"i{values.itemsize}"))
        places = np.arange(distinct.size).reshape(distinct.shape)
        return f"{self.step.table(kind, distinct.view(values.dtype))}[{self._index(places)}]"
