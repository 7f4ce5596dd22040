"""IEC 60076-7: its constants, its ageing, and its top oil and switchgear as networks of one node."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from edgethermo.thermal.network import AMBIENT, LOAD, Factor, Network, Term, Wiring
from edgethermo_export.signals import Signal, exp

Form: TypeAlias = Literal["top-oil", "switchgear"]


class Cooling(NamedTuple):
    """The constants of one kind of cooling, under the standard's symbols."""

    x: float
    y: float
    k11: float
    k21: float
    k22: float
    oil_minutes: float
    winding_minutes: float


COOLING = {
    "distribution-ONAN": Cooling(0.8, 1.6, 1.0, 1.0, 2.0, 180, 4),
    "ONAN": Cooling(0.8, 1.3, 0.5, 2.0, 2.0, 210, 10),
    "ONAF": Cooling(0.8, 1.3, 0.5, 2.0, 2.0, 150, 7),
    "OF": Cooling(1.0, 1.3, 1.0, 1.3, 1.0, 90, 7),
    "OD": Cooling(1.0, 2.0, 1.0, 1.0, 1.0, 90, 7),
}


class Constants(NamedTuple):
    """The temperature heads for `ambient + offset + rated_rise * law`, with one time constant.

    For a load K over the rated one, the law is `((1 + R K²) / (1 + R)) ** exponent` for top oil, with the
    `loss_ratio` R, and `K ** exponent` for switchgear.
    """

    rated_rise: float
    loss_ratio: float
    exponent: float
    time_constant_minutes: float
    sensor_lag_minutes: float = 0.0
    """Of a thermometer in a pocket."""
    offset: float = 0.0
    """What the sensors disagree by. Without an ambient channel, it is the ambient."""

    def network(
        self,
        form: Form,
        column: str,
        wiring: Wiring,
        period_s: float,
        fans: Mapping[str, float] | None = None,
    ) -> Network:
        """`fans` has the share of the cooling that each gives when it is fully on."""

        def rate(minutes: float) -> float:
            return math.expm1(min(period_s / 60 / minutes, 20))

        node, share = (
            f"{column} (inside)" if self.sensor_lag_minutes else column,
            rate(self.time_constant_minutes),
        )
        law = (1 / (1 + self.loss_ratio), self.exponent) if form == "top-oil" else (0.0, self.exponent / 2)
        fans = fans or {}
        terms: Sequence[Term] = [
            Term(node, None, (Factor("law", LOAD, law),), share * self.rated_rise),
            Term(node, None, (), share * (self.offset - (0 if wiring.ambient else wiring.room))),
            Term(node, AMBIENT, (), share * (1 - sum(fans.values()))),
            *(Term(node, AMBIENT, (Factor("size", name),), share * part) for name, part in fans.items()),
            *([Term(column, node, (), rate(self.sensor_lag_minutes))] if self.sensor_lag_minutes else []),
        ]
        return Network(wiring, {node: column, column: column}, tuple(terms), period_s)


def ageing_rate(hot_spot: Signal, upgraded_paper: bool) -> Signal:
    """Minutes of insulation life used per minute."""
    exponent = (hot_spot - 98) * (math.log(2) / 6)
    if upgraded_paper:
        # 15000/383 - 15000/(θ + 273) over one denominator, so that float32 loses nothing by subtracting.
        exponent = (15000 / 383) * (hot_spot - 110) / (hot_spot + 273)
    return exp(exponent)
