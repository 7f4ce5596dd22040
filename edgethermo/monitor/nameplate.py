"""What a nameplate adds: the hot spot, ageing, the time to the limit and the permissible load (IEC 60076-7).

Ageing doubles every 6 K, and the time to a limit that is only just reached hangs on the last digit. So all
but the final exponential is built from exact operations, which give the same bits on every target.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from edgethermo.data.durations import DAY_S
from edgethermo.monitor.alarms import Condition
from edgethermo.monitor.answers import Answers
from edgethermo.monitor.conditions import above
from edgethermo.monitor.options import Nameplate
from edgethermo.monitor.screening import Screening
from edgethermo.thermal.iec60076 import ageing_rate
from edgethermo.thermal.solver import settled_rise
from edgethermo_export.signals import (
    Feedback,
    Signal,
    clip,
    concat,
    equal,
    fill,
    floor,
    isnan,
    maximum,
    minimum,
    number,
    parameter,
    setting,
    total,
    where,
)
from edgethermo_runtime.interface import FAR, Output

Table = NDArray[np.floating[Any]]

LOOK_AHEAD_MINUTES = np.concatenate([[0], np.geomspace(1, 1440, 48)])
# The hot spot can peak before an overload ends, so it is checked on the way. The oil only rises or falls.
HOT_SPOT_CHECKS, TOP_OIL_CHECKS = [10, 20, 30, 45, 70, 120], [30, 120]
LOAD_STEPS = 16
# Paper has failed by here, and a wild reading must not take the sum to infinity.
HOTTEST_AGEING = 200.0
# The oil's pace is taken over this share of its time constant. Less would amplify its noise, and more lag.
TRAIL_SHARE = 0.25
# The standard allows no emergency load above this many times the rated one.
HIGHEST_LOAD = 2.0
# Without its fans, a transformer is commonly rated at 60 to 80 % of its full load.
NATURAL_SHARE = 0.6


class Transformer:
    """The standard's three states, as one vector: the top oil, h1 and h2."""

    def __init__(self, screening: Screening, plate: Nameplate, answers: Answers, shortfall: Signal) -> None:
        """A column that is only estimated counts as the measured top oil if the nameplate names it.

        `shortfall` is what to add to a thermometer that reads far too low.
        """
        self.screening = screening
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
        numbers: Any = (
            self._closed([self.period_s / 60])[:, 0],
            self.rated,
            plate.loss_ratio,
            plate.rated_load,
        )
        self._tick, self._rated, self._loss_ratio, self._rated_load = map(parameter, numbers)
        self.load_unit = screening.history.unit(screening.load[0])
        self.ambient = screening.signals[str(screening.ambient)]
        self.uncooled = _uncooled(screening, plate, answers)
        """What the oil's rise is multiplied by, for the fans and pumps that are off."""
        is_measured = screening.top_oil in sensors.names and (
            plate.top_oil or screening.top_oil not in answers.optional
        )
        self.oil = [str(screening.top_oil)] if is_measured else []
        read = [*screening.load, str(screening.ambient), *self.oil]

        # The outputs follow a reading that is in doubt. The ageing does without it, until it is confirmed.
        doubted = sensors.jumps.unproven & ~sensors.stale & ~equal(sensors.bridged, sensors.jumps.proven)
        in_doubt, self.confirmed = (sensors.any_of(each, read) for each in (doubted, sensors.jumps.confirmed))
        trusted = where(doubted, math.nan, sensors.bridged)
        self.usual_ambient = self._usual_ambient(sensors.pick(trusted, [str(screening.ambient)])[0])
        provisional, proven = Feedback(np.full(4, math.nan)), Feedback(np.full(4, math.nan))
        self.targets, states = self._step(
            where(in_doubt | self.confirmed, provisional, proven), sensors.bridged, shortfall
        )
        _, without = self._step(proven, trusted, shortfall)
        self.states, self.proven = provisional.feed(states)[:3], where(in_doubt, without, states)
        proven.feed(where(in_doubt, fill(without, proven), states))

        # While a jump of load waits for the next reading, the asset goes on ageing at the load before it.
        is_heard = sensors.sound | ~isnan(sensors.plausible)
        self.is_known = sensors.any_of(is_heard & ~doubted, screening.load) | sensors.any_of(
            sensors.sound, self.oil
        )
        """Whether the load or the oil shows that the transformer is in service, and how hard."""
        self.in_doubt, self.is_estimated = in_doubt, sensors.any_of(~sensors.sound, read)
        self.limits = (
            setting(
                "hot_spot_limit",
                plate.hot_spot_limit,
                "For alarm_hot_spot, time_to_limit and the permissible loads, in °C",
            ),
            setting(
                "top_oil_limit", plate.top_oil_limit, "For time_to_limit and the permissible loads, in °C"
            ),
        )

    @staticmethod
    def channels(screening: Screening) -> list[str]:
        return [*screening.load, str(screening.ambient), *screening.history.with_role("cooling")]

    def condition(self) -> Condition:
        hot_spot = _hot_spot(self.states)
        known = ~self.screening.sensors.any_of(~self.screening.sensors.sound, self.screening.load) & ~isnan(
            hot_spot
        )
        return above(
            self.screening, "hot_spot", None, "hot_spot: above its limit", hot_spot, self.limits[0], known
        )

    @property
    def memory(self) -> int:
        return math.ceil(5 * float(self.time_constants.max()) * 60 / self.period_s)

    def outputs(self) -> list[tuple[Output, Signal]]:
        sensors = self.screening.sensors
        rate = self._rate(self.states)
        used, estimated = self._life(rate)
        # A stand-in will do for the past, but is nothing to load a transformer by.
        is_blind = isnan(self.ambient) | sensors.any_of(sensors.stale, self.screening.load)
        minutes, half_hour, two_hours = (
            where(is_blind, math.nan, each) for each in (self._time_to_limit(), *self._permissible_loads())
        )
        outputs = [
            (Output("hot_spot", unit="°C"), _hot_spot(self.states)),
            (Output("ageing_rate"), rate),
            (Output("life_used", unit="h"), used),
            (Output("life_estimated", unit="h"), estimated),
            (Output("time_to_limit", unit="min"), minutes),
            (Output("permissible_load_30min", unit=self.load_unit), half_hour),
            (Output("permissible_load_2h", unit=self.load_unit), two_hours),
        ]
        return [(output._replace(role=output.name), signal) for output, signal in outputs]

    def _closed(self, minutes: Any) -> Table:
        """`[3, times]`: the share of the way to its target that each state has gone by then."""
        closed: Table = -np.expm1(-np.asarray(minutes) / self.time_constants[:, None])
        return closed

    def _step(self, before: Signal, readings: Signal, shortfall: Signal) -> tuple[Signal, Signal]:
        """The three targets, and the next states from these readings, with stand-ins for those that are NaN.

        A fourth state trails the oil's readings, and so tells how fast they move.
        """
        sensors, cooling = self.screening.sensors, self.plate.constants
        ambient = fill(sensors.pick(readings, [str(self.screening.ambient)])[0], self.usual_ambient)
        closed, rated, ratio = self._tick, self._rated, self._loss_ratio
        rise, phases = (
            rated[0] * self.uncooled,
            sensors.pick(readings, self.screening.load) / self._rated_load,
        )
        count = total(number(~isnan(phases)))
        load_squared = where(count > 0, total(fill(phases * phases, 0)) / maximum(count, 1), math.nan)
        oil = trailing = number(math.nan)
        if self.oil:
            # The oil's own equation, backwards: where it is heading, and the load that would take it there.
            oil = sensors.pick(readings, self.oil)[0] + shortfall
            last = fill(before[3], oil)
            moved = (oil - last) * parameter(self._closed([self.period_s / 60 / TRAIL_SHARE])[0, 0])
            trailing, heading = last + moved, last + moved / closed[0]
            losses = _power(maximum((heading - ambient) / rise, 0), 1 / cooling.x)
            implied = (losses * (1 + ratio) - 1) / ratio
            load_squared = fill(load_squared, clip(implied, 0, HIGHEST_LOAD**2))
        losses = (1 + ratio * load_squared) / (1 + ratio)
        targets = concat(
            [ambient + _power(losses, cooling.x) * rise, _power(load_squared, cooling.y / 2) * rated[1:]]
        )
        states = fill(before[:3] + closed * (targets - before[:3]), targets)
        top = where(sensors.any_of(sensors.fresh, self.oil), fill(oil, states[0]), states[0])
        return targets, concat([top, states[1:], trailing])

    def _usual_ambient(self, ambient: Signal) -> Signal:
        """The mean of about the last day that had readings, and before any the middle of the history's."""
        limits, before = self.screening.sensors.limits[str(self.screening.ambient)], Feedback(math.nan)
        moved = before + (ambient - before) * -math.expm1(-self.period_s / DAY_S)
        mean = before.feed(fill(moved, fill(before, ambient)))
        return fill(mean, parameter((limits.usual_low + limits.usual_high) / 2))

    def _rate(self, states: Signal) -> Signal:
        return ageing_rate(minimum(_hot_spot(states), HOTTEST_AGEING), self.plate.paper == "upgraded")

    def _life(self, rate: Signal) -> tuple[Signal, Signal]:
        """The hours used, and those of them that were counted while a reading was missing or in doubt."""
        tick = self.period_s / 3600
        hours, pending = where(self.is_known, fill(self._rate(self.proven), 0), 0) * tick, Feedback(0.0)
        pending.feed(where(self.in_doubt, pending + fill(rate * tick - hours, 0), 0))
        return (
            _sum("life_used", maximum(hours + where(self.confirmed, pending, 0), 0)),
            _sum("life_estimated", where(self.is_estimated, hours, 0)),
        )

    def _time_to_limit(self) -> Signal:
        """Whole minutes until either limit is reached if load and ambient stay as they are; a day at most."""
        to_go = self.targets - self.states
        ahead = [
            self.states[i] + to_go[i] * parameter(closed)
            for i, closed in enumerate(self._closed(LOOK_AHEAD_MINUTES))
        ]
        hot_spot, oil = _crossings(_hot_spot(ahead) - self.limits[0]), _crossings(ahead[0] - self.limits[1])
        return floor(_least(minimum(hot_spot, oil)))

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
        unloaded = total(self.states[:, None] * parameter(signs * (1 - closed))) + self.ambient * parameter(
            closed[0]
        )
        headroom = concat(self.limits)[np.where(is_hot_spot, 0, 1)] - unloaded

        loads = np.linspace(0, plate.load_limit, LOAD_STEPS + 1)
        losses = (1 + plate.loss_ratio * loads**2) / (1 + plate.loss_ratio)
        targets = np.column_stack([losses**cooling.x, loads**cooling.y, loads**cooling.y]) * self.rated
        oil, winding = (targets[:, part] @ (signs * closed)[part] for part in (slice(1), slice(1, 3)))
        # A term for each step of the table, so that one loop over the checks does them all.
        rises = [self.uncooled * parameter(a) + parameter(b) for a, b in zip(oil, winding, strict=True)]
        shares = (clip((headroom - low) * (1 / (high - low)), 0, 1) for low, high in pairwise(rises))
        steps = reduce(add, shares)
        allowed = steps * parameter(plate.rated_load * plate.load_limit / LOAD_STEPS)
        return _least(allowed[minutes <= 30]), _least(allowed)


def _uncooled(screening: Screening, plate: Nameplate, answers: Answers) -> Signal | float:
    """From the rating without cooling if the nameplate has one, or else as the history shows it."""
    if not (fans := screening.history.with_role("cooling")):
        return 1.0
    column, limits = screening.top_oil or answers.columns[0], screening.sensors.limits
    network = answers.networks.get(column)
    if network and all(limits[name].high < FAR for name in fans) and not plate.natural_rated_load:
        rise = partial(settled_rise, network.network, column, network.network.wiring.rated_load)
        gains = np.array([max(rise([name]) / rise() - 1, 0) for name in fans])
    else:
        share = (plate.natural_rated_load or NATURAL_SHARE * plate.rated_load) / plate.rated_load
        factor = ((1 + plate.loss_ratio) / (1 + plate.loss_ratio * share**2)) ** plate.constants.x
        gains = np.full(len(fans), (factor - 1) / len(fans))
    # A fan that does not report is taken to be off.
    most = np.array([max(-limits[name].usual_low, limits[name].usual_high) or 1.0 for name in fans])
    running = minimum(abs(screening.sensors.pick(screening.sensors.bridged, fans)) / parameter(most), 1)
    return 1 + total((1 - fill(running, 0)) * parameter(gains))


def _sum(role: str, hours: Signal) -> Signal:
    """Kahan's sum, as a plain float32 one stops growing. It outlives a release."""
    before = Feedback(np.zeros(2), durable=role)
    step = hours - before[1]
    after = before[0] + step
    return before.feed(where(hours > 0, concat([after, after - before[0] - step]), before))[0]


def _crossings(over: Signal) -> Signal:
    """For each step of the look-ahead, a time by which a curve has not passed zero, or else the last time.

    A curve that bends up stays under its chord, and one that bends down under the chord before it.
    """
    times, lengths = LOOK_AHEAD_MINUTES, np.diff(LOOK_AHEAD_MINUTES)
    under, slopes = -over[:-1], (over[1:] - over[:-1]) * (1 / lengths)
    wait = maximum(under, 0) / maximum(maximum(slopes, concat([slopes[0], slopes[:-1]])), 1e-9)
    return where(wait > lengths, times[-1], times[:-1] + wait)


def _hot_spot(states: Signal | Sequence[Signal]) -> Signal:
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
        nodes, weights = scipy.special.roots_jacobi(16, -surplus, surplus - 1)
    weights *= 2 * math.sin(math.pi * surplus) / math.pi
    return result * total(parameter(weights / (1 + nodes)) / (base + parameter((1 - nodes) / (1 + nodes))))
