"""Independent runs: which rows and files are one, and how they lie end to end."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edgethermo.data.names import stem
from edgethermo.data.options import ReadOptions
from edgethermo.data.parts import Part
from edgethermo.data.table import Integers
from edgethermo.data.time.grid import find_period
from edgethermo_runtime.errors import BadInput

PAUSE_STEPS = 10
"""A silence of this many usual steps between two dated files is a pause."""


class Run(NamedTuple):
    """Where a run lies on the one axis that all runs share while they are read."""

    name: str
    start: int
    shift: int
    """What was added to its own times."""


@dataclass
class RunParts:
    """The parts of one run."""

    name: str
    parts: list[Part] = field(default_factory=list)


def group_parts(parts: list[Part], options: ReadOptions) -> list[RunParts]:
    """In order of first appearance. A history that is not made of runs is one group with no name."""
    by_file = options.file_runs if "file_runs" in options.model_fields_set else options.saved.file_runs
    by_value: dict[str | None, list[Part]] = {}
    for part in parts:
        by_value.setdefault(part.run, []).append(part)
    file_names, groups = _file_names(parts), []
    for value, members in by_value.items():
        # Rows with one value are one run, even where a file ends among them.
        is_one = value is not None and members[0].axis != "elapsed" and by_file is not True
        for own in (found := [members] if is_one else _by_file(members, by_file)):
            file = file_names[own[0].log.origin]
            if value is None:
                name = file if len(found) > 1 or len(by_value) > 1 or by_file is True else ""
            else:
                name = f"{file}/{value}" if len(found) > 1 else value
            groups.append(RunParts(name, own))
    order = {id(part): at for at, part in enumerate(parts)}
    for group in groups if parts[0].axis == "rows" else ():
        _row_after_row(group.parts)
    return sorted(groups, key=lambda group: order[id(group.parts[0])])


def lay_end_to_end(groups: Sequence[RunParts]) -> list[Run]:
    """Shifts each run's times to one step after the run before, so that readings keep one order."""
    runs: list[Run] = []
    end = None
    for group in groups:
        series = [one for part in group.parts for one in part.series]
        first, last = _extent(group.parts)
        shift = 0 if end is None else end - first
        shifted = {id(one.times): one.times + shift for one in series}
        for one, times in [(one, shifted[id(one.times)]) for one in series]:
            one.times = times
        runs.append(Run(group.name, first + shift, shift))
        end = last + shift + (find_period(series[:3]) or 1)
    return runs


def cuts(runs: Sequence[Run], times: Integers) -> list[slice]:
    """Which of these times, in order, fall in each run."""
    edges = [0, *np.searchsorted(times, [run.start for run in runs[1:]]).tolist(), len(times)]
    return list(map(slice, edges, edges[1:]))


def _by_file(parts: list[Part], by_file: bool | str) -> list[list[Part]]:
    """A file opens the next run where it starts its signals over. Files of other signals lie beside it."""
    runs: list[list[Part]] = []
    latest: dict[str, tuple[int, Part]] = {}
    for part in parts:
        names = [stem(one.name) for one in part.series]
        run, earlier = max((latest[n] for n in names if n in latest), key=lambda e: e[0], default=(0, None))
        if by_file is True:
            run = len(runs) - bool(runs and runs[-1][0].log is part.log)
        elif earlier:
            run += _starts_over(earlier, part, by_file == "paused")
        runs += [[]] * (run == len(runs))
        runs[run].append(part)
        latest |= dict.fromkeys(names, (run, part))
    return runs


def _starts_over(earlier: Part, later: Part, pauses: bool) -> bool:
    if later.axis == "rows":
        return not (earlier.counter and later.counter and later.counter[0] > earlier.counter[1])
    (first, last), (start, end) = _extent([earlier]), _extent([later])
    if earlier.start is not None and later.start is not None and earlier.start != later.start:
        return True
    if later.axis == "dates":
        step = pauses and find_period(earlier.series)
        return bool(step and max(start - last, first - end) > PAUSE_STEPS * step)
    return start == first or (start < last and first < end and not _repeats(earlier, later))


def _repeats(earlier: Part, later: Part) -> bool:
    """Whether one export merely overlaps another, and so has the very same readings there."""
    pairs = [(a, b) for a in earlier.series for b in later.series if stem(a.name) == stem(b.name)]
    for one, other in pairs:
        both, ours, theirs = np.intersect1d(one.times, other.times, return_indices=True)
        if not len(both) or not np.array_equal(one.values[ours], other.values[theirs], equal_nan=True):
            return False
    return True


def _row_after_row(parts: list[Part]) -> None:
    """Files without times follow those before them that have the same signals, and lie beside the others."""
    ends: dict[str, int] = {}
    beside = [{stem(one.name) for one in part.series} for part in parts]
    for part, names in zip(parts, beside, strict=True):
        if shift := max(ends.get(name, 0) for name in names):
            for one in part.series:
                one.times = one.times + shift
        ends |= dict.fromkeys(names, _extent([part])[1] + 1)
    if len(set(ends.values())) > 1 and not set.intersection(*beside):
        raise BadInput(
            f"{parts[0].log.origin} and {parts[-1].log.origin} have different columns, different "
            "lengths and no time column, so their rows cannot be matched. Check --time-column."
        )


def _extent(parts: Sequence[Part]) -> tuple[int, int]:
    times = [one.times for part in parts for one in part.series if len(one.times)]
    return int(min(each[0] for each in times)), int(max(each[-1] for each in times))


def _file_names(parts: list[Part]) -> dict[str, str]:
    """By origin: each file's stem, or where two have the same, all that tells them apart."""
    stems = {part.log.origin: part.log.stem for part in parts}
    uses = Counter(stems.values())
    return {origin: name if uses[name] == 1 else origin for origin, name in stems.items()}
