"""Readings as a history: the channels that the caller needs, a row per tick."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from edgethermo.data import limits
from edgethermo.data.durations import format_duration, parse_duration
from edgethermo.data.history import History
from edgethermo.data.names import fold, match_column, namesakes, split_unit
from edgethermo.data.options import Data, ReadOptions
from edgethermo.data.parts import Wanted
from edgethermo.data.readings import Readings, all_times, read_readings
from edgethermo.data.runs import Run, cuts
from edgethermo.data.series import Series
from edgethermo.data.table import Integers, ReadLog
from edgethermo.data.time.grid import (
    average,
    clock_input,
    find_period,
    find_phase,
    just_misses_ticks,
    ticks_of,
)
from edgethermo.data.time.stamps import SECOND
from edgethermo.data.values.conversion import channel_of, in_unit_of
from edgethermo.data.values.sentinels import known_codes, screened
from edgethermo.progress import note
from edgethermo_export.program import Floats
from edgethermo_runtime.errors import BadInput, unknown
from edgethermo_runtime.interface import REJECTED, Channel, Interface, Rules, Timing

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
    channels = like.channels if like else ()
    wanted = Wanted(timed, timing.zone if timing else None, timing is not None and not timing.zone, channels)
    readings = read_readings(sources, options, wanted)
    chosen = _choose(readings, channels, columns or ())
    if like:
        chosen = screened(chosen, channels, readings.overall)
        # The other optional channels are those that the program does not read.
        unread = {output.column for output in like.with_role("estimate")} - {one.name for one in chosen}
        if absent := [repr(channel.name) for channel in channels if channel.name in unread]:
            readings.overall.warn(
                f"no column {' or '.join(absent)}, so the estimate is compared with no reading."
            )
    rejected = like.rejected if like else math.nan
    history = (
        sample(readings, chosen, options, timing, rejected=rejected)
        if timed
        else sample_points(chosen, rejected)
    )
    for warning in readings.warnings:
        note(warning)
    return history


def read_for_training(
    sources: Data, options: ReadOptions, columns: Sequence[str], share: float, *, paused_runs: bool = False
) -> tuple[History, Callable[[Sequence[Channel]], History]]:
    """A first look at a history, and a way to sample it again once its channels' rules are known.

    The first look's rules hold the codes for no reading. Only the first `share` of the rows, end to end,
    decides them and the grid. With `paused_runs`, dated files with clear pauses between them are runs.
    """
    if paused_runs and not options.file_runs:
        options = options.model_copy(update={"file_runs": "paused"})
    readings = read_readings(sources, options, Wanted())
    chosen = _choose(readings, (), columns)
    history = sample(readings, chosen, options, None, share)
    for warning in readings.warnings:
        note(warning)

    def resample(channels: Sequence[Channel]) -> History:
        again = sample(readings, screened(chosen, channels), options, None, share, REJECTED)
        return replace(again, channels=tuple(channels), samples=again.inputs(channels)[:, 1:])

    names, until = [one.name for one in readings.series], _end_of(all_times(chosen), share)
    channels = tuple(
        channel._replace(rules=Rules(codes=known_codes(one, names, options.missing, until)))
        for channel, one in zip(history.channels, chosen, strict=True)
    )
    return replace(history, channels=channels), resample


def sample(
    readings: Readings,
    series: list[Series],
    options: ReadOptions,
    timing: Timing | None,
    share: float = 1,
    rejected: float = math.nan,
) -> History:
    """Averages the readings in `(t - period, t]` into tick `t`, on a model's grid or on their own.

    Their own grid follows from the first `share` of the time. A tick with only bad readings is `rejected`.
    """
    origin = readings.overall.origin
    period = round(parse_duration(options.period) * SECOND) if options.period else None
    runs = readings.runs or [Run("", 0, 0)]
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
        step, start = period or step, 0 if readings.runs else start
        series = [replace(one, times=start + one.times * step) for one in series]
        runs = [Run(run.name, run.start * step, run.shift * step) for run in runs]
    elif timing and period and period != round(timing.period_s * SECOND):
        raise BadInput(f"The model's period is {format_duration(timing.period_s)}. Leave out --period.")
    times = all_times(series)
    if crowded := next(filter(_is_crowded, series), None):
        readings.overall.warn(
            f"most stamps have several readings of {crowded.name!r}, which are averaged. If they are of "
            "different signals, name the --tag-column, and if of different runs, the --run-column."
        )
    follow_jitter = (period is None or readings.axis == "elapsed") and not options.snap
    # Each run with any of these readings, and their times as its source has them.
    runs = [run for run, cut in zip(runs, cuts(runs, times), strict=True) if cut.stop > cut.start]
    stamps = [times[cut] - run.shift for run, cut in zip(runs, cuts(runs, times), strict=True)]
    if timing is None:
        until = _end_of(times, share)
        if not (period := period or find_period([_up_to(one, until) for one in series])):
            raise BadInput(f"{origin} has readings at one time only. A history needs many.")
        phase = find_phase(stamps[0][stamps[0] + runs[0].shift <= until], period, follow_jitter)
        timing = Timing(period / SECOND, phase / SECOND, readings.zone)
    elif (own := find_period(series) or 0) > 1.5 * timing.period_s * SECOND:
        readings.overall.warn(
            f"the readings are {format_duration(own / SECOND)} apart and the model's period is "
            f"{format_duration(timing.period_s)}, so many ticks have none."
        )
    grids = [_own_grid(own, timing, follow_jitter) for own in stamps] if readings.runs else [timing]
    if not options.snap and any(map(just_misses_ticks, stamps, grids)):
        readings.overall.warn(
            "some stamps come just after a tick, and so count for the next one, as they do on a device. "
            "If that is the jitter of a clock, --snap moves each to the nearest tick."
        )
    ends = [ticks_of(own[[0, -1]], grid, options.snap) for own, grid in zip(stamps, grids, strict=True)]
    *starts, length = accumulate((int(last - first) + 1 for first, last in ends), initial=0)
    _require_grid_fits(readings, times, length, len(series), timing)

    def slots_of(times: Integers) -> Integers:
        return np.concatenate(
            [
                ticks_of(times[cut] - run.shift, grid, options.snap) + (start - first)
                for run, cut, grid, (first, _), start in zip(
                    runs, cuts(runs, times), grids, ends, starts, strict=True
                )
            ]
        )

    samples = np.empty((length, len(series)), np.float32)
    for at, one in enumerate(series):
        if at == 0 or one.times is not series[at - 1].times:
            slots = slots_of(one.times)
        samples[:, at] = _samples(one, slots, length, rejected)
    ticks = np.concatenate(
        [
            grid.phase_s + np.arange(first, last + 1) * grid.period_s
            for grid, (first, last) in zip(grids, ends, strict=True)
        ]
    )
    return History(
        tuple(map(channel_of, series)),
        samples,
        timing,
        ticks,
        clock_input(ticks, timing.zone),
        runs=tuple((run.name, start) for run, start in zip(runs, starts, strict=True) if run.name),
        run_column=readings.run_column,
        elapsed_s=readings.elapsed_s,
    )


def _own_grid(stamps: Integers, timing: Timing, follow_jitter: bool) -> Timing:
    """A run whose stamps are regular keeps them, even between the ticks of the others."""
    period, phase = round(timing.period_s * SECOND), round(timing.phase_s * SECOND)
    return timing._replace(phase_s=find_phase(stamps, period, follow_jitter, phase) / SECOND)


def _end_of(times: Integers, share: float) -> int:
    """Where this share of the time ends, but not before there are enough stamps to show a period."""
    return max(int(times[0]) + round(int(times[-1] - times[0]) * share), int(times[:20][-1]))


def _up_to(one: Series, end: int) -> Series:
    count = np.searchsorted(one.times, end, "right")
    return replace(one, times=one.times[:count], values=one.values[:count])


def _samples(one: Series, slots: Integers, length: int, rejected: float) -> Floats:
    """A tick with only rejected readings is one for the program to reject, so it alarms as on a device."""
    samples = average(one.values, slots, length)
    if one.raw is not None:
        filled = slots[~np.isnan(one.raw)]
        empty = np.isnan(samples)
        samples[filled[empty[filled]]] = rejected
        if one.reported is not None:
            shown = one.reported & empty[slots]
            samples[slots[shown]] = one.raw[shown]
    return samples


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


def sample_points(series: list[Series], rejected: float = math.nan) -> History:
    """A row for each distinct time, with no grid."""
    times = all_times(series)
    samples = [_samples(one, np.searchsorted(times, one.times), len(times), rejected) for one in series]
    return History.of(list(map(channel_of, series)), np.column_stack(samples))


def _choose(readings: Readings, channels: Sequence[Channel], columns: Sequence[str]) -> list[Series]:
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
    if not channels and not columns:
        chosen = {one.name: one for one in readings.series if not np.isnan(one.values).all()}
    if not any(len(one.times) for one in chosen.values()):
        raise BadInput(f"{readings.overall.origin} has no readings: every cell is empty, missing or bad.")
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


def _as_channel(found: Series, channel: Channel, log: ReadLog) -> Series:
    """Under the name of a model's channel, and in its unit."""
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
    return replace(found, name=channel.name, unit=channel.unit, values=values, quantity=channel.quantity)
