"""Sets up the sensor checks for a history, and finds the rows that training and scoring can trust."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edgethermo.data.durations import parse_duration
from edgethermo.data.history import History
from edgethermo.data.names import match_column
from edgethermo.monitor.limits import FAR, Limits, frozen_rows, learn_limits
from edgethermo.monitor.options import ChannelOptions, MonitorOptions, Nameplate, SensorOptions
from edgethermo.monitor.sensors import Sensors
from edgethermo.progress import note
from edgethermo_export.signals import Signal
from edgethermo_runtime.errors import BadInput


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
    left_out: Mapping[str, Mapping[str, int]]
    """Readings that were not trusted, by channel and then by reason."""
    excluded: tuple[tuple[float, float], ...]
    """The user's periods, as `History.times` counts them."""
    options: MonitorOptions
    load: tuple[str, ...]
    ambient: str | None
    top_oil: str | None
    """The channel that the nameplate takes as the measured top oil."""
    limit: float | None


def check_sensors(
    history: History,
    train_rows: int,
    predict: Sequence[str],
    *,
    load: Sequence[str] = (),
    ambient: str | None = None,
    limit: float | None = None,
    config: Mapping[str, Any] | None = None,
) -> Screening:
    """Learns each channel's limits from the first `train_rows`, and notes what they leave out.

    `history` holds the training and validation rows of exactly the channels that the program will have.
    """
    options = MonitorOptions.read(config or {})
    top_oil = _top_oil(options.nameplate, history, predict, load, ambient) if options.nameplate else None
    period_s = history.period_s
    excluded = tuple(_period(history, start, end) for start, end in options.sensors.exclude)
    learning = history.samples[:train_rows][~_within(history, excluded)[:train_rows]]
    learnt = {
        name: learn_limits(
            readings,
            period_s,
            temperature=name in (*predict, ambient),
            alarm_limit=limit if name in predict else None,
        )
        for name, readings in zip(history.names, learning.T, strict=True)
    }
    sensors = configure_sensors(learnt, options.sensors, period_s)
    trusted, left_out = screen(history, sensors, excluded)
    if left_out:
        rows = (np.isfinite(history.samples) & np.isnan(trusted.samples)).any(axis=1).sum()
        note(f"Left out readings in {rows:,} of {len(history):,} rows: {_summary(left_out)}.")
    signals = {name: sensors.bridged[index] for index, name in enumerate(history.names)}
    return Screening(
        sensors,
        history,
        trusted,
        train_rows,
        signals,
        left_out,
        excluded,
        options,
        (*load,),
        ambient,
        top_oil,
        limit,
    )


def configure_sensors(learnt: Mapping[str, Limits], options: SensorOptions, period_s: float) -> Sensors:
    """The checks that result from the user's options on top of the learnt limits."""
    limits = dict(learnt)
    for typed, own in options.channels.items():
        name = match_column(typed, list(limits))
        limits[name] = _overridden(limits[name], own, period_s)
        if limits[name].low >= limits[name].high:
            raise BadInput(f"In [sensors.channels], `low` of {name!r} must be below its `high`.")
    hold = parse_duration(options.hold) / period_s if options.hold else min(max(3600 / period_s, 3), 60)
    return Sensors(limits, int(hold))


def screen(
    history: History, sensors: Sensors, excluded: Sequence[tuple[float, float]] = ()
) -> tuple[History, dict[str, dict[str, int]]]:
    """The history with NaN for each untrusted reading, and how many those are by channel and reason."""
    samples = history.trace(sensors.reading).copy()
    unwanted = _within(history, excluded)
    left_out = {}
    for name, raw, checked in zip(history.names, history.samples.T, samples.T, strict=True):
        reasons = {
            "excluded": unwanted & np.isfinite(raw),
            "implausible": ~unwanted & np.isfinite(raw) & np.isnan(checked),
            "frozen": ~unwanted & frozen_rows(checked, sensors.limits[name]),
        }
        checked[unwanted | reasons["frozen"]] = np.nan
        if counts := {reason: int(rows.sum()) for reason, rows in reasons.items() if rows.any()}:
            left_out[name] = counts
    return replace(history, samples=samples), left_out


def _top_oil(
    plate: Nameplate, history: History, predict: Sequence[str], load: Sequence[str], ambient: str | None
) -> str | None:
    """Also refuses, before any fit, a history that the nameplate cannot be used with."""
    if not load or ambient is None:
        raise BadInput("[nameplate] needs the load and the ambient temperature. Give --load and --ambient.")
    if plate.top_oil is None and len(predict) > 1:
        raise BadInput("With several predicted columns, name the top oil as `top_oil` in [nameplate].")
    name = None if plate.top_oil is False else match_column(plate.top_oil or predict[0], history.names)
    for channel in history.channels:
        if channel.name in (name, ambient) and channel.unit in ("°F", "K"):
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
    return replace(limits, sentinels=(*limits.sentinels, *options.sentinels))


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
