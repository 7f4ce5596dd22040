import numpy as np
import pytest

from edgethermo.training.importing import import_model
from edgethermo_export.build.replay import shared_library
from edgethermo_export.build.targets import load_target
from edgethermo_export.program.model import Model
from edgethermo_export.program.reference import Reference
from edgethermo_runtime.runners.native import NativeRunner
from tests.export.backends.engines import on_onnx


@pytest.fixture
def imported(tmp_path):
    """Imports a model of three channels, and gives its program as read back from the folder."""

    def run(source, predict=("oil",), **options):
        options = {"inputs": ["load", "ambient", "flow"], "period": "1h"} | options
        import_model(source, predict=predict, output=tmp_path / "model", **options)
        return Model.load(tmp_path / "model").program

    return run


@pytest.fixture
def everywhere():
    """`[back ends, ticks, outputs]` for some samples: on the reference, on onnx, and as native code."""

    def run(program, samples):
        inputs = np.column_stack([np.zeros(len(samples)), samples]).astype(np.float32, order="C")
        library, state = shared_library(program, load_target(), level="-O0")
        native = np.reshape(
            NativeRunner([library], program.interface, state).replay(inputs), (len(inputs), -1)
        )
        return np.array([Reference(program).replay(inputs), on_onnx(program, inputs), native])

    return run
