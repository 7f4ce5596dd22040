"""Alarms: durable latches that rise and clear after a delay."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgethermo_export.signals import Feedback, Signal, any_of, concat, number, where
from edgethermo_runtime.interface import Output


@dataclass(frozen=True)
class Watch:
    """The evidence for one latch. An alarm is on while any latch with its name is."""

    alarm: str
    column: str | None
    raises: Signal
    clears: Signal
    known: Signal
    """False on bad input, which pauses the delay."""
    delays: tuple[Signal, Signal]
    """Seconds before it rises, and before it clears."""


def latch(watches: Sequence[Watch], period_s: float) -> list[tuple[Output, Signal]]:
    """A latch changes once the evidence against its state has lasted for longer than its delay."""
    alarms = [watch.alarm for watch in watches]
    latches = [Feedback(0.0, f"alarm_{w.alarm}", w.column) for w in watches]
    was_on = concat(latches)
    known = concat([watch.known for watch in watches])
    pressing = where(was_on, concat([w.clears for w in watches]), concat([w.raises for w in watches]))
    delay = where(was_on, concat([w.delays[1] for w in watches]), concat([w.delays[0] for w in watches]))
    timer = Feedback(np.zeros(len(watches)))
    changes = (timer * period_s >= delay) & pressing
    timer.feed(where(changes, 0, where(pressing, timer + 1, where(known, 0, timer))))
    is_on = where(changes, 1 - was_on, was_on)
    states = [one.feed(is_on[index]) for index, one in enumerate(latches)]
    outputs = []
    for alarm in dict.fromkeys(alarms):
        own = [state for state, name in zip(states, alarms, strict=True) if name == alarm]
        state = own[0] if len(own) == 1 else number(any_of(concat(own)))
        outputs.append((Output(f"alarm_{alarm}", "alarm", role=f"alarm_{alarm}"), state))
    return outputs
