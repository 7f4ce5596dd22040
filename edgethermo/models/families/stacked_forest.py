"""A simulated table, corrected by a few measurements, and learnt by random forests under a linear SVM."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from edgethermo.config import section
from edgethermo.data import Data, ReadOptions
from edgethermo.models.transfer.corrections import NAMES, Contest, Name
from edgethermo.models.transfer.gan import GanOptions
from edgethermo.models.transfer.points import Numbers, Range
from edgethermo.models.transfer.stack import Stack, StackOptions
from edgethermo.models.transfer.tables import Tables, read_tables
from edgethermo.progress import note, track
from edgethermo.report import Assessment, Outcome, assess_points
from edgethermo_export.assembly import build
from edgethermo_export.program import Program
from edgethermo_export.program.model import GoldenTrace, Model
from edgethermo_export.signals import any_of, channel, concat, number, setting, where
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import STATUSES, Output

FAMILY = "stacked-forest"
IMPLAUSIBLE = 20
"""A reading this many half-ranges from the middle of the simulated range is a broken sensor's."""
GOLDEN_ROWS = 200


class Options(StackOptions, frozen=True):
    """The `[stacked-forest]` table."""

    correction: Literal["best", Name] = "best"
    gan: GanOptions = GanOptions()
    simulated: ReadOptions = ReadOptions()


OPTIONS = Options


@dataclass(frozen=True)
class PointsRequest:
    data: Data
    simulated: "Data | None"
    predict: Sequence[str]
    inputs: Sequence[str] = ()
    ambient: str | None = None
    limit: float | None = None
    seed: int = 0
    config: Mapping[str, Any] = field(default_factory=dict)
    options: ReadOptions = field(default_factory=ReadOptions)


class TrainedPoints(NamedTuple):
    model: Model
    assessment: Assessment


def train_points(request: PointsRequest) -> TrainedPoints:
    """Fits on every measurement. Each is scored by the whole method run again without it."""
    options, seed = section(request.config, FAMILY, Options), request.seed
    if request.simulated is None:
        raise BadInput(
            f"{FAMILY} needs --simulated TABLE: a simulation's results, with the same columns as the "
            "measurements. `edgethermo simulate relay` writes an example of each."
        )
    tables = read_tables(
        (request.data, request.options),
        (request.simulated, options.simulated),
        request.predict,
        request.inputs,
        request.ambient,
    )
    table, measured = tables.simulated, tables.measured
    names = ", ".join(c.name for c in tables.inputs)
    note(f"Read {len(measured):,} measurements and {len(table):,} simulated rows. The inputs are {names}.")
    expected = measured.reading(Stack(table, options, seed).predict(measured.inputs))
    contest = Contest(table, expected, measured, options.gan, seed)

    def correction(*omitted: int) -> Name:
        return contest.winner(*omitted) if options.correction == "best" else options.correction

    def stack(*omitted: int) -> Stack:
        return Stack(contest.corrected(correction(*omitted), table, *omitted), options, seed)

    left_out = np.empty_like(measured.temperatures)
    for group in track(contest.groups, "Leaving out each measurement"):
        rows = contest.group == group
        left_out[rows] = stack(group).predict(measured.inputs[rows])

    final = stack()
    program = _program(tables, final, request.limit)
    provenance = {"family": FAMILY, "correction": correction(), "seed": seed, "trained_at": int(time.time())}
    model = Model(program, _golden_trace(program, tables, request.limit, seed), provenance)
    return TrainedPoints(model, _assess(tables, contest, correction(), final, left_out))


def _program(tables: Tables, stack: Stack, limit: float | None) -> Program:
    box = Range.of(tables.simulated.inputs)
    readings = concat([channel(c.name) for c in tables.inputs])
    distance = abs(readings - box.centre)
    # NaN fails every comparison, so a missing reading is not plausible either.
    broken = any_of(~(distance <= np.where(box.radius > 0, IMPLAUSIBLE * box.radius, 1e30)))
    outside = any_of(distance > box.reach)
    estimates = where(broken, math.nan, stack.signal(readings))
    outputs = [
        (Output(f"{c.name}_estimate", unit=c.unit), estimates[i]) for i, c in enumerate(tables.components)
    ]
    if limit is not None:
        level = setting("limit", limit, "The temperature above which any estimate raises alarm_limit")
        outputs.append((Output("alarm_limit", "alarm"), number(any_of(estimates > level))))
    status = where(broken, STATUSES.index("invalid"), where(outside, STATUSES.index("extrapolating"), 0))
    return build(tables.inputs, [*outputs, (Output("status", "status"), status)])


def _golden_trace(program: Program, tables: Tables, limit: float | None, seed: int) -> GoldenTrace:
    """Measured and simulated points, some beyond the simulated range, and a missing reading in each input."""
    random, box = np.random.default_rng(seed), Range.of(tables.simulated.inputs)
    count = len(tables.inputs)
    rows = np.vstack(
        [
            tables.measured.inputs[:GOLDEN_ROWS],
            random.permutation(tables.simulated.inputs)[:GOLDEN_ROWS],
            box.centre + box.radius * random.uniform(-1.2, 1.2, (GOLDEN_ROWS, count)),
            np.where(np.eye(count), np.nan, box.centre),
            np.full(count, np.nan),
        ]
    )
    trace = GoldenTrace.record(program, np.column_stack([np.zeros(len(rows)), rows]))
    if limit is None:
        return trace
    # Rounding could tip the alarm either way on an estimate at the limit.
    clear = ~(np.abs(trace.outputs[:, : len(tables.components)] - limit) < 0.01).any(axis=1)
    return GoldenTrace(trace.inputs[clear], trace.outputs[clear])


def _assess(tables: Tables, contest: Contest, kept: Name, stack: Stack, left_out: Numbers) -> Assessment:
    truth = tables.measured.temperatures
    corrected = {name: contest.left_out(name) for name in NAMES}
    errors = {name: float(np.abs(values - truth).mean()) for name, values in corrected.items()}
    listed = ", ".join(f"{name} {error:.3f}" for name, error in errors.items())
    note(f"MAE of each correction on left-out measurements: {listed}. Kept: {kept}.")
    baselines = {"simulation alone": corrected.pop("none")}
    baselines |= {f"{name} correction": values for name, values in corrected.items()}
    outcomes = [
        Outcome(
            f"{c.name}_estimate",
            truth[:, i],
            left_out[:, i],
            {n: v[:, i] for n, v in baselines.items()},
            c.unit,
        )
        for i, c in enumerate(tables.components)
    ]
    names, ambient = [c.name for c in tables.inputs], tables.measured.ambient
    shares = _importance(stack, tables.simulated.inputs)
    details = {
        "correction": kept,
        "left_out_mae": errors,
        "measurements": len(truth),
        "simulated_rows": len(tables.simulated),
        "ambient": None if ambient is None else names[ambient],
        "simulated_range": _ranges(names, tables.simulated.inputs),
        "measured_range": _ranges(names, tables.measured.inputs),
        "importance": {
            o.name: dict(zip(names, own.tolist(), strict=True))
            for o, own in zip(outcomes, shares.T, strict=True)
        },
    }
    return assess_points(
        outcomes, tables.history(), family=FAMILY, part="left-out measurements", details=details
    )


def _importance(stack: Stack, inputs: Numbers) -> Numbers:
    """`[inputs, components]`: each input's share of how far the estimates move when one is shuffled."""
    rows = np.random.default_rng(0).permutation(inputs)[:GOLDEN_ROWS]
    shuffled = [np.where(one, np.roll(rows, 1, axis=0), rows) for one in np.eye(rows.shape[1], dtype=bool)]
    before, *after = np.split(stack.predict(np.vstack([rows, *shuffled])), 1 + len(shuffled))
    moved = np.abs(np.array(after) - before).mean(axis=1)
    return np.asarray(moved / np.maximum(moved.sum(axis=0), 1e-12))


def _ranges(names: Sequence[str], rows: Numbers) -> dict[str, list[float]]:
    return {
        name: [float(column.min()), float(column.max())] for name, column in zip(names, rows.T, strict=True)
    }
