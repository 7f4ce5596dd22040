"""The one printer: typed code and kernels as C."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgethermo_export.backends.native.emit.text import c_float, c_table, indent
from edgethermo_export.backends.native.ir.code import Branch, Define, Instruction, Invoke, Loop, Place, Store
from edgethermo_export.backends.native.ir.expressions import Expression, apply, select
from edgethermo_export.backends.native.ir.function import Function
from edgethermo_export.backends.native.ir.loops import Argument, Buffer, Kernel, Struct
from edgethermo_export.backends.native.ir.ranges import ARITHMETIC

COUNTERS = "ijklmnpq"
OPERATORS = {"count": "+", "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "and": "&", "or": "|"}
COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "=="}
TYPES = {(False, False): "float", (False, True): "int", (True, False): "et_pack", (True, True): "et_mask"}


class Printer:
    """Remembers the tables and kernels that it has named, and defines just those."""

    def __init__(self, step: Function, delays: dict[Buffer, int], history: dict[Buffer, int]) -> None:
        """`delays` has the place of each in the state's array of them, and `history` its earlier rows."""
        self._step, self._options, self._delays, self._history = step, step.options, delays, history
        # A product in a function of its own cannot be fused with a sum, whatever the compiler.
        self._calls = step.options.soft_float or step.options.portable
        self._parameters: dict[Expression, int] = {}
        self._pages: dict[tuple[str, int], str] = {}
        self._packs: dict[tuple[Expression, ...], int] = {}
        self.variables: dict[Expression, str] = {}
        self._tables: dict[Buffer, None] = {}
        self._kernels: dict[Kernel, tuple[str, str]] = {}

    def definitions(self) -> Iterator[str]:
        for table in self._tables:
            if table.values is not None and not table.fitted:
                yield c_table(table.name, table.values, self._options.portable)
        yield from (text for _, text in self._kernels.values())

    def parameters(self) -> dict[str, NDArray[Any]]:
        """The members of the block that it has named. Single values come first, in reach of short offsets."""
        singles = {"values": list(self._parameters), "packs": list(chain(*self._packs))}
        members = {name: self._values(each) for name, each in singles.items() if each}
        return members | {t.name: t.values for t in self._tables if t.values is not None and t.fitted}

    def name(self, buffer: Buffer) -> str:
        if buffer.values is not None:
            self._tables[buffer] = None
        return "asset->delays" if buffer.is_delay else "block->" * buffer.fitted + buffer.name

    def page(self, value: Expression | Place, size: int) -> tuple[str, int, int]:
        """The array that holds a single value, where the page of this size starts, and the offset in that.

        A fixed value is given a place in the block.
        """
        if isinstance(value, Place):
            array, position = self.name(value.buffer), self._first(value)
            oldest = -self._history.get(value.buffer, 0) * value.buffer.size
        else:
            array, position, oldest = (
                "block->values",
                self._parameters.setdefault(value, len(self._parameters)),
                0,
            )
        offset = (position - oldest) % size
        return array, position - offset, offset

    def held(self, value: Expression | Place) -> str:
        """A single value, from a pointer that one short instruction reaches it from."""
        array, start, offset = self.page(value, self._options.reach or 1)
        if not self._options.reach or 0 <= start + offset < self._options.reach // 2:
            return f"{array}[{start + offset}]"
        return f"{self._pages.setdefault((array, start), f'page{len(self._pages)}')}[{offset}]"

    def pages(self) -> Iterator[str]:
        for (array, start), name in self._pages.items():
            yield f"float *const {name} = et_origin((uintptr_t)&{array}[{start}]);"

    def instruction(self, instruction: Instruction) -> str:
        match instruction:
            case Loop(shape, body):
                loops = " ".join(f"ET_FOR({i}, {n})" for i, n in zip(COUNTERS, shape, strict=False))
                return "\n".join([f"{loops} {{", *(indent(self.instruction(each)) for each in body), "}"])
            case Invoke(kernel, results, operands, arguments):
                given = [*map(self._address, results + operands), *map(self._argument, arguments)]
                if isinstance(kernel, Kernel):
                    given += ["block"] * _reads_block(kernel)
                    kernel = self._kernel(kernel)
                return f"{kernel}({', '.join(given)});"
            case Define(value):
                text = self._bare(value)
                return f"const {self._declared(value)} = {text};"
            case Branch(value, (condition, holds, side, other), body):
                text_of = self._pack if value.packed else self._bare
                test = self._bare(condition) if holds else f"!({self._bare(condition)})"
                start = f"{self._declared(value)} = {text_of(other)};"
                lines = [*map(self.instruction, body), f"{self.variables[value]} = {text_of(side)};"]
                return "\n".join([start, f"if ({test}) {{", *map(indent, lines), "}"])
            case Store(place, value, packed):
                if packed:
                    return f"et_pack_store({self._address(place)}, {self._pack(value)}, {len(place.span)});"
                return f"{self._element(place)} = {self._bare(value)};"

    def _declared(self, value: Expression) -> str:
        """Gives a value a variable: its type and its name."""
        self.variables[value] = name = f"{'v' if value.packed else 'x'}{len(self.variables)}"
        return f"{'int' if value.operation == 'count' else TYPES[value.packed, value.truth]} {name}"

    def _values(self, fixed: Iterable[Expression]) -> NDArray[np.float32]:
        return np.array([self._step.value(each) for each in fixed], np.float32)

    def _one_of(self, value: Expression) -> str:
        """The table has the bits of the choices in order, with one zero for both."""
        values = self._values(value.detail)
        bits = np.sort(np.where(values == 0, 0, values.view(np.uint32)))
        fitted = any(each.value is None for each in value.detail)
        table = Buffer(f"choices_{len(self._tables)}", len(bits), temporary=False, values=bits, fitted=fitted)
        return f"et_one_of({self._bare(value.operands[0])}, {self.name(table)}, {len(bits)})"

    def _bare(self, value: Expression) -> str:
        if value in self.variables:
            return self.variables[value]
        return self._packed(value) if value.packed else self._scalar(value)

    def _operand(self, value: Expression) -> str:
        """In brackets, unless it is a name, a call or a plain number."""
        text = self._bare(value)
        infix = self._is_infix(value.operation) or value.operation in ("select", "negate", "lane")
        negative = value.operation == "constant" and value.detail.startswith("-")
        return f"({text})" if negative or (infix and value not in self.variables) else text

    def _is_infix(self, operation: str) -> bool:
        return operation in OPERATORS and not (self._calls and operation in ARITHMETIC)

    def _scalar(self, value: Expression) -> str:
        operation = value.operation
        # A small core gains by skipping work. Elsewhere a branch would keep a loop from being vectorised.
        skips = self._options.lanes == 1 or (self._options.small_core and value.loop is None)
        match operation, value.operands:
            case "constant", _:
                return c_float(float.fromhex(value.detail))
            case "parameter", _:
                return self.held(value)
            case "true" | "false", _:
                return str(int(operation == "true"))
            case "load", _:
                return self._element(value.detail)
            case "lane", [pack]:
                return f"{self._pack(pack)}[{value.detail}]" + " < 0" * value.truth
            case "one_of", _:
                return self._one_of(value)
            case "max" | "min", [x, bound] if bound.operation == "parameter" and skips:
                # Where the bound is NaN, every number is beyond a stand-in for it. That spares a test.
                stand_in = select(
                    apply("is_nan", bound), math.inf if operation == "max" else -math.inf, bound
                )
                return f"et_{operation}_by({', '.join(map(self._bare, [x, stand_in, bound]))})"
            case "number", [count]:
                return f"et_from_integer({self._bare(count)})"
            case "negate", [operand]:
                return f"-{self._operand(operand)}"
            case "not", [operand]:
                return f"!{self._operand(operand)}" if skips else f"et_not({self._bare(operand)})"
            case "select", operands if skips:
                return "{} ? {} : {}".format(*map(self._operand, operands))
            case _, [left, right] if self._is_infix(operation):
                sign = OPERATORS[operation] * (2 if value.truth and skips else 1)
                return f"{self._operand(left)} {sign} {self._operand(right)}"
        return f"et_{operation}({', '.join(map(self._bare, value.operands))})"

    def _packed(self, value: Expression) -> str:
        operation, operands = value.operation, list(map(self._pack, value.operands))
        if sign := (OPERATORS | COMPARISONS).get(operation):
            return f" {sign} ".join(operands)
        match operation:
            case "constants" if any(each.operation == "parameter" for each in value.detail):
                number = self._packs.setdefault(value.detail, len(self._packs))
                return f"et_pack_load(block->packs + {number * len(value.detail)})"
            case "constants":
                return f"{{{', '.join(map(self._scalar, value.detail))}}}"
            case "load":
                return f"et_pack_load({self._address(value.detail)})"
            case "shuffle":
                return f"ET_SHUFFLE({', '.join([*operands, *map(str, value.detail)])})"
            case "negate" | "not":
                return f"{'~' if value.truth else '-'}{operands[0]}"
            case "is_nan":
                return f"{operands[0]} != {operands[0]}"
        return f"et_pack_{operation}({', '.join(operands)})"

    def _pack(self, value: Expression) -> str:
        if value.packed:
            return self.variables[value]
        return f"et_pack_{'mask' if value.truth else 'splat'}({self._bare(value)})"

    def _address(self, place: Place) -> str:
        return _sum([self.name(place.buffer)], self._first(place))

    def _first(self, place: Place) -> int:
        return place.first + self._delays.get(place.buffer, 0)

    def _element(self, place: Place) -> str:
        if not any(place.strides) and not place.table and (place.buffer.is_delay or place.first < 0):
            return self.held(place)
        terms = [self._element(place.table)] if place.table else []
        terms += [i if n == 1 else f"{n} * {i}" for i, n in zip(COUNTERS, place.strides, strict=False) if n]
        return f"{self.name(place.buffer)}[{_sum(terms, self._first(place))}]"

    def _kernel(self, kernel: Kernel) -> str:
        if kernel not in self._kernels:
            name = f"{kernel.kind}_{len(self._kernels)}"
            self._kernels[kernel] = name, self._definition(kernel, name)
        return self._kernels[kernel][0]

    def _definition(self, kernel: Kernel, name: str) -> str:
        parameters = [f"float *restrict {result}" for result in kernel.results]
        parameters += [f"const float *restrict {operand}" for operand in kernel.operands]
        parameters += ["int complete"] * kernel.heeds_nan
        parameters += ["const et_block *restrict block"] * _reads_block(kernel)
        lines = [f"{a.kind} {a.name}[{a.size}]{' = {{0}}' * a.zeroed};" for a in kernel.arrays]
        lines += [f"{call}({', '.join(map(self._argument, arguments))});" for call, arguments in kernel.calls]
        head = f"{'ET_INLINE' if kernel.inline else 'ET_ONCE'} void {name}({', '.join(parameters)})"
        return "\n".join([head, "{", *map(indent, lines), "}"])

    def _argument(self, argument: Argument) -> str:
        match argument:
            case Struct(kind, fields):
                return f"({kind}){{" + ",".join(f"\n    .{n} = {self._argument(x)}" for n, x in fields) + "}"
            case Buffer():
                return self.name(argument)
            case tuple():
                return f"{{{', '.join(map(str, argument))}}}"
            case float():
                return c_float(argument)
        return "NULL" if argument is None else str(argument)


def _reads_block(part: object) -> bool:
    if isinstance(part, Kernel | tuple):
        return any(map(_reads_block, part.calls if isinstance(part, Kernel) else part))
    return isinstance(part, Buffer) and part.fitted


def _sum(terms: list[str], offset: int) -> str:
    if not terms:
        return str(offset)
    return " + ".join(terms) + (f" {'-' if offset < 0 else '+'} {abs(offset)}" if offset else "")
