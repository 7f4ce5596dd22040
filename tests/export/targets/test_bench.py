import json
from xml.etree import ElementTree

import pytest

from edgethermo_export.build import toolchain
from edgethermo_export.exporting import export
from edgethermo_export.verify.benchmarking import bench
from edgethermo_runtime.bundle import manifest as members
from edgethermo_runtime.errors import BadInput, CheckFailed

# Each turn of the loop is two instructions.
LOOPS = {
    "aarch64": "1: subs %w0, %w0, 1; b.ne 1b",
    "armv7": "1: subs %0, #1; bne 1b",
    "riscv64": "1: addi %0, %0, -1; bnez %0, 1b",
    "cortex-m4f": "1: subs %0, #1; bne 1b",
    "cortex-m0plus": "1: subs %0, #1; bne 1b",
    "riscv32": "1: addi %0, %0, -1; bnez %0, 1b",
}
COPY_AND_SPIN = """
void model_reset(void *state) {}
void model_step(void *state, const float *settings, const float *inputs, float *outputs) {
    long turns = TURNS;
    __asm__ volatile(LOOP : "+r"(turns) : : "cc");
    outputs[0] = inputs[1];
}
void model_replay(void *state, const float *settings, const float *inputs, float *outputs) {
    model_step(state, settings, inputs, outputs);
}
"""


@pytest.mark.parametrize("name", LOOPS)
def test_a_count_is_exact(name, model_of, emulator, repacked, tmp_path):
    emulator(name)
    result = export(model_of(lambda x: x), tmp_path / "copy.etb", target=name)
    if result.target.runs_here():
        pytest.skip("this machine times such a bundle")

    def count(turns):
        source = f'#define TURNS {turns}\n#define LOOP "{LOOPS[name]}"\n{COPY_AND_SPIN}'
        code = toolchain.compile_object({"m.c": source}, result.target)
        if result.target.bare_metal:
            changes = {members.STATIC_LIBRARY: toolchain.static_library({"m.o": code}, result.target)}
        else:
            changes = {members.SHARED_LIBRARY: toolchain.shared_library(code, result.target)}
        return bench(repacked(result.path, changes)).figures.cost.instructions_per_step

    assert count(1600) - count(600) == 2000


@pytest.mark.parametrize("name", ["riscv64", "cortex-m7"])
def test_the_gate_compares_counts_and_never_calls_them_latency(name, exported):
    small, large = exported(name, 8).path, exported(name).path
    assert bench(small, small, threshold=0).ratio == 1
    result = bench(large, small)
    assert result.to_json()["measure"] == "instruction count"
    assert "min_us" not in result.to_json()
    assert "µs" not in str(result)
    with pytest.raises(CheckFailed, match="Regression"):
        result.require()


def test_the_command_gives_the_figures_of_the_contract(cli, exported):
    figures = json.loads(cli("bench", exported().path, "--json", "--seconds", 0.01).stdout)
    assert 0 < figures["min_us"] <= figures["median_us"] <= figures["p99_us"]


def test_a_model_with_many_times_the_work_fails_the_gate(cli, exported, tmp_path):
    small, large, report = exported("host", 8).path, exported("host", 64).path, tmp_path / "junit.xml"
    result = cli("bench", large, "--against", small, "--json", "--junit", report, "--seconds", 0.05, status=1)
    assert json.loads(result.stdout)["passed"] is False
    assert ElementTree.parse(report).find(".//failure") is not None
    assert bench(small, large, seconds=0.05).passed


@pytest.mark.parametrize("name", ["host", "riscv64"])
def test_wrong_answers_are_not_measured(name, exported, repacked, member):
    other = member(exported(name, 8).path, members.SHARED_LIBRARY)
    with pytest.raises(CheckFailed, match="differ from the reference"):
        bench(repacked(exported(name).path, {members.SHARED_LIBRARY: other}))


def test_a_time_and_a_count_are_not_compared(exported):
    with pytest.raises(BadInput, match="cannot be compared"):
        bench(exported().path, exported("riscv64").path)
