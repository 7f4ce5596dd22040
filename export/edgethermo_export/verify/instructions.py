"""Counts the instructions of a step under emulation. A count repeats exactly, but it is not a time."""

from collections.abc import Iterable

from edgethermo_export.build import elf
from edgethermo_export.verify.execution import running
from edgethermo_export.verify.verification import BundledCode
from edgethermo_runtime.errors import CheckFailed

# qemu-user logs every block that it runs, which is too slow for a whole trace.
COUNTED_TICKS = 32


def instructions_per_step(code: BundledCode) -> float:
    """The mean over varied samples, with warm windows. Raises CheckFailed if the answers are wrong."""
    if code.target.bare_metal:
        code.firmware_library()
        return code.boot(code.linked_image).instructions_per_step
    probe = code.probe_shared_library()
    warm = probe.replay()
    code.judge(warm.outputs)
    rows = code.golden.rows
    rows = rows[:: max(1, len(rows) // COUNTED_TICKS)][:COUNTED_TICKS]
    span = elf.section_span(probe.program, ".library")
    logging = ["-d", "op,exec,nochain", "-dfilter", f"{span.start:#x}+{len(span):#x}", "-D", "/dev/stdout"]
    given = warm.state + b"".join(rows)
    with running(probe.program, code.target, ["silent"], given=given, emulator_options=logging) as process:
        total = _executed(process.stdout)
    if not total:
        raise CheckFailed("this qemu's log shows no instructions")
    return total / len(rows)


def _executed(log: Iterable[bytes]) -> int:
    """qemu lists a block's instructions when it translates it, and then names it each time that it runs."""
    lengths: dict[bytes, int] = {}
    total = listed = 0
    for line in log:
        if line.startswith(b"Trace"):
            if listed:
                lengths[line], listed = listed, 0
            total += lengths[line]
        elif line.startswith(b"OP:"):
            listed = 0
        elif line.startswith(b" ----"):
            listed += 1
    return total
