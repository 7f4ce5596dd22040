import ctypes

import numpy as np
import pytest

from edgethermo_export.backends.native.emit.source import KERNELS
from edgethermo_export.build import toolchain
from edgethermo_export.build.targets import load_target

LOOPS = """
#include "soft_float.h"
#define __SOFTFP__
#define ET_LANES 1
#include "edgethermo_math.h"
#define EACH(name, value) \\
    void name(uint32_t *out, const uint32_t *a, const uint32_t *b, int count) { \\
        for (int i = 0; i < count; i++) out[i] = value; }
EACH(add, __addsf3(a[i], b[i]))
EACH(subtract, __subsf3(a[i], b[i]))
EACH(multiply, __mulsf3(a[i], b[i]))
EACH(divide, __divsf3(a[i], b[i]))
EACH(less, __ltsf2(a[i], b[i]) < 0)
EACH(less_equal, __lesf2(a[i], b[i]) <= 0)
EACH(greater, __gtsf2(a[i], b[i]) > 0)
EACH(greater_equal, __gesf2(a[i], b[i]) >= 0)
EACH(equal, __eqsf2(a[i], b[i]) == 0)
EACH(above, et_above(a[i], b[i], 0))
EACH(not_below, et_above(a[i], b[i], 1))
EACH(from_integer, __floatsisf(a[i]))
EACH(to_integer, __fixsfsi(a[i]))
"""


@pytest.fixture(scope="module")
def soft(tmp_path_factory):
    host, path = load_target(), tmp_path_factory.mktemp("soft") / "soft.so"
    kernels = {"edgethermo_math.h": (KERNELS / "edgethermo_math.h").read_text()}
    code = toolchain.compile_object({"loops.c": LOOPS, **toolchain.sources("soft_float.h"), **kernels}, host)
    path.write_bytes(toolchain.shared_library(code, host))

    def apply(name, a, b):
        out = np.empty(len(a), np.uint32)
        getattr(ctypes.CDLL(path), name)(out.ctypes, a.ctypes, b.ctypes, len(a))
        return out

    return apply


@pytest.fixture(scope="module")
def pairs():
    """Any bits, near neighbours, sparse digits that make ties, and every pair of edges."""
    random = np.random.default_rng(0)
    a, b = random.integers(2**32, size=(2, 200_000), dtype=np.uint32)
    edges = np.uint32(
        [0, 1, 2, 0x7FFFFF, 0x800000, 0x3F800000, 0x3F7FFFFF, 0x7F7FFFFF, 0x7F800000, 0x7FC00000]
    )
    grid = np.meshgrid(*[np.concatenate([edges, edges | 1 << 31])] * 2)
    left = [a, a, a, a & 0xFFFFF001, a & 0x81FFFFFF, grid[0].ravel()]
    right = [b, a ^ b & 0x87FFFFFF, a ^ b & 0x800000FF, b & 0xFFFFF800, b & 0xC0FFFFFF, grid[1].ravel()]
    return np.concatenate(left).view(np.float32), np.concatenate(right).view(np.float32)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide"])
def test_arithmetic_gives_the_hardware_s_bits(name, soft, pairs):
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*pairs)
    actual, missing = soft(name, *pairs), np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(actual.view(np.float32)), missing)
    np.testing.assert_array_equal(actual[~missing], expected.view(np.uint32)[~missing])


@pytest.mark.parametrize("name", ["less", "less_equal", "greater", "greater_equal", "equal"])
def test_comparisons_agree_with_the_hardware(name, soft, pairs):
    np.testing.assert_array_equal(soft(name, *pairs), getattr(np, name)(*pairs))


def test_comparisons_with_a_constant_s_bits_agree_with_the_hardware(soft, pairs):
    np.testing.assert_array_equal(soft("above", *pairs), np.greater(*pairs))
    np.testing.assert_array_equal(soft("not_below", *pairs), np.greater_equal(*pairs))


def test_conversions_agree_with_the_hardware(soft, pairs):
    integers, floats = pairs[0].view(np.int32), pairs[0][abs(pairs[0]) < 2**31]
    np.testing.assert_array_equal(soft("from_integer", integers, integers).view("f4"), integers.astype("f4"))
    np.testing.assert_array_equal(soft("to_integer", floats, floats).view("i4"), floats.astype("i4"))
