"""A fitted network inside a program: how it starts, crosses a gap, and looks ahead."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from edgethermo.choices import Choices
from edgethermo.data.durations import DAY_S
from edgethermo.data.history import History
from edgethermo.filters import waves
from edgethermo.regression import Ridge
from edgethermo.thermal.fit import Fitted
from edgethermo.thermal.network import LOAD, Network, Values, summed
from edgethermo_export.signals import (
    Feedback,
    Signal,
    any_of,
    clip,
    concat,
    fill,
    isnan,
    maximum,
    minimum,
    number,
    parameter,
    sqrt,
    total,
    where,
)

Plans = Mapping[str, Mapping[int, Signal]]
"""For each planned channel, what it is to read so many ticks from now."""

# Once a gap is too long to bridge, the network goes back to its start, and cools this many ticks in one until
# it has caught up.
CATCHING_UP = 4
# Of the quickest time constant.
BRIDGED_SHARE = 0.3
# The next start may be hotter than any of the few that training saw, and a hot part cools more slowly.
DOUBT_MARGIN = 1.3
# After this many time constants, a hundred degrees have shrunk to under the tolerance of parity.
AT_REST = 12
# In degrees. Large enough for float32 to tell the slope, and small beside any curve.
NUDGE = 4.0
MOST_CHANGE = 1000.0
MOST_LEGS = 4
# The share of a load within which it wavers, and has not changed.
WAVER = 0.01


class CheckedReading(NamedTuple):
    """One channel, as the sensor checks give it."""

    latest: Signal
    """The last good reading, however old."""
    overdue: Signal
    stale: Signal
    """Whether it is too old to stand in."""
    confirms: Signal
    """Whether it bears out a jump that was held back, which was therefore real."""
    in_doubt: Signal


class Estimator:
    def __init__(
        self,
        fitted: Fitted,
        readings: Mapping[str, CheckedReading],
        measured: Mapping[str, Signal],
        trusted: History,
        choices: Choices,
    ) -> None:
        """`measured` has what the columns read at this tick, or NaN. Only a start looks at it."""
        self.fitted, self.network, self._trusted = fitted, fitted.network, trusted
        self._choices, self._formulas = choices, self.network.as_parameters()
        network, wiring, bridged = self._formulas, self._formulas.wiring, parameter(self._bridged)
        self.channels, self._per_highest = network.channels, parameter(1 / (network.highest_load or math.inf))
        self._ahead: dict[tuple[Any, ...], tuple[dict[str, Signal], Signal]] = {}
        self._latest = {name: readings[name].latest for name in self.channels}
        stale = {name: readings[name].stale | isnan(readings[name].latest) for name in self.channels}
        self.known = ~_any([*stale.values()])
        """Whether every channel that it reads has a reading."""
        # While the load is heard the asset is not off, whatever else has failed.
        sources = [name for name in self.channels if name in (wiring.load or wiring.sources)]
        is_overdue = _any([readings[name].overdue for name in sources])
        lasted, owed, was_off = Feedback(0.0), Feedback(0.0), Feedback(0.0)
        is_long = lasted.feed(where(is_overdue, lasted + (lasted <= bridged), 0)) > bridged
        is_off = is_long | _any([stale[name] for name in sources])
        is_confirmed = _any([readings[name].confirms for name in wiring.load]) & ~is_overdue & (owed > 0)
        ticks = where(is_off | is_confirmed, minimum(owed + 1, CATCHING_UP), 1)
        owed.feed(where(is_off, owed + 1 - ticks, where(is_overdue, owed + 1, 0)))
        goes_back = (was_off.feed(is_off) | is_confirmed) & ~(was_off > 0)

        drive = wiring.drive(self._latest)
        drive |= {name: where(is_off, 0, drive[name]) for name in (LOAD, *wiring.sources) if name in drive}
        self._followers = {name: self._follow(name, drive, stale[name], ticks) for name in network.followers}
        drive |= self._followers

        count = len(network.nodes)
        last, unbridged = Feedback(np.full(count, math.nan)), Feedback(np.full(count, math.nan))
        cold = {name: network.starts[name].value(drive) for name in network.columns}
        is_new = isnan(last)
        before = fill(where(goes_back, unbridged, last), concat([*network.started(drive, cold).values()]))
        changes = network.changes(drive, {node: before[at] for at, node in enumerate(network.nodes)}, ticks)
        stepped = before + concat([*changes.values()])

        # At the first tick and after a gap, a column that has a reading takes it, once that is out of doubt.
        was_known, order = Feedback(0.0), [*network.nodes]
        is_driven = self.known & ~is_off
        if doubts := [readings[name].in_doubt for name in network.columns if name in readings]:
            is_driven &= (was_known > 0) | ~_any(doubts)
        begins = was_known.feed(is_driven) & ~(was_known > 0)
        is_measured = begins & ~isnan(concat([measured[column] for column in network.nodes.values()]))
        read = {name: fill(measured[name], stepped[order.index(name)]) for name in network.columns}
        now = last.feed(where(is_measured, concat([*network.started(drive, read).values()]), stepped))
        unbridged.feed(where(is_overdue, unbridged, now))
        self._nodes = {node: now[at] for at, node in enumerate(network.nodes)}
        self._estimates = {node: where(self.known, value, math.nan) for node, value in self._nodes.items()}

        # A doubt cools as a temperature does. In a gap the load may have lasted, and nothing have cooled.
        starts = {name: self.network.starts[name] for name in network.columns}
        self._coolest = {name: parameter(start.cooler) for name, start in starts.items()}
        widest = {name: DOUBT_MARGIN * max(start.hotter, start.cooler) for name, start in starts.items()}
        at_start = self.network.started(dict.fromkeys(network.boundaries, 0.0), widest)
        doubt, parts = Feedback(first := parameter(np.array([*at_start.values()]))), []
        for node, links in self.network.conductances().items():
            shares = {node: DOUBT_MARGIN} | {other: links[other] for other in links if other in order}
            whole = DOUBT_MARGIN + sum(links.values())
            parts.append(
                summed(doubt[order.index(name)] * parameter(shares[name] / whole) for name in shares)
            )
        kept = concat(parts)
        kept = where(is_off, maximum(doubt + last - now, 0), where(kept < 1e-6, 0, kept))
        self._doubt = doubt.feed(where(is_measured, 0, where(is_new, first, kept)))

    def estimate(self, column: str) -> Signal:
        """NaN while a channel is missing."""
        return self._estimates[column]

    def doubt(self, column: str) -> tuple[Signal, Signal]:
        """How much cooler and how much hotter it may be, for all that is known of its start and of gaps."""
        hotter = self._doubt[[*self._nodes].index(column)]
        return minimum(hotter, self._coolest[column]), hotter

    @property
    def _bridged(self) -> int:
        """For how many ticks a missing load is taken to last. Any longer would heat a part that is off."""
        conductances = self.network.conductances()
        heated = {term.node for term in self.network.terms if term.factors and not term.toward}
        quickest = max((sum(conductances[node].values()) for node in heated & conductances.keys()), default=1)
        return max(int(BRIDGED_SHARE / max(quickest, 1e-6)), 3)

    @property
    def slowest_ticks(self) -> float:
        return float(self.network.time_constants()[0]) / self.network.period_s

    @property
    def memory(self) -> int:
        """Missed ticks after which more change nothing."""
        return math.ceil(
            AT_REST * float(self.network.time_constants(running=False)[0]) / self.network.period_s
        )

    def load(self) -> Signal:
        """In its own unit, or zero for a network without one."""
        drive = self._formulas.wiring.drive(self._latest)
        return abs(drive[LOAD]) * self._formulas.wiring.rated_load if LOAD in drive else number(0)

    def overload(self, load: Signal) -> Signal:
        """How far a load is above the highest of training, as a share of that."""
        return load * self._per_highest - 1

    def heating(self, column: str, ticks: int, plans: Plans) -> tuple[Signal, Signal]:
        """How far a column moves in these ticks, and the highest load on the way.

        What has no plan stays as it is, but the ambient follows its usual day.
        """
        plans = {name: own for name, own in plans.items() if name in self.channels}
        # Kept, since a second call would make its parameters, and so all its code, a second time.
        if (key := (ticks, *plans)) not in self._ahead:
            self._ahead[key] = self._looking_ahead(ticks, plans)
        changes, peak = self._ahead[key]
        return where(self.known, clip(changes[column], -MOST_CHANGE, MOST_CHANGE), math.nan), peak

    def _looking_ahead(self, ticks: int, plans: Plans) -> tuple[dict[str, Signal], Signal]:
        network = self._formulas
        leads = sorted(lead for own in [*plans.values()][:1] for lead in own if lead <= ticks)
        # A curve is followed in two straight pieces.
        ends = (
            leads[::-1][:: math.ceil(len(leads) / MOST_LEGS)]
            if leads
            else [ticks, ticks // 2 * (not network.is_linear)]
        )
        now = self._followers | self._nodes
        moved, peak = number(np.zeros(len(now))), number(0)
        for first, last in pairwise(sorted({0, *ends})):
            drive = network.wiring.drive(self._readings_between(first, last, plans))
            moved = moved + _moves(network, drive, [*now], concat([*now.values()]) + moved, last - first)
            peak = maximum(peak, abs(drive.get(LOAD, 0.0)) * network.wiring.rated_load)
        return {name: moved[at] for at, name in enumerate(now)}, peak

    def _follow(self, name: str, drive: Values, stale: Signal, ticks: Signal) -> Signal:
        before = Feedback(math.nan)
        return before.feed(
            where(stale, before + self._formulas.changes(drive, {name: before}, ticks)[name], drive[name])
        )

    @cached_property
    def _steady_load(self) -> dict[str, Signal]:
        """Each phase without its waver, which would otherwise be taken to last."""
        steady = {}
        for name in self.network.wiring.load:
            before, now = Feedback(math.nan), self._latest[name]
            apart = fill(before - now, 0)
            # From a step of twice the waver, nothing is held back.
            most = maximum(2 * WAVER * abs(now) - abs(apart), 0)
            steady[name] = before.feed(now + clip(0.7 * apart, -most, most))
        return steady

    def _readings_between(self, first: int, last: int, plans: Plans) -> dict[str, Signal]:
        """The steady readings that heat as the plans do between these ticks from now."""
        readings, ambient = self._latest | self._steady_load, self.network.wiring.ambient
        if ambient and ambient not in plans:
            # The end of a stretch counts for more than its start, which has faded by then.
            readings[ambient] = readings[ambient] + self._daily_change(
                ambient, math.ceil((first + 2 * last) / 3)
            )
        for name, plan in plans.items():
            leads = sorted(lead for lead in plan if first < lead <= last)
            values, shares = (
                [fill(plan[lead], readings[name]) for lead in leads],
                np.diff([first, *leads]) / (last - first),
            )
            if name in self.network.wiring.load:
                readings[name] = sqrt(
                    summed(own * own * share for own, share in zip(values, shares, strict=True))
                )
            else:
                readings[name] = summed(own * share for own, share in zip(values, shares, strict=True))
        return readings

    def _daily_change(self, name: str, ticks: int) -> Any:
        """How a channel usually changes over these ticks at this time of day, given three days of history."""
        trusted = self._trusted
        changes = trusted.ahead(name, ticks) - trusted.column(name)
        rows = np.isfinite(changes)
        has_days = not trusted.runs and rows.sum() * trusted.period_s >= 3 * DAY_S >= 18 * trusted.period_s
        if not self._choices.take(f"{name} follows the day for {ticks} ticks", lambda: bool(has_days)):
            return 0.0
        if not has_days:
            return total(waves(2) * parameter(np.zeros(4)))
        angles = 2 * np.pi * (trusted.clock[rows, None] / DAY_S) * [1, 2]
        plane = Ridge(np.column_stack([np.sin(angles), np.cos(angles)])).fit(changes[rows], 0.02)
        return total(waves(2) * parameter(plane.weights))


def _moves(network: Network, drive: Values, names: Sequence[str], now: Signal, ticks: int) -> Signal:
    """How far the temperatures move in these ticks, with the network taken as linear around them.

    Each tick's move is the last one's plus `slopes` times it, so a sum over many ticks follows by doubling.
    """
    count = len(names)
    nudges = NUDGE * np.eye(count + 1, count, -1)
    nudged = {name: now[at] + nudges[:, at] for at, name in enumerate(names)}
    changes = concat([*network.changes(drive, nudged).values()])
    table = changes[np.arange(changes.size).reshape(count, count + 1).T]
    span, slopes = table[0], (table[1:] - table[0]) * (1 / NUDGE)
    turned = np.arange(count * count).reshape(count, count).T

    def later(moves: Signal) -> Signal:
        return moves + total(slopes * moves[:, None])

    moved = None
    while ticks:
        if ticks % 2:
            moved = span if moved is None else span + later(moved)
        ticks //= 2
        span = span + later(span)
        slopes = slopes + slopes + total(slopes.reshape(-1)[turned][:, :, None] * slopes[:, None, :])
    assert moved is not None
    return moved


def _any(conditions: Sequence[Signal]) -> Signal:
    return any_of(concat([0, *conditions]))
