"""Boosted trees on the change from the present reading, or for an estimate on the rise above ambient."""

from edgethermo.models.learners.boosting import Boosting
from edgethermo.models.learners.candidates import Candidate, Problem
from edgethermo.models.learners.goals import fit_goals
from edgethermo.models.learners.ridge import allow_for_drift
from edgethermo.models.learners.trees import trees
from edgethermo.task import Fit, Task

OPTIONS = Boosting


def fit(task: Task) -> Fit:
    return fit_goals(task, _rank)


def _rank(problem: Problem) -> list[Candidate]:
    allow_for_drift(problem)
    return [*trees(problem), problem.floor]
