"""Judges a model: as training ends, and later on new data."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import RenderableType

from edgethermo.config import Config, reading_of
from edgethermo.data import Data, ReadOptions, read_history
from edgethermo.data.history import History
from edgethermo.monitor.program import Monitor
from edgethermo.monitor.screening import Screening, screen
from edgethermo.report.alarms import alarm_counts, injected_faults, lead_times
from edgethermo.report.backtest import Backtest, goals_of
from edgethermo.report.overload import overload_test
from edgethermo.report.record import (
    FORMAT_VERSION,
    METRICS,
    REPORT,
    TrainingRecord,
    moments_of,
    read_record,
)
from edgethermo.report.scores import Outcome, Values, score
from edgethermo.report.summary import summarise
from edgethermo.task import Fit
from edgethermo_export.atomic import atomic_folder, require_replaceable
from edgethermo_export.program.model import INDEX, Model
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Channel
from edgethermo_runtime.stepping.clock import Clock

NAMEPLATE_ROLES = (
    "hot_spot", "ageing_rate", "life_used", "life_estimated", "time_to_limit", "permissible_load_30min",
    "permissible_load_2h",
)  # fmt: skip


@dataclass(frozen=True)
class Assessment:
    metrics: dict[str, Any]
    """The content of metrics.json."""
    outcomes: Sequence[Outcome]
    readings: History | None
    """The rows whose correlations the report shows."""
    overloaded: Sequence[Outcome] = ()
    """The same outputs in a simulated overload."""
    nameplate: Mapping[str, Values] = field(default_factory=dict)
    """`time`, and the nameplate's outputs over the scored rows."""

    @cached_property
    def documents(self) -> dict[str, str]:
        """The text of metrics.json and report.html, by file name."""
        # `evaluate` may write no page, and then needs none of its libraries.
        from edgethermo.report.page import render_report

        return {
            METRICS: self.json,
            REPORT: render_report(
                self.metrics, self.outcomes, self.readings, self.overloaded, self.nameplate
            ),
        }

    @property
    def json(self) -> str:
        # Reading the text back turns whatever is NaN or infinite in a family's details into null.
        plain = json.loads(json.dumps(self.metrics), parse_constant=lambda _: None)
        return json.dumps(plain, indent=1)

    @property
    def summary(self) -> RenderableType:
        """For the terminal: print it with rich."""
        return summarise(self.metrics)


def assess(
    monitor: Monitor, history: History, screening: Screening, fits: Sequence[Fit], *, family: str
) -> Assessment:
    """Scores a new program on the rows of `history` past the screening's, or else on validation."""
    seen, training_rows = screening.history, screening.trusted[: screening.train_rows]
    program, findings = monitor
    if not screening.train_rows:
        return unscored(family, _merged(fits), findings)
    span = (float(seen.times[0]), float(seen.times[-1])) if seen.timing and not seen.runs else None
    training = TrainingRecord(
        moments_of(training_rows),
        dict(screening.training_sensors.limits),
        screening.excluded,
        span,
        screening.ambient,
        **findings,
    )
    tested = len(history) > len(seen)
    trusted, left_out = screen(history, screening.training_sensors, screening.excluded)
    backtest = Backtest.run(program, history, trusted, len(seen) if tested else screening.train_rows)
    outcomes = []
    for fit in fits:
        for goal in fit.predictions:
            outcome = backtest.outcome(goal, training)
            if not tested:
                # The final fit may have seen these rows, and the intervals start from them.
                own = {name: said[backtest.first :] for name, said in fit.baselines.get(goal, {}).items()}
                said = fit.held_out[goal][backtest.first :] if goal in fit.held_out else outcome.predicted
                outcome = replace(outcome, predicted=said, interval=None, baselines=own or outcome.baselines)
            outcomes.append(outcome)
    part = "test" if tested else "validation" if seen.timing else "left-out measurements"
    metrics = _metrics(family, part, outcomes, training, _merged(fits))
    overload, overloaded = overload_test(backtest, training)
    metrics |= {**_behaviour(backtest, training), "left_out": left_out, "overload": overload}
    return Assessment(metrics, outcomes, training_rows, overloaded, _nameplate_rows(backtest))


def unscored(
    family: str, details: Mapping[str, Any], findings: Mapping[str, Any] | None = None
) -> Assessment:
    """For a model that came with no measurements."""
    return Assessment(_metrics(family, "none", [], TrainingRecord(**findings or {}), details), [], None)


def evaluate(
    model: str | PathLike[str],
    data: Data,
    *,
    output: str | PathLike[str] | None = None,
    config: Config | None = None,
    reading: ReadOptions | None = None,
) -> Assessment:
    """Scores a model on all of the data. `output` is a folder for metrics.json and report.html.

    Of `config`, only the `[data]` table counts.
    """
    loaded = Model.load(Path(model))
    training, earlier = read_record(Path(model), loaded.program.interface)
    if output is not None:
        if (Path(output) / INDEX).exists():
            raise BadInput(f"{output} is a model, whose own report must stay. Name another folder.")
        require_replaceable(Path(output), METRICS)
    interface = loaded.program.interface
    goals = goals_of(interface)
    # Scoring needs the columns that a virtual sensor runs without.
    channels = {channel.name: channel for channel in interface.channels}
    for said in interface.with_role("forecast", "estimate"):
        column = channels.get(str(said.column), Channel(str(said.column), said.unit))
        channels[column.name] = column._replace(optional=False)
    like = interface._replace(channels=tuple(channels.values()))
    history = read_history(data, reading_of(config, reading).for_model(loaded.provenance), like=like)
    trusted, left_out = screen(history, training.sensors(history, interface), training.excluded)
    backtest = Backtest.run(loaded.program, history, trusted)
    outcomes = [backtest.outcome(goal, training) for goal in goals]
    metrics = _metrics(loaded.provenance["family"], "given", outcomes, training, {})
    if not any(scores["rows"] for scores in metrics["outputs"].values()):
        raise BadInput(
            f"None of the {len(history):,} rows has both an answer and a reading to compare it with. "
            "Give a longer history, with the predicted column filled in."
        )
    for name, scores in metrics["outputs"].items():
        scores["earlier_mae"] = earlier.get(name)
    # Elapsed times all start at zero, and say nothing of when a file was recorded.
    first, last = training.span if training.span and not history.elapsed_s else (np.inf, np.inf)
    overlap = int(np.sum((first <= history.times) & (history.times <= last)))
    metrics |= {**_behaviour(backtest, training), "left_out": left_out, "rows_in_training_period": overlap}
    assessment = Assessment(metrics, outcomes, trusted, (), _nameplate_rows(backtest))
    if output is not None:
        with atomic_folder(Path(output), METRICS) as draft:
            for name, text in assessment.documents.items():
                (draft / name).write_text(text, encoding="utf-8")
    return assessment


def _metrics(
    family: str, part: str, outcomes: Sequence[Outcome], training: TrainingRecord, details: Mapping[str, Any]
) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "family": family,
        "part": part,
        "outputs": {outcome.name: score(outcome) for outcome in outcomes},
        "details": dict(details),
        "training": training.to_json(),
    }


def _behaviour(backtest: Backtest, training: TrainingRecord) -> dict[str, Any]:
    """Everything but the scores: the rows, status, drift, settings and alarms."""
    interface, scored = backtest.program.interface, backtest.trusted[backtest.first :]
    behaviour = {
        "rows": len(scored),
        "status": backtest.statuses(),
        "drift": training.drift(scored),
        "settings": {setting.name: setting.default for setting in interface.settings},
    }
    if timing := interface.timing:
        goals, clock = goals_of(interface), Clock(timing)
        behaviour["start"], behaviour["end"] = clock.stamp(scored.times[0]), clock.stamp(scored.times[-1])
        behaviour |= {"runs": [name for name, _ in scored.runs]} if scored.runs else {}
        behaviour["alarms"] = alarm_counts(backtest, goals, timing)
        behaviour["warnings"] = lead_times(backtest, goals, timing)
        behaviour["nameplate"] = _nameplate_figures(backtest)
        behaviour["injected_faults"] = injected_faults(backtest, goals, timing, training.ambient)
    return behaviour


def _nameplate_rows(backtest: Backtest) -> dict[str, Values]:
    outputs = {
        o.name: backtest.outputs[o.name] for o in backtest.program.interface.with_role(*NAMEPLATE_ROLES)
    }
    return {"time": backtest.times, **outputs} if outputs else {}


def _nameplate_figures(backtest: Backtest) -> dict[str, Any]:
    """The least, the median and the greatest of each of the nameplate's outputs."""
    figures = {}
    for output in backtest.program.interface.with_role(*NAMEPLATE_ROLES):
        values = backtest.outputs[output.name]
        if np.isfinite(values).any():
            figures[output.name] = {
                "unit": output.unit,
                "range": np.nanquantile(values, [0, 0.5, 1]).tolist(),
            }
    return figures


def _merged(fits: Sequence[Fit]) -> dict[str, Any]:
    """The fits' details as one. Forecasts and estimates fill the same tables, each under its own goals."""
    merged: dict[str, Any] = {}
    for key, value in (item for fit in fits for item in fit.details.items()):
        joins = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = {**merged[key], **value} if joins else value
    return merged
