"""What readings in a unit measure, and the same readings in another."""

import numpy as np
from numpy.typing import NDArray

from edgethermo_runtime.interface import TEMPERATURE, TEMPERATURE_DIFFERENCE
from edgethermo_runtime.units import conversion, find_unit


def symbol(spelling: str | None) -> str | None:
    """The usual symbol, such as °C for `deg C`. A unit that is not known keeps its spelling."""
    unit = find_unit(spelling)
    return unit.symbol if unit else (spelling or "").strip(" -[]()") or None


def is_temperature(spelling: str | None) -> bool:
    unit = find_unit(spelling)
    return unit is not None and unit.quantity == TEMPERATURE


def temperature_conversion(unit: str | None, wanted: str | None) -> tuple[float, float]:
    """The gain and the shift. They change nothing unless both are units of temperature."""
    if not (unit and wanted and is_temperature(unit)):
        return 1.0, 0.0
    return conversion(unit, wanted, TEMPERATURE) or (1.0, 0.0)


def convertible(source: str, wanted: str) -> bool:
    return conversion(source, wanted, None) is not None


def quantity_of(spelling: str | None, values: NDArray[np.float64]) -> str | None:
    """What readings in this unit measure. Kelvins far below any outdoor temperature are a difference."""
    if (unit := find_unit(spelling)) is None or unit.symbol != "K":
        return unit and unit.quantity
    known = values[np.isfinite(values)]
    usual = np.median(known) if len(known) else np.nan
    return TEMPERATURE_DIFFERENCE if usual < 150 else TEMPERATURE if usual > 200 else None


def convert(
    values: NDArray[np.float64], source: str, wanted: str, quantity: str | None
) -> NDArray[np.float64]:
    """Between `convertible` units. A temperature difference has no zero to move."""
    scale, offset = conversion(source, wanted, quantity) or (1, 0)
    return values if (scale, offset) == (1, 0) else values * scale + offset
