"""A gas turbine: CNN-LSTM against its two halves, as a forecast and as a virtual sensor."""

from pathlib import Path

import pandas as pd

from benchmarks.accuracy import papers
from benchmarks.accuracy.study import SHORT, STEPS, Study, table

PUBLISHED = {"cnn": "R² 0.81, MAE 0.22", "lstm": "R² 0.92, MAE 0.15", "cnn-lstm": "R² 0.95, MAE 0.12"}


def section(data: Path, folder: Path) -> str:
    years = pd.concat(map(pd.read_csv, sorted((data / "gas_turbine").glob("*.csv"))), ignore_index=True)
    study = Study(folder / "turbine", years, predict="TAT", horizon="1h", virtual=True, period="1h")
    rows, paper = {"Persistence; the training mean for the estimate": study.persistence()}, {}
    rows["`cnn-lstm`"] = study.shipped("cnn-lstm", "cnn-lstm")
    rows |= {f"`{family}` *": study.shipped(f"{family} short", family, SHORT) for family in PUBLISHED}
    for family, figures in PUBLISHED.items():
        label = f"`{family}`, the paper's choices *"
        rows[label], paper[label] = study.shipped(f"{family} paper", family, papers.FAMILY | SHORT), figures
    return f"""## CNN-LSTM on a gas turbine

The turbine's outlet temperature `TAT` in 2014 and 2015, in K (Kaya and Tüfekci, UCI data set 551), one hour
ahead and as a virtual sensor that sees the ten other channels alone. The files have no time column, so their
rows are taken as consecutive hours. Rows marked * have {STEPS:,} optimiser steps, half the default
budget, which is hardest on the paper's choices.

{table(rows, ("mae", "r2"), paper)}

The paper's switchgear data is private, so its figures show only its order of merit. `TAT` is held near 550 °C
until the load changes, which the past says little about, while the other channels all but determine it. The
paper's choices are levels, min-max scaling and squared error, with no calendar, linear path or weight
averaging.
"""
