"""The one training loop: seeded, stopped early on validation, and bounded by steps rather than by time."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from torch import Tensor, nn
from torch.nn import functional

from edgethermo.models.nets.architectures import Net
from edgethermo.progress import track
from edgethermo_export.program import Floats
from edgethermo_runtime.errors import BadInput

# A long history is still checked often, and a check stays cheap beside the steps between two.
MAX_EPOCH_STEPS = 50
MAX_VALIDATION_WINDOWS = 1000

LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "huber": partial(functional.smooth_l1_loss, beta=0.1),
    "mse": functional.mse_loss,
}


class TrainingOptions(BaseModel, frozen=True):
    loss: Literal["huber", "mse"] = "huber"
    learning_rate: float = Field(0.001, gt=0, le=1)
    weight_decay: float = Field(0.0, ge=0, le=1)
    batch_size: int = Field(64, ge=1, le=4096)
    epochs: int = Field(200, ge=1, le=10_000)
    patience: int = Field(20, ge=1)
    steps: int = Field(2000, ge=1, le=2_000_000)
    average_weights: bool = True


@dataclass(frozen=True)
class Examples:
    """Windows of `samples` and their `targets`, named by the rows at which the windows end."""

    samples: Floats
    """`[rows, features]`"""
    targets: Floats
    """`[rows, outputs]`, with NaN where one is unknown."""
    window: int
    training: NDArray[np.intp]
    validation: NDArray[np.intp]

    def windows(self, rows: NDArray[np.intp]) -> Floats:
        """`[len(rows), window, features]`"""
        return self.samples.take(rows[:, None] + np.arange(1 - self.window, 1), axis=0)

    def checked(self, most: int) -> NDArray[np.intp]:
        """The validation rows, thinned evenly to at most this many."""
        count = min(len(self.validation), most)
        return self.validation[np.linspace(0, len(self.validation) - 1, count).round().astype(np.intp)]


def train_net(
    build: Callable[[], Net], examples: Examples, options: TrainingOptions, seed: int
) -> tuple[Net, dict[str, int]]:
    """The net with the weights that did best on validation, on the CPU, and how long it was trained."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    shuffler = np.random.default_rng(seed)

    def loss(net: nn.Module, rows: NDArray[np.intp]) -> Tensor:
        predicted = net(torch.from_numpy(examples.windows(rows)).to(device))
        targets = torch.from_numpy(examples.targets[rows]).to(device)
        known = ~targets.isnan()
        return LOSSES[options.loss](predicted[known], targets[known])

    epoch_steps = min(math.ceil(len(examples.training) / options.batch_size), MAX_EPOCH_STEPS, options.steps)
    epochs = min(options.epochs, options.steps // epoch_steps)
    checked = examples.checked(MAX_VALIDATION_WINDOWS)
    checks = np.array_split(checked, math.ceil(len(checked) / 256))
    with _repeatable(seed):
        net = build().to(device)
        average = copy.deepcopy(net).eval()
        optimiser = torch.optim.AdamW(
            net.parameters(), options.learning_rate, weight_decay=options.weight_decay, fused=True
        )
        best, best_loss, best_epoch, step = None, math.inf, 0, 0
        for epoch in track(range(1, epochs + 1), "Training the net"):
            rows = shuffler.permutation(examples.training)[: epoch_steps * options.batch_size]
            for batch in np.array_split(rows, epoch_steps):
                optimiser.zero_grad()
                loss(net, batch).backward()
                nn.utils.clip_grad_norm_(net.parameters(), 1.0)
                optimiser.step()
                step += 1
                _follow(average, net, max(0.005, 9 / (8 + step)) if options.average_weights else 1.0)
            with torch.no_grad():
                validation_loss = sum(loss(average, batch).item() for batch in checks)
            if validation_loss < best_loss:
                best, best_loss, best_epoch = copy.deepcopy(average), validation_loss, epoch
            elif epoch - best_epoch >= options.patience:
                break
    if best is None:
        raise BadInput("Training diverged. Lower `learning_rate` in the configuration.")
    return best.cpu(), {"steps": step, "epochs": epoch, "best_epoch": best_epoch}


def _follow(average: nn.Module, net: nn.Module, share: float) -> None:
    """A running mean of the weights settles as a falling learning rate does, but can stop at any epoch."""
    with torch.no_grad():
        for mean, weights in zip(average.parameters(), net.parameters(), strict=True):
            mean.lerp_(weights, share)


@contextmanager
def _repeatable(seed: int) -> Iterator[None]:
    """One thread, so that sums keep their order on any number of cores. Leaves torch as it was."""
    threads = torch.get_num_threads()
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
