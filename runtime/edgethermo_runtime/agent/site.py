"""What a site file says, whatever the protocols. docs/site.md lists the keys."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edgethermo_runtime.agent.section import Section
from edgethermo_runtime.errors import BadInput, unknown
from edgethermo_runtime.interface import Interface, Timing

SCALING_KEYS = "unit stands_s scale offset missing min max"


class Scaling(NamedTuple):
    """From a number as the equipment sends it to a reading in the channel's unit."""

    scale: float = 1.0
    offset: float = 0.0
    missing: tuple[float, ...] = ()
    """Raw numbers that mean "no sensor"."""
    low: float = -math.inf
    high: float = math.inf
    unit: str | None = None
    """That of the reading, where it is not the model's."""
    stands_s: float | None = None
    """How long a reading stands, where the model's rule is not to hold."""

    @staticmethod
    def read(keys: Section) -> "Scaling":
        low, missing = keys.number("min", -math.inf), keys.items("missing", (int, float), ())
        high = keys.number("max", math.inf, low)
        unit = keys.text("unit") if "unit" in keys else None
        stands_s = keys.number("stands_s", None, 0, 1e10) if "stands_s" in keys else None
        return Scaling(keys.number("scale", 1), keys.number("offset", 0), missing, low, high, unit, stands_s)

    def reading(self, raw: float) -> float:
        """NaN for a "no sensor" code or a value out of range, so that neither enters an average."""
        value = raw * self.scale + self.offset
        # Past 3e38 a float32 is infinite.
        usable = raw not in self.missing and self.low <= value <= self.high and abs(value) < 3e38
        return value if usable else math.nan


@dataclass(frozen=True, eq=False, kw_only=True)
class Source:
    """Where a channel's readings come from. Each protocol adds its own fields."""

    name: str
    scaling: Scaling
    stamped: bool = False
    """Whether readings say when they were taken."""
    poll_s: float = 0.0
    poll_key: str = ""


@dataclass(frozen=True)
class AssetSite:
    """The part of a site that concerns one asset."""

    path: Path
    name: str
    zone: str | None
    replay: bool
    late_s: float
    settings: dict[str, float]
    sources: dict[str, Source]
    shared: frozenset[str]
    """The channels that are every asset's."""
    plan_file: Path | None
    prefix: str
    """What its keys start with."""

    def timing_of(self, interface: Interface) -> Timing:
        """Raises BadInput unless this site can feed a model with that interface."""
        if interface.timing is None:
            raise BadInput("This model takes operating points, not a stream. Use `edgethermo-device run`.")
        if interface.timing.zone is None and self.zone is None:
            raise BadInput(
                f"{self.path}: zone is missing. The model's history had no time zone, "
                'so name the one its clock kept, such as zone = "Europe/Berlin".'
            )
        for channel in interface.channels:
            if not channel.optional and channel.name not in self.sources:
                raise BadInput(
                    f'{self.path}: {self.prefix}channels."{channel.name}" is missing, and the model needs it.'
                )
        known = [setting.name for setting in interface.settings]
        for name in self.settings:
            if name not in known:
                raise BadInput(
                    f"{self.path}: {self.prefix}settings.{name}: {unknown('setting', name, known)}"
                )
        for source in self.sources.values():
            if source.poll_s > interface.timing.period_s:
                raise BadInput(
                    f"{self.path}: {source.poll_key} must be at most the model's period, "
                    f"{interface.timing.period_s:g} s, or some ticks get no reading."
                )
        return interface.timing


class Retention(NamedTuple):
    """How much the record keeps."""

    days: float = 400
    bytes: int = 1000 << 20

    @staticmethod
    def usual(assets: int) -> "Retention":
        """Room for all the days at a period of a minute."""
        return Retention(bytes=max(1000, 25 * assets) << 20)


@dataclass(frozen=True)
class Site:
    retention: Retention
    replay: bool
    checkpoint_s: float
    assets: dict[str, AssetSite]
    """A site of one asset calls it ""."""
    outlets: tuple[str, ...] = ()
    """Where it sends results, for others to keep."""
