"""Trains the stack and each net on ETTh1 with the command line, and checks time, memory, accuracy and parity.

    EDGETHERMO_DATA=FOLDER python -m benchmarks.nets [FAMILY...] [--models FOLDER]

Parity is between the reference and each back end, on all 17,420 rows with gaps cut in, and for native code
across a save and restore of its state. With --models, it checks the accuracy and parity of FOLDER/FAMILY and
trains nothing. It exits 1 if a limit is missed.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgethermo.data import read_history
from edgethermo_export.model import Model
from edgethermo_export.reference import Reference
from tests.backends.engines import ENGINES


class Limits(NamedTuple):
    seconds: float
    errors: dict[str, float]
    """By horizon, the MAE over that of persistence."""


LIMITS = {"arima-lstm-xgboost": Limits(300, {"1h": 1.02, "6h": 0.99})}
LIMITS |= dict.fromkeys(["cnn", "lstm", "cnn-lstm", "graph-lstm"], Limits(600, {"6h": 0.85}))
MAX_MIB, TOLERANCE = 2048, 0.001

Figure = tuple[str, float, float]
"""What was measured, its value and its limit."""


def training(family: str, data: Path, model: Path) -> Iterator[Figure]:
    command = [str(Path(sys.executable).with_name("edgethermo")), "train", str(data), "--predict=OT"]
    command += [f"--model={family}", f"--output={model}", *(f"--horizon={h}" for h in LIMITS[family].errors)]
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


def parity(data: Path, model: Path) -> Iterator[Figure]:
    program = Model.load(model).program
    inputs, random = read_history(data).inputs(program.interface.channels), np.random.default_rng(0)
    inputs[:, 1:][random.random(inputs[:, 1:].shape) < 0.005] = np.nan
    for start, length in zip(random.integers(len(inputs), size=12), 2 ** np.arange(12) // 2, strict=True):
        inputs[start : start + length, 1:] = np.nan
    expected = Reference(program).replay(inputs)
    for backend, engine in {"onnx": "onnx", "native": "avx2"}.items():
        actual = ENGINES[engine](program, inputs)
        errors = np.where(np.isnan(actual) & np.isnan(expected), 0, np.abs(actual - expected))
        yield f"largest difference on {backend}, K", float(errors.max()), TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=", ".join(LIMITS))
    parser.add_argument("--models", type=Path, metavar="FOLDER", help="models that are already trained")
    arguments = parser.parse_args()
    if "EDGETHERMO_DATA" not in os.environ or not LIMITS.keys() >= set(arguments.families):
        parser.error(f"set EDGETHERMO_DATA, and choose families from {', '.join(LIMITS)}")
    data, missed = Path(os.environ["EDGETHERMO_DATA"]) / "data" / "ETTh1.csv", False
    with tempfile.TemporaryDirectory() as scratch:
        for family in arguments.families or LIMITS:
            model = (arguments.models or Path(scratch)) / family
            costs = [] if arguments.models else [*training(family, data, model)]
            for name, value, limit in (*costs, *accuracy(family, model), *parity(data, model)):
                verdict = "met" if value <= limit else "MISSED"
                missed |= verdict != "met"
                print(f"{family:19} {name:33} {value:9.4g}  at most {limit:<6g} {verdict}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
