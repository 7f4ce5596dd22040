"""One release as the agent runs it: on a grid of UTC times, with the site's settings."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path

from edgethermo_runtime.agent.sampling import Sample
from edgethermo_runtime.agent.site import Site
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.interface import Timing
from edgethermo_runtime.runners import open_runner
from edgethermo_runtime.stepping.clock import Clock, find_zone
from edgethermo_runtime.stepping.samples import read_samples


class Release:
    """Raises BadInput if the site cannot feed the bundle's model."""

    def __init__(self, bundle: Bundle, site: Site) -> None:
        self.identity, self.number = bundle.identity, bundle.manifest.release
        self.interface = bundle.manifest.interface
        timing = site.timing_of(self.interface)
        self._trained = Clock(timing)
        self.clock = Clock(_in_utc(timing, site.zone))
        self.runner = open_runner(bundle)
        self.runner.configure(site.settings)
        self.last: int | None = None
        """The last step taken."""
        self._channels = [channel.name for channel in self.interface.channels]

    def step(self, sample: Sample) -> Sequence[float]:
        """The output row. Steps missed since the last one are crossed first, as far back as they matter."""
        missed = 0 if self.last is None else sample.step - self.last - 1
        for back in range(min(missed, max(self.interface.memory, 1)), 0, -1):
            self._step(sample.time - back * self.clock.period_s, {})
        self.last = sample.step
        return self._step(sample.time, sample.values)

    def resume(self, saved: bytes | None, last: int | None, samples: Iterable[Sample]) -> None:
        """Starts from a saved state, or afresh, and steps through what came after it."""
        self.runner.reset()
        if saved is not None:
            self.runner.restore(saved)
        self.last = last
        for sample in samples:
            self.step(sample)

    def read_history(self, path: Path, count: int) -> dict[int, dict[str, float]]:
        """The last rows of a CSV file such as `edgethermo-device run` reads, by tick."""
        clock, time = self._trained if self._trained.zone else self.clock, -math.inf
        rows: deque[tuple[int, dict[str, float]]] = deque(maxlen=count)
        with path.open("rb") as file:
            for _, stamp, values in read_samples(file, self.interface, str(path)):
                time = clock.seconds(stamp or "", time)
                named = zip(self._channels, values, strict=True)
                rows.append(
                    (clock.tick(time), {name: value for name, value in named if not math.isnan(value)})
                )
        return dict(rows)

    def _step(self, time: float, values: dict[str, float]) -> Sequence[float]:
        trained = self._trained
        if trained.zone is None and (offset := datetime.fromtimestamp(time, self.clock.zone).utcoffset()):
            time += offset.total_seconds()
        # In summer, a period that does not divide an hour falls between the wall-clock times of training.
        nearest = trained.tick(time - trained.period_s / 2)
        return self.runner.step(
            trained.input(nearest), *[values.get(name, math.nan) for name in self._channels]
        )


def _in_utc(timing: Timing, zone: str | None) -> Timing:
    """A wall-clock model's ticks keep to the site's standard time, so daylight saving moves none of them."""
    if timing.zone or zone is None:
        return timing._replace(zone=zone or timing.zone)
    seasons = [datetime(2025, month, 1, tzinfo=find_zone(zone)).utcoffset() for month in (1, 7)]
    standard_s = min(offset.total_seconds() if offset else 0 for offset in seasons)
    return Timing(timing.period_s, (timing.phase_s - standard_s) % timing.period_s, zone)
