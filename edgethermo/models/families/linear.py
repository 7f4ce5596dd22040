"""Ridge regression on the change from the present reading, or for an estimate on the rise above ambient."""

from edgethermo.models.learners.candidates import Candidate, Problem, fit_goals
from edgethermo.models.learners.ridge import LinearOptions, linear, rough_line
from edgethermo.task import Fit, Task

OPTIONS = LinearOptions


def fit(task: Task) -> Fit:
    return fit_goals(task, _rank)


def _rank(problem: Problem) -> list[Candidate]:
    problem.allow_for_drift(rough_line)
    return [linear(problem, problem.floor), problem.floor]
