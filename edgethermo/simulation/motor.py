"""A water-cooled permanent-magnet motor on a test bench, in runs of an hour that each start cold.

It has three parts with no sensor, and laws that a fitted network can only come near.
"""

import numpy as np
import pandas as pd

from edgethermo.simulation.surroundings import DAY, HOUR, Series, Surroundings
from edgethermo_runtime.errors import BadInput

MOST_CURRENT, MOST_SPEED = 300.0, 6000.0
"""A and rpm."""
CAPACITIES = {
    "winding": 1500,
    "tooth": 2500,
    "yoke": 5000,
    "magnet": 2500,
    "end winding": 500,
    "rotor": 3000,
    "housing": 6000,
}
"""J/K. The first four have a sensor."""
SENSORS = 4
LONGEST_PERIOD_S = 60


def history(
    days: float = 1.25, seed: int = 0, fault_from_day: float | None = None, *, period_s: float = 1.0
) -> pd.DataFrame:
    """`run`, `time` (s), `current` (A), `speed` (rpm), and `coolant`, `ambient` and four parts (°C).

    `days` is the runs' length together. From `fault_from_day` the losses are 25 % higher.
    """
    bench = Surroundings(days, period_s, seed)
    if period_s > LONGEST_PERIOD_S:
        raise BadInput(f"A motor heats within minutes. Give a --period of {LONGEST_PERIOD_S}s or less.")
    random, step, runs = bench.random, int(period_s), max(round(days * DAY / HOUR), 1)
    seconds = np.arange(int(HOUR) // step * step)
    speed = _duty(random, runs, len(seconds))
    # Above half its top speed the inverter's voltage limits the current.
    current = _duty(random, runs, len(seconds)) * np.minimum(1, 1.25 - speed / 2)
    ambient = random.uniform(18, 28, runs) + random.uniform(0, 2, runs) * seconds[:, None] / HOUR
    coolant = ambient + random.uniform(-3, 35, runs) * -np.expm1(-seconds[:, None] / 400)
    fault = bench.rise_factor(fault_from_day)
    parts = heated(
        current, speed, coolant, ambient, fault[np.linspace(0, len(fault), runs, False, dtype=int)]
    )

    def mean(values: Series) -> Series:
        return np.asarray(values.reshape(-1, step, runs).mean(axis=1))

    channels = {
        "current": (MOST_CURRENT * mean(current), 0.5),
        "speed": (MOST_SPEED * mean(speed), 2),
        "coolant": (mean(coolant), 0.05),
        "ambient": (mean(ambient), 0.05),
        **{name: (parts[name][step - 1 :: step], 0.1) for name in [*CAPACITIES][:SENSORS]},
    }
    table = {name: random.normal(true.T, noise).ravel().round(2) for name, (true, noise) in channels.items()}
    times = seconds[::step]
    return pd.DataFrame(
        {"run": np.arange(1, runs + 1).repeat(len(times)), "time": np.tile(times, runs)} | table
    )


def heated(
    current: Series,
    speed: Series,
    coolant: Series,
    ambient: Series,
    loss_factor: Series | float = 1.0,
) -> dict[str, Series]:
    """Each part's temperature. All are `[seconds, runs]`, with current and speed as shares of their most."""
    now = dict.fromkeys(CAPACITIES, ambient[0])
    rows = []
    for amps, turns, water, air in zip(current, speed, coolant, ambient, strict=True):
        iron = (260 * turns + 340 * turns**1.8) * (1 + 0.3 * amps**2) * (1 - 0.001 * (now["tooth"] - 20))
        # Eddy currents in the slots fall as the copper's resistance rises.
        resistance = 1 + 0.00393 * (now["winding"] - 20)
        losses = {
            "winding": amps**2 * (800 * resistance + 200 * turns**2 / resistance),
            "end winding": amps**2 * 300 * (1 + 0.00393 * (now["end winding"] - 20)),
            "tooth": 0.55 * iron,
            "yoke": 0.45 * iron,
            "magnet": turns**2 * (50 + 220 * amps**2),
            "rotor": 30 * turns + 25 * turns**3,
        }
        flows = {name: loss_factor * losses.get(name, 0.0) for name in CAPACITIES}
        places = now | {"coolant": water, "air": air}
        for one, other, conductance in (
            ("winding", "tooth", 22),
            ("winding", "yoke", 5),
            ("winding", "end winding", 14),
            ("end winding", "housing", 0.6 + 1.2 * turns**0.7),
            ("tooth", "yoke", 45),
            ("tooth", "magnet", 1.5 + 3.5 * turns**0.6),
            ("magnet", "rotor", 40),
            ("rotor", "housing", 1 + 1.5 * turns**0.7),
            ("yoke", "housing", 90),
            ("housing", "coolant", 130 * (1 + 0.004 * (water - 40))),
            ("housing", "air", 1.5 + abs(now["housing"] - air) ** 0.25),
        ):
            flow = conductance * (places[one] - places[other])
            flows[one], flows[other] = flows[one] - flow, flows.get(other, 0) + flow
        now = {name: now[name] + flows[name] / capacity for name, capacity in CAPACITIES.items()}
        rows.append([*now.values()])
    return dict(zip(CAPACITIES, np.array(rows).transpose(1, 0, 2), strict=True))


def _duty(random: np.random.Generator, runs: int, seconds: int) -> Series:
    """`[seconds, runs]` from 0 to 1: levels that last from 20 s to a quarter of an hour, joined by ramps."""
    columns = []
    for _ in range(runs):
        ends = np.cumsum(np.exp(random.uniform(np.log(20), np.log(900), seconds // 20)))
        levels = np.clip(random.uniform(-0.15, 1.05, len(ends)), 0, 1)
        times = np.column_stack([np.append(0, ends[:-1]) + 5, ends]).ravel()
        columns.append(np.interp(np.arange(seconds), [0, *times], [0, *levels.repeat(2)]))
    return np.column_stack(columns)
