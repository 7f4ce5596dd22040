"""The report's plots. Names go in the page instead, where any alphabet and any `$` is just text."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from numpy.typing import NDArray

from edgethermo.data.durations import format_duration
from edgethermo.report.scores import Outcome, Values

MEASURED, PREDICTED, ALARM = "#222831", "#1f6fd0", "#d1342f"
CLOSE_UP_ROWS, DRAWN_ERRORS = 240, 3000


def plot_outcome(outcome: Outcome) -> str:
    """A PNG as a data URI: the prediction beside the truth, and its errors. Some row must have both."""
    figure = Figure(figsize=(10, 4.6), dpi=110)
    grid = figure.add_gridspec(
        2,
        2,
        width_ratios=(5, 1),
        height_ratios=(3, 2),
        left=0.07,
        right=0.99,
        top=0.93,
        bottom=0.1,
        hspace=0.4,
        wspace=0.03,
    )
    above, below = figure.add_subplot(grid[0, :]), figure.add_subplot(grid[1, 0])
    spread = figure.add_subplot(grid[1, 1], sharey=below)
    errors = outcome.predicted - outcome.truth
    known = np.flatnonzero(np.isfinite(errors))
    # Of each group of neighbours the largest error is drawn, so that thinning hides no outlier.
    groups = np.array_split(known, min(len(known), DRAWN_ERRORS))
    drawn = [group[np.abs(errors[group]).argmax()] for group in groups]
    if outcome.times is None:
        _against_truth(above, outcome, drawn)
        below.plot(outcome.truth[drawn], errors[drawn], "o", color=PREDICTED, markersize=4, alpha=0.7)
        below.set_xlabel("measured", fontsize=9)
    else:
        length = CLOSE_UP_ROWS * (10 if outcome.of_runs else 1)
        first = max(min(known[outcome.truth[known].argmax()] - length // 2, len(outcome.times) - length), 0)
        _close_up(above, outcome, slice(first, first + length))
        style(above, "Around the hottest reading")
        below.plot(_when(below, outcome, drawn), errors[drawn], ".", color=PREDICTED, markersize=2)
    below.axhline(0, color=MEASURED, linewidth=0.6)
    style(below, "Predicted minus measured")
    spread.hist(
        errors[known], bins=40, orientation="horizontal", histtype="stepfilled", color=PREDICTED, alpha=0.5
    )
    spread.set_axis_off()
    return _data_uri(figure)


def plot_overload(outcome: Outcome) -> str:
    figure = Figure(figsize=(10, 3.2), dpi=110, layout="constrained")
    axes = figure.add_subplot()
    _close_up(axes, outcome, slice(None), "simulated")
    style(axes, "Before and during the overload")
    return _data_uri(figure)


def plot_proposal(
    table: pd.DataFrame,
    ticks: int,
    phases: list[str],
    temperatures: list[str],
    limits: list[tuple[str, str, float]],
) -> Figure:
    """The temperatures and the load of `what-if`, whose proposal is the last `ticks` rows."""
    figure = Figure(figsize=(9, 5.2), dpi=130, layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    times = table.time.dt.tz_localize(None)
    lines = [above.plot(times, table[name])[0] for name in temperatures]
    for name, words, level in limits:
        colour = lines[temperatures.index(name)].get_color()
        above.axhline(
            level,
            color=colour if len(lines) > 1 else ALARM,
            linewidth=0.8,
            linestyle="--" if words == "limit" else ":",
        )
        above.annotate(
            f"{words} {level:g}", (0.005, level), xycoords=("axes fraction", "data"), va="bottom", fontsize=8
        )
    below.plot(times, table[phases], color=MEASURED, drawstyle="steps-pre")
    for text in above.legend(lines, temperatures, frameon=False, fontsize=9, loc="lower right").get_texts():
        text.set_parse_math(False)
    lasting = format_duration((times.iloc[-1] - times.iloc[-ticks - 1]).total_seconds())
    for axes, title in ((above, f"Temperatures, with the proposed {lasting} shaded"), (below, "Load")):
        axes.axvspan(times.iloc[-ticks - 1], times.iloc[-1], color=MEASURED, alpha=0.06, linewidth=0)
        axes.margins(x=0)
        style(axes, title)
    show_dates(below)
    return figure


def plot_nameplate(outputs: Mapping[str, Values]) -> str:
    figure = Figure(figsize=(10, 4), dpi=110, layout="constrained")
    titles = {"hot_spot": "Hot spot, °C", "life_used": "Life used, h"}
    for axes, (name, title) in zip(figure.subplots(2, sharex=True), titles.items(), strict=True):
        axes.plot(dates(outputs["time"].astype(float)), outputs[name], color=PREDICTED, linewidth=0.9)
        show_dates(axes)
        style(axes, title)
    return _data_uri(figure)


def _data_uri(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()


def dates(seconds: NDArray[np.float64]) -> NDArray[np.datetime64]:
    return (seconds * 1000).astype("datetime64[ms]")


def show_dates(axes: Axes) -> None:
    locator = AutoDateLocator(minticks=3, maxticks=9)  # type: ignore[no-untyped-call]
    labels = ["%Y", "%b %Y", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
    firsts = ["%Y", "%b %Y", "%d %b", "%d %b", "%H:%M", "%H:%M:%S"]
    formatter = ConciseDateFormatter(locator, formats=labels, zero_formats=firsts, show_offset=False)  # type: ignore[no-untyped-call]
    axes.xaxis.set(major_locator=locator, major_formatter=formatter)


def style(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", fontsize=10, y=1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axes.locator_params("y", nbins=5)


def _close_up(axes: Axes, outcome: Outcome, rows: slice, truth: str = "measured") -> None:
    when = _when(axes, outcome, rows)
    axes.plot(when, outcome.truth[rows], color=MEASURED, linewidth=1.2, label=truth)
    axes.plot(when, outcome.predicted[rows], color=PREDICTED, linewidth=1.2, label="predicted")
    if outcome.interval:
        low, high = outcome.interval
        axes.fill_between(
            when, low[rows], high[rows], color=PREDICTED, alpha=0.15, linewidth=0, label="interval"
        )
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=3, frameon=False, fontsize=9)


def _when(axes: Axes, outcome: Outcome, rows: slice | list[int]) -> NDArray[Any]:
    """The times of these rows, with the axis set up for them."""
    assert outcome.times is not None
    if not outcome.of_runs:
        show_dates(axes)
        return dates(outcome.times[rows])
    axes.xaxis.set_major_formatter("{x:g} min")
    return outcome.times[rows] / 60


def _against_truth(axes: Axes, outcome: Outcome, rows: list[int]) -> None:
    truth = outcome.truth[rows]
    axes.plot(*2 * [[truth.min(), truth.max()]], color=MEASURED, linewidth=0.6)
    axes.plot(truth, outcome.predicted[rows], "o", color=PREDICTED, markersize=4, alpha=0.7)
    style(axes, "Predicted against measured")
