"""Small histories with a known law, and the tasks that `train` would make of them."""

import numpy as np
import pandas as pd

from edgethermo.training.configuration import configure
from edgethermo.training.dataset import read_dataset
from edgethermo_export.signals import concat


def unit(rows=900, period="1h", noise=0.1, load=None, seed=0):
    """Top oil by the IEC equation: rated rise 50 K, R 6, x 0.8, and a time constant of three ticks."""
    random = np.random.default_rng(seed)
    phase = np.arange(rows) * 2 * np.pi / 24
    if load is None:
        load = 0.6 + 0.2 * np.sin(phase) + random.normal(0, 0.08, rows)
    ambient = 15 + 4 * np.sin(phase - 1) + random.normal(0, 0.5, rows)
    oil = ambient + 50 * ((1 + 6 * load**2) / 7) ** 0.8
    for row in range(1, rows):
        oil[row] += np.exp(-1 / 3) * (oil[row - 1] - oil[row])
    time = pd.date_range("2024-01-01", periods=rows, freq=period)
    return pd.DataFrame(
        {"time": time, "load": load, "ambient": ambient, "oil": oil + random.normal(0, noise, rows)}
    )


def task_of(frame, config=None, **given):
    """The only task for these options, and the whole history with its test part."""
    asked = configure(config, None, {"predict": "oil", **given})
    dataset = read_dataset(frame, asked)
    (task,) = dataset.tasks(0, asked.tables)
    return task, dataset.history


def answers(fit, history):
    """`[rows, goals]`, from compiled code."""
    return history.trace(concat(list(fit.predictions.values())))
