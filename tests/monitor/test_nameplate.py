"""The worked examples are those published for IEC 60076-7."""

import numpy as np
import pandas as pd
import pytest

from edgethermo_export.build.replay import compiled
from edgethermo_export.build.targets import load_target
from edgethermo_export.program.reference import Reference
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Durable
from tests.export.backends.engines import ENGINES
from tests.monitor.rig import PLATE, rig, screened, simulated

ONAF = {**PLATE, "top_oil_rise": 38.3, "hot_spot_gradient": 20.3, "loss_ratio": 1000}
OF = {**PLATE, "cooling": "OF", "top_oil_rise": 56, "hot_spot_gradient": 22, "loss_ratio": 6}
EVERY_ENGINE = {
    "reference": lambda program, inputs: Reference(program).replay(inputs),
    **{name: ENGINES[name] for name in ("onnx", "avx2", "scalar-whole-window")},
}


@pytest.fixture(scope="module")
def minutes():
    return simulated(3, period_s=60)


@pytest.fixture(scope="module")
def onaf(minutes):
    return rig(minutes, forecast=False, nameplate=ONAF).program


@pytest.fixture(scope="module")
def of(minutes):
    return rig(minutes, forecast=False, nameplate=OF).program


def run(program, loads, ambient, oil=np.nan, engine="avx2"):
    """`loads` are per unit, one for each tick."""
    inputs = np.column_stack(np.broadcast_arrays(0, 1000 * np.asarray(loads), ambient, oil)).astype(
        np.float32
    )
    return pd.DataFrame(
        EVERY_ENGINE[engine](program, inputs), columns=[o.name for o in program.interface.outputs]
    )


@pytest.mark.parametrize("engine", EVERY_ENGINE)
def test_the_load_step_example(onaf, engine):
    until, loads = [190, 365, 500, 705, 730, 745], [1, 0.6, 1.5, 0.3, 2.1, 0]
    # At no load, this first row's ambient puts the oil at the example's 38.3 °C.
    ambient = [38.3 - 38.3 / 1001**0.8] + [25.6] * 745
    outputs = run(onaf, [0, *np.repeat(loads, np.diff(until, prepend=0))], ambient, engine=engine)
    # At minute 500 the published 127.0 is 1 K under what the equations give.
    np.testing.assert_allclose(outputs.hot_spot[until], [83.8, 54, 128.05, 37.54, 138.6, 75.3], atol=0.1)


@pytest.mark.parametrize("engine", EVERY_ENGINE)
def test_the_overload_example(of, engine):
    assert run(of, [0.8] + [1.4] * 30, 20, engine=engine).hot_spot[30] == pytest.approx(114.2, abs=0.1)


def test_a_long_period_gives_the_same_hot_spot():
    quarters = rig(simulated(20, period_s=900), forecast=False, nameplate=OF).program
    assert run(quarters, [0.8, 1.4, 1.4], 20).hot_spot[2] == pytest.approx(114.2, abs=0.1)


@pytest.mark.parametrize(
    ("paper", "rates"), [("plain", [0.125, 1, 4, 16, 128]), ("upgraded", [0.036, 0.282, 1, 3.29, 17.2])]
)
def test_ageing_rates_from_a_measured_top_oil(minutes, paper, rates):
    program = rig(minutes, nameplate={**PLATE, "paper": paper}).program
    for engine in ("reference", "avx2"):
        outputs = run(program, 0, 20, np.repeat([80, 98, 110, 122, 140], 2), engine)
        np.testing.assert_allclose(outputs.ageing_rate[::2], rates, rtol=0.01)
        assert outputs.life_used[9] == pytest.approx(sum(rates) / 30, rel=0.01)


def test_back_ends_agree_to_the_bit_in_a_severe_overload(onaf):
    loads = 1.6 + np.random.default_rng(0).random(300)
    first, *others = (run(onaf, loads, 35, engine=engine) for engine in EVERY_ENGINE)
    exact = ["hot_spot", "time_to_limit", "permissible_load_30min", "permissible_load_2h"]
    for other in others:
        pd.testing.assert_frame_equal(other[exact], first[exact], check_exact=True)
        np.testing.assert_allclose(
            other[["ageing_rate", "life_used"]], first[["ageing_rate", "life_used"]], rtol=2e-6
        )


@pytest.mark.parametrize("plate", ["of", "onaf"])
def test_the_time_to_the_limit_is_never_late_and_little_early(plate, request):
    program = request.getfixturevalue(plate)
    for load in np.arange(1.2, 2.2, 0.08):
        outputs = run(program, [0.6] + [load] * 600, 25)
        if reached := int(np.argmax(outputs.hot_spot >= 120)):
            hot = outputs.hot_spot[reached - 1 : reached + 1]
            left = np.interp(120, hot, hot.index) - np.arange(1, reached)
            said = outputs.time_to_limit[1:reached]
            assert (said <= left + 0.01).all()
            assert (said >= 0.94 * left - 1).all()
            assert outputs.time_to_limit[[0, reached]].tolist() == [1440, 0]


@pytest.mark.parametrize(("name", "duration"), [("permissible_load_30min", 30), ("permissible_load_2h", 120)])
def test_the_permissible_load_just_reaches_the_limit(of, name, duration):
    allowed = run(of, [0.9] * 2, 30)[name][1] / 1000
    assert 1 < allowed < 1.5
    assert 119.7 < run(of, [0.9] + [allowed] * duration, 30).hot_spot.max() <= 120.01


def test_an_outage_uses_no_life_and_loses_none(of):
    outputs = run(of, [1] * 10 + [np.nan] * 100 + [1], 20)
    assert outputs.life_used[9:70].nunique() == 1
    assert outputs.loc[70:109, :"permissible_load_2h"].isna().all(axis=None)
    assert outputs.life_used[110] == pytest.approx(1.1 * outputs.life_used[9])


@pytest.fixture(scope="module")
def cycling(minutes, of):
    """A program that reads the top oil, and two days of daily overloads that obey its nameplate."""
    turns = 2 * np.pi * np.arange(2880) / 1440
    load, ambient = 0.8 - 0.45 * np.cos(turns), 20 - 3 * np.cos(turns - 1)
    settled = ambient + 52 * ((1 + 6 * load**2) / 7) ** 0.8
    oil = pd.Series(settled).ewm(alpha=-np.expm1(-1 / 75), adjust=False).mean().to_numpy()
    noise = np.random.default_rng(0).normal(size=(3, 2880)) * [[0.005], [0.1], [0.1]]
    readings = dict(zip(["loads", "ambient", "oil"], noise + np.array([load, ambient, oil]), strict=True))
    return rig(minutes, nameplate=PLATE).program, readings


@pytest.mark.parametrize(
    ("bad", "within"),
    [
        ({"loads": np.nan}, 0.05),
        ({"loads": 6}, 0.05),
        ({"ambient": np.nan}, 0.001),
        ({"oil": np.nan}, 0.02),
        ({"oil": 190}, 0.02),
        ({"loads": np.nan, "ambient": np.nan}, 0.25),
        ({"oil": np.nan, "ambient": np.nan}, 0.25),
    ],
    ids=str,
)
def test_ageing_goes_on_from_what_is_known_and_is_counted_as_estimated(cycling, bad, within):
    program, readings = cycling
    is_bad = (np.arange(2880) >= 1440) & (np.arange(2880) < 2800)
    clean = run(program, **readings)
    outputs = run(program, **readings | {name: np.where(is_bad, bad[name], readings[name]) for name in bad})
    assert clean.life_estimated.iloc[-1] == 0
    right = clean.life_used.iloc[-1] - clean.life_used[1439]
    assert right > 50
    assert outputs.life_used.iloc[-1] - outputs.life_used[1439] == pytest.approx(right, rel=within)
    assert outputs.life_estimated.iloc[-1] == pytest.approx(right, rel=within + 0.001)


@pytest.mark.parametrize("last_load", [1.2, 6])
def test_a_power_cut_ages_nothing_and_comes_to_rest(cycling, last_load):
    program, readings = cycling
    rows = np.column_stack([np.zeros(2880), 1000 * readings["loads"], readings["ambient"], readings["oil"]])
    rows[710:720, 1] = 1000 * last_load
    runner, gap = compiled(program, load_target()), np.float32([[0, np.nan, np.nan, np.nan]])
    runner.replay(rows[:720].astype(np.float32))
    lives = [runner.durable()[Durable(role)] for role in ("life_used", "life_estimated")]
    ends = []
    for ticks in (program.interface.memory, 3 * program.interface.memory):
        runner.reset()
        runner.replay(np.vstack([rows[:720], gap.repeat(ticks, 0)]).astype(np.float32))
        assert [runner.durable()[Durable(role)] for role in ("life_used", "life_estimated")] == lives
        ends.append(np.array(runner.replay(rows[720:900].astype(np.float32))))
    np.testing.assert_array_equal(*ends)


def test_life_keeps_counting_after_forty_years(of):
    runner = compiled(of, load_target())
    runner.set_durable({Durable("life_used"): [350_000, 0]})
    outputs = np.reshape(
        runner.replay(np.tile(np.float32([0, 800, 20, np.nan]), (200_000, 1))), (200_000, -1)
    )
    names = [output.name for output in of.interface.outputs]
    rate, life = outputs[-1, [names.index("ageing_rate"), names.index("life_used")]]
    assert np.float32(350_000) + rate / np.float32(60) == 350_000
    assert life - 350_000 == pytest.approx(200_000 * rate / 60, rel=1e-3)


def test_without_a_nameplate_nothing_is_guessed(full, days):
    assert "hot_spot" not in [output.name for output in full.program.interface.outputs]
    with pytest.raises(BadInput, match="--ambient"):
        screened(days, 200, load=["load"], config={"nameplate": PLATE})
    with pytest.raises(BadInput, match="rated_load"):
        screened(days, 200, config={"nameplate": {"cooling": "ONAF"}})
