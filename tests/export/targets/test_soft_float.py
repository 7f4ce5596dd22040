import ctypes

import numpy as np
import pytest

from edgethermo_export.backends import native
from edgethermo_export.build import toolchain
from edgethermo_export.build.targets import load_target

LOOPS = """
#include "soft_float.h"
#define EACH(name, value) \\
    void each_##name(__typeof__(value) *out, const float *x, const float *y, int count) { \\
        for (int i = 0; i < count; i++) { a = x[i], b = y[i], out[i] = value; } }
static float a, b;
EACH(add, __addsf3(a, b))
EACH(subtract, __subsf3(a, b))
EACH(multiply, __mulsf3(a, b))
EACH(divide, __divsf3(a, b))
EACH(sqrt, et_sqrt(a))
EACH(floor, et_floor(a))
EACH(exp, et_exp(a))
EACH(log, et_log(a))
EACH(less, __ltsf2(a, b) < 0)
EACH(less_equal, __lesf2(a, b) <= 0)
EACH(greater, __gtsf2(a, b) > 0)
EACH(greater_equal, __gesf2(a, b) >= 0)
EACH(equal, __eqsf2(a, b) == 0)
EACH(above, et_above(et_bits(a), et_bits(b), 0))
EACH(not_below, et_above(et_bits(a), et_bits(b), 1))
EACH(from_integer, __floatsisf(et_bits(a)))
EACH(to_integer, __fixsfsi(a))
"""


@pytest.fixture(scope="module")
def soft(tmp_path_factory):
    host, path = load_target(), tmp_path_factory.mktemp("soft") / "soft.so"
    files = {"loops.c": LOOPS, **toolchain.sources("soft_float.h")}
    arithmetic = native.kernels_for("".join(files.values()), native.Options(lanes=1, soft_float=True))
    code = toolchain.compile_object(files | {"arithmetic.h": arithmetic}, host)
    path.write_bytes(toolchain.shared_library(code, host))

    def apply(name, a, b):
        out = np.empty(len(a), np.uint32)
        getattr(ctypes.CDLL(path), f"each_{name}")(out.ctypes, a.ctypes, b.ctypes, len(a))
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


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "sqrt", "floor"])
def test_arithmetic_gives_the_hardware_s_bits(name, soft, pairs):
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*pairs[: getattr(np, name).nin])
    actual, missing = soft(name, *pairs), np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(actual.view(np.float32)), missing)
    np.testing.assert_array_equal(actual[~missing], expected.view(np.uint32)[~missing])


@pytest.mark.parametrize(("name", "atol"), [("exp", 2e-45), ("log", 1e-7)])
def test_exponentials_and_logarithms_are_within_a_few_bits(name, atol, soft, pairs):
    values = np.concatenate([pairs[0], np.linspace(-110, 90, 200_001, dtype=np.float32)])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(values.astype(float)).astype(np.float32)
    np.testing.assert_allclose(soft(name, values, values).view("f4"), expected, rtol=5e-7, atol=atol)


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
