"""The self-test as C: a short one for a board, and one with the whole golden trace where there is room."""

import numpy as np

from edgethermo_export.build import toolchain
from edgethermo_export.build.golden import DRAWS, WEEK_S, has_tie
from edgethermo_export.build.packed_trace import PackedTrace
from edgethermo_export.build.replay import replay_anywhere
from edgethermo_export.program import Floats, Program
from edgethermo_runtime.interface import FAR

# The tables of a board's self-test. With its code and the start-up of an image, that stays under 4 KiB.
TABLE_BYTES = 1408
# Beyond these, channels share a range and outputs share a sum.
MAX_RANGES, MAX_SUMS = 112, 32
# The troubles take 48 ticks. A program's windows are full after its `memory`.
MIN_TICKS, WARM_TICKS = 64, 160
HUGE, FOR_NAN, FOR_HUGE = 2.0**100, -77.75, 999.0

_STORED_SAMPLES = """\
static const uint32_t samples[][MODEL_INPUTS] = {};

static void make_sample(uint32_t tick, float *inputs) {{
    for (size_t i = 0; i < MODEL_INPUTS; i++) inputs[i] = from_bits(samples[tick][i]);
}}
"""


def short_selftest(program: Program, golden: PackedTrace) -> str:
    """A C file whose samples are made on the board, within the ranges of the golden trace's made-up ones."""
    interface = program.interface
    rows = np.frombuffer(golden.inputs, "<f4").reshape(-1, 1 + len(interface.channels))
    ranges = np.array([_range(own) for own in rows.T[1 : 1 + MAX_RANGES]] or [(0, 0)], np.float32)
    width = min(len(interface.outputs), MAX_SUMS)
    wanted = max(min(interface.memory + WARM_TICKS, len(rows)), MIN_TICKS)
    stretch = -(-wanted // ((TABLE_BYTES - ranges.nbytes) // (4 * width)))
    ticks = -(-wanted // stretch) * stretch
    period_s = round(interface.timing.period_s) % WEEK_S if interface.timing else 0
    for seed in range(0, 1000 * DRAWS, 1000):
        inputs = _waves(ranges, len(interface.channels), ticks, period_s, seed)
        if not has_tie(program, inputs, replay_anywhere):
            break
    samples = f"""\
#define ET_TEST_SEED {seed}u
#define ET_TEST_PERIOD_S {period_s}u
#define ET_TEST_RANGES {len(ranges)}u

/* Each channel's lowest sample, and the rise for each of about 65,536 levels. */
static const uint32_t ranges[ET_TEST_RANGES][2] = {_bits(ranges)};

{toolchain.sources("selftest_waves.h")["selftest_waves.h"]}"""
    return _source(golden, _sums(replay_anywhere(program, inputs), stretch, width), stretch, samples)


def full_selftest(golden: PackedTrace) -> str:
    """A C file that holds the golden trace, and checks each of its outputs."""
    inputs, outputs = (
        np.frombuffer(part, "<f4").reshape(len(golden.rows), -1) for part in (golden.inputs, golden.outputs)
    )
    return _source(golden, _sums(outputs, 1, outputs.shape[1]), 1, _STORED_SAMPLES.format(_bits(inputs)))


def _source(golden: PackedTrace, sums: Floats, stretch: int, samples: str) -> str:
    tables = f"""\
#define ET_TEST_STRETCHES {len(sums)}u
#define ET_TEST_STRETCH_TICKS {stretch}u
#define ET_TEST_SUMS {sums.shape[1]}u

/* Each value in a sum may be off by this much, or by this share of its size. */
#define ET_TEST_ABSOLUTE {float(golden.tolerance.absolute)!r}f
#define ET_TEST_RELATIVE {float(golden.tolerance.relative)!r}f

/* What stands in a sum for a value that is missing, or too large to add. */
#define ET_TEST_FOR_NAN ({FOR_NAN}f)
#define ET_TEST_FOR_HUGE {FOR_HUGE}f

static const uint32_t expected_sums[ET_TEST_STRETCHES][ET_TEST_SUMS] = {_bits(sums)};

{samples}"""
    return toolchain.sources("selftest.c")["selftest.c"].replace('#include "selftest_tables.h"\n', tables)


def _range(samples: Floats) -> tuple[float, float]:
    """Most of the channel's range, or as much of it as waves can cross at the channel's own pace."""
    known = samples[np.abs(samples) < FAR].astype(float)
    if len(known) < 2:
        return known.sum(), 0
    low, middle, high = np.quantile(known, [0.05, 0.5, 0.95], method="nearest")
    span = min(high - low, 25 * np.quantile(np.abs(np.diff(known)), 0.75, method="nearest"))
    return min(max(middle - span / 2, low), high - span), span / 65536


def _waves(ranges: Floats, channels: int, ticks: int, period_s: int, seed: int) -> Floats:
    """What selftest_waves.h makes, to the bit."""

    def triangle(phase: np.ndarray) -> np.ndarray:
        return np.where(phase & 0x8000, ~phase, phase) & 0x7FFF

    tick, channel = np.arange(ticks, dtype=np.int64)[:, None], np.arange(channels, dtype=np.int64)
    left, time = ticks - tick, tick + seed
    own = triangle(time * (1900 + 260 * (channel & 7)) + 9000 * channel)
    noise = (time * time + channel) * 2654435761 % 2**32 >> 22
    surge = np.where((left > 24) & (left <= 48), (48 - left) * 2048, 0)
    missing = (left > 12) & (left <= 24) & ((left <= 16) | (left & 7 == channel & 7))
    low, rise = ranges[channel % len(ranges)].T
    samples = low + rise * (triangle(time * 1400) + own + noise + surge).astype(np.float32)
    return np.hstack([tick * period_s & 0x7FFFF, np.where(missing, np.nan, samples)]).astype(np.float32)


def _sums(outputs: Floats, stretch: int, width: int) -> Floats:
    """`[stretches, width]`, added up in the order and the precision of selftest.c."""
    values = np.select([np.isnan(outputs), np.abs(outputs) >= HUGE], [FOR_NAN, FOR_HUGE], outputs)
    values = np.pad(values, [(0, 0), (0, -values.shape[1] % width)])
    return values.reshape(len(values) // stretch, -1, width).cumsum(axis=1, dtype=np.float32)[:, -1]


def _bits(table: Floats) -> str:
    words = np.ascontiguousarray(table, np.float32).view(np.uint32).tolist()
    lines = []
    for row in words:
        parts = (", ".join(map("{:#010x}".format, row[at : at + 8])) for at in range(0, len(row), 8))
        lines.append("    {" + ",\n     ".join(parts) + "},\n")
    return "{\n" + "".join(lines) + "}"
