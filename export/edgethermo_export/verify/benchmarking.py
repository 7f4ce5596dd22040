"""Measures a bundle's step, alone or as a gate against an earlier bundle."""

import os
import statistics
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from edgethermo_export.atomic import require_apart
from edgethermo_export.verify.execution import CannotRun, manner
from edgethermo_export.verify.instructions import instructions_per_step
from edgethermo_export.verify.junit import Check, write_junit
from edgethermo_export.verify.verification import BundledCode
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.machine import misfit, this_machine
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


class Count(NamedTuple):
    instructions_per_step: int
    how: str


class Figures(NamedTuple):
    bundle: str
    target: str
    backend: str
    """The one that ran, which is `native` where the bundle's own could not."""
    cost: Latency | Count

    def to_json(self) -> dict[str, Any]:
        measure = "instruction count" if isinstance(self.cost, Count) else "latency"
        names = {"bundle": self.bundle, "target": self.target, "backend": self.backend, "measure": measure}
        return names | self.cost._asdict()

    def __str__(self) -> str:
        lead = f"{self.bundle} ({self.target}, {self.backend})"
        if isinstance(self.cost, Count):
            instructions, how = self.cost
            return f"{lead}: {instructions:,} instructions per step, {how}. This is a count, not a time."
        least, median, p99, *_ = self.cost
        return f"{lead}: min {least:,.3f} µs, median {median:,.3f} µs, p99 {p99:,.3f} µs per step."


@dataclass(frozen=True)
class Benchmark:
    figures: Figures
    against: Figures | None = None
    ratio: float = 1.0
    """The cost of the step as a multiple of that in `against`."""
    threshold_percent: float = DEFAULT_THRESHOLD_PERCENT
    notices: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return self.ratio <= 1 + self.threshold_percent / 100

    def require(self) -> None:
        """Raises CheckFailed on a regression."""
        if not self.passed:
            raise CheckFailed(f"Regression: {self._verdict()}. Make it faster, or raise --threshold.")

    def to_json(self) -> dict[str, Any]:
        if self.against is None:
            return self.figures.to_json()
        gate = {"ratio": self.ratio, "threshold_percent": self.threshold_percent, "passed": self.passed}
        return self.figures.to_json() | {"against": self.against.to_json(), **gate}

    def check(self) -> Check:
        if self.against is None:
            return Check("step", "passed", str(self.figures))
        return Check("regression gate", "passed" if self.passed else "failed", self._verdict())

    def __str__(self) -> str:
        return str(self.figures) + ("" if self.against is None else f"\n{self.against}\n{self.check()}")

    def _verdict(self) -> str:
        cost = "instruction count" if isinstance(self.figures.cost, Count) else "time"
        return (
            f"the {cost} per step changed by {100 * (self.ratio - 1):+.1f} %, "
            f"and the limit is +{self.threshold_percent:g} %"
        )


def bench(
    bundle: str | os.PathLike[str],
    against: str | os.PathLike[str] | None = None,
    *,
    threshold: float = DEFAULT_THRESHOLD_PERCENT,
    seconds: float = 1.0,
    junit: str | os.PathLike[str] | None = None,
) -> Benchmark:
    """Times the step for about `seconds` per bundle, or counts its instructions if the target is foreign.

    The answers are checked first. `threshold` is the slowdown that the gate allows, in per cent.
    """
    if not (0 <= threshold < 1e6 and 0 < seconds <= 3600):
        raise BadInput("The threshold must be 0 or more per cent, and the seconds between 0 and 3600.")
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
        figures[0], figures[1] if against else None, ratio, threshold, tuple(filter(None, notices))
    )
    if junit is not None:
        write_junit(Path(junit), f"edgethermo bench {Path(bundle).name}", [result.check()])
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
        return Count(round(instructions_per_step(code)), how)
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
    return Figures(bundle.label, bundle.manifest.target.name, backend, cost)
