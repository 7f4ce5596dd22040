"""Makes a model folder from a model that was trained elsewhere."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgethermo.config import Config, read_config, section, tables_of
from edgethermo.data import Data, ReadOptions, match_column, read_history
from edgethermo.data.durations import parse_duration
from edgethermo.data.names import split_unit
from edgethermo.models.imported.formats import open_source
from edgethermo.models.imported.source import Source
from edgethermo.monitor.limits import Limits
from edgethermo.monitor.options import SensorOptions
from edgethermo.monitor.screening import configure_sensors
from edgethermo.monitor.sensors import LARGEST, Sensors
from edgethermo.progress import note
from edgethermo.report import assess_points
from edgethermo_export.assembly import build
from edgethermo_export.atomic import require_replaceable
from edgethermo_export.program import Floats, Program
from edgethermo_export.program.model import INDEX, GoldenTrace, Model
from edgethermo_export.signals import Feedback, any_of, channel, concat, minimum, where
from edgethermo_runtime.errors import BadInput, CheckFailed
from edgethermo_runtime.interface import STATUSES, Channel, Output, Timing
from edgethermo_runtime.parity import Parity, compare
from edgethermo_runtime.stepping.clock import find_zone

MAX_CHANNELS = 1000
DATA_TICKS = 500
"""The newest ticks of the user's data that join the golden trace, besides one window."""


class Imported(NamedTuple):
    model: Model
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
) -> Imported:
    """Imports a model file, or an object from ONNX, XGBoost, LightGBM, scikit-learn or treelite.

    `inputs` name the model's features and `predict` its outputs, both in order. Nothing is written unless the
    result agrees with the source's own library, on made-up samples and on any `data`.
    """
    require_replaceable(Path(output), INDEX)
    tables = _tables(config)
    options = section(tables, "data", ReadOptions).overridden_by(reading or ReadOptions())
    options = options.overridden_by(ReadOptions(period=period)) if period else options
    if options.period is None:
        raise BadInput("Give --period, the time between the samples that the model was trained on.")
    if not 0 <= seed < 2**32:
        raise BadInput(f"--seed must be from 0 to {2**32 - 1}.")
    names, targets = _names("--input", inputs), _names("--predict", predict)
    opened = open_source(source, len(names), window, channels_first, seed)
    if opened.samples.shape[1] != len(names):
        raise BadInput(
            f"The model has {opened.samples.shape[1]} features, but there are {len(names)} --input names. "
            "Give one for each, in the model's order."
        )
    names = _in_model_order(names, opened.feature_names)
    channels, samples, timing = _examples(opened, names, data, options)

    program = _program(opened, channels, targets, timing, None)
    golden = GoldenTrace.record(program, np.column_stack([np.zeros(len(samples)), samples]))
    parity = _source_parity(opened, program, golden)
    if "sensors" in tables:
        own = section(tables, "sensors", SensorOptions)
        sensors = configure_sensors({c.name: Limits() for c in channels}, own, timing.period_s)
        program = _program(opened, channels, targets, timing, sensors)
        golden = GoldenTrace.record(program, golden.inputs)
    if not np.isfinite(golden.outputs[:, :-1]).any():
        raise BadInput("The model gives no finite output on made-up samples. Give it real ones with --data.")
    provenance = {"family": "imported", "library": opened.library, "trained_at": int(time.time())}
    model = Model(program, golden, provenance)
    checked = {"rows": parity.rows, "largest_difference": parity.largest_error} if parity else "not run"
    details = {"library": opened.library, "window": opened.window, "check_against_library": checked}
    model.save(Path(output), assess_points([], family="imported", part="none", details=details).documents)
    return Imported(model, opened.library, opened.window, parity)


def _tables(config: Config | None) -> Mapping[str, Any]:
    content = read_config(config)
    tables = tables_of(content, ("data", "sensors"))
    if stray := content.keys() - tables.keys():
        raise BadInput(
            f"An import reads only the tables [data] and [sensors]. Remove the key {min(stray)!r}."
        )
    return tables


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


def _examples(
    source: Source, names: list[str], data: "Data | None", options: ReadOptions
) -> tuple[list[Channel], Floats, Timing]:
    """The channels, the samples for the golden trace, and the timing."""
    if data is None:
        if options.zone:
            find_zone(options.zone)
        channels = [Channel(name, options.units.get(name) or split_unit(name)[1]) for name in names]
        return channels, source.samples, Timing(parse_duration(str(options.period)), zone=options.zone)
    history = read_history(data, options, columns=names)
    assert history.timing is not None
    channels = [history.channels[history.names.index(match_column(name, history.names))] for name in names]
    real = history.inputs(channels)[-(DATA_TICKS + source.window) :, 1:]
    gap = np.full((1, len(names)), np.nan)
    # A tree's thresholds are worth probing whatever the data, but made-up samples may not suit a net.
    rest = source.samples if source.takes_missing else real[: source.window + 10]
    return channels, np.vstack([real, gap, rest], dtype=np.float32), history.timing


def _program(
    source: Source, channels: list[Channel], targets: list[str], timing: Timing, sensors: Sensors | None
) -> Program:
    sample = sensors.bridged if sensors else concat([channel(c.name) for c in channels])
    real = abs(sample) <= LARGEST
    missing = any_of(~real)
    doubtful = any_of(~sensors.sound) if sensors else missing
    estimates = source.formula(where(real, sample, math.nan if source.takes_missing else 0))
    if estimates.size != len(targets):
        raise BadInput(
            f"The model gives {estimates.size} values a tick, but there are {len(targets)} --predict names. "
            "Give one for each, in the model's order."
        )
    empty = any_of(~(abs(estimates) <= LARGEST))
    if not source.takes_missing:
        empty |= missing
    status = where(empty, STATUSES.index("invalid"), where(doubtful, STATUSES.index("held"), 0))
    if source.window > 1:
        before = Feedback(0.0)
        filled = before.feed(where(missing, 0, minimum(before + 1, source.window)))
        empty |= filled < source.window
        status = where(~missing & (filled < source.window), STATUSES.index("warming_up"), status)
    estimates = where(empty, math.nan, estimates)
    outputs = [(Output(f"{name}_estimate"), estimates[index]) for index, name in enumerate(targets)]
    outputs.append((Output("status", "status"), status))
    return build(channels, outputs, timing, settling=sensors.hold + 1 if sensors else 0)


def _source_parity(source: Source, program: Program, golden: GoldenTrace) -> Parity | None:
    if source.predict is None:
        return None
    windows = sliding_window_view(golden.inputs[:, 1:], source.window, axis=0).transpose(0, 2, 1)
    answerable = source.takes_missing | np.isfinite(windows).all(axis=(1, 2))
    if not answerable.any():
        raise BadInput(
            f"The end of the data has no {source.window} complete ticks in a row. Give other --data."
        )
    expected = source.predict(windows[answerable]).astype(float)
    expected[~np.isfinite(expected).all(axis=1)] = np.nan
    actual = golden.outputs[source.window - 1 :][answerable, :-1]
    parity = compare(program.interface.outputs[:-1], expected.ravel().tolist(), actual.ravel().tolist())
    if not parity.passed:
        raise CheckFailed(
            f"The imported model gives {parity.actual:.9g} for {parity.output!r} where {source.library} "
            f"gives {parity.expected:.9g}, so nothing was written. Large answers lose digits in float32, so "
            "train on smaller values, with a squared-error objective."
        )
    return parity
