"""The machine's two clocks: the wall clock, which can be set, and the uptime, which cannot."""

import time
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Now(NamedTuple):
    wall: float
    uptime: float
    boot: str
    """Uptimes compare only within one boot."""


def uptime() -> float:
    """Seconds since boot. Unlike `time.monotonic`, it counts a suspension."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def read_clocks() -> Now:
    """Both at one instant. A pause between the two would look like the wall clock being set."""
    while True:
        before, wall, after = uptime(), time.time(), uptime()
        if after - before < 1e-3:
            return Now(wall, before, _boot())


@cache
def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
