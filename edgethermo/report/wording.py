"""The figures of metrics.json in words and in table cells, the same for the terminal and the page."""

from collections.abc import Iterator, Mapping
from typing import Any

from edgethermo.data.durations import format_duration
from edgethermo.report.verdict import listed

DRIFTED = 1.0
"""A channel whose mean has moved by this many of training's standard deviations is named."""


def figure(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:z.{3 if abs(value) < 100 else 1}f}"


def percent(share: float | None) -> str:
    return "–" if share is None else f"{100 * share:.1f} %"


def scope(metrics: Mapping[str, Any]) -> str:
    """Which rows were scored."""
    if not metrics["outputs"]:
        return "Not scored, as it came with no measurements. edgethermo evaluate scores it on yours."
    if metrics["part"] == "left-out measurements":
        return f"Scored on {metrics['part']}."
    span = f", {metrics['start']} to {metrics['end']}" if "start" in metrics else ""
    if runs := metrics.get("runs"):
        span = f" of run{'s' * (len(runs) > 1)} {listed(runs)}"
    return f"Scored on {metrics['rows']:,} {metrics['part']} rows{span}."


def cautions(metrics: Mapping[str, Any]) -> Iterator[str]:
    """What a reader must know before trusting the model."""
    if metrics["part"] == "validation":
        yield "There is no test part. These rows guided the model's choices, so the scores flatter it."
    if overlap := metrics.get("rows_in_training_period"):
        yield f"{overlap:,} rows lie in the training period. If the model saw them, the scores flatter it."
    for name, scores in metrics["outputs"].items():
        if not scores["rows"]:
            yield f"{name} could not be scored: no row has both an answer and a reading."
            continue
        mae = figure(scores["mae"])
        if scores["beats_baseline"] is False:
            theirs = figure(scores["baselines"][scores["baseline"]]["mae"])
            yield f"{name} does not beat {scores['baseline']}: MAE {mae} against {theirs}."
        if scores["answered"] < 0.95:
            yield f"{name} has an answer for only {percent(scores['answered'])} of the rows."
        if scores.get("earlier_mae") and scores["mae"] > 1.5 * scores["earlier_mae"]:
            yield f"{name} has an MAE of {mae}, up from {figure(scores['earlier_mae'])} when it was made."
    yield from metrics.get("training", {}).get("remarks", ())
    if unused := metrics.get("training", {}).get("unused"):
        yield f"No output uses {listed(unused)}. If one is a fan or pump, name it with --cooling."
    if moved := [f"{name} ({shift:+.1f} σ)" for name, shift in drifted(metrics).items()]:
        yield f"Drift against training: {', '.join(moved[:8])}{', ...' if len(moved) > 8 else ''}."


def false_alarms(alarm: Mapping[str, Any]) -> str:
    """A rate only where the data can support one."""
    if alarm["false"] is None:
        return ""
    rate = "" if alarm["false_per_year"] is None else f", or {alarm['false_per_year']:.1f} a year"
    return f"{alarm['false']} false in {alarm['days']:.3g} days{rate}"


def reason(why: Mapping[str, Any]) -> str:
    figures = [f"{key} {why[key]:.4g}" for key in ("value", "level") if key in why]
    return ", ".join(filter(None, [why.get("cause"), *figures]))


def warned(warnings: Mapping[str, Any]) -> str:
    """How well the forecast alarm announced the limit alarm."""
    if not warnings["crossings"]:
        return "No reading crossed the limit, so missed warnings and lead times could not be scored."
    said = f"Of {warnings['crossings']} crossings of the limit, alarm_forecast missed {warnings['missed']}"
    if warnings["median_lead_s"] is None:
        return f"{said}."
    median, least = (format_duration(warnings[key]) for key in ("median_lead_s", "least_lead_s"))
    return f"{said}. It led the others by a median of {median}, and by {least} at least."


def drifted(metrics: Mapping[str, Any]) -> dict[str, float]:
    shifts = {name: drift["shift"] or 0 for name, drift in metrics.get("drift", {}).items()}
    return {name: shift for name, shift in shifts.items() if abs(shift) >= DRIFTED}


def detection(trial: Mapping[str, Any]) -> str:
    """One injected fault."""
    opening = f"Injected {trial['fault']} in {trial['column']}:"
    if not trial["trials"]:
        return f"{opening} not run, for lack of a healthy stretch."
    caught = f"caught {trial['caught']} of {trial['trials']}"
    if trial["caught"] < trial["trials"]:
        caught += f" within {format_duration(trial['within_s'])}"
    delays = {"median": trial["median_s"], "worst": trial["worst_s"]}
    return (
        f"{opening} {caught}" + "".join(f", {k} {format_duration(s)}" for k, s in delays.items() if s) + "."
    )
