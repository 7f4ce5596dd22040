"""What the static program costs: time to the first answer, peak memory, and time per row of CSV.

    python -m benchmarks.static_program BUNDLE

The time runs from before the process is made until its first row is read, so it includes the kernel's work.
Every answer is checked against the bundle's golden trace. It exits 1 if a figure is over its budget.
"""

import argparse
import csv
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.runtime_footprint import golden_lines, require_golden
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.interface import STATUSES
from edgethermo_runtime.manifest import STATIC_PROGRAM

STARTS = 101
BUDGET_MS, BUDGET_MIB = 2, 3


def one_start(program: Path, bundle: Bundle, lines: list[bytes]) -> tuple[float, float]:
    """Milliseconds to the first row, and the peak MiB over the whole trace."""
    start = time.perf_counter()
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(lines[0] + lines[1])
        process.stdin.flush()
        process.stdout.readline()
        answers = [process.stdout.readline()]
        first = time.perf_counter() - start
        for line in lines[2:]:
            process.stdin.write(line)
            process.stdin.flush()
            answers.append(process.stdout.readline())
        status = Path(f"/proc/{process.pid}/status").read_text()
    cells = [cell for row in csv.reader(map(bytes.decode, answers)) for cell in row[1:]]
    require_golden(bundle, [STATUSES.index(c) if c in STATUSES else float(c or "nan") for c in cells])
    return 1000 * first, int(status.split("VmHWM:")[1].split()[0]) / 1024


def row_us(program: Path, lines: list[bytes]) -> float:
    start = time.perf_counter()
    subprocess.run([program], input=b"".join(lines), capture_output=True, check=True)
    return 1e6 * (time.perf_counter() - start) / (len(lines) - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("bundle", type=Path, help="a native bundle for this machine")
    bundle = Bundle(parser.parse_args().bundle)
    lines = [line.encode() for line in golden_lines(bundle)]
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "model")
        program.write_bytes(bundle.read(STATIC_PROGRAM))
        program.chmod(0o755)
        times, peaks = zip(*(one_start(program, bundle, lines) for _ in range(STARTS)), strict=True)
        per_row = min(row_us(program, lines) for _ in range(10))
    median = statistics.median(times)
    print(f"First answer: median {median:.2f} ms, min {min(times):.2f} ms (budget {BUDGET_MS} ms)")
    print(f"Peak memory: {max(peaks):.2f} MiB (budget {BUDGET_MIB} MiB)")
    print(f"A row of CSV, with its step: {per_row:.1f} µs")
    sys.exit(median > BUDGET_MS or max(peaks) > BUDGET_MIB)


if __name__ == "__main__":
    main()
