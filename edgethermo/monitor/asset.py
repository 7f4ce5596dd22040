"""What the user's options say of an asset, in the names and the times of its history."""

from collections.abc import Mapping, Sequence

import pandas as pd

from edgethermo.data.history import History
from edgethermo.data.names import match_column
from edgethermo.monitor.options import MonitorOptions, Nameplate
from edgethermo_runtime.errors import BadInput


def alarm_levels(
    given: Mapping[str, float] | None, history: History, others: Sequence[str]
) -> dict[str, tuple[float, bool]]:
    """A level without a column is for every predicted one that has none of its own."""
    given, names = given or {}, [*dict.fromkeys([*history.names, *others])]
    own = {match_column(typed, names): (degrees, True) for typed, degrees in given.items() if typed}
    if len(own) + ("" in given) < len(given):
        raise BadInput("A column has two levels for one alarm. Keep one.")
    if "" not in given:
        return own
    return dict.fromkeys((*history.with_role("predicted"), *others), (given[""], False)) | own


def phase_columns(history: History, options: MonitorOptions) -> tuple[str, ...]:
    phases = tuple(dict.fromkeys(match_column(typed, history.names) for typed in options.asked.phase))
    if len(phases) == 1 or (phases and not (history.timing and len(history))):
        raise BadInput("--phase compares the histories of temperatures. Give it for two columns or more.")
    if drives := [c for c in history.channels if c.name in phases and c.role not in ("input", "predicted")]:
        raise BadInput(
            f"--phase takes the phases' temperatures, and {drives[0].name!r} is the {drives[0].role}."
        )
    return phases


def top_oil_column(plate: Nameplate, history: History) -> str | None:
    """Also refuses, before any fit, a history that the nameplate cannot be used with."""
    predict, load, ambients = map(history.with_role, ("predicted", "load", "ambient"))
    if not load or not ambients:
        raise BadInput("[nameplate] needs the load and the ambient temperature. Give --load and --ambient.")
    if plate.top_oil is None and len(predict) > 1:
        raise BadInput("With several predicted columns, name the top oil as `top_oil` in [nameplate].")
    name = None if plate.top_oil is False else match_column(plate.top_oil or predict[0], history.names)
    for channel in history.channels:
        if channel.name in (name, *ambients) and channel.unit in ("°F", "K"):
            raise BadInput(
                f"[nameplate] needs {channel.name!r} in °C, not {channel.unit}. Convert the column."
            )
    return name


def excluded_periods(history: History, options: MonitorOptions) -> tuple[tuple[float, float], ...]:
    return tuple(_period(history, start, end) for start, end in options.sensors.exclude)


def _period(history: History, start: object, end: object) -> tuple[float, float]:
    zone = history.timing.zone if history.timing else None
    first, last = _seconds(start, zone), _seconds(end, zone)
    if first >= last:
        raise BadInput(f"In sensors.exclude, {start} must come before {end}.")
    return first, last


def _seconds(stamp: object, zone: str | None) -> float:
    try:
        time = pd.Timestamp(pd.to_datetime(str(stamp), format="ISO8601"))
        if time.tzinfo and not zone:
            raise ValueError
        if zone and not time.tzinfo:
            time = time.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
        return time.timestamp()
    except ValueError:
        raise BadInput(
            f"In sensors.exclude, {str(stamp)!r} is not a time. Write it as 2024-03-01 or 2024-03-01T06:00, "
            "with an offset only if the history has a zone."
        ) from None
