"""From measurements to a model folder: read, check the sensors, fit, add the monitor, score and save."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from edgethermo.config import Config
from edgethermo.data import Data, ReadOptions
from edgethermo.monitor.program import build_program
from edgethermo.progress import note
from edgethermo.task import Fit, Task
from edgethermo.training.budget import ever_smaller
from edgethermo.training.configuration import configure
from edgethermo.training.dataset import read_dataset
from edgethermo.training.points import read_points
from edgethermo.training.saving import Trained, save
from edgethermo_export.atomic import require_replaceable
from edgethermo_export.build.artefacts import footprint
from edgethermo_export.build.targets import load_target
from edgethermo_export.program import Floats
from edgethermo_export.program.model import INDEX
from edgethermo_export.signals import concat
from edgethermo_runtime.errors import CheckFailed


def train(
    data: Data,
    *,
    output: str | PathLike[str],
    config: Config | None = None,
    reading: ReadOptions | None = None,
    inputs: str | Sequence[str] = (),
    **options: Any,
) -> Trained:
    """Trains a model on files or data frames, and writes it to the folder `output`.

    The `options` are those of `edgethermo train`, as `config.Options` lists them. One that is left out takes
    its value from `config`, a TOML file or a mapping of the same form, and failing that its default.
    """
    asked = configure(config, reading, {"input": inputs, **options})
    families, target = asked.families, asked.options.target and load_target(asked.options.target)
    require_replaceable(Path(output), INDEX)
    of_points = any(hasattr(family, "OPERATING_POINTS") for family in families.values())
    dataset = (read_points if of_points else read_dataset)(data, asked)

    for tables in ever_smaller(asked.tables) if "auto" in families else [asked.tables]:
        family, fits = _best_family(families, dataset.tasks(asked.options.seed, tables))
        program = build_program(dataset.screening, fits)
        if not target or (used := footprint(program, target)).fits(target):
            break
        note(excess := f"The model is too large for {target.name}: it needs {used.describe(target)}.")
        families = {"auto": families["auto"]} if "auto" in families else families
    else:
        raise CheckFailed(
            f"{excess} Ask for fewer horizons or inputs, choose a smaller --model "
            "or fewer trees, or set `enabled = false` in [intervals]."
        )
    kept = asked.options.model_dump(mode="json", exclude={"simulated", "model", "target"}, exclude_none=True)
    return save(Path(output), program, dataset, fits, asked.reading, {"family": family, "options": kept})


def _best_family(families: Mapping[str, ModuleType], tasks: Sequence[Task]) -> tuple[str, list[Fit]]:
    """The family with the least validation error, each output counting the same. A tie goes to the first."""
    fits = {}
    for name, family in families.items():
        note(f"Fitting {name}.")
        fits[name] = [family.fit(task) for task in tasks]
    if len(fits) == 1:
        return name, fits[name]
    scores = {}
    for index, task in enumerate(tasks):
        missed = np.array([_validation_errors(task, own[index]) for own in fits.values()])
        # A family that leaves a row unanswered is charged the worst of the others' errors there.
        missed = np.where(np.isnan(missed), np.fmax.reduce(missed), missed)
        for goal, errors in zip(task.goals, missed.transpose(2, 0, 1), strict=True):
            if (scored := errors[:, np.isfinite(errors[0])]).size:
                scores[goal.name] = dict(zip(fits, scored.mean(axis=1).tolist(), strict=True))
    best = min(fits, key=lambda name: sum(np.log(each[name] + 1e-12) for each in scores.values()))
    note(f"{best} did best on validation.")
    chosen = dict.fromkeys(scores, best)
    return best, [
        replace(fit, details={**fit.details, "candidates": scores, "chosen": chosen}) for fit in fits[best]
    ]


def _validation_errors(task: Task, fit: Fit) -> Floats:
    """`[validation rows, goals]` of absolute errors."""
    if all(goal in fit.held_out for goal in task.goals):
        said = np.column_stack([fit.held_out[goal] for goal in task.goals])
    else:
        said = task.history.trace(concat([fit.predictions[goal] for goal in task.goals]))
    truth = np.column_stack([task.truth(goal) for goal in task.goals])
    return np.asarray(np.abs(said - truth)[task.train_rows :])
