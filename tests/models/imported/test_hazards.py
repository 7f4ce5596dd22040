"""Models whose files leave out something that changes their answers."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest
import xgboost
from scipy.sparse import csr_matrix
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import edgethermo
from edgethermo.simulation import transformer
from edgethermo_runtime.errors import BadInput

RANDOM = np.random.default_rng(0)
ROWS = np.column_stack(
    [
        RANDOM.uniform(200, 900, 400).round() * (RANDOM.random(400) > 0.2),
        RANDOM.uniform(5, 30, 400).round(1),
        RANDOM.integers(0, 4, 400),
    ]
)
OIL = ROWS @ [0.04, 1, -2] + 10


def trees():
    return xgboost.XGBRegressor(n_estimators=20, max_depth=3)


def test_trees_from_a_sparse_matrix_are_refused_until_the_user_says(imported, everywhere):
    model = trees().fit(csr_matrix(ROWS), OIL)
    with pytest.raises(BadInput, match="sparse matrix"):
        imported(model)
    outputs = everywhere(imported(model, sparse=True), ROWS)[..., 0]
    np.testing.assert_allclose(outputs, [model.predict(csr_matrix(ROWS))] * 3, atol=1e-3)
    imported(trees().fit(np.where(RANDOM.random(ROWS.shape) < 0.1, np.nan, ROWS), OIL))


@pytest.mark.parametrize("threshold", [0, 1])
def test_a_pipeline_shows_whether_its_trees_got_a_sparse_matrix(imported, everywhere, threshold):
    encoder = make_column_transformer(
        (OneHotEncoder(), [2]), remainder="passthrough", sparse_threshold=threshold
    )
    model = make_pipeline(encoder, trees()).fit(ROWS, OIL)
    outputs = everywhere(imported(model), [*ROWS, [500, 20, 7]])[..., 0]
    np.testing.assert_allclose(outputs, [[*model.predict(ROWS), np.nan]] * 3, atol=1e-3)


def test_catboosts_link_is_put_back(imported, everywhere):
    tree = DecisionTreeRegressor(max_depth=3).fit(ROWS, np.log(OIL))
    model = to_onnx(tree, ROWS[:1].astype(np.float32))
    model.producer_name = "CatBoost"
    with pytest.raises(BadInput, match="does not say its loss"):
        imported(model)
    onnx.helper.set_model_props(model, {"params": json.dumps({"loss_function": {"type": "Poisson"}})})
    np.testing.assert_allclose(
        everywhere(imported(model), ROWS)[..., 0], [np.exp(tree.predict(ROWS))] * 3, atol=1e-3
    )


@pytest.mark.parametrize("is_far", [False, True])
def test_answers_far_from_the_measured_column_are_pointed_out(imported, capsys, is_far):
    data = pd.DataFrame(ROWS, columns=["load", "ambient", "flow"]).assign(oil=OIL)
    imported(Ridge().fit(ROWS, np.log(OIL) if is_far else OIL), data=data)
    assert ("is far from the measured 'oil'" in capsys.readouterr().err) == is_far


@pytest.mark.parametrize("model", [trees(), Ridge()], ids=["trees", "linear"])
def test_the_calendar_and_rolling_statistics_are_those_of_pandas(tmp_path, model):
    history = transformer.history(days=20, dropouts=False).round({"load": 1})
    time, rolling = history["time"].dt, history["load"].rolling(6)
    features = {
        "hour": ({"calendar": "hour"}, time.hour),
        "wave": ({"calendar": "hour_sin", "ahead": "3h"}, np.sin(2 * np.pi * ((time.hour + 3) % 24) / 24)),
        "day": ({"calendar": "weekday"}, time.day_of_week),
        "weekend": ({"calendar": "weekend"}, (time.day_of_week >= 5) * 1.0),
        **{name: ({"column": "load", name: "6h"}, rolling.agg(name)) for name in ("std", "min", "max")},
    }
    table = pd.DataFrame({name: values for name, (_, values) in features.items()})[5:]
    model.fit(table, history["top_oil"][5:] + table["std"] / 9)
    config = {"inputs": {name: keys for name, (keys, _) in features.items()}}
    edgethermo.import_model(
        model, inputs=[*table], predict="oil", period="1h", config=config, data=history, output=tmp_path / "m"
    )
    edgethermo.export(tmp_path / "m", tmp_path / "m.etb")
    answers = edgethermo.run(tmp_path / "m.etb", history)["oil_estimate"][5:]
    np.testing.assert_allclose(answers, model.predict(table), atol=1e-3)
