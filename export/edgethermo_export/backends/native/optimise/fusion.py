"""Passes on the loop form: dropping needless work and copies, and gathering maps into shared loops.

Within a loop, a value goes from one map to the next in a register. It reaches memory only if something
outside the loop reads it.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from edgethermo_export.backends.native.ir import cells as cell
from edgethermo_export.backends.native.ir.cells import Cells
from edgethermo_export.backends.native.ir.function import Function
from edgethermo_export.backends.native.ir.loops import COPY, KernelCall, Map, Nest, Statement
from edgethermo_export.program import Shape

Followers = list[dict[int, bool]]
"""Which later statements must wait for each one, and whether only for the same element of it."""


def prune(step: Function) -> list[Statement]:
    """The statements that the outputs and the delays depend on, at this tick or a later one."""
    needed, known = {n for n, buffer in enumerate(step.buffers) if not buffer.temporary}, 0
    while known != len(needed):
        known = len(needed)
        for statement in reversed(step.statements):
            if statement.writes & needed:
                needed |= statement.reads
    return [statement for statement in step.statements if statement.writes & needed]


def elide_copies(step: Function, statements: list[Statement]) -> list[Statement]:
    """A kernel whose result is only copied into another temporary writes it there itself."""
    readers = Counter(number for statement in statements for number in statement.reads)
    made = {result.tobytes() for s in statements if isinstance(s, KernelCall) for result in s.results}
    copies = {
        s.operands[0].tobytes(): s
        for s in statements
        if isinstance(s, Map) and s.template is COPY and s.operands[0].tobytes() in made
        if not (s.straight and step.options.pack > 1)
        if readers[min(s.reads)] == 1
        and step.buffers[min(s.writes)].temporary
        and step.strides(s.result) == (1,)
    }

    def redirected(call: KernelCall) -> KernelCall:
        places = [copies[key].result if (key := r.tobytes()) in copies else r for r in call.results]
        return replace(call, results=tuple(places))

    dropped = set(copies.values())
    return [redirected(s) if isinstance(s, KernelCall) else s for s in statements if s not in dropped]


@dataclass
class Group:
    """Statements by number: maps that share these loops, or one statement that needs none."""

    shape: Shape
    members: list[int]


def fuse(step: Function, statements: Sequence[Statement]) -> list[Statement | Nest]:
    shapes, followers = [_loops(step, statement) for statement in statements], _followers(statements)
    groups = _earliest(shapes, followers)
    _postpone(groups, shapes, followers)
    return [
        Nest(group.shape, cast(list[Map], own)) if group.shape else own[0]
        for group in groups
        if (own := [statements[number] for number in group.members])
    ]


def _earliest(shapes: list[Shape], followers: Followers) -> list[Group]:
    """Whatever needs no loop runs as soon as it can. Then one loop takes every map that can join it."""
    waiting = [0] * len(shapes)
    for edges in followers:
        for later in edges:
            waiting[later] += 1
    ready: list[tuple[bool, int]] = sorted((bool(shapes[i]), i) for i, n in enumerate(waiting) if not n)

    def release(done: int, elementwise: bool) -> list[int]:
        freed = []
        for later, kind in followers[done].items():
            if kind == elementwise:
                waiting[later] -= 1
                freed += [later] * (not waiting[later])
        return freed

    def make_ready(numbers: list[int]) -> None:
        for number in numbers:
            heapq.heappush(ready, (bool(shapes[number]), number))

    schedule: list[Group] = []
    while ready:
        if not ready[0][0]:
            number = heapq.heappop(ready)[1]
            schedule.append(Group((), [number]))
            make_ready(release(number, True) + release(number, False))
            continue
        candidates, passed_over = sorted(number for _, number in ready), []
        ready.clear()
        nest = Group(shapes[candidates[0]], [])
        while candidates:
            number = heapq.heappop(candidates)
            if shape := _common(nest.shape, shapes[number]):
                nest.shape = shape
                nest.members.append(number)
                for later in release(number, True):
                    heapq.heappush(candidates, later)
            else:
                passed_over.append(number)
        schedule.append(nest)
        make_ready(passed_over + [later for number in nest.members for later in release(number, False)])
    return schedule


def _postpone(groups: list[Group], shapes: list[Shape], followers: Followers) -> None:
    """Moves a map into the first loop that needs it, unless more values would then have to wait in memory."""
    place = {number: at for at, group in enumerate(groups) for number in group.members}
    for at, group in reversed(list(enumerate(groups))):
        fed = Counter(later for number in group.members for later in followers[number])
        for number in group.members[::-1]:
            there = min((place[later] for later in followers[number]), default=at)
            joins = all(
                elementwise for later, elementwise in followers[number].items() if place[later] == there
            )
            shape = _common(groups[there].shape, shapes[number])
            if there > at and joins and shape and fed[number] < 2:
                group.members.remove(number)
                groups[there] = replace(groups[there], shape=shape, members=[number, *groups[there].members])
                place[number] = there


def _followers(statements: Sequence[Statement]) -> Followers:
    followers: Followers = [{} for _ in statements]
    writers: defaultdict[int, list[int]] = defaultdict(list)
    readers: defaultdict[int, list[int]] = defaultdict(list)

    def order(earlier: int, later: int, elementwise: bool) -> None:
        if earlier != later:
            followers[earlier][later] = followers[earlier].get(later, True) and elementwise

    for number, statement in enumerate(statements):
        for operand in statement.operands:
            for buffer in cell.buffers(operand[operand < cell.TICK]):
                readers[buffer].append(number)
                for writer in writers[buffer]:
                    order(writer, number, _fills(statements[writer], operand))
        for buffer in statement.writes:
            for reader in readers[buffer]:
                touching = [x for x in statements[reader].operands if buffer in cell.buffers(x)]
                order(reader, number, all(_fills(statement, operand) for operand in touching))
            writers[buffer].append(number)
    return followers


def _fills(writer: Statement, operand: Cells) -> bool:
    """Whether the writer gives the operand's elements one by one, in their order."""
    if isinstance(writer, KernelCall) or writer.accumulates:
        return False
    return writer.result.tobytes() == operand.tobytes()


def _loops(step: Function, statement: Statement) -> Shape:
    """The lengths of the fewest loops that run through a map. Empty if it needs none."""
    if isinstance(statement, KernelCall) or statement.straight:
        return ()
    shape = [length for length in statement.result.shape if length > 1]
    if len(shape) < 2:
        return tuple(shape)
    arrays = [_positions(step, array.reshape(shape)) for array in (statement.result, *statement.operands)]
    for axis in reversed(range(len(shape) - 1)):
        merged = [*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]]
        if all(cell.strides(array.reshape(merged)) for array in arrays):
            shape = merged
    return tuple(shape)


def _positions(step: Function, cells: Cells) -> Cells:
    if placed := step.place(cells):
        return placed[1]
    distinct = cell.without_repeats(cells)
    return np.broadcast_to(np.arange(distinct.size).reshape(distinct.shape), cells.shape)


def _common(first: Shape, second: Shape) -> Shape:
    """Loops that serve both, or none. One plain loop can be split to match any others of its size."""
    if not (first and second) or math.prod(first) != math.prod(second):
        return ()
    return max(first, second, key=len) if first == second or 1 in (len(first), len(second)) else ()
