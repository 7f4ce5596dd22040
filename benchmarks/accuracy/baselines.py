"""The papers' baselines that never ship. The learnt ones get the same features as the nets they face."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from torch import Tensor, nn

from benchmarks.accuracy.study import Study
from edgethermo.models.families.graph_lstm import GraphOptions, adjacency, denoised_channels, membership
from edgethermo.models.nets.architectures import GraphConvolution, GraphLstm, Lstm, NodeEmbedding
from edgethermo.models.nets.family import fit_family, inputs_of
from edgethermo.task import Fit, Task
from edgethermo_export.program import Floats
from edgethermo_export.signals import concat

Edges, Members = NDArray[np.float64], NDArray[np.bool_]
GraphNet = Callable[[Edges, Members, int, GraphOptions], nn.Module]


def moving_average(study: Study) -> Floats:
    """The mean of 20 readings, shifted by 5: the newest is five ticks before a one-tick forecast's time."""
    readings = (pd.Series(study.history.column(goal.column)) for goal in study.goals)
    return np.column_stack([each.rolling(20).mean().shift(4) for each in readings])


def svm(study: Study) -> Floats:
    """A static model, as in the paper: the change from the newest sample's features alone."""
    (task,), options = study.tasks(), GraphOptions()
    inputs = inputs_of(task, denoised_channels(task, options), options)
    samples = study.history.trace(concat([feature.signal for feature in inputs.features]))
    whole, predictions = np.isfinite(samples).all(axis=1), []
    for goal in study.goals:
        forecast = study.history.trace(task.signals[goal.column]).copy()
        change = (task.truth(goal) - forecast[: len(task.history)])[: task.train_rows - goal.ticks]
        rows = np.flatnonzero(np.isfinite(change) & whole[: len(change)])
        model = TransformedTargetRegressor(
            make_pipeline(StandardScaler(), SVR()), transformer=StandardScaler()
        )
        tested = whole & (np.arange(len(whole)) >= len(task.history))
        forecast[tested] += model.fit(samples[rows], change[rows]).predict(samples[tested])
        predictions.append(forecast)
    return np.column_stack(predictions)


class Gcn(nn.Sequential):
    """Graph convolutions alone, with each node's whole window as its features."""

    def __init__(self, edges: Edges, members: Members, outputs: int, options: GraphOptions) -> None:
        super().__init__(
            NodeEmbedding(np.tile(members, options.window), options.width),
            *(GraphConvolution(edges, options.width) for _ in range(options.blocks)),
            nn.Flatten(),
            nn.Dropout(options.dropout),
            nn.Linear(len(edges) * options.width, outputs),
        )

    def forward(self, windows: Tensor) -> Tensor:
        return super().forward(windows.flatten(1).unsqueeze(1))


def tgcn(edges: Edges, members: Members, outputs: int, options: GraphOptions) -> nn.Module:
    """Graph convolutions on each sample, then a recurrent layer."""
    return nn.Sequential(
        NodeEmbedding(members, options.width),
        *(GraphConvolution(edges, options.width) for _ in range(options.blocks)),
        nn.Flatten(2),
        Lstm(len(edges) * options.width, outputs, options.units, options.dropout),
    )


def without_attention(edges: Edges, members: Members, outputs: int, options: GraphOptions) -> nn.Module:
    layers = options.model_dump(include={"width", "blocks", "kernel", "units", "dropout"})
    net = GraphLstm(edges, members, outputs, **layers)
    return nn.Sequential(net.convolutions, nn.Flatten(2), net.lstm)


def fit_graph_net(architecture: GraphNet, options: GraphOptions, task: Task) -> Fit:
    nodes = denoised_channels(task, options)
    inputs = inputs_of(task, nodes, options)
    graph = adjacency(task, [*nodes], options.min_correlation), membership(inputs.features, [*nodes])
    return fit_family(task, inputs, partial(architecture, *graph, len(task.goals), options), options)[0]
