"""A chiller and a simulated valve: the graph net against its baselines, its parts, and the stress cases."""

from functools import partial
from pathlib import Path
from typing import get_args

from benchmarks.accuracy import baselines, papers
from benchmarks.accuracy.study import SHORT, STEPS, Goals, Scores, Study, table
from edgethermo.models.families.graph_lstm import GraphOptions
from edgethermo.simulation import valve
from edgethermo_export.program.model import Model

FAMILY = "graph-lstm"
INPUTS = [
    "Chilled Water Rate",
    "Cooling Water Temperature",
    "Chiller Energy Consumption",
    "Outside Temperature",
]


def section(data: Path, folder: Path, goals: Goals) -> str:
    study = Study(
        folder / "chiller",
        data / "chiller.csv",
        predict="Building Load",
        input=INPUTS,
        horizon=["30min", "6h"],
    )
    rows = {"Persistence": study.persistence(), f"`{FAMILY}`": study.shipped(FAMILY, FAMILY)}
    goals.check(FAMILY, "chiller", rows[f"`{FAMILY}`"], "6h", 0.6)
    rows["SVM"] = study.score(study.once("svm", partial(baselines.svm, study)))
    rows["Boosting (`xgboost`)"] = study.shipped("xgboost", "xgboost")
    rows["`lstm` *"] = study.shipped("lstm", "lstm", SHORT)
    for name, architecture in {"GCN": baselines.Gcn, "TGCN": baselines.tgcn}.items():
        rows[f"{name} *"] = _graph_net(study, name, architecture)
    rows[f"`{FAMILY}` *"] = study.shipped("short", FAMILY, SHORT)
    rows[f"`{FAMILY}` without attention *"] = _graph_net(study, "no attention", baselines.without_attention)
    for name, change in {
        "without edges": {"min_correlation": 1},
        "without denoising": {"wavelet_levels": 0},
        "with the paper's choices": papers.FAMILY,
    }.items():
        rows[f"`{FAMILY}` {name} *"] = study.shipped(name, FAMILY, SHORT | change)
    paper = {"GCN *": "92.1 %", f"`{FAMILY}` with the paper's choices *": "94.6 %"}

    return f"""## The graph net on a cooling plant

A chiller's cooling load in refrigeration tons, every 30 minutes, from its flow, water temperature, energy and
the outside temperature (Kaggle data set chillerenergy). Rows marked * have {STEPS:,} optimiser steps, half
the default budget, so compare them with one another. The baseline nets have the same features and linear path
as `{FAMILY}`.

{table(rows, ("mae", "r2"), paper)}

The paper's valve data is private, and it does not define its "accuracy", so its figures show only its order
of merit. Its wavelet step is not said to be causal; here it is.

### Stress cases, simulated

The cooling power of the simulated valve in kW, ten minutes ahead. One net, with {STEPS:,} steps, is trained
on normal operation and then meets each case in the test rows.

{_stress_cases(folder)}
"""


def _graph_net(study: Study, name: str, architecture: baselines.GraphNet) -> Scores:
    return study.fitted(name, partial(baselines.fit_graph_net, architecture, GraphOptions(steps=STEPS)))


def _stress_cases(folder: Path) -> str:
    studies = {
        case or "normal": Study(folder / "valve", valve.history(stress=case), predict="cooling")
        for case in (None, *get_args(valve.Stress))
    }
    studies["normal"].shipped(FAMILY, FAMILY, SHORT)
    program = Model.load(studies["normal"].model(FAMILY)).program
    lines = [f"| Case | MAE of `{FAMILY}` | MAE of persistence |", "| --- | --: | --: |"]
    for case, study in studies.items():
        (own,) = study.score(study.predict(program)).values()
        mark = "" if own["beats_baseline"] else " †"
        lines.append(f"| {case} | {own['mae']:.3f}{mark} | {own['baselines']['baseline']['mae']:.3f} |")
    return "\n".join(lines)
