"""Boosted trees: on the change from the present reading for a forecast, on the level for an estimate."""

from edgethermo.learning.candidates import fit_goals
from edgethermo.learning.trees import trees
from edgethermo.task import Fit, Task


def fit(task: Task) -> Fit:
    return fit_goals(task, lambda problem: [trees(problem, problem.floor)])
