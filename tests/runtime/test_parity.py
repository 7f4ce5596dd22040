from math import inf, nan

import pytest

from edgethermo_runtime.bundle.parity import Tolerance, compare
from edgethermo_runtime.interface import Output

OUTPUTS = [Output("oil"), Output("alarm_hot", "alarm")]


@pytest.mark.parametrize(
    ("expected", "actual", "passes"),
    [
        (50, 50.0009, True),
        (50, 50.0011, False),
        (3000, 3000.005, True),
        (3000, 3000.007, False),
        (nan, nan, True),
        (nan, 0, False),
        (0, nan, False),
        (inf, inf, True),
        (inf, 1e38, False),
    ],
)
def test_values_agree_within_the_larger_tolerance(expected, actual, passes):
    assert compare(OUTPUTS, [expected, 0], [actual, 0]).passed == passes


def test_an_alarm_must_match_exactly_under_any_tolerance():
    assert not compare(OUTPUTS, [50, 1], [50, 0], Tolerance(absolute=5)).passed


def test_the_worst_row_and_output_are_named():
    parity = compare(OUTPUTS, [1, 0, 2, 0, 3, 0], [1.01, 0, 2.5, 0, 3, 0])
    assert (parity.mismatches, parity.largest_error) == (2, 0.5)
    assert "'oil' at row 2 of 3, which is 2.5 and should be 2" in str(parity)


@pytest.mark.parametrize(("expected", "actual"), [([], []), ([1, 0, 2, 0], [1, 0])])
def test_missing_rows_never_pass(expected, actual):
    with pytest.raises(ValueError, match="cannot compare"):
        compare(OUTPUTS, expected, actual)
