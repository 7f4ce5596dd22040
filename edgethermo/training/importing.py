"""Makes a model folder from a model that was trained elsewhere."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from rich.console import RenderableType

from edgethermo.config import Config, read_config
from edgethermo.data import Data, ReadOptions, match_column, read_history
from edgethermo.data.durations import parse_duration
from edgethermo.data.history import History
from edgethermo.data.names import split_unit
from edgethermo.models.imported.formats import open_source
from edgethermo.models.imported.source import Source
from edgethermo.monitor.options import TABLES
from edgethermo.monitor.program import build_monitor
from edgethermo.monitor.screening import check_sensors, learn_sensors
from edgethermo.monitor.sensors import LARGEST, Sensors
from edgethermo.progress import note
from edgethermo.task import Fit, Goal
from edgethermo.training.configuration import Configuration, configure
from edgethermo.training.dataset import Dataset, goals_for, read_dataset, with_roles
from edgethermo.training.saving import save
from edgethermo_export.assembly import tracing
from edgethermo_export.atomic import require_replaceable
from edgethermo_export.program.model import INDEX, Model
from edgethermo_export.program.reference import Reference
from edgethermo_export.signals import Feedback, Signal, any_of, channel, concat, fill, isnan, minimum, where
from edgethermo_runtime.errors import BadInput, CheckFailed, unknown
from edgethermo_runtime.interface import REJECTED, Channel, Output, Timing
from edgethermo_runtime.parity import Parity, compare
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
    channels_first: bool = False,
    data: "Data | None" = None,
    reading: ReadOptions | None = None,
    config: Config | None = None,
    seed: int = 0,
    monitor: "Data | None" = None,
    **options: Any,
) -> Imported:
    """Imports a model file, or an object from ONNX, XGBoost, LightGBM, scikit-learn or treelite.

    `inputs` name the model's features and `predict` its outputs, both in order. Nothing is written unless the
    result agrees with the source's own library, on made-up samples and on any `data`.

    With `monitor`, a history, the model gets the checks, fallback, intervals, alarms and report of a trained
    one. The `options` are `horizon`, `limit`, `warning`, `load`, `ambient` and `split`, as for `train`.
    """
    require_replaceable(Path(output), INDEX)
    names, targets = _names("--input", inputs), _names("--predict", predict)
    if not 0 <= seed < 2**32:
        raise BadInput(f"--seed must be from 0 to {2**32 - 1}.")
    asked = _configuration(config, reading, {**options, "predict": targets, "period": period})
    if asked.reading.period is None:
        raise BadInput("Give --period, the time between the samples that the model was trained on.")
    opened = open_source(source, len(names), window, channels_first, seed)
    if opened.samples.shape[1] != len(names):
        raise BadInput(
            f"The model has {opened.samples.shape[1]} features, but there are {len(names)} --input names. "
            "Give one for each, in the model's order."
        )
    names = _in_model_order(names, opened.feature_names)
    if monitor is None:
        if learnt := asked.tables.keys() & {"intervals", "alarms", "nameplate"}:
            raise BadInput(f"[{min(learnt)}] is for a monitor. Give a history with --monitor.")
        dataset = _without_history(names, data, asked, bridged="sensors" in read_config(config))
    else:
        wanted = asked.options.model_copy(update={"input": tuple(names)})
        dataset = read_dataset(monitor, replace(asked, options=wanted))
    names = [match_column(name, dataset.history.names) for name in names]

    parity = _source_parity(opened, dataset, names)
    checked = {"rows": parity.rows, "largest_difference": parity.largest_error} if parity else "not run"
    details = {"library": opened.library, "window": opened.window, "check_against_library": checked}
    answers, filling = _answers(
        opened, concat([dataset.screening.signals[name] for name in names]), dataset.goals
    )
    fit = Fit(
        {goal: answers[at] for at, goal in enumerate(dataset.goals)},
        details=details,
        filling=filling,
        anchored=False,
    )
    built = build_monitor(dataset.screening, [fit])
    probes = None
    # A tree's thresholds are worth probing whatever the data, but made-up samples may not suit a net.
    if opened.takes_missing or not len(dataset.history):
        made_up = History.of([Channel(name) for name in names], opened.samples)
        probes = made_up.inputs([c._replace(optional=True) for c in built.program.interface.channels])[:, 1:]
    provenance = {"family": "imported", "library": opened.library}
    saved = save(Path(output), built, dataset, [fit], asked.reading, provenance, probes)
    return Imported(saved.path, saved.model, saved.summary, opened.library, opened.window, parity)


def _configuration(
    config: Config | None, reading: ReadOptions | None, given: dict[str, Any]
) -> Configuration:
    stored = read_config(config)
    if stray := stored.keys() - {"data", *TABLES, *MONITOR_OPTIONS}:
        raise unknown(
            "key or table of an import's configuration", min(stray), ["data", *TABLES, *MONITOR_OPTIONS]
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
    """Where a model knows its features' names, they settle the order. LightGBM writes a space as `_`."""
    given, known = ([name.casefold().replace(" ", "_") for name in each] for each in (names, stored))
    if all(name == feature or name not in known for name, feature in zip(given, known, strict=False)):
        return names
    if sorted(given) != sorted(known):
        raise BadInput(f"The model's features are {', '.join(stored)}. Give the --input names in that order.")
    note(f"The inputs are matched by name to the model's own order: {', '.join(stored)}.")
    return [names[given.index(feature)] for feature in known]


def _without_history(names: list[str], data: "Data | None", asked: Configuration, bridged: bool) -> Dataset:
    """Nothing is learnt. Any `data` only gives the units and the ticks, and rows to check the model on."""
    reading, options = asked.reading, asked.options
    if data is None:
        if reading.zone:
            find_zone(reading.zone)
        channels = [Channel(name, reading.units.get(name) or split_unit(name)[1]) for name in names]
        timing = Timing(parse_duration(str(reading.period)), zone=reading.zone)
        history = History.of(channels, np.empty((0, len(names))), timing)
    else:
        history = read_history(data, reading, columns=names)
    history = with_roles(history, options.model_copy(update={"predict": ()}))
    sensors = learn_sensors(history[:0], asked.monitor, predicted=options.predict)
    screening = check_sensors(
        history[:0], 0, asked.monitor, sensors if bridged else Sensors(sensors.limits, 0), options.predict
    )
    horizons = {typed.strip(): parse_duration(typed) for typed in options.horizon}
    return Dataset(
        history, screening, goals_for(options.predict, horizons, history.period_s, options.virtual)
    )


def _answers(source: Source, sample: Signal, goals: Sequence[Goal]) -> tuple[Signal, Signal | None]:
    """The model's answers, NaN unless all of them hold, and whether its window is filling."""
    missing = any_of(isnan(sample))
    answers = source.formula(sample if source.takes_missing else fill(sample, 0))
    if answers.size != len(goals):
        raise BadInput(
            f"The model gives {answers.size} values a tick, but the --predict names and any --horizon make "
            f"{len(goals)}. Give a name for each, in the model's order."
        )
    empty, filling = any_of(~(abs(answers) <= LARGEST)), None
    if not source.takes_missing:
        empty |= missing
    if source.window > 1:
        before = Feedback(0.0)
        filled = before.feed(where(missing, 0, minimum(before + 1, source.window)))
        empty |= filled < source.window
        filling = ~missing & (filled < source.window)
    return where(empty, math.nan, answers), filling


def _source_parity(source: Source, dataset: Dataset, names: Sequence[str]) -> Parity | None:
    """Runs the model alone, with no sensor checks, beside its own library."""
    channels, samples = [Channel(name) for name in names], source.samples
    if len(dataset.history):
        real = dataset.history.inputs(channels)[-(DATA_TICKS + source.window) :, 1:]
        samples = np.vstack([real, np.full((1, len(names)), np.nan), *[samples] * source.takes_missing])
    samples = np.where(np.abs(samples) < REJECTED, samples, np.nan).astype(np.float32)
    answers, _ = _answers(source, concat([channel(name) for name in names]), dataset.goals)
    actual = Reference(tracing(channels, answers)).replay(np.column_stack([np.zeros(len(samples)), samples]))
    windows = sliding_window_view(samples, source.window, axis=0).transpose(0, 2, 1)
    answerable = source.takes_missing | np.isfinite(windows).all(axis=(1, 2))
    if not answerable.any():
        raise BadInput(
            f"The end of the data has no {source.window} complete ticks in a row. Give other --data."
        )
    if not np.isfinite(actual).any():
        raise BadInput("The model gives no finite output on made-up samples. Give it real ones with --data.")
    if source.predict is None:
        return None
    expected = source.predict(windows[answerable]).astype(float)
    expected[~np.isfinite(expected).all(axis=1)] = np.nan
    outputs = [Output(goal.name) for goal in dataset.goals]
    parity = compare(
        outputs, expected.ravel().tolist(), actual[source.window - 1 :][answerable].ravel().tolist()
    )
    if not parity.passed:
        raise CheckFailed(
            f"The imported model gives {parity.actual:.9g} for {parity.output!r} where {source.library} "
            f"gives {parity.expected:.9g}, so nothing was written. Large answers lose digits in float32, so "
            "train on smaller values, with a squared-error objective."
        )
    return parity
