"""Small maps as straight code on packs: vectors that stay in registers from one map to the next.

Slices and concatenations become shuffles. Going through memory would stall the core, which cannot forward
several narrow stores to one wide load.
"""

from collections import defaultdict
from collections.abc import Iterator

from edgethermo_export.backends.native.ir.cells import Cells
from edgethermo_export.backends.native.ir.code import Place, Store, fixed, load
from edgethermo_export.backends.native.ir.expressions import (
    Expression,
    condition_of,
    fixed_pack,
    node,
    number,
    substitute,
    truth,
)
from edgethermo_export.backends.native.ir.function import Function
from edgethermo_export.backends.native.ir.loops import Buffer, Map, padded

Lanes = dict[int, int]
"""For some lanes of the pack that is being put together, the lane of a source that each takes."""


class Packs:
    def __init__(self, step: Function, scalars: dict[int, Expression], kept: set[Buffer]) -> None:
        """`kept` are the temporaries with a history, whose rows have no padding between them."""
        self._kept = kept
        self.step, self.scalars, self.width = step, scalars, step.options.pack
        self.held: dict[int, tuple[Expression, int]] = {}
        """The pack and lane of each cell that is in one."""

    def compute(self, statement: Map) -> Iterator[Store]:
        buffer = self.step.buffers[min(statement.writes)]
        for span in self._spans(statement.result):
            operands = [self._assemble(operand.ravel()[span]) for operand in statement.operands]
            pack, cells = substitute(statement.template, operands), statement.result.ravel()[span].tolist()
            if pack.packed:
                self.held |= {each: (pack, lane) for lane, each in enumerate(cells)}
            else:
                self.scalars |= dict.fromkeys(cells, pack)
            # Lanes that run on into the next row are overwritten in their turn.
            count = min(self.width, self._room(buffer) - span.start)
            yield Store(Place.at(buffer, span.start, count), pack, packed=True)

    def lane(self, each: int) -> Expression | None:
        """A cell's value, if it is in a pack."""
        if each not in self.held:
            return None
        pack, lane = self.held[each]
        if condition := condition_of(pack):
            return number(node("lane", (condition,), lane, truth=True))
        return node("lane", (pack,), lane, within=pack.range)

    def _spans(self, result: Cells) -> Iterator[slice]:
        """Each row starts a new pack if few lanes go to waste, since rows are often sliced apart later."""
        row = result.shape[-1]
        if 4 * row < 3 * (row + -row % self.width):
            row = result.size
        for first in range(0, result.size, row):
            for start in range(first, first + row, self.width):
                yield slice(start, min(start + self.width, first + row))

    def _assemble(self, cells: Cells) -> Expression:
        sources = self._sources(cells)
        masks = [each for each in map(_mask, sources) if each is not None]
        truths = len(masks) == len(sources) and any(source.operands for source in sources)
        (pack, lanes), *others = zip(masks if truths else sources, sources.values(), strict=True)
        if not others and any(lane != taken for lane, taken in lanes.items()):
            others = [(pack, {})]
        for other, theirs in others:
            picked = lanes | {lane: self.width + taken for lane, taken in theirs.items()}
            order = tuple(picked.get(lane, lane) for lane in range(self.width))
            pack = node(
                "shuffle", (pack, other), order, truth=truths, packed=True, within=pack.range | other.range
            )
            lanes = {lane: lane for lane in picked}
        return number(pack) if truths else pack

    def _sources(self, cells: Cells) -> dict[Expression, Lanes]:
        sources: defaultdict[Expression, Lanes] = defaultdict(dict)
        stored: defaultdict[tuple[Buffer, bool], dict[int, int]] = defaultdict(dict)
        constants = []
        for lane, each in enumerate(cells.tolist()):
            if each < 0:
                constants.append(lane)
            elif each in self.held:
                pack, taken = self.held[each]
                sources[pack][lane] = taken
            elif scalar := self.scalars.get(each):
                sources[scalar][lane] = lane
            else:
                buffer, position = self.step.locate(each)
                stored[buffer, position < 0][lane] = position
        for (buffer, _), positions in stored.items():
            for pack, lanes in self._loads(buffer, positions):
                sources[pack] |= lanes
        if constants:
            filled = cells[[n if n in constants else constants[-1] for n in range(self.width)]]
            pack = fixed_pack(list(map(fixed, filled.tolist())))
            sources[pack] |= {lane: lane for lane in constants}
        return sources

    def _loads(self, buffer: Buffer, positions: dict[int, int]) -> Iterator[tuple[Expression, Lanes]]:
        """Whole loads where neighbours are wanted. One from the past stops short of this tick's store."""
        while positions:
            lowest = min(positions.values())
            end = 0 if lowest < 0 else (buffer.size if buffer.temporary else self._room(buffer))
            start = min(lowest, end - self.width)
            near = {lane: at - start for lane, at in positions.items() if at < start + self.width}
            if len(set(near.values())) == 1 or start < 0 <= lowest:
                start, near = lowest, {lane: lane for lane, at in positions.items() if at == lowest}
                pack = load(Place.at(buffer, start))
            else:
                pack = load(Place.at(buffer, start, self.width), packed=True)
            positions = {lane: at for lane, at in positions.items() if lane not in near}
            yield pack, near

    def _room(self, buffer: Buffer) -> int:
        return padded(buffer.size, self.width) if buffer.padded and buffer not in self._kept else buffer.size


def _mask(source: Expression) -> Expression | None:
    """The truth values that a source stands for, if it is seen to hold only 0 and 1."""
    if source.operation == "constants":
        return truth(source) if all(map(condition_of, source.detail)) else None
    return condition_of(source)
