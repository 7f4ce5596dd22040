"""Prediction intervals that adapt on the device, from the errors that have come due.

A miss widens a goal's interval and a hit narrows it, in the ratio that settles at the wanted coverage. A
second factor applies as far as the prediction is hot, and settles at half as many misses. A third stretches
the upper part until few of the misses are above it. A near miss counts in part, so the state is
continuous in its inputs and rounding differences die away.
"""

import math
from collections.abc import Sequence

import numpy as np

from edgethermo.monitor.answers import Answers
from edgethermo.monitor.calibration import UPPER_OVER_LOWER, Calibration, season_ticks
from edgethermo.task import Goal
from edgethermo_export.signals import (
    Feedback,
    Signal,
    clip,
    concat,
    fill,
    lag,
    maximum,
    minimum,
    parameter,
    where,
)

# Without these bounds, one long spell of misses would leave an interval useless for weeks.
HOT_FACTOR_START, HOT_FACTOR_MOST, UPPER_OVER_LOWER_MOST = 1.25, 3.0, 4.0


def bounds(answers: Answers, start: Calibration, coverage: float, distrust: Signal) -> tuple[Signal, Signal]:
    """The low and the high end of each goal's interval. With no sensor to check it, its width is fixed.

    It learns nothing from a thermometer under `distrust`, or from a reading that is in doubt.
    """
    screening, sensors = answers.screening, answers.screening.sensors
    width, fallback_factor, level, spread = map(parameter, start)
    low, high = answers.value - answers.doubt - answers.cooler, answers.value + answers.doubt + answers.hotter
    if screening.history.timing is None or screening.withheld:
        return low - width, high + UPPER_OVER_LOWER * width
    low, high = low + minimum(answers.dissent, 0), high + maximum(answers.dissent, 0)
    heat = _heat(answers.value, level, spread, season_ticks(screening.history.period_s))
    usual, least, hot_factor = Feedback(width), width / 20, Feedback(np.full(heat.shape, HOT_FACTOR_START))
    width = usual * (1 + heat * (hot_factor - 1)) * where(answers.degraded, fallback_factor, 1)
    width = where(answers.standing_in, width + fill(width[answers.estimate_of], 0), width)

    # News of a miss comes a horizon late. A faster rate or a steeper ramp would make the width oscillate.
    delays = np.array([goal.ticks + 1 for goal in answers.goals])
    rate = np.minimum(0.08, 0.4 / delays)
    steepness = 0.65 / (rate * delays)
    due_value, due_width, due_heat = _come_due(answers.goals, [answers.value, width, heat])
    error = where(
        sensors.pick(sensors.jumps.unproven, answers.columns, 0), math.nan, answers.measured - due_value
    )
    pace = rate * (1 - distrust)
    upper = Feedback(np.full(heat.shape, UPPER_OVER_LOWER))
    above = error / (upper * due_width)
    miss = clip(maximum(above, -error / due_width) * steepness + (0.5 - steepness), 0, 1)

    allowed = 1 - coverage
    usual.feed(maximum(fill(usual + usual * pace * (miss - allowed), usual), least))
    hot_step = hot_factor * pace * due_heat * (miss - allowed / 2)
    hot_factor.feed(clip(fill(hot_factor + hot_step, hot_factor), 1, HOT_FACTOR_MOST))
    # The same miss already moves the other two, so this ramp is gentler, or together they would overshoot.
    upper_step = upper * pace * (clip((above - 1) * (steepness / 5), 0, 1) - allowed / 25) * 0.5
    upper.feed(clip(fill(upper + upper_step, upper), UPPER_OVER_LOWER, UPPER_OVER_LOWER_MOST))
    return low - width, high + upper * width


def _heat(value: Signal, first_level: Signal, first_spread: Signal, season: int) -> Signal:
    """0 up to the recent mean of the predictions, and 1 from their mean distance above it."""
    level, spread = Feedback(first_level), Feedback(first_spread)
    departure = value - level
    level.feed(fill(level + departure * (1 / season), level))
    spread.feed(maximum(fill(spread + (abs(departure) - spread) * (1 / season), spread), first_spread / 10))
    return clip(departure / spread, 0, 1)


def _come_due(goals: Sequence[Goal], issued: Sequence[Signal]) -> Sequence[Signal]:
    """What each goal issued one horizon ago, about this tick."""
    if not any(goal.ticks for goal in goals):
        return issued
    due = concat([lag(concat([vector[i] for vector in issued]), goal.ticks) for i, goal in enumerate(goals)])
    return [due[part :: len(issued)] for part in range(len(issued))]
