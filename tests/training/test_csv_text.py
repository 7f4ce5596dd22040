import numpy as np

from edgethermo.running.csv_text import lines
from edgethermo_runtime.interface import Interface, Output
from edgethermo_runtime.stepping.rows import RowFormat


def test_columns_at_once_give_the_text_of_the_runtime():
    random = np.random.default_rng(0)
    round_ones = np.array(
        [digit * 10.0**power for digit in (1, 5, 9.9999995) for power in range(-8, 12)], "f4"
    )
    values = np.concatenate(
        [
            random.integers(0, 0x7F800000, 10_000, np.uint32).view("f4"),
            random.choice([-1, 1], 40_000) * 10 ** random.uniform(-5, 8, 40_000),
            # Those that end in a 5 just beyond their last digit.
            random.integers(0, 2**24, 10_000) / 2 ** random.integers(1, 16, 10_000),
            *(np.nextafter(round_ones, np.float32(towards)) for towards in (0, np.inf)),
            round_ones,
            [0, -0.0, np.nan, np.inf, -np.inf],
        ],
        dtype="f4",
    )
    outputs = Output("y"), Output("cause", "label", labels=("", "=a, b")), Output("status", "status")
    codes = np.resize(np.array([0, 1, 4, 0.5, np.nan], "f4"), len(values))
    rows = np.column_stack([values, codes, codes])
    expected = RowFormat(Interface((), outputs, (), None, 0)).rows([], rows.ravel().tolist())
    assert lines([], outputs, rows).split("\n") == expected.split("\n")
