"""The whole step beside its peers, with warm caches and with cold ones."""

import re

import numpy as np
import pytest

from benchmarks.models import folder_of, inputs_of
from benchmarks.speed import engines
from benchmarks.speed.bare import MODELS
from benchmarks.speed.race import BATCH, OURS, Race
from edgethermo_export.backends import native
from edgethermo_export.build.targets import load_target
from edgethermo_export.program.model import Model

HOST = load_target()
# The least speed-up over the fastest peer, with AVX2 and with AVX-512.
FLOORS = dict(zip(MODELS, [(2.2, 3.5), (2.1, 3.5), (2.5, 4), (3, 4), (8, 10)], strict=True))
SHIPPED = ["cnn-lstm", "lstm", "graph-lstm", "xgboost", "arima-lstm-xgboost", "stacked-forest", "auto"]


def measure(benchmark, program, inputs, without=()):
    """Returns the speed-up over the fastest peer."""
    race = Race.prepare(program, np.array(inputs), HOST, without)
    warm = race.warm()
    benchmark.extra_info |= {"warm": warm, "cold": race.cold()}
    benchmark(race.ours.run, BATCH)
    return warm["fastest peer"] / warm[OURS]


@pytest.mark.parametrize("name", MODELS)
def test_bare(benchmark, bare, name):
    model = bare(name)
    speed_up = measure(benchmark, model.program, model.golden.inputs)
    code = native.generate(model.program, native.Options(lanes=HOST.lanes, registers=HOST.registers))
    products = re.findall(r"rows = (\d+),\s+.depth = (\d+),\s+.width = (\d+)", code.files["model.c"])
    benchmark.extra_info |= {
        "flops": 2 * int(np.prod(np.array(products, int).reshape(-1, 3), axis=1).sum()),
        "peak_gflops": max(engines.loop().peak_gflops() for _ in range(200)),
    }
    assert speed_up >= FLOORS[name][HOST.lanes == 16]


@pytest.mark.parametrize("family", SHIPPED)
def test_shipped(benchmark, family):
    # tl2cgen needs a quarter of an hour for the stacked forest, and is the slower peer on trees that deep.
    without = ["tl2cgen"] if family == "stacked-forest" else []
    speed_up = measure(benchmark, Model.load(folder_of(family)).program, inputs_of(family)[-2000:], without)
    if family == "arima-lstm-xgboost":
        assert speed_up >= 2
