"""Alarms: latches with delays, whose levels are settings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgethermo.monitor.options import AlarmOptions
from edgethermo_export.program import Floats
from edgethermo_export.signals import Feedback, Signal, any_of, concat, number, setting, where
from edgethermo_runtime.interface import Output

SMALLEST_RESIDUAL_LEVEL = 2.0


@dataclass(frozen=True)
class Watch:
    """The evidence for one latch. An alarm is on while any latch with its name is."""

    alarm: str
    column: str | None
    raises: Signal
    clears: Signal
    known: Signal
    """False on bad input, which pauses the delay."""


def latch(watches: Sequence[Watch], options: AlarmOptions, period_s: float) -> list[tuple[Output, Signal]]:
    """A latch changes once the evidence against its state has lasted for longer than its delay."""
    alarms = [watch.alarm for watch in watches]
    latches = [
        Feedback(0.0, f"alarm_{w.alarm}:{w.column}" if w.column else f"alarm_{w.alarm}") for w in watches
    ]
    delays = {alarm: _delay_settings(alarm, *options.delays(alarm, period_s)) for alarm in alarms}
    was_on = concat(latches)
    known = concat([watch.known for watch in watches])
    pressing = where(was_on, concat([w.clears for w in watches]), concat([w.raises for w in watches]))
    delay = where(was_on, concat([delays[a][1] for a in alarms]), concat([delays[a][0] for a in alarms]))
    timer = Feedback(np.zeros(len(watches)))
    changes = (timer * period_s >= delay) & pressing
    timer.feed(where(changes, 0, where(pressing, timer + 1, where(known, 0, timer))))
    is_on = where(changes, 1 - was_on, was_on)
    states = [one.feed(is_on[index]) for index, one in enumerate(latches)]
    outputs = []
    for alarm in delays:
        own = [state for state, name in zip(states, alarms, strict=True) if name == alarm]
        state = own[0] if len(own) == 1 else number(any_of(concat(own)))
        outputs.append((Output(f"alarm_{alarm}", "alarm"), state))
    return outputs


def residual_level(residuals: Floats, delay_ticks: int) -> float | None:
    """A level that healthy validation rows stay well under. None if there are too few to say."""
    known = residuals[np.isfinite(residuals)].astype(float)
    if len(known) < max(10, delay_ticks + 1):
        return None
    sustained = sliding_window_view(known, delay_ticks + 1).min(axis=1)
    # Quantiles, so that a short fault within validation does not set the level that should catch it.
    deviation = np.quantile(np.abs(known), 0.9) / 1.645
    return round(float(max(4 * deviation, 1.25 * np.quantile(sustained, 0.99), SMALLEST_RESIDUAL_LEVEL)), 2)


def _delay_settings(alarm: str, rise: float, clear: float) -> tuple[Signal, Signal]:
    return (
        setting(f"{alarm}_delay_s", rise, f"Seconds that its cause must last to raise alarm_{alarm}"),
        setting(
            f"{alarm}_clear_delay_s", clear, f"Seconds that its cause must be gone to clear alarm_{alarm}"
        ),
    )
