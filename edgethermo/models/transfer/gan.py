"""A GAN whose generator is fed simulated rows, not noise, and learns to make them pass for measurements.

A handful of measurements would give themselves away by their operating points alone. So the discriminator
is always shown a simulated row, with either the generator's correction for it or the correction that a
measurement near it needed. A correction is a share of the row's temperature rise.
"""

from itertools import pairwise

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, leaky_relu

from edgethermo.models.transfer.points import Box, Mask, Numbers, Points
from edgethermo.progress import track

BATCH = 32
NEIGHBOURHOOD = 0.75
"""How far a measurement's influence reaches, where a simulated range runs from -1 to 1."""
BLUR = 0.5
"""Noise on what the discriminator sees, in units of the corrections' spread, lest it learn them by heart."""


class GanOptions(BaseModel, frozen=True):
    steps: int = Field(default=300, ge=1, le=100_000)
    width: int = Field(default=16, ge=1, le=256)
    learning_rate: float = Field(default=0.003, gt=0, le=1)


class Perceptrons(nn.Module):
    """Independent perceptrons of one shape, which run and learn side by side. They all start alike."""

    def __init__(self, count: int, widths: list[int], random: torch.Generator) -> None:
        super().__init__()
        starts = [torch.randn(m, n, generator=random) / m**0.5 for m, n in pairwise(widths)]
        starts[-1].zero_()
        self.weights = nn.ParameterList(start.repeat(count, 1, 1) for start in starts)
        self.biases = nn.ParameterList(torch.zeros(count, 1, width) for width in widths[1:])

    def forward(self, rows: Tensor, which: int | slice = slice(None)) -> Tensor:
        for layer, (weights, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            rows = (leaky_relu(rows, 0.2) if layer else rows) @ weights[which] + bias[which]
        return rows


class Gan:
    """One GAN for each subset of the measurements. None is affected by a measurement outside its subset."""

    def __init__(
        self, table: Points, expected: Points, measured: Points, subsets: Mask, options: GanOptions, seed: int
    ) -> None:
        self.range = Box.of(np.hstack([table.inputs, table.temperatures]))
        # Near no rise at all, a share of it means nothing.
        self.least_rise = np.maximum(np.abs(table.rise).mean(axis=0) / 4, 1e-6)
        needed = (measured.temperatures - expected.temperatures) / self._lever(expected)
        # A probe's error is a smaller share of a larger rise.
        trust = subsets * (self._lever(expected) ** 2).mean(axis=1)
        trust /= trust.sum(axis=1, keepdims=True)
        self.mean = trust @ needed
        self.spread = np.sqrt(np.einsum("sm,smc->sc", trust, (needed - self.mean[:, None]) ** 2)) + 1e-3
        real = (needed - self.mean[:, None]) / self.spread[:, None]

        random = torch.Generator().manual_seed(seed)
        features, components = len(self.range.centre), needed.shape[1]
        hidden = [options.width] * 2
        self.generator = Perceptrons(len(subsets), [features, *hidden, components], random)
        judge = Perceptrons(len(subsets), [features + components, *hidden, 1], random)
        judging, generating = (
            torch.optim.Adam(net.parameters(), options.learning_rate, betas=(0.5, 0.999))
            for net in (judge, self.generator)
        )
        rows, probed = self._features(table), self._features(expected)
        inputs = table.inputs.shape[1]
        favour = torch.tensor(trust).float().log()[:, None]
        examples, each = torch.tensor(real).float(), torch.arange(len(subsets))[:, None]

        for step in track(range(options.steps), "Training the GAN"):
            batch = rows[torch.randint(len(rows), [BATCH], generator=random)]
            nearness = -0.5 * (torch.cdist(batch[:, :inputs], probed[:, :inputs]) / NEIGHBOURHOOD) ** 2
            # With Gumbel noise added, the largest score is a draw from the scores' softmax.
            luck = -torch.empty_like(nearness).exponential_(generator=random).log()
            true = examples[each, (nearness + luck + favour).argmax(dim=2)]
            fake = self.generator(batch)
            blur = BLUR * torch.randn(2, BATCH, components, generator=random)
            for group in generating.param_groups:
                group["lr"] = options.learning_rate * (1 - step / options.steps)
            _descend(
                judging,
                _surprise(judge, batch, true + blur[0], 1)
                + _surprise(judge, batch, fake.detach() + blur[1], 0),
            )
            # The second term, as in pix2pix, keeps so small a game from going round in circles.
            _descend(generating, _surprise(judge, batch, fake + blur[1], 1) + (fake - true).abs().sum())

    def __call__(self, subset: int, simulated: Points) -> Numbers:
        """The simulated temperatures, as that subset's generator makes them look."""
        with torch.no_grad():
            generated = self.generator(self._features(simulated), subset).numpy()
        shares = self.mean[subset] + self.spread[subset] * generated
        return np.asarray(simulated.temperatures + shares * self._lever(simulated))

    def _lever(self, simulated: Points) -> Numbers:
        return np.asarray(np.maximum(np.abs(simulated.rise), self.least_rise))

    def _features(self, simulated: Points) -> Tensor:
        scaled = self.range.scaled(np.hstack([simulated.inputs, simulated.temperatures]))
        return torch.tensor(scaled.clip(-1, 1)).float()


def _surprise(judge: Perceptrons, batch: Tensor, corrections: Tensor, real: float) -> Tensor:
    """The discriminator's cross entropy, if these corrections are real (1) or generated (0)."""
    verdicts = judge(torch.cat([batch.expand(len(corrections), -1, -1), corrections], dim=2))
    return binary_cross_entropy_with_logits(verdicts, torch.full_like(verdicts, real), reduction="sum")


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
