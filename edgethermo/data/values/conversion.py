"""A series as a channel: what it measures, and its readings in another unit. No name decides either."""

import numpy as np

from edgethermo.data.series import Series
from edgethermo.data.table import Doubles
from edgethermo.data.units import convert, convertible, is_temperature, quantity_of
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import TEMPERATURE, TEMPERATURE_DIFFERENCE, Channel


def channel_of(one: Series) -> Channel:
    quantity = one.quantity or quantity_of(one.unit, one.values)
    return Channel(one.name, one.unit, quantity=quantity, standing=one.standing)


def in_unit_of(channel: Channel, one: Series, origin: str) -> Doubles:
    """The readings of `one`, converted. What the user states wins over what the channel records."""
    source, wanted = one.unit, channel.unit
    if not source or not wanted or source == wanted:
        return one.values
    if not convertible(source, wanted):
        raise BadInput(
            f"{origin}: {one.name!r} is in {source}, but is needed in {wanted}. "
            "Export it in that unit, or correct the header with --unit."
        )
    if one.quantity or not is_temperature(source) or np.isnan(one.values).all():
        return convert(one.values, source, wanted, one.quantity)
    # Readings in °C or °F do not show what they are, and those in kelvins do.
    shown = quantity_of(source, one.values) if source == "K" else None
    quantity = channel.quantity or shown or (None if "K" in (source, wanted) else TEMPERATURE)
    usual = np.nanmedian(one.values, keepdims=True)
    plausible = [
        candidate
        for candidate in (TEMPERATURE, TEMPERATURE_DIFFERENCE)
        if channel.rules.low <= convert(usual, source, wanted, candidate)[0] <= channel.rules.high
    ]
    if quantity is None or shown not in (None, quantity) or (plausible and quantity not in plausible):
        doubt = f"do not fit a {quantity}" if quantity else "may be temperatures or differences"
        raise BadInput(
            f"{origin}: {one.name!r} is needed in {wanted}, and readings such as {usual[0]:g} {source} "
            f"{doubt}. Settle it with --quantity '{one.name}=temperature' or '{one.name}=difference'."
        )
    return convert(one.values, source, wanted, quantity)
