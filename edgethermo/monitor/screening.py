"""Sets up the sensor checks for a history, and finds the rows that training and scoring can trust."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edgethermo.data.durations import parse_duration
from edgethermo.data.history import History
from edgethermo.data.names import match_column
from edgethermo.monitor.limits import Limits, frozen_rows, learn_limits
from edgethermo.monitor.options import ChannelOptions, MonitorOptions, Nameplate
from edgethermo.monitor.sensors import Sensors
from edgethermo.progress import note
from edgethermo_export.signals import Signal
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import FAR


@dataclass(frozen=True)
class Screening:
    sensors: Sensors
    history: History
    """The raw training rows and then the validation rows."""
    trusted: History
    """The same rows, with NaN where a check failed or the user excluded the period."""
    train_rows: int
    signals: Mapping[str, Signal]
    """Each channel for a family to read: checked, with short gaps bridged and NaN in long ones."""
    excluded: tuple[tuple[float, float], ...]
    """The user's periods, as `History.times` counts them."""
    options: MonitorOptions
    top_oil: str | None
    """The channel that the nameplate takes as the measured top oil."""

    @property
    def load(self) -> tuple[str, ...]:
        return self.history.with_role("load")

    @property
    def ambient(self) -> str | None:
        return next(iter(self.history.with_role("ambient")), None)


def learn_sensors(training: History, options: MonitorOptions) -> Sensors:
    """The checks that follow from the training rows, if there are any, and from the user's options.

    What is predicted at an operating point has no sensor on the device.
    """
    timing, limits = training.timing, {}
    rows = training.samples[~_within(training, _excluded(training, options))]
    for channel, readings in zip(training.channels, rows.T, strict=True):
        if timing or channel.role != "predicted":
            learnt = learn_limits(
                readings,
                timing and timing.period_s,
                temperature=channel.role in ("predicted", "ambient"),
                alarm_limit=options.limit if channel.role == "predicted" else None,
            )
            limits[channel.name] = replace(learnt, sentinels=channel.rules.codes)
    period_s = timing.period_s if timing else math.inf
    for typed, own in options.sensors.channels.items():
        name = match_column(typed, list(limits))
        limits[name] = _overridden(limits[name], own, period_s)
        if limits[name].low >= limits[name].high:
            raise BadInput(f"In [sensors.channels], `low` of {name!r} must be below its `high`.")
    if timing is None:
        return Sensors({name: replace(own, cadence=1) for name, own in limits.items()}, None)
    hold = options.sensors.hold
    return Sensors(limits, int(parse_duration(hold) / period_s if hold else min(max(3600 / period_s, 3), 60)))


def check_sensors(
    history: History, train_rows: int, options: MonitorOptions, sensors: Sensors | None = None
) -> Screening:
    """Notes what the checks leave out of `history`, which holds the training and validation rows."""
    top_oil = _top_oil(options.nameplate, history) if options.nameplate else None
    sensors, excluded = sensors or learn_sensors(history[:train_rows], options), _excluded(history, options)
    trusted, left_out = screen(history, sensors, excluded)
    if left_out:
        rows = (np.isfinite(history.samples) & np.isnan(trusted.samples)).any(axis=1).sum()
        note(f"Left out readings in {rows:,} of {len(history):,} rows: {_summary(left_out)}.")
    signals = {name: sensors.bridged[index] for index, name in enumerate(sensors.names)}
    return Screening(sensors, history, trusted, train_rows, signals, excluded, options, top_oil)


def screen(
    history: History, sensors: Sensors, excluded: Sequence[tuple[float, float]] = ()
) -> tuple[History, dict[str, dict[str, int]]]:
    """The history with NaN for each untrusted reading, and how many those are by channel and reason."""
    samples, unwanted, left_out = history.samples.copy(), _within(history, excluded), {}
    for name, accepted in zip(sensors.names, history.trace(sensors.reading).T, strict=True):
        present = np.isfinite(history.column(name))
        reasons = {
            "excluded": unwanted & present,
            "implausible": ~unwanted & present & np.isnan(accepted),
            "frozen": ~unwanted & frozen_rows(accepted, sensors.limits[name]),
        }
        samples[:, history.names.index(name)] = np.where(unwanted | reasons["frozen"], np.nan, accepted)
        if counts := {reason: int(rows.sum()) for reason, rows in reasons.items() if rows.any()}:
            left_out[name] = counts
    return replace(history, samples=samples), left_out


def _top_oil(plate: Nameplate, history: History) -> str | None:
    """Also refuses, before any fit, a history that the nameplate cannot be used with."""
    predict, load, ambients = map(history.with_role, ("predicted", "load", "ambient"))
    if not load or not ambients:
        raise BadInput("[nameplate] needs the load and the ambient temperature. Give --load and --ambient.")
    if plate.top_oil is None and len(predict) > 1:
        raise BadInput("With several predicted columns, name the top oil as `top_oil` in [nameplate].")
    name = None if plate.top_oil is False else match_column(plate.top_oil or predict[0], history.names)
    for channel in history.channels:
        if channel.name in (name, *ambients) and channel.unit in ("°F", "K"):
            raise BadInput(
                f"[nameplate] needs {channel.name!r} in °C, not {channel.unit}. Convert the column."
            )
    return name


def _overridden(limits: Limits, options: ChannelOptions, period_s: float) -> Limits:
    if options.low is not None:
        limits = replace(limits, low=options.low, follow=0)
    if options.high is not None:
        limits = replace(limits, high=options.high, follow=0)
    if options.frozen is not None:
        ticks = math.ceil(parse_duration(options.frozen) / period_s) if options.frozen else FAR
        limits = replace(limits, frozen=ticks)
    return replace(limits, sentinels=tuple(sorted({*limits.sentinels, *options.sentinels})))


def _summary(left_out: Mapping[str, Mapping[str, int]]) -> str:
    names: dict[str, list[str]] = {}
    for name, counts in left_out.items():
        for reason, count in counts.items():
            names.setdefault(reason, []).append(f"{name} {count:,}")
    return "; ".join(
        f"{reason} ({', '.join(each[:8])}{', ...' if len(each) > 8 else ''})"
        for reason, each in names.items()
    )


def _within(history: History, periods: Sequence[tuple[float, float]]) -> NDArray[np.bool_]:
    rows = np.zeros(len(history), bool)
    for start, end in periods:
        rows |= (start <= history.times) & (history.times < end)
    return rows


def _excluded(history: History, options: MonitorOptions) -> tuple[tuple[float, float], ...]:
    return tuple(_period(history, start, end) for start, end in options.sensors.exclude)


def _period(history: History, start: object, end: object) -> tuple[float, float]:
    zone = history.timing.zone if history.timing else None
    first, last = _seconds(start, zone), _seconds(end, zone)
    if first >= last:
        raise BadInput(f"In sensors.exclude, {start} must come before {end}.")
    return first, last


def _seconds(stamp: object, zone: str | None) -> float:
    try:
        time = pd.Timestamp(pd.to_datetime(str(stamp), format="ISO8601"))
        if time.tzinfo and not zone:
            raise ValueError
        if zone and not time.tzinfo:
            time = time.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
        return time.timestamp()
    except ValueError:
        raise BadInput(
            f"In sensors.exclude, {str(stamp)!r} is not a time. Write it as 2024-03-01 or 2024-03-01T06:00, "
            "with an offset only if the history has a zone."
        ) from None
