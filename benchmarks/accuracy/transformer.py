"""ETTh1: the stack against its members and the naive methods, and the nets beside one another."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy import baselines, papers
from benchmarks.accuracy.study import Goals, Scores, Study, table
from edgethermo.models.families.arima_lstm_xgboost import EnsembleOptions, fit_members, stack
from edgethermo_export.program import Floats

STACK, NETS = "arima-lstm-xgboost", ("cnn", "lstm", "cnn-lstm", "graph-lstm")
PARTS = ("ARIMA + LSTM", "XGBoost", "Stack")
NAIVE = ("Persistence (the lagged value)", "Mean of 20, shifted by 5")
# The paper's MAE and RMSE for NAIVE and then PARTS.
ON_5000_ROWS = ("1.07, 1.32", "1.09, 1.29", "0.89, 1.06", "1.44, 1.79", "0.80, 1.00")
ON_500_ROWS = ("1.33, 1.69", "1.40, 1.72", "1.54, 1.91", "1.29, 1.57", "1.17, 1.38")


def section(data: Path, folder: Path, goals: Goals) -> str:
    whole = Study(folder / "stack", data / "ETTh1.csv", predict="OT", horizon=["1h", "6h"])
    rows = _comparison(whole)
    goals.check(STACK, "ETTh1", rows[f"`{STACK}`"], "1h", 1.02)
    goals.check(STACK, "ETTh1", rows[f"`{STACK}`"], "6h", 0.99)
    scarce = Study(folder / "scarce", pd.read_csv(data / "ETTh1.csv", nrows=500), predict="OT")

    nets = Study(folder / "nets", data / "ETTh1.csv", predict="OT", horizon=["1h", "6h", "24h"])
    side_by_side = {"Persistence": nets.persistence()}
    for family in NETS:
        side_by_side[f"`{family}`"] = scores = nets.shipped(family, family)
        goals.check(family, "ETTh1", scores, "6h", 0.85)

    return f"""## ARIMA-LSTM-XGBoost on transformer oil

The top-oil temperature `OT` of ETTh1, hourly, in K (Zhou et al., github.com/zhouhaoyi/ETDataset, CC BY-ND
4.0). This is the paper's own data set. The paper's column is its one-step MAE and RMSE on 5,000 rows.

{table(rows, ("mae", "rmse"), _paper(ON_5000_ROWS))}

The paper repeats its comparison on 500 rows. These are the first 500, whose test part is 75 rows, so small
differences mean nothing.

{table(_comparison(scarce), ("mae", "rmse"), _paper(ON_500_ROWS))}

This is no reproduction: the paper does not say which file or rows it used. It stacks levels, with trees on a
window of readings. The default stacks changes, gives the trees the features of the `xgboost` family, and
gives the LSTM the time of day.

## The nets on transformer oil

The same history, with the default configuration and one net for all three horizons.

{table(side_by_side)}
"""


def _comparison(study: Study) -> dict[str, Scores]:
    rows = dict(zip(NAIVE, (study.persistence(), study.score(baselines.moving_average(study))), strict=True))
    rows["`arima`"] = study.shipped("arima", "arima")
    as_published = study.once("paper", lambda: _members_and_stack(study, EnsembleOptions(**papers.STACK)))
    rows |= {
        f"{part}, the paper's choices": study.score(p) for part, p in zip(PARTS, as_published, strict=True)
    }
    by_default = study.once("members", lambda: _members_and_stack(study, EnsembleOptions()))
    rows |= {f"{part}, default": study.score(p) for part, p in zip(PARTS[:2], by_default[:2], strict=True)}
    return rows | {f"`{STACK}`": study.shipped(STACK, STACK)}


def _members_and_stack(study: Study, options: EnsembleOptions) -> Floats:
    (task,) = study.tasks()
    members = fit_members(task, options)
    return np.array([study.answers([fit]) for fit in (*members, stack(task, members, options))])


def _paper(figures: tuple[str, ...]) -> dict[str, str]:
    return dict(zip((*NAIVE, *(f"{part}, the paper's choices" for part in PARTS)), figures, strict=True))
