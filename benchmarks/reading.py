"""Time and peak memory to read a long history: `python -m benchmarks.reading [--rows N] [--form FORM]`.

The readings are simulated. Each form is read by `edgethermo inspect --json` in a process of its own, which
does all that training's reading does and more, and the counts and means are checked.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

SECONDS, GIB = 30, 4
CHANNELS = 7
# Channel k counts from 0 to 99.99 and round again, k + 1 hundredths at a time, a little above 20.
_VALUE = "(20 + ({step} * {row}) % 10000 / 100)::decimal(6, 2)"
_TIME = "timestamp '2020-01-01' + to_seconds({row} * 10)"


def write(form: str, rows: int, folder: Path) -> tuple[Path, dict[str, tuple[int, float]]]:
    """A file of this form, and each channel's count and mean."""
    stamp, values = (
        _TIME.format(row="range"),
        [_VALUE.format(step=k + 1, row="range") for k in range(CHANNELS)],
    )
    path, options, ticks = folder / "history.csv", "", rows
    if form == "european":
        stamp, options = f"strftime({stamp}, '%d.%m.%Y %H:%M:%S')", "(delimiter ';')"
        values = [f"replace({value}::varchar, '.', ',')" for value in values]
    elif form == "parquet":
        path, values = folder / "history.parquet", [f"{value}::double" for value in values]
    columns = ", ".join(f"{value} as c{k}" for k, value in enumerate(values))
    query = f"select {stamp} as time, {columns} from range({rows})"
    if form == "tags":
        ticks, tick = rows // CHANNELS, f"(range // {CHANNELS})"
        value = _VALUE.format(step=f"(range % {CHANNELS} + 1)", row=tick)
        query = (
            f"select 'c' || range % {CHANNELS} as tag, {_TIME.format(row=tick)} as time, {value} as value, "
            f"'Good' as quality from range({ticks * CHANNELS})"
        )
    with duckdb.connect() as database:
        database.execute(f"set enable_progress_bar = false; copy ({query}) to '{path}' {options}")
        means = ", ".join(f"avg({_VALUE.format(step=k + 1, row='range')})" for k in range(CHANNELS))
        (expected,) = database.execute(f"select {means} from range({ticks})").fetchall()
    return path, {f"c{k}": (ticks, mean) for k, mean in enumerate(expected)}


def measure(form: str, rows: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        path, expected = write(form, rows, Path(folder))
        command = [str(Path(sys.executable).with_name("edgethermo")), "inspect", str(path), "--json"]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout
            printed = process.stdout.read()
            usage = os.wait4(process.pid, 0)[2]
        seconds, gib, size = time.perf_counter() - started, usage.ru_maxrss / 2**20, path.stat().st_size
    found = json.loads(printed)
    assert found["period_s"] == 10
    for name, (count, mean) in expected.items():
        assert found["channels"][name]["count"] == count
        assert abs(found["channels"][name]["mean"] - mean) < 1e-6
    print(
        f"{form:9} {rows:,} rows, {size / 1e6:,.0f} MB: {seconds:.1f} s "
        f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {gib:.2f} GiB"
    )
    return seconds < SECONDS and gib < GIB


def main() -> None:
    forms = ["plain", "european", "tags", "parquet"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--form", choices=forms, action="append")
    arguments = parser.parse_args()
    within = [measure(form, arguments.rows) for form in arguments.form or forms]
    sys.exit(None if all(within) else f"Over {SECONDS} s or {GIB} GiB.")


if __name__ == "__main__":
    main()
