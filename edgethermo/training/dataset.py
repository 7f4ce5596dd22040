"""From what the user asked for to the channels, goals and rows that training works on."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgethermo.config import TrainOptions
from edgethermo.data import Data, match_column
from edgethermo.data.durations import format_duration, parse_duration
from edgethermo.data.history import History
from edgethermo.data.sampling import read_for_training
from edgethermo.data.units import is_temperature
from edgethermo.models.learners.features import plan_leads
from edgethermo.monitor.screening import Screening, check_sensors, learn_sensors
from edgethermo.progress import note
from edgethermo.task import Goal, Task
from edgethermo.thermal.estimator import Estimator
from edgethermo.training.configuration import Configuration
from edgethermo.training.networks import with_networks
from edgethermo.training.roles import find_roles
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import TEMPERATURE, Channel, Rules

MAX_TICKS = 2_000_000
MAX_GOALS = 200
MAX_HORIZON_TICKS = 50_000
MIN_TRAINING_ROWS, MIN_VALIDATION_ROWS = 40, 8
# A part is short of readings if it has less than this much of its share.
LEAST_PART = 0.7
# For training and validation. With fewer, a simulated motor's held-out errors say little of new runs.
ENOUGH_RUNS = 5


@dataclass(frozen=True)
class Dataset:
    history: History
    """Every row: those of the screening, for training and validation, and then the test part."""
    screening: Screening
    goals: tuple[Goal, ...]
    networks: Mapping[str, Estimator] = field(default_factory=dict)

    def tasks(self, seed: int, tables: Mapping[str, Any]) -> list[Task]:
        """One for the forecasts and one for the estimates, which get no signal of a watched column.

        With no sensor to start from, a forecast is not learnt.
        """
        screening, sensorless = self.screening, bool(self.screening.withheld)
        inputs = {name: screening.signals[name] for name in screening.estimate_inputs}
        if not inputs and not all(goal.ticks for goal in self.goals):
            raise BadInput("A virtual sensor needs another column to estimate from, and there is none.")
        tasks = [
            Task(goals, signals, screening.history, screening.trusted, screening.train_rows, seed, tables)
            for goals, signals in (
                (tuple(goal for goal in self.goals if goal.ticks and not sensorless), screening.signals),
                (tuple(goal for goal in self.goals if not goal.ticks), inputs),
            )
            if goals
        ]
        for task in tasks if self.history.timing else ():
            for goal in task.goals:
                _require_examples(task, goal)
        is_named, choices = bool(screening.options.asked.load), screening.options.choices
        return [
            replace(t, networks=self.networks, sensorless=sensorless, is_load_named=is_named, choices=choices)
            for t in tasks
        ]


def read_dataset(data: Data, asked: Configuration) -> Dataset:
    options = asked.options
    if options.simulated is not None:
        raise BadInput("Only stacked-forest takes --simulated. Leave it out, or use --model stacked-forest.")
    train_share, seen_share = split_shares(options.split)
    horizons = {typed.strip(): parse_duration(typed) for typed in options.horizon}
    named = [*options.predict, *options.input, *options.load, *filter(None, [options.ambient])]
    named += [*options.cooling, *options.speed, *options.planned, *options.phase]
    named += filter(None, [*(options.limit or ()), *(options.warning or ())])
    if asked.like:
        asked.like.require_columns(named)
    wanted = [*asked.like.channels] if asked.like else named if options.input else ()
    history, resample = read_for_training(data, asked.reading, wanted, train_share)
    if len(history) > MAX_TICKS:
        raise BadInput(
            f"The history spans {len(history):,} ticks, and training takes at most {MAX_TICKS:,}. "
            "Give a longer --period, or a later --start."
        )
    history = with_roles(history, options)
    if asked.like:
        history, named = asked.like.arranged(history), [*asked.like.channels]
    train_rows, seen_rows = split_rows(history, train_share, seen_share)
    if options.cooling and not options.load:
        raise BadInput(
            "--cooling changes the thermal network, which needs the load too. Name it with --load."
        )
    history = _without_empty(history, train_rows, [match_column(name, history.names) for name in named])
    predict = list(dict.fromkeys(match_column(name, history.names) for name in options.predict))
    goals = goals_for(predict, horizons, history.period_s, options.virtual)
    if options.sensorless and {match_column(name, history.names) for name in options.phase} & {*predict}:
        raise BadInput(
            "--phase compares sensors, and --sensorless has none on what it predicts. Leave one out."
        )
    found = asked.monitor.choices.take(
        "roles",
        lambda: find_roles(history[:train_rows], history[train_rows:seen_rows]) if _may_guess(asked) else {},
    )
    if found:
        load, ambient = ([name for name in found if found[name] == role] for role in ("load", "ambient"))
        history = with_roles(history, TrainOptions(load=tuple(load), ambient=next(iter(ambient), None)))
    if options.sensorless and horizons and not history.with_role("load"):
        raise BadInput("With --sensorless, a forecast comes from the load. Name it with --load.")
    runs = f" in {len(history.runs):,} runs" * bool(history.runs)
    note(
        f"Read {len(history):,} rows{runs}, {format_duration(history.period_s)} apart: {train_rows:,} to "
        f"train on, {seen_rows - train_rows:,} to validate and {len(history) - seen_rows:,} to test."
    )
    history = resample(history.channels, has_rules=False)
    sensors = learn_sensors(history[:train_rows], asked.monitor)
    history = resample([c._replace(rules=sensors.limits[c.name].rules) for c in history.channels])
    history = replace(history, plans=plan_channels(history, options.planned, goals))
    screening = check_sensors(history[:seen_rows], train_rows, asked.monitor, sensors)
    remarks = (*_taken(found), *_twinned(screening), *_few_runs(screening))
    screening, networks = with_networks(replace(screening, remarks=remarks))
    return Dataset(history, screening, goals, networks)


def _may_guess(asked: Configuration) -> bool:
    """A nameplate's figures are too grave to rest on a guess, and persistence has no use for one."""
    return (
        asked.monitor.thermal.guess and not asked.monitor.nameplate and [*asked.families] != ["persistence"]
    )


def _taken(roles: Mapping[str, str]) -> list[str]:
    parts = [
        f"{' and '.join(name for name in roles if roles[name] == role)} as the {role}"
        for role in dict.fromkeys(roles.values())
    ]
    return [f"Took {', and '.join(parts)}. If that is wrong, give --load and --ambient."] * bool(roles)


def _few_runs(screening: Screening) -> list[str]:
    count = max(len(screening.history.runs), 1)
    return [
        f"It learnt from {count} run{'s' * (count > 1)}. With no sensor to correct them, its intervals "
        f"are partly a guess. {ENOUGH_RUNS} runs or more would show how runs differ."
    ] * bool(screening.withheld and count < ENOUGH_RUNS)


def _twinned(screening: Screening) -> list[str]:
    return [
        f"{name} reads nearly the same as {column}, and would follow it in a fault. "
        + (
            "Leave it out of --input, or alarm_residual may miss that fault."
            if name in screening.estimate_inputs
            else "So no estimate reads it, unless --input names it."
        )
        for name, column in screening.twins.items()
        if screening.options.asked.virtual
    ]


def plan_channels(history: History, planned: Sequence[str], goals: Sequence[Goal]) -> tuple[Channel, ...]:
    """A plan's points lie closest just before each horizon, as the latest hours heat the most."""
    horizons = {goal.ticks for goal in goals} - {0}
    if planned and not horizons:
        raise BadInput("A plan serves forecasts alone. Add a --horizon, or leave out --planned.")
    leads = sorted({lead for ticks in horizons for lead in plan_leads(ticks)})
    names = {match_column(typed, history.names) for typed in planned}
    if predicted := names.intersection(history.with_role("predicted")):
        raise BadInput(f"{min(predicted)!r} is predicted, so it cannot be --planned too.")
    return tuple(
        Channel(
            f"{c.name}@{format_duration(seconds)}",
            c.unit,
            True,
            "plan",
            c.quantity,
            Rules(doubtful=()),
            c.name,
            seconds,
        )
        for c in history.channels
        if c.name in names
        for seconds in (lead * history.period_s for lead in leads)
    )


def with_roles(history: History, options: TrainOptions) -> History:
    """The history with each channel in the role that the options give it."""
    given = {
        "predicted": options.predict,
        "load": options.load,
        "ambient": [*filter(None, [options.ambient])],
        "cooling": options.cooling,
        "speed": options.speed,
    }
    roles: dict[str, Any] = {}
    for role, names in given.items():
        for name in (match_column(typed, history.names) for typed in names):
            if roles.setdefault(name, role) != role:
                raise BadInput(
                    f"{name!r} can be only one of --predict, --load, --ambient, --speed and --cooling."
                )
    return replace(history, channels=tuple(_in_role(c, roles.get(c.name, c.role)) for c in history.channels))


def _in_role(channel: Channel, role: Any) -> Channel:
    # The letter in `Contact temp (A)` names a phase, and not amperes.
    if (
        role in ("predicted", "ambient")
        and len(channel.unit or "") == 1
        and str(channel.unit).isupper()
        and not is_temperature(channel.unit)
    ):
        channel = channel._replace(unit=None, quantity=TEMPERATURE)
    return channel._replace(role=role, average="rms" if role == "load" else "mean")


def split_shares(split: str) -> tuple[float, float]:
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


def split_rows(history: History, train_share: float, seen_share: float) -> tuple[int, int]:
    """The rows at which training and validation end.

    The parts are shares of the time or, where that leaves one short of readings, of the rows that have them.
    Each takes whole runs, if there are enough to go round.
    """
    read = np.array([np.isfinite(history.column(name)) for name in history.with_role("predicted")])
    # Of several columns, the one that ends first decides, or its validation would be empty.
    last = min(np.flatnonzero(own).max(initial=0) for own in read)
    rows, shares = np.flatnonzero(read[:, : last + 1].any(axis=0)), np.array([0, train_share, seen_share, 1])
    edges = (len(history) * shares + 1e-6).astype(int)
    if last and (np.diff(np.searchsorted(rows, edges)) < LEAST_PART * len(rows) * np.diff(shares)).any():
        edges = np.append(rows, len(history))[(len(rows) * shares + 1e-6).astype(int)]
    train, seen = edges[1:3].tolist()
    starts, is_tested = [start for start in history.starts[1:] if start <= last], seen < len(history)
    if len(starts) > is_tested:
        is_whole = _whole_runs(history)
        train = min(starts[: len(starts) - is_tested], key=lambda row: (not is_whole[row], abs(row - train)))
        if is_tested:
            seen = min((start for start in starts if start > train), key=lambda start: abs(start - seen))
    return train, seen


def _whole_runs(history: History) -> NDArray[np.bool_]:
    """The rows of runs that logged every usual channel. Validation needs one, to check a model of them."""
    runs = history.run_of_row
    logged = ((c.role, np.isin(runs, runs[np.isfinite(history.column(c.name))])) for c in history.channels)
    usual = [rows for role, rows in logged if role != "input" or rows.mean() >= 0.5]
    return np.asarray(np.all(usual, axis=0))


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


def goals_for(
    predict: Sequence[str], horizons: Mapping[str, float], period_s: float, virtual: bool
) -> tuple[Goal, ...]:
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
    goals = [Goal(f"{name}+{typed}", name, ticks) for name in predict for ticks, typed in typed_as.items()]
    goals += [Goal(f"{name}_estimate", name, 0) for name in predict if virtual]
    if len(goals) > MAX_GOALS:
        raise BadInput(f"That is {len(goals)} outputs, and a model has at most {MAX_GOALS}. Ask for fewer.")
    return tuple(goals)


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
