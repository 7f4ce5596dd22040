"""What it costs to start on a bundle, as the static program and as the Python runtime installed alone."""

import csv
import json
import subprocess
import sys
import time
from itertools import cycle
from pathlib import Path

from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.parity import compare
from edgethermo_runtime.interface import STATUSES, Output
from edgethermo_runtime.stepping.clock import Clock
from edgethermo_runtime.stepping.rows import number_cells, text_cell

RUNTIME = Path(__file__).parents[2] / "runtime"

# Rounds of `step` and of the native loop take turns on the same rows, and their minima are compared.
STEPPING = """
import importlib.util, json, sys, time
from collections import deque
from datetime import datetime
from itertools import starmap
from edgethermo_runtime import load
from edgethermo_runtime.stepping.samples import read_samples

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
for _ in range(60):
    stepped.append(seconds(lambda: deque(starmap(stream.step, rows), maxlen=0))[0])
    looped.append(seconds(lambda: stream.runner.replay(inputs))[0])
outputs = seconds(lambda: list(starmap(stream.step, rows)))[1]
flat = [value for row in outputs for value in row.values()]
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
    width = 1 + len(interface.channels)
    lines = [[text_cell(channel.name) for channel in interface.channels]]
    lines += [number_cells(inputs[start + 1 : start + width]) for start in range(0, len(inputs), width)]
    if interface.timing:
        clock = Clock(interface.timing)
        monday = clock.tick(clock.seconds("2023-11-06T00:00"))
        first = monday + round((inputs[0] - clock.input(monday)) / clock.period_s)
        stamps = ["time", *(clock.stamp(clock.time(first + row)) for row in range(len(lines) - 1))]
        lines = [[stamp, *cells] for stamp, cells in zip(stamps, lines, strict=True)]
    return [",".join(cells) + "\n" for cells in lines]


def one_start(command: list[str], bundle: Bundle, lines: list[str]) -> tuple[float, float]:
    """Milliseconds from before the process exists to its first row, and its peak MiB over the whole trace."""
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as process:
        process.stdin.write(lines[0] + lines[1])
        process.stdout.readline()
        answers = [process.stdout.readline()]
        first = time.perf_counter() - start
        for line in lines[2:]:
            process.stdin.write(line)
            answers.append(process.stdout.readline())
        status = Path(f"/proc/{process.pid}/status").read_text()
    cells = [cell for row in csv.reader(answers) for cell in row[bool(bundle.manifest.interface.timing) :]]
    _require_golden(bundle, cells)
    return 1000 * first, int(status.split("VmHWM:")[1].split()[0]) / 1024


def added_us(programs: Path, bundle: Bundle, lines: list[str]) -> float:
    """What `load(path).step(time, readings)` takes beyond the native step."""
    command = [str(programs / "python"), "-I", "-c", STEPPING, bundle.path]
    added, outputs = json.loads(subprocess.check_output(command, input="".join(lines), text=True))
    _require_golden(bundle, outputs)
    return added


def _require_golden(bundle: Bundle, cells: list[str | float | None]) -> None:
    def number(cell: str | float | None, output: Output) -> float:
        texts = STATUSES if output.kind == "status" else output.labels
        return texts.index(cell) if cell in texts else float("nan" if cell in ("", None) else cell)

    outputs = list(map(number, cells, cycle(bundle.manifest.interface.outputs)))
    parity = compare(
        bundle.manifest.interface.outputs, bundle.golden()[1], outputs, bundle.manifest.tolerance
    )
    assert parity.passed, parity
