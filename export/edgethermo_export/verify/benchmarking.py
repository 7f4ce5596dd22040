"""Measures a bundle's step, alone or as a gate against an earlier bundle."""

import os
import statistics
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from edgethermo_export.atomic import require_apart
from edgethermo_export.build.targets import format_bytes
from edgethermo_export.verify.execution import CannotRun, manner
from edgethermo_export.verify.instructions import count_instructions
from edgethermo_export.verify.junit import Check, write_junit
from edgethermo_export.verify.verification import BundledCode
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.machine import misfit, this_machine
from edgethermo_runtime.bundle.manifest import BARE_METAL
from edgethermo_runtime.errors import BadInput, CheckFailed
from edgethermo_runtime.runners import open_runner, start
from edgethermo_runtime.runners.latency import Latency, Stopwatch, measure
from edgethermo_runtime.runners.selftest import require_self_test

DEFAULT_THRESHOLD_PERCENT = 10.0
ROUNDS = 21
# A result within half the threshold of the limit earns more rounds, up to this many.
MAX_ROUNDS = 4 * ROUNDS
# A turn's first batch refills the caches that the other bundle's turn emptied.
BATCHES_PER_TURN = 3
# Keys of a manifest's `build`, which are also those of the JSON.
SIZES = {"flash": "flash_bytes", "RAM": "ram_bytes", "stack": "stack_bytes"}
# Linux gives stack by the page, so growth within the first costs nothing.
PAGE_BYTES = 4096


class Count(NamedTuple):
    instructions_per_step: int
    worst_instructions: int
    how: str


class Figures(NamedTuple):
    bundle: str
    target: str
    backend: str
    """The one that ran, which is `native` where the bundle's own could not."""
    cost: Latency | Count
    sizes: dict[str, int]
    """Bytes, by the names in `SIZES`. A bundle without native code has no stack."""
    bare_metal: bool = False

    def to_json(self) -> dict[str, Any]:
        measure = "instruction count" if isinstance(self.cost, Count) else "latency"
        names = {"bundle": self.bundle, "target": self.target, "backend": self.backend, "measure": measure}
        return names | self.cost._asdict() | {key: self.sizes.get(name) for name, key in SIZES.items()}

    def __str__(self) -> str:
        if isinstance(self.cost, Count):
            mean, worst, how = self.cost
            cost = (
                f"{mean:,} instructions per step, and {worst:,} at worst, {how}. This is a count, not a time"
            )
        else:
            least, median, p99, *_ = self.cost
            cost = f"min {least:,.3f} µs, median {median:,.3f} µs, p99 {p99:,.3f} µs per step"
        sizes = ", ".join(f"{name} {format_bytes(size)}" for name, size in self.sizes.items())
        return f"{self.bundle} ({self.target}, {self.backend}): {cost}. It uses {sizes}."


class Gate(NamedTuple):
    name: str
    ratio: float | None
    """The new figure as a multiple of the old. None if a bundle does not have it."""
    threshold_percent: float

    @property
    def passed(self) -> bool:
        return self.ratio is None or self.ratio <= 1 + self.threshold_percent / 100

    def check(self) -> Check:
        if self.ratio is None:
            return Check(self.name, "not run", "one of the bundles does not state it", optional=True)
        change = (
            f"it changed by {100 * (self.ratio - 1):+.1f} %, and the limit is +{self.threshold_percent:g} %"
        )
        return Check(self.name, "passed" if self.passed else "failed", change)


@dataclass(frozen=True)
class Benchmark:
    figures: Figures
    against: Figures | None = None
    ratio: float = 1.0
    """The cost of the step as a multiple of that in `against`."""
    threshold_percent: float = DEFAULT_THRESHOLD_PERCENT
    size_threshold_percent: float = DEFAULT_THRESHOLD_PERCENT
    notices: tuple[str, ...] = ()

    @property
    def gates(self) -> list[Gate]:
        if self.against is None:
            return []
        new, old = self.figures, self.against
        gates = [Gate("step", self.ratio, self.threshold_percent)]
        if isinstance(new.cost, Count) and isinstance(old.cost, Count):
            worst = new.cost.worst_instructions / old.cost.worst_instructions
            gates.append(Gate("worst tick", worst, self.threshold_percent))
        for name in SIZES:
            known = name in new.sizes and name in old.sizes
            least = 1 if new.bare_metal or name != "stack" else PAGE_BYTES
            ratio = max(new.sizes[name], least) / max(old.sizes[name], least) if known else None
            gates.append(Gate(name, ratio, self.size_threshold_percent))
        return gates

    @property
    def checks(self) -> list[Check]:
        return [gate.check() for gate in self.gates] or [Check("step", "passed", str(self.figures))]

    @property
    def passed(self) -> bool:
        return all(gate.passed for gate in self.gates)

    def require(self) -> None:
        """Raises CheckFailed on a regression."""
        if failed := [gate.name for gate in self.gates if not gate.passed]:
            options = dict.fromkeys("--size-threshold" if name in SIZES else "--threshold" for name in failed)
            raise CheckFailed(
                f"Regression in: {', '.join(failed)}. Mend it, or raise {' and '.join(options)}."
            )

    def to_json(self) -> dict[str, Any]:
        if self.against is None:
            return self.figures.to_json()
        return self.figures.to_json() | {
            "against": self.against.to_json(),
            "ratio": self.ratio,
            "threshold_percent": self.threshold_percent,
            "gates": [gate._asdict() | {"passed": gate.passed} for gate in self.gates],
            "passed": self.passed,
        }

    def __str__(self) -> str:
        return "\n".join(
            map(str, [self.figures, self.against, *self.checks] if self.against else [self.figures])
        )


def bench(
    bundle: str | os.PathLike[str],
    against: str | os.PathLike[str] | None = None,
    *,
    threshold: float = DEFAULT_THRESHOLD_PERCENT,
    size_threshold: float | None = None,
    seconds: float = 1.0,
    junit: str | os.PathLike[str] | None = None,
) -> Benchmark:
    """Times the step for about `seconds` per bundle, or counts its instructions if the target is foreign.

    The answers are checked first. `threshold` is the slowdown that the gate allows, in per cent, and
    `size_threshold` the growth of flash, RAM and stack: by default the same.
    """
    size_threshold = threshold if size_threshold is None else size_threshold
    if not (0 <= threshold < 1e6 and 0 <= size_threshold < 1e6 and 0 < seconds <= 3600):
        raise BadInput("A threshold must be 0 or more per cent, and the seconds between 0 and 3600.")
    require_apart(junit, bundle, against)
    bundles = [Bundle(path) for path in (bundle, against) if path is not None]
    foreign = [misfit(each.manifest.target, this_machine()) is not None for each in bundles]
    if not any(foreign):
        notices = [require_self_test(each) for each in bundles]
        figures, ratio = (
            _race(bundles, threshold, seconds) if against else ([_time(bundles[0], seconds)], 1.0)
        )
    elif all(foreign) and len({each.manifest.target.architecture for each in bundles}) == 1:
        notices = [_only_native(each) for each in bundles]
        counts = [_count(each) for each in bundles]
        figures = [_figures(each, "native", count) for each, count in zip(bundles, counts, strict=True)]
        ratio = counts[0].instructions_per_step / counts[-1].instructions_per_step
    else:
        targets = " and ".join(each.manifest.target.name for each in bundles)
        raise BadInput(f"Bundles for {targets} cannot be compared here. Export both for one target.")
    result = Benchmark(
        figures[0],
        figures[1] if against else None,
        ratio,
        threshold,
        size_threshold,
        tuple(filter(None, notices)),
    )
    if junit is not None:
        write_junit(Path(junit), f"edgethermo bench {Path(bundle).name}", result.checks)
    return result


def _time(bundle: Bundle, seconds: float) -> Figures:
    runner = open_runner(bundle)
    return _figures(bundle, runner.backend, measure(runner, bundle.golden()[0], seconds))


def _race(bundles: list[Bundle], threshold: float, seconds: float) -> tuple[list[Figures], float]:
    """The median, over rounds, of the ratio of the two bundles' fastest batches.

    Within a round they take short turns, so both meet the same noise, and a minimum ignores interruptions.
    Each round loads both afresh, because where code and weights land in memory can be worth several per
    cent for as long as they stay there.
    """
    backends = [open_runner(bundle).backend for bundle in bundles]
    inputs = [bundle.golden()[0] for bundle in bundles]
    batch_ticks = Stopwatch(start(bundles[1], backends[1]), inputs[1]).batch_ticks
    times: list[list[float]] = [[], []]
    ratios: list[float] = []
    # Holding on to earlier loads makes later ones land elsewhere.
    held: deque[dict[int, Stopwatch]] = deque(maxlen=4)
    while len(ratios) < ROUNDS or (len(ratios) < MAX_ROUNDS and _close(statistics.median(ratios), threshold)):
        order = (0, 1) if len(ratios) % 2 else (1, 0)
        watches = {i: Stopwatch(start(bundles[i], backends[i]), inputs[i], batch_ticks) for i in order}
        held.append(watches)
        first, deadline = len(times[0]), time.perf_counter() + 2 * seconds / ROUNDS
        while len(times[0]) == first or time.perf_counter() < deadline:
            for i, watch in watches.items():
                times[i] += [watch.batch_us() for _ in range(BATCHES_PER_TURN)]
        ratios.append(min(times[0][first:]) / min(times[1][first:]))
    figures = [_figures(bundles[i], backends[i], Latency.of(times[i], batch_ticks)) for i in (0, 1)]
    return figures, statistics.median(ratios)


def _close(ratio: float, threshold: float) -> bool:
    return abs(100 * (ratio - 1) - threshold) < threshold / 2


def _count(bundle: Bundle) -> Count:
    code = BundledCode(bundle)
    try:
        how = manner(code.target)
        return Count(*count_instructions(code), how)
    except CannotRun as reason:
        raise CheckFailed(f"The benchmark of {bundle.label} was not run: {reason}.") from reason
    except CheckFailed as failure:
        raise CheckFailed(f"{bundle.label} cannot be measured: {failure}. Export it again.") from failure


def _only_native(bundle: Bundle) -> str | None:
    if bundle.manifest.backend == "native":
        return None
    return (
        f"The count is of the native fallback in {bundle.label}. "
        f"`edgethermo-device bench` times its {bundle.manifest.backend} back end on the board."
    )


def _figures(bundle: Bundle, backend: str, cost: Latency | Count) -> Figures:
    build, target = bundle.manifest.build, bundle.manifest.target
    sizes = {name: build[key] for name, key in SIZES.items() if type(build.get(key)) is int}
    return Figures(bundle.label, target.name, backend, cost, sizes, target.architecture in BARE_METAL)
