"""Compares each thermometer with what the other channels say that it should read.

Far above means a fault of the asset, such as its cooling. Far below means a thermometer that has come loose.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edgethermo.monitor import levels
from edgethermo.monitor.alarms import Cause, Condition, delays
from edgethermo.monitor.answers import Answers, unsettled
from edgethermo.monitor.screening import Screening
from edgethermo_export.program import Floats
from edgethermo_export.signals import Feedback, Signal, clip, fill, isnan, minimum, number, setting, where
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Durable

LONGEST_PAUSE_HOURS = 5
# A fault's residual shrinks with the load, and a quiet night should not clear it.
CLEAR_HOURS = 6
# Rain and wind cool an asset by some degrees, so a reading must be further under its estimate than over it.
SMALLEST_LOW_LEVEL = 10.0
# Between this share of the low level and all of it, the alarm's delay pauses and does not start again.
NEARLY_LOW = 0.8
# With no model's estimate the heat balance watches alone, if its noise level is at most this.
LARGEST_PLAIN_LEVEL = 12.0
# With no history, a nameplate is all there is, and real units differ from theirs.
NAMEPLATE_LEVEL = 15.0


class Residual(NamedTuple):
    column: str
    conditions: list[Condition]
    """The one for a low reading is the last."""
    expected: Signal
    distrust: Signal
    """From 0 to 1 as the reading falls to its low level. It acts at once, where the alarm has a delay."""


class _Calibration(NamedTuple):
    high: float | None
    low: float
    margin: float
    """How much less exact the anchor is than the model."""
    delay: int


def residuals(screening: Screening, answers: Answers) -> Iterator[Residual]:
    errors = answers.record.truth - answers.record.model if answers.record else None
    estimates = {goal.column: index for index, goal in enumerate(answers.goals) if not goal.ticks}
    calibrations = {}
    for column in (name for name in dict.fromkeys(answers.columns) if name in screening.sensors.names):
        own = errors[:, estimates[column]] if errors is not None and column in estimates else None
        if calibration := _calibrate(screening, answers, column, own, column in estimates):
            calibrations[column] = calibration
    rise = max((own.delay for own in calibrations.values()), default=0)
    for column, calibration in calibrations.items():
        suffix = f":{column}" if len(calibrations) > 1 else ""
        yield _residual(
            screening, answers, column, estimates.get(column), calibration._replace(delay=rise), suffix
        )


def _calibrate(
    screening: Screening, answers: Answers, column: str, errors: Floats | None, is_estimated: bool
) -> _Calibration | None:
    options, hour, network = screening.options.alarms, screening.hour, answers.networks.get(column)
    validation = slice(screening.train_rows, None)
    rough = errors
    if network and screening.train_rows:
        rough = (screening.trusted.column(column) - network.fitted.values[column]).astype(np.float32)
    if (own := rough if errors is None else errors) is None or rough is None:
        high, low = (
            level or NAMEPLATE_LEVEL for level in (options.residual_level, options.residual_low_level)
        )
        return _Calibration(high, low, 0, levels.LONGEST_DELAY_HOURS * hour) if is_estimated else None
    high = (
        levels.seasonal_level(own, validation, hour)
        if options.residual_level is None
        else options.residual_level
    )
    worst = min(levels.seasonal_level(-own, validation, hour), 2 * levels.lasting_level(-own, hour))
    low = round(float(np.fmax(worst, SMALLEST_LOW_LEVEL)), 2)
    if not is_estimated:
        is_exact = screening.ambient and levels.noise_level(own[validation], hour) <= LARGEST_PLAIN_LEVEL
        return _Calibration(None, options.residual_low_level or low, 0, 0) if is_exact else None
    if math.isnan(high):
        raise BadInput(
            f"Validation has too few estimates of {column!r} to calibrate alarm_residual. "
            "Give more rows, or set residual_level or residual = false in [alarms]."
        )
    coarse, fine = (levels.noise_level(each[validation], hour) for each in (rough, own))
    delay = levels.shortest_delay(own, high, hour)
    return _Calibration(high, options.residual_low_level or low, float(np.fmax(coarse - fine, 0)), delay)


def _residual(
    screening: Screening,
    answers: Answers,
    column: str,
    index: int | None,
    calibration: _Calibration,
    suffix: str,
) -> Residual:
    sensors, network, main = screening.sensors, answers.networks.get(column), answers.main_inputs(column)
    simple = answers.physical(column)

    def unsound(names: list[str], memory: int) -> Signal:
        pause = min(memory, LONGEST_PAUSE_HOURS * screening.hour)
        return sensors.any_of(~sensors.sound, names) | unsettled(sensors, [names], [pause])[0]

    if index is None:
        expected, doubt, is_rough = simple, number(0), number(0) > 0
        memory = 0
    else:
        # The anchor does without the minor inputs, so losing one of them does not blind the alarm.
        memory, minor = answers.memories[index], [name for name in answers.estimated_from if name not in main]
        is_rough = (
            isnan(answers.model[index]) | unsound(minor, memory) if minor else isnan(answers.model[index])
        )
        is_rough |= answers.filling
        expected = where(is_rough, simple, answers.model[index])
        doubt = answers.doubt[index] + where(is_rough, calibration.margin, 0)
    doubt += network.doubt(column)[1] if network else 0
    reading = sensors.pick(where(sensors.fresh, sensors.raw, math.nan), [column])[0]
    excess = where(unsound([*main], memory), math.nan, reading - expected)
    clear_ticks = CLEAR_HOURS * screening.hour

    def condition(name: str, side: str, level: Signal, safe: Signal, sign: int, applies: Signal) -> Condition:
        raises, exact = (sign * excess > level + doubt) & applies, ~isnan(excess) & ~is_rough & applies
        # The low level is far out in the noise, so coming just inside it is no sign of health.
        telling = exact if sign > 0 else exact & (-excess <= NEARLY_LOW * level + doubt)
        rise_ticks = calibration.delay if sign > 0 else levels.LONGEST_DELAY_HOURS * screening.hour
        cause = Cause([f"{column}: {side} its estimate"], excess, sign * (level + doubt))
        alarm = "sensor" if index is None else "residual"
        return Condition(
            alarm,
            Durable(f"alarm_{name}", column),
            raises,
            exact & (sign * excess <= safe + doubt),
            telling | raises,
            delays(screening, name, rise_ticks, clear_ticks),
            cause,
        )

    conditions = []
    if (default := calibration.high) is not None:
        level = setting(f"residual_level{suffix}", default, f"How far {column} may run above its estimate")
        given = screening.options.alarms.residual_hysteresis
        hysteresis = default / 2 if given is None else given
        safe = level - setting(
            f"residual_hysteresis{suffix}", hysteresis, "How far under it alarm_residual clears"
        )
        conditions.append(condition("residual", "above", level, safe, 1, number(1)))
    low = setting(
        f"residual_low_level{suffix}", calibration.low, f"How far {column} may read under its estimate"
    )
    believable = ~sensors.any_of(sensors.unusual, [name for name in main if name != screening.ambient])
    if network and screening.load:
        # An asset that is switched off loses its no-load loss too, and rightly cools below its estimate.
        believable &= network.load() > 0.02 * network.network.highest_load
    conditions.append(condition("residual_low", "far below", low, 0.4 * low, -1, believable))
    # One low reading may be noise, so it takes two.
    earlier = Feedback(0.0)
    lately = earlier.feed(where(believable, fill(clip(-4 * excess / (low + doubt + 1e-3) - 3, 0, 1), 0), 0))
    return Residual(column, conditions, expected, minimum(lately, earlier))
