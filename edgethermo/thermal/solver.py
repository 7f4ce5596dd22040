"""Simulates a network over a whole history at once, and fits its rates to the least simulation error.

Every tick's equation involves only that tick and the one before, so together they are one banded triangular
system. LAPACK solves it for the temperatures, and again for their slope in each rate.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import mul
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

# Not on first use, as `scipy.optimize` is: a limit on threads reaches only a BLAS that is already loaded.
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.lapack import dtbtrs

from edgethermo.thermal.network import AMBIENT, LOAD, Doubles, Network, Term

Mask = NDArray[np.bool_]

# A node with a link this strong has gone 98 % of its way within a tick.
FASTEST = 50.0
# The share of a draught's cooling that its link keeps in still air. A bench that seldom stops would fit none.
STILL_AIR = 0.1
LAW_BOUNDS = ((0, 0.67), (0.4, 1.1))
"""The share of the losses that needs no load, and the exponent: from a heater to switchgear."""


@dataclass(frozen=True)
class Stretches:
    """Rows of a history in which the whole drive is known, end to end."""

    drive: Mapping[str, Any]
    readings: Mapping[str, Doubles]
    """Of each column, with NaN for unknown."""
    first: Mask
    """Where a stretch begins."""
    seeds: Mapping[str, Doubles]
    """What each column reads in those rows."""
    rows: NDArray[np.intp]
    """Their places in the history."""
    ticks: int = 1
    """From one row to the next."""


class Unknowns(NamedTuple):
    decode: Callable[[Doubles], Network]
    """Makes a network of the numbers, always with the same terms."""
    numbers: Doubles
    """The first guess."""
    bounds: Doubles
    """`[2, numbers]`"""

    @property
    def network(self) -> Network:
        return self.decode(self.numbers)


class Solution(NamedTuple):
    numbers: Doubles
    network: Network
    temperatures: Doubles
    """`[rows, nodes]`"""
    errors: Doubles
    """`[rows, columns]`, with NaN where there is no reading."""
    curvature: Doubles
    """Of the weighted sum of squares in the fitted numbers, in units of that sum."""


def simulate(network: Network, data: Stretches, guess: Doubles | None = None) -> Doubles:
    """`[rows, nodes]`, by Newton's method. A linear network takes one round."""
    at_start = {name: own[data.first] if np.ndim(own) else own for name, own in data.drive.items()}
    seeds = np.column_stack(np.broadcast_arrays(*network.started(at_start, data.seeds).values()))
    temperatures = seeds[np.cumsum(data.first) - 1] if guess is None else guess
    for _ in range(30):
        band, imbalance = _linearised(network, data, temperatures)
        imbalance[data.first] = seeds - temperatures[data.first]
        correction = _solved(band, imbalance[None])[0]
        temperatures = temperatures + correction
        # The next correction would be about a hundredth of this one's square.
        if network.is_linear or not np.abs(correction).max() > 0.1:
            break
    return temperatures


def follow(network: Network, readings: Mapping[str, Doubles]) -> dict[str, Doubles]:
    """Each column under a drive with no gaps, from its first reading if it has one."""
    drive, rows = network.wiring.drive(readings), np.arange(len(next(iter(readings.values()))))
    first = {name: np.ravel(values)[:1] for name, values in drive.items()}
    seeds = {
        name: readings[name][:1]
        if name in readings and np.isfinite(readings[name][0])
        else network.starts[name].value(first)
        for name in network.columns
    }
    temperatures = simulate(network, Stretches(drive, {}, rows == 0, seeds, rows))
    return {name: temperatures[:, [*network.nodes].index(name)] for name in network.columns}


def settled_rise(network: Network, column: str, load: float, off: Collection[str] = ()) -> float:
    """How far over the ambient a column settles at this load, with all fans on but those `off`.

    A boundary that the load does not heat is taken to be at the ambient.
    """
    wiring, rows = network.wiring, np.arange(200)
    drive = dict.fromkeys([AMBIENT, *wiring.scales], 20.0 if wiring.ambient else wiring.room)
    sized = {f.source for term in network.terms for f in term.factors if f.is_draught}
    drive |= {name: float(name in sized and name not in off) for name in wiring.sources}
    drive[LOAD] = load / wiring.rated_load
    free = network.with_free_followers()
    seeds = dict.fromkeys(free.columns, np.array([drive[AMBIENT]]))
    ticks = math.ceil(free.time_constants()[0] / free.period_s)
    temperatures = simulate(free, Stretches(drive, {}, rows == 0, seeds, rows, ticks))
    return float(temperatures[-1, [*free.nodes].index(column)] - drive[AMBIENT])


def every_rate(network: Network, slowest_s: float) -> Unknowns:
    """With the load's law too, if any. A node with one link keeps a time constant under `slowest_s`."""
    links = Counter(term.node for term in network.terms if term.toward)
    leak = network.period_s / slowest_s

    def least(term: Term) -> float:
        if not term.toward:
            return -np.inf if is_signed(term) else 0
        if links[term.node] == 1:
            return leak
        if term.factors:
            return 0
        beside = (other for other in network.terms if other[:2] == term[:2])
        return STILL_AIR * sum(other.rate for other in beside if any(f.is_draught for f in other.factors))

    low = [least(term) for term in network.terms]
    high = [FASTEST if term.toward else np.inf for term in network.terms]
    bounds = np.array([*zip(low, high, strict=True), *(LAW_BOUNDS if _law(network) else ())]).T
    return Unknowns(partial(_with, network), np.clip(_numbers(network), *bounds), bounds)


def worth(solution: Solution) -> Doubles:
    """For each term, the share by which the squared error would grow without it, once the rest adapt."""
    numbers, sizes = _numbers(solution.network), np.sqrt(np.diag(solution.curvature)) + 1e-30
    live = np.ix_(*2 * [numbers != 0])
    scaled = (solution.curvature / np.outer(sizes, sizes) + 1e-10 * np.eye(len(sizes)))[live]
    costs = np.zeros(len(numbers))
    costs[numbers != 0] = (numbers * sizes)[numbers != 0] ** 2 / np.diag(np.linalg.inv(scaled))
    return costs[: len(solution.network.terms)]


def is_signed(term: Term) -> bool:
    """A steady loss stands for the sensors' offset too, and a straight line may as well cool."""
    return term.toward is None and (not term.factors or any(f.shape == "line" for f in term.factors))


def descend(problem: Unknowns, data: Stretches, counted: Mask, rounds: int) -> Solution:
    """Levenberg and Marquardt's method on the `counted` rows. A large error counts only linearly."""
    decode, numbers, bounds = problem
    network = decode(numbers)
    measured = [[*network.nodes].index(column) for column in network.columns]
    truth = np.column_stack([data.readings[column] for column in network.columns])
    used = np.isfinite(truth) & counted[:, None]
    temperatures, damping = simulate(network, data), 1e-4
    curvature = np.zeros((len(numbers), len(numbers)))

    def loss(tried: Doubles, scale: float) -> float:
        return float(np.hypot((tried[:, measured] - truth)[used], scale).mean() - scale)

    for _ in range(rounds if len(numbers) else 0):
        errors = (temperatures[:, measured] - truth)[used]
        scale = 1.5 * float(np.median(np.abs(errors))) + 1e-4
        weights = np.hypot(errors, scale) ** -0.5
        slopes = _slopes(network, data, temperatures).reshape(-1, temperatures.size)
        slopes = slopes[:, np.arange(temperatures.size).reshape(temperatures.shape)[:, measured][used]]
        slopes = _chained(decode, numbers, slopes * weights)
        gram, gradient = slopes @ slopes.T, slopes @ (weights * errors)
        curvature = gram / (np.sum((weights * errors) ** 2) + 1e-30)
        before = loss(temperatures, scale)
        for _ in range(8):
            moved = _step(gram, gradient, damping, numbers, bounds)
            with np.errstate(all="ignore"):
                tried = simulate(decode(moved), data, temperatures)
                after = loss(tried, scale)
            if after < before:
                break
            damping *= 10
        else:
            break
        numbers, network, temperatures, damping = moved, decode(moved), tried, max(damping / 20, 1e-10)
        if after > 0.999 * before and damping < 1e-6:
            break
    return Solution(numbers, network, temperatures, temperatures[:, measured] - truth, curvature)


def _step(gram: Doubles, gradient: Doubles, damping: float, numbers: Doubles, bounds: Doubles) -> Doubles:
    """The damped Gauss-Newton step, as non-negative least squares from the lower bounds."""
    sizes = np.sqrt(np.diag(gram))
    free = (sizes > 1e-12) & ~((numbers >= bounds[1]) & (gradient < 0))
    if not free.any():
        return numbers
    sizes, moved = sizes[free], numbers.copy()
    factor = cholesky(gram[np.ix_(free, free)] / np.outer(sizes, sizes) + damping * np.eye(len(sizes)))
    room = np.minimum((numbers - bounds[0])[free] * sizes, 1e7)
    wanted = factor @ room - solve_triangular(factor, gradient[free] / sizes, trans="T")
    above = scipy.optimize.nnls(factor, wanted, maxiter=50 * len(sizes))[0]
    moved[free] = np.where(above > 0, numbers[free] + (above - room) / sizes, -np.inf)
    return np.asarray(np.clip(moved, np.maximum(bounds[0], numbers - 1e7), bounds[1]))


def _linearised(network: Network, data: Stretches, temperatures: Doubles) -> tuple[Doubles, Doubles]:
    """The system's band as `[rows, nodes, nodes + 1]`, and by how much each equation is out of balance."""
    count, order = len(network.nodes), [*network.nodes]
    band, imbalance = np.zeros((len(temperatures), count, count + 1)), np.empty_like(temperatures)
    for at, (node, now, before, places) in enumerate(_views(network, data, temperatures)):
        flow, links = _flow(network, node, now, before, places)
        imbalance[:, at] = before + data.ticks * flow - now
        band[:, at, count], band[:, at, 0] = 1 + data.ticks * sum(links.values()), -1
        if any(factor.is_thermal for term in network.terms if term.node == node for factor in term.factors):
            slope = data.ticks * 100 * (_flow(network, node, now, before + 0.01, places)[0] - flow)
            band[:, at, ::count] -= slope[:, None]
        for other in links.keys() & network.nodes.keys():
            band[:, at, count - (at - order.index(other)) % count] = -data.ticks * links[other]
    band[data.first] = np.arange(count + 1) == count
    return band, imbalance


def _flow(
    network: Network, node: str, now: Doubles, before: Doubles, places: Mapping[str, Any]
) -> tuple[Any, dict[str, Any]]:
    losses, links = network.balance(node, places, (before + now) / 2)
    return sum((share * (places[other] - now) for other, share in links.items()), losses), links


def _views(
    network: Network, data: Stretches, temperatures: Doubles
) -> list[tuple[str, Doubles, Doubles, dict[str, Any]]]:
    """For each node: its name, its temperature now and a row before, and all else as its update sees it."""
    now = np.ascontiguousarray(temperatures.T)
    before = np.roll(now, 1, axis=1)
    return [
        (node, now[at], before[at], {**data.drive, **dict(zip(network.nodes, [*now[:at], *before[at:]]))})  # noqa: B905
        for at, node in enumerate(network.nodes)
    ]


def _slopes(network: Network, data: Stretches, temperatures: Doubles) -> Doubles:
    """`[numbers, rows, nodes]`: how each temperature moves with each of the network's numbers."""
    numbers = _numbers(network)
    pushes = np.zeros((len(numbers), *temperatures.shape))
    for at, (node, now, before, places) in enumerate(_views(network, data, temperatures)):
        for index, term in enumerate(network.terms):
            if term.node == node:
                drawn = places[term.toward] - now if term.toward else 1.0
                factors = (factor.value(places, (before + now) / 2) for factor in term.factors)
                pushes[index, :, at] = reduce(mul, factors, drawn)
        for index in range(len(network.terms), len(numbers)):
            nudged = _with(network, numbers + 1e-6 * (np.arange(len(numbers)) == index))
            flows = [_flow(each, node, now, before, places)[0] for each in (nudged, network)]
            pushes[index, :, at] = (flows[0] - flows[1]) * 1e6
    pushes[:, data.first] = 0
    return _solved(_linearised(network, data, temperatures)[0] / data.ticks, pushes)


def _solved(band: Doubles, sides: Doubles) -> Doubles:
    # Rows of the band are columns of its transpose, which is how LAPACK wants an upper band.
    columns = sides.reshape(len(sides), -1).T
    solved = dtbtrs(band.reshape(-1, band.shape[-1]).T, columns, trans="T", overwrite_b=True)[0]
    return np.asarray(solved.T.reshape(sides.shape))


def _chained(decode: Callable[[Doubles], Network], numbers: Doubles, slopes: Doubles) -> Doubles:
    """From slopes in the network's own numbers to slopes in those that are being fitted."""
    own = _numbers(decode(numbers))
    if np.array_equal(own, numbers):
        return slopes
    nudges = 1e-6 * np.diag(np.abs(numbers) + 1e-3)
    chain = np.array([(_numbers(decode(numbers + nudge)) - own) / nudge.sum() for nudge in nudges])
    return np.asarray(chain @ slopes)


def _law(network: Network) -> tuple[float, ...]:
    return next((f.numbers for term in network.terms for f in term.factors if f.shape == "law"), ())


def _numbers(network: Network) -> Doubles:
    return np.array([*(term.rate for term in network.terms), *_law(network)])


def _with(network: Network, numbers: Doubles) -> Network:
    law = tuple(numbers[len(network.terms) :].tolist())
    terms = tuple(
        term._replace(
            factors=tuple(f._replace(numbers=law) if f.shape == "law" else f for f in term.factors), rate=rate
        )
        for term, rate in zip(network.terms, numbers.tolist(), strict=False)
    )
    return replace(network, terms=terms)
