"""The whole step beside its peers, with warm caches and with cold ones."""

import re

import numpy as np
import pytest

from benchmarks.models import folder_of, inputs_of
from benchmarks.speed import engines
from benchmarks.speed.bare import MODELS
from benchmarks.speed.monitors import DATA_LIMIT, DATA_MODELS, RELEASE, as_constants, released
from benchmarks.speed.race import BATCH, FLOAT32, NET_PEERS, OURS, Race, checked
from edgethermo_export.backends import native
from edgethermo_export.build.targets import host_for_integers, load_target
from edgethermo_export.passes.rounding import rounded
from edgethermo_export.program.model import Model
from edgethermo_export.program.reference import Reference

HOST = load_target()
# The least speed-up over the fastest peer, with AVX2 and with AVX-512.
FLOORS = dict(zip(MODELS, [(3.3, 4.4), (3, 3.5), (9.5, 12), (5, 4.5), (9, 9)], strict=True))
SHIPPED = {
    "auto": (2.7, 3),
    "xgboost": (1.3, 1.8),
    "cnn-lstm": (4, 4),
    "lstm": (2.4, 2.4),
    "graph-lstm": (9.5, 9.5),
    "arima-lstm-xgboost": (2.7, 2.7),
    "stacked-forest": (8, 8),
}
# A net that runs at this share of the core's limit has met its floor, however quick the peers are.
ENOUGH_OF_LIMIT = 0.85
# The least speed-ups of --int8.
OVER_FLOAT32, OVER_PEER = 1.4, 2
OVER_RELEASE, PLACES = 1.5, 4
# tl2cgen needs up to a quarter of an hour for these, and is the slower peer on trees that deep.
TOO_LARGE = ("5 x 100 trees, depth 10", "stacked-forest")


def measure(benchmark, name, program, inputs):
    """Returns the speed-up over the fastest peer, as a share of its floor."""
    race = Race.prepare(program, np.array(inputs), HOST, without=["tl2cgen"] * (name in TOO_LARGE))
    warm, floor = race.warm(), (FLOORS | SHIPPED)[name][HOST.lanes == 16]
    benchmark.extra_info |= {"warm": warm, "cold": race.cold(), "floor": floor}
    benchmark(race.ours.run, BATCH)
    return warm["fastest peer"] / warm[OURS] / floor


@pytest.mark.parametrize("name", MODELS)
def test_bare(benchmark, bare, name):
    model = bare(name)
    of_floor = measure(benchmark, name, model.program, model.golden.inputs)
    code = native.generate(model.program, native.Options.for_target(HOST))
    products = re.findall(r"rows = (\d+),\s+.depth = (\d+),\s+.width = (\d+)", code.files["model.c"])
    benchmark.extra_info |= {
        "flops": 2 * int(np.prod(np.array(products, int).reshape(-1, 3), axis=1).sum()),
        "peak_gflops": max(engines.loop().peak_gflops() for _ in range(200)),
    }
    figures = benchmark.extra_info
    of_limit = figures["flops"] / figures["warm"][OURS] / figures["peak_gflops"] / 1000
    assert of_floor >= 1 or of_limit >= ENOUGH_OF_LIMIT


@pytest.mark.parametrize("name", list(MODELS)[:3])
def test_integers(benchmark, bare, name):
    small, cost, obstacles = rounded(bare(name), "int8", integers=True)
    assert not obstacles
    race = Race.in_integers(bare(name), small, host_for_integers())
    warm = race.warm()
    peer = min(warm[each] for each in NET_PEERS)
    benchmark.extra_info |= {"ours": warm[OURS], "float32": warm[FLOAT32], "peer": peer, "cost": cost}
    benchmark(race.ours.run, BATCH)
    assert warm[FLOAT32] / warm[OURS] >= OVER_FLOAT32
    assert peer / warm[OURS] >= OVER_PEER


@pytest.mark.parametrize("family", SHIPPED)
def test_shipped(benchmark, family):
    assert measure(benchmark, family, Model.load(folder_of(family)).program, inputs_of(family)[-2000:]) >= 1


def checked_step(program, inputs):
    return checked(engines.ours(program, inputs, HOST), Reference(program).replay(inputs))


@pytest.mark.parametrize("family", ["auto"])
def test_over_release(benchmark, family, request):
    """Each release trains its own default model on the same history."""
    earlier, code, state_bytes = released(request.config.getoption("released"))
    inputs = np.array(inputs_of(family)[-2000:])
    expected = Reference(earlier.program).replay(inputs)
    rival = checked(engines.compiled(code, state_bytes, inputs, expected.shape[1]), expected)
    race = Race(checked_step(Model.load(folder_of(family)).program, inputs), [{RELEASE: rival}])
    warm = race.warm(60)
    benchmark.extra_info |= {"ours": warm[OURS], "release": warm[RELEASE], "floor": OVER_RELEASE}
    benchmark(race.ours.run, BATCH)
    assert warm[RELEASE] / warm[OURS] >= OVER_RELEASE


@pytest.mark.parametrize("name", DATA_MODELS)
def test_data_on_host(benchmark, name):
    """Where a state happens to lie moves a time by more than the limit, so each form has several."""
    model = DATA_MODELS[name]()
    inputs, forms = (
        np.array(model.golden.inputs),
        {"data": model.program, "constants": as_constants(model.program)},
    )
    steps = {
        (form, n): checked(engines.ours(program, inputs, HOST), model.golden.outputs)
        for form, program in forms.items()
        for n in range(PLACES)
    }
    warm = Race(steps["data", 0], [steps]).warm(30)
    benchmark.extra_info |= {form: min(warm[form, n] for n in range(PLACES)) for form in forms}
    benchmark(steps["data", 0].run, BATCH)
    assert benchmark.extra_info["data"] <= DATA_LIMIT * benchmark.extra_info["constants"]
