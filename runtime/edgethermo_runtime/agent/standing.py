"""Samples the channels whose source speaks only on change, by the `Standing` rule of each.

Times here count steps, so step k covers `(k - 1, k]`, and setting the clock moves nothing.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from edgethermo_runtime.interface import Standing
from edgethermo_runtime.stepping.clock import SLACK_S

MAX_STEPS = 100_000
"""Of a longer silence, only this many steps at its end are filled."""
_SLACK = 1e-5


@dataclass
class StandingValue:
    """One channel's latest reading."""

    value: float
    since: float
    counted: float
    """How far it has been added to the means."""
    stands: bool = True


@dataclass
class StandingState:
    values: dict[str, StandingValue] = field(default_factory=dict)
    heard: float = -math.inf
    """When any channel last had a reading."""
    sums: dict[int, dict[str, list[float]]] = field(default_factory=dict)
    """For each open step and channel: the total, the squares and the time covered."""

    def to_json(self) -> list[Any]:
        return [
            {name: [*vars(own).values()] for name, own in self.values.items()},
            self.heard,
            [*self.sums.items()],
        ]

    @staticmethod
    def from_json(stored: list[Any]) -> "StandingState":
        return StandingState(
            {name: StandingValue(*own) for name, own in stored[0].items()}, stored[1], dict(stored[2])
        )


class StandingValues:
    def __init__(self, state: StandingState, rules: Mapping[str, Standing], period_s: float) -> None:
        self.state, self.rules, self._period_s = state, rules, period_s
        self._quiet = min((rule.quiet_s for rule in rules.values()), default=math.inf) / period_s
        state.values = {name: own for name, own in state.values.items() if name in rules}

    def take(self, name: str, value: float, time: float) -> None:
        """A reading of any of the model's channels. NaN says that the value before it stands no longer."""
        self._hear(time)
        if name not in self.rules:
            return
        last, start = self.state.values.get(name), self._scan_start(name, time)
        if last and self._scan_start(name, last.since) >= start:
            start = time
        self._count(name, start)
        if not last or time >= last.since:
            self.state.values[name] = StandingValue(value, time, max(start, last.counted) if last else start)

    def recall(self, name: str, value: float, since: float | None, now: float) -> None:
        """A value that a broker has kept, which stands from now on. Hearing it again makes it no younger."""
        last = self.state.values.get(name)
        if since is None:
            since = last.since if last and last.value == value else now
        self._count(name, now)
        self._hear(since)
        self.state.values[name] = StandingValue(value, since, now)

    def lose(self, name: str, time: float) -> None:
        """Without a connection, a change would go unheard."""
        if name in self.state.values:
            self._count(name, time)
            self.state.values[name].stands = False

    def count_all(self, time: float) -> None:
        for name in self.state.values:
            self._count(name, time)

    def close(self, step: int) -> dict[str, list[float]]:
        """The totals, squares and weights of a step that has been counted to its end, and is now over."""
        sums = self.state.sums.pop(step, {})
        return {name: own[:3] for name, own in sums.items() if own[2] > _SLACK}

    def _scan_start(self, name: str, time: float) -> float:
        if not (scans := self.rules[name].scanned) or math.isinf(time):
            return time
        return (math.ceil((time - SLACK_S / self._period_s) * scans) - 1) / scans

    def _hear(self, time: float) -> None:
        # A scan may begin up to a step before its reading.
        if time - self.state.heard > self._quiet - 1:
            for name in self.state.values:
                self._count(name, self._scan_start(name, time))
        self.state.heard = max(self.state.heard, time)

    def _count(self, name: str, time: float) -> None:
        if (own := self.state.values.get(name)) is None or time <= own.counted:
            return
        rule, period_s, heard = self.rules[name], self._period_s, self._scan_start(name, self.state.heard)
        end = min(time, own.since + rule.stands_s / period_s, heard + rule.quiet_s / period_s)
        start, own.counted = max(own.counted, end - MAX_STEPS), time
        if own.stands and start < end and not math.isnan(own.value):
            for step in range(math.floor(start) + 1, math.ceil(end) + 1):
                sums = self.state.sums.setdefault(step, {}).setdefault(name, [0.0, 0.0, 0.0])
                length = min(end, step) - max(start, step - 1)
                sums[0] += own.value * length
                sums[1] += own.value * own.value * length
                sums[2] += length
