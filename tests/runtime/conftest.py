import dataclasses
import io
import itertools
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from edgethermo_export import signals as s
from edgethermo_export.assembly import build
from edgethermo_export.backends import native, onnx
from edgethermo_export.build import toolchain
from edgethermo_export.build.targets import load_target
from edgethermo_export.program.reference import Reference
from edgethermo_runtime import cli as device_cli
from edgethermo_runtime.bundle import manifest as names
from edgethermo_runtime.bundle import pack
from edgethermo_runtime.bundle.manifest import Hardware, Manifest
from edgethermo_runtime.bundle.signing import sign
from edgethermo_runtime.interface import Channel, Output, Timing

HOURLY = Timing(3600)
CRASHES = """
void model_reset(void) {}
void model_step(void) { __builtin_trap(); }
void model_replay(void) { __builtin_trap(); }
"""


@pytest.fixture(scope="session")
def program():
    """A small forecaster that uses a window, the clock, a setting and a durable value."""
    oil, load = s.channel("oil"), s.channel("load")
    rise = oil - s.lag(oil, 3)
    forecast = oil + 0.25 * s.fill(rise, 0) + 0.1 * s.fill(load, 0) + s.fill(s.channel("ambient"), 0) / 100
    life = s.Feedback(0.0, durable="life")
    outputs = [
        (Output("oil+1h"), forecast + s.clock() / 86400),
        (Output("life"), life.feed(life + s.fill(oil, 0) / 1000)),
        (Output("alarm_hot", "alarm"), s.number(oil > s.setting("limit", 70, "The alarm's level."))),
        (Output("status", "status"), s.where(s.isnan(oil), 4, s.where(s.isnan(rise), 1, 0))),
    ]
    return build([Channel("oil"), Channel("load"), Channel("ambient", optional=True)], outputs, HOURLY)


@pytest.fixture(scope="session")
def inputs():
    """2,000 hourly rows from a Monday, with holes."""
    random = np.random.default_rng(0)
    rows = random.normal((0, 60, 5, 20), (0, 8, 2, 3), (2000, 4)).astype(np.float32)
    rows[random.random(rows.shape) < 0.03] = np.nan
    rows[:, 0] = np.arange(len(rows)) % 168 * 3600
    return rows


@pytest.fixture(scope="session")
def expected(program, inputs):
    return Reference(program).replay(inputs)


@pytest.fixture(scope="session")
def library():
    """Compiles C for this machine."""
    host = load_target()
    return cache(lambda **files: toolchain.shared_library(toolchain.compile_object(files, host), host))


@pytest.fixture(scope="session")
def crashing(library):
    return {names.SHARED_LIBRARY: library(**{"model.c": CRASHES})}


@pytest.fixture(scope="session")
def make_bundle(program, inputs, expected, library, tmp_path_factory):
    """Writes a bundle of `program`. `members` replace its own, or remove them with None."""
    host, folder, numbers = load_target(), tmp_path_factory.mktemp("bundles"), itertools.count()
    sources, step = native.generate(program, native.Options(lanes=4)), onnx.emit(program)
    usual = {
        names.GOLDEN_INPUTS: inputs[:64].tobytes(),
        names.GOLDEN_OUTPUTS: expected[:64].tobytes(),
        names.SHARED_LIBRARY: library(**sources.files),
        names.HEADER: sources.files["model.h"].encode(),
    }
    for_onnx = {
        names.ONNX_MODEL: step.model.SerializeToString(),
        names.ONNX_STATE: step.initial_state.tobytes(),
    }

    def make(release=1, key=None, members=None, timing=HOURLY, backend="native", **fields):
        manifest = Manifest(
            Hardware("host", host.architecture, tuple(host.features)),
            backend,
            release,
            program.interface._replace(timing=timing),
            sources.state,
            provenance={},
            check={"result": "passed"},
            accelerated_state=step.state if backend == "onnx" else None,
        )._replace(**fields)
        chosen = usual | (for_onnx if backend == "onnx" else {}) | (members or {})
        packed = pack(manifest, {name: content for name, content in chosen.items() if content is not None})
        path = folder / f"{next(numbers)}.etb"
        path.write_bytes(sign(packed, key) if key else packed)
        return path

    return make


@pytest.fixture(scope="session")
def bundle(make_bundle):
    return make_bundle()


@pytest.fixture(scope="session")
def keys(installed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name in ("trusted", "stranger"):
        command = [installed("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", name, "-f", folder / name]
        subprocess.run(command, check=True)
    signers = f"releases {(folder / 'trusted.pub').read_text()}"
    return SimpleNamespace(trusted=folder / "trusted", stranger=folder / "stranger", signers=signers)


@pytest.fixture(scope="session")
def releases(make_bundle, keys):
    return {number: make_bundle(number, keys.trusted) for number in (1, 2, 3)}


@dataclasses.dataclass
class Result:
    out: str
    err: str


@pytest.fixture
def device(monkeypatch, capsys):
    """Runs `edgethermo-device` in this process, and checks its exit status."""

    def run(*arguments, stdin="", status=0):
        content = stdin if isinstance(stdin, bytes) else stdin.encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        try:
            device_cli.main([str(argument) for argument in arguments])
            code = 0
        except SystemExit as stop:
            code = stop.code
        result = Result(*capsys.readouterr())
        assert code == status, result.err
        return result

    return run


@pytest.fixture(scope="session")
def oldest_python():
    """Python 3.10 from the path or from pyenv."""
    for python in [shutil.which("python3.10"), *Path.home().glob(".pyenv/versions/3.10*/bin/python")]:
        if python and subprocess.run([python, "-V"], capture_output=True).returncode == 0:
            return str(python)
    pytest.skip("Python 3.10 is not installed")
