"""The loop form: what operators are lowered to, and what the passes work on before any C is written."""

from dataclasses import dataclass
from functools import cached_property

from edgethermo_export.backends.native import cells as cell
from edgethermo_export.backends.native.cells import Cells
from edgethermo_export.program import Shape

COPY = "{0}"
DELAY = "state->delay"


@dataclass(frozen=True)
class Buffer:
    name: str
    size: int
    temporary: bool
    """Is written anew at each step. The others are the function's arguments, the delays and tables."""
    truth: bool = False
    """Holds only 0 and 1."""

    @property
    def padded(self) -> bool:
        """Whether it has room for whole packs. The caller's arrays and the tables have none."""
        return self.temporary or self.name.startswith(DELAY)


def padded(size: int, width: int) -> int:
    return size + -size % width if size > 1 else size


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
class Call(_Accesses):
    """A kernel at work on whole arrays. `text` has a field for the address of each result and operand."""

    text: str


@dataclass(frozen=True, eq=False)
class Map(_Accesses):
    """`result[i] = template(operands[i])`, for every index of the one shape that they all have.

    The template is a C expression with a field for each operand, such as "et_select({0:t}, {1}, {2})".
    A field marked `t` reads its operand as a truth value, and the others read numbers.
    """

    template: str
    accumulates: bool = False
    """The result repeats along the axes that are summed over, and is also the first operand."""
    packed: bool = False
    """It is computed in vector registers, with no loop."""

    @property
    def result(self) -> Cells:
        return self.results[0]


Statement = Map | Call


@dataclass(frozen=True)
class Nest:
    """Maps of one size, computed element by element in the same loops."""

    shape: Shape
    maps: list[Map]
