"""What the Python runtime costs: time to the first answer, peak memory, and time added to a step.

    python -m benchmarks.runtime_footprint BUNDLE [--python python3.10]

It builds the runtime's wheel, installs it alone in a new virtual environment, and measures there. Every
answer is checked against the bundle's golden trace. It exits 1 if a figure is over its budget.
"""

import argparse
import csv
import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.clock import Clock
from edgethermo_runtime.interface import STATUSES
from edgethermo_runtime.parity import compare
from edgethermo_runtime.rows import number_cells, text_cell

RUNTIME = Path(__file__).parents[1] / "runtime"
STARTS = 21
BUDGETS = {"first answer, ms": 60, "peak memory, MiB": 15, "added to a step, us": 5}

# Rounds of `step` and of the native loop take turns on the same rows, and their minima are compared.
STEPPING = """
import importlib.util, json, sys, time
from collections import deque
from datetime import datetime
from itertools import starmap
from edgethermo_runtime import load
from edgethermo_runtime.interface import STATUSES
from edgethermo_runtime.samples import read_samples

assert importlib.util.find_spec("numpy") is None
stream = load(sys.argv[1])
names, inputs = [channel.name for channel in stream.interface.channels], stream.bundle.golden()[0]
samples = read_samples(sys.stdin.buffer, stream.interface, "samples")
rows = [(stamp and datetime.fromisoformat(stamp), dict(zip(names, values))) for _, stamp, values in samples]

def seconds(work):
    stream.tick = None
    stream.runner.reset()
    start = time.thread_time()
    result = work()
    return time.thread_time() - start, result

stepped, looped = [], []
for _ in range(200):
    stepped.append(seconds(lambda: deque(starmap(stream.step, rows), maxlen=0))[0])
    looped.append(seconds(lambda: stream.runner.replay(inputs))[0])
outputs = seconds(lambda: list(starmap(stream.step, rows)))[1]
flat = [STATUSES.index(value) if value in STATUSES else value for row in outputs for value in row.values()]
print(json.dumps([(min(stepped) - min(looped)) / len(rows) * 1e6, flat]))
"""


def install_alone(python: str, folder: Path) -> Path:
    """The bin folder of a new environment with nothing but the runtime."""
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", str(folder)]
    subprocess.run(build, cwd=RUNTIME, check=True, capture_output=True)
    subprocess.run([python, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", f"{folder}/venv/bin/python"]
    subprocess.run([*pip, "install", "--no-index", *folder.glob("*.whl")], check=True, capture_output=True)
    return folder / "venv/bin"


def golden_lines(bundle: Bundle) -> list[str]:
    """The golden inputs as CSV, stamped in a winter week so that their clock inputs come out the same."""
    interface, inputs = bundle.manifest.interface, bundle.golden()[0]
    if interface.timing is None:
        sys.exit("Give a bundle that steps through time.")
    clock, width = Clock(interface.timing), 1 + len(interface.channels)
    monday = clock.tick(clock.seconds("2023-11-06T00:00"))
    first = monday + round((inputs[0] - clock.input(monday)) / clock.period_s)
    lines = [["time", *(text_cell(channel.name) for channel in interface.channels)]]
    for row in range(len(inputs) // width):
        readings = inputs[row * width + 1 : (row + 1) * width]
        lines.append([clock.stamp(clock.time(first + row)), *number_cells(readings)])
    return [",".join(cells) + "\n" for cells in lines]


def require_golden(bundle: Bundle, outputs: list[float]) -> None:
    manifest = bundle.manifest
    parity = compare(manifest.interface.outputs, bundle.golden()[1], outputs, manifest.tolerance)
    if not parity.passed:
        sys.exit(f"Wrong answers: {parity}.")


def one_start(programs: Path, bundle: Bundle, lines: list[str]) -> tuple[float, float]:
    """Milliseconds from the start to the first row, and the peak MiB over the whole trace."""
    command, start = [str(programs / "edgethermo-device"), "run", bundle.path], time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdin is not None
        assert process.stdout is not None
        process.stdin.write(lines[0])
        answers: list[tuple[str, float]] = []
        for line in lines[1:]:
            process.stdin.write(line)
            process.stdin.flush()
            if not answers:
                process.stdout.readline()
            answers.append((process.stdout.readline(), time.perf_counter()))
        status = Path(f"/proc/{process.pid}/status").read_text()
    rows = csv.reader(io.StringIO("".join(text for text, _ in answers)))
    cells = [cell for row in rows for cell in row[1:]]
    require_golden(bundle, [STATUSES.index(c) if c in STATUSES else float(c or "nan") for c in cells])
    return 1000 * (answers[0][1] - start), int(status.split("VmHWM:")[1].split()[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="a native bundle for this machine")
    parser.add_argument("--python", default=sys.executable, help="the Python to measure")
    options = parser.parse_args()
    bundle = Bundle(options.bundle)
    lines = golden_lines(bundle)
    with tempfile.TemporaryDirectory() as folder:
        programs = install_alone(options.python, Path(folder))
        times_ms, peaks = zip(*(one_start(programs, bundle, lines) for _ in range(STARTS)), strict=True)
        command = [str(programs / "python"), "-I", "-c", STEPPING, bundle.path]
        added_us, outputs = json.loads(subprocess.check_output(command, input="".join(lines), text=True))
    require_golden(bundle, outputs)
    figures = dict(zip(BUDGETS, (statistics.median(times_ms), max(peaks), added_us), strict=True))
    for name, figure in figures.items():
        print(f"{name:22}{figure:7.2f}  (budget {BUDGETS[name]})")
    sys.exit(any(figure > BUDGETS[name] for name, figure in figures.items()))


if __name__ == "__main__":
    main()
