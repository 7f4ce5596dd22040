import math
import re
import subprocess

import numpy as np
import pytest

from edgethermo_export import signals as s
from edgethermo_export.assembly import build
from edgethermo_export.backends import native
from edgethermo_export.build.replay import compiled
from edgethermo_export.build.targets import load_target
from edgethermo_runtime.interface import Channel, Durable, Output
from tests.export.backends.engines import USUAL, assert_all_agree, program_of, stream

A, B, C = map(s.channel, ("x0", "x1", "x2"))


def random_formula(random, size):
    """Vectors of three, grown from the channels by exact operations, windows and feedback."""
    loops = [s.Feedback(random.normal(size=3)) for _ in range(3)]
    pool = [s.concat([A, B, C]), s.concat([C, 0.25, s.clock() / 1e5]), *loops]
    forms = [
        lambda a, b: a + b,
        lambda a, b: a - b[::-1],
        lambda a, b: a * b[int(random.integers(3))] - random.normal(size=3),
        lambda a, b: a / (abs(b) + 1),
        lambda a, b: s.fill(a, b),
        lambda a, b: s.fill(a, -1),
        lambda a, b: s.where((a > b) | ~(a >= 0) & s.equal(b, b), -a, s.floor(b * 3)),
        lambda a, b: s.minimum(a, s.maximum(b, s.setting("floor", -0.5, ""))),
        lambda a, b: s.lag(a, int(random.integers(1, 9))) - b,
        lambda a, b: s.total(s.window(a, int(random.integers(1, 12)))),
        lambda a, b: s.total(s.fill(s.window(a, 5), 1) * s.window(b, 7)[2:]),
        lambda a, b: s.window(a[0], 9)[[0, 4, 7]] * s.window(b[1], 6)[[0, 1, 5]],
        lambda a, b: s.window(s.window(a, 3), 4)[1, :, 2] + s.any_of(s.isnan(s.window(b, 30))),
        lambda a, b: s.total(s.window(s.concat([a, 2.0]), 150)[::2, [3, 0, 1]]),
    ]
    for _ in range(size):
        a, b = (pool[i] for i in random.integers(len(pool), size=2))
        pool.append(forms[random.integers(len(forms))](a, b))
    loops[0].feed(s.clip(s.fill(pool[-1], 0), -5, 5))
    loops[1].feed(loops[0])
    loops[2].feed(s.lag(loops[1], 2))
    return s.concat(pool)


@pytest.mark.parametrize("seed", range(6))
def test_exact_operations_give_the_same_bits_on_every_back_end(seed):
    formula = random_formula(np.random.default_rng(seed), 40)
    inputs = stream(400, 3, seed=seed)
    inputs[200:] = stream(200, 3, missing=0.05, seed=seed)
    assert_all_agree(
        program_of(formula, 3),
        inputs,
        engines=["onnx", ("avx2", "neon")[seed % 2], ("scalar", "scalar-whole-window", "smallest")[seed % 3]],
    )


@pytest.mark.parametrize("options", [native.Options(), native.Options(lanes=1, packs=False, unroll=32)])
def test_a_long_side_of_a_choice_runs_only_when_it_is_taken_and_changes_no_value(options):
    def long(value, other):
        for _ in range(15):
            value = abs(value - other) / (value * value + 1)
        return value

    before, pair = s.Feedback(np.zeros(2)), s.concat([A, B])
    shared = s.fill(pair * 3, 1)
    inner = s.where(B > 0, 2, long(before, shared))
    outer = s.where(A > 0, long(inner, s.lag(pair, 3)), shared)
    before.feed(shared + 1)
    program = program_of(s.concat([outer, s.where(C > 0, long(C, before[0]), -C)]), 3)
    code = native.generate(program, options).files["model.c"]
    assert re.search(r"float x\d+ = -inputs\[3\];\n +if \(", code)
    assert_all_agree(program, stream(200, 3, missing=0.05), engines=["avx2" if options.packs else "scalar"])


def test_a_long_test_of_many_values_runs_only_when_it_is_asked_for():
    values = s.concat([B, C, B + C])
    for _ in range(15):
        values = abs(values - 1) / (values * values + 1)
    program = program_of(s.where(s.where(A > 0, values > 0.5, 1), B, C), 3)
    assert re.search(
        r"et_mask v\d+ = .*;\n +if \(", native.generate(program, native.Options()).files["model.c"]
    )
    assert_all_agree(program, stream(200, 3, missing=0.05), engines=["avx2"])


EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 3.0, 1e-45, -3e38, 3e38, math.inf, -math.inf, math.nan]


def random_scalars(random, size):
    """Formulas rich in constants, truth values and bounds, which is what the simplifier works on."""
    loops = [s.Feedback(start) for start in (0, 1, 0, math.nan)]
    pool = [A, B, *loops, s.number(A > 0), s.fill(B, 1)]
    forms = [
        lambda a, b, k: a + b,
        lambda a, b, k: a * b,
        lambda a, b, k: -a * k,
        lambda a, b, k: abs(a) - k,
        lambda a, b, k: k / (abs(a) + 1),
        lambda a, b, k: s.floor(a) / 0.5,
        lambda a, b, k: s.number(a <= k) + s.number(b < a) + s.number(s.equal(a, k)),
        lambda a, b, k: s.number(s.isnan(a) | (b > k)),
        lambda a, b, k: s.where((a >= k) & ~(b > 1), a, math.nan),
        lambda a, b, k: s.where((abs(a - b) < 3) | (abs(a) <= k), a, k),
        lambda a, b, k: s.number(s.any_of(s.equal(a, s.concat([k, 3, -1, 1e-45])))),
        lambda a, b, k: s.where(a > 0.5, k, 0),
        lambda a, b, k: s.clip(s.fill(a, k), -1, 1),
        lambda a, b, k: s.clip(s.fill(a, 0), k, s.parameter(random.choice(EDGES))),
        lambda a, b, k: s.maximum(a, k) + s.number(k) * 2,
        lambda a, b, k: s.maximum(a, b),
        lambda a, b, k: s.minimum(k, a),
    ]
    for _ in range(size):
        a, b = (pool[i] for i in random.integers(len(pool), size=2))
        k = s.parameter(random.choice(EDGES)) if random.random() < 0.3 else random.choice(EDGES)
        pool.append(forms[random.integers(len(forms))](a, b, k))
    for loop, value in zip(
        loops, [pool[-1] > 0, 1, s.clip(s.fill(pool[-2], 2), 0, 3), pool[-3]], strict=True
    ):
        loop.feed(value)
    return s.concat(pool)


@pytest.mark.parametrize("seed", range(4))
def test_simplifying_changes_no_value_even_at_the_edges_of_float32(seed):
    program = program_of(random_scalars(np.random.default_rng(seed), 400), 2)
    inputs = np.float32([[0, a, b] for a in EDGES for b in EDGES])
    assert_all_agree(program, inputs, engines=[("scalar", "soft")[seed % 2], "smallest"])


def test_a_small_core_computes_nothing_that_is_known_beforehand():
    seen, never = s.Feedback(np.zeros(3)), s.Feedback(0)
    never.feed(0)
    x = s.concat([A, B, math.nan])
    known = seen.feed((seen > 0.5) | ~s.isnan(x) & (never < 1))
    program = program_of(s.where(known, s.clip(s.fill(x, 7), 0, 9) * [1, 0.25, 3], 0), 2)
    code = native.generate(program, native.Options(lanes=1, unroll=32)).files["model.c"]
    step = code[code.index("const uint32_t tick") : code.index("asset->tick = (")]
    assert not re.search(r"ET_FOR|ET_NAN|work|delays\[3\]|\* 1\.0f|\* 3\.0f", step)


def test_elementary_functions_hold_parity_over_their_range_and_at_its_edges():
    formula = s.concat([s.exp(A), s.log(B), s.sqrt(B), s.tanh(A), s.sin(A), s.cos(A), B**C, A**2, A**-3.0])
    inputs = stream(3000, 3)
    inputs[:, 1] *= 25
    inputs[:, 2] = np.exp(inputs[:, 2] * 2)
    edges = [0, -1, 1, math.nan, 88.5, 100, -100]
    inputs[:49, 1:] = [[a, a, b] for a in edges for b in (0, 1, 2, -2, 0.5, 3, math.nan)]
    assert_all_agree(program_of(formula, 3), inputs, engines=[*USUAL, "soft"], rtol=2e-6, atol=5e-7)


@pytest.mark.parametrize("shape", [(1,), (3,), (5, 9), (24, 70)])
def test_products_with_weights_hold_parity(shape):
    weights = np.random.default_rng(1).normal(size=(37, shape[-1])) / 6
    rows = s.window(A, 37) if len(shape) == 1 else s.window(s.window(A, 37) * B, shape[0])
    assert_all_agree(program_of(rows @ weights, 2), stream(90, 2), atol=1e-5)


def test_a_long_window_is_summed_in_logarithmic_work():
    program = program_of(s.total(s.window(A, 1024)), 1)
    code = native.generate(program, native.Options()).files["model.c"]
    assert len(re.findall(r"= t\d+\[-\d+\] \+ ", code)) == 10
    assert "ET_FOR" not in code[code.index("void model_asset_step") :]
    assert_all_agree(program, stream(1100, 1), engines=["avx2"])


def test_a_chain_of_element_wise_work_is_one_loop_that_stores_only_its_result():
    x = s.concat([A, B, C])
    formula = s.where(s.isnan(x), 0, s.clip(x * np.arange(3) + 1, -2, 2))
    code = native.generate(program_of(formula, 3), native.Options(lanes=1)).files["model.c"]
    code = code[code.index("void model_asset_step") :]
    assert code.count("ET_FOR") == 1
    assert re.findall(r"(\w+)\[i\] =", code) == ["outputs"]


def test_history_takes_little_more_room_than_its_window():
    state = native.generate(program_of(s.lag(A, 520), 1), native.Options(lanes=1)).state
    assert state.size < 1.3 * 4 * 520


def test_settings_and_durable_values_are_reachable_by_name():
    count = s.Feedback(np.zeros(2), durable="life")
    total = count.feed(count + s.setting("rate", 2, "per tick"))
    program = build([Channel("x0")], [(Output("life"), total[1]), (Output("old"), s.lag(A, 20))])
    runner = compiled(program, load_target())
    assert runner.step(0, 1)[0] == 2
    runner.configure({"rate": 5})
    assert runner.step(0, 1)[0] == 7
    assert runner.durable() == {Durable("life"): [7, 7]}


def test_names_stay_text_in_the_header():
    names = ['*/ #error "out" /*', "??/\n#error", "温度", "clock", "a b", "a-b", "$x"]
    outputs = [(Output(name, unit=name), s.channel(name) + s.setting(name, 1, name)) for name in names]
    runner = compiled(build([Channel(name, name) for name in names], outputs), load_target())
    assert runner.step(0, *range(7)) == list(range(1, 8))


def test_the_header_gives_each_label_a_name_and_its_text(installed, tmp_path):
    labels = ("", "oil: limit", "oil limit", '*/ "温度" ??/')
    plan = Channel("x0", role="plan", column="load */", horizon_s=3600)
    program = build([plan], [(Output("y"), A), (Output("why", "label", labels=labels), A)])
    header = native.generate(program, native.Options()).files["model.h"]
    assert "is expected to read 3600 s from now" in header
    (tmp_path / "main.c").write_text(
        f"{header}#include <stdio.h>\nint main(void) {{ for (int i = MODEL_LABEL_WHY_NONE; i < 4; i++)"
        "puts(model_label(MODEL_OUT_WHY, i)); return model_label(MODEL_OUT_WHY, 4) || model_label(0, 1); }"
    )
    subprocess.run([installed("gcc"), "-std=c99", "-Wall", "-Werror", "main.c"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"]).decode().splitlines() == list(labels)
