"""The board's self-test is small, and fails for each fault that it is there to find."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import numpy_helper

from edgethermo_export import signals as s
from edgethermo_export.assembly import build
from edgethermo_export.build import toolchain
from edgethermo_export.build.image import bootable_image
from edgethermo_export.build.targets import load_target
from edgethermo_export.exporting import export
from edgethermo_export.program.model import GoldenTrace
from edgethermo_export.verify.execution import running
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle import manifest as members
from edgethermo_runtime.interface import Channel, Output, Timing

# As the RP2040's ROM does.
NAN_AS_INFINITY = """
float __aeabi_fadd(float a, float b) {
    const float sum = et_add(a, b);
    return et_is_missing(sum) ? __builtin_inff() : sum;
}
"""


def verdict(image, target):
    """Of the image as it is on a board, with no trace from a host."""
    with running(image, target, given=b"") as board:
        return board.stdout.read().decode().strip()


def parts(result):
    bundle = Bundle(result.path)
    names = [name for name in bundle.manifest.files if name.startswith(members.SOURCES)]
    sources = {name.removeprefix(members.SOURCES): bundle.read(name).decode() for name in names}
    return {"model.c": sources["model.c"], **sources}, bundle.read(members.SELF_TEST_SOURCE).decode()


def rebuilt(sources, selftest, target):
    library = toolchain.compile_object(sources, target)
    return bootable_image(library, sources["model.h"], selftest, 4096, target)


@pytest.mark.parametrize("name", ["cortex-m0plus", "cortex-m4f", "cortex-m55", "riscv32"])
def test_it_adds_under_4_kib_to_a_model(name, exported, member):
    result = exported(name)
    assert 0 < len(member(result.path, members.SELF_TEST_IMAGE)) - result.footprint.flash <= 4096
    assert verdict(member(result.path, members.SELF_TEST), result.target) == "self-test passed"


def test_it_is_as_small_for_many_channels_and_outputs_and_a_long_memory(small_model, emulator, tmp_path):
    emulator("cortex-m0plus")
    channels = [Channel(f"x{number}") for number in range(150)]
    late = s.lag(s.channel("x149"), 300)
    outputs = [(Output(f"y{number}"), s.channel(f"x{number}")) for number in range(40)]
    program = build(channels, [*outputs, (Output("late"), late + s.channel("x0"))], Timing(60))
    inputs = np.random.default_rng(0).normal(50, 10, (500, 151)).astype(np.float32)
    model = replace(small_model(), program=program, golden=GoldenTrace.record(program, inputs))
    result = export(model, tmp_path / "m.etb", target="cortex-m0plus")
    bundle = Bundle(result.path)
    assert len(bundle.read(members.SELF_TEST_IMAGE)) - result.footprint.flash <= 4096


def test_the_board_makes_samples_of_any_size_to_the_bit(small_model, emulator, tmp_path):
    emulator("cortex-m7")
    scales = {"zero": 0.0, "small": 1e-12, "negative": -3e-3, "large": 1e14}
    # The part of each sample below a thousandth of its size, magnified.
    shares = {name: s.channel(name) * (1024 / (scale or 1)) for name, scale in scales.items()}
    outputs = [(Output(name), 1000 * (share - s.floor(share))) for name, share in shares.items()]
    program = build([*map(Channel, scales)], outputs, Timing(60))
    inputs = np.random.default_rng(0).uniform(-0.5, 2, (64, 5)) * [0, *scales.values()]
    model = replace(small_model(), program=program, golden=GoldenTrace.record(program, inputs))
    assert {check.result for check in export(model, tmp_path / "m.etb", target="cortex-m7").checks} == {
        "passed"
    }


def test_one_damaged_bit_of_a_weight_fails_it(small_model, exported, member):
    result = exported("cortex-m4f")
    image = member(result.path, members.SELF_TEST)
    (net,) = (node.model for node in small_model().program.nodes if getattr(node, "is_net", False))
    weight = min(map(numpy_helper.to_array, net.graph.initializer), key=lambda own: abs(own.size - 16)).flat[
        3
    ]
    assert image.count(weight.tobytes()) == 1
    damaged = image.replace(weight.tobytes(), np.nextafter(weight, np.float32(9)).tobytes())
    assert verdict(damaged, result.target) == "self-test FAILED"


def test_a_rom_that_takes_nan_as_infinity_fails_it(exported, monkeypatch):
    """Code for a Cortex-M0+ does its own arithmetic, so this builds another target's for that core."""
    code, target = parts(exported("cortex-m7")), load_target("cortex-m0plus")
    assert verdict(rebuilt(*code, target), target) == "self-test passed"
    files = toolchain.sources("support.c", "memory.h", "soft_float.h")
    files["soft_float.h"] = files["soft_float.h"].replace("ALIAS(__aeabi_fadd, et_add)", NAN_AS_INFINITY)
    sources = toolchain.sources
    monkeypatch.setattr(
        toolchain, "sources", lambda *names: files if "support.c" in names else sources(*names)
    )
    monkeypatch.setattr(toolchain, "support_functions", toolchain.support_functions.__wrapped__)
    assert verdict(rebuilt(*code, target), target) == "self-test FAILED"


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("-ffp-contract=off", "passed"),
        ("-ffp-contract=fast", "FAILED"),
        ("-funsafe-math-optimizations", "FAILED"),
    ],
)
def test_options_that_change_the_arithmetic_fail_it(flag, expected, exported, monkeypatch):
    result = exported("cortex-m7")
    toolchain.support_functions(result.target)
    monkeypatch.setattr(toolchain, "_FLAGS", (*toolchain._FLAGS, flag))
    assert verdict(rebuilt(*parts(result), result.target), result.target) == f"self-test {expected}"


def test_a_caller_with_another_layout_of_the_rows_fails_it(exported):
    """As when the header is that of another export."""
    result = exported("cortex-m4f")
    sources, selftest = parts(result)
    shifted = selftest.replace("NULL, inputs, outputs", "NULL, inputs + 1, outputs")
    assert verdict(rebuilt(sources, shifted, result.target), result.target) == "self-test FAILED"
