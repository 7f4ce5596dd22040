"""Cycles on a Cortex-M4, modelled from the instructions that qemu runs and the timings in Arm's manual.

Memory has no wait states, a taken branch refills the pipeline in two cycles, and nothing overlaps but
neighbouring loads. This is a model, and no board has confirmed it.
"""

import re
from collections import Counter

from edgethermo_export.verify.execution import running

CYCLES = {"vdiv": 14, "vsqrt": 14, "[su]div": 7, "vf?n?m[al][as]?\\.": 3, "ldrd|strd": 3, "v?ldr|vstr": 2}
MULTIPLE = re.compile(r"v?(ldm|stm|push|pop)")
REFILL = 2


def executed(image, target):
    """How often each block ran, each block's instructions by address, and the number of jumps taken."""
    runs, blocks, jumps = Counter(), {}, 0
    block = end = None
    logging = ["-d", "in_asm,exec,nochain", "-D", "/dev/stdout"]
    with running(image, target, ["quiet"], given=b"", emulator_options=logging) as board:
        for line in board.stdout:
            if line.startswith(b"Trace"):
                start = int(line.split(b"/")[1], 16)
                runs[start] += 1
                jumps += start != end
                block, end = None, blocks[start][-1][0]
            elif found := re.match(rb"0x(\w+): +\w{4}( \w{4})? +(.*)", line):
                address = int(found[1], 16)
                if block is None:
                    block = blocks[address] = []
                block.append((address + (4 if found[2] else 2), found[3].decode()))
    return runs, blocks, jumps


def modelled_cycles(image, target):
    """For the whole run of the image."""
    runs, blocks, jumps = executed(image, target)
    return REFILL * jumps + sum(
        count * _block([text for _, text in blocks[at]]) for at, count in runs.items()
    )


def _block(instructions):
    total = 0
    for before, text in zip(["", *instructions], instructions, strict=False):
        # A floating-point result costs a cycle more if the very next instruction needs it.
        if made := re.match(r"v(?:add|sub|mul|fma|div)\S* +(s\d+)", before):
            total += made[1] in re.findall(r"s\d+", text)[not text.startswith(("vfma", "vstr", "vcmp")) :]
        if MULTIPLE.match(text):
            total += 1 + sum(
                2 if name == "d" else 1 for name in re.findall(r"(\w)\w+(?=[,}])", text.split("{")[1])
            )
        elif all(re.match("ldr(?!d)", each) for each in (before, text)):
            total += 1
        else:
            total += next((cycles for pattern, cycles in CYCLES.items() if re.match(pattern, text)), 1)
    return total
