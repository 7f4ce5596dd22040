"""The thermal network, with an optional learned correction.

It follows the physics beyond the loads that it was fitted on, where trees stay flat.
"""

from edgethermo.config import section
from edgethermo.models.learners.candidates import Candidate, Problem
from edgethermo.models.learners.goals import fit_goals
from edgethermo.models.learners.heating import heating
from edgethermo.models.learners.ridge import allow_for_drift, linear
from edgethermo.models.learners.trees import Boosting, trees_on
from edgethermo.task import Fit, Task
from edgethermo.thermal.options import ThermalOptions
from edgethermo_runtime.errors import BadInput

OPTIONS = ThermalOptions


def fit(task: Task) -> Fit:
    if not task.load:
        raise BadInput("The thermal model needs the load. Name its column with --load, once for each phase.")
    options = section(task.config, "thermal", ThermalOptions)
    boosting = section(task.config, "xgboost", Boosting)

    def rank(problem: Problem) -> list[Candidate]:
        if not task.history.runs:
            allow_for_drift(problem)
        if (physical := heating(problem)) is None:
            raise BadInput(
                f"Too few rows have {problem.goal.column!r} together with the load and the ambient, in "
                "training or in validation. Give more history, or another --split."
            )
        match options.correction:
            case "linear":
                return [linear(problem, physical), physical, problem.floor]
            case "xgboost":
                return [
                    trees_on(problem, physical, problem.features.sets[-1], boosting),
                    physical,
                    problem.floor,
                ]
        return [physical, problem.floor]

    return fit_goals(task, rank)
