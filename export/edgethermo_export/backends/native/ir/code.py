"""The step as code: stores of typed expressions, loops and calls."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgethermo_export.backends.native.ir import cells as cell
from edgethermo_export.backends.native.ir.cells import Cells
from edgethermo_export.backends.native.ir.expressions import Expression, constant, node, parameter
from edgethermo_export.backends.native.ir.loops import Argument, Buffer, Kernel
from edgethermo_export.backends.native.ir.ranges import ANYTHING, Range
from edgethermo_export.program import Shape


class Place(NamedTuple):
    """`buffer[first + table + strides . counters]`. Negative positions are the buffer's past."""

    buffer: Buffer
    first: int
    span: range
    """Holds every position that is reached."""
    strides: Shape = ()
    table: "Place | None" = None

    @staticmethod
    def at(buffer: Buffer, first: int, count: int = 1) -> "Place":
        return Place(buffer, first, range(first, first + count))


def load(
    place: Place, *, packed: bool = False, within: Range = ANYTHING, loop: Hashable = None
) -> Expression:
    return node("load", detail=place, packed=packed, within=within, loop=loop)


def fixed(one: int) -> Expression:
    """The value of a negative cell."""
    return parameter(one) if one <= cell.FIRST_PARAMETER else constant(cell.value_of(one))


def range_of(cells: Cells) -> Range:
    """What fixed cells may hold."""
    return Range.of(*cell.values_of(np.unique(cells)).tolist()) if cell.is_constant(cells) else ANYTHING


@dataclass(frozen=True, eq=False)
class Store:
    place: Place
    value: Expression
    packed: bool = False
    """Stores as many of a pack's lanes as the place spans."""


@dataclass(frozen=True, eq=False)
class Define:
    """Computes a value here, and keeps it in a variable."""

    value: Expression


@dataclass(frozen=True, eq=False)
class Invoke:
    """`kernel(*results, *operands, *arguments)`, where the places are passed by address."""

    kernel: Kernel | str
    results: tuple[Place, ...]
    operands: tuple[Place, ...]
    arguments: tuple[Argument, ...]


@dataclass(frozen=True, eq=False)
class Loop:
    shape: Shape
    body: list[Store | Define]


class Choice(NamedTuple):
    """A value is `side` when the condition's truth is `holds`, and else `other`."""

    condition: Expression
    holds: bool
    side: Expression
    other: Expression


@dataclass(frozen=True, eq=False)
class Branch:
    """Computes a choice here, and keeps it in a variable. The body runs only when its side is taken."""

    value: Expression
    choice: Choice
    body: list["Instruction"]


Instruction = Store | Define | Invoke | Loop | Branch
