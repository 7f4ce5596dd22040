"""The expression builder: formulas over signals, which `assembly.build` turns into a program.

    oil = channel("OT")
    last = Feedback(initial=math.nan)
    held = last.feed(where(isnan(oil), last, oil))
    change = held - lag(held, 24)

A signal is a float32 or boolean tensor with one value per tick, and broadcasts as in numpy. Arithmetic,
`minimum` and `maximum` propagate NaN, and comparisons with it are false. What a net makes of NaN is
unspecified, so mask a net's output until its whole window is real.

A forest's features must be the same bits everywhere, so the checker lets only exact operations feed one:
`+ - * /`, comparisons, `where`, `minimum`, `maximum`, `abs`, `floor`, `total`, and moving values about.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
import treelite
from numpy.typing import NDArray

from edgethermo_export.program import Shape, declared_shape
from edgethermo_export.program.parameters import with_weights_marked
from edgethermo_runtime.interface import Durable, Setting

Operand: TypeAlias = "Signal | float | NDArray[Any]"


class Signal:
    """One step of a formula: an ONNX operator, or a lower-case kind such as "window", and its operands."""

    # Makes `array * signal` come here and not to numpy.
    __array_ufunc__ = None

    def __init__(
        self, kind: str, operands: Sequence[Signal], shape: Shape, *, boolean: bool = False, **details: Any
    ) -> None:
        self.kind = kind
        self.operands = tuple(operands)
        self.shape = shape
        self.boolean = boolean
        self.details = details

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def reshape(self, *shape: int) -> Signal:
        shape = np.empty(self.shape, bool).reshape(shape).shape
        if shape == self.shape:
            return self
        return Signal("Reshape", [self, _indices(shape)], shape, boolean=self.boolean)

    def __getitem__(self, key: Any) -> Signal:
        """Any numpy index: integers, slices and lists, on any axes."""
        picked = np.arange(self.size).reshape(self.shape)[key]
        return Signal("Gather", [self.reshape(-1), _indices(picked)], picked.shape, boolean=self.boolean)

    def __bool__(self) -> bool:
        raise TypeError("A signal has no single truth value; use where(), &, | and ~.")

    def __add__(self, other: Operand) -> Signal:
        return _arithmetic("Add", self, other)

    def __radd__(self, other: Operand) -> Signal:
        return _arithmetic("Add", other, self)

    def __sub__(self, other: Operand) -> Signal:
        return _arithmetic("Sub", self, other)

    def __rsub__(self, other: Operand) -> Signal:
        return _arithmetic("Sub", other, self)

    def __mul__(self, other: Operand) -> Signal:
        return _arithmetic("Mul", self, other)

    def __rmul__(self, other: Operand) -> Signal:
        return _arithmetic("Mul", other, self)

    def __truediv__(self, other: Operand) -> Signal:
        return _arithmetic("Div", self, other)

    def __rtruediv__(self, other: Operand) -> Signal:
        return _arithmetic("Div", other, self)

    def __pow__(self, other: Operand) -> Signal:
        return _arithmetic("Pow", self, other)

    def __neg__(self) -> Signal:
        return _arithmetic("Neg", self)

    def __abs__(self) -> Signal:
        return _arithmetic("Abs", self)

    def __matmul__(self, other: Operand) -> Signal:
        right = number(other)
        return Signal("MatMul", [number(self), right], (np.zeros(self.shape) @ np.zeros(right.shape)).shape)

    def __lt__(self, other: Operand) -> Signal:  # type: ignore[misc]
        return _arithmetic("Less", self, other, boolean=True)

    def __le__(self, other: Operand) -> Signal:  # type: ignore[misc]
        return _arithmetic("LessOrEqual", self, other, boolean=True)

    def __gt__(self, other: Operand) -> Signal:  # type: ignore[misc]
        return _arithmetic("Greater", self, other, boolean=True)

    def __ge__(self, other: Operand) -> Signal:  # type: ignore[misc]
        return _arithmetic("GreaterOrEqual", self, other, boolean=True)

    def __and__(self, other: Signal) -> Signal:
        return _logic("And", self, other)

    def __or__(self, other: Signal) -> Signal:
        return _logic("Or", self, other)

    def __invert__(self) -> Signal:
        return _logic("Not", self)


class Feedback(Signal):
    """What `feed` was given, one tick late, and `initial` at the first tick.

    A `durable` role keeps the value across releases on a device. `column` tells apart those of one role.
    """

    def __init__(self, initial: Operand, durable: str | None = None, column: str | None = None) -> None:
        start = number(initial)
        if start.kind not in ("constant", "parameter"):
            raise TypeError("A Feedback starts from a constant or from one parameter().")
        identity, fitted = durable and Durable(durable, column), start.kind == "parameter"
        super().__init__(
            "delay", [], start.shape, initial=start.details["value"], durable=identity, fitted=fitted
        )
        self.source: Signal | None = None

    def feed(self, value: Signal) -> Signal:
        """Closes the loop, and returns `value`."""
        self.source = number(value)
        return value


def channel(name: str) -> Signal:
    """A channel's raw sample: NaN when missing, otherwise anything at all."""
    return Signal("channel", [], (), name=name)


def clock() -> Signal:
    """The tick's wall-clock time, in seconds since Monday 00:00."""
    return Signal("clock", [], ())


def setting(name: str, default: float, description: str, unit: str | None = None) -> Signal:
    """A finite number that a site can change without a new export. Its default is a parameter."""
    return Signal("setting", [], (), setting=Setting(name, float(default), description, unit))


def number(value: Operand) -> Signal:
    """A float32 signal from a constant, or from a boolean signal as 0 and 1."""
    if not isinstance(value, Signal):
        constant = np.asarray(value, np.float32)
        return Signal("constant", [], constant.shape, value=constant)
    return Signal("Cast", [value], value.shape, to=onnx.TensorProto.FLOAT) if value.boolean else value


def parameter(value: float | NDArray[Any]) -> Signal:
    """A fitted number or array, which may be infinite or NaN. Code depends on its shape, never on its values.

    Each call makes a new parameter. Arithmetic on parameters and constants alone is done once, at export.
    """
    values = np.array(value, np.float32)
    return Signal("parameter", [], values.shape, value=values)


def window(value: Signal, length: int) -> Signal:
    """The last `length` values, oldest first, on a new leading axis. NaN before the first tick."""
    return Signal("window", [number(value)], (length, *value.shape), length=length)


def lag(value: Signal, ticks: int) -> Signal:
    """The value `ticks` ago. For several lags, index one window."""
    return window(value, ticks + 1)[0] if ticks else value


def net(model: onnx.ModelProto, value: Signal) -> Signal:
    """A trained net with one input and one output. `value` is reshaped to its input.

    Its weights are parameters.
    """
    (source,), (result,) = model.graph.input, model.graph.output
    operand = number(value).reshape(*declared_shape(source))
    return Signal("net", [operand], declared_shape(result), model=with_weights_marked(model))


def forest(model: treelite.Model, features: Signal) -> Signal:
    """A tree ensemble's prediction, one value per target. Features may be NaN."""
    targets = int(model.get_header_accessor().get_field("num_target")[0])
    return Signal("forest", [number(features).reshape(-1)], (targets,), model=model)


def concat(values: Sequence[Operand]) -> Signal:
    """One vector holding all the values, each flattened."""
    parts = [number(value).reshape(-1) for value in values]
    return Signal("Concat", parts, (sum(part.size for part in parts),), axis=0)


def where(condition: Signal, then: Operand, otherwise: Operand) -> Signal:
    operands = [_truth(condition), number(then), number(otherwise)]
    return Signal("Where", operands, np.broadcast_shapes(*(operand.shape for operand in operands)))


def isnan(value: Signal) -> Signal:
    return _arithmetic("IsNaN", value, boolean=True)


def fill(value: Signal, substitute: Operand) -> Signal:
    """`value`, or `substitute` where it is missing."""
    return where(isnan(value), substitute, value)


def equal(left: Operand, right: Operand) -> Signal:
    return _arithmetic("Equal", left, right, boolean=True)


def minimum(left: Operand, right: Operand) -> Signal:
    return _arithmetic("Min", left, right)


def maximum(left: Operand, right: Operand) -> Signal:
    return _arithmetic("Max", left, right)


def clip(value: Signal, low: Operand, high: Operand) -> Signal:
    return minimum(maximum(value, low), high)


def floor(value: Signal) -> Signal:
    return _arithmetic("Floor", value)


def sqrt(value: Signal) -> Signal:
    return _arithmetic("Sqrt", value)


def exp(value: Signal) -> Signal:
    return _arithmetic("Exp", value)


def log(value: Signal) -> Signal:
    return _arithmetic("Log", value)


def tanh(value: Signal) -> Signal:
    return _arithmetic("Tanh", value)


def sin(value: Signal) -> Signal:
    return _arithmetic("Sin", value)


def cos(value: Signal) -> Signal:
    return _arithmetic("Cos", value)


def total(value: Signal) -> Signal:
    """The sum over the leading axis, in an order that every back end keeps."""
    count = value.shape[0]
    if count == 1:
        return number(value[0])
    pairs = total(value[0 : count - 1 : 2] + value[1:count:2])
    return pairs + value[-1] if count % 2 else pairs


def any_of(condition: Signal) -> Signal:
    """Whether any element is true."""
    return largest(condition) > 0.5


def largest(values: Signal) -> Signal:
    """The largest element. None may be NaN."""
    return Signal("ReduceMax", [number(values).reshape(-1)], (), keepdims=0)


def _indices(values: Any) -> Signal:
    constant = np.asarray(values, np.int64)
    return Signal("constant", [], constant.shape, value=constant)


def _truth(value: Signal) -> Signal:
    return value if value.boolean else value > 0.5


def _arithmetic(operator: str, *values: Operand, boolean: bool = False) -> Signal:
    operands = [number(value) for value in values]
    return Signal(operator, operands, np.broadcast_shapes(*(o.shape for o in operands)), boolean=boolean)


def _logic(operator: str, *values: Signal) -> Signal:
    operands = [_truth(value) for value in values]
    return Signal(operator, operands, np.broadcast_shapes(*(o.shape for o in operands)), boolean=True)
