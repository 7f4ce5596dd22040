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
from edgethermo.data.units import convert, is_temperature
from edgethermo.models.learners.candidates import (
    MAX_FIT_ROWS,
    MIN_FIT_ROWS,
    Candidate,
    Predictor,
    Problem,
    Rows,
)
from edgethermo.task import Task
from edgethermo_export.program import Floats
from edgethermo_export.signals import concat, number

Form: TypeAlias = Literal["top-oil", "switchgear"]
Doubles: TypeAlias = NDArray[np.float64]


class ThermalOptions(BaseModel, frozen=True, allow_inf_nan=False):
    form: Form | None = None
    correction: Literal["none", "linear", "xgboost"] = "none"
    rated_load: float | None = Field(None, gt=0)
    rated_rise: float | None = Field(None, gt=0)
    loss_ratio: float | None = Field(None, gt=0)
    exponent: float | None = Field(None, gt=0, le=4)
    time_constant_minutes: float | None = Field(None, gt=0, le=100_000)
    sensor_lag_minutes: float | None = Field(None, ge=0, le=100_000)
    offset: float | None = None


class Parameters(NamedTuple):
    rated_rise: float
    loss_ratio: float
    """Unused by switchgear, which has no loss without load."""
    exponent: float
    time_constant_minutes: float
    sensor_lag_minutes: float
    """A second time constant, of a thermometer in a pocket or away from the heat. Zero for none."""
    offset: float
    """What the sensors disagree by. Without an ambient channel, it is the ambient."""

    @property
    def lags(self) -> list[float]:
        return [lag for lag in (self.time_constant_minutes, self.sensor_lag_minutes) if lag]

    def target(self, form: Form, load: physics.Series, ambient: physics.Series) -> physics.Series:
        """Where the temperature settles if the load and the ambient stay as they are."""
        if form == "switchgear":
            rise = physics.winding_gradient(load, self.rated_rise, self.exponent)
        else:
            rise = physics.oil_rise(load, self.rated_rise, self.loss_ratio, self.exponent)
        return ambient + self.offset + rise

    def forecast(self, now: physics.Series, target: physics.Series, minutes: float) -> physics.Series:
        return physics.closed_share(minutes, self.time_constant_minutes) * (target - now) + now


class Heating:
    """A task's load, per unit, and its ambient: as signals, and traced over its history."""

    def __init__(self, task: Task) -> None:
        self.task, self.options = task, section(task.config, "thermal", ThermalOptions)
        self.minutes = task.history.period_s / 60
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
        """In whichever form did better on the folds, and with a lagging sensor if that did clearly better."""
        forms = [self.options.form] if self.options.form else get_args(Form)
        prompt = problem.best([self._validate(problem, form, lagging=False) for form in forms])
        if problem.goal.ticks or self.options.sensor_lag_minutes is not None:
            return prompt
        lagging = problem.best([self._validate(problem, form, lagging=True) for form in forms])
        return lagging if problem.error(lagging) < 0.95 * problem.error(prompt) else prompt

    def _validate(self, problem: Problem, form: Form, lagging: bool) -> Candidate:
        def fit(rows: Rows) -> Predictor:
            return self._predictor(problem, form, self._fit(problem, form, lagging, rows))

        predictions = [fit(fold.fit).values for fold in problem.folds]
        return Candidate("thermal", 1, predictions, cache(lambda: fit(problem.rows)))

    def _fit(self, problem: Problem, form: Form, lagging: bool, rows: Rows) -> Parameters:
        rows = rows[self.driven[rows]]
        rows = rows[min(np.searchsorted(rows, rows[-1] - MAX_FIT_ROWS), len(rows) - MIN_FIT_ROWS) :]
        span = slice(rows[0], rows[-1] + 1)
        guess, low, high = self._ranges(problem, form, lagging, rows)

        def solved(known: Doubles, free: NDArray[np.bool_], weights: Floats | None = None) -> Doubles:
            """The parameters with the least error: squared, or absolute and weighted if there are weights."""

            def completed(values: Doubles) -> Doubles:
                whole = known.copy()
                whole[free] = values
                return whole

            def missed(values: Doubles) -> Doubles:
                # A history may begin far from steady state, as on warming up, so a fit starts as measured.
                said = self._predict(problem, form, Parameters(*completed(values)), span, start=problem.truth)
                return np.asarray(said[rows - rows[0]] - problem.truth[rows])

            if not free.any():
                return known
            loss = "linear" if weights is None else partial(_nearly_absolute, weights=weights)
            usual = np.abs(missed(known[free])).mean() / 2 + 1e-6
            limits = {"bounds": (low[free], high[free]), "ftol": 1e-5, "max_nfev": 40}
            return completed(
                least_squares(missed, known[free], loss=loss, f_scale=usual, x_scale="jac", **limits).x
            )

        # The law comes from all rows alike, since only they span the loads. What drifts is the offset.
        law = solved(solved(guess, low < high), low < high, np.ones(len(rows), np.float32))
        drifting = (low < high) & (np.array(Parameters._fields) == "offset")
        return Parameters(*solved(law, drifting, problem.recency(rows)).tolist())

    def _predict(
        self, problem: Problem, form: Form, fitted: Parameters, span: slice, start: Floats
    ) -> Doubles:
        gain, shift = self._conversion(problem.goal.column)
        answer: Doubles = fitted.target(form, self.loads[span], gain * self.ambients[span] + shift)
        if problem.goal.ticks:
            return fitted.forecast(
                problem.features.now[span].astype(float), answer, problem.goal.ticks * self.minutes
            )
        for lag in fitted.lags:
            answer = _relaxed(answer, physics.closed_share(self.minutes, lag), start[span])
        return answer

    def _predictor(self, problem: Problem, form: Form, fitted: Parameters) -> Predictor:
        goal = problem.goal
        gain, shift = self._conversion(goal.column)
        signal, memory = fitted.target(form, self.load, gain * self.ambient + shift), 0
        if goal.ticks:
            signal = fitted.forecast(self.task.signals[goal.column], signal, goal.ticks * self.minutes)
        else:
            for lag in fitted.lags:
                signal = physics.relax(signal, lag, 60 * self.minutes)
            memory = math.ceil(3 * sum(fitted.lags) / self.minutes)
        # A device runs for long before its answers count, so it is not judged by how this history begins.
        opening = np.where(np.arange(len(problem.truth)) <= problem.rows[0], problem.truth, np.float32("nan"))
        values = self._predict(problem, form, fitted, slice(None), opening).astype(np.float32)
        facts = {"form": form, "rated_load": self.rated_load, **fitted._asdict()}
        if form == "switchgear":
            del facts["loss_ratio"]
        return Predictor(signal, values, memory, facts={"thermal": facts})

    def _ranges(self, problem: Problem, form: Form, lagging: bool, rows: Rows) -> Doubles:
        """Each parameter's first guess, least and greatest value. Those that the user gave are fixed."""
        gain, shift = self._conversion(problem.goal.column)
        coolest, hottest = np.quantile(problem.truth[rows] - gain * self.ambients[rows] - shift, [0.01, 0.99])
        tick = self.minutes
        slowest = tick * max(min(self.task.train_rows, 2880 / tick), 20 * problem.goal.ticks, 2)
        likely = max(min(120, slowest / 8), tick)
        ranges = {
            "rated_rise": (hottest - coolest + 0.1, 0, math.inf),
            "loss_ratio": (6, 0.5, 1000) if form == "top-oil" else (1, 1, 1),
            "exponent": (0.8, 0.5, 1.0) if form == "top-oil" else (1.6, 0.8, 2.2),
            "time_constant_minutes": (likely, tick / 20, slowest),
            "sensor_lag_minutes": (likely / 4, tick / 20, slowest / 4 + tick) if lagging else (0, 0, 0),
            "offset": (0, -30, 30) if self.task.ambient else (coolest, coolest - 100, hottest + 1),
        }
        given = self.options.model_dump(exclude_none=True)
        return np.array([[given[key]] * 3 if key in given else own for key, own in ranges.items()], float).T

    def _conversion(self, column: str) -> tuple[float, float]:
        """The gain and shift that bring the ambient into the column's unit, where both units are known."""
        units = {channel.name: channel.unit or "" for channel in self.task.history.channels}
        source, wanted = units.get(self.task.ambient or "", ""), units[column]
        if not (is_temperature(source) and is_temperature(wanted)):
            return 1.0, 0.0
        shift, one = convert(np.array([0.0, 1.0]), source, wanted, None)
        return one - shift, shift


def _nearly_absolute(squares: Doubles, weights: Floats) -> Doubles:
    """scipy's `soft_l1` loss and its two derivatives, with a weight for each row."""
    root = np.sqrt(1 + squares)
    return np.array([2 * (root - 1), 1 / root, -0.5 / root**3]) * weights


def _relaxed(target: Doubles, share: float, start: Floats) -> Doubles:
    """`physics.relax` over a whole history. After each gap it takes up `start`, or else the target."""
    present = np.isfinite(target)
    smooth = lfilter([share], [1, share - 1], np.where(present, target, 0))
    jump = np.where(np.isnan(start), target, start) - smooth
    ticks = np.arange(len(target))
    starts = np.maximum.accumulate(np.where(present & ~np.append(False, present[:-1]), ticks, 0))
    restart = jump[starts] * np.exp(math.log(1 - share + 1e-30) * (ticks - starts))
    return np.where(present, smooth + restart, math.nan)
