"""Numbers that loggers write in place of a reading.

Whether a known code is a reading depends only on what came before it, so later rows change no earlier sample.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgethermo.data.names import namesakes
from edgethermo.data.series import Series
from edgethermo.data.table import Doubles, Mask, ReadLog
from edgethermo.data.threads import each
from edgethermo.data.units import is_temperature
from edgethermo.data.values.numbers import spell
from edgethermo_runtime.errors import unknown
from edgethermo_runtime.interface import FAR, LOGGER_CODES, Channel, Rules

DOUBTFUL_CODES = (-99, -99.9, -99.99, -127, -200, -327.68, -888, 327.67, 655.35, 888.8, 999, 999.9, 999.99)
"""A load or a pressure may well read these, so they need more evidence than the other `LOGGER_CODES`."""
OVERFLOW = 1e30
STRAY, ABSURD = 30, 1000
"""Times the largest of a channel's other readings."""
CODES = (*LOGGER_CODES, *DOUBTFUL_CODES)
_DOUBTFUL = np.array(DOUBTFUL_CODES, np.float32)


def screened(
    series: Sequence[Series], channels: Sequence[Channel], log: ReadLog | None = None
) -> list[Series]:
    """With each reading that breaks its channel's rules rejected, as a device would have it."""
    rules, result = {channel.name: channel.rules for channel in channels}, []
    for one in series:
        own, raw = rules.get(one.name), one.values if one.raw is None else one.raw
        if own and (bad := _breaking(one.values, own)).any():
            if log:
                log.warn(
                    f"{bad.sum():,} readings of {one.name!r}, such as {one.values[bad][0]:g}, are rejected."
                )
            raw = np.where(bad, one.values, raw)
            one = replace(one, values=np.where(bad, np.nan, one.values), raw=raw)
        if log and own and own != Rules() and one.raw is not None:
            one = replace(one, reported=_breaking(raw, own) & np.isnan(one.values) & (np.abs(raw) < FAR))
        result.append(one)
    return result


def _breaking(values: Doubles, rules: Rules) -> Mask:
    """Only the few readings that a rule could concern are put to it, one by one."""
    bad = (values < rules.low) | (values > rules.high) | _among(values, (*rules.codes, *rules.doubtful))
    bad |= (values == 0) & (rules.dropout < FAR)
    plain = np.flatnonzero(~bad & ~np.isnan(values))
    suspects, last = np.flatnonzero(bad), -1
    for row, count in zip(suspects.tolist(), np.searchsorted(plain, suspects).tolist(), strict=True):
        last = max(last, plain[count - 1] if count else -1)
        if rules.accepts(values[row], values[last] if last >= 0 else np.nan):
            bad[row], last = False, row
    return bad


def remove_sentinels(
    series: list[Series], missing: tuple[str, ...], log: ReadLog
) -> dict[str, dict[float, int]]:
    """Turns them into NaN, and counts each code by series. `missing` has the user's codes, or `keep`."""
    rows = each(lambda one: np.flatnonzero(_among(one.values, CODES)), series, len(series[0].values))
    suspects = dict(zip((one.name for one in series), rows, strict=True))
    shared = _shared_since(series, suspects)
    for entry in missing:
        name = entry.rpartition("=")[0]
        if name and not namesakes(name, suspects):
            raise unknown("column", name, suspects)
    counts = {}
    for one in series:
        given = _given(one.name, suspects, missing)
        sizes = np.abs(one.values)
        found = _among(one.values, _numbers(given)) | (sizes >= OVERFLOW)
        if len(own := suspects[one.name]) and "keep" not in given:
            found[own] |= _are_codes(one, own, found, shared)
        if "keep" not in given:
            sizes[found | np.isnan(sizes)] = 0
            found |= _absurd(one, sizes, log)
        if found.any():
            values, numbers = np.unique(one.values[found], return_counts=True)
            counts[one.name] = dict(zip(values.tolist(), numbers.tolist(), strict=True))
            one.raw = one.values.copy()
            one.values[found] = np.nan
    return counts


def _absurd(one: Series, sizes: Doubles, log: ReadLog) -> Mask:
    """A few values with nothing between them and the rest are codes. Less far out, they are only named."""
    some = sizes[:: len(sizes) // 10_000 + 1]
    if not some.any() or sizes.max() < STRAY * np.median(some[some > 0]):
        return np.zeros(len(sizes), bool)
    levels = np.unique(sizes[sizes > 0])
    ratios = levels[1:] / levels[:-1]
    is_few = np.arange(len(ratios), 0, -1) <= max(3, len(levels) // 50)
    is_stray = is_few & (ratios > STRAY) & (levels[:-1] >= np.median(some[some > 0]))
    is_absurd = is_stray & (
        levels[1:] > 2000 if is_temperature(one.unit) else (ratios > ABSURD) & (levels[1:] > 1e5)
    )
    limit = levels[1:][is_absurd].min(initial=np.inf)
    if (stray := levels[1:][is_stray].min(initial=np.inf)) < limit:
        value = one.values[np.argmax(sizes == stray)]
        log.warn(
            f"{one.name!r} reads {value:g}, far from its other readings. If that is a code, see --missing."
        )
    return np.asarray(sizes >= limit)


def known_codes(
    one: Series, names: Collection[str], missing: tuple[str, ...], until: int
) -> tuple[float, ...]:
    """The user's codes for this one of `names`, and those that it held by then, clear of its readings."""
    codes = _numbers(_given(one.name, names, missing))
    if one.raw is not None:
        real = one.values[: np.searchsorted(one.times, until, "right")]
        low, high = np.fmin.reduce(real, initial=np.inf), np.fmax.reduce(real, initial=-np.inf)
        held = np.unique(one.raw[: len(real)][np.isnan(real)]).tolist()
        codes += [code for code in held if not low <= code <= high]
    return tuple(sorted({code for code in codes if abs(code) < FAR}))


def _given(name: str, names: Collection[str], missing: tuple[str, ...]) -> list[str]:
    entries = [entry.rpartition("=") for entry in missing]
    return [code for owner, _, code in entries if not owner or name in namesakes(owner, names)]


def _numbers(texts: list[str]) -> list[float]:
    return [next(iter(spelling.values.values())) for text in texts if (spelling := spell(text))]


def _among(values: Doubles, codes: Sequence[float]) -> Mask:
    """In float32, as that is how many a code was stored."""
    if not codes:
        return np.zeros(len(values), bool)
    return np.asarray(pc.is_in(values.astype(np.float32), pa.array(np.array(codes, np.float32))))


def _shared_since(series: list[Series], suspects: dict[str, np.ndarray]) -> dict[float, int]:
    """The first time at which two signals held each doubtful code together, as when a logger drops out."""
    since = {}
    held = [
        (one.times[suspects[one.name]], one.values[suspects[one.name]].astype(np.float32)) for one in series
    ]
    for code in _DOUBTFUL:
        times = np.sort(np.concatenate([np.unique(times[values == code]) for times, values in held]))
        if (together := times[1:][np.diff(times) == 0]).size:
            since[float(code)] = int(together[0])
    return since


def _are_codes(one: Series, rows: np.ndarray, known: Mask, shared: dict[float, int]) -> Mask:
    real: Doubles = np.where(known, np.nan, one.values)
    real[rows] = np.nan
    low, high = np.fmin.accumulate(real)[rows], np.fmax.accumulate(real)[rows]
    codes = one.values[rows].astype(np.float32)
    is_first = np.isnan(low)
    is_apart = is_first | np.where(codes < 0, low > codes / 2, high < codes / 2)
    # A signal that has only idled says nothing about where it can go.
    is_far = (high > low) & (np.maximum(low - codes, codes - high) > 2 * (high - low))
    is_evident = ~np.isin(codes, _DOUBTFUL) | is_far | (is_temperature(one.unit) & ~(is_first & (codes > 0)))
    for code in np.intersect1d(codes, _DOUBTFUL):
        same = codes == code
        is_shared = (one.times[rows] >= shared.get(float(code), np.inf)) & (is_first | (high > low))
        # Once a code has stood for no reading, it goes on doing so.
        is_evident[same] = np.logical_or.accumulate((is_apart & (is_evident | is_shared))[same])
    return np.asarray(is_apart & is_evident)
