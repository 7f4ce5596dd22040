"""A model folder as a retraining replays it."""

import math
from pathlib import Path
from typing import NamedTuple

from edgethermo.data import Data, ReadOptions, read_history
from edgethermo.monitor.screening import screen
from edgethermo.report.backtest import Backtest
from edgethermo.report.record import TrainingRecord, read_record
from edgethermo_export.program.model import Model


class SavedModel(NamedTuple):
    model: Model
    training: TrainingRecord

    @staticmethod
    def load(folder: Path) -> "SavedModel":
        model = Model.load(folder)
        return SavedModel(model, read_record(folder, model.program.interface)[0])

    @property
    def fitted_until(self) -> float:
        return self.training.span[1] if self.training.span else -math.inf

    def replay(self, table: Data, reading: ReadOptions) -> Backtest:
        interface = self.model.program.interface
        history = read_history(table, reading, like=interface)
        trusted, _ = screen(history, self.training.sensors(history, interface), self.training.excluded)
        return Backtest.run(self.model.program, history, trusted)
