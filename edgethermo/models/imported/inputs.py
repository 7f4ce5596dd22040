"""Inputs of a model that are lags, rolling statistics or the calendar, as the `[inputs]` table has them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

from edgethermo.config import section
from edgethermo.data.durations import DAY_S, format_duration, parse_duration
from edgethermo.models.imported.source import Doubles
from edgethermo_export import signals
from edgethermo_export.program.checker import MAX_WINDOW
from edgethermo_export.signals import (
    Signal,
    any_of,
    concat,
    equal,
    fill,
    floor,
    isnan,
    largest,
    total,
    where,
    window,
)
from edgethermo_runtime.errors import BadInput, unknown

ROUNDING = 2**-22
STATISTICS = ("mean", "std", "min", "max")
_CYCLES = {"minute": (60, 60), "hour": (3600, 24), "weekday": (DAY_S, 7)}
"""The seconds in each part of the calendar, and how many of it there are."""
CALENDAR = (
    *_CYCLES,
    "weekend",
    *(f"{part}_{wave}" for part in ("hour", "weekday") for wave in ("sin", "cos")),
)


class InputOptions(BaseModel, frozen=True):
    column: str | None = None
    lag: str | None = None
    mean: str | None = None
    std: str | None = None
    min: str | None = None
    max: str | None = None
    calendar: str | None = None
    ahead: str | None = None


class Input(NamedTuple):
    """A statistic of `length` samples of a column, the newest of them `lag` ticks old."""

    column: str
    lag: int = 0
    length: int = 1
    statistic: str = "mean"

    @property
    def reach(self) -> int:
        return self.lag + self.length


class Calendar(NamedTuple):
    """A part of the wall-clock time, `ahead_s` after the tick."""

    part: str
    ahead_s: float = 0.0

    @property
    def cycle(self) -> tuple[int, int]:
        return _CYCLES[self.part.partition("_")[0].replace("weekend", "weekday")]

    def of(self, number: Any) -> Any:
        """Its value in this minute, hour or day of the cycle."""
        if wave := {"sin": np.sin, "cos": np.cos}.get(self.part.partition("_")[2]):
            return wave(2 * np.pi * number / self.cycle[1])
        return (number >= 5) * 1.0 if self.part == "weekend" else number


Feature = Input | Calendar


def measured(features: Sequence[Feature]) -> list[Input]:
    return [one for one in features if isinstance(one, Input)]


def columns_of(features: Sequence[Feature]) -> list[str]:
    """In order of first use."""
    return list(dict.fromkeys(one.column for one in measured(features)))


def declared_inputs(config: Mapping[str, Any], names: Sequence[str], period_s: float) -> list[Feature]:
    """What each name stands for: the channel of that name, unless `[inputs]` says otherwise."""
    table = config.get("inputs", {})
    if not isinstance(table, Mapping):
        raise BadInput(
            '[inputs] must be a table, with lines such as oil_1h = { column = "oil", lag = "1h" }.'
        )
    found: dict[str, Feature] = {name: Input(name) for name in names}
    for name, entry in table.items():
        if name not in names:
            raise unknown("--input for the [inputs] key", name, names)
        found[name] = _declared(
            name, section({f"inputs.{name}": entry}, f"inputs.{name}", InputOptions), period_s
        )
    if not measured([*found.values()]):
        raise BadInput("The model reads only the calendar. At least one --input must be a measurement.")
    return list(found.values())


def _declared(name: str, own: InputOptions, period_s: float) -> Feature:
    def ticks(duration: str | None, least: int = 1) -> int:
        count = parse_duration(duration) / period_s if duration else 0
        if duration and (abs(count - round(count)) > 1e-6 or not least <= round(count) <= MAX_WINDOW // 2):
            raise BadInput(
                f"In [inputs], {duration} must be the period, {format_duration(period_s)}, times a "
                f"whole number from {least} to {MAX_WINDOW // 2:,}."
            )
        return round(count)

    given = [key for key in STATISTICS if getattr(own, key)]
    if own.calendar and not (own.column or given):
        if own.calendar not in CALENDAR:
            raise BadInput(
                f"inputs.{name}: a device knows the time of the week, and not the date. "
                f"Its calendar has {', '.join(CALENDAR)}."
            )
        return Calendar(own.calendar, (ticks(own.ahead) - ticks(own.lag)) * period_s)
    if not own.column or own.calendar or own.ahead or len(given) > 1:
        raise BadInput(
            f"inputs.{name} needs a `column`, with any `lag` and at most one of {', '.join(STATISTICS)}; "
            "or a `calendar`, with any `lag` or `ahead`."
        )
    length = ticks(getattr(own, given[0]), 1 + (given == ["std"])) if given else 1
    return Input(own.column, ticks(own.lag), length, *given)


def as_signal(features: Sequence[Feature], channels: Mapping[str, Signal], ties: int) -> Signal:
    """Statistics of rounded readings often lie on a tree's threshold. So that float32's own rounding cannot
    take one across, it is moved by as much to the side where `ties` go."""
    reach = {
        name: max(one.reach for one in measured(features) if one.column == name)
        for name in columns_of(features)
    }
    parts = []
    for one in features:
        if isinstance(one, Calendar):
            parts.append(_calendar(one))
        elif one.reach == 1:
            parts.append(channels[one.column])
        else:
            newest = reach[one.column] - one.lag
            recent = window(channels[one.column], reach[one.column])[newest - one.length : newest]
            parts.append(_statistic(recent, one.statistic, ties) if one.length > 1 else recent)
    return concat(parts)


def _statistic(recent: Signal, statistic: str, ties: int) -> Signal:
    if statistic == "mean":
        return total(recent + abs(recent) * (ties * ROUNDING) if ties else recent) / recent.size
    known = fill(recent, 0)
    high, low = largest(known), -largest(-known)
    if statistic == "std":
        apart = known - low
        apart -= total(apart) / recent.size
        variance, root = total(apart * apart) / (recent.size - 1), high - low
        # Newton's method from above: back ends round a square root differently, and trees may read this.
        for _ in range(5 + math.ceil(math.log2(recent.size) / 2)):
            root = (root + variance / root) / 2
        result = where(high > low, root + largest(abs(known)) * (ties * ROUNDING), 0)
    else:
        result = high if statistic == "max" else low
    return where(any_of(isnan(recent)), math.nan, result)


def _calendar(one: Calendar) -> Signal:
    """Looked up, so that trees can read a sine too."""
    seconds, count = one.cycle
    number = floor((signals.clock() + one.ahead_s % (7 * DAY_S)) / seconds)
    number -= floor(number / count) * count
    if one.part in _CYCLES:
        return number
    return total(where(equal(number, np.arange(count)), one.of(np.arange(count)), 0))


def by_pandas(features: Sequence[Feature], channels: Mapping[str, Doubles], clock: Doubles) -> Doubles:
    """The same, as the model's user computes it."""

    def column(one: Feature) -> Any:
        if isinstance(one, Calendar):
            return one.of((clock + one.ahead_s) // one.cycle[0] % one.cycle[1])
        shifted = pd.Series(channels[one.column]).shift(one.lag)
        return getattr(shifted.rolling(one.length), one.statistic)() if one.length > 1 else shifted

    return np.column_stack([*map(column, features)])
