"""Every family on every back end that runs here, against the reference, with gaps cut into the rows."""

import numpy as np
import pytest

from benchmarks.models import FAMILIES, folder_of, inputs_of
from edgethermo_export.exporting import export
from edgethermo_export.program.model import Model
from edgethermo_export.program.reference import Reference
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.parity import compare
from edgethermo_runtime.runners import start

ROWS = 1500


def with_gaps(inputs):
    random = np.random.default_rng(0)
    samples = inputs[:, 1:]
    samples[random.random(samples.shape) < 0.002] = np.nan
    for first in random.integers(len(inputs), size=len(inputs) // 250):
        samples[first : first + random.integers(1, 60)] = np.nan
    return inputs


def across_a_restart(bundle, backend, inputs):
    before, after = start(bundle, backend), start(bundle, backend)
    first = before.replay(inputs[: len(inputs) // 2])
    after.restore(before.save())
    return first + after.replay(inputs[len(inputs) // 2 :])


@pytest.mark.parametrize("family", FAMILIES)
def test_parity(benchmark, family, tmp_path):
    model, inputs = Model.load(folder_of(family)), with_gaps(inputs_of(family)[-ROWS:])
    expected = benchmark.pedantic(Reference(model.program).replay, [inputs]).ravel().tolist()
    benchmark.extra_info["rows"] = len(inputs)
    # An onnx bundle holds the native code too.
    bundle = Bundle(export(model, tmp_path / "model.etb", backend="onnx").path)
    for backend in ("native", "onnx"):
        parity = compare(model.program.interface.outputs, expected, across_a_restart(bundle, backend, inputs))
        benchmark.extra_info[backend] = parity.largest_error
        assert parity.passed, f"{backend}: {parity}"
