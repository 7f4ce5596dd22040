"""The step's C under construction: lines that say what they make, so that unused ones can be left out."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from edgethermo_export.backends.native.loops import Buffer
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


def names_in(text: str) -> list[str]:
    """The variables, temporaries, tables and kernels that some generated C mentions."""
    return _NAMES.findall(text)
