"""For each output, the smallest of the quick models and their blends that is as good as any other."""

from itertools import chain, combinations
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from edgethermo.config import section
from edgethermo.models.learners.candidates import Candidate, Problem, blend, standard_error
from edgethermo.models.learners.goals import fit_goals
from edgethermo.models.learners.heating import heating
from edgethermo.models.learners.ridge import allow_for_drift, best_lines, chosen_line
from edgethermo.models.learners.trees import trees
from edgethermo.task import Fit, Task

SHARES = (0.25, 0.5, 0.75)
HOT_SLACK = 1.2
# A share of the error that is never worth a larger model, however sure the gain.
NEGLIGIBLE = 0.005
# In degrees. With no sensor in the field, a learner's errors there go unseen, and it has no cold start. So it
# must gain this much on the network, which is about what the bench's own thermocouples can tell.
WORTH_CORRECTING = 0.25


class AutoOptions(BaseModel, frozen=True):
    consider: tuple[Literal["thermal", "linear", "xgboost"], ...] = ("thermal", "linear", "xgboost")
    folds: int = Field(3, ge=1, le=10)
    tie: float = Field(0.02, ge=0, le=1)


OPTIONS = AutoOptions


def fit(task: Task) -> Fit:
    options = section(task.config, "auto", AutoOptions)

    def rank(problem: Problem) -> list[Candidate]:
        if not task.history.runs:
            allow_for_drift(problem)
        physical = heating(problem) if "thermal" in options.consider else None
        smooth = [problem.floor, *filter(None, [physical])]
        if physical and task.sensorless and problem.error(physical) <= WORTH_CORRECTING:
            return [physical, problem.floor]
        lines = [best_lines(problem, base) for base in smooth if "linear" in options.consider]
        smooth += [chosen_line(problem, each) for each in lines]
        base = problem.best(smooth[1:]) if smooth[1:] else None
        wooded = trees(problem, base, [*chain(*lines)]) if "xgboost" in options.consider else []
        # No blend holds two forests, which keeps the default model small enough for a microcontroller.
        pairs = [*combinations(smooth, 2), *((one, other) for one in wooded for other in smooth)]
        blends = [problem.best([blend(*pair, share) for share in SHARES]) for pair in pairs]
        ranked = _ranked(problem, [*smooth, *wooded], blends, options.tie)
        if physical and task.sensorless:
            gain = problem.error(physical) - problem.error(ranked[0])
            return (
                ranked if gain > max(WORTH_CORRECTING, problem.error(physical) / 4) else [physical, *ranked]
            )
        return ranked

    return fit_goals(task, rank, options.folds)


def _ranked(problem: Problem, plain: list[Candidate], blends: list[Candidate], tie: float) -> list[Candidate]:
    """The choice, and after it those that the report compares it with."""
    safe = [candidate for candidate in (*plain, *blends) if _holds_up_lately(problem, candidate)]
    # Of those that do well on ordinary days, none is chosen that does clearly worse on the hottest ones.
    allowed = problem.error(problem.best(safe)) * (1 + (tie / 2 if problem.goal.ticks else 5 * tie))
    hottest = min(problem.hot_error(c) for c in safe if problem.error(c) <= allowed)
    safe = [candidate for candidate in safe if problem.hot_error(candidate) <= HOT_SLACK * hottest]
    best = problem.best(safe)
    tied = [candidate for candidate in safe if _is_tie(problem, candidate, best, tie)]
    choice = min(tied, key=lambda candidate: (candidate.size, problem.error(candidate)))
    return [choice, *sorted([*plain, *sorted(blends, key=problem.error)[:2]], key=problem.error)]


def _holds_up_lately(problem: Problem, candidate: Candidate) -> bool:
    """Whether it clearly beats the floor on the latest fold, which is the most like the future.

    That fold may be one cloudy day, so a forecast that halves the error overall need only not clearly lose.
    Once a reading mostly stands still, though, the gains from before it settled say little.
    """
    floor = problem.errors(problem.floor)[-1]
    behind = problem.errors(candidate)[-1] - floor
    is_far_better = problem.error(candidate) < problem.error(problem.floor) / 2
    is_proven = problem.goal.ticks and is_far_better and np.median(floor) > 0
    return bool(behind.mean() <= (2 if is_proven else -1) * standard_error(behind))


def _is_tie(problem: Problem, candidate: Candidate, best: Candidate, tie: float) -> bool:
    """Whether it trails the best by at most one standard error, and by at most the share `tie`."""
    behind = problem.behind(candidate, best)
    chance = max(standard_error(behind), NEGLIGIBLE * problem.error(best))
    if candidate is problem.floor or (candidate.name == "thermal" and not problem.goal.ticks):
        # The best of many is ahead by some luck, and no fold is as hard as a real overload.
        chance, tie = 2.5 * chance, 5 * tie
    return bool(behind.mean() <= min(chance, tie * problem.error(best)))
