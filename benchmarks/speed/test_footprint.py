"""Build time, flash, start-up and memory of the reference models on this machine."""

import statistics
import sys
import time

import pytest

from benchmarks.every_target import REFERENCE_MODELS, build_seconds
from benchmarks.models import folder_of
from benchmarks.speed.startup import added_us, golden_lines, install_alone, one_start
from edgethermo_export.build.artefacts import compile_to_fit
from edgethermo_export.build.targets import load_target
from edgethermo_export.program.model import Model
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.manifest import STATIC_PROGRAM

LIMITS = {"compile_s": 3, "export_s": 10, "static_ms": 2, "static_mib": 3}
LIMITS |= {"python_ms": 150, "python_mib": 25, "added_us": 20}


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    return install_alone(sys.executable, tmp_path_factory.mktemp("runtime"))


@pytest.mark.parametrize("family", REFERENCE_MODELS)
def test_footprint(benchmark, family, runtime, tmp_path):
    program, start = Model.load(folder_of(family)).program, time.perf_counter()
    used = benchmark.pedantic(compile_to_fit, [program, load_target()], rounds=2).footprint
    figures = benchmark.extra_info
    figures |= {"compile_s": (time.perf_counter() - start) / 2, "flash": used.flash, "ram": used.ram}
    figures["export_s"] = build_seconds(folder_of(family), "host", tmp_path)
    bundle, static = Bundle(tmp_path / "second.etb"), tmp_path / "static"
    static.write_bytes(bundle.read(STATIC_PROGRAM))
    static.chmod(0o755)
    lines = golden_lines(bundle)
    for name, command in {
        "static": [static],
        "python": [runtime / "edgethermo-device", "run", bundle.path],
    }.items():
        times, peaks = zip(*(one_start(command, bundle, lines) for _ in range(15)), strict=True)
        figures |= {f"{name}_ms": statistics.median(times), f"{name}_mib": max(peaks)}
    figures["added_us"] = added_us(runtime, bundle, lines)
    assert not {name: figures[name] for name, limit in LIMITS.items() if figures[name] > limit}
