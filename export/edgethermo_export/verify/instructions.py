"""Counts the instructions of a step under emulation. A count repeats exactly, but it is not a time."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from edgethermo_export.build import elf
from edgethermo_export.verify.execution import boot, running
from edgethermo_export.verify.verification import BundledCode
from edgethermo_runtime.errors import CheckFailed

# The mean is over this many rows from across the trace, once the whole of it has warmed the windows.
# qemu-user logs every block that it runs, which is too slow for more.
BOARD_TICKS, LINUX_TICKS = 128, 32
# A board's clock counts tens of instructions at once. Below this many, that is worth a second run with a
# faster clock, which longer steps would overflow.
RECOUNT_BELOW = 500_000


class Instructions(NamedTuple):
    mean: int
    worst: int


def count_instructions(code: BundledCode) -> Instructions:
    """Raises CheckFailed if the answers are wrong."""
    return _on_board(code) if code.target.bare_metal else _on_linux(code)


def _on_board(code: BundledCode) -> Instructions:
    """The worst tick is that of the whole trace, with its cold start, its gaps and its overload."""
    image, rows = code.linked_image(), code.golden.rows
    rows += [rows[tick * len(rows) // BOARD_TICKS] for tick in range(BOARD_TICKS)]
    booted = boot(image, code.target, rows)
    code.judge_boot(booted._replace(outputs=booted.outputs[: len(code.golden.outputs)]))
    if booted.resolution > 2 and max(booted.steps) < RECOUNT_BELOW:
        booted = boot(image, code.target, rows, shift=math.ceil(math.log2(2 * booted.resolution)))
    steps = [round(step) for step in booted.steps]
    return _summary(steps[-BOARD_TICKS:], max(steps))


def _on_linux(code: BundledCode) -> Instructions:
    probe = code.probe_shared_library()
    warm = probe.replay()
    code.judge(warm.outputs)
    rows = code.golden.rows
    rows = rows[:: max(1, len(rows) // LINUX_TICKS)][:LINUX_TICKS]
    span = elf.section_span(probe.program, ".library")
    logging = ["-d", "op,exec,nochain", "-dfilter", f"{span.start:#x}+{len(span):#x}", "-D", "/dev/stdout"]
    given = warm.state + b"".join(rows)
    with running(probe.program, code.target, ["silent"], given=given, emulator_options=logging) as process:
        steps = _executed(process.stdout)
    if len(steps) != len(rows) or not all(steps):
        raise CheckFailed("this qemu's log does not show each step's instructions")
    return _summary(steps, max(steps))


def _summary(steps: Sequence[int], worst: int) -> Instructions:
    return Instructions(round(statistics.fmean(steps)), worst)


def _executed(log: Iterable[bytes]) -> list[int]:
    """qemu lists a block's instructions when it translates it, and then names it each time that it runs.

    Every step starts with the first block in the log.
    """
    lengths: dict[bytes, int] = {}
    steps, entry, listed = list[int](), None, 0
    for line in log:
        if line.startswith(b"Trace"):
            if listed:
                lengths[line], listed = listed, 0
            if line == (entry := entry or line):
                steps.append(0)
            steps[-1] += lengths[line]
        elif line.startswith(b"OP:"):
            listed = 0
        elif line.startswith(b" ----"):
            listed += 1
    return steps
