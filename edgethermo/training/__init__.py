"""From a history to a model folder: read, split, check the sensors, fit, choose, build, score and save."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from rich.console import RenderableType

from edgethermo import monitor
from edgethermo.config import Config, Options, options_of, read_config, section, tables_of
from edgethermo.data import Data, ReadOptions, match_column
from edgethermo.data.durations import format_duration
from edgethermo.data.recall import worth_keeping
from edgethermo.models.families import built_in, family_name, load_family
from edgethermo.models.learners.features import FeatureOptions
from edgethermo.monitor.options import SensorOptions
from edgethermo.progress import note
from edgethermo.report import Assessment, assess
from edgethermo.task import Fit, Task
from edgethermo.training.budget import ever_smaller, excess
from edgethermo.training.dataset import Dataset, read_dataset
from edgethermo_export.atomic import require_replaceable
from edgethermo_export.build.targets import load_target
from edgethermo_export.program import Floats
from edgethermo_export.program.model import INDEX, Model
from edgethermo_export.signals import concat
from edgethermo_runtime.errors import BadInput, CheckFailed


@dataclass(frozen=True)
class Trained:
    path: Path
    model: Model
    metrics: dict[str, Any]
    """The content of metrics.json."""
    summary: RenderableType
    """The scores beside their baselines, for `rich.print`."""


class _Request(NamedTuple):
    data: Data
    options: Options
    families: Mapping[str, ModuleType]
    tables: Mapping[str, Any]
    reading: ReadOptions


def train(
    data: Data,
    *,
    output: str | PathLike[str],
    predict: str | Sequence[str] = (),
    model: str | Sequence[str] = (),
    horizon: str | Sequence[str] = (),
    virtual: bool | None = None,
    inputs: str | Sequence[str] = (),
    load: str | Sequence[str] = (),
    ambient: str | None = None,
    simulated: "Data | None" = None,
    limit: float | None = None,
    period: str | None = None,
    split: str | None = None,
    seed: int | None = None,
    target: str | None = None,
    config: Config | None = None,
    reading: ReadOptions | None = None,
) -> Trained:
    """Trains a model on files or data frames, and writes it to the folder `output`.

    The arguments are the options of `edgethermo train`. One that is left out takes its value from `config`,
    a TOML file or a mapping of the same form, and failing that its default.
    """
    stored, reading = read_config(config), reading or ReadOptions()
    given: dict[str, Any] = {"predict": predict, "model": model, "horizon": horizon, "virtual": virtual}
    given |= {"input": inputs, "load": load, "ambient": ambient, "simulated": simulated, "limit": limit}
    given |= {"period": period or reading.period, "split": split, "seed": seed, "target": target}
    options = options_of(stored, given)
    if not options.predict:
        raise BadInput("Name the column to predict with --predict, or as `predict` in the configuration.")
    if options.simulated is not None and options.model == ("auto",):
        options = options.model_copy(update={"model": ("stacked-forest",)})
    families = {family_name(name): load_family(name) for name in options.model}
    tables = _checked_tables(stored, families)
    reading = section(tables, "data", ReadOptions).overridden_by(reading)
    if options.period:
        reading = reading.overridden_by(ReadOptions(period=options.period))
    folder = Path(output)
    require_replaceable(folder, INDEX)

    request = _Request(data, options, families, tables, reading)
    of_points = any(hasattr(family, "train_points") for family in families.values())
    trained, assessment = (_train_points if of_points else _train_in_time)(request)
    if kept := worth_keeping(reading, [channel.name for channel in trained.program.interface.channels]):
        trained = replace(trained, provenance={**trained.provenance, "reading": kept})
    trained.save(folder, assessment.documents)
    return Trained(folder, trained, assessment.metrics, assessment.summary)


def _checked_tables(stored: Mapping[str, Any], families: Mapping[str, ModuleType]) -> dict[str, Any]:
    """The configuration's tables, so that a slip in one is found before any long work."""
    tables = tables_of(stored, ["data", "features", *monitor.TABLES, *families, *built_in()])
    section(tables, "features", FeatureOptions)
    for name in tables:
        family = families.get(name) or (load_family(name) if name in built_in() else None)
        if schema := getattr(family, "OPTIONS", None):
            section(tables, name, schema)
    return tables


def _train_in_time(request: _Request) -> tuple[Model, Assessment]:
    data, options, families, tables, reading = request
    if options.simulated is not None:
        raise BadInput("Only stacked-forest takes --simulated. Leave it out, or use --model stacked-forest.")
    target = load_target(options.target) if options.target else None
    dataset = read_dataset(data, options, reading)
    history, seen = dataset.history, dataset.history[: dataset.seen_rows]
    note(
        f"Read {len(history):,} rows, {format_duration(history.period_s)} apart: {dataset.train_rows:,} to "
        f"train on, {len(seen) - dataset.train_rows:,} to validate and {len(history) - len(seen):,} to test."
    )
    screening = monitor.check_sensors(
        seen,
        dataset.train_rows,
        dataset.predict,
        load=dataset.load,
        ambient=dataset.ambient,
        limit=options.limit,
        config=_with_codes(tables, dataset),
    )
    for config in ever_smaller(tables) if "auto" in families else [tables]:
        family, fits = _best_family(families, dataset.tasks(screening, options.seed, config))
        program = monitor.build_program(screening, fits)
        if not (over := target and excess(program, target)):
            break
        note(f"Too large: this model needs {over}.")
        families = {"auto": families["auto"]} if "auto" in families else families
    else:
        raise CheckFailed(
            f"The model needs {over}. Ask for fewer horizons or inputs, choose a smaller --model, or set "
            "`enabled = false` in [intervals]."
        )
    provenance = {
        "family": family,
        "trained_at": int(time.time()),
        "options": options.model_dump(
            mode="json", exclude={"simulated", "model", "target"}, exclude_none=True
        ),
    }
    model = Model(program, monitor.golden_trace(program, history), provenance)
    return model, assess(program, history, screening, fits, family=family)


def _with_codes(tables: Mapping[str, Any], dataset: Dataset) -> dict[str, Any]:
    """A device has no reader, so the program itself must reject the history's codes for no reading."""
    sensors = section(tables, "sensors", SensorOptions).model_dump(exclude_unset=True)
    channels = sensors.setdefault("channels", {})
    typed_as = {match_column(typed, dataset.history.names): typed for typed in channels}
    for name, codes in dataset.codes.items():
        own = channels.setdefault(typed_as.get(name, name), {})
        own["sentinels"] = sorted({*own.get("sentinels", ()), *codes})
    return {**tables, "sensors": sensors}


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


def _train_points(request: _Request) -> tuple[Model, Assessment]:
    data, options, families, tables, reading = request
    name, family = next(item for item in families.items() if hasattr(item[1], "train_points"))
    if len(families) > 1:
        raise BadInput(f"{name} takes operating points and the other models a history. Give it alone.")
    if options.horizon:
        raise BadInput(
            f"{name} takes independent operating points, so it has no horizon. Leave out --horizon."
        )
    points = family.PointsRequest(
        data=data,
        simulated=options.simulated,
        predict=options.predict,
        inputs=(*options.input, *options.load) if options.input else (),
        ambient=options.ambient,
        limit=options.limit,
        seed=options.seed,
        config=tables,
        options=reading,
    )
    trained = family.train_points(points)
    if options.target and (over := excess(trained.model.program, load_target(options.target))):
        raise CheckFailed(f"The model needs {over}. Give it fewer or shallower trees in [{name}].")
    return trained.model, trained.assessment
