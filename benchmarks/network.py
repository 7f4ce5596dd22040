"""Measures the thermal network from a bench to the field, and rewrites its table in docs/accuracy.md.

    EDGETHERMO_DATA=FOLDER python -m benchmarks.network [SECTION...]

With sections, it measures those alone and leaves the page as it is. It exits 1 if a figure misses its bound.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import edgethermo
from benchmarks.extremes.real import AIR, GENERATOR, POWER, turbine
from benchmarks.figures import Figure, outputs_of, report, trained_on
from edgethermo.simulation import motor

PARTS = ["winding", "tooth", "yoke", "magnet"]
BENCH = {"predict": PARTS, "load": "current", "speed": "speed", "ambient": "ambient", "sensorless": True}
RUNS = edgethermo.ReadOptions(run_column="run")
HOT_COLUMNS = {"generator": GENERATOR, "transformer": "HVTrafo_Phase2_Temp_Avg"}
# An asset counts if it spends this many ticks above all of its training.
HOT_TICKS = 30


def simulated_motor(_: Path) -> Iterator[Figure]:
    """Thirty runs on the bench, and twelve others with no temperature but the coolant's and the air's."""
    name, field = "simulated motor", motor.history(days=0.5, seed=101)
    with tempfile.TemporaryDirectory() as folder:
        model, bundle = Path(folder, "model"), Path(folder, "motor.etb")
        edgethermo.train(motor.history(seed=1), output=model, reading=RUNS, limit=150, **BENCH)
        edgethermo.export(model, bundle)
        said = edgethermo.run(bundle, field.drop(columns=PARTS))
        flash = edgethermo.export(model, bundle, target="cortex-m4f").footprint.flash
        instructions = edgethermo.bench(bundle).to_json()["instructions_per_step"]
    errors = np.abs([said[f"{part}_estimate"] - field[part] for part in PARTS])
    mean, worst = errors.mean(axis=1).max(), errors.max()
    measure = "unseen runs: the worst node's MAE; the worst tick"
    yield Figure(name, measure, f"{mean:.2f}; {worst:.2f} K", "1; 4 K", mean <= 1 and worst <= 4)
    covered = [_covered(said, field, part) for part in PARTS]
    result = f"{min(covered):.0%} to {max(covered):.0%}"
    yield Figure(name, "what each 90 % interval covers", result, "85%", min(covered) >= 0.85)
    result = f"{instructions:,.0f}; {flash / 1024:.1f} KiB"
    met = instructions <= 4000 and flash <= 12 * 1024
    yield Figure(name, "a step on an emulated Cortex-M4F: instructions; flash", result, "4,000; 12 KiB", met)


def few_runs(_: Path) -> Iterator[Figure]:
    """Eight short benches of each size, since they differ widely."""
    field = motor.history(days=0.5, seed=102, period_s=10)
    for parts, label in ((PARTS, "four parts"), (PARTS[:1], "winding alone")):
        others, results = PARTS[len(parts) :], []
        for runs in (1, 2, 3):
            covered = []
            for seed in range(110, 118):
                bench = motor.history(days=runs / 24, seed=seed, period_s=10).drop(columns=others)
                trained = trained_on(bench, reading=RUNS, **BENCH | {"predict": parts})
                said = outputs_of(trained, field.drop(columns=PARTS), RUNS)
                covered += [_covered(said, field, part) for part in parts]
            results.append(f"{np.mean(covered):.0%} ({min(covered):.0%})")
        yield Figure("simulated motor", f"1, 2, 3 runs, {label}: mean coverage (worst)", ", ".join(results))


def _covered(said: pd.DataFrame, truth: pd.DataFrame, column: str) -> float:
    low, high = (said[f"{column}_estimate_{end}"].to_numpy() for end in ("low", "high"))
    return float(truth[column].between(low, high).mean())


def battery(folder: Path) -> Iterator[Figure]:
    first, second = (folder / "battery" / f"cycle_{cycle}.csv" for cycle in (1, 2))
    trained = trained_on(first, predict="core", load="current", ambient="coolant", sensorless=True)
    field, core = pd.read_csv(second), "core (°C)"
    said = outputs_of(trained, field.drop(columns=core))
    error = float(np.sqrt(np.mean((said[f"{core}_estimate"].to_numpy() - field[core].to_numpy()) ** 2)))
    yield Figure(
        "battery core", "trained on cycle 1: RMSE on all of cycle 2", f"{error:.3f} K", "0.10 K", error <= 0.1
    )
    width = (said[f"{core}_estimate_high"] - said[f"{core}_estimate_low"]).median()
    yield Figure("battery core", "coverage; width", f"{_covered(said, field, core):.0%}; {width:.1f} K")


def hotter_than_training(folder: Path) -> Iterator[Figure]:
    """Each asset is trained on one month, and scored in the next two wherever it is hotter than then."""
    ratios = {}
    for name in ("T01", "T06", "T11"):
        frame = turbine(folder, name)
        for month in map(pd.Period, ("2016-04", "2016-05", "2017-03", "2017-05")):
            for part, column in HOT_COLUMNS.items():
                own = frame[[column, POWER, AIR]]
                calm, later = own.loc[str(month)], own.loc[str(month) : str(month + 2)]
                if (later[column] > calm[column].max()).sum() >= HOT_TICKS:
                    ratios[f"{name}'s {part}, {month}"] = _over_persistence(calm, later, column)
    worst = max(ratios, key=ratios.get)
    result = f"{ratios[worst]:.2f} ({worst}); median {np.median([*ratios.values()]):.2f}"
    measure = "hotter than in all of training: the worst `+1h` over persistence"
    yield Figure(f"{len(ratios)} wind farm assets and months", measure, result, "1.05", ratios[worst] <= 1.05)


def _over_persistence(calm: pd.DataFrame, later: pd.DataFrame, column: str) -> float:
    trained = trained_on(calm.reset_index(), predict=column, horizon="1h", load=POWER, ambient=AIR)
    outputs = outputs_of(trained, later.reset_index())
    now, said = outputs[column], outputs[f"{column}+1h"]
    truth = now.shift(freq="-1h").reindex(now.index)
    hot = (now > calm[column].max()) & (truth + said).notna()
    return float((said - truth)[hot].abs().mean() / (now - truth)[hot].abs().mean())


if __name__ == "__main__":
    sys.exit(report("network", [simulated_motor, few_runs, battery, hotter_than_training]))
