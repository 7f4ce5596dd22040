"""All that one asset's data says by itself. It runs in a job's folder, and trains nothing."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from edgethermo.config import TrainOptions, options_of, section
from edgethermo.data import ReadOptions, match_column, read_history
from edgethermo.data.history import History
from edgethermo.data.table import Doubles
from edgethermo.data.time.grid import clock_input
from edgethermo.data.units import convert, is_temperature
from edgethermo.fleet.collect.collected import Collected
from edgethermo.fleet.file import AssetConfig
from edgethermo.fleet.jobs.job import COLLECTED, RUNNING
from edgethermo.fleet.repairs import normal_from
from edgethermo.fleet.review import sisters
from edgethermo.fleet.review.sisters import RECENT_S, YEAR_S, TemperatureLaw
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import FAR, Channel, Interface, Output, Timing
from edgethermo_runtime.stepping.clock import Clock

BUNDLE, MODEL = f"{RUNNING}/bundle.etb", f"{RUNNING}/model"
METRICS = f"{MODEL}/metrics.json"
LEAST_ROWS = 24


@dataclass
class Examination:
    """Its figures are of the last 30 days of the data."""

    facts: dict[str, Any] = field(default_factory=dict)
    """Its part of the asset's entry in review.json."""
    heat: dict[str, TemperatureLaw] = field(default_factory=dict)
    """By the name that the fleet's file gives each temperature."""
    load_unit: str | None = None
    has_ambient: bool = False
    drifts: dict[str, Doubles] = field(default_factory=dict)
    """For each temperature that has a drift, rows of time and per cent over the last year, for a plot."""
    misses: dict[str, Doubles] = field(default_factory=dict)
    """For each output, rows of time, measurement and answer over the last year, for a plot."""


def examine(asset: AssetConfig) -> Examination:
    options, found, collected = options_of(asset.config, {}), Examination(), Collected(Path(COLLECTED))
    interface = Bundle(BUNDLE).manifest.interface if Path(BUNDLE).exists() else None
    metrics = json.loads(Path(METRICS).read_bytes()) if interface and Path(METRICS).exists() else {}
    levels = [*(options.limit or ()), *(options.warning or ())]
    temperatures = [name for name in dict.fromkeys([*options.predict, *options.phase, *levels]) if name]
    columns = [*temperatures, *options.load, *filter(None, [options.ambient]), *options.input]
    reading = section(asset.config, "data", ReadOptions)
    reading = reading.overridden_by(ReadOptions(period=options.period)) if options.period else reading
    if interface and interface.timing is None:
        raise BadInput("A model of operating points has no history in time to review.")
    history = read_history(asset.shipping.history, reading, columns=columns if options.input else ())
    assert history.timing is not None
    timing, (frame, measured) = history.timing, collected.after(history)
    frame = frame.loc[normal_from(asset.shipping.repaired, timing, frame.index[-1]) :]
    frame = frame.loc[frame.index[-1] - YEAR_S :]
    found.facts = {"data_until": Clock(timing).stamp(frame.index[-1])}
    found.facts["source"] = "collected" if measured else "history"
    if options.load:
        _fit_heat(found, frame, history, options, temperatures)
    if interface:
        results = pd.DataFrame(index=frame.index)
        if measured:
            results = collected.on_ticks("results", timing)
            # A restored gateway answers again, without readings, for the ticks since its backup.
            results = results.sort_values("status", key=lambda each: each == "good", kind="stable")
            results = results[~results.index.duplicated(keep="last")].reindex(frame.index)
        found.facts["over_training"] = {}
        _note_drifts(found, results, interface, "collected")
        is_lacking = len(found.drifts) < len(interface.with_role("drift"))
        if is_lacking and _has_news(frame, timing, interface, metrics):
            with suppress(BadInput):  # The history may have lost a column since the build.
                replayed = _replayed(frame, history)
                _note_drifts(found, replayed, interface, "replay")
                # A drift takes months to follow a sudden fault, which this alarm tells at once.
                recent = replayed["alarm_residual"].loc[frame.index[-1] - RECENT_S :]
                found.facts["in_alarm"] = {"alarm_residual": float(np.mean(recent > 0.5))}
        frame = _screened(frame, interface)
        found.facts["drift"] = _shifts(frame.loc[frame.index[-1] - RECENT_S :], metrics.get("training", {}))
        if measured:
            _judge_results(found, results, frame, interface, metrics.get("outputs", {}), timing)
    return found


def _fit_heat(
    found: Examination, frame: pd.DataFrame, history: History, options: TrainOptions, names: list[str]
) -> None:
    def channel(typed: str) -> Channel:
        return history.channels[history.names.index(match_column(typed, history.names))]

    def celsius(typed: str) -> Doubles:
        own = channel(typed)
        values = frame[own.name].to_numpy(float)
        return convert(values, str(own.unit), "°C", own.quantity) if is_temperature(own.unit) else values

    loads = frame[[channel(typed).name for typed in options.load]].to_numpy(float)
    ambient = celsius(options.ambient) if options.ambient else np.zeros(len(frame))
    given = sisters.conditions(np.sqrt(np.mean(loads**2, axis=1)), ambient, history.period_s)
    found.load_unit, found.has_ambient = channel(options.load[0]).unit, bool(options.ambient)
    for typed in names:
        if heat := sisters.fit(frame.index.to_numpy(float), given, celsius(typed)):
            found.heat[typed] = heat


def _has_news(frame: pd.DataFrame, timing: Timing, interface: Interface, metrics: dict[str, Any]) -> bool:
    """Whether the model can step through these rows, and was built before the last of them."""
    has_same_ticks = interface.timing is not None and interface.timing.period_s == timing.period_s
    return has_same_ticks and "end" in metrics and frame.index[-1] > Clock(timing).seconds(metrics["end"])


def _replayed(frame: pd.DataFrame, history: History) -> pd.DataFrame:
    """What a device would have said. The bundle may be for another processor, so the model runs."""
    # Imported here, since most reviews need neither onnxruntime nor treelite.
    from edgethermo_export.program.model import Model

    assert history.timing is not None
    program, times = Model.load(Path(MODEL)).program, frame.index.to_numpy(float)
    clock = clock_input(times, history.timing.zone)
    rows = replace(history, samples=frame.to_numpy(np.float32), times=times, clock=clock).replay(program)
    return pd.DataFrame(rows, frame.index, [output.name for output in program.interface.outputs])


def _said(results: pd.DataFrame, output: Output) -> Doubles:
    column = results.get(output.name, pd.Series(np.nan, results.index))
    return np.asarray(pd.to_numeric(column, errors="coerce"), float)


def _note_drifts(found: Examination, results: pd.DataFrame, interface: Interface, source: str) -> None:
    """A drift is slow by itself, so its last value counts."""
    for output in interface.with_role("drift"):
        rows = np.column_stack([results.index.to_numpy(float), _said(results, output)])
        rows, column = rows[np.abs(rows[:, 1]) < FAR], str(output.column)
        if len(rows) and column not in found.drifts:
            found.facts["over_training"][column] = {"percent": round(float(rows[-1, 1]), 1), "source": source}
            found.drifts[column] = np.vstack([sisters.in_parts(rows[:, 0], rows), rows[-1]])


def _screened(frame: pd.DataFrame, interface: Interface) -> pd.DataFrame:
    """Without the readings beyond what the model's sensor checks allow."""
    rules = {channel.name: channel.rules for channel in interface.channels}
    low, high = np.array([rules[name][:2] if name in rules else (-FAR, FAR) for name in frame.columns]).T
    values = frame.to_numpy()
    return pd.DataFrame(
        np.where((low <= values) & (values <= high), values, np.nan), frame.index, frame.columns
    )


def _shifts(recent: pd.DataFrame, training: dict[str, Any]) -> dict[str, dict[str, float | None]]:
    """With the keys of `drift` in metrics.json."""
    drift = {}
    for name, (before, deviation) in training.get("moments", {}).items():
        if name in recent and len(known := recent[name].dropna().to_numpy()):
            limits, mean = training["limits"].get(name, {}), float(known.mean())
            outside = (known < (limits.get("usual_low") or 0)) | (known > (limits.get("usual_high") or 0))
            drift[name] = {
                "training_mean": before,
                "mean": mean,
                "shift": (mean - before) / deviation if deviation else None,
                "outside": float(outside.mean()) if limits else None,
            }
    return drift


def _judge_results(
    found: Examination,
    results: pd.DataFrame,
    frame: pd.DataFrame,
    interface: Interface,
    trained: dict[str, Any],
    timing: Timing,
) -> None:
    """What the device said, beside what came true."""
    times, releases = frame.index.to_numpy(float), results["release"].to_numpy(float)
    if not len(answered := np.flatnonzero(np.isfinite(releases))):
        return
    recent = np.isfinite(releases) & (times > times[answered[-1]] - RECENT_S)
    # A release answers for itself once it has run for long enough.
    if np.sum(own := recent & (releases == releases[answered[-1]])) >= LEAST_ROWS:
        recent = own

    said = partial(_said, results)
    found.facts["field"] = scores = {}
    for output in interface.with_role("forecast", "estimate"):
        if output.column not in frame:
            continue
        truth = frame[output.column].shift(-round(output.horizon_s / timing.period_s)).to_numpy(float)
        known = np.isfinite(truth) & (np.abs(answers := said(output)) < FAR)
        if not (rows := known & recent).any():
            continue
        ends = [
            said(end)[rows]
            for end in interface.with_role("low", "high")
            if (end.column, end.horizon_s) == (output.column, output.horizon_s)
        ]
        scores[output.name] = {
            "column": output.column,
            "rows": int(rows.sum()),
            "mae": float(np.mean(np.abs(answers - truth)[rows])),
            "bias": float(np.mean((answers - truth)[rows])),
            "coverage": float(np.mean((ends[0] <= truth[rows]) & (truth[rows] <= ends[1]))) if ends else None,
            "training_mae": trained.get(output.name, {}).get("mae"),
            "training_coverage": trained.get(output.name, {}).get("coverage"),
        }
        found.misses[output.name] = sisters.in_parts(
            times[known], np.column_stack([times, truth, answers])[known]
        )
    alarms = [str(name) for name, kind in results.dtypes.items() if kind == "boolean"]
    found.facts["in_alarm"] = {name: float(results[name][recent].sum() / recent.sum()) for name in alarms}
    for output in interface.with_role("ageing_rate"):
        if len(rates := said(output)[recent & (np.abs(said(output)) < FAR)]):
            found.facts["ageing_rate"] = float(rates.mean())
