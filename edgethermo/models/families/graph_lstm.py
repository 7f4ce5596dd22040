"""A node per channel: graph and temporal convolutions, graph attention and an LSTM, on denoised samples."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from pydantic import Field, model_validator

from edgethermo.config import section
from edgethermo.models.nets.architectures import GraphLstm
from edgethermo.models.nets.family import FamilyOptions, Sizes, fit_family, inputs_of, require_window
from edgethermo.models.nets.fitting import SURVEYED_WINDOWS
from edgethermo.models.nets.inputs import Feature, usable_channels
from edgethermo.models.nets.wavelet import denoise, noise_level
from edgethermo.task import Fit, Task
from edgethermo_export.signals import Signal, concat


class GraphOptions(FamilyOptions, frozen=True):
    width: int = Field(32, ge=1, le=256)
    blocks: int = Field(2, ge=0, le=4)
    kernel: int = Field(3, ge=1, le=64)
    units: Sizes = (64,)
    weight_decay: float = Field(0.01, ge=0, le=1)
    min_correlation: float = Field(0.1, ge=0, le=1)
    # Daubechies filters have the least delay that their order allows.
    wavelet: Literal["haar", "db2", "db3", "db4"] = "db2"
    wavelet_levels: int = Field(2, ge=0, le=6)

    @model_validator(mode="after")
    def _fits_the_window(self) -> Self:
        require_window(self, self.blocks * (self.kernel - 1) + 1)
        return self


OPTIONS = GraphOptions


def fit(task: Task) -> Fit:
    options = section(task.config, "graph-lstm", GraphOptions)
    nodes = denoised_channels(task, options)
    inputs = inputs_of(task, nodes, options)
    graph = adjacency(task, [*nodes], options.min_correlation), membership(inputs.features, [*nodes])
    layers = options.model_dump(include={"width", "blocks", "kernel", "units", "dropout"})
    result, net = fit_family(task, inputs, partial(GraphLstm, *graph, len(task.goals), **layers), options)
    windows = net.examples.windows(net.examples.checked(SURVEYED_WINDOWS))
    attention = {
        "channels": [*nodes],
        "weights": net.body.attention_weights(torch.from_numpy(windows)).tolist(),
    }
    return replace(result, details={**result.details, "attention": attention})


def denoised_channels(task: Task, options: GraphOptions) -> dict[str, Signal]:
    channels, training = usable_channels(task), task.trusted[: task.train_rows]
    if not options.wavelet_levels:
        return channels
    noise = [noise_level(training.column(name), options.wavelet) for name in channels]
    denoised = denoise(concat([*channels.values()]), noise, options.wavelet, options.wavelet_levels)
    return {name: denoised[index] for index, name in enumerate(channels)}


def adjacency(task: Task, nodes: Sequence[str], min_correlation: float) -> NDArray[np.float64]:
    """Pearson's correlations on the training rows, symmetrically normalised, and zero where there is no edge.

    An edge keeps its sign. A degree sums the sizes, so that it always has a square root.
    """
    training = task.trusted[: task.train_rows]
    edges = pd.DataFrame({name: training.column(name) for name in nodes}).corr().to_numpy()
    edges = np.where(np.abs(edges) >= min_correlation, edges, 0)
    np.fill_diagonal(edges, 1)
    degrees = np.abs(edges).sum(axis=1)
    return np.asarray(edges / np.sqrt(np.outer(degrees, degrees)))


def membership(features: Sequence[Feature], nodes: Sequence[str]) -> NDArray[np.bool_]:
    """`[nodes, features]`. A node sees its own channel's features, and those of no channel."""
    return np.array([[f.source == node or f.source not in nodes for f in features] for node in nodes])
