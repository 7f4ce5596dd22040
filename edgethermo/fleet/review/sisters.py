"""How much hotter an asset runs than its sisters would at its load and ambient.

Each temperature gets a linear law of its asset's smoothed load and ambient. Since the laws are linear, a
sister's mean temperature in another asset's conditions needs only the means of those conditions.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from edgethermo.data.table import Doubles
from edgethermo.regression import Ridge

RECENT_S, YEAR_S = 30 * 86_400, 365 * 86_400
LAGS_S = (1800, 2 * 3600, 6 * 3600)
"""From a winding's time constant to a large tank's."""
POINTS = 73
"""Of a plot."""
LEAST_ROWS = 48
PANEL = 101
"""The most sisters that one asset is compared with, which keeps the cost linear."""
WILD_K = 80
"""A reading this far from its law is a sensor's fault."""
REACH = 0.5
"""A law holds this share of its range of load beyond that range."""


class TemperatureLaw(NamedTuple):
    """One temperature of one asset. Conditions are rows like those that `conditions` gives."""

    law: Doubles
    """Of the last year."""
    lately: float
    """How far the recent temperatures stand above the law."""
    recent: Doubles
    load: float
    """The recent mean."""
    loads: tuple[float, float]
    """Where the law holds."""
    times: Doubles
    conditions: Doubles
    temperatures: Doubles
    """These three are means over equal parts of the last year, for a plot."""


class Comparison(NamedTuple):
    kelvins: float
    sisters: int
    times: Doubles
    measured: Doubles
    expected: Doubles


def conditions(load: Doubles, ambient: Doubles, period_s: float) -> Doubles:
    """`[rows, terms]`: one, ambient and load, and then the square of the load and lagging copies."""
    if np.isfinite(load).any() and (usual := np.nanquantile(load, 0.99)) > 0:
        load = np.where(load > 4 * usual, np.nan, load)
    drivers = pd.DataFrame({"ambient": np.where(np.abs(ambient) < 150, ambient, np.nan), "load": load})
    drivers["squared"] = load**2
    lagged = [drivers.ewm(alpha=-np.expm1(-period_s / lag_s)).mean().to_numpy() for lag_s in LAGS_S]
    return np.column_stack([np.ones(len(load)), drivers.to_numpy(), *lagged])


def fit(times: Doubles, given: Doubles, temperatures: Doubles) -> TemperatureLaw | None:
    """None if too few rows are whole."""
    rows = np.isfinite(temperatures) & np.isfinite(given).all(axis=1)
    if rows.any():
        rows &= (times > times[rows][-1] - YEAR_S) & (
            np.abs(temperatures - np.median(temperatures[rows])) < 200
        )
    for _ in range(2):
        if rows.sum() < LEAST_ROWS:
            return None
        law = _law(given[rows], temperatures[rows])
        rows &= np.abs(temperatures - given @ law) < WILD_K
    times, given, temperatures = times[rows], given[rows], temperatures[rows]
    if len(times) < LEAST_ROWS:
        return None
    latest = slice(
        min(int(np.searchsorted(times, times[-1] - RECENT_S, "right")), len(times) - LEAST_ROWS), None
    )
    recent = given[latest].mean(axis=0)
    lately = temperatures[latest].mean() - recent @ law
    low, high = np.quantile(given[:, 2], [0.01, 0.99])
    margin = REACH * (high - low) + 0.02 * high
    plot = in_parts(times, np.column_stack([times, temperatures, given]))
    return TemperatureLaw(
        law, lately, recent, recent[2], (low - margin, high + margin), plot[:, 0], plot[:, 2:], plot[:, 1]
    )


def in_parts(times: Doubles, values: Doubles) -> Doubles:
    """The means of `[rows, columns]` over `POINTS` equal parts of the time, but for empty parts."""
    starts = np.unique(np.searchsorted(times, np.linspace(times[0], times[-1], POINTS, endpoint=False)))
    return np.asarray(np.add.reduceat(values, starts) / np.diff([*starts, len(times)])[:, None])


def _law(given: Doubles, temperatures: Doubles) -> Doubles:
    """A ridge fit of the rise over ambient, so that a steady ambient still counts degree for degree."""
    # A steady term's lagging copies differ by rounding alone, which must get no weight.
    terms = (given * (given.std(axis=0) > 1e-6 * np.abs(given.mean(axis=0))))[:, 1:]
    plane = Ridge(terms).fit(temperatures - given[:, 1], penalty=1e-3)
    law = np.append(plane.offset - plane.centre @ plane.weights, plane.weights)
    law[1] += 1
    return law


def compare(group: Sequence[TemperatureLaw]) -> list[Comparison | None]:
    """Each against the median of the others. None where no other has carried such a load."""
    panel = np.unique(np.linspace(0, len(group) - 1, PANEL + 1).round().astype(int))
    laws = np.array([group[at].law for at in panel])
    (low, high) = np.array([group[at].loads for at in panel]).T
    lately = np.array([group[at].lately for at in panel])
    comparisons: list[Comparison | None] = []
    for at, own in enumerate(group):
        able = (panel != at) & (low <= own.load) & (own.load <= high)
        if not len(others := laws[able]):
            comparisons.append(None)
            continue
        kelvins = float(own.law @ own.recent + own.lately - np.median(others @ own.recent + lately[able]))
        expected = np.median(own.conditions @ others.T, axis=1)
        comparisons.append(Comparison(kelvins, len(others), own.times, own.temperatures, expected))
    return comparisons
