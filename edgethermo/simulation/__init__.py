"""Simulated assets, so that every method can be tried with no data."""

import importlib
import shlex
from pathlib import Path
from typing import Any, NamedTuple, get_args

import pandas as pd

from edgethermo.data.durations import parse_duration
from edgethermo.simulation.valve import Stress
from edgethermo_export.atomic import atomic_file, atomic_folder, require_replaceable
from edgethermo_runtime.errors import BadInput, unknown

TRAINING = {
    "transformer": "--predict top_oil --load load --ambient ambient --horizon 6h --virtual",
    "switchgear": "--predict contact --model cnn-lstm --horizon 1h",
    "relay": "--predict CPU --predict FPGA1 --predict FPGA2 --predict MOS "
    "--ambient ambient --model stacked-forest",
    "valve": "--predict cooling --model graph-lstm --horizon 10min",
    "motor": "--predict winding --predict tooth --predict yoke --predict magnet "
    "--load current --speed speed --ambient ambient --run-column run --sensorless",
}
"""Each kind of asset, with options of `train` that suit it."""


class Simulation(NamedTuple):
    tables: dict[Path, pd.DataFrame]
    """What was written where."""
    next_command: str


def simulate(
    kind: str,
    output: str | Path | None = None,
    *,
    days: float | None = None,
    period: str | None = None,
    seed: int = 0,
    fault_from_day: float | None = None,
    stress: str | None = None,
) -> Simulation:
    """Writes a history as one CSV file, or the relay's three tables as a folder of them.

    Every row says `simulated` in its last column, `source`.
    """
    if kind not in TRAINING:
        raise unknown("simulated asset", kind, TRAINING)
    if not 0 <= seed < 2**32:
        raise BadInput(f"--seed must be from 0 to {2**32 - 1}.")
    if stress is not None and kind != "valve":
        raise BadInput(f"Only the valve has stress cases. Leave --stress out for the {kind}.")
    if stress not in (None, *get_args(Stress)):
        raise unknown("stress case", str(stress), get_args(Stress))
    period_s = None if period is None else parse_duration(period)
    options = {"days": days, "period_s": period_s, "fault_from_day": fault_from_day, "stress": stress}
    given = {name: value for name, value in options.items() if value is not None}
    if kind != "relay":
        return _history(kind, Path(output or f"simulated-{kind}.csv"), seed, given)
    if given:
        raise BadInput("The relay has no time axis. Leave out --days, --period and --fault-from-day.")
    return _relay(Path(output or "simulated-relay"), seed)


def _history(kind: str, path: Path, seed: int, options: dict[str, Any]) -> Simulation:
    asset = importlib.import_module(f"edgethermo.simulation.{kind}")
    table = asset.history(seed=seed, **options).assign(source="simulated")
    if path.is_file() and not _is_simulated(path):
        raise BadInput(f"{path} exists and is not simulated data. Choose another name.")
    with atomic_file(path) as draft:
        _write(table, draft)
    return Simulation({path: table}, _train_command(kind, path))


def _relay(folder: Path, seed: int) -> Simulation:
    from edgethermo.simulation import relay

    makers = {"simulation.csv": relay.simulation, "chamber.csv": relay.chamber, "field.csv": relay.field}
    require_replaceable(folder, "chamber.csv")
    for path in (folder / name for name in makers):
        if path.is_file() and not _is_simulated(path):
            raise BadInput(f"{path} exists and is not simulated data. Choose another folder.")
    tables = {folder / name: make(seed).assign(source="simulated") for name, make in makers.items()}
    with atomic_folder(folder, "chamber.csv") as draft:
        for path, table in tables.items():
            _write(table, draft / path.name)
    return Simulation(
        tables, _train_command("relay", folder / "chamber.csv", "--simulated", folder / "simulation.csv")
    )


def _is_simulated(path: Path) -> bool:
    """Whether the file is empty or an earlier output, which can be made again. Measurements cannot."""
    with path.open("rb") as file:
        start = file.read(1000)
    return not start or b",simulated\n" in start


def _write(table: pd.DataFrame, path: Path) -> None:
    table.to_csv(path, index=False, date_format="%Y-%m-%dT%H:%M:%S", lineterminator="\n", compression=None)


def _train_command(kind: str, *data: str | Path) -> str:
    return f"edgethermo train {shlex.join(map(str, data))} {TRAINING[kind]} -o {kind}-model"
