"""scikit-learn's models give `predict`'s answers on every back end, as objects and through skl2onnx."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, svm
from sklearn import preprocessing as pre
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor, RegressorChain
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.tree import DecisionTreeRegressor

from edgethermo_runtime.errors import BadInput

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    RANDOM.normal([700, 20, 0], [150, 5, 0], (400, 3)).round(1), columns=["load", "ambient", "flow"]
)
ROWS["flow"] = RANDOM.choice([1, 2, 4], 400)
OIL = ROWS["ambient"] + 25 + (ROWS["load"] / 200) ** 2 - 6 * (ROWS["flow"] == 2) + RANDOM.normal(size=400)
BOTH = np.column_stack([OIL, OIL + ROWS["load"] / 50])
GAPPY = ROWS.mask(RANDOM.random(ROWS.shape) < [0.1, 0.1, 0])


def scaled(*steps):
    return make_pipeline(pre.StandardScaler(), *steps)


def tree():
    return DecisionTreeRegressor(max_depth=7, random_state=0)


def by_column(encoder, model):
    numbers = make_pipeline(SimpleImputer(), pre.MinMaxScaler())
    return make_pipeline(make_column_transformer((numbers, ["load", "ambient"]), (encoder, ["flow"])), model)


MODELS = {
    "polynomial": scaled(pre.PolynomialFeatures(3), linear_model.LassoCV(cv=2)),
    "perceptron": scaled(
        MLPRegressor(hidden_layer_sizes=(8, 4), max_iter=30, learning_rate_init=0.05, random_state=0)
    ),
    "forest": scaled(ensemble.RandomForestRegressor(5, random_state=0)),
    "support vectors": make_pipeline(pre.RobustScaler(), PCA(2, whiten=True), svm.SVR(C=10)),
    "one-hot": by_column(pre.OneHotEncoder(drop="first"), Ridge()),
    "two outputs": MultiOutputRegressor(ensemble.GradientBoostingRegressor(n_estimators=5)),
    "voting": ensemble.VotingRegressor([("a", Ridge()), ("b", tree())], weights=np.array([1, 3])),
    "stacking": ensemble.StackingRegressor([("a", scaled(svm.SVR(kernel="poly"))), ("b", tree())], cv=2),
    "bagging": ensemble.BaggingRegressor(tree(), 3, max_features=2, random_state=0),
    "adaptive boosting": ensemble.AdaBoostRegressor(n_estimators=5, random_state=0),
    "neighbours": scaled(KNeighborsRegressor(3, weights="distance")),
    "generalised linear": scaled(SelectKBest(f_regression, k=2), linear_model.GammaRegressor()),
    "partial least squares": PLSRegression(),
    "kernel ridge": make_pipeline(
        make_union(pre.MaxAbsScaler(), pre.PowerTransformer()), KernelRidge(kernel="rbf")
    ),
    "logarithm of the target": TransformedTargetRegressor(Ridge(), func=np.log1p, inverse_func=np.expm1),
    "scaled target": TransformedTargetRegressor(
        GridSearchCV(linear_model.ElasticNet(), {"alpha": [0.1, 1]}, cv=2), transformer=pre.StandardScaler()
    ),
    "two outputs in a chain": RegressorChain(Ridge(), order=[1, 0]),
    "components for trees": scaled(PCA(), ensemble.ExtraTreesRegressor(5, random_state=0)),
    "gaps for LightGBM": by_column(pre.TargetEncoder(), lightgbm.LGBMRegressor(n_estimators=9, verbose=-1)),
    "gaps with indicators": scaled(
        SimpleImputer(add_indicator=True), ensemble.HistGradientBoostingRegressor(max_iter=9)
    ),
}
THROUGH_ONNX = list(MODELS)[:10]


@pytest.mark.parametrize(
    ("name", "form"), [(n, "object") for n in MODELS] + [(n, "onnx") for n in THROUGH_ONNX]
)
def test_a_model_equals_predict_on_rows_that_it_has_not_seen(imported, everywhere, name, form):
    rows = GAPPY if name.startswith(("gaps", "one-hot")) else ROWS
    truth, names = (BOTH, ["oil", "winding"]) if name.startswith("two") else (OIL, ["oil"])
    if form == "onnx":
        # The converted model computes in float32. With a frame, it has an input for each column.
        rows = rows.astype(dict.fromkeys(["load", "ambient"], np.float32))
        rows = rows if name == "one-hot" else rows.to_numpy(np.float32)
    model = MODELS[name].fit(rows[:200], truth[:200])
    program = imported(to_onnx(model, rows[:1]) if form == "onnx" else model, names, allow_readings=True)
    expected = np.reshape(model.predict(rows[200:]), (200, -1))
    # skl2onnx multiplies where a scaler divides, which moves a reading that lies on a threshold.
    is_close = np.abs(everywhere(program, rows[200:])[..., :-1] - expected) < 1e-3
    assert is_close.all() or ((name, form) == ("forest", "onnx") and is_close.mean() > 0.95)


@pytest.mark.parametrize("model", [KNeighborsRegressor(), svm.SVR(), KernelRidge(kernel="rbf")])
@pytest.mark.parametrize("form", ["object", "onnx"])
def test_a_model_that_keeps_its_rows_needs_leave(imported, model, form):
    rows = ROWS.to_numpy(np.float32)[:30]
    model = scaled(model).fit(rows, OIL[:30])
    if form == "object" or not isinstance(model[-1], KernelRidge):
        with pytest.raises(BadInput, match="keeps rows of its training data"):
            imported(to_onnx(model, rows[:1]) if form == "onnx" else model)


def test_a_category_that_the_encoder_refuses_has_no_answer(imported, everywhere):
    program = imported(MODELS["one-hot"].fit(ROWS, OIL))
    outputs = everywhere(program, [[700, 20, 2], [700, 20, 3], [700, 20, np.nan]])
    assert (np.isnan(outputs[..., 0]) == [False, True, True]).all()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_pipeline(pre.SplineTransformer(), Ridge()), "SplineTransformer cannot be imported"),
        (make_pipeline(pre.FunctionTransformer(np.arctan), Ridge()), "arctan of a FunctionTransformer"),
        (ensemble.StackingRegressor([("a", tree())], tree(), cv=2), "depend on another forest.*linear model"),
    ],
)
def test_a_step_that_cannot_be_followed_is_named(imported, model, message):
    with pytest.raises(BadInput, match=message):
        imported(model.fit(ROWS, OIL))
