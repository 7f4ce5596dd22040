"""One release as the agent runs it: on a grid of UTC times, with the site's settings."""

import math
from collections import deque
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from edgethermo_runtime.agent.intake import intakes
from edgethermo_runtime.agent.sampling import Sample
from edgethermo_runtime.agent.site import AssetSite
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.interface import Timing
from edgethermo_runtime.runners import Runner
from edgethermo_runtime.stepping.clock import Clock, find_zone
from edgethermo_runtime.stepping.samples import read_samples
from edgethermo_runtime.stepping.stream import Stream


class SiteClock(Clock):
    """A model's ticks in UTC. A wall-clock model's keep to standard time, so daylight saving moves none."""

    def __init__(self, timing: Timing, zone: str | None) -> None:
        self.trained = Clock(timing)
        if zone and not timing.zone:
            seasons = [datetime(2025, month, 1, tzinfo=find_zone(zone)).utcoffset() for month in (1, 7)]
            standard_s = min(offset.total_seconds() if offset else 0 for offset in seasons)
            timing = timing._replace(phase_s=(timing.phase_s - standard_s) % timing.period_s)
        super().__init__(timing._replace(zone=zone or timing.zone))

    def input(self, tick: int) -> float:
        time, trained = self.time(tick), self.trained
        if trained.zone is None and (offset := datetime.fromtimestamp(time, self.zone).utcoffset()):
            time += offset.total_seconds()
        # In summer, a period that does not divide an hour falls between the wall-clock times of training.
        return trained.input(trained.tick(time - trained.period_s / 2))


class Release(Stream):
    """Raises BadInput if the site cannot feed the bundle's model."""

    clock: SiteClock

    def __init__(self, bundle: Bundle, site: AssetSite, runner: Runner | None = None) -> None:
        clock = SiteClock(site.timing_of(bundle.manifest.interface), site.zone)
        super().__init__(bundle, runner)
        self.clock, self.number, self._rejected = clock, bundle.manifest.release, self.interface.rejected
        self.runner.configure(site.settings)
        self.intakes = intakes(site, self.interface)

    def take(self, sample: Sample, last_step: int | None) -> Sequence[float]:
        """The output row. Steps say how much was missed. Ticks cannot, since the clock may have been set."""
        self.tick = None if last_step is None else sample.tick - (sample.step - last_step)
        values = [sample.values.get(name, math.nan) for name in self.channels]
        values = [self._rejected if value == math.inf else value for value in values]
        return self.runner.step(*self.inputs(sample.tick, values))

    def read_history(self, path: Path, count: int) -> dict[int, dict[str, float]]:
        """The last rows of a CSV file such as `edgethermo-device run` reads, by tick."""
        clock, time = self.clock.trained if self.clock.trained.zone else self.clock, -math.inf
        rows: deque[tuple[int, dict[str, float]]] = deque(maxlen=count)
        with path.open("rb") as file:
            for _, stamp, values in read_samples(file, self.interface, str(path)):
                time = clock.seconds(stamp or "", time)
                rows.append((clock.tick(time), dict(zip(self.channels, values, strict=True))))
        return dict(rows)
