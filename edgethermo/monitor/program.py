"""Puts the fits, the sensor checks, the intervals and the alarms together into the program that ships."""

import math
from collections.abc import Sequence

import numpy as np

from edgethermo.data.history import History
from edgethermo.monitor.alarms import latch
from edgethermo.monitor.answers import Answers
from edgethermo.monitor.conditions import Conditions
from edgethermo.monitor.intervals import MIN_POINTS, bounds, calibrate
from edgethermo.monitor.nameplate import Transformer
from edgethermo.monitor.screening import Screening
from edgethermo.task import Fit, Goal
from edgethermo_export.assembly import build
from edgethermo_export.program import Floats, Program
from edgethermo_export.signals import concat, where
from edgethermo_runtime.interface import Output


def build_program(screening: Screening, fits: Sequence[Fit]) -> Program:
    """The whole step, with its intervals and its residual alarm calibrated on the validation rows."""
    history, (_, intervals, alarms, plate, limit) = screening.history, screening.options
    period_s = history.timing and history.timing.period_s
    answers = Answers(screening, fits, (*screening.load, str(screening.ambient)) if plate else ())
    conditions = Conditions(screening, answers)
    watched = [*conditions.limit(limit)] if limit is not None else []
    ends = {"": answers.value}
    # A model that came without a history has nothing to calibrate on.
    if screening.train_rows:
        model, fallback, truth = _replayed(screening, answers, fits)
        validation = slice(screening.train_rows, None)
        if intervals.enabled and (period_s or len(truth[validation]) >= MIN_POINTS):
            checks = model[validation], fallback[validation], truth[validation]
            start = calibrate(answers.goals, *checks, intervals.coverage, period_s)
            ends["low"], ends["high"] = bounds(answers, start, intervals.coverage, period_s)
        if alarms.residual and period_s:
            watched += conditions.residual(truth - model, truth - fallback, validation)
        watched.append(conditions.sensor())
    outputs = [
        (_output(history, goal, end), vector[index])
        for index, goal in enumerate(answers.goals)
        for end, vector in ends.items()
    ]

    settling = max(answers.memories)
    if plate:
        transformer = Transformer(screening, plate, answers.optional)
        outputs += [
            (output, where(answers.valid, value, math.nan)) for output, value in transformer.outputs()
        ]
        settling = max(settling, transformer.memory)
    outputs += latch(watched, period_s) if watched else []
    outputs.append((Output("status", "status", role="status"), answers.status))

    limits = screening.sensors.limits
    channels = [
        c._replace(optional=c.name not in answers.required, rules=limits[c.name].rules)
        for c in history.channels
        if c.name in limits
    ]
    if period_s and screening.sensors.hold:
        # Windows fill with NaN only once the hold has run out, and the sensor alarm's delay starts then too.
        settling += screening.sensors.hold + 1 + math.ceil(alarms.sensor_delay_s / period_s)
    return build(channels, outputs, history.timing, settling)


def _output(history: History, goal: Goal, end: str) -> Output:
    """A goal's own output, or the "low" or "high" end of its interval."""
    role = end or ("forecast" if goal.ticks else "estimate")
    horizon_s = goal.ticks and goal.ticks * history.period_s
    name = f"{goal.name}_{end}" if end else goal.name
    return Output(name, "value", history.unit(goal.column), role, goal.column, horizon_s)


def _replayed(screening: Screening, answers: Answers, fits: Sequence[Fit]) -> tuple[Floats, Floats, Floats]:
    """`[rows, goals]` of the model's answer, out of sample if possible, the fallback's, and the truth."""
    model, fallback = np.split(screening.history.trace(concat([answers.model, answers.fallback])), 2, axis=1)
    readings = np.column_stack([screening.trusted.column(column) for column in answers.columns])
    truth = np.column_stack([screening.trusted.ahead(goal.column, goal.ticks) for goal in answers.goals])
    held_out = {goal: values for fit in fits for goal, values in fit.held_out.items()}
    for index, goal in enumerate(answers.goals):
        if goal in held_out:
            np.copyto(model[:, index], held_out[goal], where=np.isfinite(held_out[goal]))
    truth[np.isnan(readings)] = np.nan
    return model, fallback, truth
