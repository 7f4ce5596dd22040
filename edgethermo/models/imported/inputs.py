"""Inputs of a model that are lags and rolling means of channels, as the `[inputs]` table declares them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

from edgethermo.config import section
from edgethermo.data.durations import format_duration, parse_duration
from edgethermo.models.imported.source import Doubles
from edgethermo_export.program.checker import MAX_WINDOW
from edgethermo_export.signals import Signal, concat, total, window
from edgethermo_runtime.errors import BadInput, unknown

ROUNDING = 2**-22


class InputOptions(BaseModel, frozen=True):
    column: str
    lag: str | None = None
    mean: str | None = None


class Input(NamedTuple):
    """The mean of `length` samples of a column, the newest of them `lag` ticks old."""

    column: str
    lag: int = 0
    length: int = 1

    @property
    def reach(self) -> int:
        return self.lag + self.length


def declared_inputs(config: Mapping[str, Any], names: Sequence[str], period_s: float) -> list[Input]:
    """What each name stands for: the channel of that name, unless `[inputs]` says otherwise."""
    table = config.get("inputs", {})
    if not isinstance(table, Mapping):
        raise BadInput(
            '[inputs] must be a table, with lines such as oil_1h = { column = "oil", lag = "1h" }.'
        )
    found = {name: Input(name) for name in names}

    def ticks(duration: str) -> int:
        count = parse_duration(duration) / period_s
        if abs(count - round(count)) > 1e-6 or not 1 <= round(count) <= MAX_WINDOW // 2:
            raise BadInput(
                f"In [inputs], {duration} must be the period, {format_duration(period_s)}, times a "
                f"whole number up to {MAX_WINDOW // 2:,}."
            )
        return round(count)

    for name, entry in table.items():
        if name not in names:
            raise unknown("--input for the [inputs] key", name, names)
        own = section({f"inputs.{name}": entry}, f"inputs.{name}", InputOptions)
        found[name] = Input(own.column, ticks(own.lag) if own.lag else 0, ticks(own.mean) if own.mean else 1)
    return list(found.values())


def as_signal(inputs: Sequence[Input], channels: Mapping[str, Signal], ties: int) -> Signal:
    """Means of rounded readings often lie on a tree's threshold. So that float32's own rounding cannot take
    one across, it is moved by as much to the side where `ties` go."""
    reach = {name: max(one.reach for one in inputs if one.column == name) for name, _, _ in inputs}
    parts = []
    for name, lag, length in inputs:
        if lag + length == 1:
            parts.append(channels[name])
        else:
            recent = window(channels[name], reach[name])[reach[name] - lag - length : reach[name] - lag]
            leaning = recent + abs(recent) * (ties * ROUNDING) if ties else recent
            parts.append(total(leaning) / length if length > 1 else recent)
    return concat(parts)


def by_pandas(inputs: Sequence[Input], channels: Mapping[str, Doubles]) -> Doubles:
    """The same, as the model's user computes it."""
    columns = [pd.Series(channels[one.column]).shift(one.lag) for one in inputs]
    return np.column_stack(
        [
            x.rolling(one.length).mean() if one.length > 1 else x
            for one, x in zip(inputs, columns, strict=True)
        ]
    )
