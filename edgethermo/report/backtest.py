"""A program's answers over a history, lined up with what came true."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgethermo.data.durations import parse_duration
from edgethermo.data.history import History
from edgethermo.report.record import TrainingRecord
from edgethermo.report.scores import Outcome
from edgethermo.task import Goal
from edgethermo_export.build.replay import replay
from edgethermo_export.program import Floats, Program
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import STATUSES, Interface

DAY_S = 86400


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
        rows = replay(program, history.inputs(program.interface.channels))[first:]
        names = [output.name for output in program.interface.outputs]
        return Backtest(program, history, trusted, first, dict(zip(names, rows.T, strict=True)))

    def outcome(self, goal: Goal, training: TrainingRecord) -> Outcome:
        readings, timing = self.trusted.column(goal.column), self.history.timing
        baselines = {}
        if goal.ticks and timing:
            baselines["persistence"] = readings
            day = DAY_S / timing.period_s
            if day.is_integer() and goal.ticks % day and len(readings) > 3 * day:
                earlier = self.trusted.ahead(goal.column, goal.ticks - math.ceil(goal.ticks / day) * int(day))
                baselines["same time of day"] = np.where(np.isnan(earlier), readings, earlier)
        elif goal.column in training.moments:
            baselines["training mean"] = np.full_like(readings, training.moments[goal.column][0])
        low, high = self.outputs.get(f"{goal.name}_low"), self.outputs.get(f"{goal.name}_high")
        return Outcome(
            goal.name,
            self.trusted.ahead(goal.column, goal.ticks)[self.first :],
            self.outputs[goal.name],
            {name: values[self.first :] for name, values in baselines.items()},
            next(output.unit for output in self.program.interface.outputs if output.name == goal.name),
            None if low is None or high is None else (low, high),
            self.history.times[self.first :] + goal.ticks * timing.period_s if timing else None,
        )

    def statuses(self) -> dict[str, Any]:
        """The share of the rows in each status."""
        return {name: float(np.mean(self.outputs["status"] == code)) for code, name in enumerate(STATUSES)}


def goals_of(interface: Interface) -> list[Goal]:
    """The forecasts and estimates among a program's outputs, which their names give away."""
    goals = []
    for name in (output.name for output in interface.outputs if output.kind == "value"):
        column, _, horizon = name.rpartition("+")
        if name.endswith("_estimate"):
            goals.append(Goal(name, name.removesuffix("_estimate"), 0))
        elif interface.timing and column in (channel.name for channel in interface.channels):
            with suppress(BadInput):
                goals.append(Goal(name, column, round(parse_duration(horizon) / interface.timing.period_s)))
    return goals
