"""The self-test as C: a short one for a board, and one with the whole golden trace where there is room."""

import math

import numpy as np
from numpy.typing import NDArray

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
# What stands in a sum for a value that is missing, or too large to add.
HUGE, FOR_NAN, FOR_HUGE = 2.0**30, 0x2545F491, 0x6C078965
LEVELS = 2048

Words = NDArray[np.int64]

_STORED_SAMPLES = """\
#define ET_TEST_TOLERANCES 1u

static const uint32_t samples[][MODEL_INPUTS] = {};

static void make_sample(uint32_t tick, float *inputs) {{
    for (size_t i = 0; i < MODEL_INPUTS; i++) inputs[i] = from_bits(samples[tick][i]);
}}
"""


def short_selftest(program: Program, golden: PackedTrace) -> str:
    """A C file whose samples are made on the board, within the ranges of the golden trace's made-up ones."""
    interface = program.interface
    rows = np.frombuffer(golden.inputs, "<f4").reshape(-1, 1 + len(interface.channels))
    ranges = np.array([_range(own) for own in rows.T[1 : 1 + MAX_RANGES]] or [(0, 0)], np.int64)
    width = min(len(interface.outputs), MAX_SUMS)
    wanted = max(min(interface.memory + WARM_TICKS, len(rows)), MIN_TICKS)
    stretch = -(-wanted // ((TABLE_BYTES - 4 * ranges.size) // (4 * width)))
    ticks = -(-wanted // stretch) * stretch
    period_s = round(interface.timing.period_s) % WEEK_S if interface.timing else 0
    for seed in range(0, 1000 * DRAWS, 1000):
        inputs = _waves(ranges, len(interface.channels), ticks, period_s, seed)
        if not has_tie(program, inputs, replay_anywhere):
            break
    samples = f"""\
/* The expected sums are those of other compiled code, which may be off as much the other way. */
#define ET_TEST_TOLERANCES 2u

#define ET_TEST_SEED {seed}u
#define ET_TEST_PERIOD_S {period_s}u
#define ET_TEST_RANGES {len(ranges)}u

/* Each channel's lowest sample; then its rise for each level, above 8 bits of exponent. */
static const uint32_t ranges[ET_TEST_RANGES][2] = {_table(ranges)};

{toolchain.sources("selftest_waves.h")["selftest_waves.h"]}"""
    return _source(_sums(replay_anywhere(program, inputs), stretch, width), stretch, samples)


def full_selftest(golden: PackedTrace) -> str:
    """A C file that holds the golden trace, and checks each of its outputs."""
    inputs, outputs = (
        np.frombuffer(part, "<f4").reshape(len(golden.rows), -1) for part in (golden.inputs, golden.outputs)
    )
    return _source(
        _sums(outputs, 1, outputs.shape[1]),
        1,
        _STORED_SAMPLES.format(_table(inputs.view("<u4").astype(np.int64))),
    )


def _source(sums: Words, stretch: int, samples: str) -> str:
    tables = f"""\
#define ET_TEST_STRETCHES {len(sums)}u
#define ET_TEST_STRETCH_TICKS {stretch}u
#define ET_TEST_SUMS {sums.shape[1]}u

/* What stands in a sum for a value that is missing, or too large to add. */
#define ET_TEST_FOR_NAN {FOR_NAN:#x}u
#define ET_TEST_FOR_HUGE {FOR_HUGE:#x}u

static const uint32_t expected_sums[ET_TEST_STRETCHES][ET_TEST_SUMS] = {_table(sums)};

{samples}"""
    return toolchain.sources("selftest.c")["selftest.c"].replace('#include "selftest_tables.h"\n', tables)


def _range(samples: Floats) -> tuple[int, int]:
    """Most of the channel's range, or as much of it as waves can cross at the channel's own pace."""
    known = samples[np.abs(samples) < FAR].astype(float)
    if len(known) < 2:
        return 0, 150
    low, middle, high = np.quantile(known, [0.05, 0.5, 0.95], method="nearest")
    span = min(high - low, 25 * np.quantile(np.abs(np.diff(known)), 0.75, method="nearest"))
    low = min(max(middle - span / 2, low), high - span)
    # With a surge the waves reach under twice their span, which has to fit in 24 bits.
    power = max(math.frexp(abs(low) + 2 * span)[1], -60) - 23
    return round(low / 2.0**power), round(span / LEVELS / 2.0**power) << 8 | 150 + power


def _waves(ranges: Words, channels: int, ticks: int, period_s: int, seed: int) -> Floats:
    """What selftest_waves.h makes, to the bit."""

    def triangle(phase: Words) -> Words:
        return np.where(phase & 0x8000, ~phase, phase) & 0x7FFF

    tick, channel = np.arange(ticks, dtype=np.int64)[:, None], np.arange(channels, dtype=np.int64)
    left, time = ticks - tick, tick + seed
    own = triangle(time * (1900 + 260 * (channel & 7)) + 9000 * channel)
    noise = (time * time + channel) * 2654435761 % 2**32 >> 22
    surge = np.where((left > 24) & (left <= 48), (48 - left) * 2048, 0)
    missing = (left > 12) & (left <= 24) & ((left <= 16) | (left & 7 == channel & 7))
    low, packed = ranges[channel % len(ranges)].T
    level = (triangle(time * 1400) + own + noise + surge) // 32
    samples = np.ldexp((low + level * (packed >> 8)).astype(float), (packed & 255) - 150)
    return np.hstack([tick * period_s & 0x7FFFF, np.where(missing, np.nan, samples)]).astype(np.float32)


def _sums(outputs: Floats, stretch: int, width: int) -> Words:
    """`[stretches, width]`, in 65,536ths."""
    stand_in = np.where(np.isnan(outputs), FOR_NAN, FOR_HUGE)
    values = np.where(np.abs(outputs) < HUGE, outputs.astype(float) * 65536, stand_in).astype(np.int64)
    values = np.pad(values, [(0, 0), (0, -values.shape[1] % width)])
    return np.asarray(values.reshape(len(values) // stretch, -1, width).sum(axis=1))


def _table(table: Words) -> str:
    words = (table % 2**32).tolist()
    lines = []
    for row in words:
        parts = (", ".join(map("{:#010x}".format, row[at : at + 8])) for at in range(0, len(row), 8))
        lines.append("    {" + ",\n     ".join(parts) + "},\n")
    return "{\n" + "".join(lines) + "}"
