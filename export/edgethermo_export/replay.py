"""Runs a program over a whole history, for training and scoring."""

from edgethermo_export.program import Floats, Program
from edgethermo_export.reference import Reference


def replay(program: Program, inputs: Floats, settings: Floats | None = None) -> Floats:
    """From a fresh state, steps through `[ticks, 1 + channels]`, and returns `[ticks, outputs]`."""
    return Reference(program, settings).replay(inputs)
