"""What is known of a float32 before the step runs: its bounds, and whether it may be NaN."""

import ctypes
import operator
from collections.abc import Callable, Sequence
from math import inf, isnan
from typing import NamedTuple


class Range(NamedTuple):
    low: float
    high: float
    nan: bool

    @staticmethod
    def of(*values: float) -> "Range":
        numbers = [value for value in values if not isnan(value)]
        return Range(min(numbers, default=inf), max(numbers, default=-inf), len(numbers) < len(values))

    def __or__(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high), self.nan or other.nan)

    @property
    def only_nan(self) -> bool:
        return self.low > self.high

    @property
    def has_zero(self) -> bool:
        return self.low <= 0 <= self.high


ANYTHING, ONLY_NAN = Range(-inf, inf, True), Range(inf, -inf, True)
ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}


def as_float32(value: float) -> float:
    return ctypes.c_float(value).value


def result(operation: str, operands: Sequence[Range]) -> Range:
    """The range of an operation's result. Rounding keeps order, so the extremes are at the corners."""
    a, b = operands[0], operands[-1]
    nan = a.nan or b.nan
    if operation in ARITHMETIC:
        if a.only_nan or b.only_nan:
            return ONLY_NAN
        if operation == "divide" and b.has_zero:
            return ANYTHING
        corners = Range.of(*(as_float32(ARITHMETIC[operation](x, y)) for x in a[:2] for y in b[:2]))
        if operation == "multiply":
            nan |= any(x.has_zero and inf in (-y.low, y.high) for x, y in ((a, b), (b, a)))
        return ANYTHING if corners.nan else Range(corners.low, corners.high, nan)
    match operation:
        case "negate":
            return Range(-a.high, -a.low, nan)
        case "abs":
            return Range(max(a.low, -a.high, 0), max(-a.low, a.high), nan)
        case "max" | "at_least":
            return Range(max(a.low, b.low), max(a.high, b.high), nan)
        case "min" | "at_most":
            return Range(min(a.low, b.low), min(a.high, b.high), nan)
        case "floor":
            return Range(0 if a.low >= 0 else -inf, a.high, nan)
        case "sqrt":
            return Range(0, inf, nan or a.low < 0)
        case "exp":
            return Range(0, inf, nan)
    return ANYTHING


def outcome(test: str, a: Range, b: Range) -> bool | None:
    """The answer of a test, if it is the same for all values in the ranges."""
    known = not (a.nan or b.nan)
    if test == "is_nan":
        return False if known else True if a.only_nan else None
    if a.only_nan or b.only_nan or a.low > b.high:
        return False
    if test == "less":
        return False if a.low >= b.high else True if known and a.high < b.low else None
    if test == "less_equal":
        return True if known and a.high <= b.low else None
    return False if a.high < b.low else True if known and a.low == a.high == b.low == b.high else None
