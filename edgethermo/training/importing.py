"""Makes a model folder from a model that was trained elsewhere."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.console import RenderableType

from edgethermo.config import Config, read_config
from edgethermo.data import Data, ReadOptions, match_column, read_history
from edgethermo.data.durations import parse_duration
from edgethermo.data.history import History
from edgethermo.data.names import namesakes, split_unit
from edgethermo.models.imported.check import Trial, check
from edgethermo.models.imported.formats import open_source
from edgethermo.models.imported.inputs import (
    Feature,
    Input,
    as_signal,
    by_pandas,
    columns_of,
    declared_inputs,
    measured,
)
from edgethermo.models.imported.settling import LONGEST, settling_ticks
from edgethermo.models.imported.source import Doubles, ForeignModel, InputLayout, as_written
from edgethermo.monitor.options import TABLES
from edgethermo.monitor.program import build_monitor
from edgethermo.monitor.screening import check_sensors, learn_sensors
from edgethermo.monitor.sensors import Sensors
from edgethermo.progress import note
from edgethermo.task import Fit, Goal
from edgethermo.training.configuration import Configuration, configure
from edgethermo.training.dataset import Dataset, goals_for, read_dataset, with_roles
from edgethermo.training.saving import save
from edgethermo_export.atomic import require_replaceable
from edgethermo_export.program.model import INDEX, Model
from edgethermo_export.signals import Signal, any_of, concat, isnan, where
from edgethermo_runtime.bundle.parity import Parity
from edgethermo_runtime.errors import BadInput, unknown
from edgethermo_runtime.interface import REJECTED, Channel, Timing
from edgethermo_runtime.stepping.clock import find_zone

MONITOR_OPTIONS = ("horizon", "limit", "warning", "load", "ambient", "split")
MAX_CHANNELS = 1000
DATA_TICKS = 500
"""The newest ticks of the user's data that join the check, besides one window."""


class Imported(NamedTuple):
    path: Path
    model: Model
    summary: RenderableType
    """The scores on the history of `monitor`, for `rich.print`."""
    library: str
    window: int
    parity: Parity | None
    """Against the source's own library. None when that is not installed."""

    def __str__(self) -> str:
        interface = self.model.program.interface
        check = f"not run, because {self.library} is not installed"
        if self.parity:
            check = f"{self.parity.rows} rows agree, to within {self.parity.largest_error:.2g}"
        return (
            f"Inputs:  {', '.join(c.name for c in interface.channels)} (a window of {self.window})\n"
            f"Outputs: {', '.join(output.name for output in interface.outputs)}\n"
            f"Check against {self.library}: {check}."
        )


def import_model(
    source: Any,
    *,
    inputs: Sequence[str],
    predict: Sequence[str],
    output: str | os.PathLike[str],
    period: str | None = None,
    window: int | None = None,
    channels_first: bool | None = None,
    categories: Sequence[str] = (),
    sparse: bool | None = None,
    allow_readings: bool = False,
    data: "Data | None" = None,
    reading: ReadOptions | None = None,
    config: Config | None = None,
    seed: int = 0,
    monitor: "Data | None" = None,
    **options: Any,
) -> Imported:
    """Imports a model file, or an object from scikit-learn, XGBoost, LightGBM, torch, ONNX or treelite.

    `inputs` name the model's features and `predict` its outputs, both in order. Nothing is written unless the
    result agrees with the source's own library, on made-up samples and on any `data`.
    `sparse` says whether XGBoost was fitted on a sparse matrix. A model that holds rows of its training data
    needs `allow_readings`.

    With `monitor`, a history, the model gets the checks, fallback, intervals, alarms and report of a trained
    one. The `options` are `horizon`, `limit`, `warning`, `load`, `ambient` and `split`, as for `train`.
    """
    require_replaceable(Path(output), INDEX)
    names, targets = _names("--input", inputs), _names("--predict", predict)
    if not 0 <= seed < 2**32:
        raise BadInput(f"--seed must be from 0 to {2**32 - 1}.")
    stored = read_config(config)
    asked = _configuration(stored, reading, {**options, "predict": targets, "period": period})
    if asked.reading.period is None:
        raise BadInput("Give --period, the time between the samples that the model was trained on.")
    layout = InputLayout(names, window, channels_first, categories, sparse)
    opened = open_source(source, layout, len(targets) * max(len(asked.options.horizon), 1), seed)
    if opened.holds_rows and not allow_readings:
        raise BadInput(
            "This model keeps rows of its training data, as neighbours or support vectors, and a bundle "
            "would carry those readings to every device. If that is acceptable, give --allow-readings."
        )
    if opened.samples.shape[1] != len(names):
        raise BadInput(
            f"The model has {opened.samples.shape[1]} features, but there are {len(names)} --input names. "
            "Give one for each, in the model's order."
        )
    names = _in_model_order(names, opened.feature_names)
    read = declared_inputs(stored, names, parse_duration(asked.reading.period))
    columns = columns_of(read)
    if monitor is None:
        if learnt := asked.tables.keys() & {"intervals", "alarms", "nameplate"}:
            raise BadInput(f"[{min(learnt)}] is for a monitor. Give a history with --monitor.")
        seen = None if data is None else read_history(data, asked.reading, columns=columns, optional=targets)
        dataset = _without_history(columns, seen, asked, bridged="sensors" in stored)
    else:
        wanted = asked.options.model_copy(update={"input": tuple(columns)})
        dataset = read_dataset(monitor, replace(asked, options=wanted))
        seen = dataset.history
    read = [
        one._replace(column=match_column(one.column, dataset.history.names))
        if isinstance(one, Input)
        else one
        for one in read
    ]
    if monitor is not None and (
        own := {g.column for g in dataset.goals if not g.ticks} & {*columns_of(read)}
    ):
        raise BadInput(
            f"The model reads {min(own)!r}, which it predicts, so it is a forecast. Give its --horizon."
        )

    if opened.memory:
        opened = replace(opened, settling=settling_ticks(opened, _features(read, dataset.history[-LONGEST:])))
    answers, filling = _answers(opened, read, dataset)
    # A tree's thresholds are worth probing whatever the data, but made-up samples may not suit a net.
    is_probed = bool(opened.ties) or not len(dataset.history)
    parity = check(opened, [goal.name for goal in dataset.goals], _trials(opened, read, dataset, is_probed))
    if seen:
        _note_misfit(opened, read, seen, dataset.goals)
    checked = {"rows": parity.rows, "largest_difference": parity.largest_error} if parity else "not run"
    fit = Fit(
        {goal: answers[at] for at, goal in enumerate(dataset.goals)},
        memory=opened.settling,
        details={"library": opened.library, "window": opened.window, "check_against_library": checked},
        filling=filling,
        anchored=False,
    )
    built = build_monitor(dataset.screening, dataset.networks, [fit])
    optional = [one._replace(optional=True) for one in built.program.interface.channels]
    probes = _made_up(opened, read).inputs(optional)[:, 1:] if is_probed else None
    provenance: dict[str, Any] = {"family": "imported", "library": opened.library}
    provenance |= {"holds_readings": True} if opened.holds_rows else {}
    saved = save(Path(output), built, dataset, [fit], asked.reading, provenance, probes)
    return Imported(saved.path, saved.model, saved.summary, opened.library, opened.window, parity)


def _configuration(
    config: dict[str, Any], reading: ReadOptions | None, given: dict[str, Any]
) -> Configuration:
    stored = {key: value for key, value in config.items() if key != "inputs"}
    if stray := stored.keys() - {"data", *TABLES, *MONITOR_OPTIONS}:
        raise unknown(
            "key or table of an import's configuration",
            min(stray),
            ["data", "inputs", *TABLES, *MONITOR_OPTIONS],
        )
    virtual = not (given.get("horizon") or stored.get("horizon"))
    return configure(stored, reading, {**given, "virtual": virtual, "model": "persistence"})


def _names(option: str, given: Sequence[str]) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    if not 0 < len(names) <= MAX_CHANNELS or not all(name.strip() for name in names):
        raise BadInput(f"Give {option} with a name, from 1 to {MAX_CHANNELS} times.")
    for name in names:
        if names.count(name) > 1 or name == "time":
            raise BadInput(f"The name {name!r} is taken. Give each {option} a name of its own.")
    return names


def _in_model_order(names: list[str], stored: Sequence[str]) -> list[str]:
    """Where a model knows its features' names, they settle the order. A name may be typed as any column's."""
    meant = [namesakes(name, stored) for name in names]
    if all(feature in own or not own for own, feature in zip(meant, stored, strict=False)):
        return names
    if sorted(meant) != sorted([feature] for feature in stored):
        raise BadInput(f"The model's features are {', '.join(stored)}. Give the --input names in that order.")
    note(f"The inputs are matched by name to the model's own order: {', '.join(stored)}.")
    return [names[meant.index([feature])] for feature in stored]


def _without_history(names: list[str], data: History | None, asked: Configuration, bridged: bool) -> Dataset:
    """Nothing is learnt. Any `data` only gives the units and the ticks, and rows to check the model on."""
    reading, options = asked.reading, asked.options
    if data is None:
        if reading.zone:
            find_zone(reading.zone)
        channels = [Channel(name, reading.units.get(name) or split_unit(name)[1]) for name in names]
        timing = Timing(parse_duration(str(reading.period)), zone=reading.zone)
        history = History.of(channels, np.empty((0, len(names))), timing)
    else:
        own = list(dict.fromkeys(data.names.index(match_column(name, data.names)) for name in names))
        history = replace(data, channels=tuple(data.channels[at] for at in own), samples=data.samples[:, own])
    history = with_roles(history, options.model_copy(update={"predict": ()}))
    sensors = learn_sensors(history[:0], asked.monitor, predicted=options.predict)
    screening = check_sensors(
        history[:0], 0, asked.monitor, sensors if bridged else Sensors(sensors.limits, 0), options.predict
    )
    horizons = {typed.strip(): parse_duration(typed) for typed in options.horizon}
    return Dataset(
        history, screening, goals_for(options.predict, horizons, history.period_s, options.virtual)
    )


def _features(inputs: Sequence[Feature], history: History) -> Doubles:
    """As the source's own library would be given them."""
    columns = {name: history.column(name) for name in columns_of(inputs)}
    readings = {
        name: as_written(np.where(np.abs(own) < REJECTED, own, np.nan)) for name, own in columns.items()
    }
    return by_pandas(inputs, readings, history.clock.astype(float))


def _note_misfit(
    source: ForeignModel, inputs: Sequence[Feature], history: History, goals: Sequence[Goal]
) -> None:
    """Agreeing with its library does not show that the model has the right inputs, order, units or link."""
    if source.predict is None:
        return
    recent = history[-(DATA_TICKS + source.window + max(one.reach for one in measured(inputs))) :]
    answers = source.predict(_features(inputs, recent))
    for goal, answer in zip(goals, answers.T, strict=True):
        if len(found := namesakes(goal.column, history.names)) != 1:
            continue
        name = found[0]
        truth, column = recent.ahead(name, goal.ticks), history.column(name)
        errors = np.abs(answer - truth)[np.isfinite(answer - truth)]
        if len(errors) and np.median(errors) > max(np.nanstd(column), 1):
            note(
                f"{goal.name} is far from the measured {name!r}: usually by {np.median(errors):.3g}, "
                "more than that varies. Check the inputs' order and units, and any transform of the target."
            )


def _answers(
    source: ForeignModel, inputs: Sequence[Feature], dataset: Dataset
) -> tuple[Signal, Signal | None]:
    """A vector with an answer for each goal, and whether it is empty only for want of earlier samples."""
    signals = dataset.screening.signals
    features = as_signal(inputs, signals, source.ties)
    answers, filling = source.answers(features)
    if answers.size != len(dataset.goals):
        raise BadInput(
            f"The model gives {answers.size} values a tick, but the --predict names and any --horizon make "
            f"{len(dataset.goals)}. Give a name for each, in the model's order."
        )
    if lagged := [at for at, one in enumerate(inputs) if isinstance(one, Input) and one.reach > 1]:
        # Trees would take a lag from before the start for a missing reading, and answer as if all were well.
        is_short = any_of(isnan(features[lagged]))
        is_filling = is_short & ~any_of(isnan(concat([signals[name] for name in columns_of(inputs)])))
        return where(is_short, math.nan, answers), is_filling if filling is None else is_filling | filling
    return answers, filling


def _made_up(source: ForeignModel, inputs: Sequence[Feature]) -> History:
    """The source's samples as channels, each from the first input that reads it."""
    names, columns = columns_of(inputs), [one.column if isinstance(one, Input) else None for one in inputs]
    samples = source.samples[:, [columns.index(name) for name in names]]
    if (reach := max(one.reach for one in measured(inputs))) > 1:
        complete = samples[np.isfinite(samples).all(axis=1)]
        samples = np.vstack([np.resize(complete, (reach, len(names))), samples])
    return History.of([Channel(name) for name in names], samples)


def _trials(
    source: ForeignModel, inputs: Sequence[Feature], dataset: Dataset, is_probed: bool
) -> list[Trial]:
    """The newest rows of any data, and made-up values of each input on its own."""
    history = dataset.history if len(dataset.history) else _made_up(source, inputs)
    channels = [Channel(name) for name in columns_of(inputs)]
    reach = max(one.reach for one in measured(inputs))
    real = history.inputs(channels)[-(DATA_TICKS + source.window + reach) :, 1:]
    trials = [Trial(inputs, np.where(np.abs(real) < REJECTED, real, np.nan).astype(np.float32))]
    probes = Trial([Input(str(at)) for at in range(len(inputs))], source.samples)
    return (
        trials * bool(len(dataset.history) or reach > 1 or measured(inputs) != inputs) + [probes] * is_probed
    )
