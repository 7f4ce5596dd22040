"""The readings of several files as one set of series, in one zone and between the times asked for."""

from dataclasses import dataclass, field, replace

import numpy as np

from edgethermo.data.files.pairs import side_by_side
from edgethermo.data.files.sources import expand, read_tables
from edgethermo.data.names import stem
from edgethermo.data.options import Data, ReadOptions
from edgethermo.data.parts import Axis, Part, Wanted, read_parts
from edgethermo.data.runs import Run, group_parts, lay_end_to_end
from edgethermo.data.saved import missing_entries, with_saved_columns
from edgethermo.data.series import Series, all_times
from edgethermo.data.stacking import name_signals_by_file, stack_parts
from edgethermo.data.table import ReadLog
from edgethermo.data.time.stamps import DAY, SECOND, AmbiguousDates
from edgethermo.data.time.zones import place_with, zone_named
from edgethermo.data.values.sentinels import remove_sentinels
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Rules, Timing
from edgethermo_runtime.stepping.clock import Clock

_AXES = {"dates": "dates", "elapsed": "elapsed time", "rows": "no time column"}


@dataclass
class Readings:
    series: list[Series]
    axis: Axis
    zone: str | None
    """With a zone, dates count in UTC. Without one they are on the wall clock."""
    logs: list[ReadLog]
    overall: ReadLog
    """What concerns the sources together."""
    ignored: list[str]
    sentinels: dict[str, dict[float, int]] = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)
    """Empty unless the readings are made of runs, whose times are then shifted to lie end to end."""
    run_column: str = "run"
    elapsed_s: float | None = None
    """The unit in which the sources count time from a start. None for dates."""

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(line for log in [*self.logs, self.overall] for line in log.warnings))

    def stamp(self, time: int) -> str:
        return Clock(Timing(1.0 if time % SECOND == 0 else 1e-6, 0.0, self.zone)).stamp(time / SECOND)


def read_readings(sources: Data, options: ReadOptions, wanted: Wanted) -> Readings:
    if options.zone:
        wanted = replace(wanted, zone=zone_named(options.zone))
    parts = _parts(sources, options, wanted)
    if not wanted.timed and len({frozenset(stem(one.name) for one in part.series) for part in parts}) > 1:
        parts = _parts(sources, options, replace(wanted, timed=True))
    first = parts[0]
    for part in parts:
        if part.axis != first.axis:
            raise BadInput(
                f"{first.log.origin} has {_AXES[first.axis]} and {part.log.origin} has "
                f"{_AXES[part.axis]}, so they cannot be read together. Check --time-column."
            )
        if not (wanted.zone or wanted.wall_clock) and bool(part.zone) != bool(first.zone):
            raise BadInput(
                f"Only one of {first.log.origin} and {part.log.origin} states a time zone. "
                "Name the other's with --zone."
            )
    for part in parts:
        if wanted.wall_clock and not wanted.zone and part.zone == "UTC":
            part.log.warn("the times are UTC, and the model's are a local wall clock. See --zone.")
    logs = list({id(part.log): part.log for part in parts}.values())
    overall = ReadLog(logs[0].origin + (f" and {len(logs) - 1} more" if len(logs) > 1 else ""))
    zone = None if wanted.wall_clock or first.axis != "dates" else wanted.zone or _zone(parts, overall)
    readings = Readings([], first.axis, zone, logs, overall, [name for p in parts for name in p.ignored])
    if first.axis != "dates":
        readings.elapsed_s = first.elapsed_s if all(p.elapsed_s == first.elapsed_s for p in parts) else 1.0
    groups = group_parts(parts, options)
    if groups[0].name:
        _trim(readings, options, [[one for part in group.parts for one in part.series] for group in groups])
        groups = [g for g in groups if any(len(one.times) for part in g.parts for one in part.series)]
        parts = [replace(p, series=[s for s in p.series if len(s.times)]) for g in groups for p in g.parts]
        readings.runs = lay_end_to_end(groups)
        readings.run_column = next((part.run_column for part in parts if part.run_column), "run")
    else:
        name_signals_by_file(parts)
    series = readings.series = stack_parts(parts, options, wanted)
    # A channel's code in training, such as 85, is an ordinary reading in another unit.
    units = {stem(channel.name): channel.unit for channel in wanted.channels}
    alike = [one.name for one in series if one.unit in (None, units.get(stem(one.name)) or one.unit)]
    # Where a model has learnt a channel's rules, they alone say what is a code, as they do on a device.
    learnt = {stem(channel.name) for channel in wanted.channels if channel.rules != Rules()}
    kept = [f"{name}=keep" for name in alike if stem(name) in learnt]
    readings.sentinels = remove_sentinels(series, (*missing_entries(options, alike), *kept), overall)
    if readings.sentinels:
        codes = sorted({code for counts in readings.sentinels.values() for code in counts})
        total = sum(sum(counts.values()) for counts in readings.sentinels.values())
        shown = ", ".join(f"{code:g}" for code in codes[:5])
        overall.warn(f"{shown} stands for no reading in {total:,} cells. See --missing.")
    if not readings.runs:
        _trim(readings, options, [series])
    return readings


def _zone(parts: list[Part], overall: ReadLog) -> str | None:
    """The zone that the files state. Offsets that change are a place's, and one of them would not do."""
    if named := next((part.zone for part in parts if "/" in (part.zone or "")), None):
        return named
    offsets = {time: offset for part in parts for time, offset in part.offsets.items()}
    if len(set(offsets.values())) < 2:
        return parts[0].zone
    if place := place_with(offsets):
        overall.warn(f"the offsets change as they do in {place}, which is taken as the zone. See --zone.")
        return place
    overall.warn(f"the offsets change as no place's do, so the zone is {parts[0].zone}. See --zone.")
    return parts[0].zone


def _parts(sources: Data, options: ReadOptions, wanted: Wanted) -> list[Part]:
    """A part per table. A file whose dates are ambiguous takes the order that the other files agree on."""

    def read(at: int, options: ReadOptions) -> list[Part]:
        wholes = read_tables(expanded[at], options, (at + 1) * (len(expanded) > 1))
        tables = [
            table
            for whole in wholes
            for table in ([whole] if with_saved_columns(whole, options).time_column else side_by_side(whole))
        ]
        return [part for table in tables for part in read_parts(table, options, wanted)]

    expanded = expand(sources)
    found: list[list[Part] | AmbiguousDates] = []
    for at in range(len(expanded)):
        try:
            found.append(read(at, options))
        except AmbiguousDates as doubt:
            found.append(doubt)
    settled = [part for parts in found if isinstance(parts, list) for part in parts]
    orders = {part.log.facts.get("date order") for part in settled} - {None}
    ordered = []
    for at, parts in enumerate(found):
        if isinstance(parts, AmbiguousDates):
            if len(orders) != 1:
                raise parts
            parts = read(at, options.model_copy(update={"date_order": next(iter(orders))}))
        ordered += parts
    return ordered


def _bound(readings: Readings, options: ReadOptions, key: str) -> int | None:
    stamp: str | None = getattr(options, key)
    if stamp is None:
        return None
    if readings.axis != "dates":
        raise BadInput(f"--{key} needs dates, and {readings.overall.origin} has {_AXES[readings.axis]}.")
    # A bare date as the end takes in the whole of that day.
    stamp += "T23:59:59.999" if key == "end" and len(stamp) == 10 else ""
    return round(Clock(Timing(1.0, 0.0, readings.zone)).seconds(stamp) * SECOND)


def _trim(readings: Readings, options: ReadOptions, runs: list[list[Series]]) -> None:
    """Keeps what lies between --start and --end, less stray stamps. Each run is still at its own times."""
    start, end = (_bound(readings, options, key) for key in ("start", "end"))
    for series in runs if readings.axis == "dates" else ():
        if options.start or options.end:
            _keep_between(series, start, end)
        _drop_strays(series, readings.overall)
    if not any(len(one.times) for series in runs for one in series):
        raise BadInput(f"{readings.overall.origin} has no readings between --start and --end.")


def _keep_between(series: list[Series], start: int | None, end: int | None) -> None:
    for one in series:
        first = 0 if start is None else np.searchsorted(one.times, start)
        last = len(one.times) if end is None else np.searchsorted(one.times, end, "right")
        one.keep(slice(first, last))


def _drop_strays(series: list[Series], log: ReadLog) -> None:
    """A few stamps years away from all the others come from a clock that was not set."""
    times = all_times(series)
    few = min(max(3, len(times) // 100), (len(times) - 1) // 4)
    if few < 1:
        return
    gaps = np.flatnonzero(np.diff(times) > max(366 * DAY, times[-1 - few] - times[few]))
    first = max((gap + 1 for gap in gaps if gap < few), default=0)
    last = min((gap for gap in gaps if gap >= len(times) - 1 - few), default=len(times) - 1)
    if strays := len(times) - (last + 1 - first):
        example = np.datetime_as_string(np.datetime64(int(times[0 if first else -1]), "us"), "s")
        count = "a stray stamp" if strays == 1 else f"{strays:,} stray stamps"
        log.warn(f"left out {count} far from all the others: {example}.")
        _keep_between(series, times[first], times[last])
