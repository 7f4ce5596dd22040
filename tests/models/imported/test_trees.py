"""Imported trees give their own library's answers on every back end, or are refused."""

import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import treelite
import xgboost
from sklearn import ensemble

import edgethermo
from edgethermo_export.exporting import export
from edgethermo_export.program import Forest
from edgethermo_export.program.trees import ensemble as trees_of
from edgethermo_runtime.errors import BadInput, CheckFailed, EdgethermoError
from edgethermo_runtime.interface import STATUSES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RANDOM = np.random.default_rng(0)
COMPLETE = RANDOM.normal([0, 20, 2], [3, 8, 1], (400, 3)).round(1).astype(np.float32)
COMPLETE[::9, 0] = 0
GAPPY = np.where(RANDOM.random(COMPLETE.shape) < 0.1, np.nan, COMPLETE)
OIL = 55 + COMPLETE @ [2, 1, -3] + 15 * np.isnan(GAPPY[:, 1]) - 9 * (COMPLETE[:, 0] == 0)

XGBOOST_OBJECTIVES = {
    "reg:squarederror": {},
    "reg:absoluteerror": {},
    "reg:pseudohubererror": {"huber_slope": 10_000},
    "reg:squaredlogerror": {"min_child_weight": 0, "reg_lambda": 0},
    "reg:quantileerror": {"quantile_alpha": 0.9},
    "reg:gamma": {},
    "reg:tweedie": {},
    "count:poisson": {},
}
LIGHTGBM_OBJECTIVES = ["l2", "l1", "huber", "fair", "quantile", "mape", "poisson", "gamma", "tweedie"]


def forest_of(program):
    return next(node.model for node in program.nodes if isinstance(node, Forest))


def probes(program, missing=True):
    """Readings rounded to 0.1, thresholds with their neighbours, and NaN or zero in each feature and all."""
    rows = [COMPLETE[:100]]
    for tree in trees_of(forest_of(program)).trees[:4]:
        for node in np.flatnonzero((tree.left != tree.right) & (np.abs(tree.threshold) < 1e30)):
            rows.append(COMPLETE[RANDOM.integers(400, size=3)])
            at = tree.threshold[node]
            rows[-1][:, tree.feature[node]] = np.nextafter(at, np.float32([-np.inf, at, np.inf]))
    for value in (np.nan, 0) if missing else (0,):
        rows += [np.where(place, value, COMPLETE[:10]) for place in [*np.eye(3, dtype=bool), True]]
    return np.vstack(rows, dtype=np.float32)


@pytest.fixture
def agrees(everywhere):
    def check(program, predict, missing=True):
        rows = probes(program, missing)
        expected = np.reshape(predict(rows), (len(rows), -1))
        outputs = everywhere(program, rows)
        assert np.ptp(expected) > 0
        assert (np.abs(outputs[..., :-1] - expected) <= np.maximum(1e-3, 2e-6 * np.abs(expected))).all()
        assert ((outputs[..., -1] == STATUSES.index("good")) == np.isfinite(rows).all(axis=1)).all()

    return check


def boosted(truth=OIL, rows=GAPPY, **options):
    return xgboost.XGBRegressor(**{"n_estimators": 12, "max_depth": 4} | options).fit(rows, truth)


def light(truth=OIL, rows=GAPPY, **options):
    return lightgbm.LGBMRegressor(**{"n_estimators": 12, "verbose": -1, "n_jobs": 1} | options).fit(
        rows, truth
    )


@pytest.mark.parametrize("ending", ["json", "ubj"])
def test_an_early_stopped_booster_keeps_only_its_best_rounds(imported, agrees, tmp_path, ending):
    noisy = OIL + RANDOM.normal(0, 15, len(OIL))
    model = xgboost.XGBRegressor(n_estimators=200, early_stopping_rounds=50)
    model.fit(GAPPY[:300], noisy[:300], eval_set=[(GAPPY[300:], noisy[300:])], verbose=False)
    assert model.get_booster().num_boosted_rounds() == model.best_iteration + 51
    model.save_model(tmp_path / f"booster.{ending}")
    program = imported(tmp_path / f"booster.{ending}")
    assert forest_of(program).num_tree == model.best_iteration + 1
    agrees(program, model.predict)


def test_names_with_a_degree_sign_settle_the_order_when_typed_without_it(tmp_path):
    rows = pd.DataFrame(COMPLETE, columns=["load (A)", "air (°C)", "Lüfter"])
    model, names = boosted(rows=rows), ["air", "load", "Lüfter"]
    made = edgethermo.import_model(model, inputs=names, predict=["oil"], period="1h", output=tmp_path / "m")
    typed = rows.set_axis(["load", "air", "Lüfter"], axis=1)
    np.testing.assert_allclose(edgethermo.run(made.path, typed).oil_estimate, model.predict(rows), atol=1e-3)


def test_early_stopped_lightgbm_keeps_only_its_best_rounds(imported, agrees):
    noisy = OIL + RANDOM.normal(0, 25, len(OIL))
    data, check = lightgbm.Dataset(GAPPY[:300], noisy[:300]), lightgbm.Dataset(GAPPY[300:], noisy[300:])
    stop = [lightgbm.early_stopping(50, verbose=False)]
    booster = lightgbm.train({"verbose": -1}, data, 200, [check], callbacks=stop, keep_training_booster=True)
    program = imported(booster)
    assert forest_of(program).num_tree == booster.best_iteration < booster.num_trees()
    agrees(program, booster.predict)


@pytest.mark.parametrize("centre", [80, 3000])
@pytest.mark.parametrize("objective", [*XGBOOST_OBJECTIVES, *LIGHTGBM_OBJECTIVES])
def test_every_objective_keeps_parity_or_is_refused(imported, agrees, tmp_path, objective, centre):
    truth = OIL - OIL.mean() + centre
    if objective in XGBOOST_OBJECTIVES:
        model = boosted(truth, objective=objective, **XGBOOST_OBJECTIVES[objective])
    else:
        model = light(truth, objective=objective)
    try:
        program = imported(model)
    except CheckFailed:
        # Summing logarithms in float32 leaves too few digits for a large answer, and nothing else may fail.
        assert centre == 3000
        assert objective in ("reg:gamma", "reg:tweedie", "count:poisson")
        assert not (tmp_path / "model").exists()
    else:
        agrees(program, model.predict)


@pytest.mark.parametrize(
    "make",
    [
        lambda both: boosted(both),
        lambda both: boosted(both, multi_strategy="multi_output_tree"),
        lambda both: boosted(objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]),
        lambda both: ensemble.RandomForestRegressor(5, max_depth=5, random_state=0).fit(GAPPY, both),
    ],
    ids=["tree per output", "vector leaves", "quantiles", "scikit-learn"],
)
def test_two_outputs_keep_their_own_means(imported, agrees, make):
    model = make(np.column_stack([OIL, 300 - OIL / 2]))
    agrees(imported(model, ["oil", "winding"]), model.predict)


@pytest.mark.parametrize(
    "make",
    [
        lambda: boosted(booster="dart", rate_drop=0.3),
        lambda: boosted(num_parallel_tree=3, subsample=0.7),
        lambda: boosted(rows=np.nan_to_num(GAPPY), missing=0),
        lambda: light(rows=COMPLETE),
        lambda: light(zero_as_missing=True),
        lambda: light(use_missing=False),
        lambda: light(boosting_type="rf", subsample=0.7, subsample_freq=1),
        lambda: ensemble.RandomForestRegressor(5, max_depth=6, random_state=0).fit(GAPPY, OIL),
        lambda: ensemble.RandomForestRegressor(5, max_depth=6, random_state=0).fit(COMPLETE, OIL),
        lambda: ensemble.ExtraTreesRegressor(5, max_depth=6, random_state=0).fit(GAPPY, OIL),
        lambda: ensemble.HistGradientBoostingRegressor(max_iter=10).fit(GAPPY, OIL),
        lambda: ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=3).fit(GAPPY, OIL),
    ],
)
def test_nan_and_zero_take_the_sources_branch(imported, agrees, make):
    model = make()
    agrees(imported(model), model.predict)


def test_a_source_with_no_answer_for_nan_gives_none(imported, agrees, everywhere):
    model = ensemble.GradientBoostingRegressor(n_estimators=10).fit(COMPLETE, OIL)
    program = imported(model)
    agrees(program, model.predict, missing=False)
    outputs = everywhere(program, [[1, np.nan, 2]])
    assert np.isnan(outputs[..., 0]).all()
    assert (outputs[..., 1] == STATUSES.index("invalid")).all()


def test_files_are_known_by_their_content(imported, agrees, tmp_path):
    model = light()
    model.booster_.save_model(tmp_path / "lightgbm.model")
    agrees(imported(tmp_path / "lightgbm.model"), model.predict)
    treelite.frontend.from_lightgbm(model.booster_).serialize(tmp_path / "treelite.model")
    agrees(imported(tmp_path / "treelite.model"), model.predict)


def test_stored_feature_names_settle_the_order(imported, everywhere):
    model = boosted(rows=pd.DataFrame(GAPPY, columns=["Flow", "load", "ambient"]))
    assert [channel.name for channel in imported(model).interface.channels] == ["flow", "load", "ambient"]
    with pytest.raises(BadInput, match="features are Flow, load, ambient"):
        imported(model, inputs=["load", "ambient", "pump"])


def test_a_reading_on_a_threshold_goes_where_its_decimal_does(imported, everywhere):
    air = (np.arange(1, 401) / 10)[:, None]
    for model in (
        ensemble.HistGradientBoostingRegressor(max_iter=1, learning_rate=1),
        lightgbm.LGBMRegressor(n_estimators=9, max_bin=50, verbose=-1),
    ):
        model.fit(air, np.where(air[:, 0] > 20.1, 60, 40))
        outputs = everywhere(imported(model, inputs=["air"]), air)
        np.testing.assert_allclose(outputs[..., 0], [model.predict(air)] * 3, atol=1e-4)


STAGES = [5, 10, 20, 40, 80]
STAGE = RANDOM.choice(STAGES, 400)
BY_STAGE = OIL + 10 * np.isin(STAGE, [10, 40]) - STAGE / 8


def staged(stage, ordered=False):
    return pd.DataFrame(
        {"load": COMPLETE[:, 0], "ambient": COMPLETE[:, 1], "flow": pd.Categorical(stage, STAGES, ordered)}
    )


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda rows: light(BY_STAGE, rows, min_data_per_group=5),
        lambda rows: boosted(BY_STAGE, rows, enable_categorical=True, max_cat_to_onehot=1),
        lambda rows: ensemble.HistGradientBoostingRegressor(max_iter=8).fit(rows, BY_STAGE),
    ],
    ids=["LightGBM", "XGBoost", "scikit-learn"],
)
def test_categories_are_read_by_value_and_an_unknown_one_is_missing(imported, everywhere, make, ordered):
    model, stage = make(staged(STAGE, ordered)), np.where(np.arange(400) % 9, STAGE, 7)
    outputs = everywhere(imported(model), np.column_stack([COMPLETE[:, :2], stage]))
    expected = model.predict(staged(np.where(stage == 7, None, stage), ordered))
    np.testing.assert_allclose(outputs[..., 0], [expected] * 3, atol=1e-3)


def test_a_file_does_not_say_which_column_was_an_ordered_category(imported, everywhere):
    program = imported(Path(__file__).with_name("files") / "ordered_category.txt", inputs=["stage"])
    np.testing.assert_allclose(everywhere(program, [[1], [2], [3]])[..., 0], [[60, 50, 40]] * 3)
    rows = staged(STAGE, ordered=True).assign(load=np.arange(400) % 3)
    model = light(BY_STAGE + rows["load"] * 5, rows)
    with pytest.raises(BadInput, match=r"which of load, flow.*--category"):
        imported(model)
    outputs = everywhere(imported(model, categories=["flow"]), rows.astype(float))
    np.testing.assert_allclose(outputs[..., 0], [model.predict(rows)] * 3, atol=1e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: light(linear_tree=True), "linear trees"),
        (lambda: light(reg_sqrt=True), "reg_sqrt"),
        (lambda: light(OIL, staged(STAGE).assign(flow=pd.Categorical(["on", "off"] * 200))), "are text"),
        (lambda: boosted(booster="gblinear", max_depth=None), "tree"),
        (lambda: xgboost.XGBClassifier(n_estimators=2).fit(GAPPY, np.arange(400) % 3), "classifier"),
        (lambda: ensemble.RandomForestClassifier(2).fit(GAPPY, OIL > 70), "not a regressor"),
        (lambda: ensemble.RandomForestRegressor(), "not fitted"),
        (lambda: boosted(rows=GAPPY[:, :2]), "2 features, but there are 3"),
        (lambda: boosted(np.column_stack([OIL, OIL])), "2 values a tick, but .* make 1"),
    ],
)
def test_what_would_be_wrong_is_refused(imported, tmp_path, make, message):
    model = make()
    with pytest.raises(EdgethermoError, match=message):
        imported(model)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "treelite"])
def test_a_file_cut_short_is_refused(imported, tmp_path, library):
    content = {
        "xgboost": lambda: boosted().get_booster().save_raw("ubj"),
        "lightgbm": lambda: light().booster_.model_to_string().encode(),
        "treelite": lambda: treelite.frontend.from_lightgbm(light().booster_).serialize_bytes(),
    }[library]()
    (tmp_path / "cut").write_bytes(content[: len(content) // 2])
    with pytest.raises(BadInput, match=r"Cannot import .*cut"):
        imported(tmp_path / "cut")


def test_trees_import_and_export_without_tl2cgen_or_lightgbm(tmp_path):
    light().booster_.save_model(tmp_path / "trees.txt")
    script = """
import sys
sys.modules["tl2cgen"] = sys.modules["lightgbm"] = None
from edgethermo.training.importing import import_model
from edgethermo_export.exporting import export
print(import_model("trees.txt", inputs=list("abc"), predict="oil", period="1h", output="model"))
print({check.result for check in export("model", "model.etb").checks})
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "not run, because LightGBM is not installed" in result.stdout, result.stderr
    assert "{'passed'}" in result.stdout


@pytest.mark.parametrize("backend", ["onnx", "tensorrt"])
def test_the_golden_trace_probes_nan_and_passes_on_export(imported, tmp_path, backend):
    imported(boosted())
    checks = export(tmp_path / "model", tmp_path / "model.etb", backend=backend).checks
    assert all(check.result == "passed" or check.name == "TensorRT engines" for check in checks)
    inputs = np.fromfile(tmp_path / "model/program/golden-inputs.f32", "<f4").reshape(-1, 4)[:, 1:]
    assert {(True, False, False), (False, False, True), (True, True, True)} <= set(
        map(tuple, np.isnan(inputs))
    )
