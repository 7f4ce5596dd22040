"""A simulated table, corrected by a few measurements, and learnt by random forests under a linear SVM."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from edgethermo.config import section
from edgethermo.data import ReadOptions
from edgethermo.models.transfer.corrections import NAMES, TIE, Contest, Name
from edgethermo.models.transfer.gan import GanOptions
from edgethermo.models.transfer.points import Numbers, Points
from edgethermo.models.transfer.stack import Stack, StackOptions
from edgethermo.progress import note, track
from edgethermo.task import Fit, Task
from edgethermo_export.program import Floats
from edgethermo_export.signals import any_of, concat, isnan, where

SURVEYED_ROWS = 200
FORESTS, TREND = "stacked-forest", "trend alone"


class StackedForestOptions(StackOptions, frozen=True):
    correction: Literal["best", Name] = "best"
    gan: GanOptions = GanOptions()
    simulated: ReadOptions = ReadOptions()


OPTIONS = StackedForestOptions
OPERATING_POINTS = True


def fit(task: Task) -> Fit:
    """Fits on every measurement. Each is scored by the whole method run again without it."""
    options, seed, names = (
        section(task.config, "stacked-forest", StackedForestOptions),
        task.seed,
        [*task.signals],
    )
    inputs = np.column_stack([task.history.column(name) for name in names]).astype(float)
    temperatures = np.column_stack([task.truth(goal) for goal in task.goals]).astype(float)
    points = Points(inputs, temperatures, names.index(task.ambient) if task.ambient else None)
    is_simulated = np.arange(len(points)) < task.train_rows
    table, measured = points[is_simulated], points[~is_simulated]
    expected = measured.reading(Stack(table, options, seed).predict(measured.inputs))
    contest = Contest(table, expected, measured, options.gan, seed)

    def correction(*omitted: int) -> Name:
        return contest.winner(*omitted) if options.correction == "best" else options.correction

    def stack(*omitted: int, trees: int = options.trees) -> Stack:
        corrected = contest.corrected(correction(*omitted), table, *omitted)
        return Stack(corrected, options.model_copy(update={"trees": trees}), seed)

    def by_row(of_measurements: Numbers) -> Floats:
        return np.concatenate([np.full(len(table), np.nan), of_measurements], dtype=np.float32)

    left_out, by_trend = np.empty((2, *measured.temperatures.shape))
    for group in track(contest.groups, "Leaving out each measurement"):
        rows = contest.group == group
        left_out[rows] = stack(group).predict(measured.inputs[rows])
        by_trend[rows] = stack(group, trees=0).predict(measured.inputs[rows])
    corrected = {name: contest.left_out(name) for name in NAMES}
    errors = {name: float(np.abs(said - measured.temperatures).mean()) for name, said in corrected.items()}
    listed = ", ".join(f"{name} {error:.3f}" for name, error in errors.items())
    note(f"MAE of each correction on left-out measurements: {listed}. Kept: {correction()}.")
    baselines = {"simulation alone": corrected.pop("none")}
    baselines |= {f"{name} correction": said for name, said in corrected.items()}

    final, readings = stack(), concat([*task.signals.values()])
    estimates = where(any_of(isnan(readings)), np.nan, final.signal(readings))
    shares, goals = _importance(final, table.inputs), list(enumerate(task.goals))
    rivals = {FORESTS: (left_out, final.size)} if options.trees else {}
    rivals[TREND] = by_trend, stack(trees=0).size
    missed = {name: np.abs(said - measured.temperatures).mean(axis=0) for name, (said, _) in rivals.items()}
    if options.trees and missed[TREND].mean() <= TIE * missed[FORESTS].mean():
        note(
            f"The trend alone errs by {missed[TREND].mean():.3f}, against {missed[FORESTS].mean():.3f}, "
            f"and saves about {(final.size - rivals[TREND][1]) / 1024:.0f} KiB. "
            "For that model, set `trees = 0` in [stacked-forest]."
        )
    return Fit(
        {goal: estimates[at] for at, goal in goals},
        held_out={goal: by_row(left_out[:, at]) for at, goal in goals},
        baselines={
            goal: {name: by_row(said[:, at]) for name, said in baselines.items()} for at, goal in goals
        },
        details={
            "chosen": {goal.name: next(iter(rivals)) for goal in task.goals},
            "candidates": {g.name: {name: float(missed[name][at]) for name in rivals} for at, g in goals},
            "sizes": {
                g.name: {name: own[1] // len(goals) for name, own in rivals.items()} for g in task.goals
            },
            "correction": correction(),
            "left_out_mae": errors,
            "measurements": len(measured),
            "simulated_rows": len(table),
            "ambient": task.ambient,
            "simulated_range": _ranges(names, table.inputs),
            "measured_range": _ranges(names, measured.inputs),
            "importance": {g.name: dict(zip(names, shares[:, at].tolist(), strict=True)) for at, g in goals},
        },
    )


def _importance(stack: Stack, inputs: Numbers) -> Numbers:
    """`[inputs, components]`: each input's share of how far the estimates move when one is shuffled."""
    rows = np.random.default_rng(0).permutation(inputs)[:SURVEYED_ROWS]
    shuffled = [np.where(one, np.roll(rows, 1, axis=0), rows) for one in np.eye(rows.shape[1], dtype=bool)]
    before, *after = np.split(stack.predict(np.vstack([rows, *shuffled])), 1 + len(shuffled))
    moved = np.abs(np.array(after) - before).mean(axis=1)
    return np.asarray(moved / np.maximum(moved.sum(axis=0), 1e-12))


def _ranges(names: Sequence[str], rows: Numbers) -> dict[str, list[float]]:
    return {
        name: [float(column.min()), float(column.max())] for name, column in zip(names, rows.T, strict=True)
    }
