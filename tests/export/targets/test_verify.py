from xml.etree import ElementTree

import pytest

from edgethermo_export.build import toolchain
from edgethermo_export.build.image import bootable_image
from edgethermo_export.exporting import export
from edgethermo_export.verify import execution
from edgethermo_export.verify.verification import BundledCode, verify
from edgethermo_runtime.bundle import Bundle, pack
from edgethermo_runtime.bundle import manifest as members
from edgethermo_runtime.errors import CheckFailed

LINUX = {
    members.SHARED_LIBRARY: "shared library",
    members.STATIC_LIBRARY: "static library",
    members.STATIC_PROGRAM: "static program",
}
BARE_METAL = {
    members.SELF_TEST: "self-test image",
    members.SELF_TEST_IMAGE: "self-test image",
    members.STATIC_LIBRARY: "static library",
}


def results(path):
    return {check.name: check.result for check in verify(path).checks}


@pytest.mark.parametrize("target", ["host", "aarch64", "armv7", "riscv64", "cortex-m4f", "cortex-m7"])
def test_wrong_code_with_right_hashes_fails_on_every_architecture(target, exported, repacked, member):
    bundle, other = Bundle(exported(target).path), exported(target, 8).path
    checks = BARE_METAL if target.startswith("cortex") else LINUX
    changed = repacked(bundle.path, {name: member(other, name) for name in checks})
    assert results(changed) == dict.fromkeys(checks.values(), "failed")


@pytest.mark.parametrize(
    ("target", "name", "check"),
    [
        *(("aarch64", *item) for item in LINUX.items()),
        *(("cortex-m4f", *item) for item in BARE_METAL.items()),
    ],
)
def test_each_artefact_is_checked_on_its_own(target, name, check, exported, repacked):
    found = results(repacked(exported(target).path, {name: b"not code"}))
    assert [name for name, result in found.items() if result != "passed"] == [check]


@pytest.mark.parametrize(("body", "complaint"), [("__builtin_trap();", "died"), ("for (;;) {}", "no answer")])
def test_code_that_crashes_or_hangs_fails(body, complaint, exported, repacked, monkeypatch):
    result = exported("armv7")
    source = f"void model_reset(void) {{}} void model_step(void) {{ {body} }} void model_replay(void) {{}}"
    library = toolchain.shared_library(
        toolchain.compile_object({"m.c": source}, result.target), result.target
    )
    monkeypatch.setattr(execution, "TIME_LIMIT_S", 2)
    shared, *_ = verify(repacked(result.path, {members.SHARED_LIBRARY: library})).checks
    assert shared.result == "failed"
    assert complaint in shared.detail


def test_an_image_with_too_little_stack_faults(exported):
    code = BundledCode(Bundle(exported("cortex-m4f").path))
    library, header = code.bundle.read(members.STATIC_LIBRARY), code.bundle.read(members.HEADER).decode()
    image = bootable_image(library, header, None, -128, code.target)
    with pytest.raises(CheckFailed, match=r"stopped early|died"):
        execution.boot(image, code.target, code.golden.rows)


def test_a_step_that_passes_its_stack_bound_fails(exported, tmp_path):
    bundle = Bundle(exported("cortex-m4f").path)
    code = BundledCode(bundle)
    used = code.boot(bundle.read(members.SELF_TEST)).stack
    assert used <= bundle.manifest.build["stack_bytes"] < 1.5 * used
    understated = bundle.manifest._replace(build=bundle.manifest.build | {"stack_bytes": used - 4})
    (tmp_path / "m.etb").write_bytes(
        pack(understated, {name: bundle.read(name) for name in understated.files})
    )
    assert f"took {used} bytes of stack" in str(verify(tmp_path / "m.etb"))


def test_the_command_reports_to_the_terminal_and_to_junit(cli, exported, repacked, member, tmp_path):
    good, report = exported().path, tmp_path / "junit.xml"
    assert "shared library: passed" in cli("verify", good, "--junit", report).stdout
    suite = ElementTree.parse(report).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "0")

    expected = bytearray(member(good, members.GOLDEN_OUTPUTS))
    expected[2] ^= 1
    result = cli(
        "verify", repacked(good, {members.GOLDEN_OUTPUTS: bytes(expected)}), "--junit", report, status=1
    )
    assert "passed" not in result.stdout
    assert "'oil+1h' at row 1 " in ElementTree.parse(report).find(".//failure").get("message")


def test_an_altered_bundle_replaces_an_earlier_green_report(exported, tmp_path):
    altered, report = tmp_path / "altered.etb", tmp_path / "junit.xml"
    altered.write_bytes(exported().path.read_bytes().replace(b"Forgets all history", b"Forgets all mystery"))
    report.write_text("earlier")
    with pytest.raises(CheckFailed, match="altered"):
        verify(altered, report)
    assert ElementTree.parse(report).find("testsuite").get("failures") == "1"


def test_a_jetson_bundle_runs_its_code_around_the_nets_and_claims_nothing_of_the_gpu(
    small_model, emulator, exported, repacked, member, tmp_path
):
    emulator("jetson-orin")
    result = export(small_model(), tmp_path / "m.etb", target="jetson-orin", backend="tensorrt")
    found = {check.name: check.result for check in result.checks}
    assert (found["library around the nets"], found["TensorRT engines"]) == ("passed", "not run")
    assert all(check.acceptable for check in result.checks)

    other = member(exported("aarch64", 8).path, members.SHARED_LIBRARY)
    changed = verify(repacked(result.path, {members.TENSORRT_LIBRARY: other}))
    assert [check.name for check in changed.checks if check.result == "failed"] == ["library around the nets"]


@pytest.mark.parametrize(("board", "image"), [("netduinoplus2", "passed"), ("mps2-an386", "not run")])
def test_a_board_with_its_flash_elsewhere_is_still_checked(board, image, small_model, emulator, tmp_path):
    emulator("cortex-m4f")
    (tmp_path / "stm32.toml").write_text(
        f'extends = "cortex-m4f"\nflash_origin = 0x08000000\nemulated_board = "{board}"'
    )
    result = export(small_model(), tmp_path / "m.etb", target=tmp_path / "stm32.toml")
    assert [check.result for check in result.checks] == [image, "passed"]
    assert all(check.acceptable for check in result.checks)
