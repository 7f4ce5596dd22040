"""How the time and memory of `train --model xgboost` and `run` grow with the length of the history.

    EDGETHERMO_DATA=FOLDER python -m benchmarks.scaling [ROWS]

It runs the installed commands on ETTh1, or its first ROWS, and on ten copies of that end to end. It exits 1
if ten times the rows take more than twelve times the time or the memory.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

COPIES, GREATEST_GROWTH = 10, 12


def cost(*arguments: str, folder: Path) -> tuple[float, float]:
    """Seconds, and peak memory in MiB."""
    started = time.perf_counter()
    command = [Path(sys.executable).parent / "edgethermo", *arguments]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"edgethermo {arguments[0]} failed.")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def measure(history: pd.DataFrame, folder: Path) -> dict[str, tuple[float, float]]:
    history.to_csv(folder / "history.csv", index=False)
    train = cost(
        "train", "history.csv", "--predict", "OT", "--model", "xgboost", "-o", "model", folder=folder
    )
    cost("export", "model", "-o", "oil.etb", folder=folder)
    run = cost("run", "oil.etb", "history.csv", "-o", "forecast.csv", folder=folder)
    oil, forecast = history["OT"].to_numpy(), pd.read_csv(folder / "forecast.csv")["OT+1h"].to_numpy()
    # A frozen sensor gets no forecast, and those rows count as persistence.
    forecast = np.where(np.isnan(forecast), oil, forecast)
    if not np.abs(forecast[:-1] - oil[1:]).mean() < np.abs(np.diff(oil)).mean():
        sys.exit("The forecasts are no better than persistence.")
    return {"train --model xgboost": train, "run": run}


def main(rows: int | None) -> int:
    if "EDGETHERMO_DATA" not in os.environ:
        sys.exit("Set EDGETHERMO_DATA to the folder of public measurements.")
    once = pd.read_csv(Path(os.environ["EDGETHERMO_DATA"], "data", "ETTh1.csv"), nrows=rows)
    repeated = pd.concat([once] * COPIES)
    repeated["date"] = pd.date_range(once["date"][0], periods=len(repeated), freq="1h")
    with tempfile.TemporaryDirectory() as folder:
        short, long = measure(once, Path(folder)), measure(repeated, Path(folder))
    print(f"| Command | {len(once):,} rows | {len(repeated):,} rows | Time grows | Memory grows |")
    print("|---" * 5 + "|")
    growth = {name: np.divide(long[name], short[name]) for name in short}
    for name in short:
        costs = [f"{seconds:.1f} s, {memory:,.0f} MiB" for seconds, memory in (short[name], long[name])]
        print(f"| `{name}` | {' | '.join([*costs, *(f'{ratio:.1f}×' for ratio in growth[name])])} |")
    return int(max(map(max, growth.values())) > GREATEST_GROWTH)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else None))
