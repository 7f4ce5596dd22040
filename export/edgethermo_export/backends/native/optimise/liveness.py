"""Drops the code that no output needs, at this tick or a later one, value by value."""

from collections import defaultdict
from collections.abc import Iterable

from edgethermo_export.backends.native.ir.code import Instruction, Invoke, Loop, Place, Store
from edgethermo_export.backends.native.ir.expressions import Expression, walk
from edgethermo_export.backends.native.ir.loops import Buffer


def needed(
    code: list[Instruction], seen_outside: Iterable[Buffer]
) -> tuple[list[Instruction], dict[Buffer, int]]:
    """The live code, and for each buffer whose earlier values it reads, the age of the oldest."""
    writers: defaultdict[Buffer, list[tuple[range, Store | Invoke]]] = defaultdict(list)
    for instruction in code:
        for each in instruction.body if isinstance(instruction, Loop) else [instruction]:
            if isinstance(each, Store | Invoke):
                for place in [each.place] if isinstance(each, Store) else each.results:
                    writers[place.buffer].append((place.span, each))
    live: set[Instruction] = set()
    seen: set[Expression] = set()
    history: dict[Buffer, int] = {}
    wanted = [Place.at(buffer, 0, buffer.size) for buffer in seen_outside]
    while wanted:
        buffer, _, span, *_ = wanted.pop()
        start, stop = span.start, span.stop
        if start < 0:
            history[buffer] = max(-(start // buffer.size), history.get(buffer, 0))
            start, stop = start % buffer.size, start % buffer.size + len(span)
            start *= stop <= buffer.size
        for written, writer in writers[buffer]:
            if written.start < stop and start < written.stop and writer not in live:
                live.add(writer)
                if isinstance(writer, Invoke):
                    wanted += writer.operands
                else:
                    wanted += [each.detail for each in walk([writer.value], seen) if each.operation == "load"]
    kept: list[Instruction] = []
    for instruction in code:
        if isinstance(instruction, Loop) and (body := [each for each in instruction.body if each in live]):
            kept.append(Loop(instruction.shape, body))
        elif instruction in live:
            kept.append(instruction)
    return kept, history
