"""Plans: what columns such as the load are expected to read, as points in time.

A plan runs in a straight line from each point to the next, and says nothing before the first or after the
last. So a forgotten plan runs out, and the model goes back to working without one.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from edgethermo_runtime.bundle.manifest import FLOAT32_MAX
from edgethermo_runtime.errors import BadInput, unknown
from edgethermo_runtime.interface import Channel, Interface
from edgethermo_runtime.stepping.clock import FIRST_TIME, LAST_TIME, SLACK_S, Clock
from edgethermo_runtime.stepping.samples import read_samples

Points = list[list[float]]
"""The times in order, and then their values."""

MAX_POINTS = 100_000


def value_at(points: Points, time: float) -> float:
    times, values = points
    at = bisect_left(times, time - SLACK_S)
    if at < len(times) and times[at] <= time + SLACK_S:
        return values[at]
    if not 0 < at < len(times):
        return math.nan
    return values[at - 1] + (values[at] - values[at - 1]) * (time - times[at - 1]) / (
        times[at] - times[at - 1]
    )


def checked(plan: Any, interface: Interface, clock: Clock | None) -> dict[str, Points]:
    """From `{column: {time: value}}` or `{column: [(time, value), ...]}`. Raises BadInput if it is wrong."""
    columns = _columns(interface)
    if clock is None or not columns:
        raise BadInput("This model takes no plan. Train it with --planned COLUMN.")
    if not isinstance(plan, Mapping):
        raise BadInput('A plan has points for each column, as in {"load": [["2024-05-31T14:00:00", 900]]}.')
    for column in plan:
        if column not in columns:
            raise unknown("planned column", str(column)[:100], columns)
    return {column: _points(column, given, clock) for column, given in plan.items()}


def read_plan(path: Path, interface: Interface) -> dict[str, list[tuple[Any, float]]]:
    """From a CSV file with `time` and any of the planned columns. An empty cell is no point."""
    units = {channel.name: channel.unit for channel in interface.channels}
    columns = tuple(Channel(name, units.get(name), optional=True) for name in _columns(interface))
    plan: dict[str, list[tuple[Any, float]]] = {}
    rows = 0
    with path.open("rb") as file:
        for rows, row in enumerate(
            read_samples(file, Interface(columns, (), (), interface.timing), str(path)), 1
        ):
            if rows > MAX_POINTS:
                raise BadInput(f"{path} has over {MAX_POINTS:,} rows, which is too many for a plan.")
            for column, value in zip(columns, row.readings, strict=True):
                if not math.isnan(value):
                    plan.setdefault(column.name, []).append((row.stamp, value))
    if rows and columns and not plan:
        raise BadInput(f"{path} has no value for a planned column: {', '.join(c.name for c in columns)}.")
    return plan


def _columns(interface: Interface) -> list[str]:
    return list(dict.fromkeys(c.column for c in interface.channels if c.role == "plan" and c.column))


def _points(column: str, given: Any, clock: Clock) -> Points:
    points: dict[float, float] = {}
    time = -math.inf
    try:
        for moment, value in given.items() if hasattr(given, "items") else given or ():
            time = clock.seconds(moment, time) if isinstance(moment, datetime | str) else float(moment)
            if not (FIRST_TIME < time < LAST_TIME and abs(value) <= FLOAT32_MAX):
                raise ValueError
            if points.setdefault(time, float(value)) != float(value):
                raise BadInput(
                    f"it has both {points[time]:g} and {value:g} at {clock.stamp(time)}. Keep one."
                )
    except BadInput as error:
        raise BadInput(f"The plan for {column!r} is wrong: {error}") from None
    except (TypeError, ValueError, OverflowError):
        raise BadInput(f"Each point of the plan for {column!r} must be a time and a finite number.") from None
    times = sorted(points)
    return [times, [points[time] for time in times]]
