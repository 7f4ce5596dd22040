"""The thermal network, with an optional learned correction.

It follows the physics beyond the loads that it was fitted on, where trees stay flat.
"""

from edgethermo.config import section
from edgethermo.models.learners.candidates import Candidate, Problem, fit_goals
from edgethermo.models.learners.heating import Heating
from edgethermo.models.learners.ridge import linear, rough_line
from edgethermo.models.learners.trees import trees
from edgethermo.task import Fit, Task
from edgethermo.thermal.options import ThermalOptions
from edgethermo_runtime.errors import BadInput

OPTIONS = ThermalOptions


def fit(task: Task) -> Fit:
    if not task.load:
        raise BadInput("The thermal model needs the load. Name its column with --load, once for each phase.")
    heating, options = Heating(task), section(task.config, "thermal", ThermalOptions)

    def rank(problem: Problem) -> list[Candidate]:
        if not task.history.runs:
            problem.allow_for_drift(rough_line)
        if (physical := heating.candidate(problem)) is None:
            raise BadInput(
                f"Too few rows have {problem.goal.column!r} together with the load and the ambient, in "
                "training or in validation. Give more history, or another --split."
            )
        match options.correction:
            case "linear":
                return [linear(problem, physical), physical, problem.floor]
            case "xgboost":
                return [*trees(problem, physical), physical, problem.floor]
        return [physical, problem.floor]

    return fit_goals(task, rank)
