"""Forecasts in a sustained overload of simulated transformers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.extremes.plants import PLANTS, Plant
from benchmarks.figures import Figure, outputs_of, trained_on

DAYS = 90
SHORT, FEW_TREES = {"steps": 400}, {"trees": 60, "learning_rate": 0.15}
FAMILIES = {"linear": {}, "xgboost": {}, "thermal": {}, "arima": {}, "cnn-lstm": SHORT, "graph-lstm": SHORT}


def plants(_: Path) -> Iterator[Figure]:
    for name, plant in PLANTS.items():
        yield overload(f"simulated: {name}", plant, seed=1)


def families(_: Path) -> Iterator[Figure]:
    name, plant = list(PLANTS.items())[2]
    for family, table in FAMILIES.items():
        yield overload(f"simulated: {name}, `{family}`", plant, seed=2, model=family, config={family: table})


def flat_models(_: Path) -> Iterator[Figure]:
    """Trees stay flat beyond their range, so what follows an overload here is the monitor."""
    options = {"load": "load", "ambient": "ambient", "virtual": True, "horizon": "3h", "model": "xgboost"}
    for name, plant in PLANTS.items():
        history, hour = plant.history(DAYS, 3), 3600 // plant.period_s
        highest = history.load[: int(0.7 * len(history))].max()
        trained = trained_on(history, predict="oil", config={"xgboost": FEW_TREES}, **options)
        trials = []
        for times in (1.2, 1.4, 1.6):
            own = outputs_of(trained, plant.overloaded(history, len(history) - 72 * hour, times * highest))
            trials.append(own.assign(later=own.oil.shift(-3 * hour))[-15 * hour : -3 * hour])
        rows = pd.concat(trials)
        now = rows.oil.between(rows.oil_estimate_low, rows.oil_estimate_high).mean()
        later = rows.later.between(rows["oil+3h_low"], rows["oil+3h_high"]).mean()
        result = f"{abs(rows.oil_estimate - rows.oil).max():.1f} K; {now:.0%}; {later:.0%}"
        measure = "overload: the estimate's worst error; what it covers; what `+3h` covers"
        yield Figure(f"simulated: {name}, `xgboost`", measure, result)


def overload(name: str, plant: Plant, seed: int, **options: Any) -> Figure:
    """Nine overloads, of 1.2 to 1.6 times the highest load, each with a limit reached after four hours."""
    history, hour = plant.history(DAYS, seed), 3600 // plant.period_s
    highest = history.load[: int(0.7 * len(history))].max()
    trained = trained_on(history, predict="oil", load="load", ambient="ambient", horizon="3h", **options)
    errors, covered, leads = [], [], []
    for times in (1.2, 1.4, 1.6):
        for days_before_end in (3.1, 5.4, 7.8):
            rows = plant.overloaded(history, len(history) - int(days_before_end * 24 * hour), times * highest)
            outputs, truth = outputs_of(trained, rows)[-15 * hour :], rows.oil[-15 * hour :].to_numpy()
            said, high = (
                outputs[column].to_numpy()[hour - 1 : -3 * hour] for column in ("oil+3h", "oil+3h_high")
            )
            errors += list(said - truth[4 * hour - 1 :])
            covered += list(high >= truth[4 * hour - 1 :])
            limit = truth[4 * hour - 1] - 0.01
            leads.append(((truth > limit).argmax() - (outputs["oil+3h"] > limit).argmax()) / hour)
    result = (
        f"{-min(errors):.1f} K low to {max(errors):.1f} K high; {np.mean(covered):.0%}; {min(leads):.1f} h"
    )
    met = max(map(abs, errors)) <= 3 and np.mean(covered) >= 0.9 and min(leads) >= 1.5
    return Figure(
        name, "overload: `+3h`; under its bound; least warning", result, "3 K either way; 90%; 1.5 h", met
    )
