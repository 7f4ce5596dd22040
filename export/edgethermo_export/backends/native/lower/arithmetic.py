"""Element-wise operators and reductions. A truth value is the float 0 or 1."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np
import onnx

from edgethermo_export.backends.native.ir import cells as cell
from edgethermo_export.backends.native.ir.cells import Cells
from edgethermo_export.backends.native.ir.expressions import A, B, C, Expression, apply, select, truth
from edgethermo_export.backends.native.ir.function import Function
from edgethermo_export.backends.native.lower.formulas import (
    ANY,
    LARGEST,
    SMALLEST,
    SUM,
    Reduction,
    condition,
    formula,
    mapped,
    reduction,
)
from edgethermo_export.backends.native.lower.operator import Operator, Rule

ADD, MAX, MIN = SUM.template, LARGEST.template, SMALLEST.template
LEAKY = select(A < 0, B * A, A)
SIGMOID = 1 / (1 + apply("exp", -A))
ROOT = apply("sqrt", A)
EXACT_POWERS = {1.0: A, 2.0: A * A, 3.0: A * A * A, 0.5: ROOT}


def _formula(template: Expression, **attributes: float) -> Rule:
    """The operands are the operator's inputs and then these attributes, given with their defaults."""

    def rule(op: Operator) -> Cells:
        parameters = [cell.constant(op.attribute(name, default)) for name, default in attributes.items()]
        return formula(op.step, template, *op.inputs(), *parameters)

    return rule


def _test(template: Expression) -> Rule:
    return lambda op: condition(op.step, template, *op.inputs())


def _greater(op: Operator) -> Cells:
    value, level = np.broadcast_arrays(*op.inputs())
    # This is how a formula turns a number back into the truth value that it came from.
    if op.step.is_truth(value) and (level == cell.constant(0.5)).all():
        return value
    return condition(op.step, B < A, value, level)


def _chain(template: Expression) -> Rule:
    return lambda op: reduce(partial(formula, op.step, template), op.inputs())


def _function(name: str) -> Rule:
    return _formula(apply(name, A))


def _within_unit(value: Expression) -> Expression:
    return apply("min", apply("max", value, 0), 1)


def _where(op: Operator) -> Cells:
    if cell.is_constant(op.input(0)):
        return np.where(cell.values_of(op.input(0)), op.input(1), op.input(2))
    return formula(op.step, select(truth(A), B, C), *op.inputs(), passes_nan=False)


def _cast(op: Operator) -> Cells:
    if op.attribute("to") == onnx.TensorProto.BOOL:
        return condition(op.step, truth(A), op.input(0))
    return op.input(0) if op.attribute("to") == onnx.TensorProto.FLOAT else op.refuse("to this type")


def _clip(op: Operator) -> Cells:
    result = op.input(0)
    for position, template in ((1, MAX), (2, MIN)):
        if op.has(position):
            result = formula(op.step, template, result, op.input(position))
    return result


def _pow(op: Operator) -> Cells:
    if op.is_constant(1) and op.constant(1).size == 1 and op.constant(1).item() in EXACT_POWERS:
        return formula(op.step, EXACT_POWERS[op.constant(1).item()], np.broadcast_arrays(*op.inputs())[0])
    return formula(op.step, apply("pow", A, B), *op.inputs(), passes_nan=False)


def along(step: Function, fold: Reduction, data: Cells, axes: Sequence[int], term: Expression = A) -> Cells:
    """Reduces over `axes`, which stay with length 1."""
    moved = np.moveaxis(data, axes, range(-len(axes), 0))
    rows = moved.reshape(*moved.shape[: data.ndim - len(axes)], -1)
    return np.expand_dims(reduction(step, fold, term, rows), tuple(axes))


def mean(step: Function, data: Cells, axes: Sequence[int], term: Expression = A) -> Cells:
    total = along(step, SUM, data, axes, term)
    return formula(step, A / B, total, cell.constant(data.size / total.size))


def _reduce(fold: Reduction, term: Expression = A, finish: Expression | None = None) -> Rule:
    """`finish` is applied to the result and the number of values in it."""

    def rule(op: Operator) -> Cells:
        data = op.input(0)
        axes = list(op.optional(1, op.attribute("axes", [])))
        if not axes and not op.attribute("noop_with_empty_axes", 0):
            axes = list(range(data.ndim))
        result = along(op.step, ANY if fold is LARGEST and op.step.is_truth(data) else fold, data, axes, term)
        if finish:
            result = formula(op.step, finish, result, cell.constant(data.size / result.size))
        return result if op.attribute("keepdims", 1) else result.squeeze(tuple(axes))

    return rule


def _softmax(op: Operator) -> Cells:
    step, data, axes = op.step, op.input(0), [op.attribute("axis", -1)]
    shifted = formula(step, A - B, data, along(step, LARGEST, data, axes))
    powers = formula(step, apply("exp", A), shifted)
    if op.node.op_type == "Softmax":
        return formula(step, A / B, powers, along(step, SUM, powers, axes))
    # The largest term is exactly 1, and would swallow a tiny remainder.
    largest = along(step, SUM, shifted, axes, select(A < 0, 0, 1))
    others = along(step, SUM, formula(step, select(truth(A), B, 0), shifted, powers), axes)
    return formula(step, A - B, shifted, formula(step, apply("log1p", A - 1 + B), largest, others))


RULES: dict[str, Rule] = {
    "Abs": _formula(abs(A)),
    "Add": _formula(ADD),
    "And": _test(truth(A) & truth(B)),
    "Cast": _cast,
    "Ceil": _formula(-apply("floor", -A)),
    "Celu": _formula(select(A < 0, B * (apply("exp", A / B) - 1), A), alpha=1.0),
    "Clip": _clip,
    "Cos": _function("cos"),
    "Div": _formula(A / B),
    "Elu": _formula(apply("elu", A, B), alpha=1.0),
    "Equal": _test(apply("equal", A, B)),
    "Erf": _function("erf"),
    "Exp": _function("exp"),
    "Floor": _function("floor"),
    "Greater": _greater,
    "GreaterOrEqual": _test(B <= A),
    "HardSigmoid": _formula(_within_unit(B * A + C), alpha=0.2, beta=0.5),
    "HardSwish": _formula(A * _within_unit(A / 6 + 0.5)),
    "IsNaN": _test(apply("is_nan", A)),
    "LeakyRelu": _formula(LEAKY, alpha=0.01),
    "Less": _test(A < B),
    "LessOrEqual": _test(A <= B),
    "Log": _function("log"),
    "LogSoftmax": _softmax,
    "Max": _chain(MAX),
    "Min": _chain(MIN),
    "Mul": _formula(A * B),
    "Neg": _formula(-A),
    "Not": _test(~truth(A)),
    "Or": _test(truth(A) | truth(B)),
    "PRelu": _formula(LEAKY),
    "Pow": _pow,
    "Reciprocal": _formula(1 / A),
    "ReduceL2": _reduce(SUM, A * A, ROOT),
    "ReduceMax": _reduce(LARGEST),
    "ReduceMean": _reduce(SUM, finish=A / B),
    "ReduceMin": _reduce(SMALLEST),
    "ReduceSum": _reduce(SUM),
    "Relu": _formula(apply("max", A, 0)),
    "Selu": _formula(C * apply("elu", A, B), alpha=1.6732632, gamma=1.0507010),
    "Sigmoid": _formula(SIGMOID),
    "Sin": _function("sin"),
    "Softmax": _softmax,
    "Softplus": _formula(apply("max", A, 0) + apply("log1p", apply("exp", -abs(A)))),
    "Softsign": _formula(A / (1 + abs(A))),
    "Sqrt": _formula(ROOT),
    "Sub": _formula(A - B),
    "Sum": _chain(ADD),
    "Tanh": lambda op: mapped(op.step, "et_tanh", op.input(0)),
    "Where": _where,
}
