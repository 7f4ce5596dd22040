"""Torch modules from `[batch, window, features]`, oldest sample first, to `[batch, outputs]`.

No layer pads the window, normalises across it or encodes a position in it. What a layer makes of a sample is
then the same in every window that holds it, and the native back end computes it once.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

Net = TypeVar("Net", bound=nn.Module)


class Lstm(nn.Module):
    """Stacked LSTMs, and a dense layer on the newest hidden state."""

    def __init__(
        self, features: int, outputs: int, units: Sequence[int] = (128, 64), dropout: float = 0.2
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.LSTM(before, after) for before, after in pairwise([features, *units]))
        self.dropout = nn.Dropout(dropout)
        self.dense = nn.Linear(units[-1], outputs)

    def forward(self, windows: Tensor) -> Tensor:
        hidden = windows.transpose(0, 1)
        for depth, layer in enumerate(self.layers):
            hidden, _ = layer(self.dropout(hidden) if depth else hidden)
        prediction: Tensor = self.dense(self.dropout(hidden[-1]))
        return prediction


class Convolutions(nn.Module):
    """Convolution, ReLU and max-pooling per filter count, to `[batch, steps, filters[-1]]`.

    Pooling drops what does not divide evenly, so the window is cut at its old end to a length that does.
    """

    def __init__(
        self, window: int, features: int, filters: Sequence[int], kernel: int, pool: int, dropout: float
    ) -> None:
        super().__init__()
        reach = self.reach(len(filters), kernel, pool)
        strides, self.unused = divmod(window - reach, pool ** len(filters))
        self.steps = strides + 1
        self.layers = nn.Sequential()
        for before, after in pairwise([features, *filters]):
            self.layers.extend([nn.Conv1d(before, after, kernel), nn.ReLU(), nn.MaxPool1d(pool)])
        self.layers.append(nn.Dropout(dropout))

    @staticmethod
    def reach(depth: int, kernel: int, pool: int) -> int:
        """The samples that one output step sees, which is the shortest window."""
        samples = 1
        for _ in range(depth):
            samples = samples * pool + kernel - 1
        return samples

    def forward(self, windows: Tensor) -> Tensor:
        maps: Tensor = self.layers(windows[:, self.unused :].transpose(1, 2))
        return maps.transpose(1, 2)


class Cnn(nn.Sequential):
    def __init__(
        self,
        window: int,
        features: int,
        outputs: int,
        filters: Sequence[int] = (32, 64),
        kernel: int = 3,
        pool: int = 2,
        dropout: float = 0.2,
    ) -> None:
        front = Convolutions(window, features, filters, kernel, pool, dropout)
        super().__init__(front, nn.Flatten(), nn.Linear(front.steps * filters[-1], outputs))


class CnnLstm(nn.Sequential):
    def __init__(
        self,
        window: int,
        features: int,
        outputs: int,
        filters: Sequence[int] = (32, 64),
        kernel: int = 3,
        pool: int = 2,
        units: Sequence[int] = (128, 64),
        dropout: float = 0.2,
    ) -> None:
        front = Convolutions(window, features, filters, kernel, pool, dropout)
        super().__init__(front, Lstm(filters[-1], outputs, units, dropout))


class NodeEmbedding(nn.Module):
    """`[..., features]` to `[..., nodes, width]`. Node i sees feature j if `membership[i, j]`."""

    mask: Tensor

    def __init__(self, membership: NDArray[np.bool_], width: int) -> None:
        super().__init__()
        nodes, features = membership.shape
        self.shape = (nodes, width)
        self.register_buffer("mask", torch.tensor(membership.repeat(width, axis=0), dtype=torch.float32))
        self.dense = nn.Linear(features, nodes * width)

    def forward(self, samples: Tensor) -> Tensor:
        embedded = functional.linear(samples, self.dense.weight * self.mask, self.dense.bias)
        return embedded.reshape(-1, samples.shape[1], *self.shape)


class GraphConvolution(nn.Module):
    """H + ReLU(Â H W) on `[..., nodes, width]`. The sum keeps closely correlated nodes apart."""

    adjacency: Tensor

    def __init__(self, adjacency: NDArray[np.floating], width: int) -> None:
        super().__init__()
        self.register_buffer("adjacency", torch.tensor(adjacency, dtype=torch.float32))
        self.dense = nn.Linear(width, width)

    def forward(self, nodes: Tensor) -> Tensor:
        return nodes + functional.relu(self.dense(self.adjacency @ nodes))


class TemporalConvolution(nn.Conv2d):
    """One convolution along time, shared by all nodes, on `[batch, steps, nodes, width]`."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__(width, width, (kernel, 1))

    def forward(self, nodes: Tensor) -> Tensor:
        return super().forward(nodes.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class GraphAttention(nn.Module):
    """H + ELU(α H W) on `[..., nodes, width]`, where α weighs each node's neighbours anew at every sample."""

    barrier: Tensor

    def __init__(self, adjacency: NDArray[np.floating], width: int) -> None:
        super().__init__()
        self.register_buffer("barrier", torch.tensor(np.where(adjacency == 0, -1e4, 0), dtype=torch.float32))
        self.project = nn.Linear(width, width, bias=False)
        self.own = nn.Linear(width, 1, bias=False)
        self.neighbour = nn.Linear(width, 1, bias=False)

    def weights(self, projected: Tensor) -> Tensor:
        """α, `[..., nodes, nodes]`. Row i is how node i shares out its attention."""
        scores = self.own(projected) + self.neighbour(projected).transpose(-1, -2)
        return torch.softmax(functional.leaky_relu(scores, 0.2) + self.barrier, dim=-1)

    def forward(self, nodes: Tensor) -> Tensor:
        projected = self.project(nodes)
        return nodes + functional.elu(self.weights(projected) @ projected)


class GraphLstm(nn.Module):
    """Graph and temporal convolutions in turn, graph attention, and an LSTM over all the nodes."""

    def __init__(
        self,
        adjacency: NDArray[np.floating],
        membership: NDArray[np.bool_],
        outputs: int,
        width: int = 32,
        blocks: int = 2,
        kernel: int = 3,
        units: Sequence[int] = (64,),
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(NodeEmbedding(membership, width))
        for _ in range(blocks):
            self.convolutions.extend([GraphConvolution(adjacency, width), TemporalConvolution(width, kernel)])
        self.attention = GraphAttention(adjacency, width)
        self.lstm = Lstm(len(adjacency) * width, outputs, units, dropout)

    def attention_weights(self, windows: Tensor) -> Tensor:
        """The mean attention over these windows, `[nodes, nodes]`."""
        return self.attention.weights(self.attention.project(self.convolutions(windows))).mean(dim=(0, 1))

    def forward(self, windows: Tensor) -> Tensor:
        prediction: Tensor = self.lstm(self.attention(self.convolutions(windows)).flatten(2))
        return prediction


class WithLinearPath(nn.Module, Generic[Net]):
    """A net plus a linear function of its whole window, which learns fast and extrapolates."""

    def __init__(self, net: Net, window: int, features: int, outputs: int) -> None:
        super().__init__()
        self.net = net
        self.linear = nn.Linear(window * features, outputs, bias=False)
        nn.init.zeros_(self.linear.weight)

    def forward(self, windows: Tensor) -> Tensor:
        prediction: Tensor = self.net(windows) + self.linear(windows.flatten(1))
        return prediction
