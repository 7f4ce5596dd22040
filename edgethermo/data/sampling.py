"""Readings onto the tick grid."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from edgethermo.data.names import match_column
from edgethermo.data.options import Data, ReadOptions
from edgethermo.durations import parse_duration
from edgethermo.history import History
from edgethermo_runtime.interface import Channel, Interface, Timing


def read_history(
    sources: Data,
    options: ReadOptions = ReadOptions(),
    *,
    like: Interface | None = None,
    columns: Sequence[str] | None = None,
    timed: bool = True,
) -> History:
    table = pd.concat(map(_table, sources if isinstance(sources, list | tuple) else [sources]))
    if isinstance(table.index, pd.DatetimeIndex):
        table = table.reset_index()
    numbers = table.select_dtypes("number")
    if like:
        wanted = [c for c in like.channels if not c.optional or c.name in numbers]
    else:
        wanted = [Channel(match_column(name, numbers)) for name in columns or numbers]
    numbers = numbers[[match_column(channel.name, numbers) for channel in wanted]]
    if not timed or (like and not like.timing):
        rows = np.arange(len(numbers), dtype=np.float64)
        return History(tuple(wanted), numbers.to_numpy(np.float32), None, rows, np.zeros(len(rows), "f4"))
    stamps = pd.to_datetime(table.select_dtypes(exclude="number").iloc[:, 0], format="ISO8601")
    seconds = stamps.to_numpy("datetime64[us]").astype(np.int64) / 1e6
    period = parse_duration(options.period) if options.period else float(np.median(np.diff(seconds)))
    timing = like.timing if like and like.timing else Timing(period)
    ticks = np.ceil((seconds - timing.phase_s) / timing.period_s).astype(np.int64)
    grid = np.arange(ticks.min(), ticks.max() + 1)
    samples = numbers.groupby(ticks).mean().reindex(grid).to_numpy(np.float32)
    times = timing.phase_s + grid * timing.period_s
    return History(tuple(wanted), samples, timing, times, ((times + 259_200) % 604_800).astype(np.float32))


def _table(source: object) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    path = Path(str(source))
    return (
        pd.read_parquet(path)
        if path.suffix == ".parquet"
        else pd.read_csv(path, float_precision="round_trip")
    )
