"""How near one output came to the truth, beside what simpler answers would have done on the same rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Outcome:
    """One output and the truth that it aimed at, row by row, with NaN where either is unknown."""

    name: str
    truth: Values
    predicted: Values
    baselines: Mapping[str, Values] = field(default_factory=dict)
    """Simpler answers by name. The best is the one to beat, or at operating points the first."""
    unit: str | None = None
    interval: tuple[Values, Values] | None = None
    times: NDArray[np.float64] | None = None
    """When each truth was measured, in seconds after 1970. None for operating points."""
    column: str | None = None
    of_runs: bool = False
    """Whether the times count through independent runs, end to end."""


def score(outcome: Outcome) -> dict[str, Any]:
    """The output's entry in metrics.json. What cannot be computed is None."""
    answerable = np.isfinite([outcome.truth, *outcome.baselines.values()]).all(axis=0)
    rows = answerable & np.isfinite(outcome.predicted)
    truth = outcome.truth[rows].astype(float)
    hottest = truth >= (np.quantile(truth, 0.9) if len(truth) else 0)
    scores = {
        "unit": outcome.unit,
        "rows": len(truth),
        "answered": _mean(rows[answerable]),
        **_errors(outcome.predicted[rows], truth, hottest),
        "coverage": None,
        "hottest_coverage": None,
        "interval_width": None,
    }
    if outcome.interval:
        low, high = (end[rows] for end in outcome.interval)
        covered = (low <= truth) & (truth <= high)
        scores["coverage"], scores["hottest_coverage"] = _mean(covered), _mean(covered[hottest])
        scores["interval_width"] = _mean(high - low)
    baselines = {name: _errors(values[rows], truth, hottest) for name, values in outcome.baselines.items()}
    baseline = next(iter(baselines), None)
    if outcome.times is not None and baselines and len(truth):
        baseline = min(baselines, key=lambda name: baselines[name]["mae"])
    beats = scores["mae"] < baselines[baseline]["mae"] if baseline and len(truth) else None
    return {**scores, "baselines": baselines, "baseline": baseline, "beats_baseline": beats}


def _errors(predicted: Values, truth: Values, hottest: NDArray[np.bool_]) -> dict[str, Any]:
    if not len(truth):
        return dict.fromkeys(("mae", "rmse", "bias", "r2", "mape", "hottest_mae"))
    error = predicted - truth
    squared = float(np.mean(error**2))
    return {
        "mae": _mean(np.abs(error)),
        "rmse": squared**0.5,
        "bias": _mean(error),
        "r2": 1 - squared / float(truth.var()) if np.ptp(truth) else None,
        # A share of a reading means nothing on a scale that the readings cross or touch the zero of.
        "mape": _mean(100 * np.abs(error / truth)) if truth.min() > 0 or truth.max() < 0 else None,
        "hottest_mae": _mean(np.abs(error[hottest])),
    }


def _mean(values: NDArray[Any]) -> float | None:
    return float(np.mean(values, dtype=float)) if len(values) else None
