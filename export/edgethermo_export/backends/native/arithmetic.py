"""Element-wise operators and reductions. A truth value is the float 0 or 1."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np
import onnx

from edgethermo_export.backends.native import cells as cell
from edgethermo_export.backends.native.cells import Cells
from edgethermo_export.backends.native.formulas import (
    ANY,
    LARGEST,
    SMALLEST,
    SUM,
    Fold,
    condition,
    formula,
    mapped,
    reduction,
)
from edgethermo_export.backends.native.function import Function
from edgethermo_export.backends.native.operator import Operator, Rule

ADD, MAX, MIN = SUM.template, LARGEST.template, SMALLEST.template
# Quicker forms for a second operand that cannot be NaN.
BOUNDS = {MAX: "et_at_least({0}, {1})", MIN: "et_at_most({0}, {1})"}
LEAKY = "et_select({0} < 0, {1} * {0}, {0})"
SIGMOID = "1 / (1 + et_exp(-{0}))"
EXACT_POWERS = {1.0: "{0}", 2.0: "{0} * {0}", 3.0: "{0} * {0} * {0}", 0.5: "et_sqrt({0})"}


def _formula(template: str, **attributes: float) -> Rule:
    """The operands are the operator's inputs and then these attributes, given with their defaults."""

    def rule(op: Operator) -> Cells:
        parameters = [cell.constant(op.attribute(name, default)) for name, default in attributes.items()]
        return formula(op.step, template, *op.inputs(), *parameters)

    return rule


def _test(template: str) -> Rule:
    return lambda op: condition(op.step, template, *op.inputs())


def _greater(op: Operator) -> Cells:
    value, level = np.broadcast_arrays(*op.inputs())
    # This is how a formula turns a number back into the truth value that it came from.
    if op.step.is_truth(value) and (level == cell.constant(0.5)).all():
        return value
    return condition(op.step, "{0} > {1}", value, level)


def _pair(step: Function, template: str, left: Cells, right: Cells) -> Cells:
    known = cell.is_constant(right) and not np.isnan(cell.values_of(right)).any()
    return formula(step, BOUNDS.get(template, template) if known else template, left, right)


def _chain(template: str) -> Rule:
    return lambda op: reduce(partial(_pair, op.step, template), op.inputs())


def _where(op: Operator) -> Cells:
    if cell.is_constant(op.input(0)):
        return np.where(cell.values_of(op.input(0)), op.input(1), op.input(2))
    return formula(op.step, "et_select({0:t}, {1}, {2})", *op.inputs(), passes_nan=False)


def _cast(op: Operator) -> Cells:
    if op.attribute("to") == onnx.TensorProto.BOOL:
        return condition(op.step, "{0:t}", op.input(0))
    return op.input(0) if op.attribute("to") == onnx.TensorProto.FLOAT else op.refuse("to this type")


def _clip(op: Operator) -> Cells:
    result = op.input(0)
    for position, template in ((1, MAX), (2, MIN)):
        if op.has(position):
            result = _pair(op.step, template, result, op.input(position))
    return result


def _pow(op: Operator) -> Cells:
    if op.is_constant(1) and op.constant(1).size == 1 and op.constant(1).item() in EXACT_POWERS:
        return formula(op.step, EXACT_POWERS[op.constant(1).item()], np.broadcast_arrays(*op.inputs())[0])
    return formula(op.step, "et_pow({0}, {1})", *op.inputs(), passes_nan=False)


def along(step: Function, fold: Fold, data: Cells, axes: Sequence[int], term: str = "{0}") -> Cells:
    """Reduces over `axes`, which stay with length 1."""
    moved = np.moveaxis(data, axes, range(-len(axes), 0))
    rows = moved.reshape(*moved.shape[: data.ndim - len(axes)], -1)
    return np.expand_dims(reduction(step, fold, term, rows), tuple(axes))


def mean(step: Function, data: Cells, axes: Sequence[int], term: str = "{0}") -> Cells:
    total = along(step, SUM, data, axes, term)
    return formula(step, "{0} / {1}", total, cell.constant(data.size / total.size))


def _reduce(fold: Fold, term: str = "{0}", finish: str | None = None) -> Rule:
    """`finish` is applied to the result and the number of values in it."""

    def rule(op: Operator) -> Cells:
        data = op.input(0)
        axes = list(op.optional(1, op.attribute("axes", [])))
        if not axes and not op.attribute("noop_with_empty_axes", 0):
            axes = list(range(data.ndim))
        result = along(op.step, ANY if fold == LARGEST and op.step.is_truth(data) else fold, data, axes, term)
        if finish:
            result = formula(op.step, finish, result, cell.constant(data.size / result.size))
        return result if op.attribute("keepdims", 1) else result.squeeze(tuple(axes))

    return rule


def _softmax(op: Operator) -> Cells:
    step, data, axes = op.step, op.input(0), [op.attribute("axis", -1)]
    shifted = formula(step, "{0} - {1}", data, along(step, LARGEST, data, axes))
    powers = formula(step, "et_exp({0})", shifted)
    if op.node.op_type == "Softmax":
        return formula(step, "{0} / {1}", powers, along(step, SUM, powers, axes))
    # The largest term is exactly 1, and would swallow a tiny remainder.
    largest = along(step, SUM, shifted, axes, "({0} < 0 ? 0 : 1)")
    others = along(step, SUM, formula(step, "{0} == 0 ? 0 : {1}", shifted, powers), axes)
    return formula(step, "{0} - {1}", shifted, formula(step, "et_log1p({0} - 1 + {1})", largest, others))


RULES: dict[str, Rule] = {
    "Abs": _formula("et_abs({0})"),
    "Add": _formula(ADD),
    "And": _test("{0:t} & {1:t}"),
    "Cast": _cast,
    "Ceil": _formula("-et_floor(-{0})"),
    "Celu": _formula("{0} < 0 ? {1} * (et_exp({0} / {1}) - 1) : {0}", alpha=1.0),
    "Clip": _clip,
    "Cos": _formula("et_cos({0})"),
    "Div": _formula("{0} / {1}"),
    "Elu": _formula("et_elu({0}, {1})", alpha=1.0),
    "Equal": _test("{0} == {1}"),
    "Erf": _formula("et_erf({0})"),
    "Exp": _formula("et_exp({0})"),
    "Floor": _formula("et_floor({0})"),
    "Greater": _greater,
    "GreaterOrEqual": _test("{0} >= {1}"),
    "HardSigmoid": _formula("et_clamp({1} * {0} + {2}, 0, 1)", alpha=0.2, beta=0.5),
    "HardSwish": _formula("{0} * et_clamp({0} / 6 + 0.5f, 0, 1)"),
    "IsNaN": _test("{0} != {0}"),
    "LeakyRelu": _formula(LEAKY, alpha=0.01),
    "Less": _test("{0} < {1}"),
    "LessOrEqual": _test("{0} <= {1}"),
    "Log": _formula("et_log({0})"),
    "LogSoftmax": _softmax,
    "Max": _chain(MAX),
    "Min": _chain(MIN),
    "Mul": _formula("{0} * {1}"),
    "Neg": _formula("-{0}"),
    "Not": _test("{0:t} == 0"),
    "Or": _test("{0:t} | {1:t}"),
    "PRelu": _formula(LEAKY),
    "Pow": _pow,
    "Reciprocal": _formula("1 / {0}"),
    "ReduceL2": _reduce(SUM, "{0} * {0}", "et_sqrt({0})"),
    "ReduceMax": _reduce(LARGEST),
    "ReduceMean": _reduce(SUM, finish="{0} / {1}"),
    "ReduceMin": _reduce(SMALLEST),
    "ReduceSum": _reduce(SUM),
    "Relu": lambda op: formula(op.step, BOUNDS[MAX], op.input(0), cell.constant(0)),
    "Selu": _formula("{2} * et_elu({0}, {1})", alpha=1.6732632, gamma=1.0507010),
    "Sigmoid": _formula(SIGMOID),
    "Sin": _formula("et_sin({0})"),
    "Softmax": _softmax,
    "Softplus": _formula("et_max({0}, 0) + et_log1p(et_exp(-et_abs({0})))"),
    "Softsign": _formula("{0} / (1 + et_abs({0}))"),
    "Sqrt": _formula("et_sqrt({0})"),
    "Sub": _formula("{0} - {1}"),
    "Sum": _chain(ADD),
    "Tanh": lambda op: mapped(op.step, "et_tanh", op.input(0)),
    "Where": _where,
}
