"""Every family on every back end that runs here, against the reference, with gaps cut into the rows."""

import numpy as np
import pytest

from benchmarks.models import FAMILIES, folder_of, inputs_of
from edgethermo_export.exporting import export
from edgethermo_export.program.model import Model
from edgethermo_export.program.reference import Reference
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.parity import compare
from edgethermo_runtime.runners import open_runner


def with_gaps(inputs):
    random = np.random.default_rng(0)
    samples = inputs[:, 1:]
    samples[random.random(samples.shape) < 0.002] = np.nan
    for start in random.integers(len(inputs), size=len(inputs) // 1000):
        samples[start : start + random.integers(1, 60)] = np.nan
    return inputs


def across_a_restart(bundle, inputs):
    before, after = open_runner(bundle), open_runner(bundle)
    assert before.backend == bundle.manifest.backend
    first = before.replay(inputs[: len(inputs) // 2])
    after.restore(before.save())
    return first + after.replay(inputs[len(inputs) // 2 :])


@pytest.mark.parametrize("family", FAMILIES)
def test_parity(benchmark, family, tmp_path):
    model, inputs = Model.load(folder_of(family)), with_gaps(inputs_of(family))
    expected = benchmark.pedantic(Reference(model.program).replay, [inputs]).ravel().tolist()
    benchmark.extra_info["rows"] = len(inputs)
    for backend in ("native", "onnx"):
        bundle = Bundle(export(model, tmp_path / f"{backend}.etb", backend=backend).path)
        parity = compare(model.program.interface.outputs, expected, across_a_restart(bundle, inputs))
        benchmark.extra_info[backend] = parity.largest_error
        assert parity.passed, f"{backend}: {parity}"
