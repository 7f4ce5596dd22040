"""One history and its goals. Every method is fitted on the same rows and scored on the same test rows."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from edgethermo.data import Data
from edgethermo.data.history import History
from edgethermo.monitor.program import build_monitor
from edgethermo.monitor.screening import screen
from edgethermo.progress import note
from edgethermo.report.scores import Outcome, score
from edgethermo.task import Fit, Task
from edgethermo.training import train
from edgethermo.training.configuration import configure
from edgethermo.training.dataset import read_dataset
from edgethermo_export.build.replay import replay
from edgethermo_export.program import Floats, Program

Scores = dict[str, dict[str, Any]]
"""By output name, as in metrics.json."""

TITLES = {"mae": "MAE", "rmse": "RMSE", "r2": "R²"}
MIN_ANSWERED = 0.98
STEPS = 1000
SHORT = {"steps": STEPS}
"""The budget of the nets that are there only for comparison."""


class Study:
    """Predictions are `[rows, goals]`. Finished ones are kept under `folder`, beside the trained models."""

    def __init__(self, folder: Path, data: Data, **options: Any) -> None:
        self.folder, self.data, self.options = folder, data, options
        self.dataset = read_dataset(data, configure(None, None, options))
        self.history, self.goals = self.dataset.history, self.dataset.goals
        self.screening = self.dataset.screening

    @cached_property
    def trusted(self) -> History:
        return screen(self.history, self.screening.sensors)[0]

    def tasks(self, config: Mapping[str, Any] | None = None) -> list[Task]:
        return self.dataset.tasks(0, config or {})

    def persistence(self) -> Scores:
        """For an estimate, which has no reading to persist, the mean of the training rows."""
        return self.score(self._baseline())

    def shipped(self, name: str, family: str, table: Mapping[str, Any] | None = None) -> Scores:
        """What `edgethermo train` makes, with this as the family's configuration."""

        def run() -> Floats:
            options = {"inputs" if key == "input" else key: value for key, value in self.options.items()}
            trained = train(
                self.data, output=self.model(name), model=family, config={family: table or {}}, **options
            )
            return self.predict(trained.model.program)

        return self.score(self.once(name, run))

    def fitted(self, name: str, fit: Callable[[Task], Fit]) -> Scores:
        """A method that is no family, with the sensor checks and fallbacks that a family gets."""
        return self.score(self.once(name, lambda: self.answers([fit(task) for task in self.tasks()])))

    def answers(self, fits: Sequence[Fit]) -> Floats:
        return self.predict(build_monitor(self.screening, self.dataset.networks, fits).program)

    def predict(self, program: Program) -> Floats:
        names = [output.name for output in program.interface.outputs]
        outputs = replay(program, self.history.inputs(program.interface.channels))
        return outputs[:, [names.index(goal.name) for goal in self.goals]]

    def model(self, name: str) -> Path:
        return self.folder / re.sub(r"\W+", "-", name)

    def once(self, name: str, compute: Callable[[], Floats]) -> Floats:
        path = self.model(name).with_suffix(".npy")
        if not path.exists():
            note(f"{self.folder.name}: {name}")
            self.folder.mkdir(parents=True, exist_ok=True)
            np.save(path, compute())
        return np.asarray(np.load(path))

    def score(self, predictions: Floats) -> Scores:
        scores, test = {}, slice(len(self.screening.history), None)
        for goal, predicted, baseline in zip(self.goals, predictions.T, self._baseline().T, strict=True):
            truth = np.pad(
                self.trusted.column(goal.column)[goal.ticks :], (0, goal.ticks), constant_values=np.nan
            )
            scores[goal.name] = score(
                Outcome(goal.name, truth[test], predicted[test], {"baseline": baseline[test]})
            )
            if scores[goal.name]["answered"] < MIN_ANSWERED:
                raise RuntimeError(f"Too few test rows of {goal.name} were answered for a fair comparison.")
        return scores

    def _baseline(self) -> Floats:
        columns = [self.trusted.column(goal.column) for goal in self.goals]
        return np.column_stack(
            [
                column
                if goal.ticks
                else np.full_like(column, np.nanmean(column[: self.screening.train_rows]))
                for goal, column in zip(self.goals, columns, strict=True)
            ]
        )


def table(
    rows: Mapping[str, Scores], metrics: Sequence[str] = ("mae",), paper: Mapping[str, str] | None = None
) -> str:
    """A Markdown table. The first row is the baseline, and an error that is no lower than its is marked."""
    baseline = next(iter(rows.values()))
    columns = [(goal, metric) for goal in baseline for metric in metrics]
    titles = [f"{TITLES[metric]}, {re.split('[+_]', goal)[-1]}" for goal, metric in columns]
    lines = [["Method", *titles], ["---", *["--:"] * len(titles)]]
    for name, scores in rows.items():
        lines.append([name])
        for goal, metric in columns:
            beaten = metric == "mae" and scores is not baseline and not scores[goal]["beats_baseline"]
            lines[-1].append(f"{scores[goal][metric]:.3f}" + " †" * beaten)
    if paper:
        for line, cell in zip(
            lines, ["In the paper", "---", *(paper.get(name, "") for name in rows)], strict=True
        ):
            line.append(cell)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


class Goals:
    """The accuracy that the project promises, as bounds on a model's MAE over that of persistence."""

    def __init__(self) -> None:
        self.lines = [
            "| Family | Data | Horizon | MAE over that of persistence | At most | Met |",
            "|---" * 6 + "|",
        ]
        self.met = True

    def check(self, family: str, data: str, scores: Scores, horizon: str, bound: float) -> None:
        (own,) = (each for name, each in scores.items() if name.endswith(f"+{horizon}"))
        ratio = own["mae"] / own["baselines"]["baseline"]["mae"]
        self.met &= ratio <= bound
        verdict = "yes" if ratio <= bound else "**no**"
        self.lines.append(f"| `{family}` | {data} | {horizon} | {ratio:.3f} | {bound:.2f} | {verdict} |")
