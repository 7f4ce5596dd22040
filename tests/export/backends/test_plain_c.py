"""The generated C as a firmware team's build sees it."""

import re
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from edgethermo_export import signals as s
from edgethermo_export.backends import native
from edgethermo_export.build import toolchain
from edgethermo_export.build.targets import load_target, target_names
from edgethermo_export.passes.forests import compact
from edgethermo_export.passes.rounding import rounded
from edgethermo_export.program.model import GoldenTrace, Model
from tests.export.backends.engines import program_of, stream
from tests.export.backends.test_trees import Y, bagged, boosted
from tests.export.targets.conftest import WINDOW, lstm

STRICT = [
    "-std=c99",
    "-pedantic",
    "-Wall",
    "-Wextra",
    "-Wconversion",
    "-Wdouble-promotion",
    "-Wshadow",
    "-Werror",
]
X = s.concat([s.channel(f"x{i}") for i in range(4)])


@cache
def with_every_kernel():
    """Two programs that between them hold all that any family is made of."""
    x, level = X[0], s.Feedback(s.parameter(np.ones(4)))
    functions = [
        s.exp,
        s.log,
        s.sqrt,
        s.sin,
        s.cos,
        s.tanh,
        s.floor,
        abs,
        lambda y: y**x,
        lambda y: s.maximum(y, x),
    ]
    trees = [boosted(Y, 3)[0], bagged(Y[:, 0], 1, max_leaf_nodes=60)[0], boosted(Y[:, 0], 33, max_depth=3)[0]]
    net = s.net(lstm(16, np.random.default_rng(0)), s.window(X[:2], WINDOW))
    parts = [
        *(function(X) for function in functions),
        *(s.forest(model, X) for model in [*trees, compact(trees[0], 20)]),
        level.feed(
            s.where((x > 1) & ~s.isnan(X) | s.any_of(s.equal(x, np.arange(1, 9))), level, s.lag(X, 30))
        ),
        s.total(s.window(x, 300) * s.parameter(np.ones(300))) + s.setting("gain", 1, ""),
        net,
    ]
    whole = program_of(s.concat(parts), 4)
    small = program_of(net, 4)
    return whole, rounded(
        Model(small, GoldenTrace.record(small, stream(2, 4)), {}), "int8", True
    ).model.program


@cache
def sources(target):
    options = native.Options.for_target(load_target(target))
    forms = [(program, options) for program in with_every_kernel()]
    forms += [(forms[0][0], replace(options, smallest=True))] * (target in ("portable", "cortex-m0plus"))
    return [native.generate(*form).files for form in forms]


def quietly(files, folder, *command):
    for name, text in files.items():
        (folder / name).write_text(text)
    result = subprocess.run(
        [*command, *STRICT, "model.c", "model_parameters.c"], cwd=folder, capture_output=True, text=True
    )
    assert not result.returncode, result.stderr


def distinct_targets():
    kinds = {
        (native.Options.for_target(t), t.architecture): t.name for t in map(load_target, target_names()[1:])
    }
    return sorted(kinds.values())


@pytest.mark.parametrize("name", distinct_targets())
def test_no_compiler_warns(name, installed, tmp_path):
    target = load_target(name)
    triple = toolchain._ARCHITECTURE_FLAGS[target.architecture][0]
    flags = [flag.removesuffix("_zicsr") for flag in target.flags if flag.startswith("-m")]
    for files in sources(name):
        quietly(files, tmp_path, installed("clang"), "-fsyntax-only", "-ffreestanding", triple, *flags)
        if target.architecture == "cortex-m":
            abi = [] if "-mfloat-abi=soft" in flags else ["-mfloat-abi=hard"]
            quietly(files, tmp_path, installed("arm-none-eabi-gcc"), "-fsyntax-only", *flags, *abi)
        else:
            quietly(files, tmp_path, installed("gcc"), "-fsyntax-only", *flags * target.runs_here())


def test_gcc_finds_nothing_to_warn_of_as_it_optimises(installed, tmp_path):
    core = ["-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"]
    quietly(sources("cortex-m4f")[1], tmp_path, installed("arm-none-eabi-gcc"), *core, "-O2", "-c")


def test_portable_code_has_no_extension(installed, tmp_path):
    for files in sources("portable"):
        code = re.sub(r"(?s)/\*.*?\*/", "", "".join(files.values()))
        asked = {"__cplusplus", "__FAST_MATH__", "__FINITE_MATH_ONLY__", "__SOFTFP__"}
        assert set(re.findall(r"(?i)\b_\w+|pragma|\basm\b|builtin", code)) <= asked
        quietly(files, tmp_path, installed("clang"), "-fsyntax-only", "-DEDGETHERMO_SOFT_FLOAT")


def test_cppcheck_reports_only_what_the_manual_says(installed, tmp_path):
    for name, text in sources("cortex-m4f")[1].items():
        (tmp_path / name).write_text(text)
    options = ["-q", "--enable=warning,style,portability,performance", "-D__GNUC__", "--template={id}"]
    said = subprocess.run(
        [installed("cppcheck"), *options, "model.c"], cwd=tmp_path, capture_output=True, text=True
    )
    manual = (Path(__file__).parents[3] / "docs/firmware.md").read_text(encoding="utf-8")
    assert said.stderr
    assert not [finding for finding in said.stderr.split() if f"`{finding}`" not in manual]


def test_only_the_kernels_that_a_model_uses_are_written():
    code = native.generate(program_of(s.exp(X), 4), native.Options(lanes=1)).files["model.c"]
    defined = re.findall(r"(?m)^ET_[A-Z]+ .*?(et_\w+)\(", code)
    assert "et_exp" in defined
    assert not [name for name in defined if len(re.findall(rf"\b{name}\b", code)) < 2]
    assert len(code.splitlines()) < 250


def test_code_that_needs_an_fpu_refuses_a_rom_that_loses_nan(installed, tmp_path):
    build = [
        installed("arm-none-eabi-gcc"),
        "-fsyntax-only",
        "-mcpu=cortex-m0plus",
        "-DLIB_PICO_FLOAT_PICO=1",
    ]
    quietly(sources("cortex-m4f")[1], tmp_path, *build, "-DPICO_FLOAT_PROPAGATE_NANS=1")
    with pytest.raises(AssertionError, match="PICO_FLOAT_PROPAGATE_NANS"):
        quietly(sources("cortex-m4f")[1], tmp_path, *build)
