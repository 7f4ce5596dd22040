"""Refuses a nameplate that the history contradicts, since life used would keep its error for good."""

import numpy as np

from edgethermo.data.history import History
from edgethermo.models.learners.heat_balance import Wiring
from edgethermo.monitor.options import Nameplate
from edgethermo.physics import oil_rise
from edgethermo_runtime.errors import BadInput

# The load of the heaviest twentieth of the time lies between these multiples of any transformer's rating.
MOST_LOAD, LEAST_LOAD = 2.0, 0.02
# Real units often run well under their nameplate's rise, and seldom far over it.
COOLER_BY, HOTTER_BY = 60.0, 20.0


def require_agreement(plate: Nameplate, trusted: History, top_oil: str | None) -> None:
    if plate.natural_rated_load and not trusted.with_role("cooling"):
        raise BadInput("`natural_rated_load` in [nameplate] needs the fans' column. Name it with --cooling.")
    if (plate.natural_rated_load or 0) > plate.rated_load:
        raise BadInput(
            "In [nameplate], `natural_rated_load` cannot be above `rated_load`, which is with cooling."
        )
    wiring = Wiring.of(trusted, top_oil or "")
    drive = wiring.drive({name: trusted.column(name).astype(float) for name in wiring.channels})
    if not (carried := drive.load > 0).any():
        return
    heavy = float(np.quantile(drive.load[carried], 0.95))
    share = heavy / plate.rated_load
    found = f"The load is often {heavy:.4g}, which is {share:.3g} times `rated_load` in [nameplate]"
    if not LEAST_LOAD <= share <= MOST_LOAD:
        raise BadInput(f"{found}. Give `rated_load` in the unit of the --load column.")
    if top_oil is None:
        return
    rises = (trusted.column(top_oil) - drive.ambient)[drive.load >= np.quantile(drive.load[carried], 0.8)]
    if not np.isfinite(rises).any():
        return
    measured = float(np.nanquantile(rises, 0.75))
    expected = float(oil_rise(np.array(share), plate.top_oil_rise, plate.loss_ratio, plate.constants.x))
    if expected > max(measured + COOLER_BY, 2 * measured) or measured > max(
        expected + HOTTER_BY, 2.5 * expected
    ):
        raise BadInput(
            f"{found}. By the nameplate the oil then rises {expected:.0f} K above ambient, but it was "
            f"measured to rise {measured:.0f} K. Check `rated_load` and `top_oil_rise`."
        )
