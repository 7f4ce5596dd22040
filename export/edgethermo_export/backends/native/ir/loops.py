"""The loop form: what operators are lowered to, and what the passes work on before any C is written."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from numpy.typing import NDArray

from edgethermo_export.backends.native.ir import cells as cell
from edgethermo_export.backends.native.ir.cells import Cells
from edgethermo_export.backends.native.ir.expressions import A, Expression
from edgethermo_export.program import Shape

COPY = A


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    size: int
    temporary: bool
    """Is written anew at each step. The others are the function's arguments, the delays and tables."""
    truth: bool = False
    """Holds only 0 and 1."""
    is_delay: bool = False
    values: NDArray[Any] | None = None
    """What it holds, if it is a table."""
    fitted: bool = False
    """The table is part of the block of parameters."""

    @property
    def padded(self) -> bool:
        """Whether it has room for whole packs. The caller's arrays and the tables have none."""
        return self.temporary or self.is_delay


def padded(size: int, width: int) -> int:
    return size + -size % width if size > 1 else size


class Struct(NamedTuple):
    """A value of one of the kernels' struct types."""

    kind: str
    fields: tuple[tuple[str, "Argument"], ...]

    @staticmethod
    def of(kind: str, fields: Mapping[str, "Argument"]) -> "Struct":
        return Struct(kind, tuple(fields.items()))


Argument = int | float | str | Buffer | Struct | tuple[int, ...] | None
"""A string names a parameter, an array or a constant of the kernels. A buffer is a table."""


class Array(NamedTuple):
    """Working space on a kernel's stack."""

    name: str
    kind: str
    size: int
    zeroed: bool = False


@dataclass(frozen=True)
class Kernel:
    """Hand-written functions specialised for one shape, and compiled once however often they are called."""

    kind: str
    results: tuple[str, ...]
    operands: tuple[str, ...]
    calls: tuple[tuple[str, tuple[Argument, ...]], ...]
    arrays: tuple[Array, ...] = ()
    heeds_nan: bool = False
    """It takes a last argument, `complete`, which is 1 where no operand can hold a NaN."""
    inline: bool = False
    """It is so quick that saving the vector registers around a call would show."""


@dataclass(frozen=True, eq=False)
class _Accesses:
    results: tuple[Cells, ...]
    operands: tuple[Cells, ...]

    @cached_property
    def writes(self) -> set[int]:
        return set().union(*map(cell.buffers, self.results))

    @cached_property
    def reads(self) -> set[int]:
        return set().union(*map(cell.buffers, self.operands))


@dataclass(frozen=True, eq=False)
class KernelCall(_Accesses):
    """A kernel at work on whole arrays. It takes the results, the operands and then the arguments."""

    kernel: Kernel | str
    arguments: tuple[Argument, ...] = ()


@dataclass(frozen=True, eq=False)
class Map(_Accesses):
    """`result[i] = template(operands[i])`, for every index of the one shape that they all have."""

    template: Expression
    accumulates: bool = False
    """The result repeats along the axes that are summed over, and is also the first operand."""
    straight: bool = False
    """It is written out with no loop, in packs or value by value."""

    @property
    def result(self) -> Cells:
        return self.results[0]


Statement = Map | KernelCall


@dataclass(frozen=True)
class Nest:
    """Maps of one size, computed element by element in the same loops."""

    shape: Shape
    maps: list[Map]
