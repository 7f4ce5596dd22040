"""Typed expressions, which simplify themselves as they are built.

An expression is a float32 or a truth value, alone or in a pack, or a `count` of truth values. Equal
expressions are one object, so shared work is found by identity. No rewrite changes a result's value, since a
forest may read it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import repeat
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from edgethermo_export.backends.native.ir import ranges
from edgethermo_export.backends.native.ir.ranges import ANYTHING, ARITHMETIC, ONLY_NAN, Range

TESTS = {"less", "less_equal", "equal", "is_nan"}
LOGIC = {"and", "or", "not"}
# How far into a condition to look for what it says about a value.
MAX_DEPTH = 4
# Up to here a float32 counts exactly.
MAX_COUNT = 1 << 24
# What `export` works out beforehand for parameters, with the bits that the step would get.
FOLDED: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in (*ARITHMETIC, "less", "less_equal", "equal", "abs", "floor")},
    "negate": np.negative,
    "select": np.where,
    "is_nan": np.isnan,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "max": np.maximum,
    "at_least": np.maximum,
    "min": np.minimum,
    "at_most": np.minimum,
}


class Expression:
    __slots__ = (
        "__weakref__",
        "detail",
        "fixed",
        "loop",
        "operands",
        "operation",
        "packed",
        "range",
        "truth",
    )

    operation: str
    operands: tuple[Expression, ...]
    detail: Any
    """What a leaf stands for, the lanes that a shuffle picks, or the choices of `one_of`."""
    fixed: bool
    """Constants and parameters alone decide it."""
    truth: bool
    packed: bool
    """A scalar operand of a packed expression counts in every lane."""
    range: Range
    loop: Hashable
    """The loop in whose turns it changes, or None."""

    @property
    def value(self) -> float | None:
        """The number, if it is a constant one."""
        return float.fromhex(self.detail) if self.operation == "constant" else None

    def __add__(self, other: Expression | float) -> Expression:
        return apply("add", self, other)

    def __radd__(self, other: float) -> Expression:
        return apply("add", other, self)

    def __sub__(self, other: Expression | float) -> Expression:
        return apply("subtract", self, other)

    def __mul__(self, other: Expression | float) -> Expression:
        return apply("multiply", self, other)

    def __truediv__(self, other: Expression | float) -> Expression:
        return apply("divide", self, other)

    def __rtruediv__(self, other: float) -> Expression:
        return apply("divide", other, self)

    def __neg__(self) -> Expression:
        return apply("negate", self)

    def __abs__(self) -> Expression:
        return apply("abs", self)

    def __lt__(self, other: Expression | float) -> Expression:
        return apply("less", self, other)

    def __le__(self, other: Expression | float) -> Expression:
        return apply("less_equal", self, other)

    def __and__(self, other: Expression) -> Expression:
        return apply("and", self, other)

    def __or__(self, other: Expression) -> Expression:
        return apply("or", self, other)

    def __invert__(self) -> Expression:
        return apply("not", self)


_built: WeakValueDictionary[Hashable, Expression] = WeakValueDictionary()


def node(
    operation: str,
    operands: tuple[Expression, ...] = (),
    detail: Hashable = None,
    *,
    truth: bool = False,
    packed: bool = False,
    within: Range = ANYTHING,
    loop: Hashable = None,
) -> Expression:
    """The expression just as it is given."""
    key = (operation, operands, detail, packed, within, loop)
    if (made := _built.get(key)) is None:
        made = Expression()
        made.operation, made.operands, made.detail = operation, operands, detail
        made.truth, made.packed, made.range = truth, packed, within
        made.loop = next((each.loop for each in operands if each.loop is not None), loop)
        made.fixed = operation in FOLDED and all(each.fixed for each in operands)
        made.fixed |= operation in ("constant", "constants", "parameter")
        _built[key] = made
    return made


def constant(value: float) -> Expression:
    value = ranges.as_float32(value)
    return node("constant", detail=value.hex(), within=Range.of(value))


def parameter(cell: int) -> Expression:
    """The detail of a parameter is its cell, or the fixed expression that it is worked out from."""
    return node("parameter", detail=cell)


def _folded(value: Expression) -> Expression:
    if value.fixed and value.packed:
        return fixed_pack(_lanes(value))
    return node("parameter", detail=value, within=value.range) if value.fixed else value


def fixed_pack(lanes: Sequence[Expression]) -> Expression:
    if len(set(lanes)) == 1:
        return lanes[0]
    within = reduce(Range.__or__, (lane.range for lane in lanes))
    return node("constants", detail=tuple(lanes), packed=True, within=within)


def _lanes(fixed: Expression) -> Sequence[Expression]:
    if fixed.operation == "constants":
        return tuple(fixed.detail)
    columns = (_lanes(each) if each.packed else repeat(each) for each in fixed.operands)
    return [apply(fixed.operation, *operands) for operands in zip(*columns, strict=False)]


TRUE, FALSE = node("true", truth=True), node("false", truth=True)
ZERO, ONE, NAN = constant(0), constant(1), constant(math.nan)
# The operands of a template, which `substitute` fills in.
A, B, C, D = (node("operand", detail=position) for position in range(4))


def apply(operation: str, *values: Expression | float) -> Expression:
    """The simplest form of an operation. One that is not known here is a function of edgethermo_math.h."""
    operands = tuple(value if isinstance(value, Expression) else constant(value) for value in values)
    if operation == "select":
        return _select(*operands)
    rewrite = _logic if operation in LOGIC else _test if operation in TESTS else _arithmetic
    if (simpler := rewrite(operation, operands[0], operands[-1])) is not None:
        return simpler
    packed = any(each.packed for each in operands)
    if rewrite is not _arithmetic:
        return node(operation, operands, truth=True, packed=packed)
    within = ranges.result(operation, [each.range for each in operands])
    if operation == "multiply" and operands[0] is operands[1]:
        within = within._replace(low=max(within.low, 0))
    return NAN if within.only_nan else _folded(node(operation, operands, packed=packed, within=within))


def select(condition: Expression, then: Expression | float, otherwise: Expression | float) -> Expression:
    return apply("select", condition, then, otherwise)


def number(condition: Expression) -> Expression:
    return _select(condition, ONE, ZERO)


def truth(value: Expression) -> Expression:
    return ~apply("equal", value, ZERO)


def condition_of(value: Expression) -> Expression | None:
    """The truth value that a number stands for, if it is seen to be 0 or 1."""
    arms = value.operands[1:] if value.operation == "select" else (value,)
    return truth(value) if all(arm is ZERO or arm is ONE for arm in arms) else None


def substitute(template: Expression, operands: Sequence[Expression]) -> Expression:
    if template.operation == "operand":
        return operands[int(template.detail)]
    if not template.operands:
        return template
    return apply(template.operation, *(substitute(each, operands) for each in template.operands))


def walk(roots: Iterable[Expression], seen: set[Expression]) -> Iterator[Expression]:
    """Everything in the roots that is not yet `seen`, which it joins."""
    pending = list(roots)
    while pending:
        if (each := pending.pop()) not in seen:
            seen.add(each)
            pending += each.operands
            yield each


def _logic(operation: str, a: Expression, b: Expression) -> Expression | None:
    if operation == "not":
        return FALSE if a is TRUE else TRUE if a is FALSE else a.operands[0] if a.operation == "not" else None
    deciding, neutral = (FALSE, TRUE) if operation == "and" else (TRUE, FALSE)
    for one, other in ((a, b), (b, a)):
        if one is deciding or (one.operation == "not" and one.operands[0] is other):
            return deciding
        if one is neutral or one is other or (other.operation == operation and one in other.operands):
            return other
    if (
        operation == "or"
        and (first := _choices(a))
        and (second := _choices(b))
        and a.operands[0] is b.operands[0]
    ):
        return node("one_of", a.operands[:1], tuple(dict.fromkeys([*first, *second])), truth=True)
    return None


def _choices(test: Expression) -> tuple[Expression, ...]:
    """The fixed values that a test looks for."""
    if test.operation == "equal" and test.loop is None and not test.packed:
        return test.operands[1:] if test.operands[1].fixed else ()
    return test.detail if test.operation == "one_of" else ()


def _test(operation: str, a: Expression, b: Expression) -> Expression | None:
    if (answer := ranges.outcome(operation, a.range, b.range)) is not None:
        return TRUE if answer else FALSE
    if operation == "is_nan" and a.operation in ("abs", "negate", "floor", "at_least", "at_most"):
        return apply("is_nan", a.operands[0])
    for choice in (a, b):
        if choice.operation == "select":
            condition, answers = choice.operands[0], []
            for holds, arm in zip((True, False), choice.operands[1:], strict=True):
                within = _assuming(condition, holds, arm, arm.range)
                answers.append(
                    ranges.outcome(operation, *(within if x is choice else x.range for x in (a, b)))
                )
            if None not in answers:
                return _choose(condition, *(TRUE if answer else FALSE for answer in answers))
    return None


def _arithmetic(operation: str, a: Expression, b: Expression) -> Expression | None:
    if operation in ("max", "min", "at_least", "at_most"):
        return _bound(operation, a, b)
    if operation == "abs" and a.operation == "abs":
        return a
    if operation in ("abs", "negate") and a.value is not None:
        return constant(abs(a.value) if operation == "abs" else -a.value)
    if operation not in ARITHMETIC:
        return None
    if a.value is not None and b.value is not None:
        with np.errstate(all="ignore"):
            return constant(float(getattr(np, operation)(np.float32(a.value), np.float32(b.value))))
    if operation == "add" and (first := _counted(a)) and (second := _counted(b)):
        within = ranges.result(operation, [a.range, b.range])
        if within.high <= MAX_COUNT:
            return node("number", (node("count", (first, second)),), within=within)
    for one, other in ((b, a), (a, b)) if operation in ("add", "multiply") else ((b, a),):
        neutral = ONE if operation in ("multiply", "divide") else ZERO
        # -0 + 0 is 0.
        if one is neutral and (operation != "add" or not other.range.has_zero):
            return other
        if one.value is not None and _is_choice_of_constants(other):
            condition, *arms = other.operands
            return _select(condition, *(apply(operation, arm, one) for arm in arms))
    return None


def _counted(value: Expression) -> Expression | None:
    """The count or the truth value that a scalar was made from."""
    if value.packed or not value.operands:
        return None
    return value.operands[0] if value.operation == "number" else condition_of(value)


def _is_choice_of_constants(value: Expression) -> bool:
    return value.operation == "select" and all(arm.operation == "constant" for arm in value.operands[1:])


def _bound(operation: str, a: Expression, b: Expression) -> Expression | None:
    """`at_least` and `at_most` are `max` and `min` for a second operand that is never NaN."""
    rises = operation in ("max", "at_least")
    for one, other in ((a, b), (b, a)):
        beyond = one.range.low >= other.range.high if rises else one.range.high <= other.range.low
        if one is other or (beyond and not other.range.nan):
            return one
    if (first := condition_of(a)) and (second := condition_of(b)):
        return number(first | second if rises else first & second)
    for one, other in ((a, b), (b, a)):
        if _is_choice_of_constants(one) and not (a.range.nan or b.range.nan):
            then, otherwise = (_bound(operation, arm, other) for arm in one.operands[1:])
            if then and otherwise:
                return _select(one.operands[0], then, otherwise)
    if operation == "min" and b.fixed and a.operation == "at_least" and a.operands[0].fixed and a.range.nan:
        # A number is clipped between parameters. The upper one can stand for a NaN in either.
        low, value = a.operands
        lost = apply("is_nan", low)
        return apply("min", apply("max", value, select(lost, 0, low)), select(lost, low, b))
    if operation in ("max", "min") and not (a.range.nan and b.range.nan):
        return apply("at_least" if rises else "at_most", *((b, a) if b.range.nan else (a, b)))
    return None


def _select(condition: Expression, then: Expression, otherwise: Expression) -> Expression:
    if condition.operation == "not":
        return _select(condition.operands[0], otherwise, then)
    if then.operation == "select" and then.operands[0] is condition:
        then = then.operands[1]
    if otherwise.operation == "select" and otherwise.operands[0] is condition:
        otherwise = otherwise.operands[2]
    if then.operation == "select" and then.operands[0] in condition.operands and condition.operation == "and":
        then = then.operands[1]
    if condition is TRUE or condition is FALSE or then is otherwise:
        return otherwise if condition is FALSE else then
    nested = then.operands or otherwise.operands
    if nested and (first := condition_of(then)) and (second := condition_of(otherwise)):
        return number(_choose(condition, first, second))
    within = _assuming(condition, True, then, then.range)
    within |= _assuming(condition, False, otherwise, otherwise.range)
    operands = (condition, then, otherwise)
    return _folded(node("select", operands, packed=any(each.packed for each in operands), within=within))


def _choose(condition: Expression, then: Expression, otherwise: Expression) -> Expression:
    """`select` among truth values."""
    if then is TRUE:
        return condition | otherwise
    return ~condition | then if otherwise is TRUE else (condition & then) | (~condition & otherwise)


def _assuming(condition: Expression, holds: bool, value: Expression, within: Range, depth: int = 0) -> Range:
    """A value's range, narrowed by knowing whether a condition holds."""
    operation, operands = condition.operation, condition.operands
    if operation in ("not", "and" if holds else "or") and depth < MAX_DEPTH:
        for part in operands:
            within = _assuming(part, holds != (operation == "not"), value, within, depth + 1)
    elif operation in ("and", "or") and depth < MAX_DEPTH:
        first, second = (_assuming(part, holds, value, within, depth + 1) for part in operands)
        return first | second
    elif operation == "is_nan" and operands[0] is value:
        return ONLY_NAN if holds else within._replace(nan=False)
    elif operation in ("less", "less_equal") and holds:
        below, above = operands
        if below is value:
            return Range(within.low, min(within.high, above.range.high), False)
        if above is value:
            return Range(max(within.low, below.range.low), within.high, False)
        if below.operation == "abs" and below.operands[0] is value:
            return Range(max(within.low, -above.range.high), min(within.high, above.range.high), False)
        if _passes_nan(value, below) or _passes_nan(value, above):
            return within._replace(nan=False)
    return within


def _passes_nan(source: Expression, result: Expression, depth: int = 0) -> bool:
    """Whether the result is seen to be NaN whenever the source is."""
    if depth == MAX_DEPTH or not (result.operation in ARITHMETIC or result.operation == "abs"):
        return source is result
    return source is result or any(_passes_nan(source, each, depth + 1) for each in result.operands)
