"""Puts an observer on each thermometer, and turns what it finds into alarms.

Far above its estimate is a fault of the asset, such as its cooling. Far below is a probe that has come off.
"""

import math
from typing import Any

import numpy as np

from edgethermo.monitor.alarms import Cause, Condition, delays
from edgethermo.monitor.answers import Answers
from edgethermo.monitor.extrapolation import novelty
from edgethermo.thermal.observer import Noise, Observer, smallest_fault
from edgethermo_export.signals import (
    Feedback,
    Signal,
    clip,
    concat,
    fill,
    isnan,
    largest,
    maximum,
    minimum,
    number,
    parameter,
    setting,
    where,
)
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Durable, Output

# Deviations, and the least kelvins, above the estimate. Sun on a tank passes within the delay, in paces.
LEVEL, LEAST_LEVEL, DELAY = 5, 2.0, 4
# Paces. A fault's residual shrinks with the load, and a quiet night should not clear it.
CLEAR_DELAY = 6
# Deviations, and the least kelvins, below it. Rain and wind cool a healthy asset by some degrees.
LOW_LEVEL, LEAST_LOW_LEVEL = 4, 10.0
# The share of its usual rise that an asset may gain. Healthy inverters wander by up to 0.16 in four years.
MOST_DRIFT = 0.2
# Kelvins. A model with no estimate is watched by its network, if that deviates by no more than this.
ROUGHEST_NETWORK = 3.0
# With no history a nameplate is all there is, and real units differ from theirs by some kelvins.
NAMEPLATE_NOISE = Noise(block=3.0, day=3.0, rise=30.0, scale=30.0, blocks_a_day=24)
# An asset with less than this share of its highest load may be off, and rightly cools below its estimate.
IDLE = 0.02
LEAST_ERRORS = 8
# How many times as far the network may stray as the estimate that it stands in for.
ROUGHER = 2


def watch(answers: Answers) -> dict[str, "Thermometer"]:
    """By column, for those that have a sensor and something exact enough to compare it with."""
    screening = answers.screening
    noises = {name: _noise(answers, name) for name in answers.columns if name in screening.sensors.names}

    def is_exact(name: str) -> bool:
        noise, most = noises[name], ROUGHEST_NETWORK * screening.history.kelvin(name)
        return bool(noise and (name in answers.estimates or noise.block <= most))

    names = screening.options.choices.take("watched columns", lambda: [*filter(is_exact, noises)])
    watched = {name: noises[name] or NAMEPLATE_NOISE for name in names}
    # A history that never came near the level has less to wait out.
    is_calm = all(noise.worst < LEVEL * noise.block for noise in watched.values())
    delay = DELAY // 2 if is_calm else DELAY
    return {
        name: Thermometer(answers, name, noise, delay, len(watched) > 1) for name, noise in watched.items()
    }


class Thermometer:
    def __init__(self, answers: Answers, column: str, noise: Noise, delay: int, has_sisters: bool) -> None:
        self.column, self._noise, self._screening = column, noise, (screening := answers.screening)
        self._suffix, self._kelvin = f":{column}" * has_sisters, screening.history.kelvin(column)
        sensors, network, at = screening.sensors, answers.networks.get(column), answers.estimates.get(column)
        inputs, own = answers.main_inputs(column), answers.columns.index(column)

        # The network does without the minor inputs, so losing one of them does not blind the alarm.
        model = (
            answers.physical(column) if at is None else where(answers.filling, math.nan, answers.model[at])
        )
        self.expected, self._is_exact = fill(model, answers.physical(column)), ~isnan(model)
        error = answers.measured[own] - self.expected
        read = {name: screening.signals[name] for name in (*inputs, *answers.estimated_from)}
        # Until a change-only input speaks again, nobody can tell a fault from the death of its source.
        self._observer = observer = Observer(
            column,
            noise,
            screening.pace,
            where(sensors.any_of(~sensors.sound | sensors.silent, inputs), math.nan, error),
            self.expected - _base(answers, column)[0],
            novelty(screening, read | {column: self.expected}) if screening.train_rows else number(0),
            setting(f"repairs{self._suffix}", 0, f"Add 1 after a repair, to make {column} forget its drift"),
        )
        self._scale = observer.scale * where(self._is_exact, 1, ROUGHER)

        # What the estimate missed while it could not be right lingers, as long as the model remembers.
        is_on = network.load() >= parameter(IDLE * network.network.highest_load) if network else number(1) > 0
        is_wild = sensors.any_of(sensors.jumps.lasting, inputs)
        ticks = max(answers.memories[own if at is None else at] / 3, network.slowest_ticks if network else 1)
        before = Feedback(np.zeros(2))
        fading = where(before < 1e-6, 0, before * parameter(math.exp(-1 / (1.5 * ticks))))
        missed = maximum(fill(concat([error, -error]), before), 0)
        lingering = before.feed(where(concat([is_wild, is_wild | ~is_on]), missed, fading))
        unsettled = lingering + (network.doubt(column)[1] if network else 0)
        above, below = (unsettled[side] + (0 if at is None else answers.doubt[at]) for side in (0, 1))

        self._usual_level = round(max(LEVEL * noise.block, LEAST_LEVEL * self._kelvin), 2)
        self._level = self._setting(
            "level", self._usual_level, f"How far {column} may run above its estimate"
        )
        self._learnt = parameter(self._usual_level)
        self._tolerance = maximum(self._level * (1 / self._learnt), 0.1)
        # Heat beyond all of training may never come, as when a fan starts, so a probe need not show it.
        if screening.train_rows:
            below = below + fill(maximum(self.expected - parameter(sensors.limits[column].usual_high), 0), 0)
        self.reads_low, low = self._low(is_on, below, "sensor" if at is None else "residual")
        self.conditions = [
            self._high(above, delay),
            *[self._slow()] * bool(screening.train_rows),
            self.reads_low,
        ]

        # One low reading may be noise, so it takes two.
        earlier = Feedback(0.0)
        lately = earlier.feed(where(is_on, fill(clip(-4 * observer.below / (low + 1e-3) - 3, 0, 1), 0), 0))
        self.distrust = maximum(minimum(lately, earlier), answers.reads_low[own])
        """From 0 to 1 as the reading falls to its low level. It acts at once, where the alarm has a delay."""
        is_telling = is_on & self._is_exact & ~sensors.any_of(sensors.jumps.unproven, [column])
        trust = (1 - self.distrust) * maximum(1 - largest(unsettled) * (1 / self._learnt), 0)
        observer.learn(where(is_telling, trust, 0), self._tolerance)

    @property
    def drift(self) -> tuple[Output, Signal]:
        output = Output(f"{self.column}_drift", unit="%", role="drift", column=self.column)
        return output, self._observer.drift * 100

    @property
    def sensitivity(self) -> dict[str, Any]:
        """The smallest faults that it would catch in hours and in weeks, and the drift that it allows."""
        level = self._screening.options.alarms.residual_level or self._usual_level
        tolerance = level / self._usual_level
        weeks = smallest_fault(self._noise) * tolerance
        return {"hours": max(level, weeks), "weeks": weeks, "drift": MOST_DRIFT * tolerance}

    def _setting(self, name: str, learnt: float, description: str) -> Signal:
        given = getattr(self._screening.options.alarms, f"residual_{name}")
        return setting(f"residual_{name}{self._suffix}", learnt if given is None else given, description)

    def _high(self, doubt: Signal, delay: int) -> Condition:
        """The learnt level follows the noise both ways. One that the user has set is never lowered."""
        level, excess = self._level, self._observer.above
        given = self._screening.options.alarms.residual_level or self._usual_level
        hysteresis = self._setting("hysteresis", given / 2, "How far under its level alarm_residual clears")
        least = where(abs(level - self._learnt) < 0.01, parameter(LEAST_LEVEL * self._kelvin), level)
        # Only the deviations widen. If the least level did too, a better model would catch less.
        deviations = min(LEVEL * self._noise.block / (LEAST_LEVEL * self._kelvin), 1)
        own = maximum(level * self._scale * where(self._is_exact, parameter(deviations), 1), least)
        now, known = own + doubt, ~isnan(excess) & self._is_exact
        return Condition(
            "residual",
            Durable("alarm_residual", self.column),
            excess > now,
            known & (excess <= now - hysteresis * own / maximum(level, 1e-3)),
            known | (excess > now),
            delays(self._screening, "residual", delay, CLEAR_DELAY),
            Cause([f"{self.column}: above its estimate"], excess, now),
        )

    def _slow(self) -> Condition:
        observer, scale, day = self._observer, parameter(self._noise.scale), parameter(self._noise.day)
        # In a season that training never saw, wear cannot be told from the model's own error.
        most = MOST_DRIFT * self._tolerance + observer.season
        has_drifted, labels = (
            observer.drift > most,
            ["above its estimate for days", "hotter than when it was trained"],
        )
        return Condition(
            "residual",
            Durable("alarm_residual_slow", self.column),
            has_drifted | (observer.proof > 1),
            (observer.drift < 0.9 * most) & (observer.proof < 0.8),
            number(1) > 0,
            (number(0), number(0)),
            Cause(
                [f"{self.column}: {label}" for label in labels],
                where(has_drifted, observer.drift * scale, observer.lately),
                where(has_drifted, most * scale, day * self._tolerance),
                number(has_drifted),
            ),
        )

    def _low(self, is_on: Signal, doubt: Signal, alarm: str) -> tuple[Condition, Signal]:
        excess = self._observer.below
        level = self._setting(
            "low_level",
            round(max(LEAST_LOW_LEVEL * self._kelvin, LOW_LEVEL * self._noise.block), 2),
            f"How far {self.column} may read under its estimate",
        )
        now = level + doubt + parameter(2 * self._noise.block) * maximum(self._scale - 1, 0)
        raises, known = is_on & (-excess > now), is_on & ~isnan(excess) & self._is_exact
        condition = Condition(
            alarm,
            Durable("alarm_residual_low", self.column),
            raises,
            known & (-excess <= 0.4 * now),
            # The level is far out in the noise, so coming just inside it is no sign of health.
            raises | (known & (-excess <= 0.6 * now)),
            delays(self._screening, "residual_low", DELAY, CLEAR_DELAY),
            Cause([f"{self.column}: far below its estimate"], excess, -now),
        )
        return condition, now


def _noise(answers: Answers, column: str) -> Noise | None:
    screening, at, network = answers.screening, answers.estimates.get(column), answers.networks.get(column)
    if answers.past is None:
        return None if at is None else NAMEPLATE_NOISE
    if at is not None:
        noise = _noise_of(answers, column, answers.past.model[:, at])
        if noise is None and screening.options.alarms.residual_level is None:
            raise BadInput(
                f"There are too few estimates of {column!r} to calibrate alarm_residual. "
                "Give more rows, or set residual_level or residual = false in [alarms]."
            )
        return noise or NAMEPLATE_NOISE
    return (
        _noise_of(answers, column, network.fitted.values[column]) if network and screening.ambient else None
    )


def _noise_of(answers: Answers, column: str, said: Any) -> Noise | None:
    screening, history = answers.screening, answers.screening.trusted
    errors = (history.column(column) - said).astype(float)
    if np.isfinite(errors).sum() < LEAST_ERRORS:
        return None
    return Noise.of(
        errors, said - _base(answers, column)[1], history.period_s, screening.pace, history.kelvin(column)
    )


def _base(answers: Answers, column: str) -> tuple[Any, Any]:
    """What a rise counts from, in the program and in the history: the ambient, or the coolest reading."""
    screening, network = answers.screening, answers.networks.get(column)
    if network and (ambient := network.network.wiring.ambient):
        gain, shift = network.network.wiring.scales[ambient]
        return screening.signals[ambient] * gain + shift, screening.trusted.column(ambient) * gain + shift
    return parameter(coolest := screening.sensors.limits[column].usual_low), coolest
