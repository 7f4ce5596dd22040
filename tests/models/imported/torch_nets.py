"""Small nets of the kinds that people bring. Each reads `[batch, 12, 3]` and gives two values."""

import io
import warnings

import onnx
import torch
from torch import nn
from torch.nn import functional

WINDOW, CHANNELS = 12, 3


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.norm, self.head = (
            nn.GRU(CHANNELS, 6, 2, batch_first=True),
            nn.LayerNorm(6),
            nn.Linear(6, 2),
        )

    def forward(self, windows):
        return 60 + 10 * self.head(self.norm(self.gru(windows)[0][:, -1]))


class Convolutional(nn.Module):
    """Causal and dilated, with two separate outputs."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv1d(CHANNELS, 8, 3, dilation=2), nn.Conv1d(8, 4, 2, dilation=4)
        self.norm, self.head = nn.BatchNorm1d(8), nn.Linear(4, 1)
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, windows):
        hidden = self.norm(functional.gelu(self.first(functional.pad(windows.transpose(1, 2), (4, 0)))))
        hidden = functional.leaky_relu(self.second(hidden))
        return self.head(hidden[:, :, -1]), hidden.mean(dim=(1, 2))


class Attentive(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Linear(CHANNELS, 8), nn.GroupNorm(2, 8)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.lstm = nn.LSTM(8, 4, batch_first=True, bidirectional=True)

    def forward(self, windows):
        hidden = self.lstm(self.encoder(self.embed(windows)))[0]
        pooled = functional.avg_pool1d(self.norm(hidden.transpose(1, 2)), 2)
        gate, value, *_ = functional.mish(pooled).amax(dim=2).chunk(4, dim=1)
        return functional.silu(gate) + value


class Activations(nn.Module):
    def __init__(self):
        super().__init__()
        kinds = [
            nn.ReLU,
            nn.ReLU6,
            nn.PReLU,
            nn.ELU,
            nn.SELU,
            nn.CELU,
            nn.GELU,
            nn.SiLU,
            nn.Mish,
            nn.Softplus,
        ]
        kinds += [nn.Softsign, nn.Hardswish, nn.Hardsigmoid, nn.Hardtanh, nn.Sigmoid, nn.Tanh, nn.LogSigmoid]
        self.activations = nn.ModuleList([*(kind() for kind in kinds), nn.GELU("tanh"), nn.Softmax(1)])
        self.embed, self.head = nn.Linear(WINDOW * CHANNELS, 4), nn.Linear(4 * len(self.activations), 2)

    def forward(self, windows):
        hidden = 4 * self.embed(windows.flatten(1))
        return self.head(torch.cat([activation(hidden) for activation in self.activations], dim=1))


class Resampling(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages, self.spread = nn.Embedding(3, 2), nn.ConvTranspose1d(CHANNELS, 4, 3, 2, 1)
        self.weights = nn.Parameter(torch.randn(4, 46, 2) / 40)

    def forward(self, windows):
        hidden = functional.interpolate(self.spread(windows.transpose(1, 2)), scale_factor=2, mode="linear")
        stage = self.stages(windows[:, -1, 2].clamp(0, 2).long())
        return torch.einsum("bct,cto->bo", hidden.cumsum(2), self.weights) + stage


class TimeFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(CHANNELS, 4), nn.Linear(4, 1)

    def forward(self, ticks):
        return self.head(self.lstm(ticks)[0])


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(CHANNELS, 4, batch_first=True), nn.Linear(4, 1)

    def forward(self, ticks, hidden, cell):
        outputs, (hidden, cell) = self.lstm(ticks, (hidden, cell))
        return 60 + 10 * self.head(outputs), cell, hidden


def exported(net, opset=17, dynamic=None):
    """By torch's TorchScript exporter, with a dynamic batch unless `dynamic` names other axes."""
    file = io.BytesIO()
    options = {"input_names": ["x"], "dynamic_axes": {"x": dynamic or {0: "batch"}}, "dynamo": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            net.eval(), (torch.zeros(1, WINDOW, CHANNELS),), file, opset_version=opset, **options
        )
    return onnx.load_from_string(file.getvalue())
