"""Times every verb that works on one asset, on a small and a large simulated history.

    python -m benchmarks.verbs [--against OTHER/bin/edgethermo] [--only small] [--repeats 3]

Each figure is the fastest of some runs of the command, with start-up, and with no cache between runs.
`--against` names an earlier release's command, which takes turns with this one and gives `train` its bounds.
A full run with it rewrites the table in results.md.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

OURS = Path(sys.executable).with_name("edgethermo")
# Rows, the minutes between them, and how many times as fast as the other command `train` must be.
SIZES = {"small": (8_760, 60, 3), "large": (190_000, 15, 4)}
MAX_TRAIN_MIB, MAX_ERROR_RATIO, MAX_FOLDER_RATIO = 1024, 1.01, 2

TRAIN = "train ../history.csv --predict top_oil --load load --ambient ambient --virtual --limit 95"
VERBS = {
    "`--help`": "--help",
    "`inspect`": "inspect ../history.csv",
    "`train`, three outputs": f"{TRAIN} --horizon 1h --horizon 6h -o model",
    "`export`": "export model -o oil.etb",
    "`verify`": "verify oil.etb",
    "`bench`, for 0.1 s": "bench oil.etb --seconds 0.1",
    "`run` on a bundle": "run oil.etb ../history.csv -o bundle.csv",
    "`run` on a model": "run model ../history.csv -o model.csv",
    "`evaluate`": "evaluate model ../history.csv",
    "`what-if`": "what-if model ../history.csv --load 1.2 --for 2h",
}
# A longer history changes nothing that these do.
SMALL_ONLY = ("--help", "verify", "bench")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s, {self.cpu_seconds:.3g} s of CPU, {self.peak_mib:.0f} MiB"


def cost_of(command: Path, words: str, folder: Path) -> Cost:
    """A child's peak memory starts at its parent's, so this process imports no library until the end."""
    with tempfile.TemporaryFile() as said:
        start = time.perf_counter()
        child = subprocess.Popen([command, *words.split()], cwd=folder, stdout=said, stderr=said)
        _, status, used = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        if child.returncode:
            said.seek(0)
            sys.exit(f"{command} {words} failed:\n{said.read().decode()}")
    return Cost(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)


def rows_of(size: str, commands: list[Path], repeats: int, scratch: Path) -> Iterator[tuple]:
    """Each is a measure, its result, and perhaps a bound and whether that is met."""
    rows, minutes, speedup = SIZES[size]
    days = rows * minutes / 1440
    cost_of(OURS, f"simulate transformer -o history.csv --days {days} --period {minutes}min", scratch)
    folders = [scratch / str(number) for number in range(len(commands))]
    for folder in folders:
        folder.mkdir()
    ours = {}
    for name, words in VERBS.items():
        if size == "large" and words.startswith(SMALL_ONLY):
            continue
        is_train = words.startswith("train")
        # The other command takes minutes to run a model on the large history.
        racing = list(zip(commands, folders, strict=True))[
            : 1 if size == "large" and "run model" in words else 2
        ]
        turns = range(1 if is_train and size == "large" else repeats)
        runs = [[cost_of(command, words, folder) for command, folder in racing] for _ in turns]
        ours[name], *others = (min(costs) for costs in zip(*runs, strict=True))
        ratios = [other.seconds / ours[name].seconds for other in others]
        result = "; ".join([str(ours[name]), *(f"{ratio:.1f}x the other's speed" for ratio in ratios)])
        bounds = {f"{speedup}x": ratio >= speedup for ratio in ratios if is_train}
        if is_train and size == "large":
            bounds[f"{MAX_TRAIN_MIB} MiB"] = ours[name].peak_mib < MAX_TRAIN_MIB
        yield name, result, "; ".join(bounds), all(bounds.values())
        if is_train:
            yield from errors_of(folders)
    ratio = ours["`run` on a model"].seconds / ours["`run` on a bundle"].seconds
    yield (
        "`run`: a model's time over its bundle's",
        f"{ratio:.2f}",
        f"{MAX_FOLDER_RATIO}",
        ratio <= MAX_FOLDER_RATIO,
    )


def errors_of(folders: list[Path]) -> Iterator[tuple]:
    ours, *others = (
        json.loads((folder / "model/metrics.json").read_bytes())["outputs"] for folder in folders
    )
    for output, scores in ours.items():
        limits = [MAX_ERROR_RATIO * other[output]["mae"] for other in others]
        bound = "".join(f"{other[output]['mae']:.3f} K, and {MAX_ERROR_RATIO - 1:.0%}" for other in others)
        yield (
            f"test MAE of `{output}`",
            f"{scores['mae']:.3f} K",
            bound,
            all(scores["mae"] <= at for at in limits),
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--against", type=Path, metavar="COMMAND")
    parser.add_argument("--only", choices=SIZES)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    commands, rows = [OURS, *([options.against.absolute()] if options.against else [])], []
    for size in [options.only] if options.only else SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            for row in rows_of(size, commands, options.repeats, Path(scratch)):
                rows.append((f"{SIZES[size][0]:,} simulated rows", *row))
                print(*rows[-1], sep=" | ", flush=True)

    from benchmarks.figures import Figure, write_table

    figures = [Figure(*row) for row in rows]
    if options.against and not options.only:
        write_table("verbs", figures)
    return int(not all(figure.met for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
