"""The one-state heat balance of IEC 60076-7, fitted to a history of load, ambient and temperature."""

import math
from functools import cache, partial
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from scipy.optimize import least_squares
from scipy.signal import lfilter

from edgethermo import physics
from edgethermo.config import section
from edgethermo.learning.candidates import MAX_FIT_ROWS, MIN_FIT_ROWS, Candidate, Predictor, Problem, Rows
from edgethermo.task import Task
from edgethermo_export.signals import concat, number

Form: TypeAlias = Literal["top-oil", "switchgear"]
Doubles: TypeAlias = NDArray[np.float64]

# For each temperature unit: its size in kelvin, and its reading at 0 °C.
SCALES = {"C": (1.0, 0.0), "K": (1.0, 273.15), "F": (5 / 9, 32.0)}


class ThermalOptions(BaseModel, frozen=True, allow_inf_nan=False):
    form: Form | None = None
    correction: Literal["none", "linear", "xgboost"] = "none"
    rated_load: float | None = Field(None, gt=0)
    rated_rise: float | None = Field(None, gt=0)
    loss_ratio: float | None = Field(None, gt=0)
    exponent: float | None = Field(None, gt=0, le=4)
    time_constant_minutes: float | None = Field(None, gt=0, le=100_000)
    offset: float | None = None


class Parameters(NamedTuple):
    rated_rise: float
    loss_ratio: float
    """Unused by switchgear, which has no loss without load."""
    exponent: float
    time_constant_minutes: float
    offset: float
    """What the sensors disagree by. Without an ambient channel, it is the ambient."""

    def target(self, form: Form, load: physics.Series, ambient: physics.Series) -> physics.Series:
        """Where the temperature settles if the load and the ambient stay as they are."""
        if form == "switchgear":
            rise = physics.winding_gradient(load, self.rated_rise, self.exponent)
        else:
            rise = physics.oil_rise(load, self.rated_rise, self.loss_ratio, self.exponent)
        return ambient + self.offset + rise


class Heating:
    """A task's load, per unit, and its ambient: as signals, and traced over its history."""

    def __init__(self, task: Task) -> None:
        self.task, self.options = task, section(task.config, "thermal", ThermalOptions)
        self.period_s = task.history.timing.period_s if task.history.timing else 1.0
        load = physics.combined_load([task.signals[name] for name in task.load])
        self.ambient = task.signals[task.ambient] if task.ambient else number(0)
        loads, self.ambients = task.history.trace(concat([load, self.ambient])).astype(float).T
        carried = loads[: task.train_rows][loads[: task.train_rows] > 0]
        self.rated_load = self.options.rated_load or (
            float(np.quantile(carried, 0.99)) if len(carried) else 1.0
        )
        self.load, self.loads = load / self.rated_load, loads / self.rated_load
        self.driven = np.isfinite(self.loads + self.ambients)

    def has_rows_for(self, problem: Problem) -> bool:
        driven = self.driven
        return all(driven[fit].sum() >= MIN_FIT_ROWS and driven[check].any() for fit, check in problem.folds)

    def candidate(self, problem: Problem) -> Candidate:
        """In whichever form did better on the folds."""
        return problem.best(
            [
                Candidate(
                    "thermal",
                    1,
                    [self._fit(problem, form, fold.fit).values for fold in problem.folds],
                    cache(partial(self._fit, problem, form, problem.rows)),
                )
                for form in ([self.options.form] if self.options.form else get_args(Form))
            ]
        )

    def _fit(self, problem: Problem, form: Form, rows: Rows) -> Predictor:
        goal, minutes = problem.goal, self.period_s / 60
        gain, shift = self._conversion(goal.column)
        ambients, now = gain * self.ambients + shift, problem.features.now
        rows = rows[self.driven[rows]]
        rows = rows[min(np.searchsorted(rows, rows[-1] - MAX_FIT_ROWS), len(rows) - MIN_FIT_ROWS) :]

        def predict(parameters: Parameters, span: slice) -> Doubles:
            target = parameters.target(form, self.loads[span], ambients[span])
            share = physics.closed_share(max(goal.ticks, 1) * minutes, parameters.time_constant_minutes)
            return now[span] + share * (target - now[span]) if goal.ticks else _relaxed(target, share)

        first, low, high = self._ranges(form, problem.truth[rows] - ambients[rows], goal.ticks)
        free = low < high

        def completed(values: Doubles) -> Parameters:
            first[free] = values
            return Parameters(*first.tolist())

        def missed(values: Doubles) -> Doubles:
            return (
                predict(completed(values), slice(rows[0], rows[-1] + 1))[rows - rows[0]] - problem.truth[rows]
            )

        values = first[free]
        solve = partial(least_squares, missed, bounds=(low[free], high[free]), x_scale="jac", ftol=1e-5)
        if free.any():
            values = solve(values, max_nfev=40).x
            # Then for the least absolute error, which a sensor's spikes do not sway.
            usual_miss = np.abs(missed(values)).mean() + 1e-6
            values = solve(values, loss="soft_l1", f_scale=usual_miss / 2, max_nfev=40).x
        fitted = completed(values)

        target = fitted.target(form, self.load, gain * self.ambient + shift)
        if goal.ticks:
            reading = self.task.signals[goal.column]
            share = physics.closed_share(goal.ticks * minutes, fitted.time_constant_minutes)
            signal, memory = reading + share * (target - reading), 0
        else:
            signal = physics.relax(target, fitted.time_constant_minutes, self.period_s)
            memory = math.ceil(3 * fitted.time_constant_minutes / minutes)
        facts = {"form": form, "rated_load": self.rated_load, **fitted._asdict()}
        if form == "switchgear":
            del facts["loss_ratio"]
        return Predictor(
            signal, predict(fitted, slice(None)).astype(np.float32), memory, {}, {"thermal": facts}
        )

    def _ranges(self, form: Form, rises: Doubles, ticks: int) -> Doubles:
        """Each parameter's first guess, least and greatest value. The user's own are fixed."""
        minutes = self.period_s / 60
        coolest, hottest = np.quantile(rises, [0.01, 0.99])
        slowest = minutes * max(min(self.task.train_rows / 3, 2880 / minutes), 20 * ticks, 2)
        ranges = {
            "rated_rise": (hottest - coolest + 0.1, 0, math.inf),
            "loss_ratio": (6, 0.5, 1000) if form == "top-oil" else (1, 1, 1),
            "exponent": (0.8, 0.5, 1.0) if form == "top-oil" else (1.6, 0.8, 2.2),
            "time_constant_minutes": (max(min(120, slowest / 4), minutes), minutes / 20, slowest),
            "offset": (0, -30, 30) if self.task.ambient else (coolest, -math.inf, math.inf),
        }
        given = self.options.model_dump(exclude_none=True)
        return np.array(
            [[given[name]] * 3 if name in given else own for name, own in ranges.items()], float
        ).T

    def _conversion(self, column: str) -> tuple[float, float]:
        """The gain and shift that bring the ambient into the column's unit, where both units are known."""
        units = {
            c.name: (c.unit or "").upper().removeprefix("DEG").strip("°º ")
            for c in self.task.history.channels
        }
        source, wanted = SCALES.get(units.get(self.task.ambient or "", "")), SCALES.get(units[column])
        if not (source and wanted):
            return 1.0, 0.0
        gain = source[0] / wanted[0]
        return gain, wanted[1] - gain * source[1]


def _relaxed(target: Doubles, share: float) -> Doubles:
    """What `physics.relax` gives, for a whole history at once."""
    present = np.isfinite(target)
    smooth = lfilter([share], [1, share - 1], np.where(present, target, 0))
    # After each gap the state starts at its target, and what that changes dies away at the same rate.
    ticks = np.arange(len(target))
    starts = np.maximum.accumulate(np.where(present & ~np.append(False, present[:-1]), ticks, 0))
    restart = (target - smooth)[starts] * np.exp(math.log(1 - share + 1e-30) * (ticks - starts))
    return np.where(present, smooth + restart, math.nan)
