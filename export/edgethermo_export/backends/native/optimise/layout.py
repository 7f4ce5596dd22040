"""Where values live: on the stack, in the scratch space, or in the state that is kept between steps."""

from collections.abc import Iterator
from typing import NamedTuple

from edgethermo_export.backends.native.ir.code import Branch, Define, Instruction, Invoke, Loop
from edgethermo_export.backends.native.ir.expressions import Expression
from edgethermo_export.backends.native.ir.loops import Buffer

# Floats in a cache line.
LINE = 16


class DelayLine(NamedTuple):
    """A temporary's rows, one a tick, with the newest last.

    The present row moves on at each tick, and after `slack` ticks they all slide back. So the past is always
    just before the present, where loops and vectors read it with no wrapping round.
    """

    buffer: Buffer
    ticks: int

    @property
    def slack(self) -> int:
        """A power of two, so that the count of ticks may wrap."""
        return 1 << max(self.ticks.bit_length() - 3, 0)

    @property
    def size(self) -> int:
        return (self.ticks + self.slack) * self.buffer.size


class Arrangement(NamedTuple):
    histories: list[DelayLine]
    stack: list[Buffer]
    scratch: dict[Buffer, int]
    """The offset of each. Two share a place unless some instruction needs them both."""
    scratch_size: int


def arrange(code: list[Instruction], history: dict[Buffer, int], lanes: int) -> Arrangement:
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    defined: set[Expression] = set()
    for number, instruction in enumerate(code):
        for buffer in _touched(instruction, defined):
            if buffer.temporary and buffer not in history:
                first.setdefault(buffer, number)
                last[buffer] = number
    spans: dict[Buffer, range] = {}
    live: list[Buffer] = []
    for buffer, number in first.items():
        if buffer.size > lanes:
            live = [other for other in live if last[other] >= number]
            size = whole_lines(buffer.size) if lanes > 1 else buffer.size
            spans[buffer] = _first_gap([spans[other] for other in live], size)
            live.append(buffer)
    # Rows of whole cache lines come first, where they stay aligned.
    histories = sorted(map(DelayLine._make, history.items()), key=lambda h: h.buffer.size % LINE > 0)
    return Arrangement(
        histories,
        [buffer for buffer in first if buffer not in spans],
        {buffer: span.start for buffer, span in spans.items()},
        max((span.stop for span in spans.values()), default=1),
    )


def _touched(instruction: Instruction, defined: set[Expression]) -> Iterator[Buffer]:
    """The buffers that an instruction reads or writes. What it defines joins `defined`."""
    if isinstance(instruction, Loop):
        for each in instruction.body:
            yield from _touched(each, defined)
    elif isinstance(instruction, Invoke):
        yield from (place.buffer for place in instruction.results + instruction.operands)
    else:
        for inner in instruction.body if isinstance(instruction, Branch) else ():
            yield from _touched(inner, defined)
        yield from _read(instruction.value, defined)
        if isinstance(instruction, Define | Branch):
            defined.add(instruction.value)
        else:
            yield instruction.place.buffer


def _read(value: Expression, defined: set[Expression]) -> Iterator[Buffer]:
    if value not in defined:
        if value.operation == "load":
            yield value.detail.buffer
        for operand in value.operands:
            yield from _read(operand, defined)


def whole_lines(floats: int) -> int:
    return floats + -floats % LINE


def _first_gap(taken: list[range], size: int) -> range:
    start = 0
    for span in sorted(taken, key=lambda span: span.start):
        if span.start - start >= size:
            break
        start = max(start, span.stop)
    return range(start, start + size)
