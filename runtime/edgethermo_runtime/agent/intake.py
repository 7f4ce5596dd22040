"""What the model and the site say, together, of each source's readings."""

import re
from typing import NamedTuple

from edgethermo_runtime.agent.site import AssetSite
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Channel, Interface, Rules, Standing
from edgethermo_runtime.units import conversion


class Intake(NamedTuple):
    """How one source's readings become a channel's."""

    rules: Rules = Rules()
    standing: Standing | None = None
    scale: float = 1.0
    offset: float = 0.0
    """From the source's unit to the model's."""
    is_used: bool = False
    """Whether the model has the channel. The others are only recorded."""
    average: str = "mean"


def require_fed(site: AssetSite, interface: Interface) -> None:
    """Raises BadInput for whatever in the site would keep a model with that interface from starting."""
    site.timing_of(interface)
    intakes(site, interface)


def intakes(site: AssetSite, interface: Interface) -> dict[str, Intake]:
    """Raises BadInput where a source's unit cannot become its channel's."""
    channels, found = {channel.name: channel for channel in interface.channels}, {}
    unfed = {_stem(name): name for name in channels if name not in site.sources}
    for name, source in site.sources.items():
        key, channel = f'{site.path}: {site.prefix}channels."{name}"', channels.get(name, Channel(name))
        if name not in channels and _stem(name) in unfed:
            raise BadInput(
                f"{key} is not the model's {unfed[_stem(name)]!r}. Give the table that name, and say in "
                "`unit` what the equipment sends."
            )
        standing, unit = channel.standing, source.scaling.unit
        if (stands_s := source.scaling.stands_s) is not None:
            standing = Standing(stands_s, scanned=standing.scanned if standing else 0) if stands_s else None
        # A temperature whose history stated no unit is in °C, as everywhere.
        factors = (
            conversion(unit, channel.unit or "°C", channel.quantity) if unit and name in channels else (1, 0)
        )
        if factors is None:
            raise BadInput(
                f"{key}.unit cannot be converted to the model's, {channel.unit or 'which has none'}. "
                "Correct it, or use `scale` in its place."
            )
        found[name] = Intake(
            channel.rules, standing, factors[0], factors[1], name in channels, channel.average
        )
    return found


def _stem(name: str) -> str:
    return "".join(re.sub(r"[(\[][^()\[\]]*[)\]]$", "", name).casefold().split())
