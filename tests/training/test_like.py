"""`train --like` gives another asset its own numbers in the same structure."""

import json
from functools import partial

import numpy as np
import pytest
import treelite

import edgethermo
from benchmarks.extremes.plants import PLANTS
from edgethermo.choices import Choices
from edgethermo.models.learners.boosting import Boosting, final_forest, fit_booster
from edgethermo.monitor.limits import Limits
from edgethermo.monitor.sensors import Form
from edgethermo.simulation import motor
from edgethermo_export.program import structure
from edgethermo_runtime.errors import BadInput

PLANT = PLANTS["heavy tank, 30 min"]
ROLES = {"predict": "oil", "load": "load", "ambient": "ambient"}
PLATE = {"cooling": "ONAF", "rated_load": 1000, "top_oil_rise": 55, "hot_spot_gradient": 20, "loss_ratio": 4}
NET = {"steps": 20, "units": [4], "window": 6}
WHOLE = {"horizon": "3h", "virtual": True, "limit": 90}
CASES = {
    "auto": (WHOLE | {"planned": "load"}, {"nameplate": PLATE, "xgboost": {"trees": 20}}),
    "thermal": (WHOLE, {"thermal": {"form": "top-oil"}}),
    "linear": (WHOLE | {"load": (), "ambient": None}, {}),
    "xgboost": ({"horizon": "1h"}, {"xgboost": {"trees": 10, "depth": 3}}),
    "arima": ({"horizon": "1h"}, {"arima": {"max_p": 1, "max_q": 1, "search_rows": 200}}),
    "graph-lstm": ({"horizon": "1h"}, {"graph-lstm": NET | {"width": 4}}),
}


@pytest.fixture(scope="module")
def first():
    return PLANT.history(30)


@pytest.fixture(scope="module")
def sister():
    """Hotter, slower and noisier, with a shorter history, gaps, another column and another order."""
    frame = PLANT._replace(rated_rise=66, oil_hours=3.2, noise=0.5).history(17, seed=4)
    frame.loc[100:120, "oil"] = np.nan
    return frame.assign(spare=1.5)[["time", "oil", "spare", "ambient", "load"]]


@pytest.fixture(scope="module")
def thermal(first, tmp_path_factory):
    return edgethermo.train(
        first, output=tmp_path_factory.mktemp("like") / "m", model="thermal", **ROLES, **WHOLE
    )


@pytest.mark.parametrize("family", CASES)
def test_a_sister_has_the_same_structure(family, first, sister, tmp_path):
    options, config = CASES[family]
    own = edgethermo.train(first, output=tmp_path / "a", model=family, config=config, **ROLES | options)
    theirs = edgethermo.train(sister, output=tmp_path / "b", like=own.path)
    assert structure(theirs.model.program) == structure(own.model.program)
    assert theirs.metrics["family"] == family
    assert theirs.metrics["details"].get("chosen") == own.metrics["details"].get("chosen")


def test_a_sister_gets_its_own_numbers_and_may_have_its_own_limit(thermal, sister, tmp_path):
    theirs = edgethermo.train(sister, output=tmp_path / "b", like=thermal.path, limit=100)
    assert theirs.metrics["outputs"]["oil_estimate"]["mae"] < 0.6
    assert edgethermo.evaluate(thermal.path, sister).metrics["outputs"]["oil_estimate"]["mae"] > 3
    assert theirs.metrics["settings"]["limit"] == 100
    again = edgethermo.train(sister, output=tmp_path / "c", like=theirs.path)
    assert again.metrics["settings"]["limit"] == 100


def test_a_sister_s_trees_reach_as_deep_as_the_first_one_s_and_say_what_they_were_fitted_to():
    features = np.random.default_rng(0).random((2000, 2), np.float32)
    first, truth = Choices(), np.sin(9 * features).sum(axis=1)
    depths = []
    for rows, choices in ((2000, first), (60, Choices(first.made, are_given=True))):
        grow = partial(fit_booster, features[:rows], truth[:rows], seed=0)
        booster, model = final_forest(choices, "oil", grow, Boosting(trees=3, depth=5))
        depths.append((booster.model.get_tree_depth().max(), model.get_tree_depth().max()))
        said = treelite.gtil.predict(model, features).ravel()
        assert said == pytest.approx(booster.predict(features), abs=1e-5)
    assert depths[1][0] < depths[1][1] == depths[0][0] == 5


def test_a_logger_s_code_that_other_checks_reject_needs_no_room():
    form = Form(jumps=True, sparse=False, change_only=False, codes={"load": (0, 2)})
    own = Limits(-2000, 2000, sentinels=(-9999, 1500), doubtful=(-999, 999), usual_low=0, usual_high=100)
    assert form.holding("load", own).rules[-2:] == ((), (1500, -999))


def test_a_second_motor_is_fitted_from_the_first_one_s_network(tmp_path):
    first, second = (motor.history(0.4, seed, period_s=10).drop(columns=["tooth", "yoke"]) for seed in (1, 2))
    second["current"] *= 0.8
    bench = {"load": "current", "speed": "speed", "ambient": "ambient", "sensorless": True}
    runs = edgethermo.ReadOptions(run_column="run")
    own = edgethermo.train(first, output=tmp_path / "a", predict=["winding", "magnet"], reading=runs, **bench)
    theirs = edgethermo.train(second, output=tmp_path / "b", like=own.path)
    assert theirs.metrics["outputs"]["winding_estimate"]["mae"] < 1


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda frame: frame.drop(columns="ambient"), {}, "ambient"),
        (lambda frame: frame.rename(columns={"oil": "oil (°F)"}), {}, "same names and units"),
        (lambda frame: frame.assign(oil_2=frame.oil), {"predict": "oil_2"}, "the same column names"),
        (lambda frame: frame.assign(ambient=frame.ambient[::4]), {}, "only every 4 periods"),
        (lambda frame: frame, {"reading": edgethermo.ReadOptions(missing=("oil=50",))}, "--missing=50 "),
        (lambda frame: frame, {"horizon": "1h"}, "--like"),
        (lambda frame: frame, {"warning": 70}, "would not have the structure"),
    ],
)
def test_what_cannot_have_the_structure_is_refused(thermal, sister, change, options, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        edgethermo.train(change(sister), output=tmp_path / "b", like=thermal.path, **options)
    assert not (tmp_path / "b").exists()


def test_a_recipe_never_runs_code_and_a_bad_one_is_named(thermal, sister, tmp_path):
    (tmp_path / "model.json").touch()
    recipe = json.loads((thermal.path / "recipe.json").read_text())
    recipe["config"]["model"] = ["mine.py"]
    for text, message in (
        (None, "no recipe.json"),
        ("{", "damaged"),
        (json.dumps(recipe | {"choices": {}}), "damaged"),
        (json.dumps(recipe), "with --model"),
    ):
        if text:
            (tmp_path / "recipe.json").write_text(text)
        with pytest.raises(BadInput, match=message):
            edgethermo.train(sister, output=tmp_path / "b", like=tmp_path)
