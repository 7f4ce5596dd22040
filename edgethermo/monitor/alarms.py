"""Alarms: durable latches that rise and clear after a delay."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgethermo_export.signals import Feedback, Signal, any_of, concat, number, where
from edgethermo_runtime.interface import Output


@dataclass(frozen=True)
class Condition:
    """The evidence for one latch. An alarm is on while any latch with its name is."""

    alarm: str
    column: str | None
    raises: Signal
    clears: Signal
    known: Signal
    """False on bad input, which pauses the delay."""
    delays: tuple[Signal, Signal]
    """Seconds before it rises, and before it clears."""


def latch(conditions: Sequence[Condition], period_s: float | None) -> list[tuple[Output, Signal]]:
    """A latch changes once the evidence against its state has lasted for longer than its delay."""
    alarms = [condition.alarm for condition in conditions]
    states = _latches(conditions, period_s) if period_s else [number(c.raises) for c in conditions]
    outputs = []
    for alarm in dict.fromkeys(alarms):
        own = [state for state, name in zip(states, alarms, strict=True) if name == alarm]
        outputs.append(
            (Output(f"alarm_{alarm}", "alarm", role=f"alarm_{alarm}"), number(any_of(concat(own))))
        )
    return outputs


def _latches(conditions: Sequence[Condition], period_s: float) -> list[Signal]:
    latches = [Feedback(0.0, f"alarm_{c.alarm}", c.column) for c in conditions]
    was_on = concat(latches)
    known = concat([condition.known for condition in conditions])
    pressing = where(was_on, concat([c.clears for c in conditions]), concat([c.raises for c in conditions]))
    delay = where(
        was_on, concat([c.delays[1] for c in conditions]), concat([c.delays[0] for c in conditions])
    )
    timer = Feedback(np.zeros(len(conditions)))
    changes = (timer * period_s >= delay) & pressing
    timer.feed(where(changes, 0, where(pressing, timer + 1, where(known, 0, timer))))
    is_on = where(changes, 1 - was_on, was_on)
    return [one.feed(is_on[index]) for index, one in enumerate(latches)]
