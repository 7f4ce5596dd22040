"""Matrix products, convolution, pooling and normalisation."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgethermo_export.backends.native.ir import cells as cell
from edgethermo_export.backends.native.ir.cells import Cells
from edgethermo_export.backends.native.ir.expressions import A, B, C, D, apply
from edgethermo_export.backends.native.ir.function import Function
from edgethermo_export.backends.native.lower.arithmetic import ADD, along, mean
from edgethermo_export.backends.native.lower.dense import dense
from edgethermo_export.backends.native.lower.formulas import LARGEST, SUM, formula, reduction
from edgethermo_export.backends.native.lower.operator import Operator, Rule

PRODUCT = A * B


def _matmul(step: Function, left: Cells, right: Cells) -> Cells:
    if right.ndim == 1:
        return _matmul(step, left, right[:, None])[..., 0]
    if left.ndim == 1:
        return _matmul(step, left[None], right)[..., 0, :]
    # A linear model is left as a map, to join the loop that makes its features.
    if right.ndim == 2 and cell.is_fixed(right) and (step.in_net or right.shape[1] > 1):
        return dense(step, left, right)
    if left.ndim == 2 and cell.is_fixed(left) and len(left) >= right.shape[-1]:
        return dense(step, right.swapaxes(-1, -2), left.T).swapaxes(-1, -2)
    return reduction(step, SUM, PRODUCT, left[..., :, None, :], right.swapaxes(-1, -2)[..., None, :, :])


def _gemm(op: Operator) -> Cells:
    left = op.input(0).T if op.attribute("transA", 0) else op.input(0)
    right = op.input(1).T if op.attribute("transB", 0) else op.input(1)
    alpha, beta = cell.constant(op.attribute("alpha", 1.0)), cell.constant(op.attribute("beta", 1.0))
    addend = op.input(2) if op.has(2) else cell.constant(0)
    return formula(op.step, A * B + C * D, alpha, _matmul(op.step, left, right), beta, addend)


def _patches(op: Operator, kernel: Sequence[int], fill: float) -> Cells:
    """What the kernel sees at each position: `[batch, channels, *positions, *kernel]`."""
    data, rank = op.input(0), len(kernel)
    strides, dilations = op.attribute("strides", [1] * rank), op.attribute("dilations", [1] * rank)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    pads = np.reshape(op.attribute("pads", [0] * 2 * rank), (2, rank)).T
    automatic = op.attribute("auto_pad", "NOTSET")
    for axis, (size, span, stride) in enumerate(zip(data.shape[2:], spans, strides, strict=True)):
        if automatic.startswith("SAME"):
            needed = max((ceil(size / stride) - 1) * stride + span - size, 0)
            pads[axis] = sorted([needed // 2, needed - needed // 2], reverse=automatic == "SAME_LOWER")
        elif op.attribute("ceil_mode", 0):
            reach = size + pads[axis].sum() - span
            # A last position that would start in the padding does not count.
            if ceil(reach / stride) * stride < size + pads[axis, 0]:
                pads[axis, 1] += -reach % stride
    padded = np.pad(data, [(0, 0), (0, 0), *pads], constant_values=cell.constant(fill))
    views = sliding_window_view(padded, tuple(spans), tuple(range(2, 2 + rank)))
    return views[tuple(slice(None, None, step) for step in [1, 1, *strides, *dilations])]


def _conv(op: Operator) -> Cells:
    weights, groups = op.weights(1), op.attribute("group", 1)
    bias = op.weights(2, len(weights))
    # Channels go last, where each tick's values lie together.
    patches, weights = np.moveaxis(_patches(op, weights.shape[2:], 0), 1, -1), np.moveaxis(weights, 1, -1)
    positions = patches.shape[: weights.ndim - 1]
    if groups == 1:
        result = dense(op.step, patches.reshape(*positions, -1), weights.reshape(len(weights), -1).T, bias)
    else:
        grouped = patches.reshape(*positions, -1, groups, weights.shape[-1]).swapaxes(-2, -3)
        rows = grouped.reshape(*positions, groups, 1, -1)
        sums = reduction(op.step, SUM, PRODUCT, rows, weights.reshape(groups, -1, rows.shape[-1]))
        result = formula(op.step, ADD, sums.reshape(*positions, -1), bias)
    return np.moveaxis(result, -1, 1)


def _pool_rows(op: Operator, fill: float) -> Cells:
    patches = _patches(op, op.attribute("kernel_shape"), fill)
    return patches.reshape(*patches.shape[: op.input(0).ndim], -1)


def _average_pool(op: Operator) -> Cells:
    with_padding = op.attribute("count_include_pad", 0)
    if with_padding and op.attribute("ceil_mode", 0):
        op.refuse("with both ceil_mode and count_include_pad")
    rows = _pool_rows(op, 0)
    counts = rows.shape[-1] if with_padding else (_pool_rows(op, 1) == rows).sum(axis=-1)
    return formula(op.step, A / B, reduction(op.step, SUM, A, rows), cell.constant(counts))


def _per_channel(op: Operator, position: int) -> Cells:
    return op.input(position).reshape(-1, *[1] * (op.input(0).ndim - 2))


def _batch_normalisation(op: Operator) -> Cells:
    if op.attribute("training_mode", 0):
        op.refuse("in training mode")
    epsilon = op.attribute("epsilon", 1e-5)
    gain = op.step.derived(
        lambda scale, spread: scale / np.sqrt(spread + epsilon), op.weights(1), op.weights(4)
    )
    centre, shift = _per_channel(op, 3), _per_channel(op, 2)
    return formula(op.step, (A - B) * C + D, op.input(0), centre, gain.reshape(shift.shape), shift)


def _standardised(op: Operator, first_axis: int, gain: Cells, shift: Cells) -> list[Cells]:
    """The result, the mean and the inverse of the deviation."""
    step, data = op.step, op.input(0)
    axes = range(first_axis % data.ndim, data.ndim)
    centre = mean(step, data, axes)
    centred = formula(step, A - B, data, centre)
    epsilon = cell.constant(op.attribute("epsilon", 1e-5))
    inverse = formula(step, 1 / apply("sqrt", A + B), mean(step, centred, axes, A * A), epsilon)
    return [formula(step, A * B * C + D, centred, inverse, gain, shift), centre, inverse]


def _layer_normalisation(op: Operator) -> list[Cells]:
    return _standardised(
        op, op.attribute("axis", -1), op.input(1), op.input(2) if op.has(2) else cell.constant(0)
    )


RULES: dict[str, Rule] = {
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_normalisation,
    "Conv": _conv,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda op: mean(op.step, op.input(0), range(2, op.input(0).ndim)),
    "GlobalMaxPool": lambda op: along(op.step, LARGEST, op.input(0), range(2, op.input(0).ndim)),
    "InstanceNormalization": lambda op: _standardised(op, 2, _per_channel(op, 1), _per_channel(op, 2)),
    "LayerNormalization": _layer_normalisation,
    "MatMul": lambda op: _matmul(op.step, *op.inputs()),
    "MaxPool": lambda op: reduction(op.step, LARGEST, A, _pool_rows(op, -np.inf)),
}
