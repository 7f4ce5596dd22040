"""Trains every paper's method beside its baselines, and rewrites results.md beside this file.

    EDGETHERMO_DATA=FOLDER python -m benchmarks.accuracy [--resume RUNS]

It exits 1 if a family misses its goal. With --resume, finished runs and their models are kept in the folder
RUNS and not trained again, so empty it after changing a family.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.accuracy import cooling, stacked_forest, transformer, turbine, wind
from benchmarks.accuracy.study import Goals
from edgethermo_export.atomic import atomic_file

PAGE = Path(__file__).with_name("results.md")

INTRODUCTION = """# Accuracy of the reference methods

Each paper's method beside its own baselines, on public measurements. This command writes the page, in about
ten minutes on one core:

    EDGETHERMO_DATA=FOLDER python -m benchmarks.accuracy [--resume RUNS]

Histories are split 70/15/15 in time order. The figures are from the test rows, and from the program that
ships, fallbacks included. Readings that the sensor checks reject, such as ETTh1's frozen days, are not
scored. Every run has one seed, so a difference of a few per cent is no evidence. A net gets at most 2,000
optimiser steps, which is less than the papers allow. **† marks a method that does not beat persistence.**
[models.md](../../docs/models.md) lists "the paper's choices" as configuration, and
[accuracy.md](../../docs/accuracy.md) scores the default model.
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--resume", type=Path, metavar="RUNS", help="a folder that keeps finished runs")
    resume = parser.parse_args().resume
    if "EDGETHERMO_DATA" not in os.environ:
        parser.error("set EDGETHERMO_DATA to the folder of public measurements")
    data, goals = Path(os.environ["EDGETHERMO_DATA"]) / "data", Goals()
    with tempfile.TemporaryDirectory() as scratch:
        runs = resume or Path(scratch)
        sections = [
            transformer.section(data, runs, goals),
            turbine.section(data, runs),
            cooling.section(data, runs, goals),
            wind.section(data, runs),
            stacked_forest.section(),
        ]
    summary = "\n".join(goals.lines)
    with atomic_file(PAGE) as draft:
        draft.write_text("\n".join([INTRODUCTION, f"## Goals\n\n{summary}\n", *sections]), encoding="utf-8")
    print(summary)
    return 0 if goals.met and stacked_forest.MISSED not in sections[-1] else 1


if __name__ == "__main__":
    sys.exit(main())
