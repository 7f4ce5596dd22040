"""Each goal's best answer at this tick: the model's or a simpler one, and the status that says which."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from edgethermo.monitor.regression import regress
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

        self.measured = sensors.pick(where(sensors.fresh, sensors.reading, math.nan), columns)
        self.model = concat([predictions[goal] for goal in goals])
        regressions = {g: regress(screening, g.column, self.estimated_from) for g in goals if not g.ticks}
        present = sensors.pick(sensors.bridged, columns)
        self.fallback = concat(
            [present[index] if g.ticks else regressions[g].estimate for index, g in enumerate(goals)]
        )
        self.minor = [[] if goal.ticks else regressions[goal].minor for goal in goals]
        """For each goal, the inputs that its fallback can do without."""
        self._has_fallback = bool(screening.train_rows and screening.history.timing)
        self._starved = isnan(self.fallback)
        if any(self.minor):
            gone = isnan(sensors.bridged)
            self._starved |= concat([sensors.any_of(gone, names) for names in self.minor])
        is_forecast = number(np.array([goal.ticks > 0 for goal in goals]))
        lost = sensors.pick(sensors.stale | sensors.frozen, columns, 0) & is_forecast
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
            (
                "invalid",
                ~self.valid & ~any_of(concat([0, *(fit.filling for fit in fits if fit.filling is not None)])),
            ),
        ):
            self.status = where(holds, STATUSES.index(name), self.status)

    def settling(self, at_most: float = math.inf) -> Signal:
        """Whether the model's state still shows how it started, or a gap.

        That is so for its memory after a start, and after a gap for twice as long as it had no inputs.
        """
        longest = np.minimum(self.memories, at_most)
        if not self._has_fallback:
            return number(longest) > 0
        owed = Feedback(longest)
        owed.feed(clip(owed + where(self._starved, 2, -1), 0, np.maximum(longest, 1)))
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
