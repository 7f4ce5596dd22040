"""The scores as the terminal shows them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.table import Table
from rich.text import Text

from edgethermo.report.record import TrainingRecord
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

FIGURES_WIDTH = 62


def summarise(metrics: Mapping[str, Any]) -> RenderableType:
    """What an earlier version did not store is left out."""
    training = TrainingRecord().to_json() | metrics["training"]
    alarms = {name: {"false": None} | alarm for name, alarm in metrics.get("alarms", {}).items()}
    return Group(*_parts({**metrics, "training": training, "alarms": alarms}))


def _parts(metrics: Mapping[str, Any]) -> Iterator[RenderableType]:
    yield Text(scope(metrics))
    if metrics["outputs"]:
        yield _Scores(metrics)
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


@dataclass(frozen=True)
class _Scores:
    """A table, or where the names leave no room for one, each name above its figures."""

    metrics: Mapping[str, Any]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        chosen = self.metrics["details"].get("chosen", {})
        rows = [
            (
                name,
                figure(scores["mae"]),
                figure(scores["baselines"].get(scores["baseline"], {}).get("mae")),
                scores["baseline"] or "",
                percent(scores["coverage"]),
                chosen.get(name, self.metrics["family"]),
            )
            for name, scores in self.metrics["outputs"].items()
        ]
        if max(cell_len(row[0]) for row in rows) + FIGURES_WIDTH > options.max_width:
            for name, mae, theirs, baseline, coverage, model in rows:
                yield Text(name, "bold")
                yield Text(f"  MAE {mae}, {baseline or 'baseline'} {theirs}, coverage {coverage}, by {model}")
            return
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for title in ("Output", "MAE", "Baseline", "", "Coverage", "Model"):
            is_figure = title in ("MAE", "Baseline", "Coverage")
            table.add_column(title, justify="right" if is_figure else "left", no_wrap=title != "Model")
        for row in rows:
            table.add_row(*map(Text, row))
        yield table
