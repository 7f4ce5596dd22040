"""A real bundle on the real runtime, with stand-ins for TensorRT and for NVIDIA's driver."""

import io
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx.parser
import pandas as pd
import pytest

from edgethermo_export.assembly import build
from edgethermo_export.exporting import export
from edgethermo_export.program.model import GoldenTrace, Model
from edgethermo_export.signals import channel, concat, fill, net, window
from edgethermo_runtime.agent.status import Status
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Channel, Output, Timing
from tests.runtime.agent.models import Factory
from tests.runtime.agent.peers import Agent, free_port, until

STAND_IN = Path(__file__).parent / "stand_in"
CHANNELS = [Channel("volts"), Channel("amps")]


def model_of(signal, period_s=3600):
    """A model and its golden trace, on readings that would overflow half precision."""
    program = build(CHANNELS, [(Output("oil"), signal)], Timing(period_s))
    readings = np.random.default_rng(0).normal([132_000, 3000], [2000, 300], (40, 2)).round()
    golden = GoldenTrace.record(program, np.column_stack([np.zeros(40), readings]))
    return Model(program, golden, {"family": "test", "trained_at": 1})


def small_net(shape, body):
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        net (float[{shape}] x) => (float[1, 1] y)
        <float[4, 1] w = {{0.0002, 0.004, 0.0001, 0.003}}> {{ {body} }}
    """)


@pytest.fixture(scope="module")
def model():
    """Two nets, one feeding the other."""
    recent = fill(window(concat([channel("volts"), channel("amps")]), 2), 0)
    first = net(small_net("1, 4", "y = MatMul(x, w)"), recent)
    return model_of(net(small_net("1, 1", "root = Sqrt(x)  y = Add(root, x)"), first + 1)[0, 0])


@pytest.fixture(scope="module")
def bundle(model, tmp_path_factory):
    return export(model, tmp_path_factory.mktemp("bundle") / "model.etb", backend="tensorrt").path


@pytest.fixture(scope="module")
def driver(installed, tmp_path_factory):
    if not (find_spec("nvidia") and (runtime := find_spec("nvidia.cuda_runtime"))):
        pytest.skip("cuda.h is not installed; see docs/jetson.md")
    folder, headers = (
        tmp_path_factory.mktemp("driver"),
        Path(runtime.submodule_search_locations[0], "include"),
    )
    command = [installed("gcc"), "-shared", "-fPIC", "-Werror", "-I", headers, STAND_IN / "libcuda.c"]
    subprocess.run([*command, "-o", folder / "libcuda.so.1"], check=True)
    return folder


class Device:
    def __init__(self, model, bundle, driver, folder):
        self.golden, self.bundle, self.cache, self.log = (
            model.golden,
            bundle,
            folder / "engines",
            folder / "builds",
        )
        self.environment = os.environ | {
            "PYTHONPATH": str(STAND_IN),
            "LD_LIBRARY_PATH": str(driver),
            "CACHE_DIRECTORY": str(folder),
            "STAND_IN_BUILDS": str(self.log),
            "ORT_DISABLE_TELEMETRY": "1",
        }

    def start(self, repeats=1, **environment):
        rows = pd.DataFrame(np.tile(self.golden.inputs[:, 1:], (repeats, 1)), columns=["volts", "amps"])
        rows.insert(0, "time", pd.date_range("2024-01-01", periods=len(rows), freq="h"))
        self.log.write_text("")
        return subprocess.run(
            [Path(sys.executable).parent / "edgethermo-device", "run", self.bundle],
            input=rows.to_csv(index=False),
            env=self.environment | environment,
            capture_output=True,
            text=True,
            check=False,
        )

    def run(self, **environment):
        """Requires the right answers, and gives the notice and the number of engines built."""
        result = self.start(**environment)
        assert result.returncode == 0, result.stderr
        answers = pd.read_csv(io.StringIO(result.stdout))["oil"]
        np.testing.assert_allclose(answers, self.golden.outputs[:, 0], atol=1e-3)
        return result.stderr, len(self.log.read_text().split())


@pytest.fixture
def device(model, bundle, driver, tmp_path):
    return Device(model, bundle, driver, tmp_path)


@pytest.mark.parametrize("version", ["8.6.1", "10.3.0", "11.4.0"])
def test_engines_are_built_once_and_match_in_float32(device, version):
    assert device.run(STAND_IN_VERSION=version) == ("", 2)
    assert device.run(STAND_IN_VERSION=version) == ("", 0)


@pytest.mark.parametrize("change", [{"STAND_IN_VERSION": "10.16.0"}, {"STAND_IN_GPU": "Thor"}])
def test_another_versions_or_gpus_engine_is_never_loaded(device, change):
    device.run()
    notice, builds = device.run(**change)
    assert "was for 'TensorRT 10.3.0 on Stand-in (SM 8.7, driver 12060)', and has been rebuilt" in notice
    assert builds == 2


def test_an_altered_then_a_truncated_engine_is_rebuilt_and_reported_once(device):
    device.run()
    engine = min(device.cache.iterdir())
    engine.write_bytes(engine.read_bytes().replace(b"SM 8.7", b"SM 7.2"))
    assert "SM 7.2" in device.run()[0]
    engine.write_bytes(engine.read_bytes()[:-20])
    assert "was damaged, and has been rebuilt" in device.run()[0]
    assert device.run() == ("", 0)


def test_an_engine_that_crashes_costs_one_start_on_native_code(device):
    device.run()
    assert "it died (Segmentation fault). The native code runs" in device.run(STAND_IN_FAULT="crash")[0]
    notice, builds = device.run()
    assert "did not survive its last trial" in notice
    assert builds == 2


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"STAND_IN_FAULT": "parse"}, "cannot parse a net (the stand-in refuses)"),
        ({"STAND_IN_FAULT": "build"}, "cannot build an engine"),
        ({"STAND_IN_FAULT": "inexact"}, "fail the golden trace"),
        ({"STAND_IN_VERSION": "8.5.2"}, "older than 8.6"),
        ({"STAND_IN_NO_DEVICE": "1"}, "cuInit failed with CUDA_ERROR_NO_DEVICE"),
    ],
)
def test_the_native_code_takes_over_and_says_why(device, fault, reason):
    notice, _ = device.run(**fault)
    assert reason in notice
    assert "The native code runs in its place" in notice
    assert not list(device.cache.glob("*.engine"))


@pytest.mark.skipif(bool(find_spec("tensorrt")), reason="this machine has TensorRT")
def test_a_machine_without_tensorrt_runs_the_native_code(device):
    assert "the tensorrt package does not load" in device.run(PYTHONPATH="")[0]


def test_a_gpu_fault_in_service_stops_the_run_and_gives_no_stale_number(device):
    result = device.start(repeats=20, STAND_IN_FAULT="late")
    assert result.returncode == 1
    assert "The GPU failed during a step" in result.stderr
    assert len(result.stdout.splitlines()) <= 1 + 500 - 40


def test_a_cache_that_others_can_write_is_not_read(device):
    device.run()
    device.cache.chmod(0o777)
    notice, builds = device.run()
    assert "cannot be cached" in notice
    assert builds


def test_two_runners_share_one_logger(device):
    script = "import sys, edgethermo_runtime as e; print([e.load(sys.argv[1]).runner.backend for _ in 'ab'])"
    printed = subprocess.check_output([sys.executable, "-c", script, device.bundle], env=device.environment)
    assert printed == b"['tensorrt', 'tensorrt']\n"


def test_the_agent_reuses_the_install_s_engines_and_ticks_while_it_builds_others(device, cli, tmp_path):
    factory = Factory(tmp_path)
    root, busy = factory.root(tmp_path / "root"), tmp_path / "busy"
    model = model_of(net(small_net("1, 1", "y = Sqrt(x)"), channel("amps"))[0, 0], period_s=0.1)
    path = export(model, tmp_path / "quick.etb", backend="tensorrt", sign=factory.key).path
    cli("--root", root.folder, "install", path, program="edgethermo-device", env=device.environment)
    site = f"zone = 'UTC'\nmodbus.line = {{ host = '127.0.0.1', port = {free_port()}, poll_s = 0.1 }}\n"
    site += "".join(
        f"channels.{c.name} = {{ modbus = 'line', register = 0, type = 'int16' }}\n" for c in CHANNELS
    )

    def status():
        return Status(root.state).of(root)

    with Agent(root, site, device.environment):
        until(lambda: status()["running_backend"] == "tensorrt")
    assert len(device.log.read_text().split()) == 1
    busy.touch()
    before = status()["sequence"]
    with Agent(root, site, device.environment | {"STAND_IN_VERSION": "11.4.0", "STAND_IN_BUSY": str(busy)}):
        try:
            until(lambda: status()["sequence"] > before + 25)
            assert status()["running_backend"] == "native"
            # Nothing answers on that port, and that is its only trouble.
            assert ["no reading of" in problem for problem in status()["problems"]] == [True]
        finally:
            busy.unlink()
        until(lambda: status()["running_backend"] == "tensorrt")


def test_a_model_without_nets_needs_no_gpu_and_says_so(driver, tmp_path):
    plain = model_of(channel("amps") / 50)
    path = export(plain, tmp_path / "plain.etb", backend="tensorrt").path
    assert "no net for TensorRT" in Device(plain, path, driver, tmp_path).run(PYTHONPATH="")[0]


def test_export_names_an_operator_or_a_target_that_tensorrt_lacks(model, tmp_path):
    odd = model_of(net(small_net("1, 1", "y = Hardmax(x)"), channel("amps"))[0, 0])
    with pytest.raises(BadInput, match=r"operator Hardmax.*--backend onnx"):
        export(odd, tmp_path / "odd.etb", backend="tensorrt")
    with pytest.raises(BadInput, match="no TensorRT for armv7"):
        export(model, tmp_path / "arm.etb", target="armv7", backend="tensorrt")
