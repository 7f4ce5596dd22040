"""The whole path on a simulated transformer: train, export, verify, time, and catch a cooling fault."""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from rich.console import RenderableType
from rich.text import Text

from edgethermo.report.plots import ALARM, MEASURED, PREDICTED, show_dates, style
from edgethermo.running import run
from edgethermo.simulation import simulate
from edgethermo.training import train
from edgethermo_export.atomic import atomic_folder
from edgethermo_export.exporting import export
from edgethermo_export.verify.benchmarking import bench
from edgethermo_export.verify.verification import verify
from edgethermo_runtime.errors import CheckFailed

PICTURE = "fault-caught.png"
HISTORY_DAYS, FAULTY_DAYS, FAULT_DAY = 120, 28, 24.5
LIMIT = 95


@dataclass(frozen=True)
class Demonstration:
    path: Path
    caught_after: pd.Timedelta
    """From the start of the fault to the alarm."""


def demo(
    output: str | PathLike[str] = "edgethermo-demo", show: Callable[[RenderableType], None] = lambda _: None
) -> Demonstration:
    """Writes the data, model, bundle and a picture to a folder. `show` gets each step as it happens."""
    folder = Path(output)

    def step(title: str) -> None:
        show(Text(f"\n{title}", "bold"))

    with atomic_folder(folder, PICTURE) as draft:
        history, model, bundle = draft / "history.csv", draft / "model", draft / "transformer.etb"
        show(Text("Train on four simulated months of a transformer's load, ambient and top oil", "bold"))
        simulate("transformer", history, days=HISTORY_DAYS)
        trained = train(
            history,
            output=model,
            predict="top_oil",
            load="load",
            ambient="ambient",
            horizon=["1h", "6h"],
            virtual=True,
            limit=LIMIT,
        )
        show(trained.summary)

        step("Export, verify and time it")
        exported = export(model, bundle)
        show(Text(f"For {exported.target.name}, it uses {exported.footprint.describe(exported.target)}."))
        verification = verify(bundle)
        verification.require()
        show(
            Text(
                f"All {len(verification.checks)} compiled forms agree with the reference on the golden trace."
            )
        )
        timing = bench(bundle).to_json()
        show(Text(f"One step, with intervals and alarms: {timing['median_us']:.2f} µs (median)."))

        step("Run the bundle on four new simulated weeks, in which the cooling fails")
        faulty = draft / "fault.csv"
        readings = simulate("transformer", faulty, days=FAULTY_DAYS, seed=1, fault_from_day=FAULT_DAY).tables[
            faulty
        ]
        answers = run(bundle, faulty, draft / "answers.csv").merge(readings, on="time").set_index("time")
        # The first faulty row covers the hour before its stamp.
        onset = answers.index[0] + pd.Timedelta(days=FAULT_DAY, hours=-1)
        raised = answers["alarm_residual"].idxmax()
        if not isinstance(raised, pd.Timestamp) or raised <= onset:
            raise CheckFailed("The demo's alarm came before its fault, or never. Please report this.")
        _tell(answers, onset, raised, show)
        _draw(answers.loc[onset - pd.Timedelta(days=4) :], onset, raised).savefig(draft / PICTURE)
    show(Text(f"\nSee {folder / PICTURE} and {folder / 'model' / 'report.html'}."))
    return Demonstration(folder, raised - onset)


def _tell(
    answers: pd.DataFrame, onset: pd.Timestamp, raised: pd.Timestamp, show: Callable[[RenderableType], None]
) -> None:
    oil, estimate = answers["top_oil"][raised], answers["top_oil_estimate"][raised]
    show(Text(f"{onset:%a %H:%M}  The cooling weakens: the oil heads for 25 % more rise."))
    finding = f"at {oil:.1f} °C, it is {oil - estimate:.1f} K hotter than it should be"
    show(Text(f"{raised:%a %H:%M}  alarm_residual: {finding}."))
    if not answers["alarm_limit"].any():
        show(Text(f"It stays under the limit of {LIMIT} °C, so a plain threshold notices nothing."))


def _draw(answers: pd.DataFrame, onset: pd.Timestamp, raised: pd.Timestamp) -> Figure:
    figure = Figure(figsize=(9, 3.6), dpi=140, layout="constrained")
    axes, times = figure.add_subplot(), answers.index
    axes.fill_between(
        times,
        0,
        1,
        where=(answers["alarm_residual"] == 1).tolist(),
        transform=axes.get_xaxis_transform(),
        color=ALARM,
        alpha=0.1,
        linewidth=0,
        label="alarm_residual",
    )
    axes.plot(times, answers["top_oil"], color=MEASURED, label="measured")
    axes.plot(times, answers["top_oil_estimate"], color=PREDICTED, label="expected from load and ambient")
    axes.axvline(onset, color=MEASURED, linewidth=0.8, linestyle="--", label="cooling fault")  # type: ignore[arg-type]
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    axes.set_ylabel("top oil, °C", fontsize=9)
    axes.margins(x=0)
    show_dates(axes)
    hours = (raised - onset) / pd.Timedelta(hours=1)
    style(axes, f"A cooling fault in a simulated transformer, caught {hours:g} h after it starts")
    return figure
