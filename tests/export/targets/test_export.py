import io
import json
import shutil
import subprocess
from dataclasses import replace
from hashlib import sha256

import numpy as np
import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from elftools.elf.elffile import ELFFile
from onnx import TensorProto, helper

from edgethermo_export import signals as s
from edgethermo_export.build.artefacts import footprint
from edgethermo_export.build.targets import load_target, target_names
from edgethermo_export.exporting import export
from edgethermo_export.program import IR_VERSION, OPSET
from edgethermo_export.program.model import GoldenTrace
from edgethermo_export.verify.verification import verify
from edgethermo_runtime import load
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.signing import require_trusted
from edgethermo_runtime.errors import BadInput, CheckFailed
from tests.export.targets.conftest import WINDOW, lstm

MACHINES = {
    "x86_64": "EM_X86_64",
    "aarch64": "EM_AARCH64",
    "armv7": "EM_ARM",
    "riscv64": "EM_RISCV",
    "cortex-m": "EM_ARM",
    "riscv32": "EM_RISCV",
}


def with_budget(name, **budgets):
    return load_target(name).model_copy(update=budgets)


@pytest.mark.parametrize("name", [name for name in target_names() if name != "x86-64-v4"])
def test_every_target_passes_with_only_its_own_code_and_no_dependency(name, exported):
    result = exported(name)
    assert {check.result for check in result.checks} == {"passed"}
    bundle = Bundle(result.path)
    assert bundle.manifest.check["result"] == "passed"
    assert bundle.manifest.release == 1_700_000_000
    files = [
        ELFFile(io.BytesIO(data))
        for data in map(bundle.read, bundle.manifest.files)
        if data[:4] == b"\x7fELF"
    ]
    assert {file["e_machine"] for file in files} == {MACHINES[result.target.architecture]}
    for file in files:
        assert not list(file.iter_segments("PT_INTERP"))
        assert not [
            tag for dynamic in file.iter_segments("PT_DYNAMIC") for tag in dynamic.iter_tags("DT_NEEDED")
        ]


@pytest.mark.parametrize("name", ["cortex-m0plus", "riscv32"])
def test_a_core_with_no_fpu_has_every_function(name, model_of, emulator, tmp_path):
    emulator(name)
    functions = s.sqrt, s.exp, s.log, s.tanh, s.sin, s.floor, lambda x: x**x
    model = model_of(lambda x: s.total(s.concat([function(x) for function in functions])))
    assert {check.result for check in export(model, tmp_path / "m.etb", target=name).checks} == {"passed"}


def test_avx512_is_checked_only_on_a_cpu_that_has_it(small_model, tmp_path):
    result = export(small_model(), tmp_path / "v4.etb", target="x86-64-v4")
    expected = "passed" if result.target.runs_here() else "not run"
    assert Bundle(result.path).manifest.check["result"] == expected
    assert verify(result.path).passed == (expected == "passed")


def test_a_foreign_bundle_is_refused_by_name(exported):
    with pytest.raises(CheckFailed, match="riscv64"):
        load(exported("riscv64").path)


@pytest.mark.parametrize("options", [{}, {"target": "cortex-m4f"}, {"backend": "onnx"}], ids=str)
def test_a_mismatch_writes_nothing_and_keeps_the_earlier_bundle(options, small_model, emulator, tmp_path):
    emulator(options.get("target", "host"))
    model = small_model()
    outputs = model.golden.outputs.copy()
    outputs[40, 0] += 0.002
    wrong = replace(model, golden=GoldenTrace(model.golden.inputs, outputs))
    (tmp_path / "oil.etb").write_text("earlier")
    with pytest.raises(CheckFailed, match=r"'oil\+1h' at row 41"):
        export(wrong, tmp_path / "oil.etb", sdk=tmp_path / "sdk", **options)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("oil.etb", "earlier")]


def test_without_an_emulator_export_warns_and_verify_fails(small_model, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = export(small_model(), tmp_path / "m.etb", target="cortex-m7")
    assert "not run" in result.warnings[0]
    assert Bundle(result.path).manifest.check["result"] == "not run"
    with pytest.raises(CheckFailed, match="Install the package qemu-system-arm"):
        verify(result.path, tmp_path / "junit.xml").require()
    assert 'errors="2"' in (tmp_path / "junit.xml").read_text()


@pytest.mark.parametrize(
    ("budget", "way_out"),
    [({"flash": 4096}, "of 4 KiB.*--int8"), ({"ram": 1024}, "of 1 KiB.*shorter window")],
)
def test_a_model_over_budget_fails_with_the_figures_and_the_way_out(budget, way_out, small_model, tmp_path):
    with pytest.raises(CheckFailed, match=way_out):
        export(small_model(), tmp_path / "m.etb", target=with_budget("cortex-m4f", **budget))
    assert not list(tmp_path.iterdir())


def test_the_budget_that_training_accepts_is_enough_to_the_byte(small_model, emulator, tmp_path):
    emulator("cortex-m4f")
    program, used = small_model().program, footprint(small_model().program, "cortex-m4f")
    exact = with_budget("cortex-m4f", flash=used.flash, ram=used.ram)
    assert footprint(program, exact).fits(exact)
    result = export(small_model(), tmp_path / "m.etb", target=exact)
    assert result.footprint == used
    assert "bootable self-test needs" in result.warnings[0]


def test_the_bills_of_materials_are_valid_and_list_every_file(small_model, tmp_path):
    result = export(small_model(), tmp_path / "oil.etb", backend="onnx", sdk=tmp_path / "sdk", asset="T<1>")
    bundle = Bundle(result.path)
    for name, files in {
        "sbom.cdx.json": {name: bundle.read(name) for name in bundle.manifest.files},
        "oil.cdx.json": {path.name: path.read_bytes() for path in (tmp_path / "sdk").iterdir()},
    }.items():
        text = files.pop(name).decode()
        assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
        components = json.loads(text)["components"]
        listed = {each["name"]: each["hashes"][0]["content"] for each in components if each["type"] == "file"}
        assert listed == {name: sha256(content).hexdigest() for name, content in files.items()}
        assert ("onnxruntime" in text) == (name == "sbom.cdx.json")


def test_no_time_is_later_than_the_source_date(small_model, member, tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1600000000")
    retrained = replace(small_model(), provenance=small_model().provenance | {"trained_at": 1_800_000_000})
    first, second = export(small_model(), tmp_path / "1.etb"), export(retrained, tmp_path / "2.etb")
    assert first.path.read_bytes() == second.path.read_bytes()
    assert first.release == 1_600_000_000
    assert json.loads(member(first.path, "sbom.cdx.json"))["metadata"]["timestamp"] == "2020-09-13T12:26:40Z"
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "yesterday")
    with pytest.raises(BadInput, match="SOURCE_DATE_EPOCH is 'yesterday'"):
        export(small_model(), tmp_path / "3.etb")


def test_short_of_ram_the_code_keeps_less_and_still_passes(model_of, tmp_path):
    net = lstm(32, np.random.default_rng(0))
    model = model_of(lambda x: s.net(net, s.window(s.concat([x, x * x]), WINDOW)).reshape())
    fastest = footprint(model.program, "host")
    result = export(model, tmp_path / "m.etb", target=with_budget("host", ram=fastest.ram - 1))
    assert result.footprint.ram < fastest.ram
    assert Bundle(result.path).manifest.build["streaming"] is False


@pytest.mark.parametrize(("form", "share"), [("float16", 0.6), ("int8", 1 / 3)])
def test_rounded_weights_take_less_flash_at_full_parity(form, share, small_model, emulator, tmp_path):
    emulator("cortex-m4f")
    model = small_model(80)
    result = export(model, tmp_path / "m.etb", target="cortex-m4f", **{form: True})
    assert result.footprint.flash < share * footprint(model.program, "cortex-m4f").flash
    bundle = Bundle(result.path)
    assert (bundle.manifest.tolerance.absolute, bundle.manifest.check["result"]) == (0.001, "passed")
    moved = np.nanmax(abs(np.reshape(bundle.golden()[1], model.golden.outputs.shape) - model.golden.outputs))
    assert 0 < result.rounding.cost == pytest.approx(moved)
    assert f"up to {moved:.2g} K" in str(result)


@pytest.mark.parametrize("target", ["host", "cortex-m0plus", "cortex-m55", "aarch64", "armv7"])
def test_each_kernel_in_integers_passes_the_golden_trace(target, small_model, emulator, tmp_path):
    emulator(target)
    result = export(small_model(), tmp_path / "m.etb", target=target, int8=True)
    assert not result.warnings
    assert {check.result for check in result.checks} == {"passed"}
    assert ("-mavx512vnni" in result.target.flags) == (
        "avx512_vnni" in Bundle(result.path).manifest.target.features
    )


def test_every_back_end_computes_the_rounded_model(small_model, tmp_path):
    result = export(small_model(80), tmp_path / "m.etb", backend="onnx", int8=True)
    assert result.rounding.cost > 0.001
    assert {check.result for check in result.checks} == {"passed"}


def test_rounding_that_costs_too_much_fails(small_model, tmp_path):
    with pytest.raises(CheckFailed, match=r"up to .* K, and the tolerance is 0.0001 K.*--float16"):
        export(small_model(), tmp_path / "m.etb", int8=True, tolerance=1e-4)
    assert not list(tmp_path.iterdir())


def test_a_signed_release_is_trusted_by_its_key(small_model, installed, tmp_path):
    subprocess.run(
        [installed("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True
    )
    (tmp_path / "allowed_signers").write_text("builder " + (tmp_path / "key.pub").read_text())
    bundle = Bundle(export(small_model(), tmp_path / "m.etb", sign=tmp_path / "key", release=7).path)
    assert require_trusted(bundle, tmp_path / "allowed_signers") == "builder"
    assert bundle.manifest.release == 7


def test_an_onnx_bundle_has_a_native_fallback(small_model, tmp_path):
    result = export(small_model(), tmp_path / "m.etb", backend="onnx")
    assert {"ONNX model", "shared library"} <= {c.name for c in result.checks if c.result == "passed"}


def test_onnx_runtime_multiplies_by_a_reciprocal_as_written(model_of, tmp_path):
    def formula(x):
        last = s.Feedback(1.0)
        return last.feed(last * (1 / (x * x)) + last)

    stream = load(export(model := model_of(formula), tmp_path / "m.etb", backend="onnx").path)
    assert stream.runner.backend == "onnx"
    assert stream.runner.replay(model.golden.inputs).tobytes() == model.golden.outputs.tobytes()


def test_onnx_is_the_way_out_for_an_unsupported_operator(model_of, tmp_path):
    x, y = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, shape)
        for n, shape in (("x", [1, 1, 1]), ("y", [1]))
    )
    graph = helper.make_graph([helper.make_node("Det", ["x"], ["y"])], "net", [x], [y])
    net = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    model = model_of(lambda value: s.net(net, value))
    with pytest.raises(BadInput, match=r"Det.*--backend onnx"):
        export(model, tmp_path / "m.etb")
    result = export(model, tmp_path / "m.etb", backend="onnx")
    assert "no native fallback" in result.warnings[0]
    assert load(result.path).step(None, {"x": 3.0}) == {"y": 3.0}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"backend": "onxx"}, "Did you mean 'onnx'"),
        ({"backend": "onnx", "target": "cortex-m7"}, "needs Linux"),
        ({"int8": True, "float16": True}, "either"),
        ({"tolerance": 1}, "--int8"),
        ({"int8": True, "tolerance": float("nan")}, "0 or more"),
        ({"release": -1}, "release"),
        ({"prefix": "oil"}, "--sdk"),
        ({"sdk": "sdk", "prefix": "oil-top"}, "--prefix oil_top"),
        ({"sdk": shutil.which("sh")}, "not an earlier output"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, complaint, small_model, tmp_path):
    with pytest.raises(BadInput, match=complaint):
        export(small_model(), tmp_path / "m.etb", **options)
