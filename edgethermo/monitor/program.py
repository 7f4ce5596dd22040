"""Puts the fits, the sensor checks, the intervals and the alarms together into the program that ships."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from edgethermo.data.history import History
from edgethermo.monitor.alarms import alarm_outputs, latch
from edgethermo.monitor.answers import Answers
from edgethermo.monitor.calibration import MIN_POINTS, calibrate, widened
from edgethermo.monitor.conditions import level_conditions, level_settings, sensor_condition
from edgethermo.monitor.intervals import bounds
from edgethermo.monitor.nameplate import Transformer
from edgethermo.monitor.phases import imbalance, phase_conditions
from edgethermo.monitor.residuals import Thermometer, watch
from edgethermo.monitor.screening import Screening
from edgethermo.monitor.status import status_of
from edgethermo.task import Fit, Goal
from edgethermo.thermal.estimator import Estimator
from edgethermo_export.assembly import build
from edgethermo_export.program import Program
from edgethermo_export.signals import Signal, concat, fill, maximum, number, where
from edgethermo_runtime.interface import Output


class Monitor(NamedTuple):
    program: Program
    findings: dict[str, Any]
    """JSON of what was learnt on the way, for the report and for what-if."""


def build_monitor(screening: Screening, networks: Mapping[str, Estimator], fits: Sequence[Fit]) -> Monitor:
    """The whole step, with its intervals and its alarms calibrated on the history."""
    history, options = screening.history, screening.options
    period_s, plate = history.timing and history.timing.period_s, options.nameplate
    answers = Answers(screening, networks, fits, Transformer.channels(screening) if plate else ())
    past = answers.past
    is_watched = past is not None or plate is not None

    thermometers: dict[str, Thermometer] = {}
    if options.alarms.residual and period_s and is_watched:
        thermometers = watch(answers)
    conditions = [
        *level_conditions(screening, answers),
        *(c for own in thermometers.values() for c in own.conditions),
    ]
    conditions += phase_conditions(screening) if screening.phases else []
    distrust = concat(
        [thermometers[name].distrust if name in thermometers else 0 for name in answers.columns]
    )

    ends = {"": answers.value}
    checks = len(history) - screening.train_rows
    if past and options.intervals.enabled and (period_s or checks >= MIN_POINTS):
        rows, coverage = past.is_unseen.any(axis=1), options.intervals.coverage
        if screening.withheld:
            # Errors differ from run to run, and the few that were held out will not hold the worst.
            coverage += (1 - coverage) / math.sqrt(1 + len(set(history.run_of_row[rows])))
        truth = np.where(past.is_unseen, past.truth, np.nan)[rows]
        start = calibrate(answers.goals, past.model[rows], past.stand_in[rows], truth, coverage, period_s)
        if screening.withheld and period_s:
            start = widened(start, screening.trusted, [(c, answers.main_inputs(c)) for c in answers.columns])
        ends["low"], ends["high"] = bounds(answers, start, options.intervals.coverage, distrust)
    outputs = [
        (_output(history, goal, end), vector[index])
        for index, goal in enumerate(answers.goals)
        for end, vector in ends.items()
    ]

    drifts = [own.drift for own in thermometers.values() if past]
    outputs += [(output, where(answers.valid, value, math.nan)) for output, value in drifts]

    settling = max([*answers.memories, *(network.memory for network in networks.values())])
    if plate:
        shortfall: Signal = number(0)
        if own := thermometers.get(screening.top_oil or ""):
            at = answers.columns.index(own.column)
            shortfall = fill(distrust[at] * maximum(own.expected - answers.measured[at], 0), 0)
        transformer = Transformer(screening, plate, answers, shortfall)
        outputs += [(out, where(answers.valid, value, math.nan)) for out, value in transformer.outputs()]
        conditions.append(transformer.condition())
        settling = max(settling, transformer.memory)

    required = {
        *answers.required,
        *screening.phases,
        *(name for name in (*screening.limits, *screening.warnings) if name not in answers.columns),
    }
    required |= {name for column in thermometers for name in answers.main_inputs(column)}
    required |= {*screening.load, screening.ambient or ""} if screening.phases else set()
    if is_watched:
        conditions.append(
            sensor_condition(screening, [*required], [n for n in answers.optional if n not in required])
        )
    states = latch(conditions, period_s)
    answers.reads_low.feed(
        concat([states[thermometers[n].reads_low] if n in thermometers else 0 for n in answers.columns])
    )
    outputs += alarm_outputs(states)
    if history.plans:
        outputs.append(
            (Output("plan", "label", role="plan", labels=("followed", "missing")), number(answers.unplanned))
        )
    outputs.append((Output("status", "status", role="status"), status_of(answers)))

    limits = screening.training_sensors.limits
    channels = [
        c._replace(
            optional=c.name not in required,
            rules=limits[c.name].rules,
            role="start" if c.name in screening.withheld else c.role,
        )
        for c in history.channels
        if c.name in limits
    ]
    if period_s and (is_watched or screening.sensors.hold):
        # Windows fill with NaN only once the hold has run out, and the sensor alarm's delay starts then too.
        settling += (
            screening.sensors.longest_silence + 1 + math.ceil(options.alarms.sensor_delay_s / period_s)
        )
    program = build([*channels, *history.plans], outputs, history.timing, settling)
    distinct = dict.fromkeys(network.fitted for network in networks.values())
    findings = {
        "networks": tuple(fitted.network for fitted in distinct),
        "remarks": [
            *dict.fromkeys(fitted.remark for fitted in distinct if fitted.remark),
            *screening.remarks,
        ],
        "sensitivity": {name: own.sensitivity for name, own in thermometers.items() if past},
        "imbalance": imbalance(screening) if screening.phases else {},
        "levels": [entry[:3] for entry in level_settings(screening)]
        + (
            [("hot_spot", "limit", "hot_spot_limit"), (screening.top_oil, "limit", "top_oil_limit")]
            if plate
            else []
        ),
        "main_channels": [c.name for c in history.channels if c.role != "input" or not history.timing],
        "units": {channel.name: channel.unit for channel in history.channels},
        "planned": [*screening.plans],
        "unused": [c.name for c in channels if c.optional and c.name not in answers.columns],
    }
    return Monitor(program, findings)


def _output(history: History, goal: Goal, end: str) -> Output:
    """A goal's own output, or the "low" or "high" end of its interval."""
    role = end or ("forecast" if goal.ticks else "estimate")
    horizon_s = goal.ticks and goal.ticks * history.period_s
    name = f"{goal.name}_{end}" if end else goal.name
    return Output(name, "value", history.unit(goal.column), role, goal.column, horizon_s)
