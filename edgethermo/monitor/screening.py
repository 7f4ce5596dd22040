"""Sets up the sensor checks for a history, and finds the rows that training and scoring can trust."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from edgethermo.data.durations import DAY_S, parse_duration
from edgethermo.data.history import History
from edgethermo.data.names import match_column
from edgethermo.monitor.asset import alarm_levels, excluded_periods, phase_columns, top_oil_column
from edgethermo.monitor.limits import Limits, frozen_rows, learn_limits, pace_of, sleeps, usual_silence
from edgethermo.monitor.options import ChannelOptions, MonitorOptions
from edgethermo.monitor.sensors import Form, Sensors
from edgethermo.progress import note
from edgethermo.thermal.estimator import CheckedReading
from edgethermo_export.signals import Signal, concat, fill, parameter, where
from edgethermo_export.signals import channel as raw
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import FAR


@dataclass(frozen=True)
class Screening:
    sensors: Sensors
    training_sensors: Sensors
    """The same, and those that a sensorless model has only in training."""
    history: History
    """The raw training rows and then the validation rows."""
    trusted: History
    """The same rows, with NaN where a check failed or the user excluded the period."""
    train_rows: int
    signals: Mapping[str, Signal]
    """Each channel for a family to read: checked, with short gaps bridged and NaN in long ones."""
    readings: Mapping[str, CheckedReading]
    """The same channels, for a thermal network."""
    excluded: tuple[tuple[float, float], ...]
    """The user's periods, as `History.times` counts them."""
    options: MonitorOptions
    top_oil: str | None
    """The channel that the nameplate takes as the measured top oil."""
    limits: Mapping[str, tuple[float, bool]]
    warnings: Mapping[str, tuple[float, bool]]
    """Each watched column's level, and whether that is its own or the one that the columns share."""
    phases: tuple[str, ...]
    plans: Mapping[str, Mapping[int, Signal]]
    """For each planned channel, what it is to read so many ticks from now."""
    remarks: tuple[str, ...] = ()
    """What training took for granted or set aside, for the report."""

    @property
    def load(self) -> tuple[str, ...]:
        return self.history.with_role("load")

    @property
    def ambient(self) -> str | None:
        return next(iter(self.history.with_role("ambient")), None)

    @cached_property
    def twins(self) -> dict[str, str]:
        """The inputs that read nearly the same as a predicted column, each with that column."""
        training = self.trusted[: self.train_rows]
        pairs = product(training.with_role("input"), () if self.withheld else training.with_role("predicted"))
        return self.options.choices.take(
            "twins", lambda: dict(pair for pair in pairs if training.timing and _are_twins(training, *pair))
        )

    @property
    def estimate_inputs(self) -> list[str]:
        """A twin, or a temperature with an alarm of its own, would follow a fault and so hide it."""
        asked = {match_column(typed, self.history.names) for typed in self.options.asked.input}
        watched = {*self.phases, *self.limits, *self.warnings, *self.twins} - asked
        hidden = {
            *self.history.with_role("predicted"),
            *watched.intersection(self.history.with_role("input")),
        }
        return [name for name in self.signals if name not in hidden]

    @property
    def withheld(self) -> tuple[str, ...]:
        """The columns that have no sensor in the field."""
        return self.history.with_role("predicted") * self.options.asked.sensorless

    @property
    def pace(self) -> int:
        return self.sensors.pace


def learn_sensors(
    training: History,
    options: MonitorOptions,
    known: Mapping[str, Limits] | None = None,
    predicted: Sequence[str] = (),
) -> Sensors:
    """The checks that follow from the training rows, or are `known` without any, and the user's options.

    What is predicted at an operating point has no sensor on the device.
    """
    timing, limits = training.timing, {}
    period_s = timing.period_s if timing else math.inf
    levels, phases = alarm_levels(options.asked.limit, training, predicted), phase_columns(training, options)
    rows = ~_within(training, excluded_periods(training, options))
    channels = [channel for channel in training.channels if timing or channel.role != "predicted"]
    off = options.sensors.off
    start, end = (3600.0 * time.hour + 60 * time.minute for time in off) if off else (0, 0)
    # Nights lengthen with the seasons, and nobody can tell one from an outage before the next day.
    is_sleeper = (
        off is None
        and timing
        and any(sleeps(training.column(n), period_s) for n in training.with_role("predicted"))
    )
    asleep = math.ceil(DAY_S / period_s) if is_sleeper and not training.runs else 0
    for channel in channels:
        name, readings = channel.name, training.column(channel.name)[rows]
        learnt = (known or {}).get(name) or learn_limits(
            readings,
            timing and period_s,
            temperature=channel.role in ("predicted", "ambient") or name in (*phases, *levels),
            alarm_limit=levels[name][0] if name in levels else None,
            kelvin=training.kelvin(name),
        )
        if channel.standing:
            # A value that stands is steady, not frozen. A source that has died falls silent.
            learnt = replace(learnt, frozen=FAR, silent=usual_silence(readings))
        if channel.role == "cooling":
            learnt = replace(learnt, frozen=FAR, jump=FAR)
        elif channel.role == "load" and options.nameplate:
            # However lightly it has been loaded so far, an emergency can ask this much of it.
            learnt = replace(learnt, wild=max(learnt.wild, 2.5 * options.nameplate.rated_load))
        limits[name] = replace(
            learnt,
            sentinels=channel.rules.codes,
            off_from_s=start,
            off_for_s=(end - start) % DAY_S,
            asleep=asleep,
        )
    for typed, own in options.sensors.channels.items():
        name = match_column(typed, list(limits))
        limits[name] = _overridden(limits[name], own, period_s)
        if limits[name].low >= limits[name].high:
            raise BadInput(f"In [sensors.channels], `low` of {name!r} must be below its `high`.")
    if timing is None:
        return Sensors({name: replace(own, cadence=1) for name, own in limits.items()}, None)
    given, pace = options.sensors.hold, pace_of(training)
    hold = int(parse_duration(given) / period_s) if given else max(pace, 3)
    form = Form(*options.choices.take("sensor checks", lambda: Form.of(limits)))
    limits = {name: form.holding(name, own) for name, own in limits.items()}
    return Sensors(limits, hold, [channel.role for channel in channels], pace, form)


def check_sensors(
    history: History,
    train_rows: int,
    options: MonitorOptions,
    sensors: Sensors | None = None,
    predicted: Sequence[str] = (),
) -> Screening:
    """Notes what the checks leave out of `history`, which holds the training and validation rows.

    `predicted` names the predicted columns that are no channels of it.
    """
    top_oil = top_oil_column(options.nameplate, history) if options.nameplate else None
    sensors = sensors or learn_sensors(history[:train_rows], options)
    excluded = excluded_periods(history, options)
    trusted, left_out = screen(history, sensors, excluded)
    if left_out:
        rows = (np.isfinite(history.samples) & np.isnan(trusted.samples)).any(axis=1).sum()
        note(f"Left out readings in {rows:,} of {len(history):,} rows: {_summary(left_out)}.")
    training_sensors = sensors
    if options.asked.sensorless and history.timing:
        sensors = sensors.without(history.with_role("predicted"))
    signals = {name: sensors.bridged[index] for index, name in enumerate(sensors.names)}
    parts = sensors.latest, sensors.overdue, sensors.stale, sensors.jumps.confirmed, sensors.jumps.unproven
    readings = {name: CheckedReading(*(each[at] for each in parts)) for at, name in enumerate(sensors.names)}
    limits, warnings = (
        alarm_levels(given, history, predicted) for given in (options.asked.limit, options.asked.warning)
    )
    for name in limits.keys() & warnings.keys():
        if warnings[name][0] >= limits[name][0]:
            raise BadInput(f"The --warning for {name!r} must be below its --limit, {limits[name][0]:g}.")
    phases, plans = phase_columns(history, options), _plans(history, sensors)
    return Screening(
        sensors,
        training_sensors,
        history,
        trusted,
        train_rows,
        signals,
        readings,
        excluded,
        options,
        top_oil,
        limits,
        warnings,
        phases,
        plans,
    )


def screen(
    history: History, sensors: Sensors, excluded: Sequence[tuple[float, float]] = ()
) -> tuple[History, dict[str, dict[str, int]]]:
    """The history with NaN for each untrusted reading, and how many those are by channel and reason."""
    samples, unwanted, left_out = history.samples.copy(), _within(history, excluded), {}
    proven = history.trace(sensors.screened)[:, 0]
    for name, accepted in zip(sensors.names, proven.T, strict=True):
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


def _are_twins(history: History, name: str, column: str) -> bool:
    """Near each other, or the same on another scale."""
    pairs = np.array([history.column(name), history.column(column)], float)
    one, other = pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    if len(one) < 10 or not np.ptp(pairs, axis=1).all():
        return False
    spread = np.abs(other - np.median(other)).mean()
    return bool(np.abs(one - other).mean() < spread / 3 or np.corrcoef(pairs)[0, 1] > 0.9995)


def _plans(history: History, sensors: Sensors) -> dict[str, dict[int, Signal]]:
    """A plan counts from its last point back, and a hole in it takes the next later value."""
    plans: dict[str, dict[int, Signal]] = {}
    for name in dict.fromkeys(str(channel.column) for channel in history.plans):
        own, limits = [c for c in history.plans if c.column == name], sensors.limits[name]
        planned = concat([raw(channel.name) for channel in own])
        planned = where(
            (planned >= parameter(limits.low)) & (planned <= parameter(limits.high)), planned, math.nan
        )
        later, plans[name] = planned[-1], {}
        for index, channel in reversed([*enumerate(own)]):
            later = plans[name][round(channel.horizon_s / history.period_s)] = fill(planned[index], later)
    return plans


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
