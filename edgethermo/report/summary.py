"""The scores as the terminal shows them."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from edgethermo.report.verdict import perfect_plan, standing_imbalance
from edgethermo.report.wording import (
    DRIFTED,
    cautions,
    detection,
    drifted,
    false_alarms,
    figure,
    percent,
    scope,
    warned,
)


def summarise(metrics: Mapping[str, Any]) -> RenderableType:
    return Group(*_parts(metrics))


def _parts(metrics: Mapping[str, Any]) -> Iterator[RenderableType]:
    yield Text(scope(metrics))
    if metrics["outputs"]:
        yield _scores(metrics)
    for name, alarm in metrics.get("alarms", {}).items():
        line = f"{name}: raised {alarm['raised']}×, on for {percent(alarm['share_on'])} of the time"
        if alarm["false"] is not None or alarm["raised"]:
            yield Text(", ".join(filter(None, [line, false_alarms(alarm)])) + ".")
    if metrics.get("warnings", {}).get("crossings"):
        yield Text(warned(metrics["warnings"]))
    if metrics["training"]["planned"] and metrics["outputs"]:
        yield Text(perfect_plan(metrics["training"]["planned"]), "yellow")
    yield from (Text(line, "yellow") for line in standing_imbalance(metrics["training"]["imbalance"]))
    yield from (Text(detection(trial)) for trial in metrics.get("injected_faults", ()))
    if metrics["part"] == "given" and metrics["drift"] and not drifted(metrics):
        yield Text(f"Drift against training: every channel's mean is within {DRIFTED:g} σ.")
    yield from (Text(caution, "yellow") for caution in cautions(metrics))


def _scores(metrics: Mapping[str, Any]) -> Table:
    table = Table(
        Column("Output", overflow="fold", min_width=min(max(map(len, metrics["outputs"])), 24)),
        Column("MAE", justify="right", no_wrap=True),
        Column("Baseline", justify="right", no_wrap=True),
        Column("", overflow="fold"),
        Column("Coverage", justify="right", no_wrap=True),
        Column("Model", overflow="fold"),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for name, scores in metrics["outputs"].items():
        cells = (
            name,
            figure(scores["mae"]),
            figure(scores["baselines"].get(scores["baseline"], {}).get("mae")),
            scores["baseline"] or "",
            percent(scores["coverage"]),
            metrics["details"].get("chosen", {}).get(name, metrics["family"]),
        )
        table.add_row(*map(Text, cells))
    return table
