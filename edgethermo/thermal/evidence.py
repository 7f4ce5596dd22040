"""What a network is fitted to: a history's drive and temperatures, cut into stretches."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from edgethermo.data.history import History
from edgethermo.data.units import temperature_conversion
from edgethermo.thermal.network import AMBIENT, LOAD, Doubles, Wiring
from edgethermo.thermal.solver import Mask, Stretches
from edgethermo_runtime.interface import TEMPERATURE

# Rows are merged only while the temperatures move by less than this share of their spread in one.
SMOOTH = 0.025
PIECES = 40


@dataclass(frozen=True)
class Evidence:
    trusted: History
    """The training rows and then the validation rows."""
    train_rows: int
    wiring: Wiring
    drive: Mapping[str, Any]
    """At every row, with short gaps bridged as on a device."""

    @staticmethod
    def of(
        trusted: History,
        train_rows: int,
        readings: Mapping[str, Doubles],
        column: str,
        rated_load: float | None,
        like: Wiring | None = None,
    ) -> "Evidence":
        """`readings` are the channels that may drive the network, and `column` gives its unit.

        With `like`, another asset's wiring, the channels other than the load count as they do there.
        """
        training = trusted[:train_rows]
        load = tuple(name for name in training.with_role("load") if name in readings)
        scales, sources = {}, []
        for channel in (c for c in training.channels if c.name in readings and c.name not in load):
            values = training.column(channel.name)
            if not np.isfinite(values).any():
                continue
            if channel.role == "ambient" or (
                channel.role == "input" and is_temperature_like(training, channel.name, column)
            ):
                scales[channel.name] = temperature_conversion(channel.unit, training.unit(column))
            else:
                # One that never comes near zero, such as a voltage, counts from its usual value.
                low, usual, high = np.nanquantile(np.abs(values), [0, 0.5, 1]).tolist()
                rest = math.copysign(usual, np.nanmean(values)) * (channel.role == "input" and low > high / 5)
                size = float(np.nanmax(np.abs(values - rest))) or 1.0
                scales[channel.name] = 1 / size, -rest / size
                sources.append(channel.name)
        loads = np.abs(Wiring(load, 1).drive({n: trusted.column(n) for n in load}).get(LOAD, 0))
        carried = np.atleast_1d(loads)[np.atleast_1d(loads) > 0]
        rated_load = rated_load or (float(np.quantile(carried, 0.99)) if len(carried) else 1.0)
        ambient = next((name for name in training.with_role("ambient") if name in scales), None)
        room = float(np.nanmin(training.column(column)))
        wiring = Wiring(load, rated_load, scales, tuple(sources), ambient, room)
        if like:
            wiring = like._replace(rated_load=rated_load, room=room)
        return Evidence(trusted, train_rows, wiring, wiring.drive(readings))

    def known(self, channels: Iterable[str]) -> Mask:
        """The rows that have the load, the ambient and all of these."""
        parts = [self.drive[name] for name in (LOAD, AMBIENT, *channels) if name in self.drive]
        return np.isfinite(sum(parts, np.zeros(len(self.trusted))))

    def stretches(self, columns: Sequence[str], channels: Iterable[str], most: float = math.inf) -> Stretches:
        """Of a history with over `most` rows, neighbours are merged, and then pieces left out evenly."""
        readings = {name: self.trusted.column(name).astype(float) for name in columns}
        known, read = self.known(channels), np.isfinite([*readings.values()]).any(axis=0)
        begins = known & ~np.append(False, known[:-1])
        begins[self.trusted.starts] = True
        stretch = np.cumsum(begins)
        # A stretch lasts from its first reading to its last.
        seen = pd.Series(read & known)
        since, until = (each.groupby(pd.Series(stretch)).cummax().sort_index() for each in (seen, seen[::-1]))
        rows = np.flatnonzero(known & since.to_numpy() & until.to_numpy())
        if not len(rows):
            return Stretches({}, {name: own[:0] for name, own in readings.items()}, known[:0], {}, rows)
        ticks = _smooth_ticks([values[rows] for values in readings.values()], math.ceil(len(rows) / most))
        rows = rows[pd.Series(rows).groupby(stretch[rows]).cumcount().to_numpy() % ticks == 0]
        first = np.diff(stretch[rows], prepend=-1) > 0
        if (share := most / len(rows)) < 0.8:
            # Counted from the end, so that validation is sure of its part.
            piece = np.arange(len(rows))[::-1] * PIECES // len(rows)
            kept = piece * share % 1 < share
            rows, first = rows[kept], (first | ~np.roll(kept, 1))[kept]
            first[0] = True
        ahead = pd.DataFrame({name: values[rows] for name, values in readings.items()})
        seeds = ahead.groupby(np.cumsum(first)).bfill().fillna(ahead.median()).fillna(self.wiring.room)[first]
        return Stretches(
            {name: _merged(values, rows, ticks, name == LOAD) for name, values in self.drive.items()},
            {name: values[rows] for name, values in readings.items()},
            first,
            {name: seeds[name].to_numpy() for name in columns},
            rows,
            ticks,
        )


def is_temperature_like(training: History, name: str, column: str) -> bool:
    """Whether a channel is a temperature: by its unit or, if it has none, by its range and its inertia."""
    channel = next(channel for channel in training.channels if channel.name == name)
    if channel.unit or channel.quantity:
        return channel.quantity == TEMPERATURE
    values, own = training.column(name), training.column(column)
    (low, high), (coolest, hottest) = (np.nanquantile(each, [0.01, 0.99]) for each in (values, own))
    # From one reading to the next, since a slow channel may have none at neighbouring ticks.
    read = np.isfinite(values)
    steps = np.abs(np.diff(values[read]))[np.diff(training.run_of_row[read]) == 0]
    is_smooth = len(steps) and np.quantile(steps, 0.99) <= 10
    return bool(coolest - 80 <= low and high <= hottest + 30 and max(-low, high) > 5 and is_smooth)


def _smooth_ticks(columns: Sequence[Doubles], wanted: int) -> int:
    def is_smooth(values: Doubles, ticks: int) -> bool:
        moves = np.abs(values[ticks:] - values[:-ticks])
        return bool(np.isfinite(moves).any() and np.nanmean(moves) <= SMOOTH * np.nanstd(values))

    while wanted > 1 and not all(is_smooth(values, wanted) for values in columns):
        wanted = wanted * 3 // 4
    return max(wanted, 1)


def _merged(values: Any, rows: Any, ticks: int, is_load: bool) -> Any:
    """The mean of the `ticks` rows up to each of these. A load heats by its mean square."""
    if not np.ndim(values) or ticks == 1:
        return values[rows] if np.ndim(values) else values

    def mean(series: Doubles) -> Doubles:
        return np.asarray(pd.Series(series).rolling(ticks, min_periods=1).mean().iloc[rows])

    return np.copysign(np.sqrt(np.abs(mean(values**2))), mean(values)) if is_load else mean(values)
