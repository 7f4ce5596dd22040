"""Where values live: on the stack, in the scratch space, or in the state that is kept between steps."""

from typing import NamedTuple

from edgethermo_export.backends.native.lines import Block, Code, depth_first, names_in
from edgethermo_export.backends.native.loops import Buffer

# Floats in a cache line.
LINE = 16


class History(NamedTuple):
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


class Layout(NamedTuple):
    blocks: list[Block]
    histories: list[History]
    stack: list[Buffer]
    scratch: dict[Buffer, int]
    """The offset of each. Two share a place unless some block needs them both."""
    scratch_size: int


def arrange(code: Code, buffers: list[Buffer], lanes: int) -> Layout:
    blocks = depth_first(code.needed())
    temporaries = {b.name: b for b in buffers if b.temporary and b not in code.history}
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for number, block in enumerate(blocks):
        for name in names_in(str(block)):
            if name in temporaries:
                first.setdefault(temporaries[name], number)
                last[temporaries[name]] = number
    spans: dict[Buffer, range] = {}
    live: list[Buffer] = []
    for buffer, number in first.items():
        if buffer.size > lanes:
            live = [other for other in live if last[other] >= number]
            size = whole_lines(buffer.size) if lanes > 1 else buffer.size
            spans[buffer] = _first_gap([spans[other] for other in live], size)
            live.append(buffer)
    # Rows of whole cache lines come first, where they stay aligned.
    histories = sorted(map(History._make, code.history.items()), key=lambda h: h.buffer.size % LINE > 0)
    return Layout(
        blocks,
        histories,
        [buffer for buffer in first if buffer not in spans],
        {buffer: span.start for buffer, span in spans.items()},
        max((span.stop for span in spans.values()), default=1),
    )


def whole_lines(floats: int) -> int:
    return floats + -floats % LINE


def _first_gap(taken: list[range], size: int) -> range:
    start = 0
    for span in sorted(taken, key=lambda span: span.start):
        if span.start - start >= size:
            break
        start = max(start, span.stop)
    return range(start, start + size)
