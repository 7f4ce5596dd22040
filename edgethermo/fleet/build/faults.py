"""The stretches of a history in which the asset was at fault, and which no model may learn as normal."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edgethermo.data import ReadOptions
from edgethermo.data.durations import DAY_S
from edgethermo.fleet.build.saved_model import SavedModel
from edgethermo.fleet.collect.collected import Collected
from edgethermo.monitor.conditions import SENSOR_CHECKS
from edgethermo_runtime.interface import Interface, Timing

LEAD_TICKS, LEAD_S = 144, DAY_S
"""A fault starts before its alarm, so the shorter of these is left out before each."""
LULL = 3
"""A fault's alarm comes and goes with the load. Alarms within this many leads are one stretch."""
LEVEL_ALARMS = ("alarm_limit", "alarm_warning", "alarm_forecast", "alarm_hot_spot")


class Normal(NamedTuple):
    """What counts as healthy since the last repair. Each build passes it on to the next."""

    since: float | None = None
    releases: list[int] = []  # noqa: RUF012
    """Those that were trained on it. An older release's alarms only say that the asset has changed."""
    faults: list[tuple[float, float]] = []  # noqa: RUF012


def _explained(interface: Interface) -> set[str]:
    """The alarms on a level whose every temperature is also compared with its estimate."""
    watched = {output.column for output in interface.with_role("estimate", "drift")}
    if interface.with_role("ageing_rate") and watched:
        watched.add("hot_spot")  # It follows from the top oil.
    return {
        str(cause.alarm)
        for cause in interface.with_role("cause")
        if cause.alarm in LEVEL_ALARMS and all(label.rpartition(": ")[0] in watched for label in cause.labels)
    }


def _reading_checks(interface: Interface) -> set[str]:
    """The causes of alarm_sensor that judge a reading by itself. They are all that a mere input can have."""
    inputs = {channel.name for channel in interface.channels if channel.role != "predicted"}
    causes = [cause for cause in interface.with_role("cause") if cause.alarm == "alarm_sensor"]
    labels = [label.rpartition(": ") for cause in causes for label in cause.labels]
    return {*SENSOR_CHECKS, *(check for name, _, check in labels if name in inputs)}


def _is_fault(said: pd.DataFrame, running: SavedModel | None) -> "pd.Series[float]":
    """1 or 0 for each row of a model's alarms and causes.

    Training rejects a sensor's bad readings one by one, but a loose probe's look sound. Heat over a level is
    no fault while alarm_residual is there to tell one, with all its sensors.
    """
    alarms = said.select_dtypes("boolean")
    of_sensors = [name for name in alarms if str(name).startswith("alarm_sensor")]
    interface = running.model.program.interface if running else Interface((), ())
    explained = [*alarms.columns.intersection([*_explained(interface)])]
    needed = said.reindex(columns=["alarm_residual", "sensor_cause"])
    checks = needed["sensor_cause"].astype("string").str.replace(r".*: ", "", regex=True)
    can_tell = needed["alarm_residual"].notna() & ~alarms[of_sensors].any(axis=1)
    return (
        alarms.drop(columns=[*of_sensors, *explained]).any(axis=1)
        | (alarms[explained].any(axis=1) & ~can_tell)
        | (needed["sensor_cause"].notna() & ~checks.isin(_reading_checks(interface)))
    ).astype(float)


def collected_faults(
    collected: Collected, timing: Timing, normal: Normal, running: SavedModel | None
) -> "pd.Series[float]":
    """At each tick for which the device ran a release of this normal."""
    results = collected.on_ticks("results", timing)
    if normal.since is not None:
        results = results[results["release"].isin(normal.releases)]
    return _is_fault(results, running).groupby(level=0).max()


def replayed_faults(running: SavedModel, table: pd.DataFrame, reading: ReadOptions) -> "pd.Series[float]":
    backtest = running.replay(table, reading.model_copy(update={"period": None}))
    said = pd.DataFrame(index=backtest.history.times)
    for output in backtest.program.interface.outputs:
        values = pd.Series(backtest.outputs[output.name], said.index)
        if output.kind == "alarm":
            said[output.name] = (values > 0.5).astype("boolean")
        elif output.role == "cause":
            said[output.name] = values.map(dict(enumerate(output.labels)))
    return _is_fault(said, running).where(said.index > running.fitted_until, 0)


def fault_stretches(alarmed: NDArray[Any], normal: Normal, timing: Timing) -> list[tuple[float, float]]:
    """The stretches around these times, joined with the earlier ones."""
    lead = min(LEAD_TICKS * timing.period_s, LEAD_S)
    faults: list[tuple[float, float]] = []
    for start, end in sorted(
        [*((time - lead, time) for time in alarmed.tolist()), *map(tuple, normal.faults)]
    ):
        if faults and start - faults[-1][1] <= (LULL - 1) * lead:
            start, end = faults[-1][0], max(end, faults.pop()[1])
        faults.append((start, end))
    return faults


def within(times: NDArray[Any], faults: list[tuple[float, float]]) -> NDArray[np.bool_]:
    starts, ends = np.array(faults, float).reshape(-1, 2).T
    return np.asarray(np.searchsorted(starts, times, "right") > np.searchsorted(ends, times, "left"))
