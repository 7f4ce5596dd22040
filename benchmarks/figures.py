"""What the benchmarks of accuracy share: training, replaying, and a table of figures beside their bounds."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from edgethermo.data import ReadOptions, read_history
from edgethermo.data.history import History
from edgethermo.progress import console
from edgethermo.running import Replayed
from edgethermo.training import Trained, train
from edgethermo_export.program import Program

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "docs/accuracy.md", ROOT / "benchmarks/results.md"


class Figure(NamedTuple):
    data: str
    measure: str
    result: str
    bound: str = ""
    met: bool = True

    def __str__(self) -> str:
        return f"| {' | '.join(self[:4])}{'' if self.met else ' **missed**'} |"


def trained_on(data: Any, **options: Any) -> Trained:
    with tempfile.TemporaryDirectory() as folder:
        return train(data, output=Path(folder, "model"), **options)


def replayed(program: Program, history: History) -> pd.DataFrame:
    """The outputs of the compiled code, with their times."""
    return Replayed(program.interface, history, history.replay(program)).frame()


def outputs_of(trained: Trained, data: Any, reading: ReadOptions | None = None) -> pd.DataFrame:
    """The model's outputs from its compiled code, beside the samples that it was given, by time."""
    program = trained.model.program
    history = read_history(data, reading or ReadOptions(), like=program.interface)
    frame = replayed(program, history)
    return frame.assign(**dict(zip(history.names, history.samples.T, strict=True))).set_index("time")


def report(name: str, sections: Sequence[Callable[[Path], Iterator[Figure]]]) -> int:
    """Runs the sections that the command line names, or all of them, which also rewrites the page's table."""
    console.quiet = True
    folder, wanted, figures = Path(os.environ["EDGETHERMO_DATA"], "data"), sys.argv[1:], []
    for section in sections:
        for figure in section(folder) if section.__name__ in wanted or not wanted else ():
            print(figure, flush=True)
            figures.append(figure)
    if not wanted:
        write_table(name, figures)
    return int(not all(figure.met for figure in figures))


def write_table(name: str, figures: Sequence[Figure]) -> None:
    """Replaces the table that follows `<!-- name -->`. Rows of the same data name it once."""
    rows = [
        figure._replace(data="") if at and figure.data == figures[at - 1].data else figure
        for at, figure in enumerate(figures)
    ]
    table = "\n".join(["| Data | Measure | Result | Bound |", "|---|---|---|---|", *map(str, rows)])
    marked = rf"(<!-- {name} -->\n)(?:\|.*\n)*"
    for page in PAGES:
        text = re.sub(marked, lambda found: f"{found[1]}{table}\n", page.read_text("utf-8"))
        page.write_text(text, "utf-8")
