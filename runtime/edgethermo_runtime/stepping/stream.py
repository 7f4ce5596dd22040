"""The one stepper: `run`, the Python API and the agent all step a model through here."""

import math
import time as system
import warnings
from array import array
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.manifest import FLOAT32_MAX
from edgethermo_runtime.errors import BadInput, CheckFailed, unknown
from edgethermo_runtime.interface import Durable, carried_over
from edgethermo_runtime.runners import Runner, open_runner
from edgethermo_runtime.stepping.clock import FIRST_TIME, LAST_TIME, Clock
from edgethermo_runtime.stepping.plan import Points, checked, value_at
from edgethermo_runtime.stepping.rows import as_float32, words_of

LIFE_USED, MAX_LIFE_USED_H = Durable("life_used"), 1e8
LEAP_S = 3600
"""A stamp that skips more than this is in doubt until the next one confirms it."""
_MOMENTS = (datetime, str)


class SavedState(NamedTuple):
    bundle: str
    backend: str
    tick: int | None
    durable: dict[Durable, list[float]]
    state: bytes
    """The runner's, which only the same bundle on the same back end can restore."""
    plan: dict[str, Points] = {}  # noqa: RUF012
    host: Any = None
    """JSON that whoever saves the stream keeps with it."""


class Stream:
    """A bundle running on this machine, from a fresh state."""

    def __init__(self, bundle: Bundle, runner: Runner | None = None) -> None:
        self.bundle, self.interface = bundle, bundle.manifest.interface
        self.runner = runner or open_runner(bundle)
        self.clock = Clock(self.interface.timing) if self.interface.timing else None
        self.tick: int | None = None
        """The last tick stepped."""
        channels, outputs = self.interface.channels, self.interface.outputs
        self.channels = [channel.name for channel in channels]
        self._if_absent = [math.nan if channel.optional else None for channel in channels]
        self._known = set(self.channels)
        self._outputs = [output.name for output in outputs]
        self._words = [(output.name, words) for output in outputs if (words := words_of(output))]
        self._carried: dict[Durable, list[float]] = {}
        self.plan: dict[str, Points] = {}
        self._planned = [
            (at, c.column or "", c.horizon_s) for at, c in enumerate(channels) if c.role == "plan"
        ]
        self.before_leap: SavedState | None = None
        """The state before the last stamp, while that stamp is in doubt."""
        self.may_go_back = False
        """Whether the next stamp may return to `before_leap`, as the first after a restore may."""

    def step(
        self,
        time: datetime | str | float | None,
        readings: Mapping[str, Any],
        plan: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Steps the tick that holds `time`, and gives its outputs by name.

        `time` is a datetime, an ISO 8601 stamp or seconds after 1970, and must fall in a later tick than the
        last; the ticks between count as missed. A model of operating points ignores it. `readings` has a
        number for each channel, with None or NaN for missing. Outputs are floats with NaN for empty,
        alarms are 0 or 1, and `status` and labels are text or None. `plan` is passed to `set_plan`.
        A refused step changes nothing.
        """
        sample: list[Any] = list(map(readings.get, self.channels, self._if_absent))
        try:
            # hypot looks at a whole sample in one call: it refuses all but numbers, and inf outweighs NaN.
            if not math.hypot(*sample) < FLOAT32_MAX and math.hypot(*array("f", sample)) == math.inf:
                sample = self._cleaned(readings)
        except (TypeError, OverflowError):
            sample = self._cleaned(readings)
        if not self._known.issuperset(readings.keys()):
            self._warn_of_unknown(readings)
        revision = None if plan is None else checked(plan, self.interface, self.clock)
        tick = self.next_tick(time) if self.clock else 0
        if revision:
            self.plan = self.plan | revision
        if self.clock and (self.before_leap or tick - 1 != self.tick):
            self.doubt(tick)
        row = self.runner.step(*self.inputs(tick, sample))
        outputs: dict[str, Any] = dict(zip(self._outputs, row, strict=False))
        for name, words in self._words:
            outputs[name] = words.get(outputs[name])
        return outputs

    def set_plan(self, plan: Mapping[str, Any]) -> None:
        """Replaces the plan of each column that it names, from the next tick on, or raises BadInput.

        A column's plan is `{time: value}` or `[(time, value), ...]`. An empty one withdraws it.
        """
        self.plan = self.plan | checked(plan, self.interface, self.clock)

    def planned(self, tick: int) -> dict[int, float]:
        """What the plan gives each plan channel at a tick, by the channel's place."""
        time = self.clock.time(tick) if self.clock else math.nan
        return {
            at: value_at(self.plan[name], time + ahead)
            for at, name, ahead in self._planned
            if name in self.plan
        }

    def doubt(self, tick: int) -> None:
        """Keeps the state if the next tick leaps ahead, so that one wrong stamp spoils no saved state."""
        assert self.clock
        time = self.clock.time(tick - 1)
        # A first stamp has only this machine's clock to be held against, in a zone that may be a day off.
        leap_s = time - (system.time() + 86_400 if self.tick is None else self.clock.time(self.tick))
        self.before_leap, self.may_go_back = self.save() if leap_s > LEAP_S else None, False

    def next_tick(self, time: datetime | str | float | None) -> int:
        """The tick that holds `time`. Raises BadInput unless it comes after the last one."""
        clock, last = self.clock, self.tick
        if clock is None or time is None:
            raise BadInput("Only a model of operating points steps without a time.")
        seconds = clock.seconds(time) if isinstance(time, _MOMENTS) else time
        if not FIRST_TIME < seconds < LAST_TIME:
            raise BadInput(f"The time {time} is out of range. Give seconds after 1970.")
        tick = clock.tick(seconds)
        if last is None or tick > last:
            return tick
        # It may be the second pass of the hour that daylight saving repeats.
        if isinstance(time, _MOMENTS) and (again := clock.seconds(time, clock.time(last))) != seconds:
            return self.next_tick(again)
        before = self.before_leap
        if self.may_go_back and before and tick < last and (before.tick is None or tick > before.tick):
            wrong = clock.stamp(clock.time(last))
            warnings.warn(f"The saved state's last time, {wrong}, was wrong. It is left out.", stacklevel=3)
            self.restore(before)
            return tick
        raise BadInput(
            f"The time {clock.stamp(seconds)} is not after the last tick, {clock.stamp(clock.time(last))}. "
            f"Give one sample per period of {clock.period_s:g} s, in time order."
        )

    def inputs(self, tick: int, sample: Sequence[float]) -> list[float]:
        """The runner's input row for a tick, which the caller must step.

        Ticks missed before it are stepped here: the last `interface.memory`, since more change nothing.
        The plan fills the plan channels that the sample leaves empty.
        """
        clock = self.clock
        if clock is None:
            return [0.0, *sample]
        if self.tick is not None and tick > self.tick + 1:
            rows, missing = array("f"), [math.nan] * len(sample)
            for missed in range(max(self.tick + 1, tick - max(self.interface.memory, 1)), tick):
                rows.extend((clock.input(missed), *missing))
            self.runner.replay(rows)
        self.tick, row = tick, [clock.input(tick), *sample]
        for at, value in self.planned(tick).items() if self.plan else ():
            if math.isnan(sample[at]):
                row[1 + at] = value
        return row

    @property
    def durable(self) -> dict[Durable, list[float]]:
        """The values that outlive a release. Those that this one lacks wait here for one that has them."""
        return self._carried | self.runner.durable()

    def carry_over(self, durable: Mapping[Durable, list[float]]) -> None:
        """Takes over another release's durable values, or raises CheckFailed and changes nothing."""
        values = carried_over(durable, self.runner.layout.durable)
        for identity, own in self.runner.durable().items():
            if len(values.get(identity, own)) != len(own):
                raise CheckFailed(
                    f"{self.bundle.label} keeps {identity.role!r} in another form than the stored state, "
                    "and would lose it. To start afresh all the same, remove the state."
                )
        self._carried = values
        self.runner.set_durable(values)

    def set_life_used(self, hours: float) -> None:
        """The first number of that durable value is the total, and the rest is yet to be added to it."""
        if LIFE_USED not in (durable := self.runner.durable()):
            raise BadInput(f"{self.bundle.label} counts no life used. Train the model with a nameplate.")
        if not 0 <= hours <= MAX_LIFE_USED_H:
            raise BadInput(f"Life used must be from 0 to {MAX_LIFE_USED_H:,.0f} hours.")
        self.runner.set_durable({LIFE_USED: [hours] + [0.0] * (len(durable[LIFE_USED]) - 1)})

    def save(self) -> SavedState:
        return SavedState(
            self.bundle.identity, self.runner.backend, self.tick, self.durable, self.runner.save(), self.plan
        )

    def restore(self, saved: SavedState) -> bool:
        """Whether all was restored. From another bundle or back end, only the durable values are."""
        own = self.bundle.identity, self.runner.backend, self.runner.layout.saved
        if whole := own == (saved.bundle, saved.backend, len(saved.state)):
            self.runner.restore(saved.state)
            self.tick = saved.tick
        self.carry_over(saved.durable)
        self.plan, self.before_leap = saved.plan, None
        return whole

    def _cleaned(self, readings: Mapping[str, Any]) -> list[float]:
        sample = []
        for name, _, optional, *_ in self.interface.channels:
            if name not in readings and not optional:
                raise BadInput(f"The readings have no channel {name!r}. Pass None for a missing reading.")
            reading = readings.get(name)
            try:
                sample.append(math.nan if reading is None else as_float32(float(reading)))
            except (TypeError, ValueError, OverflowError):
                raise BadInput(f"The reading {reading!r:.60} of {name!r} is not a number.") from None
        return sample

    def _warn_of_unknown(self, readings: Mapping[str, Any]) -> None:
        """A misspelt optional channel would otherwise pass for a missing one."""
        for name in [name for name in readings.keys() if name not in self._known]:  # noqa: SIM118
            self._known.add(name)
            warnings.warn(f"{unknown('channel', str(name), self.channels)} It is ignored.", stacklevel=3)
