"""A model from another library, as the importer sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from edgethermo_export.program import Floats
from edgethermo_export.signals import Signal

MAX_BYTES = 256 << 20


@dataclass(frozen=True)
class Source:
    library: str
    formula: Callable[[Signal], Signal]
    """From one tick's vector of features to the vector of outputs."""
    predict: Callable[[Floats], NDArray[Any]] | None
    """The library's own answers for `[rows, window, features]`. None when it is not installed."""
    samples: Floats
    """`[ticks, features]`, made up to exercise the model."""
    window: int = 1
    takes_missing: bool = False
    """Whether the library defines an answer when a feature is NaN."""
    feature_names: Sequence[str] = ()
