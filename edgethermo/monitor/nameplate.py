"""What a nameplate adds: the hot spot, ageing, the time to the limit and the permissible load (IEC 60076-7).

Ageing doubles every 6 K, and the time to a limit that is only just reached hangs on the last digit. So all
but the final exponential is built from exact operations, which give the same bits on every target.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import roots_jacobi

from edgethermo.monitor.options import Nameplate
from edgethermo.monitor.screening import Screening
from edgethermo.physics import ageing_rate
from edgethermo_export.signals import (
    Feedback,
    Signal,
    clip,
    concat,
    fill,
    isnan,
    maximum,
    minimum,
    setting,
    total,
    where,
)
from edgethermo_runtime.interface import Output

Table = NDArray[np.floating[Any]]

LOOK_AHEAD_MINUTES = np.concatenate([[0], np.geomspace(2, 1440, 32)])
# The hot spot can peak before an overload ends, so it is checked on the way. The oil only rises or falls.
HOT_SPOT_CHECKS, TOP_OIL_CHECKS = [10, 20, 30, 45, 70, 120], [30, 120]
LOAD_STEPS = 16
# Paper has failed by here, and a wild reading must not take the sum to infinity.
HOTTEST_AGEING = 200.0


class Transformer:
    """The standard's three states, as one vector: the top oil, h1 and h2."""

    def __init__(self, screening: Screening, plate: Nameplate, optional: Sequence[str]) -> None:
        """An `optional` column counts as the measured top oil only if the nameplate names it."""
        self.plate, self.period_s = plate, screening.history.period_s
        sensors, cooling = screening.sensors, plate.constants
        self.time_constants = np.array(
            [
                cooling.k11 * cooling.oil_minutes,
                cooling.k22 * cooling.winding_minutes,
                cooling.oil_minutes / cooling.k22,
            ]
        )
        """In minutes."""
        self.rated = np.array(
            [plate.top_oil_rise, *(plate.hot_spot_gradient * (cooling.k21 - k) for k in (0, 1))]
        )
        """How far each state rises at rated load."""
        self.load_unit = screening.history.unit(screening.load[0])
        self.load_read = ~sensors.any_of(isnan(sensors.reading) & ~sensors.sound, screening.load)
        self.ambient = screening.signals[str(screening.ambient)]

        phases = sensors.pick(sensors.bridged, screening.load) / plate.rated_load
        load_squared = total(phases * phases) / len(screening.load)
        losses = (1 + plate.loss_ratio * load_squared) / (1 + plate.loss_ratio)
        winding = _power(load_squared, cooling.y / 2) * self.rated[1:]
        self.targets = concat([self.ambient + _power(losses, cooling.x) * self.rated[0], winding])
        before = Feedback(np.full(3, math.nan))
        states = fill(
            before + self._closed([self.period_s / 60])[:, 0] * (self.targets - before), self.targets
        )
        if screening.top_oil and (plate.top_oil or screening.top_oil not in optional):
            index = sensors.names.index(screening.top_oil)
            states = concat([where(sensors.fresh[index], sensors.reading[index], states[0]), states[1:]])
        self.states = before.feed(states)
        self.limits = (
            setting(
                "hot_spot_limit", plate.hot_spot_limit, "For time_to_limit and the permissible loads, in °C"
            ),
            setting(
                "top_oil_limit", plate.top_oil_limit, "For time_to_limit and the permissible loads, in °C"
            ),
        )

    @property
    def memory(self) -> int:
        return math.ceil(5 * float(self.time_constants.max()) * 60 / self.period_s)

    def outputs(self) -> list[tuple[Output, Signal]]:
        hot_spot = _hot_spot(self.states)
        rate = ageing_rate(minimum(hot_spot, HOTTEST_AGEING), self.plate.paper == "upgraded")
        half_hour, two_hours = self._permissible_loads()
        outputs = [
            (Output("hot_spot", unit="°C"), hot_spot),
            (Output("ageing_rate"), rate),
            (Output("life_used", unit="h"), self._life_used(rate)),
            (Output("time_to_limit", unit="min"), self._time_to_limit()),
            (Output("permissible_load_30min", unit=self.load_unit), half_hour),
            (Output("permissible_load_2h", unit=self.load_unit), two_hours),
        ]
        return [(output._replace(role=output.name), signal) for output, signal in outputs]

    def _closed(self, minutes: Any) -> Table:
        """`[3, times]`: the share of the way to its target that each state has gone by then."""
        closed: Table = -np.expm1(-np.asarray(minutes) / self.time_constants[:, None])
        return closed

    def _life_used(self, rate: Signal) -> Signal:
        """Kahan's sum, as a plain float32 one stops growing. Only ticks with a real load reading count."""
        before = Feedback(np.zeros(2), durable="life_used")
        step = rate * (self.period_s / 3600) - before[1]
        used = before[0] + step
        counted = self.load_read & ~isnan(rate)
        return before.feed(where(counted, concat([used, used - before[0] - step]), before))[0]

    def _time_to_limit(self) -> Signal:
        """Minutes until either limit is reached if load and ambient stay as they are, and a day at most."""
        times = LOOK_AHEAD_MINUTES
        ahead = self.states[:, None] + (self.targets - self.states)[:, None] * self._closed(times)
        over = maximum(_hot_spot(ahead) - self.limits[0], ahead[0] - self.limits[1])
        under, then = maximum(-over[:-1], 0), over[1:]
        crossing = times[:-1] + np.diff(times) * under / maximum(under + then, 1e-9)
        first = _least(where(then < 0, times[-1], crossing))
        return where(over[0] >= 0, 0, first)

    def _permissible_loads(self) -> tuple[Signal, Signal]:
        """The largest steady loads that keep within both limits for 30 minutes and 2 hours.

        A temperature at a later time is what it would be with no losses, plus a rise that depends on the load
        alone. That rise is tabulated, and the table is read backwards.
        """
        plate, cooling = self.plate, self.plate.constants
        minutes = np.array(HOT_SPOT_CHECKS + TOP_OIL_CHECKS)
        is_hot_spot = np.arange(len(minutes)) < len(HOT_SPOT_CHECKS)
        signs = np.where(is_hot_spot, [[1], [1], [-1]], [[1], [0], [0]])
        closed = self._closed(minutes)
        unloaded = total(self.states[:, None] * (signs * (1 - closed))) + self.ambient * closed[0]
        headroom = concat(self.limits)[np.where(is_hot_spot, 0, 1)] - unloaded

        loads = np.linspace(0, plate.load_limit, LOAD_STEPS + 1)
        losses = (1 + plate.loss_ratio * loads**2) / (1 + plate.loss_ratio)
        targets = np.column_stack([losses**cooling.x, loads**cooling.y, loads**cooling.y]) * self.rated
        rises = targets @ (signs * closed)
        steps = total(clip((headroom - rises[:-1]) * (1 / np.diff(rises, axis=0)), 0, 1))
        allowed = steps * (plate.rated_load * plate.load_limit / LOAD_STEPS)
        return _least(allowed[minutes <= 30]), _least(allowed)


def _hot_spot(states: Signal) -> Signal:
    return states[0] + states[1] - states[2]


def _least(values: Signal) -> Signal:
    while (count := values.size) > 1:
        values = minimum(values[: (count + 1) // 2], values[count // 2 :])
    return values[0]


def _power(base: Signal, exponent: float) -> Signal:
    """`base ** exponent` as a sum of fractions (Gauss-Jacobi), within 1e-5 of itself from 0.05 to 20."""
    whole = math.ceil(exponent)
    result = base
    for _ in range(whole - 1):
        result = result * base
    if (surplus := whole - exponent) == 0:
        return result
    with np.errstate(invalid="ignore", divide="ignore"):
        nodes, weights = roots_jacobi(16, -surplus, surplus - 1)
    weights *= 2 * math.sin(math.pi * surplus) / math.pi
    return result * total(weights / (1 + nodes) / (base + (1 - nodes) / (1 + nodes)))
