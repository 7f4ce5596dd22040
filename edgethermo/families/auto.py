"""For each output, the simplest of the quick models and their blends that is as good as any other."""

from itertools import combinations
from typing import Literal

from pydantic import BaseModel, Field

from edgethermo.config import section
from edgethermo.learning.candidates import Candidate, Problem, blend, fit_goals
from edgethermo.learning.heating import Heating
from edgethermo.learning.ridge import linear
from edgethermo.learning.trees import trees
from edgethermo.task import Fit, Task

SHARES = (0.25, 0.5, 0.75)


class AutoOptions(BaseModel, frozen=True):
    consider: tuple[Literal["thermal", "linear", "xgboost"], ...] = ("thermal", "linear", "xgboost")
    folds: int = Field(3, ge=1, le=10)
    tie: float = Field(0.005, ge=0, le=1)


def fit(task: Task) -> Fit:
    options = section(task.config, "auto", AutoOptions)
    heating = Heating(task) if task.load and "thermal" in options.consider else None

    def rank(problem: Problem) -> list[Candidate]:
        smooth = [problem.floor]
        if heating and heating.has_rows_for(problem):
            smooth.append(heating.candidate(problem))
        if "linear" in options.consider:
            smooth += [linear(problem, base) for base in smooth]
        wooded = []
        if "xgboost" in options.consider:
            bases = [problem.floor, problem.best(smooth[1:])] if smooth[1:] else smooth
            wooded = [trees(problem, base) for base in bases]
        # No blend holds two forests, which keeps the default model small enough for a microcontroller.
        pairs = [*combinations(smooth, 2), *((one, other) for one in wooded for other in smooth)]
        blends = [problem.best([blend(*pair, share) for share in SHARES]) for pair in pairs]
        return _ranked(problem, [*smooth, *wooded], blends, options.tie)

    return fit_goals(task, rank, options.folds)


def _ranked(problem: Problem, plain: list[Candidate], blends: list[Candidate], tie: float) -> list[Candidate]:
    """The choice, and after it those that the report compares it with."""
    # The latest fold is the most like the future, so nothing is chosen that loses to the floor there.
    floor = problem.errors(problem.floor)[-1].mean()
    safe = [c for c in (*plain, *blends) if problem.errors(c)[-1].mean() <= floor * (1 + tie)]
    least = problem.error(problem.best(safe))
    tied = [candidate for candidate in safe if problem.error(candidate) <= least * (1 + tie)]
    choice = min(tied, key=lambda candidate: (candidate.cost, problem.error(candidate)))
    return [choice, *sorted([*plain, *sorted(blends, key=problem.error)[:2]], key=problem.error)]
