"""The columns that pass through a pipeline, each with the way back to the reading that it came from.

Trees branch on a scaled reading, which their library computes in float64. So that a device takes the same
branch, the scaling is undone on the thresholds, and the trees get the reading itself.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgethermo.models.imported.source import Doubles, ForeignModel, as_written
from edgethermo_export.program import Floats
from edgethermo_export.signals import Signal, any_of, concat, number, where

PROBES = 400

Scaling = Callable[[Any, Any], Any]
"""Of values and their columns, for a signal and for an array alike. It never falls as a value rises."""


@dataclass
class Findings:
    """What converting a model shows about how to check it. The keys count the model's inputs."""

    values: dict[int, list[Any]] = field(default_factory=lambda: defaultdict(list))
    """Thresholds and typical readings."""
    categories: dict[int, Any] = field(default_factory=dict)
    singles: set[int] = field(default_factory=set)
    """The inputs that were float32 in training, and so are in use."""
    ties: int = 0
    splits_on_rounded: bool = False
    holds_rows: bool = False
    refusals: list[Signal] = field(default_factory=list)
    """Each is true for a row that some step raises an error for, whatever later steps would make of it."""


class FeatureColumn(NamedTuple):
    origin: int | None = None
    """The model's input, for a column that is one or a scaling of one."""
    scale: Callable[[Doubles], Doubles] | None = None
    is_rounded: bool = False

    def scaled(self, values: Doubles) -> Doubles:
        return self.scale(values) if self.scale else values


@dataclass(frozen=True)
class FeatureTable:
    value: Signal
    unscaled: Signal
    columns: Sequence[FeatureColumn]
    findings: Findings
    is_sparse: bool = False
    """Whether they come as a sparse matrix."""

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, places: Any) -> "FeatureTable":
        chosen = np.arange(len(self))[places]
        return FeatureTable(
            self.value[chosen], self.unscaled[chosen], [self.columns[at] for at in chosen], self.findings
        )

    def scaled(self, scaling: Scaling) -> "FeatureTable":
        def then(at: int, column: FeatureColumn) -> FeatureColumn:
            return column._replace(scale=lambda values: scaling(column.scaled(values), at))

        columns = [then(*entry) for entry in enumerate(self.columns)]
        return replace(self, value=scaling(self.value, slice(None)), columns=columns)

    def derived(self, value: Signal, *, exact: bool = False) -> "FeatureTable":
        value = number(value).reshape(-1)
        return FeatureTable(value, value, [FeatureColumn(is_rounded=not exact)] * value.size, self.findings)

    def joined(self, parts: Sequence["FeatureTable"]) -> "FeatureTable":
        parts = [part for part in parts if len(part)]
        values, unscaled = concat([p.value for p in parts]), concat([p.unscaled for p in parts])
        return FeatureTable(
            values, unscaled, [column for part in parts for column in part.columns], self.findings
        )

    def suggest(self, rows: Any) -> None:
        """Notes `[rows, columns]` of typical values, for the check."""
        for column, values in zip(self.columns, np.transpose(rows), strict=True):
            if column.origin is not None:
                self.findings.values[column.origin].append(unscale(column, values[:PROBES]))


def last_reading(holds: Callable[[Doubles], NDArray[np.bool_]], count: int, single: bool = False) -> Floats:
    """For each of some conditions that hold up to a point, the largest float32 reading that meets it."""

    def reading(rank: NDArray[np.int64]) -> Floats:
        return np.copysign(np.abs(rank).astype(np.int32).view(np.float32), rank).astype(np.float32)

    infinity = int(np.float32("inf").view(np.int32))
    low, high = np.full(count, -infinity), np.full(count, infinity)
    with np.errstate(all="ignore"):
        for _ in range(32):
            middle = (low + high) // 2
            meets = holds(reading(middle).astype(np.float64))
            low, high = np.where(meets, middle, low), np.where(meets, high, middle)
        if not single:
            # A reading stands for its shortest decimal, which lies less than a step away.
            low = low - 1 + holds(as_written(reading(low))) + holds(as_written(reading(low + 1)))
    return reading(low.clip(-infinity, infinity))


def unscale(column: FeatureColumn, values: Doubles) -> Floats:
    return last_reading(lambda x: column.scaled(x) <= values, len(values))


def tabular(
    library: str,
    convert: Callable[[FeatureTable], Signal],
    predict: Callable[[Doubles], Any] | None,
    count: int,
    names: Sequence[str],
    seed: int,
) -> ForeignModel:
    """A model that reads one row of `count` features."""

    def formula(sample: Signal, findings: Findings | None = None) -> Signal:
        findings = findings or Findings()
        result = convert(FeatureTable(sample, sample, [FeatureColumn(at) for at in range(count)], findings))
        return where(any_of(concat(findings.refusals)), np.nan, result) if findings.refusals else result

    findings = Findings()
    outputs = formula(number(np.zeros(count)), findings).size
    singles = np.isin(np.arange(count), list(findings.singles))

    def answers(rows: Doubles) -> Doubles:
        """A library refuses a whole table for one row that it cannot take."""
        assert predict
        try:
            return np.reshape(predict(np.where(singles, rows.astype(np.float32), rows)), (len(rows), -1))
        except ValueError:
            if len(rows) == 1:
                return np.full((1, outputs), np.nan)
            return np.vstack([answers(half) for half in np.array_split(rows, 2)])

    samples = probes(findings, count, seed)
    gappy = samples[np.isnan(samples).any(axis=1)].astype(np.float64)
    takes_missing = predict is None or bool(np.isfinite(answers(gappy)).any())
    return ForeignModel(
        library,
        formula,
        predict and answers,
        samples,
        takes_missing=takes_missing,
        feature_names=names,
        ties=findings.ties,
        holds_rows=findings.holds_rows,
        splits_on_rounded=findings.splits_on_rounded,
    )


def probes(findings: Findings, count: int, seed: int) -> Floats:
    """Rows on the thresholds and one float32 either side, then with zero and NaN in each feature."""
    random = np.random.default_rng(seed)
    columns = []
    for at in range(count):
        own = np.concatenate([[], *findings.values[at]]).astype(np.float32)
        own = own[np.abs(own) < 1e30]
        values = random.choice(own if len(own) else random.uniform(0, 2, PROBES).astype(np.float32), PROBES)
        values = np.nextafter(values, values + random.choice(np.float32([-1e30, 0, 1e30]), PROBES))  # type: ignore[arg-type]
        columns.append(
            random.choice(findings.categories[at], PROBES) if at in findings.categories else values
        )
    rows = np.column_stack(columns)
    places = np.vstack([np.eye(count, dtype=bool), np.ones((1, count), bool)])
    odd = [np.where(places, value, random.choice(rows, len(places))) for value in (0, np.nan)]
    return np.vstack([rows, *odd], dtype=np.float32)
