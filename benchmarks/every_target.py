"""Exports the reference models for every target, and runs each on its golden trace there.

    EDGETHERMO_DATA=FOLDER python -m benchmarks.every_target [--model NAME] [--target NAME]

It exits 1 if a check fails or cannot be emulated, if a second export from another folder differs, or if a
build takes over 10 s, emulation aside.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.models import folder_of
from edgethermo_export.build.targets import HOST, format_bytes, target_names
from edgethermo_export.exporting import export
from edgethermo_export.verify.benchmarking import Count, bench
from edgethermo_export.verify.junit import Check
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.errors import CheckFailed

BUILD_LIMIT_S = 10
COMMAND = Path(sys.executable).with_name("edgethermo")
REFERENCE_MODELS = ("auto", "arima-lstm-xgboost", "cnn-lstm", "graph-lstm", "stacked-forest")


def build_seconds(model: Path, target: str, scratch: Path) -> float:
    """The whole command, in a folder of its own and with no emulator to be found."""
    shutil.copytree(model, scratch / "copy", dirs_exist_ok=True)
    command = [COMMAND, "export", "copy", "-o", "second.etb", "--target", target]
    start = time.perf_counter()
    result = subprocess.run(
        command, cwd=scratch, env=os.environ | {"PATH": ""}, capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(result.stderr)
    return time.perf_counter() - start


def trial(model: Path, target: str, scratch: Path) -> tuple[list[str], bool]:
    """The table's cells, and whether they are as they must be."""
    try:
        exported = export(model, scratch / "first.etb", target=target)
    except CheckFailed as failure:
        return ["", "", str(failure).partition(". To")[0], "", "", ""], False
    seconds = build_seconds(model, target, scratch)
    # The second export ran no emulator, and its manifest says so. Everything else must be the same.
    first, second = (
        Bundle(scratch / name).manifest._replace(check={}) for name in ("first.etb", "second.etb")
    )
    ran = all(check.result == "passed" for check in exported.checks)
    cost = bench(exported.path).figures.cost if ran and not exported.target.runs_here() else None
    cells = [
        *map(format_bytes, exported.footprint),
        summary(exported.checks[0]),
        f"{cost.instructions_per_step:,}" if isinstance(cost, Count) else "",
        f"{seconds:.1f}",
        "yes" if first == second else "NO",
    ]
    return cells, first == second and seconds < BUILD_LIMIT_S and (ran or target == "x86-64-v4")


def summary(check: Check) -> str:
    return check.detail.rpartition(" is ")[2] if check.result == "passed" else check.result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", action="append", choices=REFERENCE_MODELS)
    parser.add_argument("--target", action="append", choices=target_names())
    options = parser.parse_args()
    sound = True
    print("| Model | Target | Flash | RAM | Largest error | Instructions per step | Build, s | Same bytes |")
    print("|---" * 8 + "|")
    for name in options.model or REFERENCE_MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            for target in options.target or [each for each in target_names() if each != HOST]:
                cells, passed = trial(folder_of(name), target, Path(scratch))
                print(f"| {' | '.join([name, target, *cells])} |", flush=True)
                sound &= passed
    sys.exit(not sound)


if __name__ == "__main__":
    main()
