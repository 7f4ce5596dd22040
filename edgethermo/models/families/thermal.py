"""The heat balance of a transformer's top oil or of switchgear, with an optional learned correction.

It follows the physics beyond the loads that it was fitted on, where trees stay flat. A forecast holds the
load and the ambient at their present values.
"""

from edgethermo.models.learners.candidates import Candidate, Problem, fit_goals
from edgethermo.models.learners.heating import Heating, ThermalOptions
from edgethermo.models.learners.ridge import linear, rough_line
from edgethermo.models.learners.trees import trees
from edgethermo.task import Fit, Task
from edgethermo_runtime.errors import BadInput

OPTIONS = ThermalOptions


def fit(task: Task) -> Fit:
    if not task.load:
        raise BadInput("The thermal model needs the load. Name its column with --load, once for each phase.")
    heating = Heating(task)

    def rank(problem: Problem) -> list[Candidate]:
        if not heating.has_rows_for(problem):
            raise BadInput(
                f"Too few rows have {problem.goal.column!r} together with the load and the ambient, in "
                "training or in validation. Give more history, or another --split."
            )
        problem.allow_for_drift(rough_line)
        physical = heating.candidate(problem)
        match heating.options.correction:
            case "linear":
                return [linear(problem, physical), physical, problem.floor]
            case "xgboost":
                return [*trees(problem, physical), physical, problem.floor]
        return [physical, problem.floor]

    return fit_goals(task, rank)
