"""Measures `auto` on every public history, and rewrites its table in docs/accuracy.md.

    EDGETHERMO_DATA=FOLDER python -m benchmarks.auto

The errors are worked out here, from the program's outputs and the raw readings, so frozen stretches count
although `train` leaves them out. It exits 1 if a forecast is more than 2 % worse than persistence, an output
misses its bound, or an interval covers under 85 % of the hottest tenth.
"""

import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.figures import Figure, outputs_of, report, trained_on
from edgethermo.data import ReadOptions
from edgethermo.data.durations import format_duration

SLACK = 1.02


@dataclass(frozen=True)
class Case:
    name: str
    data: Any
    options: Mapping[str, Any]
    """For `train`."""
    bounds: Mapping[str, float] = field(default_factory=dict)
    """The greatest error allowed, by horizon or `estimate`."""
    reading: ReadOptions = field(default_factory=ReadOptions)


def cases(folder: Path) -> Iterator[Case]:
    data, exports = folder / "data", folder / "exports"
    yield Case(
        "ETTh1",
        data / "ETTh1.csv",
        {"predict": "OT", "horizon": ["1h", "6h", "24h"]},
        {"1h": 0.41, "6h": 0.96, "1d": 1.73},
    )
    inputs = ["Chilled Water Rate", "Cooling Water Temperature", "Chiller Energy Consumption"]
    yield Case(
        "chiller",
        data / "chiller.csv",
        {"predict": "Building Load", "inputs": [*inputs, "Outside Temperature"], "horizon": ["30min", "6h"]},
        {"30min": 13.8 * SLACK, "6h": 34.7 * SLACK},
    )
    oil = pd.read_csv(data / "distribution_transformer" / "Overview.csv")
    oil["OTI"] = oil["OTI"].where(oil["OTI"].between(0, 200, "neither"))
    phases = ["IL1", "IL2", "IL3"]
    yield Case(
        "distribution transformer",
        [oil, data / "distribution_transformer" / "CurrentVoltage.csv"],
        {"predict": "OTI", "inputs": "ATI", "ambient": "ATI", "load": phases}
        | {"horizon": ["1h", "6h"], "virtual": True},
        {"1h": 0.96 * SLACK, "6h": 1.90 * SLACK, "estimate": 1.10 * SLACK},
        ReadOptions(period="15min"),
    )
    yield Case(
        "GPU server",
        data / "gpu_server.txt",
        {"predict": "tempave", "inputs": ["powerave", "utilave"], "horizon": ["1h", "6h"], "virtual": True},
        {"estimate": 1.19 * SLACK},
    )
    yield Case(
        "gas turbine",
        pd.concat(map(pd.read_csv, sorted((data / "gas_turbine").glob("*.csv"))), ignore_index=True),
        {"predict": ["TAT", "TIT"], "horizon": ["1h", "6h"]},
        reading=ReadOptions(period="1h"),
    )
    power, ambient = "P_AC(1(47596))", "T_U0((47596))"
    yield Case(
        "inverter",
        data / "inverters",
        {"predict": "T_WR(1(47596))", "inputs": power, "load": power, "ambient": ambient}
        | {"horizon": ["5min", "1h"], "virtual": True},
    )
    for number, run in enumerate(sorted((data / "tclab").glob("*.csv")), 1):
        options = {"predict": "T1", "inputs": "Q1", "load": "Q1", "horizon": ["1s", "30s"], "virtual": True}
        yield Case(f"heater, run {number}", run, options, reading=ReadOptions(period="1s"))
    yield Case("machine", data / "machine_failure.csv", {"predict": "value", "horizon": ["5min", "1h", "6h"]})
    yield Case("stream", exports / "hobo.csv", {"predict": "Water Temp", "horizon": ["30min", "6h"]})
    yield Case("street air", exports / "air_quality.csv", {"predict": "T", "horizon": ["1h", "6h"]})


def measure(case: Case) -> Iterator[Figure]:
    started = time.process_time()
    trained = trained_on(case.data, reading=case.reading, **case.options)
    print(f"{case.name} trained in {time.process_time() - started:.1f} s of CPU time.", file=sys.stderr)
    interface = trained.model.program.interface
    outputs = outputs_of(trained, case.data, case.reading).reset_index(drop=True)
    # A tick with only a fault code reaches the program, which rejects it. It is no reading.
    for channel in interface.channels:
        outputs[channel.name] = outputs[channel.name].where(outputs[channel.name].map(channel.rules.accepts))
    test = outputs[int(0.85 * len(outputs)) :]
    samples = test[[channel.name for channel in interface.channels]].dropna(axis=1, how="all")
    for output in interface.with_role("forecast", "estimate"):
        ticks = round(output.horizon_s / interface.timing.period_s)
        truth = test[output.column].shift(-ticks)[samples.notna().all(axis=1)].dropna()
        answered = test[output.name][truth.index].dropna()
        error = (answered - truth).abs().mean()
        persistence = (test[output.column] - truth)[answered.index].abs().mean() if ticks else np.inf
        bound = min(
            case.bounds.get(format_duration(output.horizon_s) if ticks else "estimate", np.inf),
            SLACK * persistence,
        )
        hottest = trained.metrics["outputs"][output.name]["hottest_coverage"]
        # Rounded down, so that a coverage just under its bound does not read as the bound.
        covered = f"{int(100 * hottest)}%"
        result = f"{error:#.3g}" + (f" against {persistence:#.3g}" if ticks else "") + f"; {covered}"
        met = error <= bound and len(answered) > 0.98 * len(truth) and hottest >= 0.85
        name = f"+{format_duration(output.horizon_s)}" if ticks else "estimate"
        several = len(interface.with_role(output.role)) > 1 and isinstance(case.options["predict"], list)
        yield Figure(
            case.name,
            f"{output.column} {name}" if several else name,
            result,
            f"{bound:#.3g}" if bound < np.inf else "–",
            met,
        )


def histories(folder: Path) -> Iterator[Figure]:
    for case in cases(folder.parent):
        yield from measure(case)


if __name__ == "__main__":
    sys.exit(report("auto", [histories]))
