"""The status: how far this tick's answers can be relied on."""

import math
from collections.abc import Sequence

import numpy as np

from edgethermo.monitor.answers import Answers
from edgethermo.monitor.sensors import Sensors
from edgethermo_export.signals import (
    Feedback,
    Signal,
    any_of,
    concat,
    maximum,
    minimum,
    number,
    parameter,
    where,
)
from edgethermo_runtime.interface import STATUSES

# An estimate is warming up while its start may leave it this far off.
SETTLED_DEGREES = 2.0


def status_of(answers: Answers) -> Signal:
    """The last that holds wins."""
    sensors, history, required = answers.screening.sensors, answers.screening.history, answers.required
    kelvins = [history.kelvin(name) if name in answers.networks else 1 for name in answers.columns]
    is_rough = answers.degraded | (answers.hotter > parameter(SETTLED_DEGREES * np.array(kelvins)))
    status = number(STATUSES.index("good"))
    for name, holds in (
        ("extrapolating", sensors.any_of(sensors.unusual, required)),
        ("warming_up", any_of(is_rough) | _settling(answers) | answers.filling),
        ("held", sensors.any_of(~sensors.sound, required) | any_of(answers.standing_in) | answers.unplanned),
        ("invalid", ~answers.valid & ~answers.filling | any_of(abs(answers.value) >= math.inf)),
    ):
        status = where(holds, STATUSES.index(name), status)
    return status


def _settling(answers: Answers) -> Signal:
    """Whether the model's state still shows how it started, or a gap."""
    screening, sensors = answers.screening, answers.screening.sensors
    if not screening.history.timing or not sensors.hold:
        return number(0) > 0
    memories: dict[tuple[str, ...], int] = {}
    for goal, memory in zip(answers.goals, answers.memories, strict=True):
        inputs = (
            (goal.column,) if goal.ticks and goal.column in answers.required else (*answers.estimated_from,)
        )
        memories[inputs] = max(memory, memories.get(inputs, 0))
    # A model has learnt the nights of an asset that sleeps, and may remember further back than one.
    return any_of(unsettled(sensors, sensors.lost, [*memories], [*memories.values()]))


def unsettled(
    sensors: Sensors, absent: Signal, inputs: Sequence[Sequence[str]], memory: Sequence[int]
) -> Signal:
    """For each list of inputs, whether a state with this memory still shows how it started, or a disturbance.

    That lasts for its memory after a start, twice as long as a gap lasted, and longer after wild readings.
    `absent` says which channels are in a gap.
    """
    gap, wild = (
        concat([sensors.any_of(flags, names) for names in inputs])
        for flags in (absent, sensors.jumps.lasting)
    )
    owed, longest = Feedback(parameter(np.array(memory))), parameter(np.maximum(memory, 1))
    owed.feed(
        where(wild, 2 * longest, where(gap, maximum(minimum(owed + 2, longest), owed), maximum(owed - 1, 0)))
    )
    return owed > 0
