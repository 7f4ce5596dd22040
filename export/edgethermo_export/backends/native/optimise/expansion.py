"""From maps and calls to code, in which each value is an expression that is simplified by itself."""

from collections.abc import Hashable

import numpy as np

from edgethermo_export import program as ir
from edgethermo_export.backends.native.ir import cells as cell
from edgethermo_export.backends.native.ir.cells import Cells
from edgethermo_export.backends.native.ir.code import (
    Instruction,
    Invoke,
    Loop,
    Place,
    Store,
    fixed,
    load,
    range_of,
)
from edgethermo_export.backends.native.ir.expressions import (
    Expression,
    condition_of,
    constant,
    number,
    substitute,
    truth,
)
from edgethermo_export.backends.native.ir.function import Function
from edgethermo_export.backends.native.ir.loops import Argument, Buffer, KernelCall, Map, Nest, Statement
from edgethermo_export.backends.native.optimise.fusion import elide_copies, fuse, prune
from edgethermo_export.backends.native.optimise.liveness import needed
from edgethermo_export.backends.native.optimise.packs import Packs
from edgethermo_export.backends.native.optimise.scheduling import scheduled


def optimised(step: Function) -> tuple[list[Instruction], dict[Buffer, int]]:
    """The step's code, and for each buffer whose earlier values it reads, the age of the oldest."""
    statements = elide_copies(step, prune(step))
    past = [operand[operand >= cell.TICK] for statement in statements for operand in statement.operands]
    kept = {step.buffers[number] for cells in past for number in cell.buffers(cells)}
    fused = fuse(step, statements)
    code = _Expander(step, kept, {}).expand(fused)
    if step.options.unroll:
        code = _Expander(step, kept, _old_values(step, code)).expand(fused)
    durable = [buffer for buffer, delay in step.delays.items() if delay.durable]
    code, history = needed(code, [*durable, *(each for each in step.buffers if each.name == ir.OUTPUTS)])
    return scheduled(code, branches=not step.options.smallest), history


def _old_values(step: Function, code: list[Instruction]) -> dict[Place, Expression]:
    """A delay holds its initial value or one that the step stored, unless it is durable or fitted."""
    known = {}
    for store in code:
        if isinstance(store, Store) and not store.packed and store.place.buffer.is_delay:
            delay, place = step.delays[store.place.buffer], store.place
            initial = constant(delay.initial.flat[place.first].item())
            if delay.durable or delay.fitted:
                continue
            if store.value is initial or store.value is load(place):
                known[place] = initial
            elif condition_of(initial) and condition_of(store.value):
                known[place] = number(truth(load(place)))
            else:
                known[place] = load(place, within=initial.range | store.value.range)
    return known


class _Expander:
    def __init__(self, step: Function, kept: set[Buffer], old_values: dict[Place, Expression]) -> None:
        self.step, self.old_values = step, old_values
        self.code: list[Instruction] = []
        self.scalars: dict[int, Expression] = {}
        """The cells that were computed one by one."""
        self.packs = Packs(step, self.scalars, kept)

    def expand(self, statements: list[Statement | Nest]) -> list[Instruction]:
        for statement in statements:
            if isinstance(statement, Nest):
                self._nest(statement)
            elif isinstance(statement, KernelCall):
                results, operands = (
                    tuple(map(self._address, x)) for x in (statement.results, statement.operands)
                )
                self.code.append(Invoke(statement.kernel, results, operands, self._arguments(statement)))
            elif statement.straight and self.step.options.pack > 1:
                self.code += self.packs.compute(statement)
            else:
                self._one_by_one(statement)
        return self.code

    def _arguments(self, call: KernelCall) -> tuple[Argument, ...]:
        if isinstance(call.kernel, str) or not call.kernel.heeds_nan:
            return call.arguments
        values = (self.scalars.get(each) for cells in call.operands for each in cells.ravel().tolist())
        return (int(all(value is not None and not value.range.nan for value in values)),)

    def _one_by_one(self, statement: Map) -> None:
        arrays = (array.ravel().tolist() for array in (statement.result, *statement.operands))
        for result, *operands in zip(*arrays, strict=True):
            self.scalars[result] = value = substitute(statement.template, list(map(self._scalar, operands)))
            self.code.append(Store(Place.at(*self.step.locate(result)), value))

    def _nest(self, nest: Nest) -> None:
        loop = Loop(nest.shape, [])
        inside = self._interleaved(nest, loop) if self.step.options.lanes == 1 else {}
        for statement in nest.maps:
            result = self._place(statement.result.reshape(nest.shape))
            operands = [
                inside.get(operand.tobytes()) or self._operand(operand.reshape(nest.shape), loop)
                for operand in statement.operands
            ]
            if statement.accumulates:
                operands[0] = load(result, loop=loop)
                for each in np.unique(statement.result).tolist():
                    self.scalars.pop(each, None)
            value = substitute(statement.template, operands)
            loop.body.append(Store(result, value))
            if not statement.accumulates:
                inside[statement.result.tobytes()] = value
        self.code.append(loop)

    def _interleaved(self, nest: Nest, loop: Hashable) -> dict[bytes, Expression]:
        """A loop's fixed values as the columns of one table, so that one pointer serves them all."""
        columns = {
            operand.tobytes(): operand.ravel()
            for statement in nest.maps
            for operand in statement.operands
            if cell.is_fixed(operand) and cell.without_repeats(operand).size == operand.size
        }
        if len(columns) < 2:
            return {}
        rows = np.column_stack(list(columns.values()))
        table, places = self.step.table_of("values", rows), np.arange(rows.size).reshape(*nest.shape, -1)
        return {
            key: load(self._indexed(table, places[..., n]), within=range_of(cells), loop=loop)
            for n, (key, cells) in enumerate(columns.items())
        }

    def _operand(self, cells: Cells, loop: Hashable) -> Expression:
        if cells.flat[0] == cells.flat[-1] and (cells == cells.flat[0]).all():
            return self._scalar(int(cells.flat[0]))
        if cells.flat[0] < 0:
            table = self.step.table_of("values", distinct := cell.without_repeats(cells))
            return load(self._whole(table, distinct.shape), within=range_of(distinct), loop=loop)
        return load(self._place(cells), loop=loop)

    def _scalar(self, each: int) -> Expression:
        if each < 0:
            return fixed(each)
        if known := self.scalars.get(each) or self.packs.lane(each):
            return known
        place = Place.at(*self.step.locate(each))
        return self.old_values.get(place) or load(place)

    def _address(self, cells: Cells) -> Place:
        """A kernel may touch the padding between rows too."""
        buffer, first = self.step.locate(int(cells.flat[0]))
        oldest = self.step.locate(int(cells.max()))[1] // buffer.size * buffer.size
        return Place(buffer, first, range(oldest, buffer.size))

    def _place(self, cells: Cells) -> Place:
        placed = self.step.place(cells)
        assert placed is not None
        return self._indexed(*placed)

    def _indexed(self, buffer: Buffer, positions: Cells) -> Place:
        """A table stands in for the axes that are not evenly spaced."""
        strides, rest = [], positions
        for axis, length in enumerate(positions.shape):
            apart = np.diff(rest, axis=axis) if length > 1 else np.zeros(1, np.int64)
            even = (apart == apart.flat[0]).all()
            strides.append(int(apart.flat[0]) if even else 0)
            rest = rest.take([0], axis) if even else rest
        first, table = int(rest.flat[0]), None
        if rest.size > 1:
            apart = (rest - first).astype(np.int16 if np.ptp(rest) < 1 << 15 else np.int32)
            table = self._whole(self.step.table("places", apart), apart.shape)
        return Place(buffer, first, range(positions.min(), positions.max() + 1), tuple(strides), table)

    def _whole(self, table: Buffer, shape: ir.Shape) -> Place:
        return self._indexed(table, np.arange(table.size).reshape(shape))
