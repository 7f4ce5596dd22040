"""The heat balance of IEC 60076-7: what drives it, where it settles, and how to fit it to a history.

Its formulas take signals or arrays alike, so a fit uses the formula that ships.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from edgethermo import physics
from edgethermo.data.history import History
from edgethermo.data.units import is_temperature
from edgethermo.physics import Series
from edgethermo_export.program import Floats
from edgethermo_runtime.units import find_unit

Form: TypeAlias = Literal["top-oil", "switchgear"]
Doubles: TypeAlias = NDArray[np.float64]

# Neighbouring rows of a longer history say nearly the same.
MAX_ROWS = 100_000
# Copper's resistance grows by 0.4 % a kelvin, and its loss can grow no faster.
COPPER = 0.004


@dataclass(frozen=True)
class Drive(Generic[Series]):
    """What heats and cools an asset."""

    load: Series
    ambient: Series | float
    cooling: Sequence[Series] = ()
    """Each fan or pump, from 0 for off to 1 for the most that training saw."""

    def known(self: "Drive[Doubles]") -> NDArray[np.bool_]:
        return np.isfinite(sum(self.cooling, self.load + self.ambient))

    def rows(self: "Drive[Doubles]", span: slice) -> "Drive[Doubles]":
        ambient = self.ambient[span] if isinstance(self.ambient, np.ndarray) else self.ambient
        return Drive(self.load[span], ambient, [fan[span] for fan in self.cooling])


class Wiring(NamedTuple):
    """Which channels drive one column's temperature."""

    load: Sequence[str]
    ambient: str | None
    cooling: Mapping[str, float]
    """Each fan or pump's largest reading."""
    gain: float = 1.0
    shift: float = 0.0
    """These two bring the ambient into the column's unit."""

    @staticmethod
    def of(training: History, column: str) -> "Wiring":
        ambient = next(iter(training.with_role("ambient")), None)
        fans = {name: np.abs(training.column(name)) for name in training.with_role("cooling")}
        cooling = {name: float(np.fmax.reduce(fan, initial=0)) or 1.0 for name, fan in fans.items()}
        units = training.unit(ambient or ""), training.unit(column)
        own, wanted = (find_unit(unit) if is_temperature(unit) else None for unit in units)
        gain = own.scale / wanted.scale if own and wanted else 1.0
        shift = wanted.zero - gain * own.zero if own and wanted else 0.0
        return Wiring(training.with_role("load"), ambient, cooling, gain, shift)

    @property
    def channels(self) -> list[str]:
        return [*self.load, *filter(None, [self.ambient]), *self.cooling]

    def drive(self, readings: Mapping[str, Series]) -> Drive[Series]:
        """Phases combine as their RMS, which heats as they do together."""
        first, *others = (readings[name] for name in self.load)
        squares: Any = sum((phase * phase for phase in others), first * first)
        load = physics.sqrt(squares / len(self.load)) if others else abs(first)
        ambient = self.gain * readings[self.ambient] + self.shift if self.ambient else 0.0
        fans = [physics.clip(abs(readings[name]) / most, 0, 1) for name, most in self.cooling.items()]
        return Drive(load, ambient, fans)

    def drive_ahead(
        self,
        readings: Mapping[str, Series],
        plans: Mapping[str, Mapping[int, Series]],
        ticks: int,
        lag: float,
    ) -> Drive[Series]:
        """The steady drive that heats as the plans do over these ticks. What has no plan stays as it is.

        `lag` is the asset's time constant, in ticks.
        """
        steady = dict(readings)
        for name in plans.keys() & self.channels:
            leads: list[int] = sorted(lead for lead in plans[name] if lead <= ticks)
            weights = np.diff(np.exp((np.array([0, *leads]) - ticks) / lag))
            values = [plans[name][lead] for lead in leads]
            if name in self.load:
                values = [phase * phase for phase in values]
            parts = [each * w for each, w in zip(values, weights / weights.sum(), strict=True)]
            mean = sum(parts[1:], parts[0])
            steady[name] = physics.sqrt(mean) if name in self.load else mean
        return self.drive(steady)


class HeatBalance(NamedTuple):
    form: Form
    rated_load: float
    rated_rise: float
    loss_ratio: float
    """Unused by switchgear, which has no loss without load."""
    exponent: float
    time_constant_minutes: float
    sensor_lag_minutes: float = 0.0
    """A second time constant, of a thermometer in a pocket or away from the heat."""
    offset: float = 0.0
    """What the sensors disagree by. Without an ambient channel, it is the ambient."""
    self_heating: float = 0.0
    """How much each degree of rise adds to the losses."""
    without_cooling: Sequence[float] = ()
    """For each fan or pump, the logarithms of how much larger the rise and the lag are while it is off."""

    def settles(self, drive: Drive[Series]) -> tuple[Series, Series | float]:
        """Where the temperature settles if the drive stays as it is, and the time constant on the way."""
        load = drive.load / self.rated_load
        if self.form == "switchgear":
            rise = physics.winding_gradient(load, self.rated_rise, self.exponent)
        else:
            rise = physics.oil_rise(load, self.rated_rise, self.loss_ratio, self.exponent)
        minutes: Series | float = self.time_constant_minutes
        for fan, hotter, slower in zip(
            drive.cooling, self.without_cooling[::2], self.without_cooling[1::2], strict=True
        ):
            rise, minutes = rise * physics.exp((1 - fan) * hotter), physics.exp((1 - fan) * slower) * minutes
        if self.self_heating:
            more = physics.exp(physics.clip(self.self_heating * (rise - self.rated_rise), -0.7, 0.5))
            rise, minutes = rise * more, more * minutes
        return rise + self.offset + drive.ambient, minutes

    def forecast(self, now: Series, drive: Drive[Series], minutes: float) -> Series:
        target, time_constant = self.settles(drive)
        return physics.closed_share(minutes, time_constant) * (target - now) + now

    def follow(self, drive: Drive[Series], period_s: float, start: Any = None) -> tuple[Series, Series]:
        """The asset's temperature under this drive, and what its thermometer reads."""
        inner = physics.relax(*self.settles(drive), period_s, start)
        lag = self.sensor_lag_minutes
        return inner, physics.relax(inner, lag, period_s, start) if lag else inner

    def memory(self, period_s: float) -> int:
        return math.ceil(180 * (self.time_constant_minutes + self.sensor_lag_minutes) / period_s)


class Fitting(NamedTuple):
    """A heat balance to be fitted: the first guess, least and greatest value of each of its numbers."""

    form: Form
    rated_load: float
    ranges: Mapping[str, tuple[float, float, float]]

    @staticmethod
    def of(
        form: Form, drive: Drive[Doubles], rises: NDArray[Any], period_s: float, ticks: int = 0
    ) -> "Fitting":
        """`drive` is that of the training rows, and `rises` are temperatures above its ambient."""
        carried = drive.load[drive.load > 0]
        coolest, hottest = np.quantile(rises, [0.01, 0.99])
        tick = period_s / 60
        slowest = tick * max(min(len(drive.load), 2880 / tick), 20 * ticks, 2)
        likely = max(min(120, slowest / 8), tick)
        ranges = {
            "rated_rise": (hottest - coolest + 0.1, 0, math.inf),
            "loss_ratio": (6, 0.5, 1000) if form == "top-oil" else (1, 1, 1),
            "exponent": (0.8, 0.5, 1.0) if form == "top-oil" else (1.6, 0.8, 2.2),
            "time_constant_minutes": (likely, tick / 20, slowest),
            "sensor_lag_minutes": (likely / 4, tick / 20, slowest / 4 + tick),
            "offset": (0, -30, 30) if np.ndim(drive.ambient) else (coolest, coolest - 100, hottest + 1),
            "self_heating": (COPPER / 10, 0, COPPER),
            **{f"cooling {index}": (0.1, -1.5, 1.5) for index in range(2 * len(drive.cooling))},
        }
        return Fitting(form, float(np.quantile(carried, 0.99)) if len(carried) else 1.0, ranges)

    def fixing(self, **values: Any) -> "Fitting":
        fixed = {name: (value,) * 3 for name, value in values.items() if name in self.ranges}
        return Fitting(self.form, values.get("rated_load", self.rated_load), {**self.ranges, **fixed})

    def solve(self, missed: Callable[[HeatBalance], Doubles], recency: Floats) -> HeatBalance:
        """The law comes from all rows alike, since only they span the loads. What drifts is the offset."""
        values, low, high = np.array([*self.ranges.values()], float).T

        def balance(free: NDArray[np.bool_], tried: Doubles) -> HeatBalance:
            numbers = values.copy()
            numbers[free] = tried
            return HeatBalance(self.form, self.rated_load, *numbers[:7].tolist(), numbers[7:].tolist())  # type: ignore[call-arg]

        def improve(free: NDArray[np.bool_], loss: Any) -> None:
            if free.any():
                scale = np.abs(missed(balance(free, values[free]))).mean() / 2 + 1e-6
                limits = {"bounds": (low[free], high[free]), "ftol": 1e-5, "max_nfev": 40, "x_scale": "jac"}
                values[free] = least_squares(
                    lambda tried: missed(balance(free, tried)),
                    values[free],
                    loss=loss,
                    f_scale=scale,
                    **limits,
                ).x

        improve(low < high, "linear")
        improve(low < high, "soft_l1")
        improve((low < high) & (np.array([*self.ranges]) == "offset"), partial(_weighted_l1, weights=recency))
        return balance(low < high, values[low < high])


def latest(rows: NDArray[np.intp], at_least: int) -> tuple[NDArray[np.intp], slice]:
    """The rows to fit on, and the stretch of history that holds them."""
    rows = rows[min(np.searchsorted(rows, rows[-1] - MAX_ROWS), max(len(rows) - at_least, 0)) :]
    return rows, slice(rows[0], rows[-1] + 1)


def _weighted_l1(squares: Doubles, weights: Floats) -> Doubles:
    """scipy's `soft_l1` loss and its two derivatives, with a weight for each row."""
    root = np.sqrt(1 + squares)
    return np.array([2 * (root - 1), 1 / root, -0.5 / root**3]) * weights
