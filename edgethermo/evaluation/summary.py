"""The scores as the terminal shows them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from edgethermo.evaluation.wording import cautions, detection, figure, percent, scope


def summarise(metrics: Mapping[str, Any]) -> RenderableType:
    return Group(*_parts(metrics))


def _parts(metrics: Mapping[str, Any]) -> Iterator[RenderableType]:
    yield Text(scope(metrics))
    chosen, outputs = metrics["details"].get("chosen", {}), metrics["outputs"]
    if outputs:
        yield _table(
            ["Output", "Model", "MAE", "Baseline", "Its MAE", "RMSE", "Coverage"],
            [
                [
                    name,
                    chosen.get(name, metrics["family"]),
                    figure(scores["mae"]),
                    scores["baseline"] or "–",
                    figure(scores["baselines"].get(scores["baseline"], {}).get("mae")),
                    figure(scores["rmse"]),
                    percent(scores["coverage"]),
                ]
                for name, scores in outputs.items()
            ],
        )
    for name, alarm in metrics.get("alarms", {}).items():
        rate = alarm["false_per_year"]
        false = "" if rate is None else f", {rate:.1f} false alarms per year"
        if alarm["raised"] or false:
            yield Text(
                f"{name}: raised {alarm['raised']}×, on {percent(alarm['share_on'])} of the time{false}."
            )
    yield from (Text(detection(trial)) for trial in metrics.get("injected_faults", ()))
    yield from (Text(caution, "yellow") for caution in cautions(metrics))


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    words = ("Output", "Model", "Baseline")
    columns = [Column(h, justify="left" if h in words else "right", overflow="fold") for h in headings]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*map(Text, row))
    return table
