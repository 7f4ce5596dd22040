"""A program's answers over a history, lined up with what came true."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgethermo.data.durations import DAY_S
from edgethermo.data.history import History
from edgethermo.data.units import temperature_conversion
from edgethermo.report.record import TrainingRecord
from edgethermo.report.scores import Outcome
from edgethermo.task import Goal
from edgethermo_export.program import Floats, Program
from edgethermo_runtime.interface import STATUSES, Interface


@dataclass(frozen=True)
class Backtest:
    program: Program
    history: History
    trusted: History
    first: int
    """Rows before this one only warm the program up."""
    outputs: dict[str, Floats]
    """By name, for the rows from `first` on."""

    @staticmethod
    def run(program: Program, history: History, trusted: History, first: int = 0) -> "Backtest":
        # A model that has no sensor in the field is scored without its readings.
        withheld = [channel.name for channel in program.interface.channels if channel.role == "start"]
        rows = history.without(withheld).replay(program)[first:]
        names = [output.name for output in program.interface.outputs]
        return Backtest(program, history, trusted, first, dict(zip(names, rows.T, strict=True)))

    @property
    def times(self) -> NDArray[np.float64]:
        """Of the scored rows. Runs are laid end to end from zero."""
        times = self.history.times[self.first :]
        return np.arange(len(times), dtype=float) * self.history.period_s if self.history.runs else times

    def outcome(self, goal: Goal, training: TrainingRecord) -> Outcome:
        readings, timing = self.trusted.column(goal.column), self.history.timing
        baselines = {}
        if goal.ticks and timing:
            baselines["persistence"] = readings
            day = DAY_S / timing.period_s
            if not self.history.runs and day.is_integer() and goal.ticks % day and len(readings) > 3 * day:
                earlier = self.trusted.ahead(goal.column, goal.ticks - math.ceil(goal.ticks / day) * int(day))
                baselines["same time of day"] = np.where(np.isnan(earlier), readings, earlier)
        elif goal.column in training.moments:
            baselines["training mean"] = np.full_like(readings, training.moments[goal.column][0])
            if timing and training.ambient in self.trusted.names and training.ambient in training.moments:
                swing = self.trusted.column(training.ambient) - training.moments[training.ambient][0]
                gain, _ = temperature_conversion(*map(self.trusted.unit, (training.ambient, goal.column)))
                baselines["usual rise"] = baselines["training mean"] + gain * np.nan_to_num(swing)
        own = next(output for output in self.program.interface.outputs if output.name == goal.name)
        ends = [
            self.outputs[end.name]
            for end in self.program.interface.with_role("low", "high")
            if (end.column, end.horizon_s) == (own.column, own.horizon_s)
        ]
        return Outcome(
            goal.name,
            self.trusted.ahead(goal.column, goal.ticks)[self.first :],
            self.outputs[goal.name],
            {name: values[self.first :] for name, values in baselines.items()},
            own.unit,
            (ends[0], ends[1]) if ends else None,
            self.times + goal.ticks * timing.period_s if timing else None,
            goal.column,
            bool(self.history.runs),
        )

    def statuses(self) -> dict[str, Any]:
        """The share of the rows in each status."""
        return {name: float(np.mean(self.outputs["status"] == code)) for code, name in enumerate(STATUSES)}


def goals_of(interface: Interface) -> list[Goal]:
    """The forecasts and estimates among a program's outputs."""
    period_s = interface.timing.period_s if interface.timing else 1
    outputs = interface.with_role("forecast", "estimate")
    return [Goal(output.name, str(output.column), round(output.horizon_s / period_s)) for output in outputs]
