"""The `ai.onnx.ml` operators that skl2onnx writes, as plain arithmetic. Trees become a program's forests."""

import numpy as np

from edgethermo_export.onnx_import.elementwise import normalised, number, total
from edgethermo_export.onnx_import.indexing import gather
from edgethermo_export.onnx_import.tracing import Call, NotStatic, Rule, Value


def _rows(op: Call) -> Value:
    if op.get("post_transform", "NONE") != "NONE" or op.get("one_class"):
        raise NotStatic(f"the operator {op.node.op_type} of a classifier")
    x: Value = op[0]
    return x.reshape(-1, x.shape[-1])


def _linear(op: Call) -> Value:
    weights = np.reshape(op.get("coefficients"), (op.get("targets", 1), -1)).T
    return op.graph.Add(op.graph.MatMul(_rows(op), weights), op.get("intercepts", 0))


def _support_vectors(op: Call) -> Value:
    g, x, kind = op.graph, _rows(op), op.get("kernel_type", "LINEAR")
    if op.get("n_supports"):
        vectors, (gamma, shift, degree) = (
            np.reshape(op.get("support_vectors"), (-1, x.shape[1])),
            op.get("kernel_params"),
        )
        if kind == "RBF":
            apart = x.reshape(x.shape[0], -1, 1) - vectors.T
            x = g.Exp(total(apart * apart, 1).reshape(x.shape[0], -1) * -gamma)
        else:
            x = x @ vectors.T
            x = {"POLY": g.Pow(x * gamma + shift, degree), "SIGMOID": g.Tanh(x * gamma + shift)}.get(kind, x)
    return g.Add(g.MatMul(x, np.reshape(op.get("coefficients"), (-1, 1))), op.get("rho"))


def _imputer(op: Call) -> Value:
    g, floats = op.graph, op.get("imputed_value_floats")
    missing = op.get("replaced_value_float", 0.0) if floats else op.get("replaced_value_int64", 0)
    is_missing = g.IsNaN(op[0]) if np.isnan(missing) else g.Equal(op[0], missing)
    return g.Where(is_missing, floats or op.get("imputed_value_int64s"), op[0])


def _one_hot(op: Call) -> Value:
    if not op.get("cats_int64s"):
        raise NotStatic("categories that are text")
    g, column = op.graph, op[0].reshape(*op[0].shape, 1)
    found = number(g.Equal(column, op.get("cats_int64s")))
    return (
        found if op.get("zeros", 1) else g.Where(g.Greater(g.ReduceMax(found, axes=[-1]), 0), found, np.nan)
    )


def _label_encoder(op: Call) -> Value:
    g, keys = op.graph, op.get("keys_int64s") or op.get("keys_floats")
    values = op.get("values_int64s") or op.get("values_floats")
    if not (keys and values):
        raise NotStatic("categories that are text")
    result = g.constant(
        op.get("default_int64", -1) if op.get("values_int64s") else op.get("default_float", 0.0)
    )
    for key, value in zip(keys, values, strict=True):
        result = g.Where(g.IsNaN(op[0]) if np.isnan(key) else g.Equal(op[0], key), value, result)
    return result


def _normaliser(op: Call) -> Value:
    g, x = op.graph, op[0]
    norms = {"MAX": g.ReduceMax(x, axes=[-1]), "L1": total(g.Abs(x)), "L2": g.Sqrt(total(x * x))}
    return normalised(x, norms[op.get("norm", "MAX")])


def _extractor(op: Call) -> Value:
    picked = gather(op[0], op[1].reshape(-1), -1)
    return picked.reshape(1, -1) if len(op[0].shape) == 1 else picked


RULES: dict[str, Rule] = {
    "ArrayFeatureExtractor": _extractor,
    "Binarizer": lambda op: number(op.graph.Greater(op[0], op.get("threshold", 0.0))),
    "FeatureVectorizer": lambda op: op.graph.Concat(*(x.reshape(1, -1) for x in op.inputs), axis=1),
    "Imputer": _imputer,
    "LabelEncoder": _label_encoder,
    "LinearRegressor": _linear,
    "Normalizer": _normaliser,
    "OneHotEncoder": _one_hot,
    "SVMRegressor": _support_vectors,
    "Scaler": lambda op: (op[0] - op.get("offset", 0)) * op.get("scale", 1),
}
