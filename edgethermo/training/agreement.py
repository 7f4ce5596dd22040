"""Refuses a nameplate that the history contradicts, since life used would keep its error for good."""

import numpy as np

from edgethermo.data.history import History
from edgethermo.monitor.options import Nameplate
from edgethermo.thermal.network import LOAD, Network, Wiring
from edgethermo.thermal.solver import settled_rise
from edgethermo_runtime.errors import BadInput

# The load of the heaviest twentieth of the time lies between these multiples of any transformer's rating.
MOST_LOAD, LEAST_LOAD = 2.0, 0.02
# Real units often run well under their nameplate's rise, and seldom far over it.
COOLER_BY, HOTTER_BY = 60.0, 20.0


def require_agreement(
    plate: Nameplate, trusted: History, top_oil: str | None, fitted: Network | None
) -> None:
    """`fitted` is the top oil's network, if it has one."""
    if plate.natural_rated_load and not trusted.with_role("cooling"):
        raise BadInput("`natural_rated_load` in [nameplate] needs the fans' column. Name it with --cooling.")
    if (plate.natural_rated_load or 0) > plate.rated_load:
        raise BadInput(
            "In [nameplate], `natural_rated_load` cannot be above `rated_load`, which is with cooling."
        )
    wiring = Wiring(trusted.with_role("load"), plate.rated_load)
    loads = np.abs(wiring.drive({name: trusted.column(name) for name in wiring.load})[LOAD])
    if not (loads > 0).any():
        return
    share = float(np.quantile(loads[loads > 0], 0.95))
    heavy = share * plate.rated_load
    found = f"The load is often {heavy:.4g}, which is {share:.3g} times `rated_load` in [nameplate]"
    if not LEAST_LOAD <= share <= MOST_LOAD:
        raise BadInput(f"{found}. Give `rated_load` in the unit of the --load column.")
    if top_oil and fitted:
        measured, expected = (
            settled_rise(network, top_oil, heavy) for network in (fitted, plate.network(top_oil, trusted))
        )
        too_hot = measured > max(expected + HOTTER_BY, 2.5 * expected)
        if too_hot or expected > max(measured + COOLER_BY, 2 * measured):
            raise BadInput(
                f"{found}. By the nameplate the oil then rises {expected:.0f} K above ambient, but it was "
                f"measured to rise {measured:.0f} K. Check `rated_load` and `top_oil_rise`."
            )
