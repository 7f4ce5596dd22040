"""Finds the load and the ambient among columns that have no role, where the history makes them plain."""

from dataclasses import replace

import numpy as np

from edgethermo.data.history import History
from edgethermo.data.units import is_temperature
from edgethermo.thermal.evidence import Evidence, is_temperature_like
from edgethermo.thermal.search import Search

# They are plain if one node with them leaves at most this share of the column's own spread.
PLAIN = 0.3
# An ambient must take this share off the error of the load alone, and a load off that of the ambient alone.
GAIN = 0.25
MOST_TRIED, TRIED_ROWS = 4, 4000


def find_roles(training: History, validation: History) -> dict[str, str]:
    """The role of each column that plainly has one. An ambient counts only beside a load."""
    column = training.with_role("predicted")[0]
    # The model would need a sensor that has since died.
    inputs = [name for name in training.with_role("input") if np.isfinite(validation.column(name)).any()]
    own = training.column(column)
    if not inputs or (training.unit(column) and not is_temperature(training.unit(column))):
        return {}
    temperatures = [name for name in inputs if is_temperature_like(training, name, column)]
    # The ambient is colder than what it cools, and its coldest rival is heated least.
    colder = [
        name for name in temperatures if np.nanmean(training.column(name) < own, where=np.isfinite(own)) > 0.8
    ]
    ambients = sorted(colder, key=lambda name: np.nanmedian(training.column(name)))[:1]
    ambients = [] if training.with_role("ambient") else ambients
    others = sorted(
        set(inputs) - set(temperatures),
        key=lambda name: (-_likeness(training, name, column), inputs.index(name)),
    )

    def error(roles: dict[str, str]) -> float:
        history = _in_roles(training, roles)
        readings = {name: history.column(name).astype(float) for name in history.with_role("load", "ambient")}
        search = Search(Evidence.of(history, len(history), readings, column, None), [column], rows=TRIED_ROWS)
        return (
            search.error(search.simplest(law=bool(history.with_role("load")))) if search.has_rows else np.inf
        )

    air, loads = dict.fromkeys(ambients, "ambient"), {}
    plain = PLAIN * np.nanmean(np.abs(own - np.nanmedian(own)))
    if not training.with_role("load"):
        errors = {
            name: error({name: "load"} | air)
            for name in others[:MOST_TRIED]
            if _likeness(training, name, column)
        }
        load = min(errors, key=errors.__getitem__, default="")
        if not (load and errors[load] <= plain and errors[load] < (1 - GAIN) * error(air)):
            return {}
        loads = dict.fromkeys(
            (name for name in inputs if name in others and _are_phases(training, name, load)), "load"
        )
    return loads | (air if air and error(loads | air) < min((1 - GAIN) * error(loads), plain) else {})


def _in_roles(history: History, roles: dict[str, str]) -> History:
    channels = tuple(c._replace(role=roles.get(c.name, c.role)) for c in history.channels)  # type: ignore[arg-type]
    return replace(history, channels=channels)


def _likeness(history: History, one: str, other: str) -> float:
    pairs = np.abs([history.column(one), history.column(other)], dtype=float)
    pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    return max(float(np.corrcoef(pairs)[0, 1]), 0) if pairs.size and np.ptp(pairs, axis=1).all() else 0.0


def _are_phases(history: History, one: str, other: str) -> bool:
    if history.unit(one) != history.unit(other) or _likeness(history, one, other) < 0.8:
        return False
    return bool(
        0.7 < np.nanmean(np.abs(history.column(one))) / np.nanmean(np.abs(history.column(other))) < 1.4
    )
