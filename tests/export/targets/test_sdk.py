import re
import subprocess

import pytest

from edgethermo_export.build.image import image_of
from edgethermo_export.build.targets import load_target
from edgethermo_export.exporting import export
from edgethermo_export.verify.execution import running
from edgethermo_runtime.errors import BadInput

STRICT = ["-std=c99", "-O2", "-Wall", "-Wextra", "-pedantic", "-Werror"]
STRICTER = [*STRICT, "-Wconversion", "-Wdouble-promotion", "-Wshadow"]
CORTEX_M4F = ["-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"]
BOTH = """
#include "oil.h"
#include "model_2nd.h"
static oil_state first;
static model_2nd_state second;
int main(void) { return oil_selftest(&first) + model_2nd_selftest(&second) != 0; }
"""
BOOTED = """
#include "board.h"
#include "oil.h"
static oil_state state;
static int passes(void) { return oil_selftest(&state) == 0; }
"""
FIRMWARE = """
cmake_minimum_required(VERSION 3.13)
project(firmware C)
add_subdirectory({sdk} sdk)
add_executable(firmware {sdk}/both.c)
target_link_libraries(firmware PRIVATE edgethermo::oil_selftest edgethermo::model_2nd_selftest)
"""


@pytest.fixture(scope="module", params=["host", "cortex-m4f"])
def sdk(request, small_model, tmp_path_factory):
    """Two models in one folder."""
    folder = tmp_path_factory.mktemp("firmware")
    export(small_model(), folder / "oil.etb", target=request.param, sdk=folder / "sdk")
    export(small_model(8), folder / "2nd.etb", target=request.param, sdk=folder / "sdk")
    (folder / "sdk" / "both.c").write_text(BOTH)
    return folder / "sdk"


def quietly(folder, *command):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_a_folder_refuses_a_second_target(sdk, small_model, tmp_path):
    before = {path: path.read_bytes() for path in sdk.iterdir()}
    with pytest.raises(BadInput, match="cannot also hold one for cortex-m7"):
        export(small_model(), tmp_path / "oil.etb", target="cortex-m7", sdk=sdk)
    assert before == {path: path.read_bytes() for path in sdk.iterdir()}


def test_each_model_has_one_header(sdk):
    assert sorted(path.name for path in sdk.glob("*.h")) == ["model_2nd.h", "oil.h"]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_example_builds_without_warnings_and_passes_its_self_test(compiler, sdk, installed):
    quietly(sdk, installed(compiler), *STRICTER, "-fsyntax-only", "oil.c", "oil_selftest.c", "oil_example.c")
    quietly(sdk, installed(compiler), *STRICT, "oil.c", "oil_selftest.c", "oil_example.c", "-o", "example")
    verdict, *ticks = quietly(sdk, "./example").splitlines()
    assert verdict == "self-test passed"
    # None of these first ticks is good, and each is published with its status.
    assert [bool(re.fullmatch(r"oil\+1h = \d.*, status = 1", tick)) for tick in ticks] == [True] * 8


def test_the_source_builds_for_a_cortex_m_without_warnings(sdk, installed):
    quietly(sdk, installed("arm-none-eabi-gcc"), *STRICTER, *CORTEX_M4F, "-c", "oil.c", "oil_selftest.c")


def test_two_libraries_link_into_one_image(sdk, installed):
    parts = [*STRICT, "both.c", "liboil.a", "libmodel_2nd.a", "-o", "both", "-Wl,--fatal-warnings"]
    if (sdk / "oil_selftest.elf").exists():
        quietly(sdk, installed("arm-none-eabi-gcc"), *CORTEX_M4F, "-nostartfiles", "-Wl,-e,main", *parts)
    else:
        quietly(sdk, installed("gcc"), *parts)
        quietly(sdk, "./both")


def test_the_self_test_notices_wrong_code(sdk, installed, tmp_path):
    source = (sdk / "oil.c").read_text()
    assert "0.9f" in source
    (tmp_path / "oil.c").write_text(source.replace("0.9f", "0.9001f"))
    files = [tmp_path / "oil.c", "oil_selftest.c", "oil_example.c"]
    quietly(sdk, installed("gcc"), "-I.", *files, "-o", tmp_path / "example")
    result = subprocess.run([tmp_path / "example"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "FAILED" in result.stdout


def test_cmake_builds_both_models_into_firmware(sdk, installed, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(FIRMWARE.format(sdk=sdk))
    cross = {
        "SYSTEM_NAME": "Generic",
        "C_COMPILER": installed("arm-none-eabi-gcc"),
        "C_FLAGS": " ".join([*CORTEX_M4F, "-Ofast"]),
        "EXE_LINKER_FLAGS": "-nostartfiles -Wl,-e,main",
        "TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
    }
    for_board = (sdk / "oil_selftest.elf").exists()
    options = [f"-DCMAKE_{name}={value}" for name, value in cross.items()] * for_board
    quietly(tmp_path, installed("cmake"), "-B", "build", *options)
    flags = (tmp_path / "build/sdk/CMakeFiles/edgethermo_oil.dir/flags.make").read_text()
    assert re.findall(r" -O\w+", flags) == [" -Ofast"] * for_board
    quietly(tmp_path, installed("cmake"), "--build", "build")
    if not for_board:
        quietly(tmp_path, "build/firmware")
        return
    # gcc's code, booted in place of the bundle's own.
    library = (tmp_path / "build/sdk/libedgethermo_oil.a").read_bytes()
    selftest = (tmp_path / "build/sdk/libedgethermo_oil_selftest.a").read_bytes()
    files = {"main.c": BOOTED, "oil.h": (sdk / "oil.h").read_text()}
    target = load_target("cortex-m4f")
    installed("qemu-system-arm")
    with running(image_of(files, [selftest, library], 4096, target), target, given=b"") as board:
        assert board.stdout.read() == b"self-test passed\n"


@pytest.mark.parametrize("target", ["cortex-m4f", "cortex-m55", "riscv32"])
def test_the_hex_file_holds_the_image_at_its_address(target, exported, member, installed, tmp_path):
    (tmp_path / "image.hex").write_bytes(member(exported(target).path, "native/selftest.hex"))
    quietly(tmp_path, installed("arm-none-eabi-objcopy"), "-Iihex", "-Obinary", "image.hex", "image.bin")
    assert (tmp_path / "image.bin").read_bytes() == member(exported(target).path, "native/selftest.bin")
    sections = quietly(tmp_path, installed("arm-none-eabi-objdump"), "-h", "image.hex")
    assert f" {load_target(target).flash_origin:08x}  " in sections.partition(".sec1")[2].splitlines()[0]
