"""Measures `auto` on every public history, and rewrites the table in docs/auto.md.

    EDGETHERMO_DATA=FOLDER python -m benchmarks.auto [NAME...]

With names, it measures those cases alone and leaves the page as it is. The errors are worked out here, from
the program's outputs and the raw readings, so frozen stretches count although `train` leaves them out. It
exits 1 if a forecast is more than 2 % worse than persistence, or an output misses its bound.
"""

import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from edgethermo.data import ReadOptions, read_history
from edgethermo.data.durations import parse_duration
from edgethermo.data.sentinels import REJECTED
from edgethermo.training import train
from edgethermo_export.build.replay import replay

PAGE = Path(__file__).parent.parent / "docs" / "auto.md"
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
        {"1h": 0.41, "6h": 0.96, "24h": 1.73},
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


def measure(case: Case) -> Iterator[tuple[str, bool]]:
    """A table row for each output, and whether it passed."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        trained = train(case.data, output=Path(folder, "model"), reading=case.reading, **case.options)
        print(f"{case.name} trained in {time.perf_counter() - started:.1f} s.", file=sys.stderr)
    program = trained.model.program
    interface = program.interface
    history = read_history(case.data, case.reading, like=interface)
    outputs = replay(program, history.inputs(interface.channels))
    # A tick with only a fault code reaches the program as a value that it rejects. It is no reading.
    history.samples[history.samples == np.float32(REJECTED)] = np.nan
    first_test = int(0.85 * len(history))
    present = np.isfinite(history.inputs(interface.channels))
    read = present[:, present[first_test:].any(axis=0)].all(axis=1)
    for name, choice in trained.metrics["details"]["chosen"].items():
        column, span = re.split(r"[+_](?=[^+_]*$)", name)
        ticks = 0 if span == "estimate" else round(parse_duration(span) / interface.timing.period_s)
        reading = history.column(column)
        rows = np.arange(first_test, len(history) - ticks)
        rows = rows[read[rows] & np.isfinite(reading[rows + ticks])]
        said = outputs[rows, [output.name for output in interface.outputs].index(name)]
        answered = np.isfinite(said)
        error = np.abs(said - reading[rows + ticks])[answered].mean()
        persistence = np.abs(reading[rows] - reading[rows + ticks])[answered].mean() if ticks else np.inf
        bound = case.bounds.get(span, np.inf)
        passed = bool(error <= min(bound, SLACK * persistence) and answered.mean() > 0.98)
        figures = [f"{value:#.3g}" if value < np.inf else "" for value in (error, persistence, bound)]
        cells = [
            case.name,
            f"`{name}`",
            choice,
            f"{answered.sum():,}",
            *figures,
            "yes" if passed else "**no**",
        ]
        yield f"| {' | '.join(cells)} |", passed


def main(names: list[str]) -> int:
    if "EDGETHERMO_DATA" not in os.environ:
        sys.exit("Set EDGETHERMO_DATA to the folder of public measurements.")
    lines = ["| Data | Output | Chosen | Rows | MAE | Persistence | Bound | Met |", "|---" * 8 + "|"]
    failures = 0
    for case in cases(Path(os.environ["EDGETHERMO_DATA"])):
        if not names or any(case.name.startswith(name) for name in names):
            for line, passed in measure(case):
                print(line, flush=True)
                lines.append(line)
                failures += not passed
    if not names:
        table = "\n".join(lines) + "\n"
        PAGE.write_text(re.sub(r"(?m)^\| Data \| Output .*\n(\|.*\n)*", lambda _: table, PAGE.read_text()))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
