"""Chooses the rows that prove, on every target, that an artefact computes what the reference does."""

import math

import numpy as np

from edgethermo.history import History
from edgethermo.monitor.screening import period_of
from edgethermo_export.model import GoldenTrace
from edgethermo_export.program import Floats, Program
from edgethermo_export.replay import replay
from edgethermo_runtime.interface import Interface

# The trace sits in a microcontroller's flash, beside the model.
MAX_ROWS, MAX_BYTES = 2000, 140_000
# The troubles take this many beats, each about as long as a default delay or hold.
BEATS = 24
TIE, ATTEMPTS = 0.003, 5


def golden_trace(program: Program, history: History) -> GoldenTrace:
    """Real rows, enough to warm the program up if they fit, and then gaps, a sentinel and an overheating."""
    interface = program.interface
    beat = min(max(math.ceil(3600 / period_of(history)), 3), 60)
    fitting = MAX_BYTES // (4 * (1 + len(interface.channels) + len(interface.outputs)))
    rows = max(min(interface.memory + 200 + BEATS * beat, MAX_ROWS, fitting, len(history)), 1)
    inputs = history.inputs(interface.channels)
    # The latest of the stretches with the most readings.
    counts = np.concatenate([[0], np.isfinite(inputs).sum(axis=1).cumsum()])
    start = len(inputs) - rows - int((counts[rows:] - counts[:-rows])[::-1].argmax())
    longest = inputs[:0]
    for attempt in range(ATTEMPTS):
        trace = inputs[max(start - attempt, 0) :][:rows].copy()
        _add_troubles(trace, interface, min(beat, rows // (BEATS + 6)), extra_heat=5 + attempt / 7)
        longest = max(longest, trace[: _rows_before_a_tie(program, trace)], key=len)
        if len(longest) == rows:
            break
    return GoldenTrace.record(program, longest)


def _add_troubles(trace: Floats, interface: Interface, beat: int, extra_heat: float) -> None:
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
            hot += np.fmax(2 * residual, np.minimum(shortfall, 100)) + extra_heat
            tail[2 * beat, index] = -3276.8
    tail[0, 0] = math.nan
    tail[16 * beat : 18 * beat + 1] = math.nan


def _rows_before_a_tie(program: Program, trace: Floats) -> int:
    """A tie is an alarm that would differ if the levels were a rounding error higher or lower."""
    interface = program.interface
    is_level = [s.name == "limit" or s.name.startswith("residual_level") for s in interface.settings]
    nudge = TIE * np.array(is_level, np.float32)
    if not nudge.any():
        return len(trace)
    # alarm_limit compares a reading as it came, which no back end rounds.
    rounded = [output.name in ("alarm_forecast", "alarm_residual") for output in interface.outputs]
    higher, lower = (
        replay(program, trace, program.default_settings() + by)[:, rounded] for by in (nudge, -nudge)
    )
    ties = np.flatnonzero((higher != lower).any(axis=1))
    return int(ties[0]) if len(ties) else len(trace)
