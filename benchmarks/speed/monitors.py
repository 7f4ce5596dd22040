"""Models that only this suite needs: a small monitor, numbers printed into code, and an earlier release's."""

import io
import json
import os
import subprocess
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

import onnx
import pytest

from benchmarks.models import HORIZONS, KEPT, MODELS, ett, folder_of
from benchmarks.speed.bare import trained
from edgethermo.simulation import simulate
from edgethermo.training import train
from edgethermo_export.program import Delay, Graph, Program
from edgethermo_export.program.model import Model

RELEASE = "e4d9880"
# The most that a step may take with its parameters as data, over the same with them as constants.
DATA_LIMIT = 1.05
DATA_MODELS = {
    "`thermal`": lambda: Model.load(small_monitor()),
    "`linear`": lambda: Model.load(folder_of("linear")),
    "`auto`": lambda: Model.load(folder_of("auto")),
    "LSTM 100/50": lambda: trained("LSTM 100/50, 10 x 1"),
}
# Runs in the earlier release.
BUILD = """
import json, sys
from pathlib import Path
from edgethermo.training import train
from edgethermo_export.build.replay import shared_library
from edgethermo_export.build.targets import load_target
from edgethermo_export.program.model import Model
folder = Path(sys.argv[1])
train(sys.argv[2], predict="OT", horizon=sys.argv[3:], output=folder / "model")
code, layout = shared_library(Model.load(folder / "model").program, load_target())
(folder / "model.so").write_bytes(code)
(folder / "state.json").write_text(json.dumps(layout.size))
"""


def small_monitor():
    """A simulated transformer's, with a forecast, an estimate and a limit."""
    folder, history = MODELS / "small-monitor", KEPT / "transformer.csv"
    if not folder.is_dir():
        if not history.exists():
            simulate("transformer", history)
        roles = {"predict": "top_oil", "load": "load", "ambient": "ambient"}
        train(history, model="thermal", virtual=True, horizon="1h", limit=95, output=folder, **roles)
    return folder


def as_constants(program):
    """The same program with no parameters, which the compiler may then print into the code."""

    def unmarked(node):
        if isinstance(node, Graph):
            copy = onnx.load_from_string(node.model.SerializeToString())
            for tensor in copy.graph.initializer:
                tensor.ClearField("doc_string")
            return replace(node, model=copy)
        return replace(node, fitted=False) if isinstance(node, Delay) else node

    return Program(program.interface, tuple(map(unmarked, program.nodes)))


def released(checkout=None):
    """The default model as that release trains and compiles it: its program, library and state's size.

    Without a checkout of it, the code comes from this repository's history.
    """
    folder = KEPT / RELEASE
    if not (folder / "state.json").exists():
        if checkout is None:
            archive = subprocess.run(["git", "archive", RELEASE], capture_output=True)
            if archive.returncode:
                pytest.fail(f"This clone lacks {RELEASE}. Name a checkout of it with --released.")
            checkout = folder / "checkout"
            with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
                files.extractall(checkout, filter="data")
        packages = os.pathsep.join(
            str(Path(checkout, part).resolve()) for part in ("", "export", "runtime", "targets")
        )
        command = [sys.executable, "-B", "-P", "-c", BUILD, folder, ett().resolve(), *HORIZONS]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": packages}, check=True)
    size = json.loads((folder / "state.json").read_text())
    return Model.load(folder / "model"), (folder / "model.so").read_bytes(), size
