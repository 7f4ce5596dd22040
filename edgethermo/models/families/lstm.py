"""Stacked LSTMs over a window of samples, then a dense layer."""

from functools import partial

from edgethermo.config import section
from edgethermo.models.nets.architectures import Lstm
from edgethermo.models.nets.family import FamilyOptions, Sizes, fit_family, inputs_of
from edgethermo.models.nets.inputs import usable_channels
from edgethermo.task import Fit, Task


class LstmOptions(FamilyOptions, frozen=True):
    units: Sizes = (128, 64)


OPTIONS = LstmOptions


def fit(task: Task) -> Fit:
    options = section(task.config, "lstm", LstmOptions)
    inputs = inputs_of(task, usable_channels(task), options)
    architecture = partial(Lstm, len(inputs.features), len(task.goals), options.units, options.dropout)
    return fit_family(task, inputs, architecture, options)[0]
