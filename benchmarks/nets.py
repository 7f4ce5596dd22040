"""Trains the stack and each net on ETTh1 with the command line, and checks time, memory and accuracy.

    EDGETHERMO_DATA=FOLDER python -m benchmarks.nets [FAMILY...]

The models replace those that the other benchmarks use. It exits 1 if a limit is missed.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.models import HORIZONS, MODELS, ett


class Limits(NamedTuple):
    seconds: float
    errors: dict[str, float]
    """By horizon, the MAE over that of persistence."""


LIMITS = {"arima-lstm-xgboost": Limits(300, {"1h": 1.02, "6h": 0.99})}
LIMITS |= dict.fromkeys(["cnn", "lstm", "cnn-lstm", "graph-lstm"], Limits(600, {"6h": 0.85}))
MAX_MIB = 2048

Figure = tuple[str, float, float]
"""What was measured, its value and its limit."""


def training(family: str, data: Path, model: Path) -> Iterator[Figure]:
    command = [str(Path(sys.executable).with_name("edgethermo")), "train", str(data), "--predict=OT"]
    command += [f"--model={family}", f"--output={model}", *(f"--horizon={h}" for h in HORIZONS)]
    started = time.perf_counter()
    _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, command[0], command), 0)
    if status:
        sys.exit(f"Training {family} failed.")
    yield "training, s", time.perf_counter() - started, LIMITS[family].seconds
    yield "peak memory, MiB", usage.ru_maxrss / 1024, MAX_MIB


def accuracy(family: str, model: Path) -> Iterator[Figure]:
    outputs = json.loads((model / "metrics.json").read_bytes())["outputs"]
    for horizon, limit in LIMITS[family].errors.items():
        scores = outputs[f"OT+{horizon}"]
        yield (
            f"MAE over persistence at {horizon}",
            scores["mae"] / scores["baselines"]["persistence"]["mae"],
            limit,
        )


def main(families: list[str]) -> int:
    missed = False
    for family in families or LIMITS:
        for name, value, limit in (
            *training(family, ett(), MODELS / family),
            *accuracy(family, MODELS / family),
        ):
            verdict = "met" if value <= limit else "MISSED"
            missed |= verdict != "met"
            print(f"{family:19} {name:33} {value:9.4g}  at most {limit:<6g} {verdict}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
