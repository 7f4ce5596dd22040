"""A model from another library, as the importer sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgethermo_export.program import Floats
from edgethermo_export.signals import Feedback, Signal, any_of, isnan, maximum, minimum, where, window

MAX_BYTES = 256 << 20

Doubles = NDArray[np.float64]


@dataclass(frozen=True)
class InputLayout:
    """What the user says about a model's input, where the model leaves it open."""

    names: Sequence[str]
    window: int | None = None
    channels_first: bool | None = None
    categories: Sequence[str] = ()
    """The inputs that were pandas categories in training."""
    sparse: bool | None = None
    """Whether XGBoost was fitted on a sparse matrix, where a zero is missing."""


@dataclass(frozen=True)
class ForeignModel:
    library: str
    formula: Callable[[Signal], Signal]
    """From one tick's vector of features to the vector of outputs."""
    predict: Callable[[Doubles], NDArray[Any]] | None
    """The library's own answers for `[ticks, features]`, and NaN where it has none. None if not installed."""
    samples: Floats
    """`[ticks, features]`, made up to exercise the model."""
    window: int = 1
    takes_missing: bool = False
    """Whether the library can answer when a feature is NaN."""
    feature_names: Sequence[str] = ()
    memory: int = 0
    """The missing ticks after which a stateful net's state is cleared."""
    settling: int = 0
    """The ticks for which its answers then show that."""
    ties: int = 0
    """For trees, 1 if a value on a threshold goes with the larger ones, and otherwise -1."""
    splits_on_rounded: bool = False
    """Whether it branches on a value that it computes, whose last bits depend on the precision."""
    holds_rows: bool = False
    """Whether rows that it was fitted on are part of it."""

    def answers(self, features: Signal) -> tuple[Signal, Signal | None]:
        """The model's answers, NaN unless all of them hold, and whether it is warming up."""
        missing, answers = any_of(isnan(features)), self.formula(features)
        empty, filling = any_of(isnan(answers - answers)), None
        if not self.takes_missing:
            empty |= missing
        if self.window > 1:
            before = Feedback(0.0)
            filled = before.feed(where(missing, 0, minimum(before + 1, self.window)))
            empty |= filled < self.window
            filling = ~missing & (filled < self.window)
        if self.settling:
            # A state that has stood still is out of date, and is given twice as long to catch up.
            is_cleared = ~any_of(window(missing, self.memory) < 0.5)
            owed = Feedback(float(self.settling))
            after_gap = where(is_cleared, self.settling, minimum(owed + 2, self.settling))
            owed.feed(where(missing, after_gap, where(empty, self.settling, maximum(owed - 1, 0))))
            is_settling = ~empty & (owed > 0)
            filling = is_settling if filling is None else filling | is_settling
        return where(empty, np.nan, answers), filling


def as_written(readings: Floats) -> Doubles:
    """What a library gets from a file. A device holds 20.1 as 20.100000381, and pandas as 20.1."""
    distinct, places = np.unique(readings, return_inverse=True)
    return distinct.astype(str).astype(np.float64)[places].reshape(readings.shape)
