"""Alarms: durable latches that rise and clear after a delay, and outputs that say why each is on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgethermo.monitor.screening import Screening
from edgethermo_export.signals import Feedback, Signal, any_of, concat, number, setting, where
from edgethermo_runtime.interface import Durable, Output


@dataclass(frozen=True)
class Cause:
    """Why a latch is on: one of the `labels`, and the value that passed a level."""

    labels: Sequence[str]
    value: Signal
    level: Signal
    index: Signal | float = 0


@dataclass(frozen=True, eq=False)
class Condition:
    """The evidence for one latch. An alarm is on while any of its latches is, and the first says why."""

    alarm: str
    identity: Durable
    raises: Signal
    clears: Signal
    known: Signal
    """False on bad input, which pauses the delay."""
    delays: tuple[Signal, Signal]
    """Seconds before it rises, and before it clears."""
    cause: Cause


def delays(screening: Screening, alarm: str, rise: float, clear: float) -> tuple[Signal, Signal]:
    """An alarm's two delays as settings. The user's defaults win over these, which are in paces."""
    pace_s = screening.pace * timing.period_s if (timing := screening.history.timing) else 0

    def delay(name: str, paces: float, description: str) -> Signal:
        configured = getattr(screening.options.alarms, name)
        return setting(name, paces * pace_s if configured is None else configured, description, "s")

    return (
        delay(f"{alarm}_delay_s", rise, "Seconds that its cause must last to raise the alarm"),
        delay(f"{alarm}_clear_delay_s", clear, "Seconds without its cause that clear the alarm"),
    )


def latch(conditions: Sequence[Condition], period_s: float | None) -> dict[Condition, Signal]:
    """A latch changes once the evidence against its state has lasted for longer than its delay.

    Operating points have no past, and so no latches.
    """
    if not (period_s and conditions):
        return {condition: number(condition.raises) for condition in conditions}
    latches = [Feedback(0.0, *condition.identity) for condition in conditions]
    was_on = concat(latches)
    known = concat([c.known for c in conditions])
    pressing = where(was_on, concat([c.clears for c in conditions]), concat([c.raises for c in conditions]))
    delay = where(was_on, *(concat([c.delays[end] for c in conditions]) for end in (1, 0)))

    timer = Feedback(np.zeros(len(conditions)))
    changes = (timer * period_s >= delay) & pressing
    timer.feed(where(changes, 0, where(pressing, timer + 1, where(known, 0, timer))))
    is_on = where(changes, 1 - was_on, was_on)
    return {c: one.feed(is_on[at]) for at, (c, one) in enumerate(zip(conditions, latches, strict=True))}


def alarm_outputs(states: dict[Condition, Signal]) -> list[tuple[Output, Signal]]:
    """Each alarm, and then for each its cause, value and level, which are empty while it is off."""
    alarms, reasons = [], []
    for alarm in dict.fromkeys(condition.alarm for condition in states):
        own, name = [condition for condition in states if condition.alarm == alarm], f"alarm_{alarm}"
        alarms.append((Output(name, "alarm", role=name), number(any_of(concat([states[c] for c in own])))))
        labels = [label for condition in own for label in condition.cause.labels]
        why, first = number(np.full(3, math.nan)), len(labels)
        for condition in reversed(own):
            cause, first = condition.cause, first - len(condition.cause.labels)
            why = where(states[condition], concat([cause.index + first, cause.value, cause.level]), why)
        reasons += [
            (Output(f"{alarm}_cause", "label", role="cause", alarm=name, labels=tuple(labels)), why[0]),
            (Output(f"{alarm}_value", role="value", alarm=name), why[1]),
            (Output(f"{alarm}_level", role="level", alarm=name), why[2]),
        ]
    return alarms + reasons
