import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from edgethermo_export.build import toolchain
from edgethermo_export.exporting import export
from edgethermo_export.verify.benchmarking import Benchmark, Count, Figures, bench
from edgethermo_runtime.bundle import Bundle, pack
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
    /* One sample in the trace, the last, takes longer. */
    volatile long extra[] = {0, EXTRA};
    long turns = TURNS + extra[*(const int *)&inputs[1] == 0x40000000];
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

    def count(turns, extra):
        source = (
            f'#define TURNS {turns}\n#define EXTRA {extra}\n#define LOOP "{LOOPS[name]}"\n{COPY_AND_SPIN}'
        )
        code = toolchain.compile_object({"m.c": source}, result.target)
        if result.target.bare_metal:
            changes = {members.STATIC_LIBRARY: toolchain.static_library({"m.o": code}, result.target)}
        else:
            changes = {members.SHARED_LIBRARY: toolchain.shared_library(code, result.target)}
        return bench(repacked(result.path, changes)).figures.cost

    short, long = count(600, 33), count(1600, 433)
    assert long.worst_instructions - short.worst_instructions == 2000 + 800
    assert long.instructions_per_step - short.instructions_per_step == 2000 + 25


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


@pytest.mark.parametrize("name", ["flash", "RAM", "stack"])
def test_growth_fails_the_gate_by_itself(name, exported, tmp_path):
    old = Bundle(exported("cortex-m7").path)
    key = f"{name.lower()}_bytes"
    grown = old.manifest._replace(build=old.manifest.build | {key: old.manifest.build[key] * 6 // 5})
    (tmp_path / "new.etb").write_bytes(pack(grown, {name: old.read(name) for name in old.manifest.files}))
    result = bench(tmp_path / "new.etb", old.path, threshold=50, size_threshold=19)
    assert [gate["name"] for gate in result.to_json()["gates"] if not gate["passed"]] == [name]
    with pytest.raises(CheckFailed, match=f"Regression in: {name}.*--size-threshold"):
        result.require()
    assert replace(result, size_threshold_percent=21).passed


def test_a_worse_worst_tick_fails_the_gate_though_the_mean_is_the_same():
    old, new = (Figures("m.etb", "m4", "native", Count(1000, worst, ""), {}) for worst in (1200, 1400))
    assert [check.result for check in Benchmark(new, old).checks] == ["passed", "failed", *["not run"] * 3]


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
