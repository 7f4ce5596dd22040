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
from edgethermo.models.families import family_name
from edgethermo.monitor.program import build_monitor
from edgethermo.progress import note
from edgethermo.task import Fit, Task
from edgethermo.thermal.estimator import Plans
from edgethermo.training.budget import ever_smaller, excess_over
from edgethermo.training.configuration import configure
from edgethermo.training.dataset import Dataset, read_dataset
from edgethermo.training.nameplate import from_nameplate
from edgethermo.training.points import read_points
from edgethermo.training.recipe import Recipe
from edgethermo.training.saving import Trained, save
from edgethermo_export.assembly import operands_of
from edgethermo_export.atomic import require_replaceable
from edgethermo_export.build.targets import load_target
from edgethermo_export.program import Floats
from edgethermo_export.program.model import INDEX
from edgethermo_export.signals import any_of, concat, isnan, where
from edgethermo_runtime.errors import BadInput, CheckFailed


def train(
    data: "Data | None" = None,
    *,
    output: str | PathLike[str],
    config: Config | None = None,
    reading: ReadOptions | None = None,
    inputs: str | Sequence[str] = (),
    **options: Any,
) -> Trained:
    """Trains a model on files or data frames, and writes it to the folder `output`.

    The `options` are those of `edgethermo train`, as `config.TrainOptions` lists them. One that is left out
    takes its value from `config`, a TOML file or a mapping of the same form, and failing that its default.
    With no data, a transformer's monitor is made from the `[nameplate]` table alone.
    """
    asked = configure(config, reading, {"input": inputs, **options})
    families, target = asked.families, load_target(asked.options.target) if asked.options.target else None
    require_replaceable(Path(output), INDEX)
    if data is None:
        return from_nameplate(Path(output), asked)
    of_points = any(hasattr(family, "OPERATING_POINTS") for family in families.values())
    dataset = (read_points if of_points else read_dataset)(data, asked)

    for tables in ever_smaller(asked.tables, () if asked.like else [*families]):
        family, fits = _best_family(
            families, dataset.tasks(asked.options.seed, tables), dataset.screening.plans
        )
        if dataset.screening.withheld:
            fits = [_ahead_of_estimates(dataset, fit) for fit in fits]
        monitor = build_monitor(dataset.screening, dataset.networks, fits)
        if not (excess := excess_over(target, monitor.program, as_data=family == "auto")):
            break
        note(excess)
        families = {"auto": families["auto"]} if "auto" in families else families
    else:
        raise CheckFailed(
            f"{excess} Ask for fewer horizons or inputs, choose a smaller --model "
            "or fewer trees, or set `enabled = false` in [intervals]."
        )
    if asked.like and not of_points:
        asked.like.require_structure(monitor.program)
    if dataset.screening.withheld:
        needed = [channel.name for channel in monitor.program.interface.channels if not channel.optional]
        note(f"In the field it needs {', '.join(needed)}. If it lacks one, name the others with --input.")
    winner = [name for name in asked.options.model if family_name(name) == family]
    recipe = Recipe.of(
        asked.options.model_copy(update={"model": tuple(winner)}),
        asked.reading,
        {**asked.written, **tables},
        dataset.history,
        asked.monitor.choices.made,
        monitor.program,
    )
    kept = asked.options.model_dump(
        mode="json", exclude={"simulated", "model", "target", "like"}, exclude_none=True
    )
    provenance = {"family": family, "options": kept}
    return save(Path(output), monitor, dataset, fits, asked.reading, provenance, recipe=recipe)


def _ahead_of_estimates(dataset: Dataset, fit: Fit) -> Fit:
    """With no sensor, a forecast is the estimate and what the network adds to it."""
    estimates = {goal.column: goal for goal in fit.predictions}
    predictions = {}
    for goal in dataset.goals:
        predictions[goal] = fit.predictions[estimates[goal.column]]
        if goal.ticks:
            if goal.column not in dataset.networks:
                raise BadInput(f"Too few rows have {goal.column!r} together with the load to forecast it.")
            network = dataset.networks[goal.column]
            predictions[goal] += network.heating(goal.column, goal.ticks, dataset.screening.plans)[0]
    return replace(fit, predictions=predictions)


def _best_family(
    families: Mapping[str, ModuleType], tasks: Sequence[Task], plans: Plans
) -> tuple[str, list[Fit]]:
    """The family with the least validation error, each output counting the same. A tie goes to the first."""
    fits = {}
    for name, family in families.items():
        note(f"Fitting {name}.")
        fits[name] = [_fit(name, family, task, plans) for task in tasks]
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


def _fit(name: str, family: ModuleType, task: Task, plans: Plans) -> Fit:
    """With plans, a family's forecasts are fitted twice, since a device may be left without them."""
    unplanned: Fit = family.fit(replace(task, choices=task.choices.within(name)))
    if not (plans and task.goals[0].ticks):
        return unplanned
    planned: Fit = family.fit(replace(task, plans=plans, choices=task.choices.within(f"{name} with plans")))
    read = operands_of(planned.predictions.values(), stop=task.signals.values())
    if unread := [column for column, own in plans.items() if read.isdisjoint(own.values())]:
        raise BadInput(
            f"{name} cannot use a plan of {unread[0]!r}. Leave out that --planned, or use --model auto."
        )
    predictions = {
        goal: where(any_of(isnan(concat([own[goal.ticks] for own in plans.values()]))), np.nan, said)
        for goal, said in planned.predictions.items()
    }
    return replace(planned, predictions=predictions, unplanned=unplanned)


def _validation_errors(task: Task, fit: Fit) -> Floats:
    """`[validation rows, goals]` of absolute errors."""
    if all(goal in fit.held_out for goal in task.goals):
        said = np.column_stack([fit.held_out[goal] for goal in task.goals])
    else:
        said = task.history.trace(concat([fit.predictions[goal] for goal in task.goals]))
    truth = np.column_stack([task.truth(goal) for goal in task.goals])
    return np.asarray(np.abs(said - truth)[task.train_rows :])
