"""Small maps as straight code on packs: vectors that stay in registers from one map to the next.

Slices and concatenations become shuffles. Going through memory would stall the core, which cannot forward
several narrow stores to one wide load.
"""

from collections import defaultdict
from collections.abc import Iterator

from edgethermo_export.backends.native import cells as cell
from edgethermo_export.backends.native.cells import Cells
from edgethermo_export.backends.native.function import Function
from edgethermo_export.backends.native.lines import Code, Value
from edgethermo_export.backends.native.loops import COPY, Buffer, Map, padded
from edgethermo_export.backends.native.text import c_float

Lanes = dict[int, int]
"""For some lanes of the pack that is being put together, the lane of a source that each takes."""


class Packs:
    def __init__(self, step: Function, code: Code, scalars: dict[int, Value], kept: set[Buffer]) -> None:
        """`kept` are the temporaries with a history, whose rows have no padding between them."""
        self._kept = kept
        self.step, self.code, self.scalars, self.width = step, code, scalars, step.options.pack
        self.held: dict[int, tuple[Value, int]] = {}
        """The pack and lane of each cell that is in one."""
        self._known: dict[str, Value] = {}

    def compute(self, statement: Map) -> None:
        buffer = self.step.buffers[min(statement.writes)]
        for span in self._spans(statement.result):
            operands = [self._assemble(operand.ravel()[span]) for operand in statement.operands]
            pack = operands[0]
            if statement.template != COPY:
                pack = self._define(statement.template.format(*operands), buffer.truth)
            cells = statement.result.ravel()[span].tolist()
            self.held |= {each: (pack, lane) for lane, each in enumerate(cells)}
            # Lanes that run on into the next row are overwritten in their turn.
            count = min(self.width, self._room(buffer) - span.start)
            number = _for_packs(f"{pack}")
            self.code.store(f"et_pack_store({buffer.name} + {span.start}, {number}, {count});", buffer)

    def _spans(self, result: Cells) -> Iterator[slice]:
        """Each row starts a new pack if few lanes go to waste, since rows are often sliced apart later."""
        row = result.shape[-1]
        if 4 * row < 3 * (row + -row % self.width):
            row = result.size
        for first in range(0, result.size, row):
            for start in range(first, first + row, self.width):
                yield slice(start, min(start + self.width, first + row))

    def _assemble(self, cells: Cells) -> Value:
        sources = self._sources(cells)
        truth = all(source.truth for source in sources)
        (pack, lanes), *others = (
            (source if truth or not source.truth else self._define(f"{source}"), lanes)
            for source, lanes in sources.items()
        )
        if not others and any(lane != taken for lane, taken in lanes.items()):
            others = [(pack, {})]
        for other, theirs in others:
            picked = lanes | {lane: self.width + taken for lane, taken in theirs.items()}
            order = ", ".join(str(picked.get(lane, lane)) for lane in range(self.width))
            pack = self._define(f"ET_SHUFFLE({pack.text}, {other.text}, {order})", truth)
            lanes = {lane: lane for lane in picked}
        return pack

    def _sources(self, cells: Cells) -> dict[Value, Lanes]:
        sources: defaultdict[Value, Lanes] = defaultdict(dict)
        stored: defaultdict[tuple[Buffer, bool], dict[int, int]] = defaultdict(dict)
        constants = []
        for lane, each in enumerate(cells.tolist()):
            if each < 0:
                constants.append(lane)
            elif each in self.held:
                pack, taken = self.held[each]
                sources[pack][lane] = taken
            elif scalar := self.scalars.get(each):
                sources[self._splat(scalar)][lane] = lane
            else:
                buffer, position = self.step.locate(each)
                stored[buffer, position < 0][lane] = position
        for (buffer, _), positions in stored.items():
            for pack, lanes in self._loads(buffer, positions):
                sources[pack] |= lanes
        if constants:
            values = cell.values_of(
                cells[[n if n in constants else constants[-1] for n in range(self.width)]]
            )
            texts = list(map(c_float, values))
            if len(set(texts)) == 1:
                pack = self._splat(Value(texts[0]))
            else:
                pack = self._define(f"{{{', '.join(texts)}}}")
            sources[pack] |= {lane: lane for lane in constants}
        return sources

    def _loads(self, buffer: Buffer, positions: dict[int, int]) -> Iterator[tuple[Value, Lanes]]:
        """Whole loads where neighbours are wanted. One from the past stops short of this tick's store."""
        while positions:
            lowest = min(positions.values())
            end = 0 if lowest < 0 else (buffer.size if buffer.temporary else self._room(buffer))
            start = min(lowest, end - self.width)
            near = {lane: at - start for lane, at in positions.items() if at < start + self.width}
            if len(set(near.values())) == 1 or start < 0 <= lowest:
                start, near = lowest, {lane: lane for lane, at in positions.items() if at == lowest}
                pack = self._splat(Value(f"{buffer.name}[{start}]"))
            else:
                pack = self._define(f"et_load({buffer.name} + {start})".replace("+ -", "- "))
            self.code.reach(buffer, start)
            positions = {lane: at for lane, at in positions.items() if lane not in near}
            yield pack, near

    def _room(self, buffer: Buffer) -> int:
        return padded(buffer.size, self.width) if buffer.padded and buffer not in self._kept else buffer.size

    def _splat(self, scalar: Value) -> Value:
        return self._define(f"et_{'mask' if scalar.truth else 'splat'}({scalar.text})", scalar.truth)

    def _define(self, expression: str, truth: bool = False) -> Value:
        if expression not in self._known:
            kind = "et_mask" if truth else "et_pack"
            self._known[expression] = self.code.variable(kind, _for_packs(expression), truth)
        return self._known[expression]


def _for_packs(expression: str) -> str:
    return expression.replace("et_", "et_pack_")
