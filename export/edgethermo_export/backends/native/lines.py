"""The step's C under construction: lines that say what they make, so that unused ones can be left out."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from edgethermo_export.backends.native.loops import DELAY, Buffer
from edgethermo_export.backends.native.text import indent

_NAMES = re.compile(r"\b(?:[txv]|[a-z_]+_)\d+\b")


@dataclass(frozen=True)
class Value:
    """A C expression for a number or a truth value, which formats as whichever a template asks for."""

    text: str
    truth: bool = False

    def __format__(self, kind: str) -> str:
        if kind == "t":
            return self.text if self.truth else f"({self.text} != 0)"
        return f"et_number({self.text})" if self.truth else self.text


class Line(NamedTuple):
    text: str
    makes: str | None = None
    """The variable or temporary that it sets. A line with none always runs."""


class Block(NamedTuple):
    """Lines that run in turn, inside any loops."""

    lines: list[Line]
    loops: str = ""

    def __str__(self) -> str:
        body = "\n".join(line.text for line in self.lines)
        return f"{self.loops} {{\n{indent(body)}\n}}" if self.loops else body


class Code:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.history: dict[Buffer, int] = {}
        """Each buffer whose earlier values are read, and the age of the oldest."""
        self._variables = 0

    def open(self, loops: str = "") -> None:
        self.blocks.append(Block([], loops))

    def add(self, text: str, makes: str | None = None) -> None:
        self.blocks[-1].lines.append(Line(text, makes))

    def store(self, text: str, buffer: Buffer) -> None:
        self.add(text, buffer.name if buffer.temporary else None)

    def variable(self, kind: str, expression: str, truth: bool = False) -> Value:
        self._variables += 1
        name = f"{'v' if kind.startswith('et_') else 'x'}{self._variables}"
        self.add(f"const {kind} {name} = {expression};", name)
        return Value(name, truth)

    def reach(self, buffer: Buffer, position: int) -> None:
        """Notes that the step reads this position, which lies in the past if it is negative."""
        if position < 0:
            self.history[buffer] = max(-(position // buffer.size), self.history.get(buffer, 0))

    def needed(self) -> list[Block]:
        """Without the variables that nothing reads, or the stores of what is read only from registers."""
        wanted: set[str | None] = {None, *(buffer.name for buffer in self.history)}
        blocks = []
        for block in reversed(self.blocks):
            lines = []
            for line in reversed(block.lines):
                if line.makes in wanted:
                    wanted.update(names_in(line.text))
                    lines.append(line)
            blocks += [Block(lines[::-1], block.loops)] * bool(lines)
        return blocks[::-1]


def depth_first(blocks: list[Block]) -> list[Block]:
    """Moves each variable down to its first use, so that few are alive at once."""
    ordered: list[Block] = []
    for loops, run in groupby(blocks, lambda block: block.loops and id(block)):
        first, *others = run
        lines = _sunk([line for block in (first, *others) for line in block.lines])
        ordered += [Block(lines, first.loops)] if loops else [Block([line]) for line in lines]
    return ordered


def _sunk(lines: list[Line]) -> list[Line]:
    # A delay must be read before it is written.
    read = {name for line in lines for name in names_in(line.text) if name != line.makes}
    waiting = {
        line.makes: line
        for line in lines
        if line.makes in read and line.text.startswith("const") and DELAY not in line.text
    }
    ordered: list[Line] = []
    pending = [line for line in reversed(lines) if line.makes not in waiting]
    while pending:
        if operand := next((name for name in names_in(pending[-1].text) if name in waiting), None):
            pending.append(waiting.pop(operand))
        else:
            ordered.append(pending.pop())
    return ordered


@lru_cache(maxsize=1 << 14)
def names_in(text: str) -> tuple[str, ...]:
    """The variables, temporaries, tables and kernels that some generated C mentions."""
    return tuple(_NAMES.findall(text))
