"""From what the user asked for to the channels, goals and rows that training works on."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgethermo.config import Options
from edgethermo.data import Data, ReadOptions, match_column
from edgethermo.data.durations import format_duration, parse_duration
from edgethermo.data.history import History
from edgethermo.data.sampling import read_for_training
from edgethermo.monitor import Screening
from edgethermo.progress import note
from edgethermo.task import Goal, Task
from edgethermo_runtime.errors import BadInput

MAX_TICKS = 2_000_000
MAX_GOALS = 200
MAX_HORIZON_TICKS = 50_000
MIN_TRAINING_ROWS, MIN_VALIDATION_ROWS = 40, 8


@dataclass(frozen=True)
class Dataset:
    history: History
    """Every row, of the channels that the program will have."""
    train_rows: int
    seen_rows: int
    """The training and validation rows together. The rest are the test part."""
    predict: tuple[str, ...]
    load: tuple[str, ...]
    ambient: str | None
    goals: tuple[Goal, ...]
    codes: Mapping[str, Sequence[float]]
    """By channel, the numbers that stand for no reading."""

    def tasks(self, screening: Screening, seed: int, tables: Mapping[str, Any]) -> list[Task]:
        """One for the forecasts and one for the estimates, which get no signal of a predicted column."""
        inputs = {name: signal for name, signal in screening.signals.items() if name not in self.predict}
        tasks = [
            Task(
                goals,
                signals,
                screening.history,
                screening.trusted,
                self.train_rows,
                self.load,
                self.ambient,
                seed,
                tables,
            )
            for goals, signals in (
                (tuple(goal for goal in self.goals if goal.ticks), screening.signals),
                (tuple(goal for goal in self.goals if not goal.ticks), inputs),
            )
            if goals
        ]
        for task in tasks:
            for goal in task.goals:
                _require_examples(task, goal)
        return tasks


def read_dataset(data: Data, options: Options, reading: ReadOptions) -> Dataset:
    train_share, seen_share = _shares(options.split)
    horizons = {typed.strip(): parse_duration(typed) for typed in options.horizon}
    ambient = [options.ambient] if options.ambient else []
    named = [*options.predict, *options.input, *options.load, *ambient]
    history, codes = read_for_training(data, reading, named if options.input else (), train_share)
    if len(history) > MAX_TICKS:
        raise BadInput(
            f"The history spans {len(history):,} ticks, and training takes at most {MAX_TICKS:,}. "
            "Give a longer --period, or a later --start."
        )

    def matched(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(match_column(name, history.names) for name in names))

    predict, load, ambients = matched(options.predict), matched(options.load), matched(ambient)
    for name in load + ambients:
        if name in predict or (name in load and name in ambients):
            raise BadInput(f"{name!r} can be only one of --predict, --load and --ambient.")
    train_rows, seen_rows = (int(len(history) * share + 1e-6) for share in (train_share, seen_share))
    history = _without_empty(history, train_rows, matched(named))
    goals = _forecasts(predict, horizons, history.period_s, options.virtual)
    if options.virtual:
        if len(history.names) == len(predict):
            raise BadInput("A virtual sensor needs another column to estimate from, and there is none.")
        goals += [Goal(f"{column}_estimate", column, 0) for column in predict]
        _note_twins(history[:train_rows], predict, ambients)
    if len(goals) > MAX_GOALS:
        raise BadInput(f"That is {len(goals)} outputs, and a model has at most {MAX_GOALS}. Ask for fewer.")
    codes = {name: codes[name] for name in history.names if codes[name]}
    return Dataset(
        history, train_rows, seen_rows, predict, load, next(iter(ambients), None), tuple(goals), codes
    )


def _shares(split: str) -> tuple[float, float]:
    """Where training and validation end, as shares of the history."""
    found = re.fullmatch("/".join([r"\s*(\d+(?:\.\d+)?)\s*"] * 3), split)
    train, validation, test = map(float, found.groups()) if found else (0, 0, 0)
    if abs(train + validation + test - 100) > 1e-6:
        raise BadInput(
            f"The split {split!r} must be train/validation/test in per cent, adding up to 100: 70/15/15."
        )
    if not (train and validation):
        raise BadInput(
            f"The split {split!r} needs a training part, and a validation part to choose the model and to "
            "calibrate its intervals. For a final fit with no test part, use 82/18/0."
        )
    return train / 100, (train + validation) / 100


def _without_empty(history: History, train_rows: int, named: Sequence[str]) -> History:
    """Leaves out the columns that have no reading to train on, unless the user named them."""
    if train_rows < MIN_TRAINING_ROWS:
        raise BadInput(
            f"Too few rows: {len(history):,} leave {train_rows:,} to train on, and the least is "
            f"{MIN_TRAINING_ROWS}. Give more history, or a shorter --period."
        )
    kept = np.isfinite(history.samples[:train_rows]).sum(axis=0) > 0
    empty = [name for name, keep in zip(history.names, kept, strict=True) if not keep]
    for name in empty:
        if name in named:
            raise BadInput(
                f"{name!r} has no readings in the training rows. Leave it out, or give a later --start."
            )
    if not empty:
        return history
    note(f"Left out {', '.join(empty)}: no readings in the training rows.")
    channels = tuple(channel for channel in history.channels if channel.name not in empty)
    return replace(history, channels=channels, samples=history.samples[:, kept])


def _note_twins(training: History, predict: Sequence[str], ambients: Sequence[str]) -> None:
    """Names the inputs that read nearly the same as an estimated column, and so may give it away."""
    for column in predict:
        readings = training.column(column)
        spread = np.nanmean(np.abs(readings - np.nanmedian(readings)))
        for name in training.names:
            apart = np.abs(training.column(name) - readings)
            known = np.isfinite(apart)
            if name not in (*predict, *ambients) and known.any() and apart[known].mean() < spread / 3:
                note(
                    f"{name} reads nearly the same as {column}. If it heats up with it in a fault, the "
                    "residual alarm will miss that fault: name the other columns with --input."
                )


def _forecasts(
    predict: Sequence[str], horizons: Mapping[str, float], period_s: float, virtual: bool
) -> list[Goal]:
    period = format_duration(period_s)
    typed_as: dict[int, str] = {}
    for typed, seconds in (horizons or ({} if virtual else {period: period_s})).items():
        ticks = round(seconds / period_s)
        if not ticks or abs(seconds - ticks * period_s) > 1e-6 * ticks:
            raise BadInput(
                f"The horizon {typed} is no multiple of the period, {period}. "
                f"Use one such as {format_duration(max(ticks, 1) * period_s)}, or another --period."
            )
        if ticks > MAX_HORIZON_TICKS:
            raise BadInput(
                f"The horizon {typed} is {ticks:,} periods, and the most is {MAX_HORIZON_TICKS:,}. "
                "Give a shorter horizon, or a longer --period."
            )
        if typed_as.setdefault(ticks, typed) != typed:
            raise BadInput(f"The horizons {typed_as[ticks]} and {typed} are the same. Keep one.")
    return [
        Goal(f"{column}+{typed}", column, ticks) for column in predict for ticks, typed in typed_as.items()
    ]


def _require_examples(task: Task, goal: Goal) -> None:
    rows = np.flatnonzero(np.isfinite(task.truth(goal)) & np.isfinite(task.trusted.column(goal.column)))
    for part, count, least in (
        ("training", (rows + goal.ticks < task.train_rows).sum(), MIN_TRAINING_ROWS),
        ("validation", (rows >= task.train_rows).sum(), MIN_VALIDATION_ROWS),
    ):
        if count < least:
            raise BadInput(
                f"Too few rows for {goal.name}: the {part} part has {count} with trusted readings, "
                f"and needs {least}. Give more history{', a shorter --horizon' * (goal.ticks > 1)} "
                "or another --split."
            )
