"""Which of two models does better on the rows that neither was fitted on."""

import math

import numpy as np

from edgethermo.data import Data, ReadOptions
from edgethermo.fleet.build.faults import Normal, within
from edgethermo.fleet.build.saved_model import SavedModel
from edgethermo.report.backtest import goals_of

ANSWERED = 0.9
"""Of the rows that the running model answers, a new one must answer this share."""


def compare(
    new: SavedModel, old: SavedModel, table: Data, reading: ReadOptions, normal: Normal
) -> tuple[float, str]:
    """The mean logarithm of how many times less the new model errs, on the rows that neither was fitted on.

    It is NaN if no row can tell.
    """
    backtests = [one.replay(table, reading) for one in (new, old)]
    times, errors, rows = backtests[0].history.times, {}, 0
    unseen = (times > max(new.fitted_until, old.fitted_until)) & ~within(times, normal.faults)
    if not np.array_equal(times, backtests[1].history.times):
        return math.nan, "The running model reads other rows, so there was no trial."
    shared = {goal.name for goal in goals_of(old.model.program.interface)}
    for goal in (goal for goal in goals_of(new.model.program.interface) if goal.name in shared):
        truth = backtests[0].trusted.ahead(goal.column, goal.ticks)
        missed = np.abs([backtest.outputs[goal.name] - truth for backtest in backtests])[:, unseen]
        ours, theirs = np.isfinite(missed).sum(axis=1)
        if ours < ANSWERED * theirs:
            return -math.inf, f"The new model gave {goal.name} for only {ours:,} of {theirs:,} recent rows."
        # A model that leaves a row unanswered is charged the other's error there.
        missed = np.where(np.isnan(missed), np.fmax.reduce(missed), missed)
        if (scored := missed[:, np.isfinite(missed[0])]).size:
            errors[goal.name], rows = scored.mean(axis=1, dtype=float) + 1e-9, max(rows, scored.shape[1])
    if not errors:
        return math.nan, "No recent row could tell the new model from the running one."
    gain = sum(math.log(theirs / ours) for ours, theirs in errors.values()) / len(errors)
    shown = ", ".join(f"{name} {e[0]:.3g} against {e[1]:.3g}" for name, e in [*errors.items()][:4])
    return (
        gain,
        f"The new model did {'better' if gain > 0 else 'no better'} on {rows:,} recent rows: {shown}.",
    )
