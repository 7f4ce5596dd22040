import pytest

from edgethermo_export.build import elf, toolchain
from edgethermo_export.build.targets import load_target
from edgethermo_export.verify.execution import running
from edgethermo_runtime.errors import BadInput

LINUX = ["x86-64-v2", "x86-64-v3", "aarch64", "armv7", "riscv64"]

MEMORY = """
#include "linux.h"
void *memmove(void *, const void *, size_t), *memset(void *, int, size_t);
static _Alignas(64) unsigned char actual[160];
static int run(char **arguments) {
    for (size_t size = 0; size < 80; size++)
        for (size_t to = 0; to < 44; to += 1 + to / 4)
            for (size_t from = 0; from < 44; from += 1 + from / 4) {
                for (size_t i = 0; i < sizeof actual; i++) actual[i] = i;
                memmove(actual + to, actual + from, size);
                for (size_t i = 0; i < sizeof actual; i++)
                    if (actual[i] != (i - to < size ? i - to + from : i)) return 1;
                memset(actual + to, 200, size);
                for (size_t i = 0; i < sizeof actual; i++)
                    if (actual[i] != (i - to < size ? 200 : i)) return 2;
            }
    return !write_all(STANDARD_OUTPUT, arguments[0], 2);
}
"""

CHAIN = """
#define FRAME(name, bytes, calls) \\
    __attribute__((noinline)) static void name(int n) { \\
        volatile char frame[bytes]; frame[n] = 1; calls; frame[0]; }
FRAME(leaf, 3000, )
FRAME(beside, 2000, )
FRAME(middle, 1000, leaf(n); beside(n))
void top(int n) { beside(n); middle(n); }
"""


@pytest.mark.parametrize("name", LINUX)
def test_the_memory_functions_handle_every_overlap_and_alignment(name, emulator):
    emulator(name)
    target = load_target(name)
    code = toolchain.compile_object({"main.c": MEMORY, **toolchain.sources("linux.h")}, target)
    with running(toolchain.executable([code], target), target, ["ok"]) as process:
        assert process.stdout.read() == b"ok"


@pytest.mark.parametrize("name", [*LINUX, "cortex-m4f"])
def test_the_stack_bound_follows_the_deepest_chain_of_calls(name):
    code = toolchain.compile_object({"chain.c": CHAIN}, load_target(name))
    assert 4000 <= elf.stack_bound([code], ["top"]) < 4600


def test_a_frame_of_unknown_size_has_no_bound():
    source = "void top(int n) { volatile char frame[n]; frame[0] = 1; }"
    with pytest.raises(ValueError, match="top"):
        elf.stack_bound([toolchain.compile_object({"vla.c": source}, load_target("cortex-m4f"))], ["top"])


def test_a_library_that_needs_libc_does_not_link():
    target = load_target("aarch64")
    code = toolchain.compile_object(
        {"a.c": "float expf(float); float f(float x) { return expf(x); }"}, target
    )
    with pytest.raises(BadInput, match="undefined symbol: expf"):
        toolchain.shared_library(code, target)
