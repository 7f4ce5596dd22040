"""report.html: one page that needs no network and runs no script."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from edgethermo.data.history import History
from edgethermo.report import wording
from edgethermo.report.diagram import diagram
from edgethermo.report.scores import Outcome, Values
from edgethermo.report.verdict import verdict
from edgethermo.thermal.network import Network

PLOTTED_OUTPUTS, CORRELATED_CHANNELS, CORRELATED_ROWS = 12, 14, 20_000
DRAWN_DETAILS = ("importance", "attention", "candidates", "sizes", "chosen")


def render_report(
    metrics: Mapping[str, Any],
    outcomes: Sequence[Outcome],
    readings: History | None,
    overloaded: Sequence[Outcome],
    nameplate: Mapping[str, Values],
) -> str:
    # matplotlib takes half a second to import.
    from edgethermo.report.plots import plot_nameplate, plot_outcome, plot_overload

    details = metrics["details"]
    scored = [outcome for outcome in outcomes if metrics["outputs"][outcome.name]["rows"]]
    return _template().render(
        metrics=metrics,
        details=details,
        verdict=[*verdict(metrics)],
        overload=overloaded and (overloaded[0], plot_overload(overloaded[0])),
        nameplate=metrics.get("nameplate") and plot_nameplate(nameplate),
        plots=[(outcome, plot_outcome(outcome)) for outcome in scored[:PLOTTED_OUTPUTS]],
        correlations=_correlations(readings, outcomes) if readings else None,
        attention=_attention(**details["attention"]) if "attention" in details else None,
        networks=[
            diagram(Network.from_json(each)) for each in metrics["training"]["networks"][:PLOTTED_OUTPUTS]
        ],
        facts={key: value for key, value in details.items() if key not in DRAWN_DETAILS},
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edgethermo.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for name in (
        "figure",
        "percent",
        "scope",
        "cautions",
        "detection",
        "false_alarms",
        "reason",
        "warned",
        "format_duration",
    ):
        environment.filters[name] = getattr(wording, name)
    return environment.get_template("report.html.jinja")


def _correlations(readings: History, outcomes: Sequence[Outcome]) -> dict[str, Any] | None:
    """Pearson's r between the channels. Of very many, those that follow the predicted column most closely."""
    frame = pd.DataFrame(readings.samples[:: len(readings) // CORRELATED_ROWS + 1], columns=readings.names)
    frame = frame.loc[:, frame.nunique() > 1]
    if frame.shape[1] < 2:
        return None
    if frame.shape[1] > CORRELATED_CHANNELS:
        named = next((o.column for o in outcomes if o.column in frame.columns), frame.columns[0])
        with np.errstate(all="ignore"):
            strength = frame.corrwith(frame[named]).abs()
        frame = frame[strength.nlargest(CORRELATED_CHANNELS).index]
    return {"channels": list(frame.columns), "weights": frame.corr().fillna(0).to_numpy().tolist()}


def _attention(channels: Sequence[str], weights: Sequence[Sequence[float]]) -> dict[str, Any]:
    """The channels on a unit circle, and for each pair an edge as strong as their mutual attention."""
    angles = [2 * math.pi * index / len(channels) for index in range(len(channels))]
    places = [(round(math.sin(angle), 3), round(-math.cos(angle), 3)) for angle in angles]
    mutual = np.triu(np.add(weights, np.transpose(weights)), 1)
    edges = [(places[i], places[j], mutual[i, j] / mutual.max()) for i, j in np.argwhere(mutual > 0)]
    return {"channels": channels, "weights": weights, "places": places, "edges": edges}
