"""Convolutions and pooling over a window of samples, then stacked LSTMs."""

from functools import partial

from edgethermo.config import section
from edgethermo.models.nets.architectures import CnnLstm
from edgethermo.models.nets.family import ConvolutionOptions, Sizes, fit_family, inputs_of
from edgethermo.models.nets.inputs import usable_channels
from edgethermo.task import Fit, Task


class CnnLstmOptions(ConvolutionOptions, frozen=True):
    units: Sizes = (128, 64)


OPTIONS = CnnLstmOptions


def fit(task: Task) -> Fit:
    options = section(task.config, "cnn-lstm", CnnLstmOptions)
    inputs = inputs_of(task, usable_channels(task), options)
    layers = options.model_dump(include={"window", "filters", "kernel", "pool", "units", "dropout"})
    architecture = partial(CnnLstm, features=len(inputs.features), outputs=len(task.goals), **layers)
    return fit_family(task, inputs, architecture, options)[0]
