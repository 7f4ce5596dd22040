"""A model that is stepped with times and named readings."""

import math
from array import array
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.manifest import FLOAT32_MAX
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import STATUSES, Output
from edgethermo_runtime.runners import open_runner
from edgethermo_runtime.stepping.clock import Clock

# The years 2 to 9998, so that every tick has a stamp in every zone.
FIRST_TIME, LAST_TIME = -62_104_060_800.0, 253_370_764_800.0
_MOMENTS = (datetime, str)


class Stream:
    """A bundle running on this machine, from a fresh state."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.interface = bundle, bundle.manifest.interface
        self.runner = open_runner(bundle)
        self.clock = Clock(self.interface.timing) if self.interface.timing else None
        self.tick: int | None = None
        """The last tick stepped. A host that restores the runner's state sets it."""
        self._channels = [channel.name for channel in self.interface.channels]
        self._if_absent = [math.nan if channel.optional else None for channel in self.interface.channels]
        self._named = _naming(self.interface.outputs)

    def step(self, time: datetime | str | float | None, readings: Mapping[str, Any]) -> dict[str, Any]:
        """Steps the tick that holds `time`, and gives its outputs by name.

        `time` is a datetime, an ISO 8601 stamp or seconds after 1970, and must fall in a later tick than the
        last; the ticks between count as missed. A model of operating points ignores it. `readings` has a
        number for each channel, with None or NaN for missing. Outputs are floats with NaN for empty,
        alarms are 0 or 1, and `status` is a word. A refused step changes nothing.
        """
        sample: list[Any] = list(map(readings.get, self._channels, self._if_absent))
        try:
            # hypot looks at a whole sample in one call: it refuses all but numbers, and inf outweighs NaN.
            if not math.hypot(*sample) < FLOAT32_MAX and math.hypot(*array("f", sample)) == math.inf:
                sample = self._cleaned(readings)
        except (TypeError, OverflowError):
            sample = self._cleaned(readings)
        clock_input = 0.0
        if self.clock:
            tick = self.next_tick(time)
            if tick - 1 != self.tick:
                self.catch_up(tick)
            self.tick, clock_input = tick, self.clock.input(tick)
        return self._named(self.runner.step(clock_input, *sample))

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
        raise BadInput(
            f"The time {clock.stamp(seconds)} is not after the last tick, {clock.stamp(clock.time(last))}. "
            f"Give one sample per period of {clock.period_s:g} s, in time order."
        )

    def catch_up(self, tick: int) -> None:
        """Steps the ticks missed before `tick`: the last `interface.memory`, since more change nothing."""
        if self.clock is None or self.tick is None:
            return
        missing = [math.nan] * len(self._channels)
        rows = array("f")
        for missed in range(max(self.tick + 1, tick - max(self.interface.memory, 1)), tick):
            rows.extend((self.clock.input(missed), *missing))
        self.runner.replay(rows)
        self.tick = max(self.tick, tick - 1)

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


def _naming(outputs: Sequence[Output]) -> Callable[[Sequence[float]], dict[str, Any]]:
    """A function from an output row to its dict, compiled as `namedtuple` compiles its constructor.

    A dict display is quicker than `dict(zip(...))`. The source holds only positions, never a name.
    """
    items = [
        f"name{at}: " + (f"words[row[{at}]]" if output.kind == "status" else f"row[{at}]")
        for at, output in enumerate(outputs)
    ]
    scope: dict[str, Any] = {f"name{at}": output.name for at, output in enumerate(outputs)}
    scope["words"] = {float(code): word for code, word in enumerate(STATUSES)}
    return eval(f"lambda row: {{{', '.join(items)}}}", scope)  # type: ignore[no-any-return]


def as_float32(reading: float) -> float:
    """A reading that float32 cannot hold is no measurement, so it counts as missing."""
    return reading if abs(reading) <= FLOAT32_MAX else math.nan
