"""Puts a model through an overload that its own thermal network simulates."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgethermo.report.backtest import Backtest, goals_of
from edgethermo.report.record import TrainingRecord
from edgethermo.report.scenario import continued
from edgethermo.report.scores import Outcome

TIMES_HIGHEST, HOURS = 1.4, 12


def overload_test(backtest: Backtest, training: TrainingRecord) -> tuple[dict[str, Any], Sequence[Outcome]]:
    """How far each output falls short after the onset, and the outcomes to plot. Empty without a load."""
    program, timing = backtest.program, backtest.program.interface.timing
    if not (training.loaded and timing):
        return {}, []
    network, columns = training.loaded[0], [name for each in training.loaded for name in each.columns]
    needed = [*columns, *(name for each in training.loaded for name in each.channels)]
    driven = np.isfinite([backtest.trusted.column(name) for name in needed])
    if not (rows := np.flatnonzero(driven.all(axis=0))).size:
        return {}, []
    # An asset that is logged every few seconds heats quickly too, so its "hour" is 60 ticks.
    hour, goals = min(math.ceil(3600 / timing.period_s), 60), goals_of(program.interface)
    goals = [goal for goal in goals if goal.column in columns and goal.ticks <= 6 * hour]
    goals.sort(key=lambda goal: -goal.ticks)
    before = backtest.trusted[max(rows[-1] - program.interface.memory - 24 * hour, 0) : rows[-1] + 1]
    before = before[before.starts[-1] :]
    ticks, load = HOURS * hour, TIMES_HIGHEST * network.highest_load
    given = dict.fromkeys(network.wiring.load, np.full(ticks, load))
    history = continued(before, timing, ticks, given, training.loaded)
    first = max(len(before) - ticks, 0)
    trial = Backtest.run(program, history, history, first)
    outcomes, during = (
        [trial.outcome(goal, training) for goal in goals],
        slice(len(before) - first + hour - 1, None),
    )
    results = {}
    for outcome in outcomes:
        if (known := np.isfinite(outcome.truth - outcome.predicted)[during]).any():
            errors = (outcome.predicted - outcome.truth)[during][known]
            under = outcome.interval and float(np.mean((outcome.truth <= outcome.interval[1])[during][known]))
            results[outcome.name] = {
                "lowest": float(errors.min()),
                "highest": float(errors.max()),
                "under_bound": under,
            }
    peaks = {name: float(np.nanmax(history.column(name)[-ticks:])) for name in columns}
    times = {"lasting_s": ticks * timing.period_s, "scored_from_s": hour * timing.period_s}
    test = {"load": load, **times, "peaks": peaks, "outputs": results}
    return test, [outcome for outcome in outcomes if outcome.name in results]
