"""ARIMA, chosen by pmdarima and run inside the program as a Kalman filter with fixed coefficients."""

import math
import warnings
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Annotated, Any

import numpy as np
import pmdarima
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from scipy.linalg import solve_discrete_lyapunov

from edgethermo.config import section
from edgethermo.progress import note
from edgethermo.task import Fit, Task
from edgethermo_export.signals import Feedback, Signal, concat, isnan, lag, parameter, total, where
from edgethermo_runtime.errors import BadInput

MIN_READINGS = 30
MAX_FIT_ROWS = 20_000
MAX_MEMORY = 100
# Keeps a fading value out of the subnormal numbers, which are slow where they are not flushed.
NEGLIGIBLE = 1e-15
# In variances of a shock. An AR root near the unit circle starts with more than float32 can subtract away.
MAX_DOUBT = 1e4

Terms = Annotated[int, Field(ge=0, le=8)]


class ArimaOptions(BaseModel, frozen=True):
    order: tuple[Terms, Annotated[int, Field(ge=0, le=2)], Terms] | None = None
    max_p: Terms = 3
    max_q: Terms = 3
    search_rows: int = Field(2000, ge=MIN_READINGS, le=MAX_FIT_ROWS)


OPTIONS = ArimaOptions


@dataclass(frozen=True)
class Arima:
    """After `differences` differences, the series less `mean` is an ARMA process with these coefficients."""

    ar: tuple[float, ...]
    differences: int
    ma: tuple[float, ...]
    mean: float = 0.0

    @property
    def memory(self) -> int:
        """Ticks until the start's share in the state is under 1 %, which the slowest MA root decides."""
        decay = max(np.abs(np.roots([1, *self.ma])), default=0.0)
        fading = math.log(0.01) / math.log(np.clip(decay, 1e-9, 0.999)) if self.ma else 0
        return min(len(self.ar) + self.differences + math.ceil(fading), MAX_MEMORY)

    def describe(self) -> dict[str, Any]:
        order = [len(self.ar), self.differences, len(self.ma)]
        return {"order": order, "ar": list(self.ar), "ma": list(self.ma), "mean": self.mean}


class Filter:
    """The exact filter of one series, in exact operations, so that every back end gives the same bits.

    It carries its covariance along. A recursion with a fixed gain would be wrong for hundreds of ticks after
    each start when an MA root is near the unit circle. A missing sample starts it afresh.
    """

    def __init__(self, model: Arima, series: Signal) -> None:
        self.model = model
        self.size = max(len(model.ar), len(model.ma) + 1)
        self._mean, self.differences = parameter(model.mean), [series]
        for _ in range(model.differences):
            self.differences.append(self.differences[-1] - lag(self.differences[-1], 1))
        observed = self.differences.pop() - self._mean

        # The state's covariance is `shock` times its transpose, plus a doubt that fades. Carried as one
        # float32 sum, the doubt would drown in rounding long before a slow root has let it fade.
        ma = self._padded(1, *model.ma)
        first = solve_discrete_lyapunov(self._transition, np.outer(ma, ma)) - np.outer(ma, ma)
        start, shock = parameter(first * (MAX_DOUBT / max(first.max(), MAX_DOUBT))), parameter(ma)
        expected, doubt = Feedback(np.zeros(self.size)), Feedback(start)

        self.residual = observed - expected[0]
        """This sample less its forecast of one tick ago."""
        beyond_shock = doubt[0] - shock * doubt[0, 0]
        extra_gain = beyond_shock / (1 + doubt[0, 0])
        corrected = expected + shock * self.residual + extra_gain * self.residual
        unexplained = doubt - doubt[0].reshape(-1, 1) * shock
        narrowed = unexplained - (shock.reshape(-1, 1) + extra_gain.reshape(-1, 1)) * beyond_shock

        # The first state is now known exactly, so the transition only moves the others up one place.
        up, kept = np.roll(np.arange(self.size), -1), self._padded(*[1] * (self.size - 1))
        self.state = parameter(self._padded(*model.ar)) * observed + corrected[up] * kept
        left = where(abs(narrowed) < NEGLIGIBLE, 0.0, narrowed)[np.ix_(up, up)] * np.outer(kept, kept)
        expected.feed(where(isnan(observed), 0.0, self.state))
        doubt.feed(where(isnan(observed), start, left))

    def forecast(self, ticks: int) -> Signal:
        """The series this many ticks ahead, and NaN when a sample that it needs is missing."""
        terms = concat([self.state, self._mean, *self.differences])
        # A row per tick ahead, holding that tick's weight on each term.
        path = np.zeros((ticks, terms.size))
        path[0, [0, self.size]] = 1
        for ahead in range(1, ticks):
            path[ahead] = path[0]
            path[ahead, : self.size] = path[ahead - 1, : self.size] @ self._transition
        for order in reversed(range(self.model.differences)):
            path = path.cumsum(axis=0)
            path[:, self.size + 1 + order] = 1
        return total(terms * parameter(path[-1]))

    @cached_property
    def _transition(self) -> NDArray[np.float64]:
        matrix = np.eye(self.size, k=1)
        matrix[:, 0] = self._padded(*self.model.ar)
        return matrix

    def _padded(self, *values: float) -> NDArray[np.float64]:
        return np.pad(np.array(values, float), (0, self.size - len(values)))


def fit(task: Task) -> Fit:
    filters = fit_filters(task, section(task.config, "arima", ArimaOptions))
    return Fit(
        {goal: filters[goal.column].forecast(goal.ticks) for goal in task.goals},
        max(each.model.memory for each in filters.values()),
        {"arima": {column: each.model.describe() for column, each in filters.items()}},
    )


def fit_filters(task: Task, options: ArimaOptions) -> dict[str, Filter]:
    """A filter for each predicted column, fitted on the training rows."""
    if not all(goal.ticks for goal in task.goals):
        raise BadInput(
            "ARIMA forecasts a column from its own past, so it cannot be a virtual sensor. "
            "Leave out --virtual, or use a model such as xgboost, thermal or cnn-lstm."
        )
    filters = {}
    for column in dict.fromkeys(goal.column for goal in task.goals):
        note(f"Fitting ARIMA to {column}")
        series = task.trusted.column(column)[: task.train_rows].astype(np.float64)
        searched = cache(partial(_estimate, column, series, options))
        order = task.choices.take(f"{column} order", lambda: searched().describe()["order"])  # noqa: B023
        fixed = options.model_copy(update={"order": tuple(order)})
        model = _estimate(column, series, fixed) if task.choices.are_given else searched()
        filters[column] = Filter(model, task.signals[column])
    return filters


def _estimate(column: str, series: NDArray[np.float64], options: ArimaOptions) -> Arima:
    present = np.flatnonzero(~np.isnan(series))[-MAX_FIT_ROWS:]
    if len(present) < MIN_READINGS:
        raise BadInput(
            f"ARIMA needs {MIN_READINGS} readings of {column!r} in the training part, "
            f"which has {len(present)}. Give more history, or use --model persistence."
        )
    recent = series[present[-options.search_rows :]]
    if np.ptp(recent) == 0:
        return Arima((), 1, ())
    # The likelihood's optimiser stalls on a series that is far from unit scale.
    centre, scale = recent.mean(), np.diff(recent).std() or 1.0
    try:
        with warnings.catch_warnings(action="ignore"):
            model = _choose((recent - centre) / scale, options)
            # The tests that choose the order need the gaps closed up. The likelihood takes them as they are.
            model.fit((series[present[0] : present[-1] + 1] - centre) / scale)
    except (ValueError, np.linalg.LinAlgError) as error:
        raise BadInput(f"No ARIMA model fits {column!r} ({error}). Set another `order`.") from error
    results, differences = model.arima_res_, model.order[1]
    ar, ma = -results.polynomial_ar[1:], results.polynomial_ma[1:]
    mean = scale * results.params[0] / (1 - ar.sum()) if model.with_intercept else 0.0
    return Arima(
        tuple(ar.tolist()), differences, tuple(ma.tolist()), float(mean + (0 if differences else centre))
    )


def _choose(series: NDArray[np.float64], options: ArimaOptions) -> pmdarima.ARIMA:
    if options.order:
        return pmdarima.ARIMA(options.order, with_intercept=not options.order[1])
    return pmdarima.auto_arima(
        series,
        start_p=min(1, options.max_p),
        start_q=min(1, options.max_q),
        max_p=options.max_p,
        max_q=options.max_q,
        seasonal=False,
        error_action="ignore",
    )
