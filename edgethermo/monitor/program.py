"""Puts the fits, the sensor checks, the intervals and the alarms together into the program that ships."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from edgethermo.monitor.alarms import Watch, latch, residual_level
from edgethermo.monitor.answers import Answers
from edgethermo.monitor.intervals import bounds, calibrate
from edgethermo.monitor.nameplate import Transformer
from edgethermo.monitor.options import AlarmOptions
from edgethermo.monitor.screening import Screening, period_of
from edgethermo.monitor.sensors import Sensors
from edgethermo.task import Fit
from edgethermo_export.assembly import build
from edgethermo_export.program import Floats, Program
from edgethermo_export.signals import Signal, concat, isnan, maximum, number, setting, where
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Output


def build_program(screening: Screening, fits: Sequence[Fit]) -> Program:
    """The whole step, with its intervals and its residual alarm calibrated on the validation rows."""
    intervals, alarms, limit = screening.options.intervals, screening.options.alarms, screening.limit
    history, sensors = screening.history, screening.sensors
    period_s = period_of(history)
    plate = screening.options.nameplate
    answers = Answers(screening, fits, (*screening.load, str(screening.ambient)) if plate else ())
    model, fallback, truth = _validation(screening, answers, fits)

    ends = {"": answers.value}
    if intervals.enabled:
        unscored = np.isnan(truth - np.fmax(model, fallback)).all(axis=0)
        if unscored.any():
            raise BadInput(
                f"No validation row can check {answers.goals[unscored.argmax()].name}, to calibrate its "
                "interval. Give more rows or another --split, or set enabled = false in [intervals]."
            )
        start = calibrate(model, fallback, truth, intervals.coverage, period_s)
        ends["_low"], ends["_high"] = bounds(answers, start, intervals.coverage, period_s)
    units = {channel.name: channel.unit for channel in history.channels}
    outputs = [
        (Output(goal.name + suffix, unit=units[goal.column]), vector[index])
        for index, goal in enumerate(answers.goals)
        for suffix, vector in ends.items()
    ]
    settling = max(fit.memory for fit in fits)
    if plate:
        transformer = Transformer(screening, plate, answers.optional)
        outputs += [
            (output, where(answers.valid, value, math.nan)) for output, value in transformer.outputs()
        ]
        settling = max(settling, transformer.memory)
    watches = [
        *(_limit_watches(sensors, answers, limit, alarms) if limit is not None else ()),
        *(_residual_watches(sensors, answers, truth - model, alarms, period_s) if alarms.residual else ()),
        _sensor_watch(sensors, answers),
    ]
    outputs += [*latch(watches, alarms, period_s), (Output("status", "status"), answers.status)]

    channels = [
        channel._replace(optional=channel.name not in answers.required) for channel in history.channels
    ]
    program = build(channels, outputs, history.timing)
    # Windows fill with NaN only once the hold has run out, and the sensor alarm's delay starts then too.
    settling += math.ceil(alarms.sensor_delay_s / period_s)
    memory = program.interface.memory + sensors.hold + 1 + settling
    return replace(program, interface=program.interface._replace(memory=memory))


def _validation(screening: Screening, answers: Answers, fits: Sequence[Fit]) -> tuple[Floats, ...]:
    """`[validation rows, goals]` of the model's answer, the fallback's and the truth."""
    history, trusted = screening.history, screening.trusted
    model, fallback = np.split(history.trace(concat([answers.model, answers.fallback])), 2, axis=1)
    readings = np.column_stack([trusted.column(column) for column in answers.columns])
    truth = np.full_like(readings, np.nan)
    held_out = {goal: values for fit in fits for goal, values in fit.held_out.items()}
    for index, goal in enumerate(answers.goals):
        model[:, index] = held_out.get(goal, model[:, index])
        ahead = readings[goal.ticks :, index]
        truth[: len(ahead), index] = ahead
    truth[np.isnan(readings)] = np.nan
    rows = slice(screening.train_rows if screening.train_rows < len(history) else 0, None)
    return model[rows], fallback[rows], truth[rows]


def _limit_watches(
    sensors: Sensors, answers: Answers, limit: float, options: AlarmOptions
) -> Iterator[Watch]:
    level = setting("limit", limit, "The temperature above which alarm_limit and alarm_forecast rise")
    safe = level - setting("limit_hysteresis", options.limit_hysteresis, "How far under the limit they clear")
    inputs_sound = ~sensors.any_of(~sensors.sound, answers.required)
    for column in dict.fromkeys(answers.columns):
        channel = sensors.names.index(column)
        reading, sound = sensors.reading[channel], sensors.sound[channel]
        yield Watch("limit", column, reading > level, sound & (reading <= safe), sound)
        # A virtual sensor has no forecast, and where no sensor is fitted its estimate is the only warning.
        own = [
            i
            for i, g in enumerate(answers.goals)
            if g.column == column and (g.ticks or column in answers.optional)
        ]
        peak = reduce(maximum, [answers.value[index] for index in own])
        yield Watch("forecast", column, peak > level, inputs_sound & (peak <= safe), inputs_sound)


def _residual_watches(
    sensors: Sensors, answers: Answers, residuals: Floats, options: AlarmOptions, period_s: float
) -> Iterator[Watch]:
    estimates = [index for index, goal in enumerate(answers.goals) if not goal.ticks]
    doubtful = sensors.any_of(~sensors.sound, answers.estimated_from)
    delay_ticks = math.ceil(options.delays("residual", period_s)[0] / period_s)
    for index in estimates:
        column = answers.columns[index]
        default = options.residual_level
        if default is None and (default := residual_level(residuals[:, index], delay_ticks)) is None:
            raise BadInput(
                f"Validation has too few estimates of {column!r} to calibrate alarm_residual. "
                "Give more rows, or set residual_level or residual = false in [alarms]."
            )
        suffix = f":{column}" if len(estimates) > 1 else ""
        level = setting(f"residual_level{suffix}", default, f"How far {column} may run above its estimate")
        hysteresis = setting(
            f"residual_hysteresis{suffix}",
            default / 2 if options.residual_hysteresis is None else options.residual_hysteresis,
            "How far under its level alarm_residual clears",
        )
        residual = where(
            doubtful | answers.settling[index], math.nan, (answers.measured - answers.model)[index]
        )
        yield Watch("residual", column, residual > level, residual <= level - hysteresis, ~isnan(residual))


def _sensor_watch(sensors: Sensors, answers: Answers) -> Watch:
    broken = sensors.rejected | sensors.frozen | sensors.stale
    doubtful: Signal = ~sensors.sound
    if answers.optional:
        watched = setting("watch_optional", 1, "0 once an optional sensor has been taken away for good")
        required = number(np.array([name in answers.required for name in sensors.names]))
        expected = ((sensors.seen | sensors.rejected) & watched) | required
        broken, doubtful = broken & expected, doubtful & expected
    names = [name for name in sensors.names if name in (*answers.required, *answers.optional)]
    raises, clears = sensors.any_of(broken, names), ~sensors.any_of(doubtful, names)
    return Watch("sensor", None, raises, clears, raises | clears)
