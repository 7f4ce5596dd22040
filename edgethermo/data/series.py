"""One signal's readings, each at its own time."""

from dataclasses import dataclass

from edgethermo.data.table import Doubles, Integers, Mask


@dataclass
class Series:
    name: str
    unit: str | None
    times: Integers
    """In order. The series of a wide table share one array."""
    values: Doubles
    """NaN where there is no reading."""
    raw: Doubles | None = None
    """The values before any were rejected, if some were."""
    quantity: str | None = None
    """As the user or a model states it."""
    reported: Mask | None = None
    """The raw readings that a program will reject by itself, and so may see."""
