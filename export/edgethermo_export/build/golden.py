"""Makes up the rows that prove, on every target, that an artefact computes what the reference does.

A bundle goes to contractors and field boxes, so the rows resemble a history and hold none of its readings.
"""

import math
from collections.abc import Callable

import numpy as np

from edgethermo_export.build.replay import replay
from edgethermo_export.program import Floats, Program
from edgethermo_export.program.model import GoldenTrace
from edgethermo_runtime.interface import FAR, Interface

# The trace runs at each install, and under an emulator at each export.
MAX_ROWS, MAX_BYTES = 2000, 140_000
# The troubles take this many beats, each about as long as a default delay or hold.
BEATS = 30
# An alarm that would differ if a level moved this little could differ between targets, so another is drawn.
TIE, DRAWS = 0.003, 8
POINTS = 400
WEEK_S = 7 * 86400


def golden_trace(program: Program, examples: Floats, probes: Floats | None = None) -> GoldenTrace:
    return GoldenTrace.record(program, golden_inputs(program, examples, probes))


def golden_inputs(program: Program, examples: Floats, probes: Floats | None = None) -> Floats:
    """Rows like the `examples`, then every kind of trouble, then any `probes`, which go in as they are.

    Both are `[rows, channels]`, and either may be empty.
    """
    interface = program.interface
    period_s = interface.timing.period_s if interface.timing else 0
    for seed in range(DRAWS):
        parts = [] if probes is None else [probes]
        if len(examples):
            made_up = _stream if interface.timing else _points
            parts.insert(0, made_up(interface, examples, np.random.default_rng(seed)))
        samples = np.vstack(parts)
        inputs = np.column_stack([np.arange(len(samples)) * period_s % WEEK_S, samples]).astype(np.float32)
        if not has_tie(program, inputs):
            break
    return inputs


def _stream(interface: Interface, examples: Floats, random: np.random.Generator) -> Floats:
    """Enough rows to warm the program up, if they fit."""
    assert interface.timing
    beat = min(max(math.ceil(3600 / interface.timing.period_s), 3), 60)
    fitting = MAX_BYTES // (4 * (1 + len(interface.channels) + len(interface.outputs)))
    rows = max(min(max(interface.memory, 200) + BEATS * beat, MAX_ROWS, fitting), 1)
    samples = _spread_like(examples, _shuffled_waves(examples, rows, random), random)
    if beat := min(beat, rows // (BEATS + 6)):
        _add_troubles(samples[-BEATS * beat :], interface, beat)
    return samples


def _points(interface: Interface, examples: Floats, random: np.random.Generator) -> Floats:
    """Points in the examples' range and somewhat beyond, and a missing reading in each input."""
    low, high = np.nanmin(examples, axis=0), np.nanmax(examples, axis=0)
    count = len(interface.channels)
    shares = [random.uniform(-0.1, 1.1, (POINTS, count)), np.where(np.eye(count + 1, count), np.nan, 0.5)]
    shares[1][-1] = np.nan
    return np.asarray(low + (high - low) * np.vstack(shares), np.float32)


def _shuffled_waves(examples: Floats, rows: int, random: np.random.Generator) -> Floats:
    """Series that move as fast as the examples, and together as they do, but at other times.

    Each frequency of the fullest stretch gets a random phase, the same in every channel.
    """
    length = min(rows, len(examples))
    counts = np.concatenate([[0], (np.abs(examples) < FAR).sum(axis=1).cumsum()])
    stretch = examples[int((counts[length:] - counts[:-length]).argmax()) :][:length]
    ticks, ranks = np.arange(length), np.zeros((rows, examples.shape[1]))
    for index, readings in enumerate(stretch.T):
        if (known := np.abs(readings) < FAR).any():
            # Ranks, so that a wild reading does not drown the rest.
            own = np.searchsorted(np.sort(readings[known]), readings[known]) / known.sum()
            ranks[:, index] = np.resize(np.interp(ticks, ticks[known], own), rows)
    spectrum = np.fft.rfft(ranks, axis=0)
    turns = np.exp(2j * np.pi * random.random((len(spectrum), 1)))
    return np.asarray(np.fft.irfft(spectrum * turns, rows, axis=0), np.float32)


def _spread_like(examples: Floats, waves: Floats, random: np.random.Generator) -> Floats:
    """The waves, stretched over each channel's whole range, with a little noise."""
    shares = np.linspace(0.001, 0.999, 17)
    samples = np.zeros_like(waves)
    for index, readings in enumerate(examples.T):
        if len(known := readings[np.abs(readings) < FAR]):
            levels = np.quantile(known, shares)
            ranks = waves[:, index].argsort().argsort() / len(waves)
            noise = random.normal(0, (levels[-2] - levels[1]) / 500, len(waves))
            samples[:, index] = np.interp(ranks, shares, levels) + noise
    return samples


def _add_troubles(tail: Floats, interface: Interface, beat: int) -> None:
    """A missing reading, a code, an overheating, an overload, a reading far too low, and a long gap."""
    hottest = max((setting.default for setting in interface.settings if setting.unit != "s"), default=0)
    for channel, samples in zip(interface.channels, tail.T, strict=True):
        if channel.role == "predicted":
            samples[2 * beat] = -3276.8
            samples[4 * beat : 7 * beat] += np.clip(hottest - samples[4 * beat], 25, 100) + 5
            samples[24 * beat : 28 * beat] -= 25
        elif channel.role == "load":
            samples[5 * beat : 8 * beat] = 1.3 * np.abs(samples).max()
    tail[0, 0] = math.nan
    tail[16 * beat : 18 * beat + 1] = math.nan


def has_tie(
    program: Program, inputs: Floats, replay: Callable[[Program, Floats, Floats], Floats] = replay
) -> bool:
    """Whether an alarm or the status comes so near to a level that targets could differ."""
    interface = program.interface
    nudge = np.array([0 if setting.unit == "s" else TIE for setting in interface.settings], np.float32)
    if not nudge.any():
        return False
    discrete = [output.kind != "value" for output in interface.outputs]
    higher, lower = (replay(program, inputs, program.default_settings() + by) for by in (nudge, -nudge))
    return not np.array_equal(higher[:, discrete], lower[:, discrete], equal_nan=True)
