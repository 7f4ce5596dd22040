"""Five models at fixed sizes, trained briefly on ETTh1, with just enough around them to step."""

from functools import cache

import numpy as np
import torch
import treelite
import xgboost
from sklearn.ensemble import RandomForestRegressor
from torch import nn

from benchmarks.models import KEPT, ett
from edgethermo.data import read_history
from edgethermo.models.nets.architectures import GraphLstm, Lstm
from edgethermo.models.nets.export import to_onnx
from edgethermo_export import signals as s
from edgethermo_export.assembly import build
from edgethermo_export.program.model import GoldenTrace, Model
from edgethermo_runtime.interface import Output

TRAINING_ROWS, GOLDEN_ROWS = 12_000, 2000


class PaddedCnnLstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolutions = nn.Sequential(
            *(nn.Conv1d(9, 32, 3, padding=1), nn.ReLU(), nn.MaxPool1d(2)),
            *(nn.Conv1d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool1d(2)),
        )
        self.lstm = Lstm(64, 1)

    def forward(self, windows):
        return self.lstm(self.convolutions(windows.transpose(1, 2)).transpose(1, 2))


def cnn_lstm(history):
    angle = s.clock() * (2 * np.pi / 86400)
    return _net(history, PaddedCnnLstm, s.concat([_channels(history), s.sin(angle), s.cos(angle)]), 24)


def lstm(history):
    return _net(history, lambda: Lstm(1, 1, (100, 50)), s.concat([s.channel("OT")]), 10)


def graph_net(history):
    adjacency = abs(np.corrcoef(history.samples[:TRAINING_ROWS, -5:].T)) / 5
    return _net(history, lambda: GraphLstm(adjacency, np.eye(5, dtype=bool), 1), _channels(history)[-5:], 24)


def boosted_trees(history):
    def fit(rows, change):
        rows = np.where(np.random.default_rng(0).random(rows.shape) < 0.02, np.nan, rows)
        booster = xgboost.train({"max_depth": 6, "eta": 0.1}, xgboost.DMatrix(rows, change), 100)
        return [treelite.frontend.from_xgboost(booster)]

    return _trees(history, fit)


def five_forests(history):
    def fit(rows, change):
        forests = [
            RandomForestRegressor(100, max_depth=10, max_features=0.3, random_state=i) for i in range(5)
        ]
        return [treelite.sklearn.import_model(forest.fit(rows, change)) for forest in forests]

    return _trees(history, fit)


def _channels(history):
    return s.concat([s.channel(name) for name in history.names])


def _training_pairs(history, signal):
    oil = history.column("OT")
    return history.trace(signal)[24:TRAINING_ROWS], oil[30 : TRAINING_ROWS + 6] - oil[24:TRAINING_ROWS]


def _net(history, make, sample, length):
    raw = history.trace(sample)[:TRAINING_ROWS]
    samples = s.window(s.fill((sample - raw.mean(axis=0)) / raw.std(axis=0), 0), length)
    windows, change = map(torch.tensor, _training_pairs(history, samples))
    torch.manual_seed(0)
    module = make()
    optimiser = torch.optim.Adam(module.parameters())
    for batch in torch.randperm(len(windows)).split(64):
        optimiser.zero_grad()
        nn.functional.huber_loss(module(windows[batch])[:, 0], change[batch]).backward()
        optimiser.step()
    forecast = s.channel("OT") + s.net(to_onnx(module, length, sample.size), samples)[0, 0]
    return build(history.channels, [(Output("OT+6h"), s.where(s.isnan(samples[0, 0]), np.nan, forecast))])


def _trees(history, fit):
    features = s.concat([_channels(history), s.window(s.channel("OT"), 11)[:-1] - s.channel("OT"), s.clock()])
    forests = fit(*_training_pairs(history, features))
    change = s.total(s.concat([s.forest(trees, features) for trees in forests])) / len(forests)
    return build(history.channels, [(Output("OT+6h"), s.channel("OT") + change)])


MODELS = {
    "CNN-LSTM, 24 x 9, padded": cnn_lstm,
    "LSTM 100/50, 10 x 1": lstm,
    "Graph net, 24 x 5, width 32": graph_net,
    "XGBoost, 100 x depth 6": boosted_trees,
    "5 x 100 trees, depth 10": five_forests,
}


@cache
def trained(name):
    """Made on first use, and kept. Its golden trace is ETTh1's last rows, which it never saw."""
    folder = KEPT / "bare" / MODELS[name].__name__
    if not folder.is_dir():
        history = read_history(ett())
        program = MODELS[name](history)
        golden = GoldenTrace.record(program, history.inputs(history.channels)[-GOLDEN_ROWS:])
        Model(program, golden, {"family": "imported", "trained_at": 0}).save(folder)
    return Model.load(folder)
