"""The one printer: typed code and kernels as C."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgethermo_export.backends.native.emit.text import c_float, c_table, indent
from edgethermo_export.backends.native.ir import cells as cell
from edgethermo_export.backends.native.ir.code import Define, Instruction, Invoke, Loop, Place, Store
from edgethermo_export.backends.native.ir.expressions import Expression
from edgethermo_export.backends.native.ir.function import Function
from edgethermo_export.backends.native.ir.loops import Argument, Buffer, Kernel, Struct
from edgethermo_export.backends.native.ir.ranges import ARITHMETIC

COUNTERS = "ijklmnpq"
OPERATORS = {"count": "+", "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "and": "&", "or": "|"}
COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "=="}
TYPES = {(False, False): "float", (False, True): "int", (True, False): "et_pack", (True, True): "et_mask"}


class Printer:
    """Remembers the tables and kernels that it has named, and defines just those."""

    def __init__(self, step: Function, delays: dict[Buffer, int]) -> None:
        """`delays` has the place of each in the state's array of them."""
        self._step, self._options, self._delays = step, step.options, delays
        # A product in a function of its own cannot be fused with a sum, whatever the compiler.
        self._calls = step.options.soft_float or step.options.portable
        self._parameters: dict[int, int] = {}
        self._packs: dict[tuple[int, ...], int] = {}
        self._variables: dict[Expression, str] = {}
        self._tables: dict[Buffer, None] = {}
        self._kernels: dict[Kernel, tuple[str, str]] = {}

    def definitions(self) -> Iterator[str]:
        for table in self._tables:
            if table.values is not None and not table.fitted:
                yield c_table(table.name, table.values, self._options.portable)
        yield from (text for _, text in self._kernels.values())

    def parameters(self) -> dict[str, NDArray[Any]]:
        """The members of the block that it has named. Single values come first, in reach of short offsets."""
        singles = {"values": list(self._parameters), "packs": list(self._packs)}
        members = {name: self._step.values(np.array(cells)) for name, cells in singles.items() if cells}
        return members | {t.name: t.values for t in self._tables if t.values is not None and t.fitted}

    def name(self, buffer: Buffer) -> str:
        if buffer.values is not None:
            self._tables[buffer] = None
        return "asset->delays" if buffer.is_delay else "block->" * buffer.fitted + buffer.name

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
                self._variables[value] = name = f"{'v' if value.packed else 'x'}{len(self._variables)}"
                kind = "int" if value.operation == "count" else TYPES[value.packed, value.truth]
                return f"const {kind} {name} = {text};"
            case Store(place, value, packed):
                if packed:
                    return f"et_pack_store({self._address(place)}, {self._pack(value)}, {len(place.span)});"
                return f"{self._element(place)} = {self._bare(value)};"

    def _bare(self, value: Expression) -> str:
        if value in self._variables:
            return self._variables[value]
        return self._packed(value) if value.packed else self._scalar(value)

    def _operand(self, value: Expression) -> str:
        """In brackets, unless it is a name, a call or a plain number."""
        text = self._bare(value)
        infix = self._is_infix(value.operation) or value.operation in ("select", "negate", "lane")
        negative = value.operation == "constant" and value.detail.startswith("-")
        return f"({text})" if negative or (infix and value not in self._variables) else text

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
                return f"block->values[{self._parameters.setdefault(value.detail, len(self._parameters))}]"
            case "true" | "false", _:
                return str(int(operation == "true"))
            case "load", _:
                return self._element(value.detail)
            case "lane", [pack]:
                return f"{self._pack(pack)}[{value.detail}]" + " < 0" * value.truth
            case "one_of", [operand]:
                bits = np.sort(np.array(value.detail, np.float32).view(np.uint32))
                table = Buffer(f"choices_{len(self._tables)}", len(bits), temporary=False, values=bits)
                return f"et_one_of({self._bare(operand)}, {self.name(table)}, {len(bits)})"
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
                cells = tuple(
                    x.detail if x.value is None else int(cell.constant(x.value)) for x in value.detail
                )
                number = self._packs.setdefault(cells, len(self._packs))
                return f"et_pack_load(block->packs + {number * len(cells)})"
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
            return self._variables[value]
        return f"et_pack_{'mask' if value.truth else 'splat'}({self._bare(value)})"

    def _address(self, place: Place) -> str:
        return _sum([self.name(place.buffer)], self._first(place))

    def _first(self, place: Place) -> int:
        return place.first + self._delays.get(place.buffer, 0)

    def _element(self, place: Place) -> str:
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
        parameters += ["const et_block *restrict block"] * _reads_block(kernel)
        lines = [f"{a.kind} {a.name}[{a.size}]{' = {{0}}' * a.zeroed};" for a in kernel.arrays]
        lines += [f"{call}({', '.join(map(self._argument, arguments))});" for call, arguments in kernel.calls]
        return "\n".join([f"ET_ONCE void {name}({', '.join(parameters)})", "{", *map(indent, lines), "}"])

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
