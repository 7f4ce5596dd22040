"""Units as people spell them, and the factors between those that measure the same thing."""

import re
import unicodedata
from typing import NamedTuple

from edgethermo_runtime.interface import TEMPERATURE, TEMPERATURE_DIFFERENCE


class Unit(NamedTuple):
    symbol: str
    quantity: str
    scale: float
    """One of this unit in the quantity's first unit."""
    zero: float = 0.0
    """The reading at which the first unit reads zero."""


# Quantity -> spellings, the first being the symbol -> scale.
_SCALES: dict[str, dict[str, float]] = {
    TEMPERATURE: {
        "°C C degC degreesC degreeC Celsius degreesCelsius oC *C ?C Â°C �C GradC ℃": 1,
        "°F F degF degreesF degreeF Fahrenheit degreesFahrenheit oF *F ?F Â°F �F": 5 / 9,
        "K °K degK kelvin": 1,
    },
    "current": {"A amp amps ampere amperes": 1, "mA": 1e-3, "kA": 1e3},
    "voltage": {"V volt volts": 1, "mV": 1e-3, "kV": 1e3},
    "power": {"W watt watts": 1, "mW": 1e-3, "kW": 1e3, "MW": 1e6, "hp": 745.69987, "RT": 3516.8528},
    "apparent power": {"VA": 1, "kVA": 1e3, "MVA": 1e6},
    "reactive power": {"var": 1, "kvar": 1e3, "Mvar": 1e6},
    "energy": {"Wh": 1, "mWh": 1e-3, "kWh": 1e3, "MWh": 1e6},
    "charge": {"Ah A·h": 1, "mAh mA·h": 1e-3},
    "torque": {"Nm N·m": 1, "kNm": 1e3},
    "pressure": {
        "Pa": 1, "hPa": 100, "mbar": 100, "kPa": 1e3, "MPa": 1e6, "bar": 1e5,
        "psi": 6894.757293, "inHg": 3386.389, "mmHg": 133.322387,
    },
    "flow": {
        "L/s L/sec": 1, "L/min lpm": 1 / 60, "L/h": 1 / 3600,
        "m³/h": 1 / 3.6, "m³/s": 1e3, "gpm": 0.0630901964, "cfm": 0.471947443,
    },
    "mass flow": {"kg/s": 1, "kg/h": 1 / 3600, "t/h": 1 / 3.6},
    "speed": {"m/s": 1, "km/h kph": 1 / 3.6, "mph": 0.44704, "knots kn": 0.514444444},
    "length": {"m metres meters": 1, "mm": 1e-3, "cm": 1e-2, "ft feet": 0.3048, "in inch inches": 0.0254},
    "frequency": {"Hz": 1, "kHz": 1e3, "MHz": 1e6},
    "rotation": {"rpm 1/min r/min": 1},
    "irradiance": {"W/m² W/m^2": 1, "kW/m²": 1e3},
    "share": {"% percent pct %RH RH%": 1, "pu p.u.": 100, "ppm": 1e-4},
    "angle": {"° deg": 1},
    "time": {
        "s sec secs second seconds": 1, "ms msec": 1e-3, "µs us": 1e-6, "ns": 1e-9,
        "min mins minute minutes": 60, "h hr hrs hour hours": 3600, "d day days": 86400,
    },
}  # fmt: skip
_ZEROS = {"°F": 32.0, "K": 273.15}


def _plain(spelling: str) -> str:
    rings = spelling.replace("º", "°").replace("˚", "°")
    return re.sub(r"[\s_.]", "", unicodedata.normalize("NFKC", rings))


_UNITS = {
    _plain(spelling): Unit(symbol, quantity, scale, _ZEROS.get(symbol, 0.0))
    for quantity, scales in _SCALES.items()
    for spellings, scale in scales.items()
    for symbol in spellings.split()[:1]
    for spelling in spellings.split()
}
_FOLDED = {spelling.casefold(): unit for spelling, unit in _UNITS.items()}
_MILLI_OR_MEGA = re.compile(r"[mM](?i:[AVW]h?|VAr?|Pa|Hz)")


def find_unit(spelling: str | None) -> Unit | None:
    """Case tells milli from mega, and is forgiven everywhere else."""
    plain = _plain(spelling or "")
    if plain in _UNITS or not _MILLI_OR_MEGA.fullmatch(plain):
        return _UNITS.get(plain) or _FOLDED.get(plain.casefold())
    known = [unit for spelt, unit in _UNITS.items() if spelt.casefold() == plain.casefold()]
    # All in one case, it shows no care for case, and serves only where just one of the two is usual.
    if len(known) == 1 and (plain.islower() or plain.isupper()):
        return known[0]
    return next((unit for unit in known if unit.symbol[0] == plain[0] and not plain.islower()), None)


def other_units(spelling: str) -> list[str]:
    """The symbols of the units that measure the same."""
    unit = find_unit(spelling)
    return [own.split()[0] for own in _SCALES[unit.quantity] if own.split()[0] != unit.symbol] if unit else []


def conversion(source: str, wanted: str, quantity: str | None) -> tuple[float, float] | None:
    """The scale and then the offset from one unit to another, or None. A difference has no zero to move."""
    given, other = find_unit(source), find_unit(wanted)
    if given is None or other is None:
        return (1, 0) if source.casefold() == wanted.casefold() else None
    if given.quantity != other.quantity:
        return None
    scale = given.scale / other.scale
    return scale, 0 if quantity == TEMPERATURE_DIFFERENCE else other.zero - given.zero * scale
