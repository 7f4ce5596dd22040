"""The heat balance as a candidate for one goal."""

from collections.abc import Mapping
from functools import cache
from typing import Literal, get_args

import numpy as np
from pydantic import BaseModel, Field

from edgethermo.config import section
from edgethermo.models.learners.candidates import MIN_FIT_ROWS, Candidate, Predictor, Problem, Rows
from edgethermo.models.learners.heat_balance import Doubles, Drive, Fitting, Form, HeatBalance, Wiring, latest
from edgethermo.physics import Series
from edgethermo.task import Task
from edgethermo_export.program import Floats

# A plan is weighed as by an asset with this time constant, since the fit has yet to find the true one.
USUAL_LAG_S = 7200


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


class Heating:
    """A task's load, ambient and cooling, and their plans: as signals, and traced over its history."""

    def __init__(self, task: Task) -> None:
        self.task, self.options = task, section(task.config, "thermal", ThermalOptions)
        self.period_s = task.history.period_s
        self.wirings = {
            goal.column: Wiring.of(task.trusted[: task.train_rows], goal.column) for goal in task.goals
        }
        wired = self.wirings[task.goals[0].column].channels
        self.readings = task.history.trace_each({name: task.signals[name] for name in wired})
        self.plans = {name: task.history.trace_each(task.plans[name]) for name in wired if name in task.plans}

    def has_rows_for(self, problem: Problem) -> bool:
        driven = self._drive(problem, self.readings, self.plans).known()
        return all(driven[fit].sum() >= MIN_FIT_ROWS and driven[check].any() for fit, check in problem.folds)

    def candidate(self, problem: Problem) -> Candidate:
        """In whichever form did better on the folds, and with a lagging sensor if that did clearly better."""
        forms = [self.options.form] if self.options.form else get_args(Form)
        prompt = problem.best([self._validate(problem, form, lagging=False) for form in forms])
        if problem.goal.ticks or self.options.sensor_lag_minutes is not None:
            return prompt
        lagging = problem.best([self._validate(problem, form, lagging=True) for form in forms])
        return lagging if problem.error(lagging) < 0.95 * problem.error(prompt) else prompt

    def _drive(
        self, problem: Problem, readings: Mapping[str, Series], plans: Mapping[str, Mapping[int, Series]]
    ) -> Drive[Series]:
        wiring, ticks = self.wirings[problem.goal.column], problem.goal.ticks
        return wiring.drive_ahead(readings, plans, ticks, min(USUAL_LAG_S / self.period_s, 120))

    def _validate(self, problem: Problem, form: Form, lagging: bool) -> Candidate:
        drive, train_rows = self._drive(problem, self.readings, self.plans), self.task.train_rows
        fixed = {"self_heating": 0} | ({} if lagging else {"sensor_lag_minutes": 0})

        def fit(rows: Rows) -> Predictor:
            rows, span = latest(rows[drive.known()[rows]], MIN_FIT_ROWS)
            rises = (problem.truth - drive.ambient)[rows]
            fitting = Fitting.of(
                form, drive.rows(slice(train_rows)), rises, self.period_s, problem.goal.ticks
            )
            fitting = fitting.fixing(**fixed | self.options.model_dump(exclude_none=True))

            def missed(balance: HeatBalance) -> Doubles:
                # A history may begin far from steady state, as on warming up, so a fit starts as measured.
                said = self._predict(
                    problem,
                    balance,
                    drive.rows(span),
                    problem.features.now[span].astype(float),
                    problem.truth[span],
                )
                return np.asarray(said[rows - rows[0]] - problem.truth[rows])

            return self._predictor(problem, fitting.solve(missed, problem.recency(rows)), drive)

        predictions = [fit(fold.fit).values for fold in problem.folds]
        return Candidate("thermal", 1, predictions, cache(lambda: fit(problem.rows)))

    def _predict(
        self,
        problem: Problem,
        balance: HeatBalance,
        drive: Drive[Series],
        now: Series,
        start: Floats | None = None,
    ) -> Series:
        if problem.goal.ticks:
            return balance.forecast(now, drive, problem.goal.ticks * self.period_s / 60)
        return balance.follow(drive, self.period_s, start)[1]

    def _predictor(self, problem: Problem, balance: HeatBalance, drive: Drive[Doubles]) -> Predictor:
        signals = self._drive(problem, self.task.signals, self.task.plans)
        # A device runs for long before its answers count, so it is not judged by how this history begins.
        opening = np.where(np.arange(len(problem.truth)) <= problem.rows[0], problem.truth, np.float32("nan"))
        values = self._predict(problem, balance, drive, problem.features.now.astype(float), opening)
        unused = {"self_heating", *["loss_ratio"] * (balance.form == "switchgear")}
        return Predictor(
            self._predict(problem, balance, signals, problem.features.anchor),
            values.astype(np.float32),
            0 if problem.goal.ticks else balance.memory(self.period_s),
            facts={"thermal": {k: v for k, v in balance._asdict().items() if k not in unused and v != []}},
        )
