"""Ridge regression on the change from the present reading, or for an estimate on the rise above ambient."""

from edgethermo.models.learners.candidates import Candidate, Problem
from edgethermo.models.learners.goals import fit_goals
from edgethermo.models.learners.ridge import LinearOptions, allow_for_drift, linear
from edgethermo.task import Fit, Task

OPTIONS = LinearOptions


def fit(task: Task) -> Fit:
    return fit_goals(task, _rank)


def _rank(problem: Problem) -> list[Candidate]:
    allow_for_drift(problem)
    return [linear(problem, problem.floor), problem.floor]
