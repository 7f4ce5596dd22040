"""Opens the metrics.json of format 1, which kept a heat balance for each column."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from edgethermo.thermal.iec60076 import Constants
from edgethermo.thermal.network import AMBIENT, Network, Start, Wiring
from edgethermo_runtime.interface import Interface


def networks_of_format_1(balances: Mapping[str, Mapping[str, Any]], interface: Interface) -> list[Network]:
    timing = interface.timing
    return [_network(column, stored, timing.period_s) for column, stored in balances.items() if timing]


def _network(column: str, stored: Mapping[str, Any], period_s: float) -> Network:
    """The same equation, but that its self-heating is now part of the exponent, and its fans add up."""
    wired = stored["wiring"]
    scales = {name: (1 / most, 0.0) for name, most in wired["cooling"].items()}
    scales |= {wired["ambient"]: (wired["gain"], wired["shift"])} if wired["ambient"] else {}
    wiring = Wiring(
        tuple(wired["load"]), stored["rated_load"], scales, tuple(wired["cooling"]), wired["ambient"]
    )
    hotter = dict(zip(wired["cooling"], stored["without_cooling"][::2], strict=True))
    fans = {name: max(-math.expm1(-own), 0) / len(hotter) for name, own in hotter.items()}
    constants = Constants(*(stored[key] for key in Constants._fields))
    steeper = 1 + stored["self_heating"] * constants.rated_rise
    network = constants._replace(exponent=steeper * constants.exponent).network(
        stored["form"], column, wiring, period_s, fans
    )
    return replace(
        network,
        starts={column: Start({AMBIENT: 1.0}, constants.offset + constants.rated_rise / 2)},
        highest_load=stored["highest_load"],
    )
