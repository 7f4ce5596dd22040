"""Outputs as CSV text. Both `run` commands write through here, so they agree to the character."""

import json
import math
from array import array
from collections.abc import Iterable, Sequence
from itertools import compress
from operator import ne

from edgethermo_runtime.bundle.manifest import FLOAT32_MAX
from edgethermo_runtime.interface import STATUSES, Interface, Output
from edgethermo_runtime.stepping.clock import Clock


def words_of(output: Output) -> dict[float, str]:
    """The text for each value of a status or a label. Other outputs have none."""
    return dict(enumerate(STATUSES if output.kind == "status" else output.labels))


def as_float32(reading: float) -> float:
    """A reading that float32 cannot hold is no measurement, so it counts as missing."""
    return reading if abs(reading) <= FLOAT32_MAX else math.nan


class RowFormat:
    """`time` unless rows are operating points, then the outputs. Lines end in a line feed."""

    def __init__(self, interface: Interface) -> None:
        self._outputs = interface.outputs
        self._clock = Clock(interface.timing) if interface.timing else None

    def header(self) -> str:
        names = ["time"] * bool(self._clock) + [output.name for output in self._outputs]
        return ",".join(map(text_cell, names)) + "\n"

    def rows(self, times: Iterable[float], outputs: Sequence[float]) -> str:
        """The lines for a flat sequence of output rows. Blocks of some thousand rows are quickest."""
        width = len(self._outputs)
        columns = [list(map(self._clock.stamp, times))] if self._clock else []
        for index, output in enumerate(self._outputs):
            values = outputs[index::width]
            words = {code: text_cell(word) for code, word in words_of(output).items()}
            columns.append([words.get(value, "") for value in values] if words else number_cells(values))
        return "".join([",".join(cells) + "\n" for cells in zip(*columns, strict=True)])

    def objects(self, times: Iterable[float], outputs: Sequence[float]) -> list[str]:
        """The same rows as JSON, with null for what is missing."""
        columns = {"time": [f'"{self._clock.stamp(time)}"' for time in times]} if self._clock else {}
        for index, output in enumerate(self._outputs):
            values = outputs[index :: len(self._outputs)]
            if words := words_of(output):
                columns[output.name] = [json.dumps(words.get(value)) for value in values]
            else:
                columns[output.name] = [cell or "null" for cell in number_cells([*map(as_float32, values)])]
        pairs = [[f"{json.dumps(name)}: {cell}" for cell in cells] for name, cells in columns.items()]
        return ["{" + ", ".join(row) + "}" for row in zip(*pairs, strict=True)]


def number_cells(values: Sequence[float]) -> list[str]:
    """Short text that reads back as the same float32, and nothing for NaN.

    Seven digits without trailing zeros, or eight or nine where the value needs them.
    """
    cells = [""] * len(values)
    places = [place for place, value in enumerate(values) if value == value]
    for form in ("%.7g ", "%.8g ", "%.9g "):
        wanted = tuple(map(values.__getitem__, places))
        texts = (form * len(wanted) % wanted).split()
        for place, text in zip(places, texts, strict=True):
            cells[place] = text
        places = list(compress(places, map(ne, array("f", map(float, texts)), wanted)))
    return cells


def text_cell(text: str) -> str:
    """Quotes a name or a label for CSV, and keeps a spreadsheet from taking it for a formula."""
    if text.startswith(("=", "+", "-", "@", "\t", "\r")):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if any(mark in text for mark in ',"\r\n') else text
