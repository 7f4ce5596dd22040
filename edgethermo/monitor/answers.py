"""Each goal's best answer at this tick: the model's or a simpler one, and the status that says which."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from edgethermo.monitor.screening import Screening
from edgethermo.task import Fit
from edgethermo_export.signals import (
    Feedback,
    Signal,
    any_of,
    clip,
    concat,
    fill,
    isnan,
    number,
    total,
    where,
)
from edgethermo_runtime.interface import STATUSES


class Answers:
    """Signals are vectors with one element per goal, except for `valid` and `status`."""

    def __init__(self, screening: Screening, fits: Sequence[Fit], also_read: Sequence[str] = ()) -> None:
        sensors = screening.sensors
        predictions = {goal: signal for fit in fits for goal, signal in fit.predictions.items()}
        self.goals = goals = list(predictions)
        self.columns = columns = [goal.column for goal in goals]
        forecast = [goal.column for goal in goals if goal.ticks]
        self.estimated_from = _channels_read(screening, [predictions[g] for g in goals if not g.ticks])
        needed = {*_channels_read(screening, predictions.values()), *forecast, *also_read}
        self.required = [name for name in sensors.names if name in needed]
        self.optional = [name for name in sensors.names if name in columns and name not in needed]
        """Columns that are only estimated, and so serve intervals and alarms alone."""

        self.measured = sensors.pick(where(sensors.sound, sensors.reading, math.nan), columns)
        self.model = concat([predictions[goal] for goal in goals])
        self.fallback = concat(
            [
                screening.signals[g.column]
                if g.ticks
                else _regression(screening, g.column, self.estimated_from)
                for g in goals
            ]
        )
        is_forecast = number(np.array([goal.ticks > 0 for goal in goals]))
        lost = sensors.pick(sensors.stale | sensors.frozen, columns) & is_forecast
        self.degraded = lost | isnan(self.model)
        """Whether a simpler answer takes the place of the model's."""
        self.value = where(self.degraded, self.fallback, self.model)
        self.memories = [fit.memory for fit in fits for _ in fit.predictions]

        estimates = {goal.column: index for index, goal in enumerate(goals) if not goal.ticks}
        self.estimate_of = [estimates.get(goal.column, index) for index, goal in enumerate(goals)]
        """The index of the estimate that can stand in for each goal, or the goal's own."""
        self.standing_in: Signal | None = None
        if self.estimate_of != list(range(len(goals))):
            self.standing_in = lost
            self.value = where(lost, fill(self.value[self.estimate_of], self.value), self.value)

        self.valid = any_of(~isnan(self.value))
        self.status = number(STATUSES.index("good"))
        for name, holds in (
            ("extrapolating", sensors.any_of(sensors.unusual, self.required)),
            ("warming_up", any_of(self.degraded | self.settling())),
            ("held", sensors.any_of(~sensors.sound, self.required)),
            ("invalid", ~self.valid),
        ):
            self.status = where(holds, STATUSES.index(name), self.status)

    def settling(self, at_most: float = math.inf) -> Signal:
        """Whether the model's state still shows how it started, or a gap.

        That is so for its memory after a start, and after a gap for twice as long as it had no inputs.
        """
        longest = np.minimum(self.memories, at_most)
        owed = Feedback(longest)
        owed.feed(clip(owed + where(isnan(self.fallback), 2, -1), 0, np.maximum(longest, 1)))
        return owed > 0


def _channels_read(screening: Screening, formulas: Iterable[Signal]) -> list[str]:
    reached: set[Signal] = set()
    pending = list(formulas)
    while pending:
        if (signal := pending.pop()) not in reached:
            reached.add(signal)
            source = signal.source if isinstance(signal, Feedback) else None
            pending += signal.operands if source is None else [source]
    return [name for name, signal in screening.signals.items() if signal in reached]


def _regression(screening: Screening, column: str, inputs: Sequence[str]) -> Signal:
    """Ridge regression on this tick's inputs alone, which needs no window."""
    training = screening.trusted[: screening.train_rows]
    rows = np.column_stack([training.column(name) for name in (*inputs, column)]).astype(float)
    rows = rows[np.isfinite(rows).all(axis=1)]
    if len(rows) <= len(inputs):
        return number(math.nan)
    centre, scale = rows.mean(axis=0), rows.std(axis=0)[:-1]
    if not inputs:
        return number(centre[-1])
    scale[scale == 0] = 1
    features = (rows - centre)[:, :-1] / scale
    ridge = features.T @ features + 0.01 * len(rows) * np.eye(len(inputs))
    weights = np.linalg.solve(ridge, features.T @ (rows[:, -1] - centre[-1])) / scale
    readings = screening.sensors.pick(screening.sensors.bridged, inputs)
    return total((readings - centre[:-1]) * weights) + float(centre[-1])
