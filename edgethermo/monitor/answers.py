"""Each goal's best answer at this tick: the model's or a simpler one."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from edgethermo.monitor.calibration import PastAnswers, replay_answers
from edgethermo.monitor.extrapolation import Faded, faded_estimate, faded_forecast
from edgethermo.monitor.screening import Screening
from edgethermo.task import Fit, Goal
from edgethermo.thermal.estimator import Estimator
from edgethermo_export.assembly import operands_of
from edgethermo_export.signals import (
    Feedback,
    Signal,
    any_of,
    concat,
    fill,
    isnan,
    number,
    where,
)


class Answers:
    """Signals are vectors with one element per goal, except for `valid`, `unplanned` and `filling`."""

    def __init__(
        self,
        screening: Screening,
        networks: Mapping[str, Estimator],
        fits: Sequence[Fit],
        also_read: Sequence[str] = (),
    ) -> None:
        self.screening, self.networks, sensors = screening, networks, screening.sensors
        fit_of = {goal: fit for fit in fits for goal in fit.predictions}
        self.goals = goals = list(fit_of)
        self.columns = columns = [goal.column for goal in goals]
        self.estimated_from = channels_read(
            screening, [fit_of[g].predictions[g] for g in goals if not g.ticks]
        )
        self.estimates = estimates = {goal.column: at for at, goal in enumerate(goals) if not goal.ticks}
        """The index of each column's estimate, if it has one."""

        self.learnt = concat([fit_of[goal].predictions[goal] for goal in goals])
        """What the family says, and NaN while it cannot."""
        present = sensors.pick(sensors.bridged, columns)
        self.fallback = concat(
            [present[at] if g.ticks else self.physical(g.column) for at, g in enumerate(goals)]
        )
        self.cooler, self.hotter = (concat(part) for part in zip(*map(self._start_doubt, goals), strict=True))
        """How far the truth may be from an answer, for what is unknown of a start or a gap."""
        self.past: PastAnswers | None = None
        """None for a model that came without a history, and so has nothing to calibrate on."""
        if screening.train_rows:
            heating = [
                own.heating(g.column, g.ticks, screening.plans)[0] if (own := self._ahead(g)) else 0
                for g in goals
            ]
            self.past = replay_answers(screening, fit_of, self.fallback, heating, (self.cooler, self.hotter))
        faded = [self._faded(fit_of[goal], at) for at, goal in enumerate(goals)]
        self.model, self.doubt, overload, dissent = (concat(part) for part in zip(*faded, strict=True))
        self.measured = sensors.pick(where(sensors.fresh, sensors.raw, math.nan), columns)

        needed = {*channels_read(screening, [self.model]), *also_read}
        # With nothing learnt, a forecast may start from the estimate, and do without the thermometer.
        needed |= {g.column for g in goals if g.ticks and (screening.train_rows or g.column not in estimates)}
        needed -= {*screening.withheld}
        needed |= {name for g in goals if not g.ticks for name in self.main_inputs(g.column)}
        self.required = [name for name in sensors.names if name in needed]
        self.optional = [name for name in sensors.names if name in columns and name not in needed]
        """Columns that are only estimated, and so serve intervals and alarms alone."""

        self.reads_low = Feedback(np.zeros(len(goals)))
        """Whether the column's thermometer reads far too low to be believed. The residual alarm feeds it."""
        lost = (sensors.pick(sensors.stale, columns, 0) | self.reads_low) & number(
            np.array([goal.ticks > 0 and goal.column in needed for goal in goals])
        )
        self.degraded = lost | isnan(self.learnt)
        """Whether a simpler answer takes the place of the model's."""
        self.value = where(lost, self.fallback, fill(self.model, self.fallback))
        self.dissent = where(lost | isnan(self.model), 0, dissent)
        self.memories = [max(fit.memory, (fit.unplanned or fit).memory) for fit in fit_of.values()]
        self.estimate_of = [estimates.get(goal.column, index) for index, goal in enumerate(goals)]
        """The index of the estimate that can stand in for each goal, or the goal's own."""
        self.standing_in = lost
        is_wrong = sensors.pick(sensors.frozen, columns, 0) | self.reads_low
        stand_ins = [
            self.value[estimates[name]]
            if name in estimates
            else where(is_wrong[at], self.physical(name), math.nan)
            for at, name in enumerate(columns)
        ]
        self.value = where(lost, fill(concat(stand_ins) + overload, self.value), self.value)

        self.valid = any_of(~isnan(self.value))
        self.unplanned = any_of(
            isnan(concat([0, *(p for own in screening.plans.values() for p in own.values())]))
        )
        self.filling = any_of(concat([0, *(f.filling for f in fits if f.filling is not None)]))

    def main_inputs(self, column: str) -> Sequence[str]:
        """Those that an estimate of the column cannot do without."""
        return self.networks[column].channels if column in self.networks else self.estimated_from

    def physical(self, column: str) -> Signal:
        """The network's estimate, or NaN without one."""
        return self.networks[column].estimate(column) if column in self.networks else number(math.nan)

    def _start_doubt(self, goal: Goal) -> tuple[Signal, Signal]:
        if goal.column not in self.networks or (goal.ticks and goal.column not in self.screening.withheld):
            return number(0), number(0)
        return self.networks[goal.column].doubt(goal.column)

    def _ahead(self, goal: Goal) -> Estimator | None:
        """The network that can foresee a goal's heating."""
        return self.networks.get(goal.column) if goal.ticks and self.screening.load else None

    def _faded(self, fit: Fit, at: int) -> Faded:
        screening, goal = self.screening, self.goals[at]
        learnt = fit.predictions[goal]
        if fit.unplanned:
            learnt = fill(learnt, fit.unplanned.predictions[goal])
        if fit.anchored and self.past and screening.history.timing:
            if goal.column in self.networks and not goal.ticks:
                return faded_estimate(goal.column, learnt, self.networks[goal.column])
            # With no sensor, a forecast is the network's already.
            if goal.ticks and goal.column not in screening.withheld:
                said, heated = self.past.model[:, at], self.past.heating[:, at]
                return faded_forecast(screening, goal, learnt, self._ahead(goal), said, heated)
        return Faded(learnt)


def channels_read(screening: Screening, formulas: Iterable[Signal]) -> list[str]:
    reached = operands_of(formulas, stop=screening.signals.values())
    return [
        name
        for name, signal in screening.signals.items()
        if signal in reached or screening.readings[name].latest in reached
    ]
