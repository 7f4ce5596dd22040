"""ARIMA with an LSTM on its residuals, and boosted trees, joined by a linear regression."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from pydantic import BaseModel, Field
from sklearn.linear_model import LinearRegression

from edgethermo.config import section
from edgethermo.models.families.arima import ArimaOptions, fit_filters
from edgethermo.models.learners.boosting import Boosting, final_forest, fit_booster
from edgethermo.models.learners.candidates import importance
from edgethermo.models.learners.features import Features, Kind, Matrix
from edgethermo.models.nets.architectures import Lstm
from edgethermo.models.nets.family import Sizes
from edgethermo.models.nets.fitting import NetOptions, fit_net
from edgethermo.models.nets.inputs import Feature, Inputs, time_of_day
from edgethermo.task import Fit, Goal, Task
from edgethermo_export.program import Floats
from edgethermo_export.signals import Signal, concat, forest, number, parameter, total, window

MEMBERS = ("arima + lstm", "xgboost")


class ResidualLstmOptions(NetOptions, frozen=True):
    window: int = Field(10, ge=2, le=512)
    units: Sizes = (100, 50)
    epochs: int = Field(300, ge=1, le=10_000)
    calendar: bool = True


class TreeOptions(Boosting, frozen=True):
    trees: int = Field(100, ge=1, le=5000)
    depth: int = Field(6, ge=1, le=10)
    learning_rate: float = Field(0.1, gt=0, le=1)


class EnsembleOptions(BaseModel, frozen=True):
    changes: bool = True
    arima: ArimaOptions = ArimaOptions.model_construct()
    lstm: ResidualLstmOptions = ResidualLstmOptions.model_construct()
    xgboost: TreeOptions = TreeOptions.model_construct()


OPTIONS = EnsembleOptions


def fit(task: Task) -> Fit:
    options = section(task.config, "arima-lstm-xgboost", EnsembleOptions)
    return stack(task, fit_members(task, options), options)


def fit_members(task: Task, options: EnsembleOptions) -> tuple[Fit, Fit]:
    """The fits named in `MEMBERS`. They train on the training rows alone."""
    return _arima_lstm(task, options), _trees(task, options)


def stack(task: Task, members: tuple[Fit, Fit], options: EnsembleOptions) -> Fit:
    """Weighs the members on the validation rows, since on their own rows the trees would look too good.

    On changes there is no intercept and no negative weight, which would carry one season's bias to the next.
    """
    terms = [
        concat([_start(task, goal, options), *(member.predictions[goal] for member in members)])
        for goal in task.goals
    ]
    traced = task.history.trace(concat(terms)).reshape(len(task.history), len(terms), -1)
    predictions, weights = {}, {}
    for goal, signal, values in zip(task.goals, terms, traced.swapaxes(0, 1), strict=True):
        table = np.column_stack([values[:, 1:], task.truth(goal)]).astype(np.float64) - values[:, :1]
        table = table[task.train_rows :][np.isfinite(table[task.train_rows :]).all(axis=1)]
        regression = LinearRegression(fit_intercept=not options.changes, positive=options.changes)
        regression.fit(table[:, :-1], table[:, -1])
        intercept = float(regression.intercept_)
        predictions[goal] = signal[0] + (
            total((signal[1:] - signal[0]) * parameter(regression.coef_)) + parameter(intercept)
        )
        weights[goal.name] = dict(zip(MEMBERS, regression.coef_.tolist(), strict=True), intercept=intercept)
    details = {key: value for member in members for key, value in member.details.items()}
    return Fit(predictions, max(member.memory for member in members), {**details, "stack": weights})


def _start(task: Task, goal: Goal, options: EnsembleOptions) -> Signal:
    return task.signals[goal.column] if options.changes else number(0.0)


def _arima_lstm(task: Task, options: EnsembleOptions) -> Fit:
    """From the residuals of the very filter that ships, the LSTM learns its error at each horizon."""
    filters, lstm = fit_filters(task, options.arima), options.lstm
    features = [Feature(column, each.residual) for column, each in filters.items()]
    if lstm.calendar:
        features += time_of_day(task)
    forecasts = [filters[goal.column].forecast(goal.ticks) for goal in task.goals]
    architecture = partial(Lstm, len(features), len(task.goals), lstm.units, lstm.dropout)
    net = fit_net(task, Inputs(features, forecasts), architecture, lstm)
    return Fit(
        dict(zip(task.goals, net.predictions, strict=True)),
        max(each.model.memory for each in filters.values()) + lstm.window,
        {"arima": {column: each.model.describe() for column, each in filters.items()}, "net": net.facts},
    )


def _trees(task: Task, options: EnsembleOptions) -> Fit:
    predictions, gains, counts, memory = {}, {}, {}, 0
    for goal, matrix, target in _changes(task) if options.changes else _levels(task, options.lstm.window):
        rows = np.flatnonzero(np.isfinite(target))
        training, validation = rows[rows + goal.ticks < task.train_rows], rows[rows >= task.train_rows]
        checks = None if task.choices.are_given else (matrix.at(validation), target[validation])
        grow = partial(fit_booster, matrix.at(training), target[training], seed=task.seed, checks=checks)
        booster, model = final_forest(task.choices, goal.name, grow, options.xgboost)
        predictions[goal] = _start(task, goal, options) + forest(model, matrix.signal)[0]
        gains[goal.name] = importance(matrix.names, booster.importance, booster.predict(matrix.at(rows)))
        counts[goal.name] = booster.count
        memory = max(memory, matrix.memory)
    return Fit(predictions, memory, {"importance": gains, "trees": counts})


def _changes(task: Task) -> Iterator[tuple[Goal, Matrix, Floats]]:
    """Each goal's features and target: those of the xgboost family that do not drift with the seasons."""
    features = {column: Features(task, column) for column in {goal.column for goal in task.goals}}
    for goal in task.goals:
        own = features[goal.column]
        yield goal, own.matrix(goal, Kind.STEADY | Kind.DATE), task.truth(goal) - own.now


def _levels(task: Task, length: int) -> Iterator[tuple[Goal, Matrix, Floats]]:
    """The paper's features and target: a sliding window of the readings, and the reading to come."""
    for goal in task.goals:
        past = window(task.signals[goal.column], length)
        names = [f"{goal.column} {ticks} ticks ago" for ticks in reversed(range(length))]
        yield (
            goal,
            Matrix(names, past, past, task.history.trace(past), np.arange(length), length),
            task.truth(goal),
        )
