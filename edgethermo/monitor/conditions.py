"""What raises and clears the alarms on a level, and the alarm on the sensors."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from edgethermo.monitor.alarms import Cause, Condition, delays
from edgethermo.monitor.answers import Answers
from edgethermo.monitor.screening import Screening
from edgethermo_export.signals import (
    Feedback,
    Signal,
    any_of,
    concat,
    equal,
    isnan,
    largest,
    maximum,
    number,
    setting,
    total,
    where,
)
from edgethermo_runtime.interface import FAR, Durable

SENSOR_CHECKS = ("rejected as no measurement", "jumped with nothing to bear it out", "frozen", "missing")


def above(
    screening: Screening,
    alarm: str,
    column: str | None,
    label: str,
    value: Signal,
    level: Signal,
    known: Signal,
    clear: float = 0,
) -> Condition:
    """A value over a level raises it, and a `known` one that is the hysteresis under the level clears it."""
    hysteresis = screening.options.alarms.limit_hysteresis
    safe = level - setting(
        "limit_hysteresis", hysteresis, "How far under its level an alarm on a level clears"
    )
    return Condition(
        alarm,
        Durable(f"alarm_{alarm}", column),
        value > level,
        known & (value <= safe),
        known,
        delays(screening, alarm, 0, clear),
        Cause([label], value, level),
    )


def level_conditions(screening: Screening, answers: Answers) -> Iterator[Condition]:
    """A reading over its limit or its warning level, and a forecast over the limit."""
    sensors = screening.sensors
    all_sound = ~sensors.any_of(~sensors.sound, answers.required)
    for column, alarm, name, degrees in level_settings(screening):
        level = setting(name, degrees, f"The temperature above which alarm_{alarm} rises")
        words = "limit" if alarm == "limit" else "warning level"
        own = {
            goal.ticks: answers.value[at] for at, goal in enumerate(answers.goals) if goal.column == column
        }
        # With no forecast and perhaps no sensor, the estimate is the only warning.
        ahead = [value for ticks, value in own.items() if ticks]
        peak = reduce(maximum, ahead or [*own.values()] or [number(0)])
        said = f"{column}: {'forecast' if ahead else 'estimate'} above its {words}"
        if is_measured := column in sensors.names:
            # Even a reading that has jumped counts here, as no doubt may delay this alarm.
            at = sensors.names.index(column)
            label, value, known = f"{column}: above its {words}", sensors.plausible[at], sensors.fresh[at]
        else:
            label, value = (f"{column}: estimate above its {words}", own[0]) if 0 in own else (said, peak)
            known = ~isnan(value)
        yield above(screening, alarm, column, label, value, level, known)
        if alarm == "limit" and (bool(own) if is_measured else ahead and 0 in own):
            yield above(screening, "forecast", column, said, peak, level, all_sound, 1)


def level_settings(screening: Screening) -> list[tuple[str, str, str, float]]:
    """The column, the alarm, the setting and its default, for each level. Columns may share a setting."""
    return [
        (column, alarm, f"{alarm}:{column}" if is_own and len(levels) > 1 else alarm, degrees)
        for alarm, levels in (("limit", screening.limits), ("warning", screening.warnings))
        for column, (degrees, is_own) in levels.items()
    ]


def sensor_condition(screening: Screening, required: Sequence[str], optional: Sequence[str]) -> Condition:
    """An optional sensor is watched once it has given a reading."""
    sensors = screening.sensors
    expected = number(np.isin(sensors.names, required)) > 0
    if optional:
        watched = setting("watch_optional", 1, "0 once an optional sensor has been taken away for good")
        expected |= (sensors.seen | sensors.rejected) & watched & number(np.isin(sensors.names, optional))
    period_s = timing.period_s if (timing := screening.history.timing) else 0
    raw = where(abs(sensors.raw) < FAR, sensors.raw, math.nan)
    low, high = sensors.each("low"), sensors.each("high")
    # Each check's value and level: a reading and the end of its range, the last proven reading, or seconds.
    checks = [
        (sensors.rejected, raw, where(raw < low, low, where(raw > high, high, math.nan))),
        (sensors.jumps.lasting & ~isnan(sensors.plausible), raw, sensors.jumps.proven),
        (sensors.frozen, raw, sensors.each("frozen") * period_s),
        (sensors.lost, sensors.missed * period_s, sensors.patience * period_s),
    ]
    # A channel's first failed check stands for it, and the earliest check then picks the channel.
    count, labels = (
        len(sensors.names),
        [f"{name}: {check}" for check in SENSOR_CHECKS for name in sensors.names],
    )
    index, value, level = number(np.full(count, len(labels))), checks[-1][1], checks[-1][2]
    for at, (failed, own_value, own_level) in reversed([*enumerate(checks)]):
        index = where(failed & expected, at * count + np.arange(count), index)
        value, level = where(failed, own_value, value), where(failed, own_level, level)
    first = -largest(-index)
    why = concat([first, *(total(where(equal(index, first), each, 0)) for each in (value, level))])
    raises, clears = first < len(labels), ~any_of(~sensors.sound & expected)
    if period_s:
        # The alarm outlasts its cause by its clear delay.
        last = Feedback(np.full(3, math.nan))
        why = last.feed(where(raises, why, last))
    waits = delays(screening, "sensor", 0, 1)
    return Condition(
        "sensor",
        Durable("alarm_sensor"),
        raises,
        clears,
        raises | clears,
        waits,
        Cause(labels, why[1], why[2], why[0]),
    )
