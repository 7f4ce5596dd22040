"""The forecast that nothing will change. Every other one has to beat it."""

from edgethermo.task import Fit, Task
from edgethermo_runtime.errors import BadInput


def fit(task: Task) -> Fit:
    if not task.goals[0].ticks:
        raise BadInput(
            "Persistence repeats the last reading, so it cannot be a virtual sensor. "
            "Choose another --model, or leave out --virtual."
        )
    return Fit({goal: task.signals[goal.column] for goal in task.goals}, anchored=False)
