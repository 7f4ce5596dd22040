"""The runtime's CSV text, a whole column at a time. It agrees with `RowFormat` to the character."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgethermo_export.program import Floats
from edgethermo_runtime.interface import Output
from edgethermo_runtime.stepping.rows import number_cells, text_cell, words_of

# Between these, a number has no exponent, and scaling it to nine digits is exact in a double.
_DECADES = np.array([float(f"1e{power}") for power in range(-4, 7)])
_SCALES = np.array([float(10**power) for power in range(13)])


def lines(leading: list[list[str]], outputs: tuple[Output, ...], values: Floats) -> str:
    """`leading` are columns of cells that come before the `[rows, outputs]` of `values`."""
    columns = [pa.array(cells, pa.string()) for cells in leading]
    for output, own in zip(outputs, values.T, strict=True):
        if words := words_of(output):
            places = pc.index_in(pa.array(own), pa.array(words, pa.float32()))
            columns.append(pa.array(map(text_cell, words.values())).take(places).fill_null(""))
        else:
            columns.append(_numbers(own))
    return "\n".join([*pc.binary_join_element_wise(*columns, ",").to_pylist(), ""])


def _numbers(values: Floats) -> pa.Array:
    """Arrow prints a double in its fewest digits, so each value becomes the double of its decimal."""
    decimals = values.astype(float)
    decade = np.searchsorted(_DECADES, np.abs(decimals), "right") - 1
    plain = (decade >= 0) & (decade < len(_DECADES) - 1)
    places = np.flatnonzero(plain)
    for digits in (7, 8, 9):
        scale = _SCALES[digits + 3 - decade[places]]
        decimals[places] = np.rint(values[places] * scale) / scale
        places = places[decimals[places].astype(np.float32) != values[places]]
    others = ~plain & (values != 0)
    rest = pa.array(number_cells(values[others].tolist()), pa.string())
    return pc.replace_with_mask(pa.array(decimals).cast(pa.string()), pa.array(others), rest)
