"""Readings as a history: the channels that the caller needs, a row per tick."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from edgethermo.data.changes.means import standing_means
from edgethermo.data.changes.rule import learn, mark
from edgethermo.data.changes.silences import heard, quiet_s
from edgethermo.data.channels import choose, named
from edgethermo.data.history import History
from edgethermo.data.names import namesakes
from edgethermo.data.options import Data, ReadOptions
from edgethermo.data.parts import Wanted
from edgethermo.data.readings import Readings, read_readings
from edgethermo.data.series import Series, all_times
from edgethermo.data.table import Integers
from edgethermo.data.ticks import Ticks, find_ticks, time_rows
from edgethermo.data.time.grid import average, clock_input
from edgethermo.data.time.stamps import SECOND
from edgethermo.data.values.conversion import channel_of
from edgethermo.data.values.sentinels import known_codes, screened
from edgethermo.progress import note
from edgethermo_export.program import Floats
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import REJECTED, Channel, Interface, Rules

SAMPLES_OF = "samples of"
"""A data frame's `attrs` may hold channels under this key. Its rows are then their samples, a tick each."""
_DEFAULTS = ReadOptions()


def read_history(
    sources: Data,
    options: ReadOptions = _DEFAULTS,
    *,
    like: Interface | None = None,
    columns: Sequence[str] | None = None,
    optional: Sequence[str] = (),
    timed: bool = True,
) -> History:
    """Reads files or data frames onto one tick grid. What was left out or assumed goes to standard error.

    `like` reads for a model: its channels under its names and in its units, on its grid. `columns` are the
    only ones needed or, with `like`, those needed besides, and `optional` ones join them if they are there.
    Without `timed`, or for a model with no timing, the rows are independent operating points.
    """
    timing = like.timing if like else None
    timed = timed and (like is None or timing is not None)
    channels = like.channels if like else ()
    wanted = Wanted(timed, timing.zone if timing else None, timing is not None and not timing.zone, channels)
    readings = read_readings(sources, options, wanted)
    if timed:
        prepare(readings, options, like, is_sampled=bool(_samples_of(sources)))
    present = [name for name in optional if namesakes(name, [one.name for one in readings.series])]
    chosen = choose(readings, channels, [*(columns or ()), *present])
    if like:
        chosen = screened(chosen, channels, readings.overall)
        # The other optional channels are those that the program does not read.
        unread = {output.column for output in like.with_role("estimate")} - {one.name for one in chosen}
        if absent := [
            repr(channel.name) for channel in channels if channel.name in unread and channel.role != "start"
        ]:
            readings.overall.warn(
                f"no column {' or '.join(absent)}, so the estimate is compared with no reading."
            )
    rejected = like.rejected if like else math.nan
    if timed:
        until = _end_of(all_times(chosen), 1)
        ticks = find_ticks(readings, chosen, options, timing, until)
        others = chosen if like else readings.series
        history = sample(readings, learn(chosen, others, ticks, until), ticks, rejected, as_device=bool(like))
    else:
        history = sample_points(chosen, rejected)
    for warning in readings.warnings:
        note(warning)
    return history


def read_series(sources: Data, options: ReadOptions, like: Interface) -> list[Series]:
    """A model's channels under its names and in its units, at the times that the sources give them."""
    zone = like.timing.zone if like.timing else None
    readings = read_readings(sources, options, Wanted(True, zone, not zone, like.channels))
    if readings.axis == "rows":
        raise BadInput(f"{readings.overall.origin} has no time column. Name it with --time-column.")
    chosen = choose(readings, like.channels, ())
    for warning in readings.warnings:
        note(warning)
    return chosen


def read_for_training(
    sources: Data, options: ReadOptions, columns: Sequence[str], share: float
) -> tuple[History, Callable[..., History]]:
    """A first look at a history, and a way to sample it again once its channels' rules are known.

    The first look's rules hold the codes for no reading. Only the first `share` of the rows, end to end,
    decides them and the grid.
    """
    readings = read_readings(sources, options, Wanted())
    sampled = {channel.name: channel.standing for channel in _samples_of(sources)}
    prepare(readings, options, share=share, columns=columns, is_sampled=bool(sampled))
    chosen = choose(readings, (), columns)
    until = _end_of(all_times(chosen), share)
    ticks = find_ticks(readings, chosen, options, None, until)
    chosen = learn(chosen, readings.series, ticks, until)
    history = sample(readings, chosen, ticks)
    for warning in readings.warnings:
        note(warning)

    def resample(channels: Sequence[Channel], has_rules: bool = True) -> History:
        """Without `has_rules`, it is the first look again, with each channel averaged as it says."""
        kinds = {channel.name: channel.average for channel in channels}
        own = [replace(one, average=kinds.get(one.name, one.average)) for one in chosen]
        if has_rules:
            again = sample(readings, screened(own, channels), ticks, REJECTED)
        else:
            again = sample(readings, own, ticks) if "rms" in kinds.values() else history
        if not sampled and any(channel.standing for channel in channels):
            # A device hears only these channels, and may have no sensor for a predicted one.
            inputs = {channel.name for channel in channels if channel.role != "predicted"}
            period = round(ticks.timing.period_s * SECOND)
            quiet = quiet_s([one for one in chosen if one.name in inputs], until, period)
            channels = [_with_quiet(channel, quiet) for channel in channels]
        return replace(again, channels=tuple(channels), samples=again.inputs(channels)[:, 1:])

    names = [one.name for one in readings.series]
    channels = tuple(
        channel._replace(
            rules=Rules(codes=known_codes(one, names, options.missing, until)),
            standing=sampled.get(channel.name, channel.standing),
        )
        for channel, one in zip(history.channels, chosen, strict=True)
    )
    return replace(history, channels=channels), resample


def prepare(
    readings: Readings,
    options: ReadOptions,
    like: Interface | None = None,
    *,
    share: float = 1,
    columns: Sequence[str] = (),
    is_sampled: bool = False,
) -> None:
    """Gives every row a time, and finds the signals that are stored on change."""
    timing, names = like.timing if like else None, [one.name for one in readings.series]
    if readings.axis == "rows":
        time_rows(readings, options, timing)
    known = {
        name: channel.standing
        for channel in (like.channels if like else ())
        if channel.standing
        for name in namesakes(channel.name, names)
    }
    if not is_sampled:
        until = _end_of(all_times([named(readings, name) for name in columns] or readings.series), share)
        mark(readings, options, known, timing, until)


def sample(
    readings: Readings,
    series: list[Series],
    ticks: Ticks,
    rejected: float = math.nan,
    as_device: bool = False,
) -> History:
    """Averages the readings in `(t - period, t]` into tick `t`. A tick with only bad ones is `rejected`.

    `as_device` hears only these signals, and lets no later reading change an earlier tick.
    """
    if crowded := next(filter(_is_crowded, series), None):
        readings.overall.warn(
            f"most stamps have several readings of {crowded.name!r}, which are averaged. If they are of "
            "different signals, name the --tag-column, and if of different runs, the --run-column."
        )
    samples = np.empty((len(ticks), len(series)), np.float32, order="F")
    is_any_standing = any(one.standing for one in series)
    alive = heard((series if as_device else readings.series) if is_any_standing else [])
    for at, one in enumerate(series):
        if at == 0 or one.times is not series[at - 1].times:
            rows = ticks.rows(one.times)
        samples[:, at] = _samples(one, rows, len(ticks), rejected)
        if one.standing:
            means = standing_means(one, alive, ticks, hindsight=not as_device)
            samples[:, at] = np.where(np.isnan(means), samples[:, at], means)
    times = ticks.times
    return History(
        tuple(map(channel_of, series)),
        samples,
        ticks.timing,
        times,
        clock_input(times, ticks.timing.zone),
        runs=tuple((span.run.name, span.row) for span in ticks.spans if span.run.name),
        run_column=readings.run_column,
        elapsed_s=readings.elapsed_s,
    )


def _samples_of(sources: Data) -> Sequence[Channel]:
    return sources.attrs.get(SAMPLES_OF, ()) if isinstance(sources, pd.DataFrame) else ()


def _with_quiet(channel: Channel, quiet: float) -> Channel:
    rule = channel.standing
    return channel._replace(standing=rule._replace(quiet_s=max(quiet, rule.quiet_s))) if rule else channel


def _end_of(times: Integers, share: float) -> int:
    """Where this share of the time ends, but not before there are enough stamps to show a period."""
    return max(int(times[0]) + round(int(times[-1] - times[0]) * share), int(times[:20][-1]))


def _samples(one: Series, slots: Integers, length: int, rejected: float) -> Floats:
    """A tick with only rejected readings is one for the program to reject, so it alarms as on a device."""
    samples = average(one.average, one.values, slots, length)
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


def sample_points(series: list[Series], rejected: float = math.nan) -> History:
    """A row for each distinct time, with no grid."""
    times = all_times(series)
    samples = [_samples(one, np.searchsorted(times, one.times), len(times), rejected) for one in series]
    return History.of(list(map(channel_of, series)), np.column_stack(samples))
