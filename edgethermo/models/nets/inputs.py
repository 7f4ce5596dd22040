"""What a net sees of each sample. All of it is computed once, before the window."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from edgethermo.data.durations import DAY_S
from edgethermo.models.learners.features import Spans, plan_leads
from edgethermo.progress import note
from edgethermo.task import Goal, Task
from edgethermo_export.signals import (
    Feedback,
    Operand,
    Signal,
    clock,
    concat,
    cos,
    fill,
    floor,
    isnan,
    lag,
    maximum,
    number,
    parameter,
    sin,
    total,
    window,
)
from edgethermo_runtime.errors import BadInput

MAX_CHANNELS = 64
MIN_COVERAGE = 0.8
# Most of a forecast comes from the column's own past, so the other channels have to earn their place.
OTHER_CHANNELS = 0.25
# As a share of the usual swing, so that a column at rest is not divided by zero.
LEAST_SWING = 0.1


class Feature(NamedTuple):
    source: str
    """The channel that it describes, or a name for what belongs to no channel."""
    signal: Signal
    emphasis: float = 1.0
    """Its size after scaling. A net is slower to use a small feature, and so to overfit it."""


class Inputs(NamedTuple):
    """A net's features, and the frame of its answers: a goal is baseline + gain × output."""

    features: Sequence[Feature]
    baselines: Sequence[Operand] = (0.0,)
    gains: Sequence[Operand] = (1.0,)
    """Like `baselines`, one per goal or one for all."""


def usable_channels(task: Task) -> dict[str, Signal]:
    """The task's signals, less those that are missing so often that they would leave few whole windows."""
    kind = "forecasts" if task.goals[0].ticks else "estimates"
    return {name: task.signals[name] for name in task.choices.take(kind, lambda: _usable(task))}


def _usable(task: Task) -> list[str]:
    training = task.history[: task.train_rows]
    predicted = {goal.column for goal in task.goals}
    known = np.isfinite([training.column(column) for column in predicted]).any(axis=0)
    present = np.isfinite(training.trace(concat([*task.signals.values()]))[known])
    coverage = dict(zip(task.signals, present.mean(axis=0), strict=True))
    enough = MIN_COVERAGE * max(coverage.values())
    kept = [name for name in coverage if name in predicted or coverage[name] >= enough]
    if sparse := [name for name in coverage if name not in kept]:
        note(f"The net leaves out {', '.join(sparse)}: too often missing in the training rows.")
    if len(kept) > MAX_CHANNELS:
        raise BadInput(
            f"A net reads at most {MAX_CHANNELS} channels, not {len(kept)}. Choose some with --input."
        )
    return kept


def movements(task: Task, levels: Mapping[str, Signal]) -> Inputs:
    """Each channel's distance from its running mean and its last change, to forecast a change from.

    Levels drift with the seasons, so a forecast sees none. The size of a column's movements drifts too, so
    they are counted, going in and coming out, in units of its recent swing.
    """
    now, readings = concat([*levels.values()]), concat([task.signals[name] for name in levels])
    above_mean = now - _running_mean(task, now, start=now)
    names, columns = [*levels], [*dict.fromkeys(goal.column for goal in task.goals)]
    distance = abs(above_mean[[names.index(column) for column in columns]])
    usual = np.nanmean(task.history[: task.train_rows].trace(distance), axis=0, dtype=float)
    start = parameter(np.where(usual == 0, 1, usual))
    swings = _running_mean(task, distance, start) / start + LEAST_SWING
    swing = {column: swings[index] for index, column in enumerate(columns)}
    features = [
        Feature(name, vector[index] / swing[name])
        if name in swing
        else Feature(name, vector[index], OTHER_CHANNELS)
        for vector in (above_mean, fill(readings - lag(readings, 1), 0.0))
        for index, name in enumerate(names)
    ]
    columns = [goal.column for goal in task.goals]
    return Inputs(features, [task.signals[name] for name in columns], [swing[name] for name in columns])


def causes(task: Task, levels: Mapping[str, Signal]) -> Inputs:
    """Each channel's level and its distance from its running mean, to estimate a level from.

    Heat follows its causes with a lag that can outlast the window, and the running mean carries that.
    """
    now = concat([*levels.values()])
    vectors = now, now - _running_mean(task, now, start=now)
    return Inputs([Feature(name, vector[index]) for vector in vectors for index, name in enumerate(levels)])


def _running_mean(task: Task, values: Signal, start: Operand) -> Signal:
    """Over about a day. It begins at `start`, and does so again after a missing value."""
    before = Feedback(np.full(values.shape, math.nan))
    earlier = fill(before, start)
    return before.feed(earlier + (values - earlier) / (Spans(task).reach + 1))


def time_of_day(task: Task) -> Iterator[Feature]:
    """The hour as a point on a circle, and the weekend, if the history is long enough to show them."""
    spans = Spans(task)
    if spans.hours:
        angle = (clock() - DAY_S * floor(clock() / DAY_S)) * (2 * math.pi / DAY_S)
        yield from (Feature("time of day", wave(angle)) for wave in (sin, cos))
    if spans.weekdays:
        yield from (Feature("weekend", number(clock() >= day * DAY_S)) for day in (5, 6))


def planned(task: Task) -> Iterator[Feature]:
    """How each planned channel is to differ from now, on the way to each horizon."""
    leads = sorted({lead for goal in task.goals if task.plans for lead in plan_leads(goal.ticks)[::2]})
    for name, plan in task.plans.items():
        yield from (Feature(f"{name} plan", fill(plan[lead] - task.signals[name], 0.0)) for lead in leads)


def daily_shape(task: Task, goal: Goal) -> Iterator[Feature]:
    """The mean change over this horizon from this time of day, on as many recent days as have it."""
    spans = Spans(task)
    starts = spans.day * np.arange(spans.days)
    starts = starts[starts + goal.ticks <= spans.days * spans.day]
    if goal.ticks and len(starts):
        past = window(task.signals[goal.column], spans.days * spans.day + 1)
        changes = past[starts + goal.ticks] - past[starts]
        usual = total(fill(changes, 0.0)) / maximum(total(number(~isnan(changes))), 1.0)
        yield Feature("daily shape", usual)
