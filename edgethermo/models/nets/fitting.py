"""From per-sample features and targets to a trained net inside a program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import nn

from edgethermo.models.nets.architectures import Net, WithLinearPath
from edgethermo.models.nets.export import to_onnx
from edgethermo.models.nets.inputs import Feature, Inputs
from edgethermo.models.nets.training import Examples, TrainingOptions, train_net
from edgethermo.task import Task
from edgethermo_export.program import Floats
from edgethermo_export.signals import (
    Feedback,
    Signal,
    any_of,
    clip,
    concat,
    isnan,
    minimum,
    net,
    parameter,
    where,
    window,
)
from edgethermo_runtime.errors import BadInput

MIN_TRAINING_WINDOWS, MIN_VALIDATION_WINDOWS = 32, 8
# In units of a feature's spread. One wild sample then cannot drive the linear path anywhere it likes.
MAX_SCALED = 10.0
SURVEYED_WINDOWS = 256


class NetOptions(TrainingOptions, frozen=True):
    window: int = Field(24, ge=2, le=512)
    dropout: float = Field(0.2, ge=0, lt=1)
    scaling: Literal["standard", "min-max"] = "standard"
    linear_path: bool = True


@dataclass(frozen=True)
class FittedNet(Generic[Net]):
    predictions: list[Signal]
    """One per goal, NaN until the window holds no missing sample."""
    body: Net
    examples: Examples
    facts: dict[str, int]
    importance: list[dict[str, float]]
    """Per goal, each source's share in what moves the prediction."""


def fit_net(
    task: Task,
    inputs: Inputs,
    architecture: Callable[[], Net],
    options: NetOptions,
) -> FittedNet[Net]:
    """Trains a net, on windows of the features, with an output for each goal."""
    features, baselines, gains = inputs.features, concat(inputs.baselines), concat(inputs.gains)
    sample = concat([feature.signal for feature in features])
    traced = task.history.trace(concat([sample, baselines, gains]))
    raw, starts, sizes = np.split(traced, np.cumsum([sample.size, baselines.size]), axis=1)
    targets = (np.column_stack([task.truth(goal) for goal in task.goals]) - starts) / sizes
    training, validation = _usable_rows(task, features, raw, targets, options.window)

    centre, spread = map(parameter, _scaling(raw[training], options.scaling))
    missing = any_of(isnan(sample))
    emphasis = np.array([feature.emphasis for feature in features])
    scaled = where(missing, 0.0, clip((sample - centre) / spread, -MAX_SCALED, MAX_SCALED) * emphasis)
    offset, unit = _scaling(targets[training], options.scaling)
    wanted = np.asarray((targets - offset) / unit, np.float32)
    examples = Examples(task.history.trace(scaled), wanted, options.window, training, validation)

    def build() -> WithLinearPath[Net]:
        return WithLinearPath(architecture(), options.window, sample.size, len(task.goals))

    trained: nn.Module
    if options.linear_path:
        trained, facts = train_net(build, examples, options, task.seed)
        body = trained.net
    else:
        body, facts = train_net(architecture, examples, options, task.seed)
        trained = body

    answer = net(to_onnx(trained, options.window, sample.size), window(scaled, options.window)).reshape(-1)
    before = Feedback(0.0)
    present = before.feed(where(missing, 0.0, minimum(before + 1, options.window)))
    answer = baselines + gains * (answer * parameter(unit) + parameter(offset))
    answer = where(present >= options.window, answer, np.nan)
    facts |= {"parameters": sum(weights.numel() for weights in trained.parameters())}
    predictions = [answer[index] for index in range(len(task.goals))]
    return FittedNet(predictions, body, examples, facts, _importance(trained, examples, features))


@torch.no_grad()
def _importance(
    trained: nn.Module, examples: Examples, features: Sequence[Feature]
) -> list[dict[str, float]]:
    """How far each output moves when one source's features are swapped for those of another window."""
    windows = torch.from_numpy(examples.windows(examples.checked(SURVEYED_WINDOWS)))
    others, usual = windows[np.random.default_rng(0).permutation(len(windows))], trained(windows)
    sources = list(dict.fromkeys(feature.source for feature in features))
    moved = []
    for source in sources:
        swapped = torch.tensor([feature.source == source for feature in features])
        moved.append((trained(torch.where(swapped, others, windows)) - usual).abs().mean(dim=0))
    shares = nn.functional.normalize(torch.stack(moved), p=1, dim=0)
    return [dict(zip(sources, output.tolist(), strict=True)) for output in shares.T]


def _usable_rows(
    task: Task, features: Sequence[Feature], samples: Floats, targets: Floats, length: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The training and validation rows that end a whole window. No training target is a validation row."""
    rows, missing = np.arange(len(samples)), np.isnan(samples)
    last_missing = np.maximum.accumulate(np.where(missing.any(axis=1), rows, -1))
    known = (rows - last_missing >= length)[:, None] & ~np.isnan(targets)
    training = rows < task.train_rows - max(goal.ticks for goal in task.goals)
    validation = rows >= task.train_rows
    for part, name, least in (
        (training, "training", MIN_TRAINING_WINDOWS),
        (validation, "validation", MIN_VALIDATION_WINDOWS),
    ):
        if (count := known[part].sum(axis=0).min()) < least:
            gaps = missing[part].sum(axis=0)
            worst = (
                f" {features[gaps.argmax()].source!r} is missing in {gaps.max()} of its {part.sum()} rows."
            )
            raise BadInput(
                f"Too few rows for a net: the {name} part has {count} windows of {length} samples with every "
                f"input and the answer present, and needs {least}.{worst if gaps.any() else ''} Give more "
                "history or fewer inputs, shorten `window` in the configuration, or use --model linear."
            )
    return rows[training & known.any(axis=1)], rows[validation & known.any(axis=1)]


def _scaling(values: Floats, method: str) -> tuple[Floats, Floats]:
    """The centre and spread of each column. A constant column has a spread of one."""
    wide = values.astype(np.float64)
    low, high = np.nanmin(wide, axis=0), np.nanmax(wide, axis=0)
    if method == "min-max":
        centre, spread = low, high - low
    else:
        centre, spread = np.nanmean(wide, axis=0), np.nanstd(wide, axis=0)
    return centre.astype(np.float32), np.where(high > low, spread, 1).astype(np.float32)
