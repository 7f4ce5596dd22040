from functools import cache

import pytest

from benchmarks.models import KEPT, ett
from benchmarks.speed.bare import MODELS
from edgethermo.data import read_history
from edgethermo_export.program.model import GoldenTrace, Model

ROWS = 2000


@pytest.fixture(scope="session")
def bare():
    """One of the five bare models by name. Its golden trace is ETTh1's last rows, which it never saw."""

    @cache
    def load(name):
        folder = KEPT / "bare" / MODELS[name].__name__
        if not folder.is_dir():
            history = read_history(ett())
            program = MODELS[name](history)
            golden = GoldenTrace.record(program, history.inputs(history.channels)[-ROWS:])
            Model(program, golden, {"family": "imported", "trained_at": 0}).save(folder)
        return Model.load(folder)

    return load
