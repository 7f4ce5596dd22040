"""Whether a back end's outputs agree with the reference's."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from edgethermo_runtime.interface import Output


class Tolerance(NamedTuple):
    """A value may be off by `absolute` in its own unit, or by `relative` of its size if that is more."""

    absolute: float = 1e-3
    relative: float = 2e-6


class Parity(NamedTuple):
    """The outcome of a comparison, with the cell that used the largest share of its tolerance."""

    rows: int
    mismatches: int
    largest_error: float
    """Over the values that are numbers on both sides."""
    row: int
    """Counted from 0."""
    output: str
    expected: float
    actual: float

    @property
    def passed(self) -> bool:
        return self.mismatches == 0

    def __str__(self) -> str:
        if self.passed:
            return f"{self.rows} rows agree with the reference; the largest error is {self.largest_error:.2g}"
        return (
            f"{self.mismatches} outputs differ from the reference; the worst is {self.output!r} at row "
            f"{self.row + 1} of {self.rows}, which is {self.actual:.9g} and should be {self.expected:.9g}"
        )


def compare(
    outputs: Sequence[Output],
    expected: Sequence[float],
    actual: Sequence[float],
    tolerance: Tolerance = Tolerance(),  # noqa: B008
) -> Parity:
    """Compares two flat sequences of output rows. NaN must match NaN, and alarms and status match exactly."""
    width = len(outputs)
    if not expected or len(expected) != len(actual) or len(expected) % width:
        raise ValueError(f"cannot compare {len(actual)} values with {len(expected)}, in rows of {width}")
    mismatches, largest, worst_share, worst = 0, 0.0, 0.0, 0
    for cell, (wanted, got) in enumerate(zip(expected, actual, strict=True)):
        if wanted == got or (math.isnan(wanted) and math.isnan(got)):
            continue
        error, share = abs(got - wanted), math.inf
        if outputs[cell % width].kind == "value" and math.isfinite(error):
            largest = max(largest, error)
            allowed = max(tolerance.absolute, tolerance.relative * abs(wanted))
            share = error / allowed if allowed else math.inf
        mismatches += share > 1
        if share > worst_share:
            worst_share, worst = share, cell
    row, column = divmod(worst, width)
    rows = len(expected) // width
    return Parity(rows, mismatches, largest, row, outputs[column].name, expected[worst], actual[worst])
