"""The regressors that the stacked-forest paper compares with. Each is tuned on its own table."""

from collections.abc import Callable

import numpy as np
import torch
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from edgethermo.models.transfer.points import Box, Numbers, Points

Predictor = Callable[[Numbers], Numbers]


def elm(table: Points) -> Predictor:
    """An extreme learning machine: one random hidden layer, and ridge regression on it."""
    box, random = Box.of(table.inputs), np.random.default_rng(0)
    weights, biases = random.uniform(-1, 1, (table.inputs.shape[1], 100)), random.uniform(-1, 1, 100)

    def hidden(inputs: Numbers) -> Numbers:
        return 1 / (1 + np.exp(-box.scaled(inputs) @ weights - biases))

    ridge = RidgeCV(np.logspace(-6, 1, 8)).fit(hidden(table.inputs), table.temperatures)
    return lambda inputs: ridge.predict(hidden(inputs))


def svm(table: Points) -> Predictor:
    search = GridSearchCV(SVR(epsilon=0.01), {"C": [1, 10], "gamma": [0.1, 0.5]}, cv=3)
    return _scaled(
        TransformedTargetRegressor(MultiOutputRegressor(search), transformer=StandardScaler()), table
    )


def grnn(table: Points) -> Predictor:
    """A general regression neural network, which is a mean weighted by a Gaussian of the distance."""
    kernels = [
        lambda distance, width=width: np.exp(-0.5 * (distance / width) ** 2) for width in (0.1, 0.2, 0.3)
    ]
    return _scaled(GridSearchCV(KNeighborsRegressor(100), {"weights": kernels}, cv=3), table)


def lstm(table: Points) -> Predictor:
    """Operating points have no time, so the inputs are read one after another."""
    box, mean, spread = (
        Box.of(table.inputs),
        table.temperatures.mean(axis=0),
        table.temperatures.std(axis=0),
    )
    torch.manual_seed(0)
    recurrent, head = torch.nn.LSTM(1, 32, batch_first=True), torch.nn.Linear(32, len(mean))

    def forward(inputs: Numbers) -> torch.Tensor:
        return head(recurrent(torch.tensor(box.scaled(inputs)[..., None]).float())[0][:, -1])

    truth = torch.tensor((table.temperatures - mean) / spread).float()
    optimiser = torch.optim.Adam([*recurrent.parameters(), *head.parameters()], 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 500)
    for rows in np.random.default_rng(0).integers(len(table), size=(500, 64)):
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(forward(table.inputs[rows]), truth[rows]).backward()
        optimiser.step()
        schedule.step()
    return lambda inputs: forward(inputs).detach().numpy() * spread + mean


def _scaled(regressor: GridSearchCV | TransformedTargetRegressor, table: Points) -> Predictor:
    box = Box.of(table.inputs)
    regressor.fit(box.scaled(table.inputs), table.temperatures)
    return lambda inputs: regressor.predict(box.scaled(inputs))
