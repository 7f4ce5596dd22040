"""Small histories, tasks and nets."""

import numpy as np
import pandas as pd

from edgethermo.data import read_history
from edgethermo.task import Goal, Task
from edgethermo_export.assembly import tracing
from edgethermo_export.program.reference import Reference
from edgethermo_export.signals import channel
from edgethermo_runtime.interface import Channel

QUICK = {"steps": 120, "learning_rate": 0.01, "window": 12}
TINY = {
    "cnn": QUICK | {"filters": [8, 8]},
    "lstm": QUICK | {"units": [8, 4]},
    "cnn-lstm": QUICK | {"filters": [8, 8], "units": [8, 4]},
    "graph-lstm": QUICK | {"width": 4, "units": [8]},
    "arima": {"order": [1, 1, 2]},
    "arima-lstm-xgboost": {
        "arima": {"order": [1, 1, 2]},
        "lstm": QUICK | {"units": [8, 4]},
        "xgboost": {"trees": 20, "depth": 3},
    },
}


def hourly(**columns):
    frame = pd.DataFrame(columns)
    return frame.assign(time=pd.date_range("2024-01-01", periods=len(frame), freq="h"))


def task_of(frame, ticks=(1,), predict=("y",), config=None):
    """The first 70 % of the rows are for training, and the rest for validation."""
    history = read_history(frame)
    goals = tuple(Goal(f"{column}+{n}h", column, n) for column in predict for n in ticks)
    signals = {name: channel(name) for name in history.names if any(ticks) or name not in predict}
    return Task(goals, signals, history, history, len(history) * 7 // 10, config=config or {})


def rows_of(series):
    return np.column_stack([np.zeros(len(series)), series]).astype(np.float32)


def program_of(signal):
    return tracing([Channel("y")], signal)


def on_reference(signal, series):
    """A formula of the channel `y`, at each of its samples."""
    return Reference(program_of(signal)).replay(rows_of(series))
