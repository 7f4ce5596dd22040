"""Decides which values get variables, and when each is computed, so that few are alive at once.

A value with one use stays inside the expression that uses it. So a side of a choice that is not taken
need not be computed. A long side, whose values have variables, goes into a branch.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from edgethermo_export.backends.native.ir.code import (
    Branch,
    Choice,
    Define,
    Instruction,
    Invoke,
    Loop,
    Place,
    Store,
)
from edgethermo_export.backends.native.ir.expressions import Expression, walk
from edgethermo_export.backends.native.ir.loops import Buffer

# C99 promises 63 levels of brackets, and people read fewer.
MAX_NESTING = 12
# Operations that a side must have to itself, to be worth a jump that may be mispredicted.
LONG_SIDE = 40


def scheduled(code: list[Instruction], branches: bool) -> list[Instruction]:
    scheduler = _Scheduler(code, branches)
    for straight, run in groupby(code, lambda each: isinstance(each, Store) and not each.packed):
        if straight:
            scheduler.stores([each for each in run if isinstance(each, Store)])
        else:
            for instruction in run:
                scheduler.instruction(instruction)
    return scheduler.code


def _stores(instruction: Instruction) -> list[Store]:
    body = instruction.body if isinstance(instruction, Loop) else [instruction]
    return [each for each in body if isinstance(each, Store)]


def _unnegated(value: Expression) -> Expression:
    return value.operands[0] if value.operation == "not" else value


def _choices(value: Expression) -> list[Choice]:
    """The ways to read a value as a choice by one truth value."""
    match value.operation, value.operands:
        case "select", [condition, then, otherwise] if not condition.packed:
            return [Choice(condition, True, then, otherwise), Choice(condition, False, otherwise, then)]
        case "or", [condition, lanes] if lanes.packed and not condition.packed:
            return [Choice(condition, False, lanes, condition)]
    return []


class _Scheduler:
    def __init__(self, code: list[Instruction], branches: bool) -> None:
        self.branches = branches
        self.code: list[Instruction] = []
        roots = [store.value for instruction in code for store in _stores(instruction)]
        values = list(walk(roots, set()))
        self.uses = Counter([*roots, *(operand for value in values for operand in value.operands)])
        """The uses that are still to come."""
        self.shared = {value for value in values if value.packed or (value.operands and self.uses[value] > 1)}
        self.old_values: defaultdict[Buffer, list[Expression]] = defaultdict(list)
        """The loads from each delay, which must come before it is written."""
        for value in values:
            if value.operation == "load" and value.detail.buffer.is_delay:
                self.old_values[value.detail.buffer].append(value)
        self.counts: defaultdict[Expression, list[Expression]] = defaultdict(list)
        """The counts that each value is a part of. They are kept up at once, to free its register."""
        for value in values:
            for operand in value.operands if value.operation == "count" and value.loop is None else ():
                self.counts[_unnegated(operand)].append(value)
        self.defined: set[Expression] = set()
        self.nesting: dict[Expression, int] = {}
        self.waiting: dict[Expression, list[Store]] = {}

    def instruction(self, instruction: Instruction) -> None:
        if isinstance(instruction, Loop):
            self._loop(instruction)
        elif isinstance(instruction, Store):
            self._store(instruction)
        elif isinstance(instruction, Invoke):
            self.code.append(instruction)

    def stores(self, stores: Sequence[Store]) -> None:
        """Scalar stores to different places. Each is made as soon as its value is known."""
        self.waiting = {}
        for store in stores:
            self.waiting.setdefault(store.value, []).append(store)
        for value in sorted(self.waiting, key=lambda each: each not in self.defined):
            for store in self.waiting.pop(value, []):
                self._store(store)

    def _loop(self, loop: Loop) -> None:
        stores = _stores(loop)
        inside = list(_changing(stores))
        for value in [*(store.value for store in stores), *(x for each in inside for x in each.operands)]:
            if value.loop is None and (value.operands or value.operation == "load"):
                self._prepare(value)
                self._define(value)
        for store in stores:
            self._save_old_values(store.place, in_loop=False)
        outer, self.code = self.code, []
        for store in stores:
            self._store(store, in_loop=True)
        body = [each for each in self.code if isinstance(each, Store | Define)]
        self.code = [*outer, Loop(loop.shape, body)]

    def _store(self, store: Store, in_loop: bool = False) -> None:
        self._prepare(store.value)
        self._use(store.value)
        self._save_old_values(store.place, in_loop)
        self.code.append(store)

    def _save_old_values(self, place: Place, in_loop: bool) -> None:
        for value in self.old_values[place.buffer]:
            span = value.detail.span
            overlaps = span.start < place.span.stop and place.span.start < span.stop
            if overlaps and self.uses[value] and (value.loop is not None) == in_loop:
                self._define(value)

    def _prepare(self, root: Expression) -> None:
        """Defines the variables that a value needs, depth first."""
        pending = [root]
        while pending:
            value = pending[-1]
            if value not in self.nesting and self._branch(value):
                pending.pop()
            elif waiting := [operand for operand in value.operands if operand not in self.nesting]:
                pending += reversed(waiting)
            elif pending.pop() not in self.nesting:
                self.nesting[value] = 1 + max((self.nesting[each] for each in value.operands), default=0)
                if value in self.shared or self.nesting[value] > MAX_NESTING:
                    self._define(value)
                    for store in self.waiting.pop(value, []):
                        self._store(store)

    def _branch(self, value: Expression) -> bool:
        """Defines a choice by a branch, if it has a long side."""
        if not (self.branches and value.loop is None and (choices := _choices(value))):
            return False
        parts = {choice: self._parts(choice.side) for choice in choices}
        choice = max(parts, key=lambda each: len(parts[each][0]))
        own, shared = parts[choice]
        if len(own) < LONG_SIDE:
            return False
        for each in [choice.condition, *shared, choice.other]:
            self._prepare(each)
        outer, self.code = self.code, []
        self._prepare(choice.side)
        body, self.code = self.code, outer
        self._define(value, Branch(value, choice, body))
        for store in self.waiting.pop(value, []):
            self._store(store)
        return True

    def _parts(self, side: Expression) -> tuple[list[Expression], list[Expression]]:
        """The values that only this side needs, and the others that it reads."""
        own, reads, pending = [], Counter[Expression](), [side]
        while pending:
            reads[value := pending.pop()] += 1
            if reads[value] == self.uses[value] and value not in self.nesting:
                own.append(value)
                pending += value.operands
                del reads[value]
        return own, [*reads]

    def _define(self, value: Expression, branch: Branch | None = None) -> None:
        if value not in self.defined:
            for operand in value.operands:
                self._use(operand)
            self.defined.add(value)
            self.nesting[value] = 0
            self.code.append(branch or Define(value))
            for count in self.counts[value]:
                if all(_unnegated(part) in self.defined for part in count.operands):
                    self._define(count)

    def _use(self, value: Expression) -> None:
        self.uses[value] -= 1
        if value not in self.defined:
            for operand in value.operands:
                self._use(operand)


def _changing(stores: Sequence[Store]) -> Iterator[Expression]:
    """The values that change from one turn of a loop to the next."""
    seen: set[Expression] = set()
    pending = [store.value for store in stores]
    while pending:
        if (value := pending.pop()).loop is not None and value not in seen:
            seen.add(value)
            pending += value.operands
            yield value
