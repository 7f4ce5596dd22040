"""Readings as a history: the channels that the caller needs, a row per tick."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgethermo.data import limits
from edgethermo.data.grid import average, clock_input, find_period, find_phase, ticks_of
from edgethermo.data.names import match_column, namesakes
from edgethermo.data.options import Data, ReadOptions
from edgethermo.data.readings import Readings, all_times, read_readings
from edgethermo.data.series import Series, Wanted
from edgethermo.data.stamps import SECOND
from edgethermo.data.table import Account, Doubles, Integers
from edgethermo.data.units import convert, convertible
from edgethermo.durations import format_duration, parse_duration
from edgethermo.history import History
from edgethermo.progress import note
from edgethermo_export.program import Floats
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Channel, Interface, Timing

_DEFAULTS = ReadOptions()


def read_history(
    sources: Data,
    options: ReadOptions = _DEFAULTS,
    *,
    like: Interface | None = None,
    columns: Sequence[str] | None = None,
    timed: bool = True,
) -> History:
    """Reads files or data frames onto one tick grid. What was left out or assumed goes to standard error.

    `like` reads for a model: its channels under its names and in its units, on its grid. `columns` are the
    only ones needed or, with `like`, those needed besides. Without `timed`, or for a model with no timing,
    the rows are independent operating points.
    """
    timing = like.timing if like else None
    timed = timed and (like is None or timing is not None)
    wanted = Wanted(timed, timing.zone if timing else None, wall_clock=timing is not None and not timing.zone)
    readings = read_readings(sources, options, wanted)
    chosen = _choose(readings, like.channels if like else (), columns or ())
    if not (like and any(output.name == "alarm_sensor" for output in like.outputs)):
        chosen = [replace(one, faults=None) for one in chosen]
    if not any(len(one.times) for one in chosen):
        raise BadInput(f"{readings.overall.origin} has no readings: every cell is empty, missing or bad.")
    history = sample(readings, chosen, options, timing) if timed else sample_points(chosen)
    for warning in readings.warnings:
        note(warning)
    return history


def sample(readings: Readings, series: list[Series], options: ReadOptions, timing: Timing | None) -> History:
    """Averages the readings in `(t - period, t]` into tick `t`, on a model's grid or on their own."""
    origin = readings.overall.origin
    period = round(parse_duration(options.period) * SECOND) if options.period else None
    if readings.axis == "rows":
        if not (period or timing):
            raise BadInput(
                f"{origin} has no time column. Give the time between its rows, as in --period 1h, "
                "or name the column with --time-column."
            )
        step, start = (round(timing.period_s * SECOND), round(timing.phase_s * SECOND)) if timing else (0, 0)
        if not period:
            readings.overall.warn(
                f"no time column, so the rows count as {format_duration(step / SECOND)} apart."
            )
        series = [_spaced(one, start, period or step) for one in series]
    elif timing and period and period != round(timing.period_s * SECOND):
        raise BadInput(f"The model's period is {format_duration(timing.period_s)}. Leave out --period.")
    times = all_times(series)
    if crowded := next(filter(_is_crowded, series), None):
        readings.overall.warn(
            f"most stamps have several readings of {crowded.name!r}, which are averaged. If they are of "
            "different signals, name the --tag-column."
        )
    if timing is None:
        follow_jitter = period is None or readings.axis == "elapsed"
        if not (period := period or find_period(series)):
            raise BadInput(f"{origin} has readings at one time only. A history needs many.")
        timing = Timing(period / SECOND, find_phase(times, period, follow_jitter) / SECOND, readings.zone)
    elif (own := find_period(series) or 0) > 1.5 * timing.period_s * SECOND:
        readings.overall.warn(
            f"the readings are {format_duration(own / SECOND)} apart and the model's period is "
            f"{format_duration(timing.period_s)}, so many ticks have none."
        )

    first, last = ticks_of(times[[0, -1]], timing).tolist()
    length = last - first + 1
    _require_grid_fits(readings, times, length, len(series), timing)
    samples = np.empty((length, len(series)), np.float32)
    for at, one in enumerate(series):
        if at == 0 or one.times is not series[at - 1].times:
            slots = ticks_of(one.times, timing) - first
        samples[:, at] = average(one.values, slots, length)
        if one.faults:
            _mark_faults(samples[:, at], ticks_of(one.faults.times, timing) - first, one.faults.values)
    ticks = timing.phase_s + np.arange(first, last + 1) * timing.period_s
    return History(_channels(series), samples, timing, ticks, clock_input(ticks, timing.zone))


def _spaced(one: Series, start: int, step: int) -> Series:
    return replace(
        one, times=start + one.times * step, faults=one.faults and _spaced(one.faults, start, step)
    )


def _mark_faults(samples: Floats, slots: Integers, codes: Doubles) -> None:
    """A tick with a fault code and no reading keeps the code, so that a program alarms as on a device."""
    inside = (slots >= 0) & (slots < len(samples))
    slots, codes = slots[inside], codes[inside]
    samples[slots] = np.where(np.isnan(samples[slots]), codes, samples[slots])


def _is_crowded(one: Series) -> bool:
    steps, changes = np.diff(one.times[:10_000]), np.diff(one.values[:10_000])
    return bool(np.count_nonzero(np.abs(changes[steps == 0]) > 0) > max(10, 0.4 * len(steps)))


def _require_grid_fits(readings: Readings, times: Integers, length: int, width: int, timing: Timing) -> None:
    is_hollow = length > max(1_000_000, 100 * len(times))
    if is_hollow or length > limits.TICKS or length * width > limits.CELLS:
        limit = (
            f"for only {len(times):,} stamps"
            if is_hollow
            else f"of {width} channels; the limits are {limits.TICKS:,} ticks and {limits.CELLS:,} samples"
        )
        start, end = np.datetime_as_string(times[[0, -1]].view("datetime64[us]"), "s")
        raise BadInput(
            f"{readings.overall.origin} runs from {start} to {end}, which at a period of "
            f"{format_duration(timing.period_s)} is {length:,} ticks {limit}. "
            "Narrow it with --start and --end, or give a longer --period."
        )


def sample_points(series: list[Series]) -> History:
    """A row for each distinct time, with no grid."""
    times = all_times(series)
    samples = np.column_stack(
        [average(one.values, np.searchsorted(times, one.times), len(times)) for one in series]
    )
    rows = np.arange(len(times), dtype=np.float64)
    return History(_channels(series), samples, None, rows, np.zeros(len(rows), np.float32))


def _channels(series: list[Series]) -> tuple[Channel, ...]:
    return tuple(Channel(one.name, one.unit) for one in series)


def _choose(readings: Readings, channels: Sequence[Channel], columns: Sequence[str]) -> list[Series]:
    if not channels and not columns:
        return [one for one in readings.series if not np.isnan(one.values).all()]
    names = [one.name for one in readings.series]
    chosen: dict[str, Series] = {}
    for channel in channels:
        if channel.optional and not namesakes(channel.name, names):
            continue
        found = _named(readings, channel.name)
        if found.name in chosen:
            raise BadInput(
                f"{readings.overall.origin}: {found.name!r} could be the model's {chosen[found.name].name!r} "
                f"or its {channel.name!r}. Name the columns as the model does."
            )
        chosen[found.name] = _as_channel(found, channel, readings.overall)
    for name in columns:
        found = _named(readings, name)
        chosen.setdefault(found.name, found)
    return list(chosen.values())


def _named(readings: Readings, name: str) -> Series:
    by_name = {one.name: one for one in readings.series}
    if not namesakes(name, by_name) and (found := namesakes(name, readings.ignored)):
        raise BadInput(
            f"{readings.overall.origin}: the column {found[0]!r} holds no readings that can be used."
        )
    try:
        return by_name[match_column(name, by_name)]
    except BadInput as error:
        raise BadInput(f"{readings.overall.origin}: {error}") from None


def _as_channel(found: Series, channel: Channel, account: Account) -> Series:
    """Under the name of a model's channel, and in its unit."""
    values = found.values
    if channel.unit and found.unit and found.unit != channel.unit:
        if not convertible(found.unit, channel.unit):
            raise BadInput(
                f"{account.origin}: {found.name!r} is in {found.unit}, but the model needs {channel.unit}. "
                "Export it in that unit, or correct the header with --unit."
            )
        values = convert(values, found.unit, channel.unit, channel.name)
        account.warn(f"{found.name!r} is converted from {found.unit} to the model's {channel.unit}.")
    elif channel.unit and not found.unit:
        account.warn(f"{found.name!r} states no unit, and counts as the model's {channel.unit}. See --unit.")
    elif found.unit not in (None, "°C") and not channel.unit:
        raise BadInput(
            f"{account.origin}: {found.name!r} is in {found.unit}, but the model's history stated no unit. "
            f"If that was {found.unit} too, add --unit '{found.name}='. If not, train again with --unit."
        )
    return replace(found, name=channel.name, unit=channel.unit, values=values)
