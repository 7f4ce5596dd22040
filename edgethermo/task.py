"""What a family is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from edgethermo.choices import Choices
from edgethermo.data.history import History
from edgethermo.thermal.estimator import Estimator, Plans
from edgethermo_export.program import Floats
from edgethermo_export.signals import Signal


@dataclass(frozen=True)
class Goal:
    """One output to learn: `column`, `ticks` ahead. Zero ticks is the virtual sensor's estimate."""

    name: str
    column: str
    ticks: int


@dataclass(frozen=True)
class Task:
    """Either forecasts or estimates, never both, so that an estimate cannot see what it estimates."""

    goals: tuple[Goal, ...]
    signals: Mapping[str, Signal]
    """The channels that the family may read: checked, with short gaps bridged and NaN in long ones."""
    history: History
    """The raw training rows and then the validation rows. The test part is not here."""
    trusted: History
    """The same rows, with NaN where a sensor check failed or the user excluded the period."""
    train_rows: int
    seed: int = 0
    config: Mapping[str, Any] = field(default_factory=dict)
    """The configuration's tables by name. A family reads its own."""
    plans: Plans = field(default_factory=dict)
    """For each planned channel, what it is to read so many ticks from now. NaN while there is no plan."""
    networks: Mapping[str, Estimator] = field(default_factory=dict)
    """Each predicted column's thermal network, where it has one."""
    sensorless: bool = False
    """Whether the predicted columns are measured only in training."""
    is_load_named: bool = False
    """Whether the user named the load. One that training found may not be the only one."""
    choices: Choices = field(default_factory=Choices)
    """Whatever follows from the history and changes the formulas goes through this, for `--like`."""

    @property
    def load(self) -> tuple[str, ...]:
        return self.history.with_role("load")

    @property
    def ambient(self) -> str | None:
        return next(iter(self.history.with_role("ambient")), None)

    def truth(self, goal: Goal) -> Floats:
        """What each row should have predicted, and NaN where that is unknown."""
        return self.trusted.ahead(goal.column, goal.ticks)


@dataclass(frozen=True)
class Fit:
    predictions: Mapping[Goal, Signal]
    """A scalar per goal, which is NaN whenever the model cannot answer, as while its window refills."""
    memory: int = 0
    """Ticks that its feedback needs to forget how it started. Windows are counted without this."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON for metrics.json and the report."""
    held_out: Mapping[Goal, Floats] = field(default_factory=dict)
    """For a model that was refitted on the validation rows: per row, what a fit that had not seen it said."""
    baselines: Mapping[Goal, Mapping[str, Floats]] = field(default_factory=dict)
    """Per row, simpler answers of the family's own for the report, by name."""
    filling: Signal | None = None
    """For an imported model: whether its window is filling or its state settling."""
    anchored: bool = True
    """Whether its answers give way to the thermal network or the trend outside the range of training."""
    unplanned: "Fit | None" = None
    """For a fit that reads plans: one that does not, to answer while there is none. Training sets it."""
    fitted: Mapping[Goal, Floats] = field(default_factory=dict)
    """`held_out`, with its own answers in the other rows. With these, training compiles it once less."""
