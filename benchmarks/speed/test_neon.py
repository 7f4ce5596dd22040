"""Instructions per step on an emulated Cortex-A53, with NEON and without. Counts, not times."""

from dataclasses import replace

import pytest

from benchmarks.speed.bare import MODELS
from edgethermo_export.build.targets import load_target
from edgethermo_export.exporting import export
from edgethermo_export.program.model import GoldenTrace
from edgethermo_export.verify.benchmarking import bench

NEON = load_target("aarch64")
SCALAR = NEON.model_copy(update={"lanes": 1, "flags": (*NEON.flags, "-fno-vectorize", "-fno-slp-vectorize")})
FLOORS = dict(zip(MODELS, [3, 3, 3, 1.4, 1], strict=True))


@pytest.mark.parametrize("name", MODELS)
def test_neon(benchmark, bare, name, tmp_path):
    model = bare(name)
    short = replace(model, golden=GoldenTrace(model.golden.inputs[:64], model.golden.outputs[:64]))

    def count(target):
        return bench(
            export(short, tmp_path / "model.etb", target=target).path
        ).figures.cost.instructions_per_step

    benchmark.extra_info |= {"neon": benchmark.pedantic(count, [NEON]), "scalar": count(SCALAR)}
    assert benchmark.extra_info["scalar"] >= FLOORS[name] * benchmark.extra_info["neon"]
