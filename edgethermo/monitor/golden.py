"""Chooses the rows that prove, on every target, that an artefact computes what the reference does."""

import math

import numpy as np

from edgethermo.data.history import History
from edgethermo_export.build.replay import replay
from edgethermo_export.program import Floats, Program
from edgethermo_export.program.model import GoldenTrace
from edgethermo_runtime.interface import Interface

# The trace sits in a microcontroller's flash, beside the model.
MAX_ROWS, MAX_BYTES = 2000, 140_000
# The troubles take this many beats, each about as long as a default delay or hold.
BEATS = 24
TIE, OFFSETS = 0.003, (0, 0.013, 0.047, 0.11, 0.29)


def golden_trace(program: Program, history: History) -> GoldenTrace:
    """Real rows, enough to warm the program up if they fit, and then gaps, a sentinel and an overheating."""
    interface = program.interface
    beat = min(max(math.ceil(3600 / history.period_s), 3), 60)
    fitting = MAX_BYTES // (4 * (1 + len(interface.channels) + len(interface.outputs)))
    rows = max(min(interface.memory + 200 + BEATS * beat, MAX_ROWS, fitting, len(history)), 1)
    inputs = history.inputs(interface.channels)
    # The latest of the stretches with the most readings.
    counts = np.concatenate([[0], np.isfinite(inputs).sum(axis=1).cumsum()])
    start = len(inputs) - rows - int((counts[rows:] - counts[:-rows])[::-1].argmax())
    troubled = inputs[start : start + rows]
    _add_troubles(troubled, interface, min(beat, rows // (BEATS + 6)))
    # Readings in whole degrees often sit exactly on a level, and a small offset takes them off it.
    for offset in OFFSETS:
        trace = np.column_stack([troubled[:, 0], troubled[:, 1:] + offset])
        if not _has_tie(program, trace):
            break
    return GoldenTrace.record(program, trace)


def _add_troubles(trace: Floats, interface: Interface, beat: int) -> None:
    if not beat:
        return
    tail = trace[-BEATS * beat :, 1:]
    names = [output.name for output in interface.outputs]
    levels = {setting.name: setting.default for setting in interface.settings}
    residual = max((value for name, value in levels.items() if name.startswith("residual_level")), default=0)
    for index, channel in enumerate(interface.channels):
        if any(name.startswith((f"{channel.name}+", f"{channel.name}_estimate")) for name in names):
            hot = tail[4 * beat : 7 * beat, index]
            shortfall = np.fmax.reduce(levels.get("limit", math.nan) - hot)
            hot += np.fmax(2 * residual, np.minimum(shortfall, 100)) + 5
            tail[2 * beat, index] = -3276.8
    tail[0, 0] = math.nan
    tail[16 * beat : 18 * beat + 1] = math.nan


def _has_tie(program: Program, trace: Floats) -> bool:
    """A tie is an alarm that would differ if the levels were a rounding error higher or lower."""
    interface = program.interface
    is_level = [s.name == "limit" or s.name.startswith("residual_level") for s in interface.settings]
    nudge = TIE * np.array(is_level, np.float32)
    if not nudge.any():
        return False
    # alarm_limit compares a reading as it came, which no back end rounds.
    rounded = [output.name in ("alarm_forecast", "alarm_residual") for output in interface.outputs]
    higher, lower = (
        replay(program, trace, program.default_settings() + by)[:, rounded] for by in (nudge, -nudge)
    )
    return not np.array_equal(higher, lower)
