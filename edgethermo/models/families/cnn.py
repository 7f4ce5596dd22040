"""Convolutions and pooling over a window of samples, then a dense layer."""

from functools import partial

from edgethermo.config import section
from edgethermo.models.nets.architectures import Cnn
from edgethermo.models.nets.family import ConvolutionOptions, fit_family, inputs_of
from edgethermo.models.nets.inputs import usable_channels
from edgethermo.task import Fit, Task

OPTIONS = ConvolutionOptions


def fit(task: Task) -> Fit:
    options = section(task.config, "cnn", ConvolutionOptions)
    inputs = inputs_of(task, usable_channels(task), options)
    layers = options.model_dump(include={"window", "filters", "kernel", "pool", "dropout"})
    architecture = partial(Cnn, features=len(inputs.features), outputs=len(task.goals), **layers)
    return fit_family(task, inputs, architecture, options)[0]
