"""Which statements matter, and where their values live: the stack, the scratch space or the kept state."""

from collections.abc import Iterable
from dataclasses import dataclass

from edgethermo_export.backends.native.function import Function, Statement

# Floats in a cache line. Larger temporaries go to scratch space, aligned to one, to keep the stack small.
LINE = 16


@dataclass(frozen=True)
class Layout:
    statements: list[Statement]
    history: dict[int, int]
    """Each buffer whose earlier values are read, and how many ticks its ring holds: a power of two."""
    scratch: dict[int, int]
    """Each large temporary's offset in the scratch space."""
    scratch_size: int


def arrange(step: Function, results: Iterable[int]) -> Layout:
    """`results` are the buffers that are read once the statements have run."""
    results = set(results)
    statements = _needed(step.statements, results)
    oldest: dict[int, int] = {}
    for statement in statements:
        for buffer, lag in statement.reads.items():
            oldest[buffer] = max(lag, oldest.get(buffer, 0))
    history = {buffer: 1 << (lag - 1).bit_length() for buffer, lag in oldest.items() if lag}
    last_use = {buffer: i for i, statement in enumerate(statements) for buffer in statement.reads}
    last_use |= dict.fromkeys([*results, *history], len(statements))
    spans: dict[int, range] = {}
    for i, statement in enumerate(statements):
        for buffer in sorted(statement.writes - spans.keys()):
            if step.buffers[buffer].temporary and step.buffers[buffer].size > LINE:
                taken = [span for other, span in spans.items() if last_use[other] >= i]
                spans[buffer] = _first_gap(taken, whole_lines(step.buffers[buffer].size))
    size = max((span.stop for span in spans.values()), default=LINE)
    return Layout(statements, history, {buffer: span.start for buffer, span in spans.items()}, size)


def whole_lines(floats: int) -> int:
    return floats + -floats % LINE


def _needed(statements: list[Statement], results: set[int]) -> list[Statement]:
    needed, known = set(results), 0
    while known != len(needed):
        known = len(needed)
        for statement in reversed(statements):
            if statement.writes & needed:
                needed |= statement.reads.keys()
    return [statement for statement in statements if statement.writes & needed]


def _first_gap(taken: list[range], size: int) -> range:
    start = 0
    for span in sorted(taken, key=lambda span: span.start):
        if span.start - start >= size:
            break
        start = max(start, span.stop)
    return range(start, start + size)
