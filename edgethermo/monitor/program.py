"""Puts the fits, the sensor checks, the intervals and the alarms together into the program that ships."""

import math
from collections.abc import Sequence

import numpy as np

from edgethermo.monitor.alarms import latch
from edgethermo.monitor.answers import Answers
from edgethermo.monitor.intervals import bounds, calibrate
from edgethermo.monitor.nameplate import Transformer
from edgethermo.monitor.screening import Screening
from edgethermo.monitor.watches import Watches
from edgethermo.task import Fit
from edgethermo_export.assembly import build
from edgethermo_export.program import Floats, Program
from edgethermo_export.signals import concat, where
from edgethermo_runtime.interface import Output


def build_program(screening: Screening, fits: Sequence[Fit]) -> Program:
    """The whole step, with its intervals and its residual alarm calibrated on the validation rows."""
    history, (_, intervals, alarms, plate) = screening.history, screening.options
    period_s = history.period_s
    answers = Answers(screening, fits, (*screening.load, str(screening.ambient)) if plate else ())
    model, fallback, truth = _replayed(screening, answers, fits)
    validation = slice(screening.train_rows, None)

    ends = {"": answers.value}
    if intervals.enabled:
        checks = model[validation], fallback[validation], truth[validation]
        start = calibrate(answers.goals, *checks, intervals.coverage, period_s)
        ends["_low"], ends["_high"] = bounds(answers, start, intervals.coverage, period_s)
    units = {channel.name: channel.unit for channel in history.channels}
    outputs = [
        (
            Output(
                goal.name + suffix,
                "value",
                units[goal.column],
                suffix[1:] or ("forecast" if goal.ticks else "estimate"),
                goal.column,
                goal.ticks * period_s,
            ),
            vector[index],
        )
        for index, goal in enumerate(answers.goals)
        for suffix, vector in ends.items()
    ]
    settling = max(answers.memories)
    if plate:
        transformer = Transformer(screening, plate, answers.optional)
        outputs += [
            (output, where(answers.valid, value, math.nan)) for output, value in transformer.outputs()
        ]
        settling = max(settling, transformer.memory)
    watches = Watches(screening, answers)
    watched = [
        *(watches.limit(screening.limit) if screening.limit is not None else ()),
        *(watches.residual(truth - model, truth - fallback, validation) if alarms.residual else ()),
        watches.sensor(),
    ]
    outputs += [*latch(watched, period_s), (Output("status", "status"), answers.status)]

    channels = [c._replace(optional=c.name not in answers.required) for c in history.channels]
    # Windows fill with NaN only once the hold has run out, and the sensor alarm's delay starts then too.
    settling += screening.sensors.hold + 1 + math.ceil(alarms.sensor_delay_s / period_s)
    return build(channels, outputs, history.timing, settling)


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
