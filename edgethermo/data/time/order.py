"""The order of a table's rows: which are one run, and each signal's from oldest to newest."""

import shlex
from dataclasses import replace

import numpy as np

from edgethermo.data import limits
from edgethermo.data.table import Column, Integers, Mask, Table
from edgethermo.data.time.stamps import DAY, HOUR
from edgethermo.data.time.timeline import Timeline
from edgethermo_runtime.errors import BadInput


class StartsOver(BadInput):
    """Time starts again within a table."""

    run_column: str | None = None
    """The column that changes just there."""


def rows_of_runs(table: Table, column: Column | None) -> tuple[Table, dict[str | None, Integers]]:
    """The table without its run column, and the rows of each run in order of first appearance."""
    if column is None:
        return table, {None: np.arange(len(table))}
    table = replace(table, columns=[other for other in table.columns if other is not column])
    codes, texts = column.codes()
    if len(texts) > limits.RUNS or len(texts) > max(2, len(table) / 2):
        raise BadInput(
            f"{table.origin}: {column.name!r} has {len(texts):,} values in {len(table):,} rows. A run needs "
            f"several rows, and there may be {limits.RUNS:,} runs. Check --run-column."
        )
    if "" in texts:
        unnamed = codes == texts.index("")
        if unnamed.mean() > 0.5:
            raise table.fault(int(unnamed.argmax()), f"{column.name!r} is empty. Name the run on every row.")
        table.log.warn(f"no {column.name!r} on {table.places(unnamed)}: left out.")
        table, codes = table.filter(~unnamed), codes[~unnamed]
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return table, {texts[codes[rows[0]]]: rows for rows in members if len(rows)}


def apart(timeline: Timeline, runs: dict[str | None, Integers]) -> Integers:
    """Times that two rows share only if they are of one run."""
    times = timeline.stamps.wall
    if len(runs) > 1:
        span, times = np.ptp(times[timeline.stamps.valid], keepdims=True) + 1, times.copy()
        for number, rows in enumerate(runs.values()):
            times[rows] += number * span
    return times


def in_order(
    table: Table, timeline: Timeline | None, rows: Integers, zone: str | None, wall_clock: bool
) -> tuple[Integers, Integers]:
    """One signal's times, oldest first, and the row of each."""
    if timeline is None:
        return np.arange(len(rows)), rows
    times = timeline.times(table, rows, zone, wall_clock)
    if (times[1:] >= times[:-1]).all():
        return times, rows
    steps = np.diff(times)
    if (steps > 0).sum() < (steps < 0).sum():
        table.log.facts["order"] = "newest first"
        times, rows, steps = times[::-1], rows[::-1], -steps[::-1]
    # Rows out of order and a repeated hour fall back by a little, and a new run to about where it began.
    restarts = -steps > (times[:-1] - times.min()) / 2
    if not timeline.is_elapsed:
        restarts &= (times[1:] == times[0]) & (-steps > HOUR if times[0] % DAY else True)
        restarts &= _differ(table, rows[0], rows[1:], restarts)
    if 0 < restarts.sum() < len(steps) / 5 and (steps < 0).sum() < len(steps) / 5:
        raise _starts_over(table, rows, restarts)
    order = np.argsort(times, kind="stable")
    return times[order], rows[order]


def _differ(table: Table, first: int, rows: Integers, asked: Mask) -> bool:
    """Whether any of the rows asked about differs from the first: an export may hold everything twice."""
    others = rows[asked][:10].tolist()
    return any(column.cells[row] != column.cells[int(first)] for column in table.columns for row in others)


def _starts_over(table: Table, rows: Integers, restarts: Mask) -> StartsOver:
    def tells_runs(column: Column) -> bool:
        changes = np.diff(column.codes()[0][rows]) != 0
        return bool(changes[restarts].all() and changes.sum() <= 2 * restarts.sum())

    name = next((c.name for c in table.columns if len(set(c.sample)) < 100 and tells_runs(c)), None)
    advice = (
        f"If each {name!r} is a run, add --run-column {shlex.quote(name)}."
        if name
        else ("Name the --run-column that tells the runs apart, or put each run in its own file.")
    )
    error = StartsOver(str(table.fault(rows[restarts.argmax() + 1], f"the time starts again. {advice}")))
    error.run_column = name
    return error
