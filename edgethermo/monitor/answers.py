"""Each goal's best answer at this tick: the model's or a simpler one, and the status that says which."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgethermo.monitor.extrapolation import Faded, faded_estimate, faded_forecast
from edgethermo.monitor.screening import Screening
from edgethermo.monitor.sensors import Sensors
from edgethermo.task import Fit, Goal
from edgethermo.thermal.estimator import Estimator
from edgethermo_export.program import Floats
from edgethermo_export.signals import (
    Feedback,
    Signal,
    any_of,
    concat,
    fill,
    isnan,
    maximum,
    minimum,
    number,
    parameter,
    where,
)
from edgethermo_runtime.interface import STATUSES

# An estimate is warming up while its start may leave it this far off.
SETTLED_DEGREES = 2.0


class PastAnswers(NamedTuple):
    """Each is `[rows, goals]`, over training and validation."""

    model: Floats
    """Out of sample where the family can tell."""
    stand_in: Floats
    truth: Floats
    is_unseen: NDArray[np.bool_]
    """Where the intervals are calibrated: on validation and, with no sensor to adapt to, on every fold."""
    heating: Floats
    """How far the network says that a forecast's column will move."""


class Answers:
    """Signals are vectors with one element per goal, except for `valid`, `unplanned` and `status`."""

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
        self.past = self._replayed(fit_of) if screening.train_rows else None
        """None for a model that came without a history, and so has nothing to calibrate on."""
        faded = [self._faded(fit_of[goal], at) for at, goal in enumerate(goals)]
        self.model, self.doubt, overload = (concat(part) for part in zip(*faded, strict=True))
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
        self.filling = filling = any_of(concat([0, *(f.filling for f in fits if f.filling is not None)]))
        kelvins = [screening.history.kelvin(name) if name in networks else 1 for name in columns]
        settled = parameter(SETTLED_DEGREES * np.array(kelvins))
        self.status = number(STATUSES.index("good"))
        for name, holds in (
            ("extrapolating", sensors.any_of(sensors.unusual, self.required)),
            ("warming_up", any_of(self.degraded | (self.hotter > settled)) | self._settling() | filling),
            ("held", sensors.any_of(~sensors.sound, self.required) | any_of(lost) | self.unplanned),
            ("invalid", ~self.valid & ~filling | any_of(abs(self.value) >= math.inf)),
        ):
            self.status = where(holds, STATUSES.index(name), self.status)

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

    def _settling(self) -> Signal:
        """Whether the model's state still shows how it started, or a gap."""
        screening, sensors = self.screening, self.screening.sensors
        if not screening.history.timing or not sensors.hold:
            return number(0) > 0
        memories: dict[tuple[str, ...], int] = {}
        for goal, memory in zip(self.goals, self.memories, strict=True):
            inputs = (
                (goal.column,) if goal.ticks and goal.column in self.required else (*self.estimated_from,)
            )
            memories[inputs] = max(memory, memories.get(inputs, 0))
        # A model has learnt the nights of an asset that sleeps, and may remember further back than one.
        return any_of(unsettled(sensors, sensors.lost, [*memories], [*memories.values()]))

    def _replayed(self, fits: Mapping[Goal, Fit]) -> PastAnswers:
        history, trusted, withheld = self.screening.history, self.screening.trusted, self.screening.withheld
        second = [
            fit.unplanned.predictions[goal] if fit.unplanned else self.fallback[at]
            for at, (goal, fit) in enumerate(fits.items())
        ]
        heating = [
            own.heating(g.column, g.ticks, self.screening.plans)[0] if (own := self._ahead(g)) else 0
            for g in fits
        ]
        # Compiling a family's trees again would take longer than fitting them did.
        is_known = not withheld and all(goal in fit.fitted for goal, fit in fits.items())
        traced = concat(
            [np.zeros(len(fits)) if is_known else self.learnt, *second, *heating, self.cooler, self.hotter]
        )
        measured = history.trace(traced)
        model, stand_in, heated, *_ = np.split(measured.copy(), 5, axis=1)
        model = np.column_stack([fit.fitted[goal] for goal, fit in fits.items()]) if is_known else model
        is_unseen = np.broadcast_to(
            (np.arange(len(history)) >= self.screening.train_rows)[:, None], model.shape
        ).copy()
        for index, (goal, fit) in enumerate(fits.items()):
            for said, source in ((model, fit), (stand_in, fit.unplanned)):
                if source and goal in source.held_out:
                    unseen = source.held_out[goal]
                    np.copyto(said[:, index], unseen, where=np.isfinite(unseen))
                    is_unseen[:, index] |= np.isfinite(unseen) & bool(withheld)
        truth = np.column_stack([trusted.ahead(goal.column, goal.ticks) for goal in fits])
        truth[np.isnan(np.column_stack([trusted.column(column) for column in self.columns]))] = np.nan
        if withheld:
            # In the field no reading gives the start, and the interval allows for that apart.
            blind = history.without(withheld).trace(traced)
            unstarted = model + np.split(blind - measured, 5, axis=1)[0]
            cooler, hotter = np.split(blind, 5, axis=1)[3:]
            unstarted += np.clip(truth - unstarted, -cooler, hotter)
            # That allowance also hides the model's own errors, which remain once it is gone.
            model = np.where(np.abs(truth - unstarted) > np.abs(truth - model), unstarted, model)
        return PastAnswers(model, stand_in, truth, is_unseen, heated)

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
        return Faded(learnt, number(0), number(0))


def unsettled(
    sensors: Sensors, absent: Signal, inputs: Sequence[Sequence[str]], memory: Sequence[int]
) -> Signal:
    """For each list of inputs, whether a state with this memory still shows how it started, or a disturbance.

    That lasts for its memory after a start, twice as long as a gap lasted, and longer after wild readings.
    `absent` says which channels are in a gap.
    """
    gap, wild = (
        concat([sensors.any_of(flags, names) for names in inputs])
        for flags in (absent, sensors.jumps.lasting)
    )
    owed, longest = Feedback(parameter(np.array(memory))), parameter(np.maximum(memory, 1))
    owed.feed(
        where(wild, 2 * longest, where(gap, maximum(minimum(owed + 2, longest), owed), maximum(owed - 1, 0)))
    )
    return owed > 0


def channels_read(screening: Screening, formulas: Iterable[Signal]) -> list[str]:
    reached = operands_of(formulas, stop=screening.signals.values())
    return [
        name
        for name, signal in screening.signals.items()
        if signal in reached or screening.readings[name].latest in reached
    ]


def operands_of(formulas: Iterable[Signal], stop: Iterable[Signal] = ()) -> set[Signal]:
    """Every signal that these are made of, through feedback too, but nothing behind those in `stop`."""
    reached, pending, ends = set[Signal](), list(formulas), set(stop)
    while pending:
        if (signal := pending.pop()) not in reached:
            reached.add(signal)
            source = signal.source if isinstance(signal, Feedback) else None
            pending += () if signal in ends else signal.operands if source is None else [source]
    return reached
