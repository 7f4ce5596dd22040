"""Carries a history on into hours that have not happened, with temperatures from the thermal network."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from edgethermo.data.history import History
from edgethermo.thermal.network import Doubles, Network
from edgethermo.thermal.solver import follow
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Timing
from edgethermo_runtime.stepping.clock import Clock


def continued(
    history: History, timing: Timing, ticks: int, given: Mapping[str, Doubles], networks: Sequence[Network]
) -> History:
    """`history` holds trusted readings. A channel that is not `given` repeats its last day."""
    history = replace(history[history.starts[-1] :], runs=())
    rows, day = len(history), round(86400 / timing.period_s)
    day = day if 1 <= day <= rows else 1
    past = pd.DataFrame(history.samples, columns=history.names).astype(float).ffill()
    columns = {
        name: np.concatenate([past[name], given.get(name, np.resize(past[name].bfill()[-day:], ticks))])
        for name in history.names
    }
    future = {name: values[rows:] for name, values in columns.items()}
    for network in networks:
        if absent := [
            c for c in network.channels if c not in columns or np.isnan(columns[c][rows - 1 :]).any()
        ]:
            raise BadInput(f"The history has no reading of {absent[0]!r} to start from.")
        # It begins where its whole drive does. A boundary that the load heats goes on by its own terms.
        first = max(int(np.isfinite(columns[name]).argmax()) for name in network.channels)
        for name in (name for name in network.followers if name not in given):
            alone = replace(network, nodes={name: name}, followers=())
            future[name] = follow(alone, {c: own[rows - 1 :] for c, own in columns.items()})[name][1:]
            columns[name][rows:] = future[name]
        for name, expected in follow(network, {c: own[first:] for c, own in columns.items()}).items():
            if name in history.names:
                # It goes on from the last reading. The ripple keeps it from looking frozen.
                surplus = (history.column(name)[first:] - expected[:-ticks])[-day:]
                last = [0, *surplus[np.isfinite(surplus)]][-1]
                future[name] = expected[-ticks:] + last + 1e-4 * (np.arange(ticks) % 2)
    clock = Clock(timing)
    steps = range(clock.tick(history.times[-1]) + 1, clock.tick(history.times[-1]) + 1 + ticks)
    return replace(
        history,
        samples=np.vstack([history.samples, np.column_stack([*future.values()])], dtype=np.float32),
        times=np.append(history.times, [clock.time(tick) for tick in steps]),
        clock=np.append(history.clock, np.array([clock.input(tick) for tick in steps], np.float32)),
    )
