import lightgbm
import numpy as np
import pytest
import treelite
import xgboost
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor

from edgethermo_export import signals as s
from edgethermo_export.backends import native
from edgethermo_export.passes.forests import compact
from edgethermo_export.program.trees import ensemble
from tests.export.backends.engines import assert_all_agree, program_of

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2000, 4)).round(1).astype(np.float32)
Y = np.column_stack([80 + 9 * np.sin(X[:, 0]) + X[:, 1] * X[:, 2], 3000 + 50 * np.exp(X[:, 3])])
HOLED = np.where(RANDOM.random(X.shape) < 0.1, np.nan, X)


def boosted(labels, trees=21, jitter=0, **parameters):
    booster = xgboost.train(parameters, xgboost.DMatrix(HOLED + jitter, labels), trees)
    return treelite.frontend.from_xgboost(booster), booster.inplace_predict


def bagged(labels, trees=5, **parameters):
    forest = RandomForestRegressor(trees, random_state=0, **parameters).fit(HOLED, labels)
    return treelite.sklearn.import_model(forest), forest.predict


def leafwise():
    booster = lightgbm.train({"verbose": -1}, lightgbm.Dataset(HOLED, Y[:, 0].copy()), 10)
    return treelite.frontend.from_lightgbm(booster), booster.predict


def stumps():
    model = GradientBoostingRegressor(n_estimators=9, max_depth=1).fit(X, Y[:, 0])
    return treelite.sklearn.import_model(model), model.predict


FORESTS = {
    "two targets": lambda: boosted(Y),
    "poisson": lambda: boosted(Y[:, 1], objective="count:poisson"),
    "many thresholds": lambda: boosted(Y[:, 0], 200, RANDOM.normal(size=X.shape), max_bin=2048, max_depth=5),
    "seven levels": lambda: boosted(Y[:, 0], 70, max_depth=7),
    "logistic": lambda: boosted(Y[:, 0] / 200, objective="reg:logistic"),
    "no splits": lambda: boosted(Y[:, 0], gamma=1e12),
    "vector leaves": lambda: bagged(Y, max_depth=7),
    "deep and sparse": lambda: bagged(Y, 45),
    "deep and dense": lambda: bagged(Y[:, 0], 40, max_depth=9),
    "leafwise": leafwise,
    "stumps": stumps,
}


@pytest.mark.parametrize("name", FORESTS)
def test_forests_match_their_library_at_each_threshold_and_with_missing_values(name):
    model, predict = FORESTS[name]()
    probes = [*HOLED[:100], np.full(4, np.nan), np.zeros(4), -np.zeros(4)]
    for tree in ensemble(model).trees[:3]:
        # LightGBM reads anything within 1e-35 of zero as zero, and no sensor tells those apart.
        for node in np.flatnonzero((abs(tree.threshold) > 1e-30) & (abs(tree.threshold) < 99))[:40]:
            for value in np.nextafter(tree.threshold[node], np.float32([-99, tree.threshold[node], 99])):
                probes.append(np.where(np.arange(4) == tree.feature[node], value, X[node]))
    rows = np.array(probes, np.float32)
    if name == "stumps":
        rows = rows[~np.isnan(rows).any(axis=1)]
    program = program_of(s.forest(model, s.concat([s.channel(f"x{i}") for i in range(4)])), 4)
    inputs = np.column_stack([np.zeros(len(rows), np.float32), rows])
    engines = ["onnx", "avx2", "neon", "scalar", *["avx512"] * (name in ("many thresholds", "seven levels"))]
    expected = assert_all_agree(program, inputs, engines=engines, rtol=2e-6)
    # XGBoost adds each leaf to a float32 logarithm near 8, where every rounding is 5e-7 of the result.
    rounding = 21 * 5e-7 if name == "poisson" else 2e-6
    np.testing.assert_allclose(expected, predict(rows).reshape(expected.shape), rtol=rounding)


@pytest.mark.parametrize(
    ("name", "noise", "leaf_bytes"),
    [("two targets", 20, 1), ("many thresholds", 0.01, 2), ("deep and sparse", 0.1, 2)],
)
def test_a_compact_forest_is_stored_smaller_and_strays_by_less_than_its_noise(name, noise, leaf_bytes):
    model, predict = FORESTS[name]()
    features = s.concat([s.channel(f"x{i}") for i in range(4)])
    program = program_of(s.forest(compact(model, noise), features), 4)
    code = native.generate(program, native.Options(lanes=1)).files["model.c"]
    assert f".leaf_bytes = {leaf_bytes}" in code
    assert "uint8_t keys_" not in code
    rows = HOLED[:300].astype(np.float32)
    inputs = np.column_stack([np.zeros(len(rows), np.float32), rows])
    actual = assert_all_agree(program, inputs, engines=["avx2", "scalar"], rtol=2e-6)
    assert 0 < np.sqrt(np.mean((actual - predict(rows).reshape(actual.shape)) ** 2)) < noise


def test_a_quick_forest_is_right_while_every_vector_register_is_in_use():
    rows = RANDOM.normal(size=(500, 64)).round(1).astype(np.float32)
    booster = xgboost.train({"max_depth": 4}, xgboost.DMatrix(rows, rows.sum(axis=1)), 40)
    model = compact(treelite.frontend.from_xgboost(booster), 1)
    features = s.concat([s.channel(f"x{i}") for i in range(64)])
    held = [features[first : first + 8] / 3 for first in range(22)]
    said = s.forest(model, s.concat([features[:56], held[0] + sum(held[1:])]))[0]
    program = program_of(s.concat([each * said for each in held]), 64)
    assert "ET_INLINE void forest_0" in native.generate(program, native.Options(lanes=16)).files["model.c"]
    assert_all_agree(program, np.column_stack([rows[:, 0], rows]), engines=["avx512"], rtol=2e-6)
