"""What the families that are a single net have in common."""

from collections.abc import Callable, Mapping
from typing import Annotated, Self

from pydantic import Field, model_validator

from edgethermo.models.learners.features import Spans
from edgethermo.models.nets.architectures import Convolutions, Net
from edgethermo.models.nets.fitting import FittedNet, NetOptions, fit_net
from edgethermo.models.nets.inputs import (
    Feature,
    Inputs,
    causes,
    daily_shape,
    movements,
    planned,
    time_of_day,
)
from edgethermo.task import Fit, Task
from edgethermo_export.signals import Signal
from edgethermo_runtime.errors import BadInput

Sizes = Annotated[tuple[Annotated[int, Field(ge=1, le=1024)], ...], Field(min_length=1, max_length=4)]


class FamilyOptions(NetOptions, frozen=True):
    changes: bool = True
    calendar: bool = True
    daily_shape: bool = True


class ConvolutionOptions(FamilyOptions, frozen=True):
    filters: Sizes = (32, 64)
    kernel: int = Field(3, ge=1, le=64)
    pool: int = Field(2, ge=1, le=16)

    @model_validator(mode="after")
    def _fits_the_window(self) -> Self:
        require_window(self, Convolutions.reach(len(self.filters), self.kernel, self.pool))
        return self


def require_window(options: NetOptions, reach: int) -> None:
    if options.window < reach:
        raise BadInput(
            f"These convolutions need a `window` of {reach} samples, not {options.window}. "
            "Lengthen it, or give them fewer layers or a smaller `kernel`."
        )


def inputs_of(task: Task, levels: Mapping[str, Signal], options: FamilyOptions) -> Inputs:
    if options.changes:
        inputs = (movements if task.goals[0].ticks else causes)(task, levels)
    else:
        inputs = Inputs([Feature(name, level) for name, level in levels.items()])
    features = [*inputs.features]
    features += planned(task)
    if options.calendar:
        features += time_of_day(task)
    if options.daily_shape:
        features += [feature for goal in task.goals for feature in daily_shape(task, goal)]
    return inputs._replace(features=features)


def fit_family(
    task: Task, inputs: Inputs, architecture: Callable[[], Net], options: FamilyOptions
) -> tuple[Fit, FittedNet[Net]]:
    """The fit of one net with an output per goal, and the net itself."""
    fitted = fit_net(task, inputs, architecture, options)
    details = {
        "net": {"forecasts" if task.goals[0].ticks else "estimates": fitted.facts},
        "importance": {
            goal.name: weights for goal, weights in zip(task.goals, fitted.importance, strict=True)
        },
    }
    memory = max(options.window, Spans(task).reach if options.changes else 0)
    return Fit(dict(zip(task.goals, fitted.predictions, strict=True)), memory, details), fitted
