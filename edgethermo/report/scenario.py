"""Carries a history on into hours that have not happened, with temperatures from the fitted heat balance."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from edgethermo.data.history import History
from edgethermo.models.learners.heat_balance import Doubles, HeatBalance, Wiring
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Timing
from edgethermo_runtime.stepping.clock import Clock


def continued(
    history: History, timing: Timing, ticks: int, given: Mapping[str, Doubles], balances: Mapping[str, Any]
) -> History:
    """`history` holds trusted readings. A channel that is not `given` repeats its last day."""
    rows, day = len(history), round(86400 / timing.period_s)
    day = day if 1 <= day <= rows else 1
    past = pd.DataFrame(history.samples, columns=history.names).astype(float).ffill()
    columns = {
        name: np.concatenate([past[name], given.get(name, np.resize(past[name].bfill()[-day:], ticks))])
        for name in history.names
    }
    future = {name: values[rows:] for name, values in columns.items()}
    for name, stored in balances.items():
        wiring, balance = (
            Wiring(**stored["wiring"]),
            HeatBalance(*(stored[key] for key in HeatBalance._fields)),
        )
        if absent := [
            c for c in wiring.channels if c not in columns or np.isnan(columns[c][rows - 1 :]).any()
        ]:
            raise BadInput(f"The history has no reading of {absent[0]!r} to start from.")
        expected = balance.follow(wiring.drive(columns), timing.period_s)[1]
        if name in history.names:
            # It goes on from the last reading. The ripple keeps a settled temperature from looking frozen.
            surplus = (history.column(name) - expected[:rows])[-day:]
            future[name] = (
                expected[rows:] + [0, *surplus[np.isfinite(surplus)]][-1] + 1e-4 * (np.arange(ticks) % 2)
            )
    clock = Clock(timing)
    steps = range(clock.tick(history.times[-1]) + 1, clock.tick(history.times[-1]) + 1 + ticks)
    return replace(
        history,
        samples=np.vstack([history.samples, np.column_stack([*future.values()])], dtype=np.float32),
        times=np.append(history.times, [clock.time(tick) for tick in steps]),
        clock=np.append(history.clock, np.array([clock.input(tick) for tick in steps], np.float32)),
    )
