"""What raises each alarm, and what clears it."""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgethermo.monitor.alarms import Condition
from edgethermo.monitor.answers import Answers
from edgethermo.monitor.screening import Screening
from edgethermo_export.program import Floats
from edgethermo_export.signals import Signal, isnan, maximum, number, setting, where
from edgethermo_runtime.errors import BadInput

SMALLEST_RESIDUAL_LEVEL, MOST_SEASONAL_GAIN = 2.0, 1.5
# Of the history that the user gave as healthy, this share may raise the residual alarm.
TOLERATED_SHARE = 0.0005
LONGEST_DELAY_HOURS, LONGEST_PAUSE_HOURS, CLEAR_HOURS = 4, 5, 6


class Conditions:
    """An hour here is a whole number of ticks, and 60 at most, as a fast asset is sampled fast."""

    def __init__(self, screening: Screening, answers: Answers) -> None:
        self.sensors, self.answers = screening.sensors, answers
        self.options = screening.options.alarms
        self.period_s = timing.period_s if (timing := screening.history.timing) else 3600
        self.hour = min(math.ceil(3600 / self.period_s), 60)

    def limit(self, limit: float) -> Iterator[Condition]:
        sensors, answers = self.sensors, self.answers
        level = setting("limit", limit, "The temperature above which alarm_limit and alarm_forecast rise")
        safe = level - setting(
            "limit_hysteresis", self.options.limit_hysteresis, "How far under it they clear"
        )
        all_sound = ~sensors.any_of(~sensors.sound, answers.required)
        for column in dict.fromkeys(answers.columns):
            own = [index for index, goal in enumerate(answers.goals) if goal.column == column]
            if column not in sensors.names:
                value = reduce(maximum, [answers.value[index] for index in own])
                yield Condition(
                    "limit", column, value > level, value <= safe, ~isnan(value), self._delays("limit", 0, 0)
                )
                continue
            channel = sensors.names.index(column)
            reading, fresh = sensors.reading[channel], sensors.fresh[channel]
            yield Condition(
                "limit",
                column,
                reading > level,
                fresh & (reading <= safe),
                fresh,
                self._delays("limit", 0, 0),
            )
            # With no forecast and perhaps no sensor, the estimate is the only warning.
            watched = [index for index in own if answers.goals[index].ticks] or own
            peak = reduce(maximum, [answers.value[index] for index in watched])
            delays = self._delays("forecast", 0, self.hour)
            yield Condition("forecast", column, peak > level, all_sound & (peak <= safe), all_sound, delays)

    def residual(self, residuals: Floats, of_fallback: Floats, validation: slice) -> Iterator[Condition]:
        """The model's residuals and the fallback's are `[rows, goals]`, over training and validation."""
        answers, options = self.answers, self.options
        levels = {
            index: self._residual_level(goal.column, residuals[:, index], validation)
            for index, goal in enumerate(answers.goals)
            if not goal.ticks
        }
        rise = max(
            (self._residual_delay(residuals[:, index], level) for index, level in levels.items()), default=0
        )
        # A fault's residual shrinks with the load, and a quiet night should not clear it.
        delays = self._delays("residual", rise, CLEAR_HOURS * self.hour)
        unsettled = answers.settling(LONGEST_PAUSE_HOURS * self.hour)
        doubtful = unsettled | self.sensors.any_of(~self.sensors.sound, answers.estimated_from)
        excess = where(doubtful, math.nan, answers.measured - answers.model)
        for index, default in levels.items():
            column, own = answers.columns[index], excess[index]
            suffix = f":{column}" if len(levels) > 1 else ""
            level = setting(
                f"residual_level{suffix}", default, f"How far {column} may run above its estimate"
            )
            hysteresis = setting(
                f"residual_hysteresis{suffix}",
                default / 2 if options.residual_hysteresis is None else options.residual_hysteresis,
                "How far under its level alarm_residual clears",
            )
            raises, known = own > level, ~isnan(own)
            if answers.minor[index]:
                coarse, fine = (self._noise_level(r[validation, index]) for r in (of_fallback, residuals))
                rough = self._rough_excess(index) - float(np.fmax(coarse - fine, 0))
                raises, known = raises | (rough > level), known | ~isnan(rough)
            yield Condition("residual", column, raises, own <= level - hysteresis, known, delays)

    def sensor(self) -> Condition:
        sensors, answers = self.sensors, self.answers
        broken, doubtful = sensors.rejected | sensors.frozen | sensors.stale, ~sensors.sound
        if answers.optional:
            watched = setting("watch_optional", 1, "0 once an optional sensor has been taken away for good")
            required = number(np.array([name in answers.required for name in sensors.names]))
            expected = ((sensors.seen | sensors.rejected) & watched) | required
            broken, doubtful = broken & expected, doubtful & expected
        names = [name for name in sensors.names if name in (*answers.required, *answers.optional)]
        raises, clears = sensors.any_of(broken, names), ~sensors.any_of(doubtful, names)
        return Condition(
            "sensor", None, raises, clears, raises | clears, self._delays("sensor", 0, self.hour)
        )

    def _delays(self, alarm: str, rise_ticks: int, clear_ticks: int) -> tuple[Signal, Signal]:
        def delay(name: str, ticks: int, description: str) -> Signal:
            configured = getattr(self.options, name)
            return setting(
                name, ticks * self.period_s if configured is None else configured, description, "s"
            )

        return (
            delay(f"{alarm}_delay_s", rise_ticks, f"Seconds that its cause must last to raise alarm_{alarm}"),
            delay(f"{alarm}_clear_delay_s", clear_ticks, f"Seconds without it that clear alarm_{alarm}"),
        )

    def _rough_excess(self, index: int) -> Signal:
        """The reading's excess over the fallback while only minor inputs are lost, and otherwise NaN."""
        sensors, answers = self.sensors, self.answers
        minor = answers.minor[index]
        main = [name for name in answers.estimated_from if name not in minor]
        applies = sensors.any_of(sensors.stale | sensors.frozen, minor) & ~sensors.any_of(
            ~sensors.sound, main
        )
        return where(applies, answers.measured[index] - answers.fallback[index], math.nan)

    def _residual_level(self, column: str, residuals: Floats, validation: slice) -> float:
        if self.options.residual_level is not None:
            return self.options.residual_level
        if math.isnan(level := self._noise_level(residuals[validation])):
            raise BadInput(
                f"Validation has too few estimates of {column!r} to calibrate alarm_residual. "
                "Give more rows, or set residual_level or residual = false in [alarms]."
            )
        # Validation is one season. Others may raise the level, but too little for a fault in them to hide.
        spells = _sustained(residuals, LONGEST_DELAY_HOURS * self.hour)
        seasonal = float(np.quantile(spells, 1 - TOLERATED_SHARE)) if len(spells) else level
        return round(min(max(level, seasonal), MOST_SEASONAL_GAIN * level), 2)

    def _noise_level(self, residuals: Floats) -> float:
        """From quantiles, so that a short fault in validation does not set the level meant to catch it."""
        sustained = _sustained(residuals, self.hour)
        if len(sustained) < 8:
            return math.nan
        deviation = np.nanquantile(np.abs(residuals), 0.9) / 1.645
        return round(
            float(max(4 * deviation, 1.25 * np.quantile(sustained, 0.99), SMALLEST_RESIDUAL_LEVEL)), 2
        )

    def _residual_delay(self, residuals: Floats, level: float) -> int:
        """The shortest that outlasts the history's own spells above the level, such as sun on the tank."""
        for hours in range(1, LONGEST_DELAY_HOURS):
            sustained = _sustained(residuals, hours * self.hour)
            if np.sum(sustained > level) <= TOLERATED_SHARE * len(sustained):
                return hours * self.hour
        return LONGEST_DELAY_HOURS * self.hour


def _sustained(residuals: Floats, delay_ticks: int) -> Floats:
    """At each row with a residual, the level that it has stayed above throughout the delay."""
    known = residuals[np.isfinite(residuals)]
    return sliding_window_view(known, delay_ticks + 1).min(axis=1) if len(known) > delay_ticks else known[:0]
