"""Chooses the rows that prove, on every target, that an artefact computes what the reference does."""

from edgethermo.history import History
from edgethermo_export.model import GoldenTrace
from edgethermo_export.program import Program

MAX_ROWS, MAX_BYTES = 2000, 150_000


def golden_trace(program: Program, history: History) -> GoldenTrace:
    """The last rows of the history, with gaps cut in."""
    interface = program.interface
    fitting = MAX_BYTES // (4 * (1 + len(interface.channels) + len(interface.outputs)))
    rows = min(interface.memory + 300, MAX_ROWS, fitting)
    inputs = history[-rows:].inputs(interface.channels)
    inputs[-60:-58, 1:] = inputs[-30:-20, 1:] = float("nan")
    return GoldenTrace.record(program, inputs)
