"""Which signals a model or a user means, under the model's names and in its units."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgethermo.data.names import fold, match_column, namesakes, split_unit
from edgethermo.data.readings import Readings
from edgethermo.data.series import Series
from edgethermo.data.table import ReadLog
from edgethermo.data.values.conversion import in_unit_of
from edgethermo_runtime.errors import BadInput, unknown
from edgethermo_runtime.interface import Channel


def choose(readings: Readings, channels: Sequence[Channel], columns: Sequence[str]) -> list[Series]:
    names = [one.name for one in readings.series]
    chosen: dict[str, Series] = {}
    for channel in channels:
        # Where the header's ending names a phase, another ending is another channel.
        is_phase = not channel.unit and channel.quantity and split_unit(channel.name)[1]
        own = [name for name in names if not is_phase or fold(name) == fold(channel.name)]
        if channel.optional and not namesakes(channel.name, own):
            continue
        if is_phase and not own:
            raise BadInput(f"{readings.overall.origin}: {unknown('column', channel.name, names)}")
        found = named(readings, channel.name)
        if found.name in chosen:
            raise BadInput(
                f"{readings.overall.origin}: {found.name!r} could be the model's {chosen[found.name].name!r} "
                f"or its {channel.name!r}. Name the columns as the model does."
            )
        chosen[found.name] = _as_channel(found, channel, readings.overall)
    for name in columns:
        found = named(readings, name)
        chosen.setdefault(found.name, found)
    if not channels and not columns:
        chosen = {one.name: one for one in readings.series if not np.isnan(one.values).all()}
    if not any(len(one.times) for one in chosen.values()):
        raise BadInput(f"{readings.overall.origin} has no readings: every cell is empty, missing or bad.")
    return list(chosen.values())


def named(readings: Readings, name: str) -> Series:
    by_name = {one.name: one for one in readings.series}
    if not namesakes(name, by_name) and (found := namesakes(name, readings.ignored)):
        raise BadInput(
            f"{readings.overall.origin}: the column {found[0]!r} holds no readings that can be used."
        )
    try:
        return by_name[match_column(name, by_name)]
    except BadInput as error:
        raise BadInput(f"{readings.overall.origin}: {error}") from None


def _as_channel(found: Series, channel: Channel, log: ReadLog) -> Series:
    """Under the name of a model's channel, and in its unit."""
    if found.name == channel.name and found.unit == split_unit(found.name)[1]:
        # The same header means the same unit, even if the model's release did not know it, or its case.
        is_misread = (found.unit or "").casefold() == (channel.unit or "").casefold() or not channel.unit
        found = replace(found, unit=channel.unit) if is_misread else found
    values = in_unit_of(channel, found, log.origin)
    if channel.unit and found.unit and found.unit != channel.unit:
        log.warn(f"{found.name!r} is converted from {found.unit} to the model's {channel.unit}.")
    elif channel.unit and not found.unit:
        log.warn(f"{found.name!r} states no unit, and counts as the model's {channel.unit}. See --unit.")
    elif found.unit not in (None, "°C") and not channel.unit:
        raise BadInput(
            f"{log.origin}: {found.name!r} is in {found.unit}, but the model's history stated no unit. "
            f"If that was {found.unit} too, add --unit '{found.name}='. If not, train again with --unit."
        )
    if found.prior:
        prior = replace(found, values=np.array(found.prior[1:]))
        found = replace(found, prior=(found.prior[0], float(in_unit_of(channel, prior, log.origin)[0])))
    found = replace(found, quantity=channel.quantity, average=channel.average)
    return replace(found, name=channel.name, unit=channel.unit, values=values)
